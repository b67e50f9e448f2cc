//! The state of one node's audit, which each check adds to.

use super::{lines::Lines, probed::Probed};
use crate::scheduler::slurm::{
    finding::{Finding, Location},
    site::{NodeLine, Site},
    version::Version,
};

/// What to change for a mistake.
pub enum Cure {
    Lines(Lines),
    /// Give the GPU lines and `Gres=` what the hardware has.
    Relist,
    /// The same, in PCI order.
    Reorder,
    /// A person has to decide.
    None,
}

pub struct Judge<'a> {
    pub site: &'a Site,
    pub version: Version,
    pub line: &'a NodeLine,
    pub lines: &'a Lines,
    /// `None` without a report, which leaves the checks of the files against each other.
    pub probed: Option<&'a Probed<'a>>,
    pub findings: Vec<Finding>,
    /// Of the first mistake that has one.
    pub cure: Cure,
}

impl<'a> Judge<'a> {
    pub fn new(
        site: &'a Site,
        version: Version,
        line: &'a NodeLine,
        lines: &'a Lines,
        probed: Option<&'a Probed>,
    ) -> Self {
        Self { site, version, line, lines, probed, findings: Vec::new(), cure: Cure::None }
    }

    /// Where the node gets this key from.
    pub fn at_key(&self, key: &str) -> &'a Location {
        self.line.inherits(key).map_or(&self.line.at, |position| &self.site.slurm.lines[position].at)
    }

    pub fn at_gres(&self, index: usize) -> Location {
        let origin = self.lines.gres[index].origin;
        origin.map_or_else(|| Location::of_file("gres.conf"), |position| self.site.gres.lines[position].at.clone())
    }

    pub fn add(&mut self, finding: Finding) {
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    pub fn mistake(&mut self, finding: Finding, cure: Cure) {
        if matches!(self.cure, Cure::None) {
            self.cure = cure;
        }
        self.add(finding);
    }

    pub fn has_mistakes(&self) -> bool {
        self.findings.iter().any(Finding::is_wrong)
    }

    /// The setting under which Slurm drains no node for its processors or memory.
    pub fn overriding_setting(&self) -> Option<&'static str> {
        let settings = &self.site.settings;
        match settings.number("FastSchedule") {
            Some(0) if self.version < Version::CONFIG_OVERRIDES => Some("FastSchedule=0"),
            Some(2) => Some("FastSchedule=2"),
            _ => settings.has("SlurmdParameters", "config_overrides").then_some("config_overrides"),
        }
    }
}
