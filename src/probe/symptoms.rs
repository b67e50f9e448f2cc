//! Judges what the drivers say of a GPU's health, and words the findings.

use itertools::Itertools;
use nvml_wrapper_sys::bindings as sys;

use super::{
    driver::{Fabric, Query, Vitals},
    health,
    ras::Ras,
};
use crate::{
    hardware::{Cure, Defect, Finding, Gpu, Text},
    health::Check,
};

/// The table of retired pages has 64 places.
const RETIRED_PAGES: u64 = 63;
const RESET: &str = "Reset it or reboot once its jobs have ended.";

fn finding(gpu: &Gpu, code: &str, problem: &str) -> Finding {
    Check::finding(code, format!("{} {problem}", gpu.name())).about(gpu.pci)
}

/// Unlike the health checks, this fences on every site, as it did while such a GPU was called lost.
pub fn reset_required(gpu: &Gpu) -> Finding {
    let problem = format!("refuses queries until it is reset. {RESET}");
    health::fault(gpu, Finding::RESET_REQUIRED, &problem).cured_by(Cure::Reset)
}

pub fn of_nvidia(gpu: &Gpu, vitals: &Vitals) -> Vec<Finding> {
    let is_worn = vitals.retired_pages >= Some(RETIRED_PAGES);
    let unrepairable = [
        (vitals.is_unrepairable, "the driver says so"),
        (vitals.exceeds_sram_threshold, "its SRAM errors have passed NVIDIA's threshold"),
        (is_worn, "it can retire no more pages"),
    ];
    let unrepairable = unrepairable.into_iter().find(|(is, _)| *is).map(|(_, why)| why);
    let pending = |what| format!("has bad memory that is still in use: {what} is pending. {RESET}");
    let problems = [
        vitals.recovery_action.and_then(recovery),
        vitals.is_remapping_pending.then(|| (Check::REMAPPING_PENDING, pending("a row remapping"))),
        vitals.is_retirement_pending.then(|| (Check::RETIREMENT_PENDING, pending("a page retirement"))),
        unrepairable.map(|why| (Check::UNREPAIRABLE, format!("has memory beyond repair: {why}. Replace it."))),
        vitals.fabric.as_ref().and_then(fabric),
        vitals.clock_events.and_then(slowdown),
        vitals.is_inforom_corrupt.then(|| {
            let problem = "has a corrupt InfoROM, where it keeps its record of bad memory. Have it replaced.";
            (Check::INFOROM_CORRUPT, problem.into())
        }),
    ];
    let problems = problems.into_iter().flatten().map(|(code, problem)| finding(gpu, code, &problem));
    let failed = vitals.failures.iter().map(|(query, cause)| (query.subject(), query.hides(), cause));
    problems.chain(vitals.refuses_until_reset.then(|| reset_required(gpu))).chain(unanswered(gpu, failed)).collect()
}

fn recovery(action: u64) -> Option<(&'static str, String)> {
    let lesser = |what: &str| (Check::NEEDS_RECOVERY, format!("needs {what}, says its driver. See `nvidia-smi -q`."));
    Some(match action {
        0 => return None,
        1 | 4 => (Check::NEEDS_RESET, format!("needs a reset, says its driver. {RESET}")),
        2 => (
            Check::NEEDS_REBOOT,
            "needs a reboot of the node, says its driver. Reboot once its jobs have ended.".into(),
        ),
        3 => lesser("its peer-to-peer traffic stopped"),
        5 => lesser("its IMEX domain recovered"),
        other => lesser(&format!("the recovery action {other}")),
    })
}

fn fabric(fabric: &Fabric) -> Option<(&'static str, String)> {
    const NEXT: &str = "Read the Fabric Manager's log, then reset the node's GPUs or reboot.";
    // Each condition has two bits, and 1 says that it holds.
    let has = |shift: u32| fabric.health_mask >> shift & 3 == 1;
    let is_unhealthy = has(sys::NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY);
    // The summary says "unhealthy" for these too, and they end by themselves.
    let is_recovering = has(sys::NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_RECOVERY)
        || has(sys::NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ACCESS_TIMEOUT_RECOVERY);
    let is_misconfigured =
        fabric.health_mask >> sys::NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_INCORRECT_CONFIGURATION & 0xf > 1;
    let is_called_unhealthy = fabric.health_summary == sys::NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY;
    let is_limited = has(sys::NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW)
        || fabric.health_summary == sys::NVML_GPU_FABRIC_HEALTH_SUMMARY_LIMITED_CAPACITY;
    let (code, problem) = match fabric.status {
        _ if fabric.state != sys::NVML_GPU_FABRIC_STATE_COMPLETED => return None,
        error @ 1.. => {
            (Check::FABRIC_FAILED, format!("has failed to register with its fabric (error {error}). {NEXT}"))
        }
        _ if is_unhealthy => (Check::FABRIC_UNHEALTHY, format!("has an unhealthy route in its fabric. {NEXT}")),
        _ if is_misconfigured || (is_called_unhealthy && !is_recovering) => {
            (Check::FABRIC_UNHEALTHY, format!("is in a fabric that is unhealthy or wrongly configured. {NEXT}"))
        }
        _ if is_recovering || is_limited => {
            let problem = "is in a fabric that is recovering or has less bandwidth. Read the Fabric Manager's log.";
            (Check::FABRIC_DEGRADED, problem.into())
        }
        _ => return None,
    };
    Some((code, problem))
}

/// One for the whole node, whose message stays the same while its GPUs register one by one.
pub fn registering<'a>(mut all: impl Iterator<Item = &'a Vitals>) -> Option<Finding> {
    let waiting = [sys::NVML_GPU_FABRIC_STATE_NOT_STARTED, sys::NVML_GPU_FABRIC_STATE_IN_PROGRESS];
    let message = "Not all GPUs have registered with their NVLink fabric, so CUDA cannot start. Just after boot that is \
                   normal. If it lasts, see whether nvidia-fabricmanager runs, or reboot.";
    all.any(|vitals| vitals.fabric.as_ref().is_some_and(|fabric| waiting.contains(&fabric.state)))
        .then(|| Check::finding(Check::FABRIC_REGISTERING, message))
}

/// Idling, the power cap and the driver's own regard for heat are how a healthy GPU runs.
fn slowdown(events: u64) -> Option<(&'static str, String)> {
    let causes = [
        (0x40, "for heat. Check the cooling"),
        (0x80, "by the system's power brake. Check the power supplies"),
        (0x08, "for heat or power. Check the cooling and the power supplies"),
    ];
    let (_, cause) = causes.into_iter().find(|(bit, _)| events & bit != 0)?;
    Some((Check::SLOWDOWN, format!("is slowed down in hardware, {cause}.")))
}

pub fn of_amd(gpu: &Gpu, ras: &Ras) -> Vec<Finding> {
    let blocks = ras.uncorrectable.iter().join(", ");
    let problems = [
        (
            !ras.uncorrectable.is_empty(),
            Check::RAS_ERRORS,
            format!(
                "has had uncorrectable errors ({blocks}) since the driver was loaded. Reboot once its jobs have ended, \
                 and replace it if they return."
            ),
        ),
        (ras.has_failed_pages, Check::RETIREMENT_FAILED, "has bad pages that it could not retire. Replace it.".into()),
        (ras.has_pending_pages, Check::PAGES_PENDING, format!("has bad pages that are not retired yet. {RESET}")),
    ];
    let found = problems.into_iter().filter(|(is, ..)| *is).map(|(_, code, problem)| finding(gpu, code, &problem));
    let hides = vec![Check::RAS_ERRORS, Check::RETIREMENT_FAILED];
    found.chain(unanswered(gpu, ras.failure.iter().map(|cause| ("its RAS counts", hides.clone(), cause)))).collect()
}

/// Each failure is what was asked, the codes that it could have shown, and the error.
fn unanswered<'a>(
    gpu: &Gpu,
    failures: impl Iterator<Item = (&'static str, Vec<&'static str>, &'a Text)>,
) -> Option<Finding> {
    let (subjects, hides, causes): (Vec<_>, Vec<_>, Vec<_>) = failures.multiunzip();
    let (subjects, cause) = (subjects.join(", "), causes.first()?);
    let problem =
        format!("gives no answer about {subjects} ({cause}), so a fault could be missed. Read the kernel's log.");
    let hides = hides.into_iter().flatten().map(Text::from).collect();
    Some(Finding { hides, ..finding(gpu, Check::QUERY_FAILED, &problem) })
}

impl Query {
    fn subject(self) -> &'static str {
        match self {
            Self::RecoveryAction => "the recovery that it needs",
            Self::Ecc => "ECC errors",
            Self::Remapping => "remapped rows",
            Self::Retirement => "retired pages",
            Self::Repair => "memory beyond repair",
            Self::NvLinks => "NVLinks",
            Self::Fabric => "its fabric",
            Self::Clocks => "slowdowns",
            Self::Counters => "error counters",
            Self::Inforom => "its InfoROM",
        }
    }

    fn hides(self) -> Vec<&'static str> {
        match self {
            Self::RecoveryAction => vec![Check::NEEDS_RESET, Check::NEEDS_REBOOT, Check::NEEDS_RECOVERY],
            Self::Ecc => vec![Defect::UncorrectableMemory.code()],
            Self::Remapping => vec![Defect::RowRemappingFailed.code(), Check::REMAPPING_PENDING],
            Self::Retirement => vec![Check::RETIREMENT_PENDING],
            Self::Repair => vec![Check::UNREPAIRABLE],
            Self::NvLinks => vec![Check::NVLINK_DOWN],
            Self::Fabric => vec![Check::FABRIC_REGISTERING, Check::FABRIC_FAILED, Check::FABRIC_UNHEALTHY],
            Self::Clocks => vec![Check::SLOWDOWN],
            Self::Counters => vec![Check::PCIE_ERRORS, Check::NVLINK_ERRORS],
            Self::Inforom => vec![Check::INFOROM_CORRUPT],
        }
    }
}
