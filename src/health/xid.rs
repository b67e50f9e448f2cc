//! NVIDIA's Xid errors, by the first action that its catalogue gives for each.

use serde::{Deserialize, Serialize};

use super::{Cause, Check};
use crate::hardware::{Cure, Finding, Gpu, Severity};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Xid(pub u32);

impl Xid {
    /// From `xid-79`.
    pub(super) fn of_code(code: &str) -> Option<Self> {
        let number = code.strip_prefix("xid-")?;
        number.parse().ok().filter(|parsed: &u32| parsed.to_string() == number).map(Self)
    }

    /// `None` for those that an application can cause, that call for no action, or that are not known.
    pub fn check(self) -> Option<Check> {
        let (severity, cure) = match self.0 {
            46 | 48 | 62 | 64 | 74 | 95 | 109 | 110 | 119 | 120 | 136 | 140 | 143 | 155 | 156 | 158 => {
                (Severity::Fault, Some(Cure::Reset))
            }
            79 | 151 => (Severity::Fault, Some(Cure::Reboot)),
            // Their procedures end in a reset only in some cases, and then the driver asks for one.
            54 | 94 | 142 | 144..=150 | 159 => (Severity::Warning, None),
            _ => return None,
        };
        Some(Check { severity, cure, cause: Cause::Xid })
    }

    /// Whether it is a finding itself, or tells that NVML may have one now.
    pub fn calls_for_probe(self) -> bool {
        self.check().is_some() || matches!(self.0, 63 | 92 | 154)
    }

    /// `sequence` is that of the kernel's record.
    pub fn finding(self, gpu: &Gpu, sequence: u64) -> Option<Finding> {
        let (number, check) = (self.0, self.check()?);
        let meaning = match number {
            48 => ", an uncorrectable memory error",
            54 => ": its auxiliary power is not connected",
            62 => ": a microcontroller has halted",
            64 => ": it could not set bad memory aside",
            74 | 144..=150 | 155 => ", an NVLink error",
            79 => ": it has fallen off the bus",
            94 => ", a memory error that harmed only one application",
            95 => ", a memory error that could not be contained",
            119 | 120 => ": its GSP firmware has failed",
            140 => ", a memory error that it could not recover from",
            _ => "",
        };
        let next = match check.cure {
            Some(Cure::Reset) => "Reset it or reboot once its jobs have ended.",
            Some(_) => "Reboot the node once its jobs have ended.",
            None => "Read the kernel's log.",
        };
        let message = format!("{} has had Xid {number}{meaning}. {next}", gpu.name());
        Some(Finding { event: Some(sequence), ..Check::finding(&format!("xid-{number}"), message).about(gpu.pci) })
    }
}
