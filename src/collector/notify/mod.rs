//! Tells people what has happened, through a command or a webhook.
//!
//! A [`Notice`] is stored in the transaction that makes it true. Once they stop coming, the notices become a message,
//! which stays in the store until each channel has taken it.

mod channel;
mod message;
mod settings;
#[cfg(test)]
mod tests;
mod text;

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Entry;
use crate::{
    drift::{EventKind, Time},
    hardware::NodeName,
};
pub use channel::{Channel, Undelivered};
pub use message::{Item, compose};
pub use settings::{Settings, without_addresses};

/// The most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    Brake,
    Fault,
    Fence,
    Silent,
    Approval,
    BackInService,
    Test,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub subject: Subject,
    pub time: Time,
    /// `None` for the whole cluster.
    pub node: Option<NodeName>,
    pub message: String,
    pub next_step: Option<String>,
    /// They have the cards and findings, and soon the jobs.
    pub outages: Vec<i64>,
}

impl Notice {
    pub fn new(subject: Subject, time: Time, node: Option<&NodeName>, message: &str) -> Self {
        Self { subject, time, node: node.cloned(), message: message.into(), next_step: None, outages: Vec::new() }
    }

    pub fn of_silence(node: &NodeName, now: Time) -> Self {
        let next_step = Some("Check that it is up, and run `systemctl status hwmuster-agent` there".into());
        Self {
            next_step,
            ..Self::new(Subject::Silent, now, Some(node), "has stopped reporting. The scheduler is left alone")
        }
    }

    /// For the events that begin and end no outage.
    pub fn of_entry(Entry { time, node, event }: &Entry) -> Option<Self> {
        let (subject, message, next_step) = match event.kind {
            EventKind::Braked => (
                Subject::Brake,
                "has a fault but still takes jobs, because too many nodes of its kind are fenced for such faults",
                "Look for a common cause. `hwmuster apply HOSTLIST` fences it",
            ),
            _ if event.awaits_approval && node.is_some() => {
                (Subject::Approval, &*event.text, "Read `hwmuster plan HOSTLIST` first")
            }
            _ if event.awaits_approval => (Subject::Approval, &*event.text, "Read `hwmuster plan` first"),
            _ => return None,
        };
        Some(Self { next_step: Some(next_step.into()), ..Self::new(subject, *time, node.as_ref(), message) })
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
