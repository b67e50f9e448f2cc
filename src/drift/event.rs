//! Something that happened to a node: one line of the log and of its history.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub kind: EventKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    Reported,
    Finding,
    Lost,
    Swapped,
    Moved,
    Renumbered,
    Repartitioned,
    Fault,
    Doubt,
    Recovered,
    Differs,
    Stale,
    Clash,
    /// An administrator's command.
    Ordered,
    Fenced,
    Unfenced,
    Written,
    Matches,
    Waits,
    Braked,
    Failed,
}

impl EventKind {
    pub fn with(self, text: impl Into<String>) -> Event {
        Event { kind: self, text: text.into() }
    }
}

impl std::fmt::Display for EventKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
