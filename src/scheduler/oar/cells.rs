//! A host's edits as the cells of a [`Change`], in terms that are the same on identical hosts. Pure.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{
    edit::{Edits, Value},
    host::Host,
    settings::{ADDRESS, CPUSET, DRAIN, FENCE, Level},
    slots::Slot,
    state::Row,
};
use crate::{
    hardware::{CpuSet, counted},
    scheduler::{Cell, Change, Sign},
};

/// One value that is written to the row of a slot, be that row new or old.
#[derive(Clone, Copy)]
pub struct Assignment<'a> {
    pub slot: &'a Slot<'a>,
    /// The unit that the row will belong to.
    pub unit: Option<usize>,
    pub column: &'a str,
    pub value: &'a Value,
}

/// The fence is no part of a change.
pub fn assignments<'a>(host: &'a Host, edits: &'a Edits) -> Vec<Assignment<'a>> {
    let (mut inserts, mut updates) = (edits.inserts.iter(), edits.updates.iter().peekable());
    let of_slot = |(slot, &unit): (&'a Slot, _)| {
        let values = match slot.row {
            Some(row) => updates.next_if(|(id, _)| *id == row.id).map(|(_, values)| values),
            None => inserts.next(),
        };
        values.into_iter().flatten().map(move |(column, value)| Assignment { slot, unit, column, value })
    };
    let all = host.matching.slots.iter().zip(&host.unit_of).flat_map(of_slot);
    all.filter(|it| ![DRAIN, FENCE].contains(&it.column)).collect()
}

pub fn cpus(assignments: &[Assignment]) -> CpuSet {
    CpuSet::union_of(assignments.iter().map(|it| &it.slot.cpus))
}

/// Rows that get the same value in a column share a cell, which names them by their CPUs.
pub fn change(host: &Host, sign: Sign, assignments: &[Assignment], summary: String) -> Change {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for it in assignments {
        let own_value = matches!(it.value, Value::NewId(Level::Core | Level::Thread, _)) || it.column == CPUSET;
        groups.entry((it.column, (!own_value).then_some(it.value))).or_default().push(*it);
    }
    let cell = |group: Vec<Assignment>| Cell {
        rows: cpus(&group).to_string(),
        column: group[0].column.into(),
        value: portable(host, &group),
    };
    Change::Cells { sign, cells: groups.into_values().map(cell).sorted().collect(), summary }
}

/// Words, in brackets, stand for what differs between identical hosts or from one reading to the next.
fn portable(host: &Host, group: &[Assignment]) -> Option<String> {
    let (names, Assignment { column, value, .. }) = (&host.settings.properties, group[0]);
    let text = match value {
        Value::Null => return None,
        Value::NewId(..) => return Some("(a new id)".into()),
        Value::Text(text) => text,
    };
    let is_id = Level::ALL.iter().any(|&level| names.of(level) == column);
    let holders = host.rows.iter().filter(|row| is_id && row.get(column) == Some(text));
    Some(match holders.map(|row| row.cpus()).min() {
        Some(cpus) => format!("(the id that CPUs {cpus} have)"),
        None if column == CPUSET => format!("(the CPUs of each of {})", counted(group.len(), "resource")),
        None if column == ADDRESS || column == names.host.as_str() => "(the host's name)".into(),
        None if ["state", "next_state"].contains(&column) && !host.rows.is_empty() => "(the host's state)".into(),
        None => text.clone(),
    })
}

pub fn cpus_of_rows(rows: &[&Row]) -> CpuSet {
    CpuSet::union_of(&rows.iter().map(|row| row.cpus()).collect_vec())
}

/// What [`super::host::take_out`] does to these rows.
pub fn taken_out(rows: &[&Row], summary: String) -> Change {
    let rows = format!("{} ({} live)", cpus_of_rows(rows), rows.len());
    let cells = vec![Cell { rows, column: "next_state".into(), value: Some("Dead".into()) }];
    Change::Cells { sign: Sign::Remove, cells, summary }
}
