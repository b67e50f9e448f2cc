//! What a picture is drawn of.

use crate::hardware::{PciAddress, Report};

/// A checked report, and what only the collector knows of its GPUs.
pub struct Subject<'a> {
    pub report: &'a Report,
    /// Those of the report's GPUs that are no longer in the machine.
    pub gone: &'a [PciAddress],
    /// Each with its fault in a few words.
    pub faulty: &'a [(PciAddress, String)],
}
