//! All that one probe has read, and the report that follows from it. No I/O.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Survey, View, counters, driver::Answer, events::History, join, machine::Machine};
use crate::{
    hardware::{Finding, NodeName, PciAddress, Report, SCHEMA},
    health::links::{self, Baseline},
};

/// A capture holds one, and later versions must read it: a new field here or below needs a serde default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub node: NodeName,
    #[serde(default)]
    pub ignore_gpus: Vec<PciAddress>,
    /// About how the reading was made.
    #[serde(default)]
    pub(super) findings: Vec<Finding>,
    pub(super) machine: Machine,
    /// `None` if it was not asked.
    pub(super) nvml: Option<Answer>,
    /// `None` if the kernel's log was not asked.
    pub(super) xids: Option<History>,
}

impl Reading {
    /// The survey's report, with the Xids.
    pub fn report(&self) -> Result<Report> {
        let mut report = self.survey()?.report;
        report.findings.extend(self.xids.iter().flat_map(|xids| xids.findings(&report.hardware.gpus)));
        // An Xid of a saved reading can be of a GPU that only its replay ignores.
        let is_ignored = |gpu: PciAddress| self.ignore_gpus.iter().any(|ignored| ignored.slot() == gpu.slot());
        report.findings.retain(|finding| finding.event.is_none() || !finding.gpu.is_some_and(is_ignored));
        Ok(report)
    }

    /// With a checked report, without `assigned_cpus`.
    pub fn survey(&self) -> Result<Survey> {
        let Self { machine, nvml, ignore_gpus, .. } = self;
        let wiring = join::wiring(machine);
        let (hardware, mut findings) = join::join(machine, &wiring, nvml.as_ref(), ignore_gpus);
        findings.extend(self.findings.iter().cloned());
        let mut report = Report { schema: SCHEMA, node: self.node.clone(), hardware, findings };
        links::judge(&mut report, Baseline::Like);
        report.check()?;
        let mut ignored = Vec::new();
        if !ignore_gpus.is_empty() {
            ignored = join::join(machine, &wiring, nvml.as_ref(), &[]).0.gpus;
            ignored.retain(|gpu| ignore_gpus.contains(&gpu.pci));
        }
        let counters =
            machine.counters.iter().cloned().chain(nvml.iter().flatten().flat_map(counters::of_nvml)).collect();
        Ok(Survey { report, wiring, ignored, view: View::Node, counters })
    }
}
