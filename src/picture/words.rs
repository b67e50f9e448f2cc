//! The phrases that the picture and the text tree share.

use itertools::Itertools;

use crate::hardware::{CpuSet, Gpu, Hardware, Nic, NicKind, counted, size};

pub fn listed(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).join(", ")
}

/// `4 cores (CPUs 0-3,16-19)`
pub fn cores(hardware: &Hardware, cpus: &CpuSet) -> String {
    match cpus.len() {
        0 => "no cores".into(),
        1 => format!("1 core (CPU {cpus})"),
        _ => format!("{} (CPUs {cpus})", counted(hardware.cores_in(cpus).count(), "core")),
    }
}

/// What the summary leaves out. It may be empty.
pub fn machine(hardware: &Hardware) -> String {
    let drivers = hardware.gpus.iter().filter_map(|gpu| gpu.driver_version.as_ref()).unique();
    listed([
        hardware.cpu_model.as_ref().map(ToString::to_string),
        hardware.memory_mib.map(|mib| format!("{} of memory", size(mib))),
        Some(drivers.map(|version| format!("driver {version}")).join(", ")),
        (!hardware.offline_cpus.is_empty()).then(|| format!("CPUs {} offline", hardware.offline_cpus)),
    ])
}

pub fn device(gpu: &Gpu) -> Option<String> {
    gpu.device.as_ref().map(|device| format!("{device}{}", if gpu.minor_assumed { " (assumed)" } else { "" }))
}

pub fn narrow_link(gpu: &Gpu) -> Option<String> {
    let (now, most) = gpu.pcie.as_ref().and_then(|link| link.width.zip(link.max_width))?;
    (now < most).then(|| format!("PCIe x{now} of x{most}"))
}

pub fn fabric(nic: &Nic) -> Option<String> {
    let name = match nic.kind {
        NicKind::Infiniband => "InfiniBand",
        NicKind::Omnipath => "Omni-Path",
        NicKind::Slingshot => "Slingshot",
        NicKind::Ethernet => "Ethernet",
        NicKind::Other => return None,
    };
    Some(name.into())
}

/// `NUMA 1`, if these CPUs are all in one NUMA node.
pub fn numa_of(hardware: &Hardware, cpus: &CpuSet) -> Option<String> {
    let numa = hardware.cores_in(cpus).map(|core| hardware.core(core).numa).all_equal_value().ok()??;
    Some(format!("NUMA {numa}"))
}

/// The socket that a device with these local CPUs hangs on, or `None` if it is near several.
pub fn socket_of(hardware: &Hardware, cpus: &CpuSet) -> Option<u32> {
    hardware.cores_in(cpus).map(|core| hardware.core(core).package).all_equal_value().ok()
}

pub fn xgmi(gpu: &Gpu) -> Option<String> {
    let peers = gpu.xgmi_peers.as_ref().filter(|peers| !peers.is_empty())?;
    Some(format!("XGMI to {}", counted(peers.len(), "GPU")))
}
