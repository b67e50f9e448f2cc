//! The devices that a node offers to jobs: whole GPUs, and MIG instances and compute partitions in place of their parent.

use std::ops::Range;

use super::DesiredNode;
use crate::hardware::{CoreIndex, DevicePath, Gpu, Part, RocmIndex, Text};

/// What one job can be given.
#[derive(Clone, Debug)]
pub struct Device<'a> {
    pub gpu: &'a Gpu,
    /// The GPU's index in the node's list.
    pub gpu_index: usize,
    pub part: Option<Part<'a>>,
    /// The GPU's share, which its parts have in common until [`split_cores`].
    pub cores: &'a [CoreIndex],
    /// Empty if they are not known.
    pub files: &'a [DevicePath],
    pub uuid: Option<&'a Text>,
    pub memory_mib: Option<u64>,
    pub rocm_index: Option<RocmIndex>,
}

/// In PCI order. A GPU in MIG mode that has no instance offers nothing.
pub fn of(node: &DesiredNode) -> Vec<Device<'_>> {
    let mut devices = Vec::new();
    for (gpu_index, (gpu, cores)) in node.hardware.gpus.iter().zip(&node.shares.of_gpu).enumerate() {
        let (files, uuid) = (gpu.device.as_slice(), node.identity.uuids.get(gpu_index).and_then(Option::as_ref));
        let Gpu { memory_mib, rocm_index, .. } = *gpu;
        let whole = Device { gpu, gpu_index, part: None, cores, files, uuid, memory_mib, rocm_index };
        if gpu.is_split() {
            devices.extend(gpu.parts().map(|part| {
                let Part { files, uuid, memory_mib, rocm_index, .. } = part;
                Device { part: Some(part), files, uuid, memory_mib, rocm_index, ..whole }
            }));
        } else {
            devices.push(whole);
        }
    }
    devices
}

/// Divides each GPU's share among its devices: the `nth` of `count` gets `part(cores, count, nth)`. The backends round
/// differently, and to change that would rewrite their nodes.
pub fn split_cores(devices: &mut [Device], part: fn(usize, usize, usize) -> Range<usize>) {
    for siblings in devices.chunk_by_mut(|a, b| a.gpu_index == b.gpu_index) {
        let count = siblings.len();
        for (nth, device) in siblings.iter_mut().enumerate() {
            device.cores = &device.cores[part(device.cores.len(), count, nth)];
        }
    }
}

impl Device<'_> {
    /// `0000:3b:00.0`, or `0000:3b:00.0/1.0` for a part. It stays the same when the devices are renumbered.
    pub fn key(&self) -> String {
        let part = self.part.as_ref().map(|part| format!("/{}", part.name));
        format!("{}{}", self.gpu.pci, part.unwrap_or_default())
    }
}
