//! Says in plain words what is wrong with a host's rows and what would be written. Pure.

use itertools::Itertools;

use super::{
    edit::{Value, Values},
    gpus,
    host::Host,
    layout,
    settings::{CPUSET, Level},
    slots::Slot,
    state::Row,
};
use crate::{
    hardware::{CpuSet, Text, counted},
    scheduler::Change,
};

/// A slot, its row, and the values of that row that change.
type Changed<'a> = (&'a Slot<'a>, &'a Row, Values);

pub fn changes(host: &Host, changed: &[Changed]) -> Vec<Change> {
    let mut lines = rows(host);
    let names = &host.settings.properties;
    let of = |column: &str| {
        let edits = changed
            .iter()
            .filter_map(|(slot, row, values)| Some((*slot, *row, &values.iter().find(|(name, _)| name == column)?.1)));
        edits.collect_vec()
    };
    let cpusets = of(CPUSET).into_iter().map(|(slot, row, _)| {
        let old = Text::from(row.get(CPUSET).unwrap_or("(none)"));
        (cpuset_mistake(host, slot, row), format!("{old} -> {}", layout::cpuset(&slot.cpus)))
    });
    for (mistake, fixes) in cpusets.into_group_map().into_iter().sorted() {
        lines.push(Change::Alter(format!(
            "the cpuset of {} {mistake}: {}",
            counted(fixes.len(), "resource"),
            fixes.join("; ")
        )));
    }
    let ids = [Level::Cpu, Level::Core, Level::Thread].map(|level| names.of(level));
    for column in ids.into_iter().chain([names.host.as_str()]) {
        let by_mistake = of(column).into_iter().map(|(slot, row, _)| {
            let mistake = match row.get(column) {
                None => "is not set",
                Some(_) if host.owners.own(row, column).is_none() => "has an id that is used on two hosts",
                Some(_) => "does not follow the hardware",
            };
            (mistake, slot)
        });
        for (mistake, slots) in by_mistake.into_group_map().into_iter().sorted_by_key(|(mistake, _)| *mistake) {
            lines.push(Change::Alter(format!("{column} {mistake}; it is set anew for CPUs {}", cpus(slots))));
        }
    }

    let gpu_columns = [Some(names.gpu.as_str()), names.gpudevice.get()].into_iter().flatten().collect_vec();
    let touched = gpu_columns.iter().flat_map(|column| of(column)).map(|(slot, ..)| slot).collect_vec();
    lines.extend((0..host.layout.units.len()).filter_map(|unit| gpu(host, unit, &touched)));
    let offered = |row: &&Row| host.known.iter().any(|known| known.label == row.get(names.gpu.as_str()));
    let gone = touched.iter().filter_map(|slot| slot.row).filter(|row| !offered(row));
    for gpu in gone
        .filter_map(|row| row.get(names.gpu_pci.as_str()).or_else(|| row.get(names.gpudevice.get()?)))
        .filter(|&gpu| gpu != "-1")
        .unique()
    {
        lines.push(Change::Remove(format!(
            "GPU {} is not in the accepted hardware, and is no longer offered",
            Text::from(gpu)
        )));
    }
    let freed = slots_of(host, None).filter(|slot| touched.iter().any(|other| other.cpus == slot.cpus)).collect_vec();
    if !freed.is_empty() {
        let columns = gpu_columns.join(" and ");
        lines.push(Change::Remove(format!(
            "CPUs {} go with no GPU, but OAR counts any value as one: {columns} become NULL",
            cpus(freed)
        )));
    }

    let said = |column: &str| {
        column == CPUSET || column == names.host.as_str() || ids.contains(&column) || gpu_columns.contains(&column)
    };
    for column in
        changed.iter().flat_map(|(.., values)| values).map(|(column, _)| column).filter(|column| !said(column)).unique()
    {
        let show = |value: Option<&str>| value.map_or("NULL".into(), |value| format!("'{}'", Text::from(value)));
        let edits = of(column);
        if column == names.gpu_pci.as_str() {
            lines.push(Change::Alter(format!("{column} records the PCI address of each resource's GPU")));
            continue;
        }
        let steps = edits
            .iter()
            .map(|(_, row, new): &(_, _, &Value)| format!("{} -> {}", show(row.get(column)), show(new.text())));
        lines.push(Change::Alter(format!("{column}: {}", steps.unique().join(", "))));
    }
    lines
}

fn cpus<'a>(slots: impl IntoIterator<Item = &'a Slot<'a>>) -> CpuSet {
    CpuSet::union_of(slots.into_iter().map(|slot| &slot.cpus))
}

fn slots_of<'a>(host: &'a Host, unit: Option<usize>) -> impl Iterator<Item = &'a Slot<'a>> {
    host.matching.slots.iter().zip(&host.unit_of).filter(move |(_, of)| **of == unit).map(|(slot, _)| slot)
}

/// Rows that come and go.
fn rows(host: &Host) -> Vec<Change> {
    let (slots, hardware) = (&host.matching.slots, &host.node.hardware);
    let mut lines = Vec::new();
    if host.rows.is_empty() {
        let extra = host.node.policy.properties.iter().map(|(name, value)| format!(", {name}='{value}'")).join("");
        return vec![Change::Add(format!("{} for {}{extra}", counted(slots.len(), "resource"), hardware.summary()))];
    }
    let missing = slots.iter().filter(|slot| slot.row.is_none()).collect_vec();
    if !missing.is_empty() {
        lines.push(Change::Add(format!(
            "{} for CPUs {}, which have none",
            counted(missing.len(), "resource"),
            cpus(missing.clone())
        )));
    }
    let back = slots.iter().filter(|slot| slot.row.is_some_and(Row::is_out)).collect_vec();
    if !back.is_empty() {
        lines.push(Change::Add(format!(
            "the Dead resources of CPUs {} {}",
            cpus(back),
            if host.is_buried() { "belong to it again, and stay Dead like the rest" } else { "become Alive again" }
        )));
    }
    let (in_use, reserved) = (cpus(slots), hardware.cpus_of(&host.node.shares.reserved));
    let doubled = host.matching.surplus.len() >= slots.len();
    let by_cause = host.matching.surplus.iter().into_group_map_by(|row| match row.cpus() {
        cpus if cpus.intersects(&reserved) => "the policy reserves their cores",
        cpus if !cpus.intersects(&hardware.cpus()) => "their CPUs do not exist",
        cpus if doubled && cpus.intersects(&in_use) => "the host is doubled",
        _ => "their cores have a resource already",
    });
    for (cause, rows) in by_cause.into_iter().sorted_by_key(|(cause, _)| *cause) {
        let cpus = CpuSet::union_of(&rows.iter().map(|row| row.cpus()).collect_vec());
        lines.push(Change::Remove(format!(
            "{} (CPUs {cpus}) will be Dead, not deleted: {cause}",
            counted(rows.len(), "surplus resource")
        )));
    }
    lines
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

fn gpu(host: &Host, index: usize, touched: &[&Slot]) -> Option<Change> {
    let (unit, known) = (&host.layout.units[index], &host.known[index]);
    let slots = slots_of(host, Some(index)).collect_vec();
    let device = host.device(index);
    let target = format!(
        "CPUs {}{}",
        cpus(slots.iter().copied()),
        device.map(|device| format!(", gpudevice {}", Text::from(device))).unwrap_or_default()
    );
    if known.label.is_none() {
        return Some(Change::Add(format!("GPU {} ({}): {target}", unit.key, unit.gpu.model)));
    }
    let cores = slots.iter().map(|slot| slot.core).dedup().collect_vec();
    let mistake = if cores != known.cores {
        let before = host.node.hardware.cpus_of(&known.cores);
        gpus::mistake(host.node, unit, &known.cores).unwrap_or(format!("has CPUs {before}"))
    } else if !slots.iter().any(|slot| touched.iter().any(|other| other.cpus == slot.cpus)) {
        return None;
    } else if known.id.is_none() {
        "has an id that is used on two hosts".into()
    } else if known.device != device {
        let hardware = &host.node.hardware;
        let opened =
            host.layout.units.iter().find(|other| known.device.is_some_and(|device| gpus::is_device_of(other, device)));
        let far = opened.filter(|other| !other.gpu.local_cpus.intersects(&unit.gpu.local_cpus));
        let place = far.map(|other| format!(", a GPU {}", gpus::elsewhere(hardware, other.gpu, &cores)));
        format!(
            "has gpudevice {}{}",
            known.device.map_or("unset or mixed".into(), Text::from),
            place.unwrap_or_default()
        )
    } else {
        "has only some threads of its cores".into()
    };
    let number = unit.gpu.minor.filter(|_| unit.gpu.mig.is_none()).map(|minor| format!("{minor} ")).unwrap_or_default();
    Some(Change::Alter(format!("GPU {number}({}) {mistake}; it gets {target}", unit.key)))
}
