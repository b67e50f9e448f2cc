//! Sorts a host's edits into changes, and says of each in plain words what is wrong and what is written. Pure.

use itertools::Itertools;

use super::{
    cells::{self, Assignment, cpus},
    gpus,
    host::{Diff, Host},
    layout,
    settings::{CPUSET, Level, OWNER, POLICY},
    slots::Slot,
    state::Row,
};
use crate::{
    hardware::{CpuSet, Text, counted},
    scheduler::{Change, Sign},
};

pub fn changes(host: &Host, diff: &Diff) -> Vec<Change> {
    let (records, all): (Vec<_>, Vec<_>) =
        cells::assignments(host, &diff.edits).into_iter().partition(|it| it.column == POLICY);
    let mut changes = rows(host, &all);
    if !diff.inherited.is_empty() {
        changes.push(Change::Alter(format!("as under its old name: {}", diff.inherited.join(", "))));
    }
    let names = &host.settings.properties;
    let updates = |column| all.iter().filter(move |it| it.column == column).filter_map(|it| Some((it.slot.row?, *it)));
    let alter = |group: &[Assignment], summary| cells::change(host, Sign::Alter, group, summary);

    let cpusets = updates(CPUSET).map(|(row, it)| (cpuset_mistake(host, it.slot, row), it));
    for (mistake, group) in by_cause(cpusets) {
        let fix = |it: &Assignment| {
            format!("{} -> {}", Text::from(old(it, CPUSET).unwrap_or("(none)")), layout::cpuset(&it.slot.cpus))
        };
        let (count, fixes) = (counted(group.len(), "resource"), group.iter().map(fix).join("; "));
        changes.push(alter(&group, format!("the cpuset of {count} {mistake}: {fixes}")));
    }
    let ids = [names.of(Level::Cpu), names.of(Level::Core), names.of(Level::Thread), names.host.as_str()];
    for column in ids {
        let mistake = |row: &Row| match row.get(column) {
            None => "is not set",
            Some(_) if host.owners.own(row, column).is_none() => "has an id that is used on two hosts",
            Some(_) => "does not follow the hardware",
        };
        for (mistake, group) in by_cause(updates(column).map(|(row, it)| (mistake(row), it))) {
            changes.push(alter(&group, format!("{column} {mistake}; it is set anew for CPUs {}", cpus(&group))));
        }
    }
    changes.extend(gpu_changes(host, &all));

    let said = [&[CPUSET, OWNER, "next_state"], &ids[..], &gpu_columns(host)].concat();
    for column in
        all.iter().filter(|it| it.slot.row.is_some() && !said.contains(&it.column)).map(|it| it.column).unique()
    {
        let group = updates(column).map(|(_, it)| it).collect_vec();
        let show = |value: Option<&str>| value.map_or("NULL".into(), |value| format!("'{}'", Text::from(value)));
        let steps = group.iter().map(|it| format!("{} -> {}", show(old(it, column)), show(it.value.text())));
        let summary = if column == names.gpu_pci.as_str() {
            format!("{column} records the PCI address of each resource's GPU")
        } else {
            format!("{column}: {}", steps.unique().join(", "))
        };
        changes.push(alter(&group, summary));
    }
    if changes.is_empty() && !records.is_empty() {
        changes.push(alter(&records, format!("{POLICY} forgets a property that the policy no longer has")));
    }
    changes
}

fn old<'a>(assignment: &Assignment<'a>, column: &str) -> Option<&'a str> {
    assignment.slot.row?.get(column)
}

fn select<'a>(all: &[Assignment<'a>], wanted: impl Fn(&Assignment<'a>) -> bool) -> Vec<Assignment<'a>> {
    all.iter().copied().filter(wanted).collect()
}

fn by_cause<T>(items: impl Iterator<Item = (&'static str, T)>) -> impl Iterator<Item = (&'static str, Vec<T>)> {
    items.into_group_map().into_iter().sorted_by_key(|(cause, _)| *cause)
}

fn gpu_columns<'a>(host: &Host<'a>) -> Vec<&'a str> {
    let names = &host.settings.properties;
    [names.gpu.as_str()].into_iter().chain(names.gpudevice.get()).collect()
}

/// Rows that come and go.
fn rows(host: &Host, all: &[Assignment]) -> Vec<Change> {
    let (slots, hardware) = (&host.matching.slots, &host.node.hardware);
    let mut changes = Vec::new();
    let added = select(all, |it| it.slot.row.is_none() && it.column != OWNER);
    let count = counted(added.iter().filter(|it| it.column == CPUSET).count(), "resource");
    if host.rows.is_empty() {
        let extra = host.node.policy.properties.iter().filter(|(_, value)| !value.as_str().is_empty());
        let extra = extra.map(|(name, value)| format!(", {name}='{value}'")).join("");
        changes.push(cells::change(host, Sign::Add, &added, format!("{count} for {}{extra}", hardware.summary())));
    } else if !added.is_empty() {
        let summary = format!("{count} for CPUs {}, which have none", cpus(&added));
        changes.push(cells::change(host, Sign::Add, &added, summary));
    }
    let back = select(all, |it| it.slot.row.is_some_and(Row::is_out) && [OWNER, "next_state"].contains(&it.column));
    if !back.is_empty() {
        let fate = match back.iter().map(|it| host.state_of(it.slot)).unique().join(" or ").as_str() {
            "Dead" => "belong to it again, and stay Dead like the rest".into(),
            states => format!("become {states} again"),
        };
        let summary = format!("the Dead resources of CPUs {} {fate}", cpus(&back));
        changes.push(cells::change(host, Sign::Add, &back, summary));
    }
    let in_use = CpuSet::union_of(slots.iter().map(|slot| &slot.cpus));
    let reserved = hardware.cpus_of(&host.node.shares.reserved);
    let doubled = host.matching.surplus.len() >= slots.len();
    let cause = |row: &Row| match row.cpus() {
        cpus if cpus.intersects(&reserved) => "the policy reserves their cores",
        cpus if !cpus.intersects(&hardware.cpus()) => "their CPUs do not exist",
        cpus if doubled && cpus.intersects(&in_use) => "the host is doubled",
        _ => "their cores have a resource already",
    };
    for (cause, rows) in by_cause(host.matching.surplus.iter().map(|&row| (cause(row), row))) {
        let (count, cpus) = (counted(rows.len(), "surplus resource"), cells::cpus_of_rows(&rows));
        changes.push(cells::taken_out(&rows, format!("{count} (CPUs {cpus}) will be Dead, not deleted: {cause}")));
    }
    changes
}

fn cpuset_mistake(host: &Host, slot: &Slot, row: &Row) -> &'static str {
    let (hardware, old) = (&host.node.hardware, row.cpus());
    if old.is_empty() || !old.is_subset(&hardware.cpus()) {
        "names a CPU that does not exist"
    } else if old == slot.cpus {
        "is a range, which fails the job"
    } else if hardware.cores_in(&old).count() > 1 {
        "mixes threads of different cores"
    } else if old.is_subset(&slot.cpus) {
        "lacks threads of its core"
    } else {
        "names a core that has another resource or is reserved"
    }
}

/// A cell that takes a row from one GPU to another is in the changes of both.
fn gpu_changes(host: &Host, all: &[Assignment]) -> Vec<Change> {
    let (names, columns) = (&host.settings.properties, gpu_columns(host));
    let all = select(all, |it| columns.contains(&it.column));
    let mut changes = (0..host.layout.units.len()).filter_map(|unit| gpu(host, unit, &all)).collect_vec();

    let is_offered =
        |name: &str| host.layout.units.iter().any(|unit| unit.key == name || gpus::is_device_of(unit, name));
    let gone = |it: &Assignment| {
        let name = old(it, names.gpu_pci.as_str()).or_else(|| old(it, names.gpudevice.get()?))?;
        let kept = host.known.iter().any(|known| known.label == old(it, names.gpu.as_str()));
        (name != "-1" && !kept && !is_offered(name)).then(|| Text::from(name).to_string())
    };
    for name in all.iter().filter_map(gone).unique() {
        let summary = format!("GPU {name} is not in the accepted hardware, and is no longer offered");
        changes.push(cells::change(host, Sign::Remove, &select(&all, |it| gone(it).as_ref() == Some(&name)), summary));
    }
    let freed = select(&all, |it| it.unit.is_none() && it.slot.row.is_some());
    if !freed.is_empty() {
        let cleared = columns.iter().filter(|&&column| freed.iter().any(|it| it.column == column)).collect_vec();
        let (list, verb) =
            (cleared.iter().join(" and "), if cleared.len() < columns.len() { "becomes" } else { "become" });
        let summary = if freed.iter().all(|it| it.value.text().is_some()) {
            format!("CPUs {} go with no GPU: {list} becomes -1, as on the site's own hosts", cpus(&freed))
        } else {
            format!("CPUs {} go with no GPU, but OAR counts any value as one: {list} {verb} NULL", cpus(&freed))
        };
        changes.push(cells::change(host, Sign::Remove, &freed, summary));
    }
    changes
}

fn gpu(host: &Host, index: usize, all: &[Assignment]) -> Option<Change> {
    let (unit, known, hardware) = (&host.layout.units[index], &host.known[index], &host.node.hardware);
    let loses =
        |it: &Assignment| known.label.is_some() && known.label == old(it, host.settings.properties.gpu.as_str());
    let written = select(all, |it| it.unit == Some(index) || loses(it));
    let slots = host.matching.slots.iter().zip(&host.unit_of).filter(|(_, of)| **of == Some(index));
    let (slots, device) = (slots.map(|(slot, _)| slot).collect_vec(), host.device(index));
    let target = format!(
        "CPUs {}{}",
        CpuSet::union_of(slots.iter().map(|slot| &slot.cpus)),
        device.map(|device| format!(", gpudevice {}", Text::from(device))).unwrap_or_default()
    );
    if known.label.is_none() {
        return Some(cells::change(
            host,
            Sign::Add,
            &written,
            format!("GPU {} ({}): {target}", unit.key, unit.gpu.model),
        ));
    }
    let cores = slots.iter().map(|slot| slot.core).dedup().collect_vec();
    let mistake = if cores != known.cores {
        gpus::mistake(host.node, unit, &known.cores).unwrap_or(format!("has CPUs {}", hardware.cpus_of(&known.cores)))
    } else if written.iter().all(|it| it.slot.row.is_none()) {
        return None;
    } else if known.id.is_none() {
        "has an id that is used on two hosts".into()
    } else if known.device != device {
        let opened =
            host.layout.units.iter().find(|other| known.device.is_some_and(|device| gpus::is_device_of(other, device)));
        let far = opened.filter(|other| !other.gpu.local_cpus.intersects(&unit.gpu.local_cpus));
        let far = far.map(|other| format!(", a GPU {}", gpus::elsewhere(hardware, other.gpu, &cores)));
        format!("has gpudevice {}{}", known.device.map_or("unset or mixed".into(), Text::from), far.unwrap_or_default())
    } else {
        "has only some threads of its cores".into()
    };
    let number = unit.gpu.minor.filter(|_| !unit.gpu.is_split()).map(|minor| format!("{minor} ")).unwrap_or_default();
    Some(cells::change(host, Sign::Alter, &written, format!("GPU {number}({}) {mistake}; it gets {target}", unit.key)))
}
