//! Fences: "no new jobs here", in a form that the scheduler records and that we recognise as ours.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::hardware::{PciAddress, Text};

const MARKER: &str = "hwmuster";
const BAD_LINK: &str = "bad link: ";
const TEXT_LIMIT: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fence {
    pub kind: FenceKind,
    pub reason: Text,
    /// Empty for the whole node. A scheduler that cannot fence these GPUs alone fences the node.
    pub gpus: Vec<PciAddress>,
}

/// Why a node is fenced, which says what lifts the fence. The scheduler records it, since our store can be lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FenceKind {
    /// Until the node is idle and a change has been written.
    Change,
    /// Until the node is healthy again.
    Fault,
    /// Until `release`.
    Flapping,
    /// Until `release`.
    BurnIn,
    /// Until `accept`.
    Retired,
}

impl Fence {
    pub fn of_node(kind: FenceKind, reason: impl Into<Text>) -> Self {
        Self { kind, reason: reason.into(), gpus: Vec::new() }
    }

    /// Its text is the trace by which a scheduler tells a new store of a retirement.
    pub fn retired() -> Self {
        Self::of_node(FenceKind::Retired, "taken out of service")
    }

    /// Says in the scheduler that a link or port is worse than it was, which a new store cannot see in any report.
    pub fn for_bad_link(self) -> Self {
        Self { reason: format!("{BAD_LINK}{}", self.reason).into(), ..self }
    }

    /// Whether this is the [`Self::text`] of a fence [`Self::for_bad_link`].
    pub fn is_for_bad_link(text: &str) -> bool {
        FenceKind::of_text(text).and(text.split_once(": ")).is_some_and(|(_, reason)| reason.starts_with(BAD_LINK))
    }

    /// `hwmuster fault: GPU 0000:3b:00.0 is lost`: at most 200 characters from `A-Za-z0-9 .:_-/+`.
    pub fn text(&self) -> String {
        let plain = |c: &char| c.is_ascii_alphanumeric() || " .:_-/+".contains(*c);
        let text = format!("{MARKER} {}: {}", self.kind, self.reason);
        text.chars().filter(plain).take(TEXT_LIMIT).collect::<String>().trim_end().to_owned()
    }
}

impl FenceKind {
    pub const ALL: [Self; 5] = [Self::Change, Self::Fault, Self::Flapping, Self::BurnIn, Self::Retired];

    /// The kind of the fence whose [`Fence::text`] this is, or `None` if the text is somebody else's.
    pub fn of_text(text: &str) -> Option<Self> {
        let (word, _) = text.strip_prefix(MARKER)?.strip_prefix(' ')?.split_once(':')?;
        Self::ALL.into_iter().find(|kind| kind.to_string() == word)
    }
}

impl fmt::Display for FenceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Change => "change",
            Self::Fault => "fault",
            Self::Flapping => "flapping",
            Self::BurnIn => "burn-in",
            Self::Retired => "retired",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_text_is_plain_and_recognised() {
        let text = Fence::of_node(FenceKind::BurnIn, "it's \"new\", $(x)").text();
        assert_eq!(text, "hwmuster burn-in: its new x");
        assert_eq!(FenceKind::of_text(&text), Some(FenceKind::BurnIn));
        assert_eq!(FenceKind::of_text("hwmuster said to check the fan"), None);
    }
}
