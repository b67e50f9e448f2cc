//! What a site makes of each finding code.

use std::{
    collections::BTreeMap,
    fmt,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    str::FromStr,
};

use anyhow::{Result, bail};

use super::{Check, Code};
use crate::hardware::{Finding, Severity, Text, serde_as_string};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Ignore,
    Warn,
    Fence,
}

/// The choices in force for one node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ratings {
    /// The most that a health check does unless its code is named.
    pub health_checks: Action,
    pub by_code: BTreeMap<Code, Action>,
}

impl Ratings {
    pub const fn new(health_checks: Action) -> Self {
        Self { health_checks, by_code: BTreeMap::new() }
    }

    /// `None` if the code is ignored. `found` is the severity that the probe gave it.
    pub fn severity(&self, code: &str, found: Severity) -> Option<Severity> {
        match (self.by_code.get(code), Check::of(code)) {
            (Some(action), _) => action.severity(),
            (None, Some(check)) => self.health_checks.severity().min(Some(check.severity)),
            (None, None) => Some(found),
        }
    }

    /// For a code that is a fault by default.
    pub fn fences(&self, code: &str) -> bool {
        self.severity(code, Severity::Fault) == Some(Severity::Fault)
    }

    /// Whether the site has turned down any of these faults.
    pub fn tolerates(&self, codes: &[&str]) -> bool {
        !codes.iter().all(|code| self.fences(code))
    }

    /// Differs if the ratings do, and may differ between releases.
    pub fn fingerprint(&self) -> u32 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(self) as u32
    }

    pub fn rate(&self, findings: &mut Vec<Finding>) {
        findings.retain_mut(|finding| {
            self.severity(finding.code.as_str(), finding.severity).map(|rated| finding.severity = rated).is_some()
        });
    }
}

impl Action {
    fn severity(self) -> Option<Severity> {
        match self {
            Self::Ignore => None,
            Self::Warn => Some(Severity::Warning),
            Self::Fence => Some(Severity::Fault),
        }
    }
}

impl FromStr for Action {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.trim().to_ascii_lowercase().as_str() {
            "ignore" => Self::Ignore,
            "warn" => Self::Warn,
            "fence" => Self::Fence,
            _ => bail!("{} is not ignore, warn or fence", Text::excerpt(text)),
        })
    }
}

serde_as_string!(Action);

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ignore => "ignore",
            Self::Warn => "warn",
            Self::Fence => "fence",
        })
    }
}
