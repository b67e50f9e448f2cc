//! Who has closed a node. A drain, or the state FAIL, is ours if its reason is a fence's text. Pure.

use super::{cluster::Cluster, live::LiveNode};
use crate::{
    hardware::Text,
    scheduler::{DesiredNode, FenceKind, Intent},
};

/// How the reasons begin that Slurm gives a node whose slurmd contradicts its definition.
const VERDICTS: [&str; 9] = [
    "gres/",
    "Could not unpack gres data",
    "CoreSpec differ",
    "Low RealMemory",
    "Low CPUs",
    "Low socket*core*thread",
    "Low TmpDisk",
    "Reported active features",
    "RestrictedCoresPerGPU",
];
pub const NOT_RESPONDING: &str = "Not responding";
pub const LEFT_DOWN: &str = "Went down while it was drained. Resume it";
/// With these a node is down by no person's will, and may return by itself at any moment.
const ACCIDENTS: [&str; 3] = [NOT_RESPONDING, "Node unexpectedly rebooted", LEFT_DOWN];
pub const REBOOT_ASAP: &str = "Reboot ASAP";
/// Slurm appends these to a reason.
pub const REBOOT_ISSUED: &str = "reboot issued";
const REBOOT_TIMED_OUT: &str = "reboot timed out";
/// In the reason of our drain on a node that a person has set down, their own reason follows this.
pub const DOWN_FOR: &str = " | down for: ";
/// The same for a drain that was to end with a reboot.
pub const DRAINED_FOR: &str = " | drained for: ";
const REASON_LIMIT: usize = 200;

pub fn is_verdict(reason: &str) -> bool {
    VERDICTS.iter().any(|start| reason.starts_with(start))
}

#[derive(Debug, PartialEq, Eq)]
pub enum Drain<'a> {
    /// Also while it reboots, since it opens as soon as its slurmd is back.
    Open,
    Ours(&'a str),
    /// A person's, or Slurm's own.
    Theirs,
}

impl LiveNode {
    /// Our fence's text, if the reason holds one.
    pub fn our_reason(&self) -> Option<&str> {
        Some(self.reason.split(" | ").next()?).filter(|reason| FenceKind::of_text(reason).is_some())
    }

    /// Slurm itself will lift a drain when the node is back from its reboot.
    pub fn sheds_drain(&self) -> bool {
        self.is_rebooting() && (self.will_be("RESUME") || self.will_be("UNDRAIN"))
    }

    /// Something is under way that can erase a drain. The state FAIL outlasts all of it, though `cancel_reboot` can
    /// leave it without effect.
    pub fn may_lose_drain(&self) -> bool {
        let is_in_power_cycle =
            ["POWER_DOWN", "POWERING_DOWN"].iter().any(|state| self.is(state)) || self.awaits_boot();
        self.is_rebooting() || is_in_power_cycle || self.reason.contains(REBOOT_TIMED_OUT)
    }

    /// Ordering or cancelling a reboot leaves FAIL in place, and may replace or erase its reason.
    fn may_hide_our_reason(&self) -> bool {
        let is_reboots = self.is_rebooting() || self.reason.is_empty() || self.reason.contains(REBOOT_ISSUED);
        is_verdict(&self.reason) || (self.is("FAIL") && is_reboots)
    }
}

impl Cluster {
    /// `None` for a node that Slurm does not have. While the controller is down, it is what we last did.
    pub fn drain_of(&self, name: &str) -> Option<Drain<'_>> {
        let recorded = self.fences.drains.get(name).or_else(|| self.managed.nodes.get(name)?.drained.as_ref());
        let recorded = recorded.map(String::as_str).filter(|text| FenceKind::of_text(text).is_some());
        if self.live.is_err() {
            return self.line_in(&self.managed, name).map(|_| recorded.map_or(Drain::Open, Drain::Ours));
        }
        let node = self.live_node(name)?;
        let text = node.our_reason();
        let accident =
            text.is_some() || ACCIDENTS.contains(&node.reason.as_str()) || self.down_until_boot(name).is_some();
        Some(match text.or(recorded.filter(|_| node.may_hide_our_reason())) {
            Some(text) if node.is("DRAIN") || node.is("FAIL") => Drain::Ours(text),
            _ if node.is("FAIL") || node.is("FUTURE") => Drain::Theirs,
            _ if self.opens_after_reboot(node) => Drain::Open,
            _ if node.is("DRAIN") || (node.is("DOWN") && !accident) => Drain::Theirs,
            _ => Drain::Open,
        })
    }

    /// As far as anything but FAIL goes.
    pub fn opens_after_reboot(&self, node: &LiveNode) -> bool {
        let is_late = node.reason.starts_with(REBOOT_ASAP) && node.reason.ends_with(REBOOT_TIMED_OUT);
        node.sheds_drain()
            || (node.is_rebooting() && !node.is("DRAIN") && !node.will_be("DOWN"))
            || (is_late && self.live.as_ref().is_ok_and(|live| live.down_nodes_return))
    }

    /// The reason for which a person has set the node down, where that lasts only until its slurmd starts.
    pub fn down_until_boot(&self, name: &str) -> Option<&str> {
        let node = self.live_node(name).filter(|node| node.is("DOWN") && !self.opens_after_reboot(node))?;
        let (is_ours, reason) = (node.our_reason().is_some(), node.reason.as_str());
        let is_closed = node.is("DRAIN") || node.is("FAIL");
        match reason.split_once(DOWN_FOR) {
            Some((_, theirs)) if is_ours => Some(theirs),
            _ if is_ours || is_closed || ACCIDENTS.contains(&reason) || is_verdict(reason) => None,
            _ => self.live.as_ref().ok()?.down_nodes_return.then_some(reason),
        }
    }

    /// The reason for which a person has closed the node.
    pub fn persons_reason(&self, name: &str) -> Option<&str> {
        let node = self.live_node(name).filter(|node| !node.is("FUTURE") && !is_verdict(&node.reason))?;
        self.down_until_boot(name).or((self.drain_of(name) == Some(Drain::Theirs)).then_some(&node.reason))
    }

    /// The name that the node last had in Slurm, and a person's reason, if it was closed when we removed that.
    pub fn former_drain(&self, node: &DesiredNode, name: &str) -> Option<(String, &str)> {
        let own = self.live_node(name).is_none() && !self.managed.nodes.contains_key(name);
        let names = node.predecessor.iter().filter_map(|old| self.names.of(old).ok()).chain(own.then(|| name.into()));
        let mut names = names.filter(|_| node.intent == Intent::Define && self.persons_reason(name).is_none());
        names.find_map(|name| Some((name.clone(), self.journal.closed_by_hand.get(&name)?.as_str())))
    }

    /// The reason of a person's drain, if Slurm overwrote it during our change and would not do so again.
    pub fn lost_reason(&self, name: &str) -> Option<&str> {
        let overwritten = self.live_node(name).is_some_and(|node| is_verdict(&node.reason) && !node.is_invalid());
        self.journal.pending.get(name)?.reason.as_deref().filter(|_| overwritten)
    }

    pub fn our_drain(&self, name: &str) -> Option<&str> {
        if let Some(Drain::Ours(text)) = self.drain_of(name) { Some(text) } else { None }
    }

    /// Our fence, be it a drain or a reservation.
    pub fn our_fence(&self, name: &str) -> Option<FenceKind> {
        let reserved = || Some(self.live_node(name)?.our_reservations().next()?.0);
        self.our_drain(name).and_then(FenceKind::of_text).or_else(reserved)
    }

    /// No new job can start, and a reboot or the like that is under way will not undo that.
    pub fn is_closed(&self, name: &str) -> bool {
        self.live_node(name).is_some_and(|node| match self.drain_of(name) {
            Some(Drain::Ours(_)) => node.is("FAIL") || !node.may_lose_drain(),
            Some(Drain::Theirs) => true,
            _ => node.our_reservations().next().is_some() || (node.is("DOWN") && !self.opens_after_reboot(node)),
        })
    }
}

/// A person's reason as it can stand in quotes, in a file or on a line for `scontrol`.
pub fn quotable(reason: &str) -> String {
    let reason = Text::line(&reason.replace(['"', '\'', '\\'], " "), REASON_LIMIT);
    if reason.is_empty() { "no reason given".into() } else { reason }
}
