//! What NVIDIA's driver said, or why it said nothing.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::machine::Labels;
use crate::hardware::{CpuSet, Cure, Defect, Finding, MigInstance, Minor, PciAddress, PcieLink, Severity, Text};

pub type Answer = Result<Listing, Failure>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    pub version: Option<Text>,
    /// The CPUs that the asking process could use, where that bears on the masks.
    pub allowed_cpus: Option<CpuSet>,
    pub gpus: Vec<Listed>,
    /// GPUs that NVML counts but cannot even give an address for.
    pub without_address: Vec<Trouble>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed {
    pub pci: PciAddress,
    pub device_id: Option<u16>,
    pub details: Result<Details, Trouble>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trouble {
    Lost(Text),
    Denied,
    ResetRequired,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Details {
    pub name: Option<Text>,
    pub uuid: Option<Text>,
    pub minor: Option<Minor>,
    pub memory_mib: Option<u64>,
    pub compute_capability: Option<Text>,
    pub pcie: Option<PcieLink>,
    pub mask: CpuSet,
    pub defects: Vec<Defect>,
    /// One entry for each NVLink that is up or asleep.
    pub links: Vec<LinkEnd>,
    pub mig: Mig,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub vitals: Vitals,
}

/// The readings of health, in NVML's own numbers. What is not supported is `None` or `false`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Vitals {
    pub recovery_action: Option<u64>,
    pub refuses_until_reset: bool,
    pub is_remapping_pending: bool,
    pub is_retirement_pending: bool,
    pub retired_pages: Option<u64>,
    pub is_unrepairable: bool,
    pub exceeds_sram_threshold: bool,
    pub is_inforom_corrupt: bool,
    pub clock_events: Option<u64>,
    pub fabric: Option<Fabric>,
    pub nvlinks_up: Option<u32>,
    pub nvlink_retries: Option<u64>,
    pub nvlink_crc_errors: Option<u64>,
    pub pcie_replays: Option<u64>,
    pub failures: BTreeMap<Query, Text>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Fabric {
    pub state: u32,
    pub status: u32,
    pub health_mask: u32,
    pub health_summary: u32,
    /// 32 hex digits.
    pub cluster_uuid: Text,
    pub clique: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Query {
    RecoveryAction,
    Ecc,
    Remapping,
    Retirement,
    Repair,
    NvLinks,
    Fabric,
    Clocks,
    Counters,
    Inforom,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkEnd {
    Switch,
    /// A GPU, a CPU's bridge, or a switch that an older driver does not call one.
    Device(PciAddress),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Mig {
    #[default]
    Off,
    On(Vec<MigInstance>),
    Unreadable(Text),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Failure {
    NoLibrary {
        named: bool,
        exists: bool,
        cause: Text,
    },
    NotLoaded,
    Mismatch,
    Denied,
    /// NVML gave up by itself.
    Busy,
    Late(Duration),
    StillStuck,
    Crashed(Text),
    Other(Text),
}

impl Listing {
    pub fn details(&self, pci: PciAddress) -> Option<&Details> {
        self.gpus.iter().find(|listed| listed.pci == pci)?.details.as_ref().ok()
    }
}

impl Failure {
    /// Whether this is how a machine without NVIDIA's GPUs answers.
    pub fn is_absence(&self) -> bool {
        matches!(self, Self::NotLoaded | Self::NoLibrary { named: false, .. })
    }

    pub fn finding(&self, severity: Severity) -> Finding {
        const SLOW: &str = "Look for Xid errors in the kernel's log. If the driver is only slow to start, run \
                            nvidia-persistenced (persistence mode) or raise --probe-timeout.";
        let (code, message) = match self {
            Self::NoLibrary { named: true, exists, cause } => (
                if *exists { "nvml-failed" } else { Finding::DRIVER_NOT_READY },
                format!("The library given with --nvml-library cannot be loaded ({cause}). Check that path."),
            ),
            Self::NoLibrary { cause, .. } => (
                Finding::DRIVER_NOT_READY,
                format!(
                    "NVIDIA GPUs are on the PCI bus, but NVML cannot be loaded ({cause}). Install the driver, name its \
                     library with --nvml-library, or leave the GPUs out with --ignore-gpu."
                ),
            ),
            Self::NotLoaded => (
                Finding::DRIVER_NOT_READY,
                "NVIDIA GPUs are on the PCI bus, but the driver is not loaded or its device files are not there yet. \
                 If this lasts, start nvidia-persistenced or run nvidia-smi as root."
                    .into(),
            ),
            Self::Mismatch => (
                "driver-mismatch",
                "NVML reports a driver/library version mismatch, as after an upgrade. Reboot the node, or reload \
                 NVIDIA's kernel modules, once its jobs have ended."
                    .into(),
            ),
            Self::Denied => (
                "nvml-denied",
                "NVML is denied access to the driver. Let this process open /dev/nvidiactl and /dev/nvidia*: check \
                 their modes and the service's device settings."
                    .into(),
            ),
            Self::Busy => (Finding::NVML_TIMEOUT, format!("NVML timed out waiting for the driver. {SLOW}")),
            Self::Late(limit) => (
                Finding::NVML_TIMEOUT,
                format!("NVML gave no answer within {}. {SLOW}", humantime::format_duration(*limit)),
            ),
            Self::StillStuck => (
                Finding::NVML_TIMEOUT,
                "An earlier query is stuck in NVIDIA's driver and cannot be killed, so NVML is not asked again. Look \
                 for Xid errors in the kernel's log; the node probably needs a reboot."
                    .into(),
            ),
            Self::Crashed(how) => (
                "nvml-crashed",
                format!("NVML crashed ({how}). See whether nvidia-smi does too, and if so reinstall the driver."),
            ),
            Self::Other(cause) => ("nvml-failed", format!("NVML failed: {cause}. See what nvidia-smi says.")),
        };
        let needs_reboot = matches!(self, Self::Mismatch | Self::StillStuck);
        Finding { cure: needs_reboot.then_some(Cure::Reboot), ..Finding::new(severity, code, message) }
    }
}
