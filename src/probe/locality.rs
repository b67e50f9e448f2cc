//! Decides which CPUs are near a device.

use itertools::Itertools;

use super::machine::{Device, Machine};
use crate::hardware::{Core, CpuSet, Finding, Gpu, LocalitySource, Severity};

/// The whole cores that have a thread in `cpus`.
fn whole_cores(machine: &Machine, cpus: &CpuSet) -> CpuSet {
    CpuSet::union_of(machine.cores.iter().map(|core| &core.cpus).filter(|core| core.intersects(cpus)))
}

/// The set as whole cores, if it says more than "somewhere in this machine".
fn narrowed(machine: &Machine, cpus: &CpuSet) -> Option<CpuSet> {
    Some(whole_cores(machine, cpus)).filter(|cpus| !cpus.is_empty() && *cpus != machine.cpus())
}

/// The CPUs near a device by its place on the bus. The set is never empty.
pub fn on_the_bus(machine: &Machine, device: Option<&Device>) -> (CpuSet, LocalitySource) {
    let by_hwloc = || Some((narrowed(machine, &device?.hwloc_cpus)?, LocalitySource::Hwloc));
    let by_sysfs = || Some((narrowed(machine, &device?.kernel.as_ref()?.cpus)?, LocalitySource::Sysfs));
    by_hwloc().or_else(by_sysfs).unwrap_or_else(|| (machine.cpus(), LocalitySource::Machine))
}

/// What NVML's mask says of a GPU. NVML leaves out the CPUs that the asking process is not `allowed` to use.
pub fn of_mask(machine: &Machine, mask: &CpuSet, allowed: Option<&CpuSet>) -> Option<CpuSet> {
    match allowed.filter(|allowed| !machine.cpus().is_subset(allowed)) {
        None => narrowed(machine, mask),
        // It may be the cgroup's mask and not the GPU's.
        Some(allowed) if allowed.is_subset(mask) => None,
        Some(_) => {
            let domain = |core: &Core| (core.package, core.numa);
            let domains = machine.cores.iter().filter(|core| core.cpus.intersects(mask)).map(domain).collect_vec();
            let cores = machine.cores.iter().filter(|core| domains.contains(&domain(core)));
            narrowed(machine, &CpuSet::union_of(cores.map(|core| &core.cpus)))
        }
    }
}

/// Lets NVML narrow a locality of which the bus says nothing, and reports what stays doubtful.
pub fn settle(machine: &Machine, gpu: &mut Gpu, by_nvml: Option<CpuSet>) -> Option<Finding> {
    let pci = gpu.pci;
    let (code, message) = match (gpu.locality_source, by_nvml) {
        (LocalitySource::Machine, Some(cpus)) => {
            (gpu.local_cpus, gpu.locality_source) = (cpus, LocalitySource::Nvml);
            return None;
        }
        (LocalitySource::Machine, None) if !machine.cores.iter().map(|core| (core.package, core.numa)).all_equal() => (
            "locality-unknown",
            format!(
                "The firmware does not say which CPUs are near GPU {pci}, so all count as local. Check the NUMA \
                 settings of the BIOS or the virtual machine."
            ),
        ),
        (_, Some(cpus)) if !cpus.is_subset(&gpu.local_cpus) && !gpu.local_cpus.is_subset(&cpus) => (
            "locality-disagrees",
            format!(
                "GPU {pci} is near CPUs {} by its place on the PCI bus, which counts, but NVML says {cpus}. Compare \
                 `lstopo` with `nvidia-smi topo -m`, and look for a firmware update.",
                gpu.local_cpus
            ),
        ),
        _ => return None,
    };
    Some(Finding::new(Severity::Warning, code, message).about(pci))
}
