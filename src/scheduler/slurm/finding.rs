//! What the audit says of a place in Slurm's files.

use std::{fmt, sync::Arc};

use serde::Serialize;

use super::{
    pairs::Pairs,
    source::{TOPOLOGY_CONF, TOPOLOGY_FILE, TOPOLOGY_YAML},
    version::Version,
};
use crate::hardware::Text;

/// `slurm.conf:12`
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    /// From the folder of slurm.conf, if it is in that.
    pub file: Arc<str>,
    /// `None` for what the file lacks.
    pub line: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Verdict {
    Right,
    /// It works, and could be better.
    Advice,
    /// The files and the report cannot tell.
    Unchecked,
    Wrong(Effect),
}

/// What Slurm makes of a mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    ControllerStops,
    SlurmdStops,
    Drained,
    /// Any of the others may follow.
    Misread,
    JobsRefused,
    OtherHardware,
    FarSocket,
    FarNodes,
    NoJobs,
    NoJobsAcross,
}

/// Nothing in it names a node that it is about, so that nodes with the same mistake share it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Finding<P = Location> {
    pub at: P,
    pub verdict: Verdict,
    pub text: String,
    pub next_step: Option<String>,
}

/// A change of one line, or an addition to a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rewrite {
    Lines(Location, Vec<Pairs>),
    /// Turns what only looks like a space into one.
    Spaces(Location),
}

/// What a finding can be about.
pub trait At: Clone {
    fn says(&self, verdict: Verdict, text: impl Into<String>) -> Finding<Self> {
        Finding { at: self.clone(), verdict, text: text.into(), next_step: None }
    }

    fn wrong(&self, effect: Effect, text: impl Into<String>) -> Finding<Self> {
        self.says(Verdict::Wrong(effect), text)
    }
}

impl At for Location {}

impl Location {
    pub fn of_file(file: &str) -> Self {
        Self { file: file.into(), line: None }
    }
}

impl Rewrite {
    pub fn at(&self) -> &Location {
        let (Self::Lines(at, _) | Self::Spaces(at)) = self;
        at
    }
}

impl Verdict {
    pub fn word(self) -> &'static str {
        match self {
            Self::Right => "right",
            Self::Advice => "advice",
            Self::Unchecked => "unchecked",
            Self::Wrong(_) => "wrong",
        }
    }

    pub fn effect(self) -> Option<Effect> {
        if let Self::Wrong(effect) = self { Some(effect) } else { None }
    }
}

impl Finding {
    /// It takes a decision, so no patch cures it.
    pub fn is_of_topology(&self) -> bool {
        let is_in_its_file = [TOPOLOGY_CONF, TOPOLOGY_FILE, TOPOLOGY_YAML].contains(&&*self.at.file);
        let is_its =
            |effect| is_in_its_file || matches!(effect, Effect::FarNodes | Effect::NoJobs | Effect::NoJobsAcross);
        self.verdict.effect().is_some_and(is_its)
    }
}

impl<P> Finding<P> {
    pub fn then(self, next_step: impl Into<String>) -> Self {
        Self { next_step: Some(next_step.into()), ..self }
    }

    pub fn is_wrong(&self) -> bool {
        self.verdict.effect().is_some()
    }

    pub fn moved<Q>(&self, at: Q) -> Finding<Q> {
        Finding { at, verdict: self.verdict, text: self.text.clone(), next_step: self.next_step.clone() }
    }
}

impl Finding {
    /// The thing, what this version does with it, and the next step.
    pub fn message(&self, version: Version) -> String {
        let outcome = match self.verdict {
            Verdict::Right => format!(". Slurm {version} takes the node"),
            Verdict::Advice => format!(". Slurm {version} runs with that"),
            Verdict::Unchecked => String::new(),
            Verdict::Wrong(Effect::ControllerStops) => format!(". slurmctld {version} stops when it loads that"),
            Verdict::Wrong(Effect::SlurmdStops) => format!(". slurmd {version} stops when it loads that"),
            Verdict::Wrong(Effect::Drained) => format!(". Slurm {version} drains the node"),
            Verdict::Wrong(Effect::Misread) => format!(". Slurm {version} takes it for part of a word"),
            Verdict::Wrong(Effect::JobsRefused) => format!(". Slurm {version} refuses jobs that ask for the resource"),
            Verdict::Wrong(Effect::OtherHardware) => format!(". Under Slurm {version}, jobs get other hardware"),
            Verdict::Wrong(Effect::FarSocket) => format!(". Under Slurm {version}, jobs get cores far from their GPU"),
            Verdict::Wrong(Effect::FarNodes) => format!(". Slurm {version} is misled about which nodes are close"),
            Verdict::Wrong(Effect::NoJobs) => format!(". Slurm {version} runs no job on it"),
            Verdict::Wrong(Effect::NoJobsAcross) => format!(". Slurm {version} runs no job across them"),
        };
        let next_step = self.next_step.as_ref().map(|step| format!(". {step}")).unwrap_or_default();
        // Values from the files are in it.
        Text::line(&format!("{}{outcome}{next_step}", self.text), usize::MAX)
    }

    pub fn line(&self, version: Version) -> String {
        format!("{}: {}", self.at, self.message(version))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Text::from(&*self.file))?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}
