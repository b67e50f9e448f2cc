//! Fences as drains. A drain is ours if its reason is a fence's text.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};

use super::{cluster::Cluster, live::LiveNode, pairs::fold, version::Version};
use crate::{
    hardware::Text,
    scheduler::{DesiredNode, Fence, FenceKind, Intent, Outcome},
};

/// How the reasons begin that Slurm gives a node whose slurmd contradicts its definition.
const VERDICTS: [&str; 6] =
    ["gres/gpu", "Low RealMemory", "Low CPUs", "Low socket*core*thread", "Low TmpDisk", "RestrictedCoresPerGPU"];
const NOT_RESPONDING: &str = "Not responding";
const LEFT_DOWN: &str = "Went down while it was drained. Resume it";
/// With these a node is down by no person's will, and may return by itself at any moment.
const ACCIDENTS: [&str; 3] = [NOT_RESPONDING, "Node unexpectedly rebooted", LEFT_DOWN];
/// In the reason of our drain on a node that a person has set down, their own reason follows this.
const DOWN_FOR: &str = " | down for: ";
/// An `scontrol` that is built without readline takes 4,096 bytes in a line.
const NAMES_PER_LINE: usize = 50;
const REASON_LIMIT: usize = 200;

pub fn is_verdict(reason: &str) -> bool {
    VERDICTS.iter().any(|start| reason.starts_with(start))
}

#[derive(Debug, PartialEq, Eq)]
pub enum Drain<'a> {
    Open,
    Ours(&'a str),
    /// A person's, or Slurm's own.
    Theirs,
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
        let text = Some(our_part(node)).filter(|reason| FenceKind::of_text(reason).is_some());
        let accident =
            text.is_some() || ACCIDENTS.contains(&node.reason.as_str()) || self.down_until_boot(name).is_some();
        Some(match text.or(recorded.filter(|_| is_verdict(&node.reason))) {
            Some(text) if node.is("DRAIN") => Drain::Ours(text),
            _ if node.is("DRAIN") || node.is("FAIL") || node.is("FUTURE") || (node.is("DOWN") && !accident) => {
                Drain::Theirs
            }
            _ => Drain::Open,
        })
    }

    /// The reason for which a person has set the node down, where that lasts only until its slurmd starts.
    pub fn down_until_boot(&self, name: &str) -> Option<&str> {
        let node = self.live_node(name).filter(|node| node.is("DOWN") && !node.is("FAIL"))?;
        let (is_ours, reason) = (FenceKind::of_text(&node.reason).is_some(), node.reason.as_str());
        match reason.split_once(DOWN_FOR) {
            Some((_, theirs)) if is_ours => Some(theirs),
            _ if is_ours || node.is("DRAIN") || ACCIDENTS.contains(&reason) || is_verdict(reason) => None,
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

    pub fn drain_differs(&self, name: &str, wanted: Option<&Fence>) -> bool {
        match self.drain_of(name) {
            Some(Drain::Ours(text)) => {
                let hidden = self.live_node(name).is_some_and(|node| our_part(node) != text && !node.is_invalid());
                wanted.map(Fence::text).as_deref() != Some(text) || hidden
            }
            Some(Drain::Open) => wanted.is_some(),
            Some(Drain::Theirs) | None => false,
        }
    }

    /// A record that outlived its drain would make us claim a later one.
    pub fn record_differs(&self, name: &str, wanted: Option<&Fence>) -> bool {
        self.fences.drains.get(name).map(String::as_str) != self.our_drain(name)
            || self.fences.retired.contains(name) != retires(wanted)
    }

    pub fn set_drains(mut self, orders: &[(&DesiredNode, Option<Fence>)]) -> Result<Outcome> {
        let orders: BTreeMap<_, _> = orders
            .iter()
            .filter_map(|(node, fence)| Some((self.names.of(&node.name).ok()?, (&node.name, fence.as_ref()))))
            .collect();

        let mut updates: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for (name, (_, wanted)) in orders.iter().filter(|(name, (_, wanted))| self.drain_differs(name, *wanted)) {
            let theirs = self.down_until_boot(name).map(quotable);
            let update = match (wanted, self.live_node(name), &self.live) {
                (Some(fence), Some(_), _) => {
                    let theirs = theirs.map(|reason| format!("{DOWN_FOR}{reason}"));
                    update("DRAIN", Some(&(fence.text() + &theirs.unwrap_or_default())))
                }
                (None, Some(_), _) if theirs.is_some() => update("UNDRAIN", theirs.as_deref()),
                (None, Some(node), Ok(live)) if !node.is_invalid() => lifting(node, live.version),
                _ => continue,
            };
            updates.entry(update).or_default().push(name);
        }
        let mut complaint = None;
        if !updates.is_empty() {
            complaint = self.tools.scontrol_script(&script(&updates)).err().map(|cause| format!("{cause:#}"));
            self.ask_controller();
        }

        let (mut outcome, mut recorded) = (Outcome::default(), Vec::new());
        for (name, &(node, wanted)) in &orders {
            if self.record_differs(name, wanted) {
                match self.our_drain(name).map(str::to_owned) {
                    Some(text) => self.fences.drains.insert(name.clone(), text),
                    None => self.fences.drains.remove(name),
                };
                self.fences.retired.remove(name);
                self.fences.retired.extend(retires(wanted).then(|| name.clone()));
                recorded.push(node);
            }
            if self.drain_differs(name, wanted) {
                let invalid = self.live_node(name).is_some_and(LiveNode::is_invalid);
                let stuck = "Slurm lifts no drain while it finds the node invalid. Restart its slurmd";
                let refused = complaint.as_deref().unwrap_or("Slurm did not change its state. See slurmctld's log");
                outcome.failed.insert(node.clone(), if invalid && wanted.is_none() { stuck } else { refused }.into());
            }
        }
        if let Some(Err(cause)) = (!recorded.is_empty()).then(|| self.fences.save(&self.dir)) {
            for node in recorded {
                outcome
                    .failed
                    .entry(node.clone())
                    .or_insert(format!("it is done in Slurm, but not recorded: {cause:#}"));
            }
        }
        // Only now, since a retirement is recorded even while the controller is down.
        self.live.map(|_| outcome).map_err(|cause| anyhow!(cause))
    }
}

fn our_part(node: &LiveNode) -> &str {
    node.reason.split_once(DOWN_FOR).map_or(&node.reason, |(ours, _)| ours)
}

/// A person's reason as it can stand in quotes, in a file or on a line for `scontrol`.
pub fn quotable(reason: &str) -> String {
    let reason = Text::line(&reason.replace(['"', '\'', '\\'], " "), REASON_LIMIT);
    if reason.is_empty() { "no reason given".into() } else { reason }
}

fn retires(wanted: Option<&Fence>) -> bool {
    wanted.is_some_and(|fence| fence.kind == FenceKind::Retired)
}

/// On a node that has not registered, UNDRAIN works and yet fails, so only reading back tells.
/// Not RESUME, which would also bring back a node that is down: that is for `ReturnToService` or a person to do.
fn lifting(node: &LiveNode, version: Version) -> String {
    let down = node.is("DOWN").then_some(if node.is("NOT_RESPONDING") { NOT_RESPONDING } else { LEFT_DOWN });
    // Left in place, our reason would be taken over by a health check's drain, which would then pass for ours.
    let reason = down.or((version >= Version::UNDRAIN_KEEPS_REASON).then_some("none"));
    update("UNDRAIN", reason)
}

/// The reason is one of ours, or [`quotable`].
pub fn update(state: &str, reason: Option<&str>) -> String {
    format!("State={state}{}", reason.map(|reason| format!(" Reason=\"{reason}\"")).unwrap_or_default())
}

/// A reason that names a GPU is one node's alone, and an `scontrol` for each would take minutes for a large fleet.
/// Drains come first, since `State=DRAIN` sorts first.
pub fn script(updates: &BTreeMap<String, Vec<&str>>) -> String {
    let lines = updates.iter().flat_map(|(update, names)| names.chunks(NAMES_PER_LINE).map(move |it| (it, update)));
    lines.map(|(names, update)| format!("update NodeName={} {update}\n", fold(names.iter().copied()))).collect()
}
