//! The devices that a node offers to jobs: whole GPUs, and MIG instances in place of their parent.

use std::ops::Range;

use super::DesiredNode;
use crate::hardware::{CoreIndex, DevicePath, Gpu, MigInstance, Text};

/// What one job can be given.
#[derive(Clone, Debug)]
pub struct Device<'a> {
    pub gpu: &'a Gpu,
    /// The GPU's index in the node's list.
    pub gpu_index: usize,
    pub instance: Option<&'a MigInstance>,
    /// The GPU's share, which its instances have in common until [`split_cores`].
    pub cores: &'a [CoreIndex],
    /// Empty if they are not known.
    pub files: &'a [DevicePath],
    pub uuid: Option<&'a Text>,
    pub memory_mib: Option<u64>,
}

/// In PCI order. A GPU in MIG mode that has no instance offers nothing.
pub fn of(node: &DesiredNode) -> Vec<Device<'_>> {
    let mut devices = Vec::new();
    for (gpu_index, (gpu, cores)) in node.hardware.gpus.iter().zip(&node.shares.of_gpu).enumerate() {
        let (files, uuid) = (gpu.device.as_slice(), node.identity.uuids.get(gpu_index).and_then(Option::as_ref));
        let whole = Device { gpu, gpu_index, instance: None, cores, files, uuid, memory_mib: gpu.memory_mib };
        match &gpu.mig {
            None => devices.push(whole),
            Some(instances) => devices.extend(instances.iter().map(|instance| Device {
                instance: Some(instance),
                files: &instance.devices,
                uuid: instance.uuid.as_ref(),
                memory_mib: instance.memory_mib,
                ..whole
            })),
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
    /// `0000:3b:00.0`, or `0000:3b:00.0/1.0` for an instance. It stays the same when the devices are renumbered.
    pub fn key(&self) -> String {
        let instance = self.instance.map(|it| format!("/{}.{}", it.gpu_instance, it.compute_instance));
        format!("{}{}", self.gpu.pci, instance.unwrap_or_default())
    }
}
