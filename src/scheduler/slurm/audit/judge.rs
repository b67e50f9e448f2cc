//! The state of one node's audit, which each check adds to.

use super::{lines::Lines, probed::Probed};
use crate::scheduler::slurm::{
    finding::{At, Finding},
    site::Site,
    version::Version,
};

/// Where in a node's [`Lines`] a finding is. So it holds for all nodes with such lines, wherever those stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Node,
    /// The line from which the node has this key.
    Key(&'static str),
    /// The last from which it has a key for its processors.
    Grid,
    /// In [`Lines::gres`].
    Gres(usize),
}

impl At for Place {}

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
    pub lines: &'a Lines,
    /// `None` without a report, which leaves the checks of the files against each other.
    pub probed: Option<&'a Probed<'a>>,
    pub findings: Vec<Finding<Place>>,
    /// Of the first mistake that has one.
    pub cure: Cure,
}

impl<'a> Judge<'a> {
    pub fn new(site: &'a Site, version: Version, lines: &'a Lines, probed: Option<&'a Probed>) -> Self {
        Self { site, version, lines, probed, findings: Vec::new(), cure: Cure::None }
    }

    pub fn add(&mut self, finding: Finding<Place>) {
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    pub fn mistake(&mut self, finding: Finding<Place>, cure: Cure) {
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
