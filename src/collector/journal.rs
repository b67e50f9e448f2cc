//! Lines for the log and the history.

use std::fmt;

use tracing::{Level, error, info, warn};

use super::account;
use crate::{
    advice,
    drift::{Event, EventKind, Time},
    hardware::{NodeName, Text},
};

const LINE_LIMIT: usize = 2000;

#[derive(Clone, Debug)]
pub struct Entry {
    pub time: Time,
    /// `None` for what concerns the whole cluster.
    pub node: Option<NodeName>,
    pub event: Event,
}

impl Entry {
    /// Whatever a scheduler's command printed into the event's text, the entry is one line of bounded length.
    pub fn new(time: Time, node: Option<&NodeName>, event: Event) -> Self {
        let text = node.map(|node| advice::for_hosts(&event.text, node.as_str()));
        let text = Text::line(text.as_ref().unwrap_or(&event.text), LINE_LIMIT);
        Self { time, node: node.cloned(), event: Event { text, ..event } }
    }

    /// For what the person who runs this command has asked for.
    pub fn of_order(time: Time, node: Option<&NodeName>, event: Event) -> Self {
        Self::new(time, node, Event { by: Some(account::operator().clone()), ..event })
    }

    pub fn level(&self) -> Level {
        use EventKind::{Braked, Clash, Differs, Doubt, Failed, Fault, Finding, Lost, Moved, Stale};
        match self.event.kind {
            Braked | Failed => Level::ERROR,
            Finding | Lost | Moved | Fault | Doubt | Differs | Stale | Clash => Level::WARN,
            _ => Level::INFO,
        }
    }

    pub fn log(&self) {
        let (node, kind) = (self.node.as_ref().map(NodeName::as_str), self.event.kind);
        let line = advice::with_config(&self.to_string());
        match self.level() {
            Level::ERROR => error!(node, %kind, "{line}"),
            Level::WARN => warn!(node, %kind, "{line}"),
            _ => info!(node, %kind, "{line}"),
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.node {
            Some(node) => write!(f, "{node}: {}", self.event),
            None => self.event.fmt(f),
        }
    }
}
