//! What a probe has to say about a node, as values in its report.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{PciAddress, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Fault,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finding {
    pub code: Text,
    pub severity: Severity,
    /// What is wrong and what to do. It holds no reading that wobbles, since it is part of the digest.
    pub message: Text,
    /// The one GPU that this is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<PciAddress>,
    /// The one network port that this is about: `mlx5_0/1`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cure: Option<Cure>,
    /// For something that happened and cannot be measured again: the number of its record in this boot's kernel log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<u64>,
    /// For a query that failed: the codes that it could have shown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hides: Vec<Text>,
}

/// The least that is likely to mend a fault. We never apply one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cure {
    Reset,
    Reboot,
    Replace,
    #[serde(other)]
    Other,
}

impl Finding {
    pub const GPU_LOST: &str = "gpu-lost";
    pub const RESET_REQUIRED: &str = "gpu-reset-required";
    /// Faults with these two codes often pass by themselves, so the collector fences only if they last.
    pub const NVML_TIMEOUT: &str = "nvml-timeout";
    pub const DRIVER_NOT_READY: &str = "driver-not-ready";
    /// Those that leave GPUs in an unknown state.
    pub const OF_DRIVER: &[&str] =
        &[Self::NVML_TIMEOUT, Self::DRIVER_NOT_READY, "driver-mismatch", "nvml-denied", "nvml-crashed", "nvml-failed"];

    pub fn new(severity: Severity, code: &str, message: impl Into<Text>) -> Self {
        let (code, message) = (code.into(), message.into());
        Self { code, severity, message, gpu: None, port: None, cure: None, event: None, hides: Vec::new() }
    }

    pub fn cured_by(self, cure: Cure) -> Self {
        Self { cure: Some(cure), ..self }
    }

    pub fn about(self, gpu: PciAddress) -> Self {
        Self { gpu: Some(gpu), ..self }
    }

    pub fn may_pass(&self) -> bool {
        [Self::NVML_TIMEOUT, Self::DRIVER_NOT_READY].contains(&self.code.as_str())
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Fault => "fault",
        })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]: {}", self.severity, self.code, self.message)
    }
}
