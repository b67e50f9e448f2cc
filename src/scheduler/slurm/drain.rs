//! Fences as drains. A drain is ours if its reason is a fence's text.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};

use super::{cluster::Cluster, live::LiveNode, pairs::fold};
use crate::scheduler::{DesiredNode, Fence, FenceKind, Outcome};

/// How the reasons begin that Slurm gives a node whose slurmd contradicts its definition.
const VERDICTS: [&str; 6] =
    ["gres/gpu", "Low RealMemory", "Low CPUs", "Low socket*core*thread", "Low TmpDisk", "RestrictedCoresPerGPU"];
const NOT_RESPONDING: &str = "Not responding";
const LEFT_DOWN: &str = "Went down while it was drained. Resume it";
/// With these a node is down by no person's will, and may return by itself at any moment.
const ACCIDENTS: [&str; 3] = [NOT_RESPONDING, "Node unexpectedly rebooted", LEFT_DOWN];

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
        let recorded = self.journal.fences.get(name).map(String::as_str);
        if self.live.is_err() {
            return self.line_in(&self.managed, name).map(|_| recorded.map_or(Drain::Open, Drain::Ours));
        }
        let node = self.live_node(name)?;
        let text = Some(node.reason.as_str()).filter(|reason| FenceKind::of_text(reason).is_some());
        let accident = text.is_some() || ACCIDENTS.contains(&node.reason.as_str());
        Some(match text.or(recorded.filter(|_| is_verdict(&node.reason))) {
            Some(text) if node.is("DRAIN") => Drain::Ours(text),
            _ if node.is("DRAIN") || node.is("FAIL") || node.is("FUTURE") || (node.is("DOWN") && !accident) => {
                Drain::Theirs
            }
            _ => Drain::Open,
        })
    }

    /// The reason of a person's drain, if Slurm overwrote it during our change and would not do so again.
    pub fn lost_reason(&self, name: &str) -> Option<&str> {
        let overwritten = self.live_node(name).is_some_and(|node| is_verdict(&node.reason) && !node.is_invalid());
        self.journal.pending.get(name)?.reason.as_deref().filter(|_| overwritten)
    }

    pub fn drain_differs(&self, name: &str, wanted: Option<&str>) -> bool {
        let recorded = self.journal.fences.get(name).map(String::as_str);
        match self.drain_of(name) {
            Some(Drain::Ours(text)) => {
                let hidden = self.live_node(name).is_some_and(|node| node.reason != text && !node.is_invalid());
                wanted != Some(text) || hidden
            }
            Some(Drain::Open) => wanted.or(recorded).is_some(),
            // A record that outlived its drain would make us claim a later one.
            Some(Drain::Theirs) => recorded.is_some(),
            None => false,
        }
    }

    pub fn set_drains(mut self, orders: &[(&DesiredNode, Option<Fence>)]) -> Result<Outcome> {
        self.live.as_ref().map_err(|cause| anyhow!("{cause}"))?;
        let journal_before = self.journal.clone();
        self.forget_finished();

        let named = |(node, fence): &(&DesiredNode, Option<Fence>)| {
            Some((self.names.of(&node.name).ok()?, (node.name.clone(), fence.as_ref().map(Fence::text))))
        };
        let orders: BTreeMap<_, _> = orders.iter().filter_map(named).collect();

        let mut updates: BTreeMap<Vec<String>, Vec<&str>> = BTreeMap::new();
        for (name, (_, wanted)) in
            orders.iter().filter(|(name, (_, wanted))| self.drain_differs(name, wanted.as_deref()))
        {
            let update = match (self.drain_of(name), wanted, self.live_node(name)) {
                (Some(Drain::Open | Drain::Ours(_)), Some(text), _) => {
                    vec!["State=DRAIN".into(), format!("Reason={text}")]
                }
                (Some(Drain::Ours(_)), None, Some(node)) if !node.is_invalid() => lifting(node),
                _ => continue,
            };
            updates.entry(update).or_default().push(name);
        }
        let mut complaints = BTreeMap::new();
        for (update, names) in &updates {
            if let Err(cause) = self.update_nodes(names.iter().copied(), update) {
                complaints.extend(names.iter().map(|&name| (name, format!("{cause:#}"))));
            }
        }

        self.ask_controller();
        self.live.as_ref().map_err(|cause| anyhow!("{cause}"))?;
        let mut outcome = Outcome::default();
        for (name, (node, wanted)) in &orders {
            let text = match self.drain_of(name) {
                Some(Drain::Ours(text)) => Some(text.to_owned()),
                _ => None,
            };
            match text {
                Some(text) => self.journal.fences.insert(name.clone(), text),
                None => self.journal.fences.remove(name),
            };
            if self.drain_differs(name, wanted.as_deref()) {
                let invalid = self.live_node(name).is_some_and(LiveNode::is_invalid);
                let stuck = "Slurm lifts no drain while it finds the node invalid. Restart its slurmd";
                let cause = if invalid { stuck } else { "Slurm did not change its state. See slurmctld's log" };
                outcome.failed.insert(node.clone(), complaints.remove(name.as_str()).unwrap_or(cause.into()));
            }
        }
        // The drains stand even where the record cannot be written.
        if self.journal != journal_before {
            outcome.notes.extend(self.journal.save(&self.dir).err().map(|cause| format!("{cause:#}")));
        }
        Ok(outcome)
    }

    pub fn update_nodes<'a>(&self, names: impl IntoIterator<Item = &'a str>, values: &[String]) -> Result<()> {
        let list = format!("NodeName={}", fold(names));
        let arguments: Vec<_> = ["update", &list].into_iter().chain(values.iter().map(String::as_str)).collect();
        self.tools.scontrol(&arguments).map(drop)
    }
}

/// On a node that has not registered, UNDRAIN works and yet fails, so only reading back tells.
/// Not RESUME, which would also bring back a node that is down: that is for `ReturnToService` or a person to do.
fn lifting(node: &LiveNode) -> Vec<String> {
    let reason = if node.is("NOT_RESPONDING") { NOT_RESPONDING } else { LEFT_DOWN };
    ["State=UNDRAIN".into()].into_iter().chain(node.is("DOWN").then(|| format!("Reason={reason}"))).collect()
}
