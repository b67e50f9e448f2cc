//! How a scheduler differs from the desired fleet, in terms that are the same for all schedulers.

use std::collections::BTreeMap;

use super::{Change, FenceKind};
use crate::hardware::NodeName;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Changes to objects that belong to no one node: properties, rules, partitions, complexes.
    pub cluster: Vec<ClusterChange>,
    /// Mistakes in what the administrator owns, which we only point out. They make `plan` exit with 3.
    pub problems: Vec<String>,
    /// Advice.
    pub notes: Vec<String>,
    /// Why the scheduler does not answer, where the plan could be made from its files.
    pub outage: Option<String>,
    /// One entry for each node of the fleet, by [`super::DesiredNode::name`].
    pub nodes: BTreeMap<NodeName, NodePlan>,
}

/// No text in here names the node, so that identical nodes fold into a hostlist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodePlan {
    pub presence: Presence,
    /// What a write would do; none for a refused node. `apply` approves these very values, so they must stay the
    /// same from one reading to the next, and must differ if the values to be written differ.
    pub changes: Vec<Change>,
    /// The node is right without the changes, which `plan` offers and `apply` makes.
    pub optional: bool,
    /// The changes could harm a job, so they wait until the node is fenced and idle.
    pub needs_idle: bool,
    /// Why the node cannot be written, and the next step.
    pub refusal: Option<String>,
    /// A write of ours, or the site's cure for a false definition, is not in effect yet: "slurmd must be restarted".
    /// The node's fence stays up, and in write mode the node is ordered again from time to time.
    pub unfinished: Option<String>,
    /// As [`Plan::problems`].
    pub problems: Vec<String>,
    /// What would mend them. Unlike those, it may name other nodes that share them.
    pub remedies: Vec<String>,
    /// What keeps some jobs off a node whose definition is right. Unlike problems, these do not hold up its boot gate.
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    /// What keeps it from being idle: "jobs 12, 13". A node of which that cannot be told is busy.
    pub busy: Option<String>,
    /// Reservations on the node, however far off: "reservation 7". A fence does not stop them.
    pub reservations: Vec<String>,
    /// Our fence, as the scheduler records it.
    pub fence: Option<FenceKind>,
    /// The fence has no text, so its kind is only assumed. That is also how one looks while it goes up or comes down.
    pub is_fence_unlabelled: bool,
    /// It is a [`super::Fence::for_bad_link`].
    pub shows_bad_link: bool,
    /// No new job can start anywhere on the node, whoever saw to that.
    pub closed: bool,
    /// It would be closed without any fence of ours: somebody else has drained or disabled all of it.
    pub closed_by_others: bool,
    /// Their closing ends by itself when the node boots, so it stands in for no fence.
    pub opens_at_boot: bool,
    /// We wrote its definition, and that names other devices than the node's driver does. It never follows from a
    /// change of policy or settings, nor from device numbers that are only assumed.
    pub stale_devices: bool,
    /// We wrote its definition, and that leaves out a whole GPU. Only set where that does not make the others stale.
    pub missing_devices: bool,
    /// Whoever wrote its definition, that offers more GPUs than the node has.
    pub surplus_gpus: bool,
    /// A part of what defines it cannot be read, so no comparison shows that the definition is true.
    pub is_unreadable: bool,
    /// The scheduler may drop the node by itself, or give its place to another host: a cloud or a dynamic node.
    pub is_transient: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Presence {
    /// The scheduler holds none of the values that we manage.
    #[default]
    New,
    Described,
    /// Taken out by a [`super::Intent::Retire`], as far as the scheduler can tell that from `New`.
    Retired,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ClusterChange {
    pub change: Change,
    /// It is made together with the next node that is written. Any other waits for `apply`.
    pub prerequisite: bool,
}

/// What it takes for a scheduler to go on without us. It is done once `changes` is empty.
#[derive(Clone, Debug, Default)]
pub struct Handover {
    pub changes: Vec<Change>,
    /// What stays, as the site's own, and what is left for a person to do.
    pub notes: Vec<String>,
}

impl NodePlan {
    /// The scheduler describes the node as desired, and that is in effect.
    pub fn matches(&self) -> bool {
        !self.needs_changes() && self.refusal.is_none() && self.unfinished.is_none() && self.problems.is_empty()
    }

    pub fn needs_changes(&self) -> bool {
        !self.changes.is_empty() && !self.optional
    }

    pub fn has_other_devices(&self) -> bool {
        self.stale_devices || self.missing_devices
    }

    /// Whether each of its changes is among those that were approved.
    pub fn is_covered_by(&self, approved: &[Change]) -> bool {
        self.changes.iter().all(|change| approved.iter().any(|it| it.covers(change)))
    }

    /// The one check before a write, on a plan that the backend has just made: `approved` is what was ordered.
    pub fn check_before_write(&self, approved: &[Change]) -> Result<(), String> {
        match (&self.refusal, &self.busy) {
            (Some(refusal), _) => Err(refusal.clone()),
            _ if !self.is_covered_by(approved) => {
                Err("its definition in the scheduler changed just before the write".into())
            }
            (_, Some(busy)) if self.needs_idle => Err(format!("it is no longer idle: {busy}")),
            _ if self.needs_idle && !self.closed => Err("its fence was lifted just before the write".into()),
            _ => Ok(()),
        }
    }
}
