//! Joins what hwloc, sysfs and NVML said into a report. Nothing here does I/O.

use itertools::Itertools;

use super::{
    driver::Answer,
    health, locality,
    machine::{Device, Machine},
    nvidia, ports, rocm, symptoms,
};
use crate::{
    affinity::cards::{self, Position},
    hardware::{Card, DevicePath, Finding, Gpu, Hardware, Nic, PciAddress, Severity, Text, Vendor, Wiring},
};

/// `wiring` is the machine's. `nvml` is `None` if it was not asked.
pub fn join(
    machine: &Machine,
    wiring: &Wiring,
    nvml: Option<&Answer>,
    ignored: &[PciAddress],
) -> (Hardware, Vec<Finding>) {
    let mut gpus = devices(machine).filter_map(|device| gpu(machine, device)).collect_vec();

    let mut findings = match nvml {
        None => nvidia::assume_minors(&mut gpus, ignored).into_iter().collect(),
        Some(Ok(listing)) => nvidia::answered(machine, &mut gpus, listing, ignored),
        Some(Err(failure)) => nvidia::unanswered(machine, &mut gpus, failure, ignored),
    };
    leave_out(ignored, &mut gpus, &mut findings);
    findings.extend(drop_ambiguous_names(&mut gpus));
    let listing = nvml.and_then(|answer| answer.as_ref().ok());
    for gpu in &mut gpus {
        if gpu.vendor != Vendor::Nvidia {
            findings.extend(health::by_render_node(machine, gpu));
            let kernel = machine.device(gpu.pci).and_then(|device| device.kernel.as_ref());
            findings.extend(kernel.iter().flat_map(|kernel| symptoms::of_amd(gpu, &kernel.ras)));
        }
        let by_nvml = listing.and_then(|listing| {
            locality::of_mask(machine, &listing.details(gpu.pci)?.mask, listing.allowed_cpus.as_ref())
        });
        findings.extend(locality::settle(machine, gpu, by_nvml));
        gpu.device = gpu.minor.map(|minor| DevicePath::of_gpu(gpu.vendor, minor));
        gpu.memory_mib.take_if(|mib| *mib == 0);
    }
    findings.extend(rocm::describe(machine, &mut gpus));
    deal_cards(machine, wiring, &mut gpus);
    if machine.devices.is_empty() && gpus.is_empty() {
        let message = "The topology has no PCI devices, so a GPU could be missing from this report. Check that the \
                       file was saved with its I/O devices, or that /sys/bus/pci is visible.";
        findings.push(Finding::new(Severity::Info, "no-pci-devices", message));
    }

    findings.extend(machine.ports.as_deref().and_then(ports::unanswered));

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
        nics: wiring.cards.iter().map(|card| card.nic.clone()).collect(),
        ports: machine.ports.clone(),
        nvlink_domain: listing.and_then(|listing| nvidia::domain(listing, ignored)),
    };
    (hardware, findings)
}

fn leave_out(ignored: &[PciAddress], gpus: &mut Vec<Gpu>, findings: &mut Vec<Finding>) {
    findings.retain(|finding| finding.gpu.is_none_or(|pci| !ignored.contains(&pci)));
    for pci in ignored.iter().sorted().dedup() {
        findings.push(if gpus.iter().any(|gpu| gpu.pci == *pci) {
            Finding::new(Severity::Info, "gpu-ignored", format!("GPU {pci} is left out, as --ignore-gpu asks."))
        } else {
            let message = format!("--ignore-gpu names {pci}, where there is no GPU. Check the address.");
            Finding::new(Severity::Warning, "ignored-gpu-absent", message)
        });
    }
    gpus.retain(|gpu| !ignored.contains(&gpu.pci));
}

/// A UUID or a device file that two GPUs claim names neither, and a UUID of zeros names nothing.
fn drop_ambiguous_names(gpus: &mut [Gpu]) -> Vec<Finding> {
    let device = |gpu: &Gpu| Some(DevicePath::of_gpu(gpu.vendor, gpu.minor?));
    let devices = gpus.iter().filter_map(device).duplicates().collect_vec();
    let uuids = gpus.iter().filter_map(|gpu| gpu.uuid.clone()).duplicates().collect_vec();
    let is_blank = |uuid: &Text| uuid.as_str().trim_start_matches("GPU-").chars().all(|c| "0-".contains(c));
    let mut findings = Vec::new();
    for gpu in gpus {
        gpu.uuid.take_if(|uuid| is_blank(uuid) || uuids.contains(uuid));
        if let Some(device) = device(gpu).filter(|device| devices.contains(device)) {
            gpu.minor = None;
            gpu.mig.iter_mut().flatten().for_each(|instance| instance.devices.clear());
            let problem = format!("claims {device}, and so does another. Reload the driver.");
            findings.push(health::fault(gpu, "device-shared", &problem));
        }
    }
    findings
}

fn devices(machine: &Machine) -> impl Iterator<Item = &Device> {
    machine.devices.iter().sorted_by_key(|device| device.pci).dedup_by(|a, b| a.pci == b.pci)
}

pub fn wiring(machine: &Machine) -> Wiring {
    let wired = devices(machine).filter(|device| device.nic_kind().is_some() || device.gpu_vendor().is_some());
    Wiring {
        cards: devices(machine).filter_map(|device| card(machine, device)).collect(),
        bridges: wired.map(|device| (device.pci, device.bridges.clone())).collect(),
    }
}

fn card(machine: &Machine, device: &Device) -> Option<Card> {
    let name = device.rdma_name.as_ref().or(device.interface_name.as_ref());
    let nic = Nic {
        pci: device.pci,
        kind: device.nic_kind()?,
        name: name.cloned().unwrap_or_else(|| device.pci.to_string().into()),
        model: device.model.clone().or_else(|| name.is_none().then(|| device.id.to_string().into())),
        local_cpus: locality::on_the_bus(machine, Some(device)).0,
    };
    let (gigabytes_per_second, link) = (device.link_gigabytes_per_second, device.network_link);
    Some(Card { nic, gigabytes_per_second, link, rdma: device.rdma() })
}

fn deal_cards(machine: &Machine, wiring: &Wiring, gpus: &mut [Gpu]) {
    let positions = gpus.iter().map(|gpu| Position::of(gpu, wiring)).collect_vec();
    let dealt = cards::deal(&machine.cores, wiring, &cards::fast(wiring.cards.iter()), &positions);
    for (gpu, cards) in gpus.iter_mut().zip(dealt) {
        let gap = |nic: &&Nic| (nic.pci.domain.abs_diff(gpu.pci.domain), nic.pci.bus.abs_diff(gpu.pci.bus));
        gpu.nearest_nic = cards.iter().map(|card| &card.nic).min_by_key(gap).map(|nic| nic.name.clone());
    }
}

fn gpu(machine: &Machine, device: &Device) -> Option<Gpu> {
    let vendor = device.gpu_vendor()?;
    let pci_id = device.id.to_string();
    let maker = match vendor {
        Vendor::Nvidia => "NVIDIA",
        Vendor::Amd => "AMD",
        Vendor::Intel => "Intel",
    };
    let model = device.model.clone().unwrap_or_else(|| format!("{maker} {pci_id}").into());
    let (local_cpus, locality_source) = locality::on_the_bus(machine, Some(device));
    let mut gpu = Gpu {
        pci_id: Some(pci_id.into()),
        uuid: device.uuid.clone(),
        minor: device.render_minor.filter(|_| vendor != Vendor::Nvidia),
        memory_mib: device.memory_mib,
        pcie: device.kernel.as_ref().and_then(|kernel| kernel.pcie.clone()),
        locality_source,
        ..Gpu::new(device.pci, vendor, model, local_cpus)
    };
    device.kernel.iter().for_each(|kernel| kernel.labels.put_on(&mut gpu));
    Some(gpu)
}
