//! Joins what hwloc, sysfs and NVML said into a report. Nothing here does I/O.

use itertools::Itertools;

use super::{
    locality,
    machine::{Device, Machine},
};
use crate::hardware::{DevicePath, Finding, Gpu, Hardware, Minor, Nic, PciAddress, Severity, Vendor};

pub fn join(machine: &Machine, ignored: &[PciAddress]) -> (Hardware, Vec<Finding>) {
    let devices = machine.devices.iter().sorted_by_key(|device| device.pci).collect_vec();
    let nics = devices.iter().filter_map(|device| nic(machine, device)).collect_vec();
    let mut gpus = devices.iter().filter_map(|device| gpu(machine, device)).collect_vec();
    let mut findings = Vec::new();
    for (gpu, minor) in gpus.iter_mut().filter(|gpu| gpu.vendor == Vendor::Nvidia).zip(0..) {
        (gpu.minor, gpu.minor_assumed) = (Some(Minor(minor)), true);
    }
    gpus.retain(|gpu| !ignored.contains(&gpu.pci));
    if gpus.iter().any(|gpu| gpu.minor_assumed) {
        findings.push(Finding::new(
            Severity::Warning,
            "minors-assumed",
            "No driver was asked, so device minors are assumed to follow PCI order.",
        ));
    }
    for gpu in &mut gpus {
        findings.extend(locality::settle(machine, gpu, None));
        gpu.device = gpu.minor.map(|minor| DevicePath::of_gpu(gpu.vendor, minor));
        gpu.nearest_nic = locality::nearest_nic(machine, gpu, &nics);
    }
    let numa_nodes = machine.host_numa_nodes();
    let of_nodes = numa_nodes.iter().filter_map(|node| node.memory_mib).sum();
    let hardware = Hardware {
        architecture: machine.architecture.clone(),
        cpu_model: machine.cpu_model.clone(),
        memory_mib: machine.total_memory_mib.into_iter().chain([of_nodes]).filter(|&mib| mib > 0).min(),
        offline_cpus: machine.offline_cpus.clone(),
        cores: machine.cores.clone(),
        numa_nodes,
        gpus,
        nics,
    };
    (hardware, findings)
}

fn nic(machine: &Machine, device: &Device) -> Option<Nic> {
    let name = device.rdma_name.as_ref().or(device.interface_name.as_ref());
    Some(Nic {
        pci: device.pci,
        kind: device.nic_kind()?,
        name: name.cloned().unwrap_or_else(|| device.pci.to_string().into()),
        model: device.model.clone(),
        local_cpus: locality::on_the_bus(machine, Some(device)).0,
    })
}

fn gpu(machine: &Machine, device: &Device) -> Option<Gpu> {
    let vendor = device.gpu_vendor()?;
    let pci_id = format!("{:04x}:{:04x}", device.id.vendor, device.id.device);
    let model = device.model.clone().unwrap_or_else(|| format!("GPU {pci_id}").into());
    let (local_cpus, locality_source) = locality::on_the_bus(machine, Some(device));
    Some(Gpu {
        pci_id: Some(pci_id.into()),
        uuid: device.uuid.clone(),
        minor: device.render_minor.filter(|_| vendor != Vendor::Nvidia),
        memory_mib: device.memory_mib.filter(|&mib| mib > 0),
        locality_source,
        ..Gpu::new(device.pci, vendor, model, local_cpus)
    })
}
