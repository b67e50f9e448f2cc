//! Judges a GPU by what the kernel says of it, and words the findings that are about one GPU.

use super::machine::{KernelView, Machine};
use crate::hardware::{Cure, Finding, Gpu, GpuState, Severity, Vendor};

fn finding(gpu: &Gpu, severity: Severity, code: &str, problem: &str) -> Finding {
    Finding::new(severity, code, format!("{} {problem}", gpu.name())).about(gpu.pci)
}

pub fn fault(gpu: &Gpu, code: &str, problem: &str) -> Finding {
    finding(gpu, Severity::Fault, code, problem)
}

pub fn warning(gpu: &Gpu, code: &str, problem: &str) -> Finding {
    finding(gpu, Severity::Warning, code, problem)
}

pub fn lost(gpu: &mut Gpu, cause: &str) -> Finding {
    gpu.state = GpuState::Lost;
    let problem = format!(
        "is on the PCI bus, but the driver has lost it: {cause}. Read the kernel's log, then reboot or repair it. To go \
         on without it, give --ignore-gpu {}.",
        gpu.pci
    );
    fault(gpu, Finding::GPU_LOST, &problem).cured_by(Cure::Reboot)
}

fn kernel<'a>(machine: &'a Machine, gpu: &Gpu) -> Option<&'a KernelView> {
    machine.device(gpu.pci)?.kernel.as_ref()
}

/// Marks a GPU as lost if it is dead, or held by a driver that serves no jobs.
pub fn out_of_reach(machine: &Machine, gpu: &mut Gpu) -> Option<Finding> {
    let kernel = kernel(machine, gpu)?;
    if kernel.is_off_the_bus {
        return Some(lost(gpu, "it no longer answers there"));
    }
    let own: &[&str] = match gpu.vendor {
        Vendor::Nvidia => &["nvidia"],
        Vendor::Amd => &["amdgpu", "radeon"],
        Vendor::Intel => &["i915", "xe"],
    };
    let driver = kernel.driver.as_ref().filter(|driver| !own.contains(&driver.as_str()))?;
    gpu.state = GpuState::Lost;
    let problem = format!(
        "is bound to {driver} instead of {}, so jobs cannot use it. If that is intended, give --ignore-gpu {}.",
        own.join(" or "),
        gpu.pci
    );
    Some(fault(gpu, "gpu-other-driver", &problem))
}

/// An AMD or Intel GPU works if its driver has given it a render node. In a file, it is taken to work.
pub fn by_render_node(machine: &Machine, gpu: &mut Gpu) -> Option<Finding> {
    let kernel = kernel(machine, gpu)?;
    if let Some(finding) = out_of_reach(machine, gpu) {
        return Some(finding);
    }
    if gpu.minor.is_some() {
        gpu.driver_version.clone_from(&kernel.driver_version);
        return None;
    }
    let mut siblings = machine.devices.iter().filter(|device| device.gpu_vendor() == Some(gpu.vendor));
    if kernel.driver.is_none() && siblings.any(|device| device.render_minor.is_some()) {
        return Some(lost(gpu, "it drives the others but not this one"));
    }
    gpu.state = GpuState::Unknown;
    let problem = "is on the PCI bus, but no driver has made a render node for it yet. If this lasts, load its \
                   driver, or leave it out with --ignore-gpu.";
    Some(fault(gpu, Finding::DRIVER_NOT_READY, problem))
}
