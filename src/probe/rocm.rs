//! Gives each AMD GPU what KFD tells of it: ROCm's index, its compute partitions and its XGMI peers.

use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    kfd::{Kfd, KfdNode},
    machine::{ACCELERATOR, AMD, Device, Machine, PciId},
    sysfs,
};
use crate::hardware::{
    DevicePath, Finding, Gpu, GpuState, Partition, PciAddress, RocmIndex, Severity, Text, Vendor, counted,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RocmView {
    /// Its first partition's, if it has any.
    pub index: RocmIndex,
    pub partitions: Vec<Partition>,
    pub xgmi_peers: Vec<PciAddress>,
}

/// After the PCI devices have been read.
pub fn add(machine: &mut Machine, root: &Path) {
    let (kfd, bus) = (Kfd::read(root), root.join("sys/bus/pci/devices"));
    machine.hidden_kfd_nodes = kfd.hidden;
    // A part of the list would pass for fewer partitions and lost links.
    if kfd.hidden > 0 || kfd.nodes.is_empty() {
        return;
    }
    // Where there is a bus, a GPU that has left it is gone, though KFD may keep it for a job that has it open.
    if sysfs::entries(&bus).is_empty() {
        add_missing_devices(machine, &kfd);
    }
    let is_amd_gpu = |device: &&Device| device.gpu_vendor() == Some(Vendor::Amd);
    let gpus = machine.devices.iter().filter(is_amd_gpu).map(|device| device.pci).collect_vec();
    let owner = |node: &KfdNode| node.owner(gpus.iter().copied());
    for device in &mut machine.devices {
        let indexed = kfd.nodes.iter().zip((0..=u16::MAX).map(RocmIndex));
        let nodes = indexed.filter(|(node, _)| owner(node) == Some(device.pci)).collect_vec();
        let Some(&(first, index)) = nodes.first() else { continue };
        // Each partition has the links of its GPU, and to read them all would take 4,000 files.
        let links = first.xgmi_links(root);
        let peers = kfd.nodes.iter().filter(|node| links.contains(&node.number)).filter_map(owner);
        let xgmi_peers = peers.filter(|&peer| peer != device.pci).sorted().dedup().collect();
        let partitions = partitions(&nodes, modes(&bus.join(device.pci.to_string())), root);
        if device.kernel.is_none() {
            // Spelt as in the device's `unique_id`.
            device.uuid = first.unique_id.map(|id| format!("{id:016x}").into()).or(device.uuid.take());
            device.render_minor = Some(first.render_minor);
            device.memory_mib = device.memory_mib.or_else(|| nodes.iter().map(|it| it.0.memory_mib(root)).sum());
        }
        device.rocm = Some(RocmView { index, partitions, xgmi_peers });
    }
}

fn add_missing_devices(machine: &mut Machine, kfd: &Kfd) {
    for node in &kfd.nodes {
        if node.owner(machine.devices.iter().map(|device| device.pci)).is_none() {
            let id = PciId { class: ACCELERATOR, vendor: AMD, device: node.device_id };
            machine.devices.push(Device { computes: true, ..Device::new(node.pci, id) });
        }
    }
}

fn modes(folder: &Path) -> Option<Text> {
    let mode = |kind| sysfs::text(folder, &format!("current_{kind}_partition"));
    Some(format!("{}_{}", mode("compute")?.word(), mode("memory")?.word()).to_lowercase().into())
}

fn partitions(nodes: &[(&KfdNode, RocmIndex)], modes: Option<Text>, root: &Path) -> Vec<Partition> {
    // The kernel has only so many render nodes, and can leave a divided GPU with one.
    let is_divided =
        modes.as_ref().is_some_and(|modes| modes.as_str().contains("px_") && !modes.as_str().starts_with("spx"));
    if nodes.len() == 1 && !is_divided {
        return Vec::new();
    }
    let are_numbered = nodes.iter().map(|(node, _)| node.pci.function).all_unique();
    let partition = |(&(node, rocm_index), position): (&(&KfdNode, RocmIndex), u8)| Partition {
        number: if are_numbered { node.pci.function } else { position },
        profile: modes.clone().unwrap_or_else(|| format!("{}cu", node.compute_units).into()),
        rocm_index,
        device: DevicePath::of_gpu(Vendor::Amd, node.render_minor),
        memory_mib: node.memory_mib(root),
    };
    nodes.iter().zip(0..=u8::MAX).map(partition).sorted_by_key(|partition| partition.number).collect()
}

/// Once the GPUs have their states.
pub fn describe(machine: &Machine, gpus: &mut [Gpu]) -> Option<Finding> {
    let reported = gpus.iter().map(|gpu| gpu.pci).collect_vec();
    for gpu in gpus.iter_mut().filter(|gpu| gpu.state == GpuState::Ok && gpu.device.is_some()) {
        let Some(view) = machine.device(gpu.pci).and_then(|device| device.rocm.clone()) else { continue };
        (gpu.rocm_index, gpu.partitions) = (Some(view.index), view.partitions);
        gpu.xgmi_peers = Some(view.xgmi_peers.into_iter().filter(|peer| reported.contains(peer)).collect());
    }
    let is_blind = machine.hidden_kfd_nodes > 0 && gpus.iter().any(|gpu| gpu.vendor == Vendor::Amd);
    is_blind.then(|| {
        let message = format!(
            "{} in /sys/class/kfd cannot be read, so ROCm's order of the GPUs, their partitions and their XGMI links \
             are not known. Run the probe outside the device cgroup that denies it /dev/dri/renderD*.",
            counted(machine.hidden_kfd_nodes, "node")
        );
        Finding::new(Severity::Warning, "kfd-unreadable", message)
    })
}
