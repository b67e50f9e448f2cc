//! Compares one report with the accepted hardware: what is noise, a fault, a renumbering, or new.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Event, EventKind};
use crate::hardware::{Finding, Gpu, GpuState, Hardware, PciAddress, Report, counted};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// With `gpu`, tells one fault from another.
    pub(super) subject: String,
    /// `None` if the whole node is affected.
    pub gpu: Option<PciAddress>,
    pub(super) kind: EventKind,
    pub reason: String,
    pub(super) absent_reports: u32,
}

impl Fault {
    fn new(subject: &str, gpu: Option<PciAddress>, kind: EventKind, reason: String) -> Self {
        Self { subject: subject.into(), gpu, kind, reason, absent_reports: 0 }
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        (&self.subject, self.gpu) == (&other.subject, other.gpu)
    }
}

#[derive(Debug, Default)]
pub struct Judgement {
    pub faults: Vec<Fault>,
    /// A fault that often passes by itself.
    pub doubt: Option<Fault>,
    /// New or different hardware, which waits for `accept`.
    pub differences: Vec<String>,
    /// The accepted hardware as it is numbered now, if that is another way, and what changed.
    pub renumbered: Option<(Hardware, Vec<Event>)>,
}

/// Whether two readings of a node's memory differ by no more than kernels and firmware make them.
pub fn same_memory(a_mib: u64, b_mib: u64) -> bool {
    a_mib.abs_diff(b_mib) <= (a_mib.max(b_mib) * 3 / 100).min(4096)
}

/// `admitted` says that `accepted` is known to be complete.
pub fn judge(accepted: &Hardware, admitted: bool, report: &Report) -> Judgement {
    let mut case = Case { accepted, report, next: accepted.clone(), events: Vec::new(), found: Judgement::default() };
    let same_cores = case.cores();
    case.memory();
    case.driver(admitted);
    for index in 0..accepted.gpus.len() {
        case.gpu(index, same_cores);
    }
    for gpu in report.hardware.gpus.iter().filter(|gpu| accepted.gpu(gpu.pci).is_none() && gpu.is_healthy()) {
        case.found.differences.push(format!("a new GPU at {} ({})", gpu.pci, gpu.model));
    }
    case.close()
}

struct Case<'a> {
    accepted: &'a Hardware,
    report: &'a Report,
    /// `accepted`, with today's numbering.
    next: Hardware,
    events: Vec<Event>,
    found: Judgement,
}

impl Case<'_> {
    fn fault(&mut self, subject: &str, gpu: Option<PciAddress>, kind: EventKind, reason: String) {
        self.found.faults.push(Fault::new(subject, gpu, kind, reason));
    }

    /// Says whether the cores are the accepted ones, in whatever numbering.
    fn cores(&mut self) -> bool {
        let (old, new) = (self.accepted, &self.report.hardware);
        let shape = |hardware: &Hardware| {
            hardware.cores.iter().map(|core| (core.cpus.len(), core.package, core.numa, core.l3)).collect_vec()
        };
        let size = |hardware: &Hardware| {
            format!("{} with {}", counted(hardware.cores.len(), "core"), counted(hardware.cpus().len(), "thread"))
        };
        if let Some((old, new)) = old.cpu_model.as_ref().zip(new.cpu_model.as_ref()).filter(|(old, new)| old != new) {
            self.found.differences.push(format!("the CPUs are {new}, not {old}"));
        }
        if shape(old) == shape(new) {
            if !old.cores.iter().zip(&new.cores).all(|(old, new)| old.cpus == new.cpus) {
                self.next.cores.clone_from(&new.cores);
                self.next.numa_nodes.clone_from(&new.numa_nodes);
                self.next.nics.clone_from(&new.nics);
                for gpu in &mut self.next.gpus {
                    gpu.local_cpus = new.cpus_of(&old.cores_in(&gpu.local_cpus).collect_vec());
                }
                self.events.push(EventKind::Renumbered.with("the CPUs are numbered differently"));
            }
            return true;
        }
        if new.cores.len() < old.cores.len() || !old.cpus().is_subset(&new.cpus()) {
            self.fault(
                "cpus",
                None,
                EventKind::Fault,
                format!("CPUs are missing: {} instead of {}", size(new), size(old)),
            );
        } else if size(old) == size(new) {
            self.found.differences.push("the cores are grouped into other sockets, NUMA nodes or caches".into());
        } else {
            self.found.differences.push(format!("{} instead of {}", size(new), size(old)));
        }
        false
    }

    fn memory(&mut self) {
        let Some((old, new)) = self.accepted.memory_mib.zip(self.report.hardware.memory_mib) else { return };
        let figures = format!("{} GiB instead of {}", new.div_ceil(1024), old.div_ceil(1024));
        match new.cmp(&old) {
            _ if same_memory(old, new) => {}
            std::cmp::Ordering::Less => {
                self.fault("memory", None, EventKind::Fault, format!("memory is missing: {figures}"))
            }
            _ => self.found.differences.push(format!("more memory: {figures}")),
        }
    }

    /// Faults that are about no single GPU.
    fn driver(&mut self, admitted: bool) {
        let unknown = self.report.hardware.gpus.iter().filter(|gpu| gpu.state == GpuState::Unknown).collect_vec();
        let offered = unknown.iter().any(|gpu| self.accepted.gpu(gpu.pci).is_some());
        if !unknown.is_empty() && !offered {
            // The driver's trouble is with GPUs that no job is given.
            return;
        }
        let general = |finding: &&Finding| match finding.gpu {
            Some(pci) => unknown.iter().any(|gpu| gpu.pci == pci),
            // A GPU that is lost without an address is one of the accepted ones, and found missing, or none of ours.
            None => !(admitted && finding.code.as_str() == Finding::GPU_LOST),
        };
        let finding = self.report.faults().filter(general).min_by_key(|finding| finding.may_pass());
        let fault =
            |reason: &str| Fault::new("driver", None, EventKind::Fault, reason.trim_end_matches('.').to_owned());
        match finding {
            Some(finding) if finding.may_pass() => self.found.doubt = Some(fault(finding.message.as_str())),
            Some(finding) => self.found.faults.push(fault(finding.message.as_str())),
            None if offered => self.found.faults.push(fault("the GPU driver gives no answer")),
            None => {}
        }
    }

    fn gpu(&mut self, index: usize, same_cores: bool) {
        let (report, old, now) = (self.report, &self.accepted.gpus[index], &self.report.hardware);
        let pci = old.pci;
        let mut fault =
            |kind, problem: &str| self.fault("gpu", Some(pci), kind, format!("GPU {pci} {problem}{}", identity(old)));
        let Some(new) = now.gpu(pci) else {
            return match now.gpus.iter().find(|gpu| gpu.uuid.is_some() && gpu.uuid == old.uuid) {
                Some(moved) => fault(EventKind::Moved, &format!("has moved to {}", moved.pci)),
                None => fault(EventKind::Lost, "is gone from the PCI bus"),
            };
        };
        match new.state {
            GpuState::Unknown => return,
            GpuState::Lost => return fault(EventKind::Lost, "is on the PCI bus but lost to the driver"),
            GpuState::Ok => {}
        }
        if !new.defects.is_empty() {
            return fault(EventKind::Fault, &format!("has {}", new.defects.iter().join(" and ")));
        }
        if let Some(finding) = report.faults().find(|finding| finding.gpu == Some(pci)) {
            return fault(EventKind::Fault, &format!("has the fault {}", finding.code));
        }
        if old.mig.as_ref().is_some_and(|mig| !mig.is_empty()) && new.mig.as_ref().is_some_and(Vec::is_empty) {
            // MIG mode survives a reboot and its instances do not.
            return fault(EventKind::Fault, "is in MIG mode but its instances are gone");
        }
        if same_cores
            && !new.minor_assumed
            && !now.cores_in(&new.local_cpus).eq(self.accepted.cores_in(&old.local_cpus))
        {
            self.found
                .differences
                .push(format!("GPU {pci} is local to CPUs {}, not {}", new.local_cpus, old.local_cpus));
        }
        let alike = like_for_like(old, new);
        if !alike {
            self.found.differences.push(format!("GPU {pci} is another kind: {}, not {}", kind_of(new), kind_of(old)));
            // A mere description may be wrong about the same GPU, but these prove that the accepted one is gone.
            let mut proofs = [(&old.uuid, &new.uuid), (&old.pci_id, &new.pci_id)].into_iter();
            if proofs.any(|(old, new)| old.is_some() && new.is_some() && old != new) {
                let reason = format!("GPU {pci} has been replaced by another kind{}", identity(old));
                self.fault("gpu", Some(pci), EventKind::Fault, reason);
            }
        }
        if !new.minor_assumed && new.vendor == old.vendor {
            self.renumber(index, new, alike);
        }
    }

    fn renumber(&mut self, index: usize, new: &Gpu, alike: bool) {
        let (old, pci) = (&self.accepted.gpus[index], new.pci);
        let next = &mut self.next.gpus[index];
        if old.minor_assumed && alike {
            *next =
                Gpu { local_cpus: next.local_cpus.clone(), assigned_cpus: next.assigned_cpus.clone(), ..new.clone() };
            return self.events.push(EventKind::Renumbered.with(format!("GPU {pci} is now measured by its driver")));
        }
        if let Some(minor) = new.minor.filter(|&minor| Some(minor) != old.minor) {
            (next.minor, next.device) = (new.minor, new.device.clone());
            let before = old.minor.map_or("none".into(), |minor| minor.to_string());
            self.events
                .push(EventKind::Renumbered.with(format!("GPU {pci} is renumbered from minor {before} to {minor}")));
        }
        if let Some(uuid) = new.uuid.as_ref().filter(|_| alike && new.uuid != old.uuid) {
            next.uuid.clone_from(&new.uuid);
            self.events.push(match self.accepted.gpus.iter().find(|gpu| gpu.uuid == new.uuid) {
                Some(from) => EventKind::Moved.with(format!("GPU {uuid} has moved from {} to {pci}", from.pci)),
                None => EventKind::Swapped.with(format!("GPU {pci}{} is swapped for {uuid}", identity(old))),
            });
        }
        if new.mig != old.mig {
            next.mig.clone_from(&new.mig);
            self.events.push(EventKind::Repartitioned.with(format!("GPU {pci} is now {}", layout(new))));
        }
    }

    fn close(mut self) -> Judgement {
        if self.events.is_empty() {
            return self.found;
        }
        let device = |gpu: &Gpu| (gpu.minor, gpu.uuid.clone(), gpu.mig.clone());
        let devices = |hardware: &Hardware| hardware.gpus.iter().map(device).collect_vec();
        if self.found.faults.is_empty() && self.found.doubt.is_none() {
            self.found.renumbered = Some((self.next, self.events));
        } else if devices(&self.next) != devices(self.accepted) || self.next.cores != self.accepted.cores {
            // A definition stays during a fault, so the healthy GPUs would be handed out under wrong numbers.
            self.fault("numbering", None, EventKind::Renumbered, "the devices were renumbered during a fault".into());
        }
        self.found
    }
}

/// ` (NVIDIA A100, GPU-8f3c...)`
fn identity(gpu: &Gpu) -> String {
    format!(" ({})", [Some(&gpu.model), gpu.uuid.as_ref()].into_iter().flatten().join(", "))
}

fn kind_of(gpu: &Gpu) -> String {
    gpu.memory_mib.map_or(gpu.model.to_string(), |mib| format!("{} with {mib} MiB", gpu.model))
}

pub fn layout(gpu: &Gpu) -> String {
    match gpu.mig.as_deref() {
        None => "whole".into(),
        Some([]) => "in MIG mode without instances".into(),
        Some(instances) => format!("split into {}", instances.iter().map(|mig| &mig.profile).join(", ")),
    }
}

/// Drivers rename models, and ECC or a new driver takes a few percent of the memory. Neither makes another GPU.
fn like_for_like(old: &Gpu, new: &Gpu) -> bool {
    let same_chip = old.pci_id.as_ref().zip(new.pci_id.as_ref()).map_or(old.model == new.model, |(a, b)| a == b);
    same_chip
        && old.vendor == new.vendor
        && old.memory_mib.zip(new.memory_mib).is_none_or(|(a, b)| a.abs_diff(b) <= a / 7)
}
