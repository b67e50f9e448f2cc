//! Compares nodes with each other: hardware groups, the odd one out, and a node against a good one.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::judge::{layout, same_memory};
use crate::hardware::{Gpu, GpuState, Hardware, Machine, ModelKey, NodeName, Vendor, size};

/// The same CPUs and the same chips as GPUs, however many of each still work.
pub fn family(hardware: &Hardware) -> String {
    let chips = hardware.gpus.iter().map(|gpu| gpu.pci_id.as_ref().unwrap_or(&gpu.model)).sorted().dedup();
    hardware.cpu_model.iter().chain(chips).join("/")
}

/// What the brake counts within.
pub type Group = (String, usize, usize);

pub fn group(hardware: &Hardware) -> Group {
    (family(hardware), hardware.cores.len(), hardware.gpus.len())
}

/// A label and a value, which is `None` where the node cannot tell.
type Trait = (&'static str, Option<String>);

/// What the nodes of a family should agree on, besides [`memory`].
fn traits(hardware: &Hardware) -> [Trait; 9] {
    let of_gpus = |value: fn(&Gpu) -> Option<String>| {
        let answering = hardware.gpus.iter().filter(|gpu| gpu.state == GpuState::Ok);
        Some(answering.filter_map(value).sorted().dedup().join(" and ")).filter(|values| !values.is_empty())
    };
    let working = hardware.gpus.iter().filter(|gpu| gpu.state != GpuState::Lost).count();
    [
        ("CPU model", hardware.cpu_model.as_ref().map(ToString::to_string)),
        ("sockets", Some(hardware.package_count().to_string())),
        ("cores", Some(hardware.cores.len().to_string())),
        ("threads", Some(hardware.cpus().len().to_string())),
        ("NUMA nodes", Some(hardware.cores.iter().map(|core| core.numa).unique().count().to_string())),
        ("GPUs", Some(working.to_string())),
        ("GPU driver", of_gpus(|gpu| gpu.driver_version.as_ref().map(ToString::to_string))),
        ("PCIe width", of_gpus(|gpu| Some(format!("x{}", gpu.pcie.as_ref()?.width?)))),
        ("fast network cards", Some(hardware.nics.len().to_string())),
    ]
}

fn memory(mib: Option<u64>, usual_mib: Option<u64>) -> Trait {
    let mib = mib.map(|mib| usual_mib.filter(|&usual| same_memory(usual, mib)).unwrap_or(mib));
    ("memory", mib.map(size))
}

/// For each node that differs from most of its family, how it does: "GPUs: 7, where its 15 siblings have 8".
pub fn odd_ones<'a>(fleet: impl Iterator<Item = (&'a NodeName, &'a Machine)>) -> BTreeMap<&'a NodeName, Vec<String>> {
    let (fleet, mut models) = (fleet.collect_vec(), HashMap::new());
    for (_, Machine { model, .. }) in &fleet {
        models.entry(ModelKey::of(model)).or_insert_with(|| (family(model), traits(model)));
    }
    let of_model = |machine: &Machine| &models[&ModelKey::of(&machine.model)];
    let mut odd: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for nodes in fleet.into_iter().into_group_map_by(|(_, machine)| &of_model(machine).0).into_values() {
        let memories = nodes.iter().filter_map(|(_, machine)| machine.identity.memory_mib).sorted().collect_vec();
        let median = memories.get(memories.len() / 2).copied();
        let memories = nodes.iter().map(|(_, machine)| memory(machine.identity.memory_mib, median)).collect_vec();
        let column = |index: usize| nodes.iter().map(|(_, machine)| &of_model(machine).1[index]).collect_vec();
        for column in (0..of_model(nodes[0].1).1.len()).map(column).chain([memories.iter().collect()]) {
            let label = column[0].0;
            let values = column.into_iter().zip(&nodes);
            let by_value = values.filter_map(|((_, value), (name, _))| Some((value.as_ref()?, *name))).into_group_map();
            let total: usize = by_value.values().map(Vec::len).sum();
            let Some((usual, most)) = by_value.iter().find(|(_, names)| names.len() * 2 > total) else { continue };
            // A larger minority is a second kind of node, not an accident.
            for (value, names) in
                by_value.iter().filter(|(value, names)| *value != usual && names.len() <= (total / 4).max(1))
            {
                for name in names {
                    odd.entry(*name)
                        .or_default()
                        .push(format!("{label}: {value}, where {} siblings have {usual}", most.len()));
                }
            }
        }
    }
    odd
}

/// How a machine differs from a good one of its kind. UUIDs and device numbers are each machine's own.
pub fn differences(expected: &Hardware, found: &Hardware) -> Vec<String> {
    let mut lines = Vec::new();
    let mut compare = |label: &str, expected: Option<String>, found: Option<String>| {
        if let Some(expected) = expected.filter(|expected| Some(expected) != found.as_ref()) {
            lines.push(format!("{label}: {}, expected {expected}", found.as_deref().unwrap_or("unknown")));
        }
    };
    let all = |it: &Hardware| traits(it).into_iter().chain([memory(it.memory_mib, expected.memory_mib)]);
    for ((label, expected), (_, found)) in all(expected).zip(all(found)) {
        compare(label, expected, found);
    }
    for pci in expected.gpus.iter().chain(&found.gpus).map(|gpu| gpu.pci).sorted().dedup() {
        let model = |hardware: &Hardware| Some(hardware.gpu(pci).map_or("none".into(), |gpu| gpu.model.to_string()));
        compare(&format!("GPU {pci}"), model(expected), model(found));
        let Some((expected, found)) = expected.gpu(pci).zip(found.gpu(pci)) else { continue };
        let mut both = |label, value: fn(&Gpu) -> Option<String>| {
            compare(&format!("GPU {pci} {label}"), value(expected), value(found))
        };
        both("state", |gpu| Some(gpu.state.to_string()));
        both("local CPUs", |gpu| Some(gpu.local_cpus.to_string()));
        let whole_gib = |gpu: &Gpu| gpu.memory_mib.map(|mib| mib.div_ceil(1024));
        if whole_gib(expected) != whole_gib(found) {
            both("memory", |gpu| gpu.memory_mib.map(size));
        }
        both("PCIe width", |gpu| Some(format!("x{}", gpu.pcie.as_ref()?.width?)));
        both("NVLinks", |gpu| Some(gpu.nvlinks.iter().map(|link| u64::from(link.links)).sum::<u64>().to_string()));
        both("XGMI peers", |gpu| Some(gpu.xgmi_peers.as_ref()?.len().to_string()));
        both("layout", |gpu| (gpu.vendor != Vendor::Amd || gpu.rocm_index.is_some()).then(|| layout(gpu)));
    }
    lines
}
