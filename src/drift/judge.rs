//! Compares one report with the accepted hardware: what is noise, a fault, a renumbering, or new.

use itertools::Itertools;

use super::{
    Event, EventKind, Watch,
    faults::{DRIVER, Fault},
    partitions,
};
use crate::{
    hardware::{Finding, Gpu, GpuState, Hardware, PciAddress, Report, Severity, Text, counted, size},
    health::{Check, Code, Ratings},
};

/// The codes that only a comparison with the accepted hardware gives.
const CODES: [&str; 5] = [CPUS_MISSING, MEMORY_MISSING, GPU_MOVED, GPU_REPLACED, RENUMBERED];
const CPUS_MISSING: &str = "cpus-missing";
const MEMORY_MISSING: &str = "memory-missing";
const GPU_MOVED: &str = "gpu-moved";
const GPU_REPLACED: &str = "gpu-replaced";
const RENUMBERED: &str = "renumbered";

#[derive(Debug, Default)]
pub struct Judgement {
    pub faults: Vec<Fault>,
    /// Faults that often pass by themselves, each with whether it would only be a warning.
    pub doubts: Vec<(Fault, bool)>,
    /// A GPU cannot be described, be that a fault or not.
    pub is_incomplete: bool,
    /// New or different hardware, which waits for `accept`.
    pub differences: Vec<String>,
    /// The accepted hardware as it is numbered now, if that is another way, and what changed.
    pub renumbered: Option<(Hardware, Vec<Event>)>,
}

impl Judgement {
    pub fn doubts_driver(&self) -> bool {
        self.doubts.iter().any(|(doubt, _)| doubt.subject == DRIVER)
    }

    pub fn is_healthy(&self) -> bool {
        self.faults.is_empty() && !self.is_incomplete && self.doubts.iter().all(|(_, only_warns)| *only_warns)
    }
}

impl Fault {
    /// Its code, if that is one of this version's.
    pub fn known_code(&self) -> Option<&str> {
        let is_known =
            |code: &&str| CODES.contains(code) || code.parse::<Code>().is_ok_and(|it| it.to_string() == *code);
        Some(self.code()).filter(is_known)
    }
}

/// Whether two readings of a node's memory differ by no more than kernels and firmware make them.
pub fn same_memory(a_mib: u64, b_mib: u64) -> bool {
    a_mib.abs_diff(b_mib) <= (a_mib.max(b_mib) * 3 / 100).min(4096)
}

/// Whether it is about something that jobs are given.
pub fn is_offered(finding: &Finding, accepted: &Hardware) -> bool {
    finding.gpu.is_none_or(|pci| accepted.gpu(pci).is_some())
}

/// The report's findings have been rated.
pub fn judge(accepted: &Hardware, watch: &Watch, report: &Report, ratings: &Ratings) -> Judgement {
    let (next, events, found) = (accepted.clone(), Vec::new(), Judgement::default());
    let mut case = Case { accepted, report, ratings, next, events, found };
    let same_cores = case.cores();
    case.memory();
    case.driver(watch.admitted);
    for index in 0..accepted.gpus.len() {
        case.gpu(index, same_cores);
    }
    let is_sound = |gpu: &&Gpu| gpu.is_healthy() && report.faults().all(|fault| fault.gpu != Some(gpu.pci));
    for gpu in report.hardware.gpus.iter().filter(|gpu| accepted.gpu(gpu.pci).is_none()).filter(is_sound) {
        case.found.differences.push(format!("a new GPU at {} ({})", gpu.pci, gpu.model));
    }
    case.health_checks(watch);
    case.close()
}

struct Case<'a> {
    accepted: &'a Hardware,
    report: &'a Report,
    ratings: &'a Ratings,
    /// `accepted`, with today's numbering.
    next: Hardware,
    events: Vec<Event>,
    found: Judgement,
}

impl Case<'_> {
    fn fault(&mut self, (subject, code): (&str, &str), gpu: Option<PciAddress>, kind: EventKind, reason: String) {
        self.found.faults.push(Fault::new(subject, gpu, kind, reason).coded(code));
    }

    /// Those that are not of a health check.
    fn probe_faults(&self) -> impl Iterator<Item = &Finding> {
        self.report.faults().filter(|finding| Check::of(finding.code.as_str()).is_none())
    }

    fn health_checks(&mut self, watch: &Watch) {
        // In a first report, an Xid may be all that tells of a GPU which has left the bus.
        let is_offered = |it: &&Finding| !watch.admitted || is_offered(it, self.accepted);
        for finding in self.report.findings.iter().filter(is_offered) {
            let (code, is_fault) = (finding.code.as_str(), finding.severity == Severity::Fault);
            if watch.may_pass(code) {
                self.found.doubts.push((Fault::of_check(finding), !is_fault));
            } else if is_fault && Check::of(code).is_some() {
                self.found.faults.push(Fault::of_check(finding));
            }
        }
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
                ("cpus", CPUS_MISSING),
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
        let figures = format!("{} instead of {}", size(new), size(old));
        match new.cmp(&old) {
            _ if same_memory(old, new) => {}
            std::cmp::Ordering::Less => {
                self.fault(("memory", MEMORY_MISSING), None, EventKind::Fault, format!("memory is missing: {figures}"))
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
        let finding = self.probe_faults().filter(general).min_by_key(|finding| finding.may_pass()).cloned();
        let is_tolerated = self.ratings.tolerates(Finding::OF_DRIVER);
        let fault = |code: &str, reason: &str| {
            Fault::new(DRIVER, None, EventKind::Fault, reason.trim_end_matches('.').to_owned()).coded(code)
        };
        let of = |finding: &Finding| fault(finding.code.as_str(), finding.message.as_str());
        match finding {
            Some(finding) if finding.may_pass() => self.found.doubts.push((of(&finding), false)),
            Some(finding) => self.found.faults.push(of(&finding)),
            None if offered && !is_tolerated => {
                self.found.faults.push(fault("nvml-failed", "the GPU driver gives no answer"));
            }
            None => {}
        }
    }

    fn gpu(&mut self, index: usize, same_cores: bool) {
        let (old, now) = (&self.accepted.gpus[index], &self.report.hardware);
        let pci = old.pci;
        let new = now.gpu(pci);
        self.found.is_incomplete |= new.is_none_or(|new| new.state != GpuState::Ok);
        let found = self.probe_faults().find(|finding| finding.gpu == Some(pci)).map(|finding| finding.code.clone());
        let (ratings, faults) = (self.ratings, &mut self.found.faults);
        let mut fault = |kind, code: &str, problem: &str| {
            let reason = format!("GPU {pci} {problem}{}", identity(old));
            faults.push(Fault::new("gpu", Some(pci), kind, reason).coded(code));
        };
        let Some(new) = new else {
            return match now.gpus.iter().find(|gpu| gpu.uuid.is_some() && gpu.uuid == old.uuid) {
                Some(moved) => fault(EventKind::Moved, GPU_MOVED, &format!("has moved to {}", moved.pci)),
                None if ratings.fences(Finding::GPU_LOST) => {
                    fault(EventKind::Lost, Finding::GPU_LOST, "is gone from the PCI bus")
                }
                None => {}
            };
        };
        match new.state {
            _ if found.as_ref().is_some_and(|code| code.as_str() == Finding::RESET_REQUIRED) => {
                return fault(EventKind::Fault, Finding::RESET_REQUIRED, "refuses queries until it is reset");
            }
            GpuState::Lost
                if found.is_some()
                    || !ratings.tolerates(&[Finding::GPU_LOST, Finding::RESET_REQUIRED, "gpu-other-driver"]) =>
            {
                let code = found.as_ref().map_or(Finding::GPU_LOST, Text::as_str);
                return fault(EventKind::Lost, code, "is on the PCI bus but lost to the driver");
            }
            GpuState::Lost | GpuState::Unknown => return,
            GpuState::Ok => {}
        }
        let defects = new.defects.iter().filter(|defect| ratings.fences(defect.code())).collect_vec();
        if let Some(last) = defects.last() {
            return fault(EventKind::Fault, last.code(), &format!("has {}", defects.iter().join(" and ")));
        }
        if let Some(code) = found {
            return fault(EventKind::Fault, code.as_str(), &format!("has the fault {code}"));
        }
        if old.mig.as_ref().is_some_and(|mig| !mig.is_empty()) && new.mig.as_ref().is_some_and(Vec::is_empty) {
            // MIG mode survives a reboot and its instances do not.
            return fault(EventKind::Fault, "mig-no-instances", "is in MIG mode but its instances are gone");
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
                self.fault(("gpu", GPU_REPLACED), Some(pci), EventKind::Fault, reason);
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
        self.events.extend(partitions::follow(old, new, next));
    }

    fn close(mut self) -> Judgement {
        if self.events.is_empty() {
            return self.found;
        }
        let device = |gpu: &Gpu| (gpu.minor, gpu.uuid.clone(), gpu.mig.clone());
        let devices = |hardware: &Hardware| hardware.gpus.iter().map(device).collect_vec();
        let have_moved = self.accepted.gpus.iter().zip(&self.next.gpus).any(|(a, b)| partitions::have_moved(a, b));
        if self.found.faults.is_empty() && !self.found.is_incomplete && !self.found.doubts_driver() {
            self.found.renumbered = Some((self.next, self.events));
        } else if have_moved || devices(&self.next) != devices(self.accepted) || self.next.cores != self.accepted.cores
        {
            // A definition stays during a fault, so the healthy GPUs would be handed out under wrong numbers.
            self.fault(
                ("numbering", RENUMBERED),
                None,
                EventKind::Renumbered,
                "the devices were renumbered during a fault".into(),
            );
        }
        self.found
    }
}

/// ` (NVIDIA A100, slot 5, serial 1562821083903, GPU-8f3c...)`
fn identity(gpu: &Gpu) -> String {
    format!(" ({})", gpu.labels().into_iter().chain(gpu.uuid.as_ref().map(ToString::to_string)).join(", "))
}

fn kind_of(gpu: &Gpu) -> String {
    gpu.memory_mib.map_or(gpu.model.to_string(), |mib| format!("{} with {}", gpu.model, size(mib)))
}

pub fn layout(gpu: &Gpu) -> String {
    match (gpu.mig.as_deref(), &gpu.partitions[..]) {
        (None, []) => "whole".into(),
        (None, all @ [first, ..]) => format!("split into {} x {}", all.len(), first.profile),
        (Some([]), _) => "in MIG mode without instances".into(),
        (Some(instances), _) => format!("split into {}", instances.iter().map(|mig| &mig.profile).join(", ")),
    }
}

/// Drivers rename models, and ECC or a new driver takes a few percent of the memory. Neither makes another GPU.
fn like_for_like(old: &Gpu, new: &Gpu) -> bool {
    let same_chip = old.pci_id.as_ref().zip(new.pci_id.as_ref()).map_or(old.model == new.model, |(a, b)| a == b);
    same_chip
        && old.vendor == new.vendor
        && old.memory_mib.zip(new.memory_mib).is_none_or(|(a, b)| a.abs_diff(b) <= a / 7)
}
