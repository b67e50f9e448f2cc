//! Something that happened to a node: one line of the log and of its history.

use serde::{Deserialize, Serialize};

use crate::hardware::Text;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub kind: EventKind,
    pub text: String,
    /// Who gave the order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Text>,
    /// Nothing goes on until a person says so.
    #[serde(skip)]
    pub awaits_approval: bool,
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

impl Event {
    pub fn awaiting_approval(self) -> Self {
        Self { awaits_approval: true, ..self }
    }
}

impl std::fmt::Display for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)?;
        self.by.iter().try_for_each(|who| write!(f, " (ordered by {who})"))
    }
}

impl EventKind {
    pub fn with(self, text: impl Into<String>) -> Event {
        Event { kind: self, text: text.into(), by: None, awaits_approval: false }
    }
}

impl std::fmt::Display for EventKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
