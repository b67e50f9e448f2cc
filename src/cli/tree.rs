//! A report for a person: a tree of sockets, GPUs and their cores, then the findings.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::{
    hardware::{Core, CoreKind, CpuSet, Gpu, GpuState, Hardware, Nic, Report, counted, size},
    picture::words::{self, cores, listed},
};

struct Branch {
    label: String,
    children: Vec<Branch>,
}

impl Branch {
    fn leaf(label: String) -> Self {
        Self { label, children: Vec::new() }
    }
}

pub fn render(report: &Report) -> String {
    let hardware = &report.hardware;
    let mut lines = vec![format!("{}: {}", report.node, hardware.summary())];
    lines.extend(Some(words::machine(hardware)).filter(|facts| !facts.is_empty()));

    let packages = hardware.cores.iter().map(|core| core.package).dedup();
    let branches = packages.map(|package| socket(hardware, package)).chain(devices(hardware, None)).collect_vec();
    draw(&branches, "", &mut lines);

    if !report.findings.is_empty() {
        lines.push(String::new());
        lines
            .extend(report.findings.iter().sorted_by_key(|finding| Reverse(finding.severity)).map(ToString::to_string));
    }
    lines.join("\n") + "\n"
}

fn draw(branches: &[Branch], indent: &str, lines: &mut Vec<String>) {
    for (position, branch) in branches.iter().enumerate() {
        let (joint, stem) = if position + 1 == branches.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        lines.push(format!("{indent}{joint}{}", branch.label));
        draw(&branch.children, &format!("{indent}{stem}"), lines);
    }
}

fn socket(hardware: &Hardware, package: u32) -> Branch {
    let own = || hardware.cores.iter().filter(|core| core.package == package);
    let cpus_of = |wanted: &dyn Fn(&&Core) -> bool| CpuSet::union_of(own().filter(wanted).map(|core| &core.cpus));
    let all = cpus_of(&|_| true);
    let numa = own().filter_map(|core| core.numa).collect::<CpuSet>();
    let efficient = own().filter(|core| core.kind == Some(CoreKind::Efficiency)).count();
    let facts = listed([
        Some(cores(hardware, &all)),
        (efficient > 0).then(|| format!("{efficient} of them efficiency cores")),
        (!numa.is_empty()).then(|| format!("NUMA {numa}")),
    ]);
    let mut children = devices(hardware, Some(package));
    let free = cpus_of(&|core| !hardware.gpus.iter().any(|gpu| gpu.assigned_cpus.intersects(&core.cpus)));
    if !free.is_empty() && free != all {
        children.push(Branch::leaf(format!("with no GPU: {}", cores(hardware, &free))));
    }
    Branch { label: format!("socket {package}: {facts}"), children }
}

/// The GPUs and network cards of one socket, or with `None` those that are near several.
fn devices(hardware: &Hardware, package: Option<u32>) -> Vec<Branch> {
    let is_here = |cpus| words::socket_of(hardware, cpus) == package;
    let gpus = hardware.gpus.iter().filter(|it| is_here(&it.local_cpus)).map(|it| gpu(hardware, it));
    gpus.chain(hardware.nics.iter().filter(|it| is_here(&it.local_cpus)).map(nic)).collect()
}

fn gpu(hardware: &Hardware, gpu: &Gpu) -> Branch {
    let switched = if gpu.nvlinks.iter().any(|link| link.via_switch) { "NVSwitch" } else { "NVLink" };
    let facts = listed([
        Some(gpu.model.to_string()),
        (gpu.state != GpuState::Ok).then(|| gpu.state.to_string().to_uppercase()),
        Some(gpu.defects.iter().join(", ").to_uppercase()),
        gpu.memory_mib.map(size),
        words::device(gpu),
        words::narrow_link(gpu),
        (!gpu.nvlinks.is_empty()).then(|| format!("{switched} to {}", counted(gpu.nvlinks.len(), "GPU"))),
        words::xgmi(gpu),
        gpu.rocm_index.filter(|_| !gpu.is_split()).map(|index| format!("ROCm index {index}")),
        gpu.nearest_nic.as_ref().map(|name| format!("nearest NIC {name}")),
        gpu.mig.as_ref().filter(|instances| instances.is_empty()).map(|_| "MIG mode with no instances".into()),
    ]);
    let instances = gpu.mig.iter().flatten().map(|instance| {
        let uuid = instance.uuid.as_ref().map(ToString::to_string);
        Branch::leaf(listed([Some(format!("MIG {}", instance.profile)), uuid]))
    });
    let partitions = gpu.partitions.iter().map(|it| {
        let (device, index) = (it.device.to_string(), format!("ROCm index {}", it.rocm_index));
        let facts = listed([Some(it.profile.to_string()), it.memory_mib.map(size), Some(device), Some(index)]);
        Branch::leaf(format!("partition {}: {facts}", it.number))
    });
    Branch {
        label: format!("GPU {}: {}, {facts}", gpu.pci, cores(hardware, &gpu.assigned_cpus)),
        children: instances.chain(partitions).collect(),
    }
}

fn nic(nic: &Nic) -> Branch {
    let name = Some(nic.name.to_string()).filter(|name| *name != nic.pci.to_string());
    let facts = listed([name, words::fabric(nic), nic.model.as_ref().map(ToString::to_string)]);
    Branch::leaf(format!("NIC {}: {facts}", nic.pci))
}
