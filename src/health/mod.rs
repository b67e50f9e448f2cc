//! What counts as a sick GPU, link or port, and what a site makes of each finding. No I/O.

mod codes;
pub mod links;
mod rating;
pub mod trends;
pub mod xid;

pub use codes::{Cause, Check, Code};
pub use rating::{Action, Ratings};
use serde::{Deserialize, Serialize};

use crate::hardware::{Finding, Report};

/// The first fault that may make a report a wrong description of its node. A sick GPU is still described rightly, but
/// links that are down are not.
pub fn obscuring_fault(report: &Report) -> Option<&Finding> {
    report.faults().find(|fault| Check::of(fault.code.as_str()).is_none_or(|check| check.cause == Cause::GpuFabric))
}

/// Why an agent reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Occasion {
    /// An event of the kernel's. Such reports can come in a burst, so they prove no recovery.
    Event,
    /// The boot gate is about to give up, so a doubt cannot wait for the end of its grace period. Such a report
    /// may be a repeat, so it proves no recovery either.
    GateClosing,
    #[default]
    #[serde(other)]
    Timer,
}

impl Occasion {
    pub fn is_timer(&self) -> bool {
        *self == Self::Timer
    }
}
