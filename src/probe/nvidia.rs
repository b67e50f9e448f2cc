//! Judges NVIDIA's GPUs by NVML's answer. They are matched by PCI address, never by index.

use itertools::Itertools;
use nvml_wrapper_sys::bindings::{NVML_GPU_FABRIC_STATE_COMPLETED, NVML_GPU_FABRIC_STATE_NOT_SUPPORTED};

use super::{
    driver::{Details, Fabric, Failure, LinkEnd, Listing, Mig, Trouble, Vitals},
    health,
    machine::Machine,
    symptoms,
};
use crate::hardware::{
    Cure, Defect, Finding, Gpu, GpuState, LocalitySource, MigInstance, Minor, NvLink, NvlinkDomain, PciAddress,
    PcieLink, Severity, Vendor, counted,
};

fn nvidias(gpus: &mut [Gpu]) -> impl Iterator<Item = &mut Gpu> {
    gpus.iter_mut().filter(|gpu| gpu.vendor == Vendor::Nvidia)
}

/// For a file that no driver is asked about. An ignored GPU keeps its place in the count.
pub fn assume_minors(gpus: &mut [Gpu], ignored: &[PciAddress]) -> Option<Finding> {
    for (gpu, minor) in nvidias(gpus).zip(0..) {
        (gpu.minor, gpu.minor_assumed) = (Some(Minor(minor)), true);
    }
    let message = "No driver was asked, so the minors of /dev/nvidiaN are assumed to follow PCI order. On real nodes \
                   they often do not: probe the node itself before jobs rely on them.";
    let is_reported = nvidias(gpus).any(|gpu| !ignored.contains(&gpu.pci));
    is_reported.then(|| Finding::new(Severity::Warning, "minors-assumed", message))
}

pub fn unanswered(machine: &Machine, gpus: &mut [Gpu], failure: &Failure, ignored: &[PciAddress]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut any_unknown = false;
    for gpu in nvidias(gpus).filter(|gpu| !ignored.contains(&gpu.pci)) {
        if let Some(finding) = health::out_of_reach(machine, gpu) {
            findings.push(finding);
        } else {
            (gpu.state, any_unknown) = (GpuState::Unknown, true);
        }
    }
    if any_unknown {
        findings.insert(0, failure.finding(Severity::Fault));
    } else if !failure.is_absence() {
        // Only a bus that we can see proves that there is no GPU to miss.
        let severity = if machine.devices.is_empty() { Severity::Fault } else { Severity::Warning };
        findings.insert(0, failure.finding(severity));
    }
    findings
}

pub fn answered(machine: &Machine, gpus: &mut Vec<Gpu>, listing: &Listing, ignored: &[PciAddress]) -> Vec<Finding> {
    let mut findings = add_unseen(machine, gpus, listing);
    let mut unlisted = 0;
    for gpu in nvidias(gpus) {
        let listed = listing.gpus.iter().find(|listed| listed.pci == gpu.pci);
        unlisted += usize::from(listed.is_none());
        // A saved file's UUID may be that of an earlier card in this slot.
        gpu.uuid = None;
        match listed.map(|listed| &listed.details) {
            Some(Ok(details)) => {
                gpu.driver_version.clone_from(&listing.version);
                findings.extend(fill(machine, gpu, details));
                gpu.nvlinks = nvlinks(machine, gpu.pci, listing, ignored);
                let is_ignored = |end: &&LinkEnd| matches!(end, LinkEnd::Device(peer) if ignored.contains(peer));
                let to_ignored = details.links.iter().filter(is_ignored).count() as u32;
                gpu.nvlinks_up = gpu.nvlinks_up.map(|up| up.saturating_sub(to_ignored));
            }
            Some(Err(trouble)) => findings.push(troubled(gpu, Some(trouble))),
            None => {
                let trouble = listing.without_address.iter().all_equal_value().ok();
                findings.push(health::out_of_reach(machine, gpu).unwrap_or_else(|| troubled(gpu, trouble)));
            }
        }
    }
    findings.extend(symptoms::registering(vitals(listing, ignored)));
    let nowhere = listing.without_address.len().saturating_sub(unlisted);
    if nowhere > 0 {
        let message = format!(
            "The driver counts {} that it cannot reach and that the PCI bus does not show. Look for Xid errors in the \
             kernel's log.",
            counted(nowhere, "GPU")
        );
        findings.push(Finding::new(Severity::Fault, Finding::GPU_LOST, message));
    }
    for pci in listing.gpus.iter().map(|listed| listed.pci).duplicates() {
        let message = format!("NVML lists several GPUs at {pci}, and only one is reported. See what nvidia-smi says.");
        findings.push(Finding::new(Severity::Fault, "nvml-inconsistent", message).about(pci));
    }
    findings
}

/// Of the GPUs that answer and are not ignored.
fn vitals<'a>(listing: &'a Listing, ignored: &[PciAddress]) -> impl Iterator<Item = &'a Vitals> {
    let offered = listing.gpus.iter().filter(|listed| !ignored.contains(&listed.pci));
    offered.filter_map(|listed| Some(&listed.details.as_ref().ok()?.vitals))
}

/// The one with which all GPUs that can have a fabric have registered.
pub fn domain(listing: &Listing, ignored: &[PciAddress]) -> Option<NvlinkDomain> {
    let registered = |fabric: &Fabric| {
        let cluster = u128::from_str_radix(fabric.cluster_uuid.as_str(), 16).ok()?.try_into().ok()?;
        let has_succeeded = fabric.state == NVML_GPU_FABRIC_STATE_COMPLETED && fabric.status == 0;
        has_succeeded.then_some(NvlinkDomain { cluster, clique: fabric.clique })
    };
    let fabrics = vitals(listing, ignored).filter_map(|vitals| vitals.fabric.as_ref());
    fabrics
        .filter(|fabric| fabric.state != NVML_GPU_FABRIC_STATE_NOT_SUPPORTED)
        .map(registered)
        .all_equal_value()
        .ok()?
}

/// Adds the GPUs that only NVML has.
fn add_unseen(machine: &Machine, gpus: &mut Vec<Gpu>, listing: &Listing) -> Vec<Finding> {
    let mut findings = Vec::new();
    for listed in &listing.gpus {
        let pci = listed.pci;
        if gpus.iter().any(|gpu| gpu.pci == pci && gpu.vendor == Vendor::Nvidia) {
            continue;
        }
        gpus.retain(|gpu| gpu.pci != pci);
        gpus.push(Gpu {
            pci_id: listed.device_id.map(|id| format!("10de:{id:04x}").into()),
            locality_source: LocalitySource::Machine,
            ..Gpu::new(pci, Vendor::Nvidia, "NVIDIA GPU".into(), machine.cpus())
        });
        let message = format!(
            "NVML lists GPU {pci}, which the topology lacks, so only NVML can tell its locality. Check that the \
             topology is this machine's and has its PCI devices."
        );
        findings.push(Finding::new(Severity::Warning, "gpu-not-in-topology", message).about(pci));
    }
    gpus.sort_by_key(|gpu| gpu.pci);
    findings
}

fn troubled(gpu: &mut Gpu, trouble: Option<&Trouble>) -> Finding {
    match trouble {
        None => health::lost(gpu, "NVML does not list it"),
        Some(Trouble::Lost(cause)) => health::lost(gpu, &format!("NVML says \"{cause}\"")),
        Some(Trouble::ResetRequired) => {
            gpu.state = GpuState::Lost;
            symptoms::reset_required(gpu)
        }
        Some(Trouble::Denied) => {
            gpu.state = GpuState::Unknown;
            let problem = "cannot be opened by this process. Check the modes of /dev/nvidia* and the service's device \
                           settings.";
            health::fault(gpu, "nvml-denied", problem)
        }
    }
}

fn fill(machine: &Machine, gpu: &mut Gpu, details: &Details) -> Vec<Finding> {
    let details = details.clone();
    if let Some(name) = details.name {
        gpu.model = name;
    }
    (gpu.uuid, gpu.minor, gpu.defects) = (details.uuid, details.minor, details.defects);
    (gpu.memory_mib, gpu.compute_capability) = (details.memory_mib, details.compute_capability);
    // NVML knows only the GPU's own link, and sysfs those above it too.
    let is_narrow = |link: &mut PcieLink| link.width.is_some() && link.width < link.max_width;
    let narrow = gpu.pcie.take_if(is_narrow);
    gpu.pcie = details.pcie.or(gpu.pcie.take()).or(narrow.clone());
    if let Some((link, narrow)) = gpu.pcie.as_mut().zip(narrow).filter(|(link, narrow)| narrow.width < link.width) {
        (link.width, link.max_width) = (narrow.width, narrow.max_width);
    }
    details.labels.put_on(gpu);
    // MIG mode turns the links off.
    gpu.nvlinks_up = details.vitals.nvlinks_up.filter(|_| matches!(details.mig, Mig::Off));

    let mut findings = gpu.defects.iter().map(|&defect| defective(gpu, defect)).collect_vec();
    findings.extend(symptoms::of_nvidia(gpu, &details.vitals));
    if gpu.minor.is_none() {
        let problem = "has no known device file, since NVML gives no minor. Update the driver.";
        findings.push(health::warning(gpu, "minor-unknown", problem));
    }
    findings.extend(match details.mig {
        Mig::Off => None,
        Mig::On(instances) => split(machine, gpu, instances),
        Mig::Unreadable(cause) => {
            gpu.mig = Some(Vec::new());
            let problem =
                format!("may be in MIG mode, but its instances cannot be read: {cause}. Try `nvidia-smi -L`.");
            Some(health::fault(gpu, "mig-unreadable", &problem))
        }
    });
    findings
}

fn defective(gpu: &Gpu, defect: Defect) -> Finding {
    let (cure, problem) = match defect {
        Defect::UncorrectableMemory => (
            Cure::Reset,
            "has had uncorrectable memory errors since the driver was loaded. Reset it or reboot once its jobs have \
             ended, and replace it if they return.",
        ),
        Defect::RowRemappingFailed => {
            (Cure::Replace, "has bad memory that it cannot work around: row remapping failed. Replace it.")
        }
    };
    health::fault(gpu, defect.code(), problem).cured_by(cure)
}

fn split(machine: &Machine, gpu: &mut Gpu, instances: Vec<MigInstance>) -> Option<Finding> {
    let ids = |instance: &MigInstance| (instance.gpu_instance, instance.compute_instance);
    let mut instances = instances.into_iter().unique_by(ids).sorted_by_key(ids).collect_vec();
    for instance in &mut instances {
        instance.devices =
            gpu.minor.and_then(|minor| machine.capabilities.devices(minor, instance)).unwrap_or_default();
    }
    let finding = if instances.is_empty() {
        let problem = "is in MIG mode but has no instances, so no job can use it. Instances do not survive a reboot: \
                       create them at boot, or turn MIG off.";
        Some(health::warning(gpu, "mig-no-instances", problem))
    } else if instances.iter().any(|instance| instance.devices.is_empty()) {
        let problem = "has MIG instances whose device files are unknown. Check that this process can read \
                       /proc/driver/nvidia-caps/mig-minors.";
        Some(health::warning(gpu, "mig-devices-unknown", problem))
    } else {
        None
    };
    gpu.mig = Some(instances);
    finding
}

/// All GPUs that have links to a switch reach each other, with as many links as the poorer of the two has.
fn nvlinks(machine: &Machine, own: PciAddress, listing: &Listing, ignored: &[PciAddress]) -> Vec<NvLink> {
    let count = |pci, is_wanted: &dyn Fn(&&LinkEnd) -> bool| {
        let details = listing.details(pci);
        details.map_or(0, |details| details.links.iter().filter(is_wanted).count() as u32)
    };
    let is_switch = |end: &&LinkEnd| match **end {
        LinkEnd::Switch => true,
        LinkEnd::Device(pci) => machine.device(pci).is_some_and(|device| device.id.is_nvswitch()),
    };
    let link_to = |peer| {
        let direct = count(own, &|end| **end == LinkEnd::Device(peer));
        let links = if direct > 0 { direct } else { count(own, &is_switch).min(count(peer, &is_switch)) };
        (links > 0).then_some(NvLink { peer, links, via_switch: direct == 0 })
    };
    let peers = listing.gpus.iter().map(|listed| listed.pci).filter(|pci| *pci != own && !ignored.contains(pci));
    peers.sorted().dedup().filter_map(link_to).collect()
}
