//! Every finding code, and what holds for each health check unless the site says otherwise.

use std::{fmt, str::FromStr};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::xid::Xid;
use crate::hardware::{
    Cure::{self, Reboot, Replace, Reset},
    Finding,
    Severity::{self, Fault, Warning},
    Text, serde_as_string,
};

/// What the brake counts apart, so that one failure which many nodes share leaves room for the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    #[default]
    Gpu,
    Driver,
    /// CPUs and memory.
    Host,
    Xid,
    /// NVLink and XGMI.
    GpuFabric,
    Network,
}

impl Cause {
    pub const ALL: [Self; 6] = [Self::Gpu, Self::Driver, Self::Host, Self::Xid, Self::GpuFabric, Self::Network];
}

/// A health check. Its findings only warn on a site that has not turned the checks on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Check {
    pub severity: Severity,
    pub cure: Option<Cure>,
    pub cause: Cause,
}

macro_rules! checks {
    ($($name:ident $code:literal $severity:ident $cause:ident $($cure:ident)?,)*) => {
        impl Check {
            $(pub const $name: &str = $code;)*
        }

        const CHECKS: &[(&str, Check)] =
            &[$(($code, Check { severity: $severity, cause: Cause::$cause, cure: checks!(@cure $($cure)?) }),)*];
    };
    (@cure) => { None };
    (@cure $cure:ident) => { Some($cure) };
}

checks! {
    NEEDS_RESET "gpu-needs-reset" Fault Gpu Reset,
    NEEDS_REBOOT "gpu-needs-reboot" Fault Gpu Reboot,
    NEEDS_RECOVERY "gpu-needs-recovery" Warning Gpu,
    REMAPPING_PENDING "gpu-remapping-pending" Fault Gpu Reset,
    RETIREMENT_PENDING "gpu-retirement-pending" Fault Gpu Reset,
    UNREPAIRABLE "gpu-memory-unrepairable" Fault Gpu Replace,
    RAS_ERRORS "gpu-ras-errors" Fault Gpu Reboot,
    RETIREMENT_FAILED "gpu-retirement-failed" Fault Gpu Replace,
    PAGES_PENDING "gpu-pages-pending" Warning Gpu Reset,
    SLOWDOWN "gpu-slowdown" Warning Gpu,
    INFOROM_CORRUPT "inforom-corrupt" Warning Gpu Replace,
    PCIE_NARROW "pcie-narrow" Warning Gpu,
    PCIE_ERRORS "pcie-errors-rising" Warning Gpu,
    QUERY_FAILED "health-query-failed" Warning Driver,
    NVLINK_DOWN "nvlink-down" Fault GpuFabric Reset,
    NVLINKS_UNTRAINED "nvlinks-untrained" Fault GpuFabric Reboot,
    NVLINK_ERRORS "nvlink-errors-rising" Warning GpuFabric,
    XGMI_DOWN "xgmi-down" Fault GpuFabric Reboot,
    FABRIC_REGISTERING "fabric-registering" Fault GpuFabric Reboot,
    FABRIC_FAILED "fabric-failed" Fault GpuFabric Reset,
    FABRIC_UNHEALTHY "fabric-unhealthy" Fault GpuFabric Reset,
    FABRIC_DEGRADED "fabric-degraded" Warning GpuFabric,
    PORT_DOWN "port-down" Fault Network Replace,
    PORT_SLOW "port-slow" Warning Network,
    PORT_FLAPPING "port-flapping" Warning Network,
    PORT_ERRORS "port-errors-rising" Warning Network,
}

/// The codes whose severity the probe decides case by case.
const OTHERS: &[&str] = &[
    "cores-borrowed",
    "cpus-assumed",
    "device-shared",
    "driver-mismatch",
    Finding::DRIVER_NOT_READY,
    "gpu-ignored",
    Finding::GPU_LOST,
    "gpu-memory-errors",
    "gpu-not-in-topology",
    "gpu-other-driver",
    "gpu-remapping-failed",
    Finding::RESET_REQUIRED,
    "hwloc-variables-ignored",
    "ignored-gpu-absent",
    "kfd-unreadable",
    "locality-disagrees",
    "locality-unknown",
    "mig-devices-unknown",
    "mig-no-instances",
    "mig-unreadable",
    "minor-unknown",
    "minors-assumed",
    "name-assumed",
    "no-pci-devices",
    "not-as-expected",
    "nvml-crashed",
    "nvml-denied",
    "nvml-failed",
    "nvml-inconsistent",
    Finding::NVML_TIMEOUT,
    "share-empty",
    "share-short",
    "too-many-reserved-cores",
];

impl Check {
    pub fn of(code: &str) -> Option<Self> {
        match Xid::of_code(code) {
            Some(xid) => xid.check(),
            None => CHECKS.iter().find(|(known, _)| *known == code).map(|(_, check)| *check),
        }
    }

    /// With the check's own severity and cure.
    pub fn finding(code: &str, message: impl Into<Text>) -> Finding {
        let check = Self::of(code);
        let severity = check.map_or(Warning, |check| check.severity);
        Finding { cure: check.and_then(|check| check.cure), ..Finding::new(severity, code, message) }
    }

    /// Whether the finding often passes by itself after a boot.
    pub fn may_pass(code: &str) -> bool {
        [Self::FABRIC_REGISTERING, Self::NVLINKS_UNTRAINED, Self::NVLINK_DOWN, Self::PORT_DOWN].contains(&code)
    }
}

/// A code that this version can find, as a site names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Code(String);

impl std::borrow::Borrow<str> for Code {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl FromStr for Code {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let code = text.trim().to_ascii_lowercase().replace('_', "-");
        let is_known = Check::of(&code).is_some() || OTHERS.contains(&code.as_str());
        let text = Text::excerpt(text);
        ensure!(
            is_known || Xid::of_code(&code).is_none(),
            "{text} is never reported: an application can cause that Xid, or it calls for no action"
        );
        ensure!(is_known, "{text} is not a finding code of a probe; findings.md in the documentation lists those");
        Ok(Self(code))
    }
}

serde_as_string!(Code);

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
