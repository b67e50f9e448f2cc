//! What the store keeps of a node for the two lanes. Each lane writes its own record and only reads the other's.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::repair::Repair;
use crate::{
    drift::{Time, Watch},
    hardware::{Machine, NodeName},
    health,
    scheduler::{Change, FenceKind},
};

#[derive(Clone, Debug)]
pub struct NodeState {
    pub watch: Watch,
    pub last_seen: Time,
    pub ledger: Ledger,
    pub fencing: Fencing,
    pub accepted: Machine,
    /// As [`crate::drift::Node::earlier`].
    pub earlier: Vec<Machine>,
}

/// The definition lane's record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// The [`Watch::revision`] that `progress` was found for.
    pub revision: u64,
    pub progress: Progress,
    pub tenure: Tenure,
    /// What a write would do; in fence mode, only what it would correct.
    pub changes: Arc<[Change]>,
    /// [`crate::scheduler::NodePlan::warnings`], in brief.
    pub(super) warning: Option<String>,
    pub(super) approval: Option<Approval>,
    /// `changes` have been ordered and not read back.
    pub(super) writing: Option<Cause>,
    /// Stands for the policy and the order that `writing` is for.
    pub(super) goal: Option<u64>,
    pub(super) failure: Option<Failure>,
    pub(super) mismatch: Option<Mismatch>,
    pub request: Option<Request>,
    /// Our fence as this lane last saw it, for a node that the fence lane does not look at.
    pub fence: Option<FenceKind>,
    /// It has been seen as a node that the scheduler may drop by itself.
    pub(super) is_transient: bool,
}

/// How far the scheduler's definition has followed the accepted hardware and the policy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Progress {
    #[default]
    Unseen,
    /// There is no scheduler to compare with.
    Listed,
    InSync,
    Held,
    NeverHealthy,
    KnownAs(NodeName),
    /// Its old name is retired, and still in the scheduler.
    Succeeds(NodeName),
    Refused(String),
    /// The administrator's own definition is wrong.
    Mistaken(String),
    Audited,
    Unapproved,
    /// See [`Mismatch::Unconfirmed`].
    Unconfirmed,
    /// Approved, but its reports are not healthy.
    Deferred,
    Queued,
    Draining,
    Due(Cause),
    /// Written, and not in effect.
    Unfinished(String),
    Failed(String),
    /// See [`Tenure::Dropped`].
    Dropped,
    /// Fence mode: a change of hardware has made its definition false.
    Outdated(Option<String>),
    /// Fence mode: its definition is wrong, and no change of hardware has made it so.
    Tolerated(String),
    /// Fence mode: why its definition cannot be judged.
    Unchecked(String),
    /// Fence mode: the scheduler does not describe it.
    Undefined,
    /// Fence mode: it is retired, and the site has yet to take it out of the scheduler.
    Leaving,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tenure {
    /// The scheduler has never described the node.
    #[default]
    New,
    Described,
    /// It is retired, and the scheduler has it no more.
    Removed,
    /// It is a cloud or a dynamic node that the scheduler has no more, which is no reason to define it.
    Dropped,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Approval {
    pub cause: Cause,
    pub changes: Arc<[Change]>,
}

/// Why a node may be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    New,
    Applied,
    /// Its accepted hardware changed, and the scheduler held exactly the earlier one.
    Hardware,
    Retired,
    Returned,
    Renamed,
    Unfinished,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Failure {
    pub cause: String,
    pub count: u32,
    pub retry_at: Time,
    /// What the write was left waiting for. Once that is another thing, there is no need to wait for `retry_at`.
    pub unfinished: Option<String>,
}

/// Our definition names other devices than any hardware that the store has of the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Mismatch {
    /// The store may be a backup that is older than the definition, so nothing is written on the report of this time.
    Unconfirmed(Time),
    Confirmed,
}

/// What the definition lane asks of the fence lane. Dropping `Close` says that it is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// The scheduler shows something that may call for a fence, or for lifting one.
    Look,
    Close(Rollout),
}

/// Each has `rolling_nodes` slots of its own, so that a slow roll-out holds up neither a rebooted node nor a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rollout {
    Approved,
    Hardware,
    Joining,
}

/// The fence lane's record. It is the default for a node that needs no looking at.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fencing {
    /// The [`Watch::revision`] that `closure` was found for.
    pub revision: u64,
    pub closure: Closure,
    /// Our fence, as the scheduler shows it.
    pub shown: Option<FenceKind>,
    /// It is faulty or fenced, and no job can start on any of its GPUs.
    pub is_closed: bool,
    /// The fence whose cause this store knows. Another is inherited from a store that was lost or replaced.
    pub(super) own: Option<FenceKind>,
    /// An inherited fault fence has closed the whole node, and is to be put back if it is erased.
    pub(super) inherited_fault: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) bad_link: Option<BadLink>,
    pub(super) latch: Option<Latch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
    pub(super) brake: Option<Brake>,
    /// What the brake has let it pass for, or holds it for. Empty if that is not known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) causes: Vec<health::Cause>,
    pub(super) slot: Option<Rollout>,
    /// The reservations on faulty hardware, which no fence stops.
    pub(super) at_risk: Vec<String>,
}

/// Whether jobs are kept off the node, and if not, why.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Closure {
    #[default]
    Open,
    /// A change of its fence has been ordered and not read back.
    Ordered,
    Failed(String),
    Closed,
    /// Our fence stays, since its cause is not known to be over.
    Kept,
    ByOthers,
    /// Others have closed it in a way that its next boot undoes, and there is no room for our fence.
    UntilBoot,
    /// It calls for a fence, and the scheduler does not have the node.
    Absent,
    Braked,
    /// Its change waits for a rollout slot.
    Queued,
    /// Its definition is false, and there is no rollout slot to close it in.
    Exposed,
}

/// Who has seen the bad link that a fence stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum BadLink {
    /// This store, which can tell when it is repaired.
    Known,
    /// A store that was lost or replaced. This one may take the link for as good as ever, so only `release` ends it.
    Inherited,
}

/// A fence that only `release` lifts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Latch {
    BurnIn,
    Flapping,
    /// `release` was given, and the fence has not been seen to go yet.
    Released,
    /// The same for `release --burn-in`, which vouches for nothing else.
    BurnInPassed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Brake {
    Passed,
    Holding,
}

impl Progress {
    /// Its definition is no reason to keep jobs off the node, and nothing is going to change it.
    pub(super) fn lets_jobs_in(&self) -> bool {
        matches!(self, Self::InSync | Self::Tolerated(_) | Self::Unchecked(_) | Self::Undefined | Self::Dropped)
    }
}

impl Ledger {
    /// The roll-out for which the fence lane has been asked to close the node.
    pub(super) fn requested(&self) -> Option<Rollout> {
        if let Some(Request::Close(rollout)) = self.request { Some(rollout) } else { None }
    }
}

impl NodeState {
    /// It is retired, and has left the scheduler.
    pub(super) fn is_gone(&self) -> bool {
        self.watch.is_retired() && self.ledger.tenure == Tenure::Removed
    }

    /// Whether the fence lane has a reason to look at it, besides its own record.
    pub(super) fn calls_for_fence_lane(&self) -> bool {
        // Until its removal is in effect, a resume would open it.
        let is_out = self.is_gone() && !matches!(self.ledger.progress, Progress::Unfinished(_));
        self.ledger.request.is_some() || (!is_out && (self.watch.is_suspect() || !self.earlier.is_empty()))
    }

    pub fn is_watched(&self) -> bool {
        self.calls_for_fence_lane() || self.fencing != Fencing::default()
    }
}

impl Fencing {
    /// Our fence, as either lane last saw it.
    pub fn fence(&self, ledger: &Ledger) -> Option<FenceKind> {
        if self.revision > 0 { self.shown } else { ledger.fence }
    }

    /// Our fence is up, or was erased and will be put back.
    pub fn keeps_out(&self) -> bool {
        self.shown.is_some() || self.is_fenced_until_checked()
    }

    pub fn is_ordered(&self) -> bool {
        self.closure == Closure::Ordered
    }

    pub fn is_closed_for_hardware(&self) -> bool {
        self.slot == Some(Rollout::Hardware)
    }

    /// Whether the node's outages may be affected.
    pub fn closes_otherwise_than(&self, other: &Self) -> bool {
        let view = |it: &Self| (it.shown, it.is_closed, it.keeps_out());
        view(self) != view(other)
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.closure, Closure::Failed(_))
    }

    pub fn release(&mut self) {
        (self.latch, self.inherited_fault) = (Some(Latch::Released), false);
        self.repair.iter_mut().for_each(Repair::try_again);
        self.bad_link = self.bad_link.and(Some(BadLink::Known));
    }

    pub fn end_burn_in(&mut self) {
        if matches!(self.latch, None | Some(Latch::BurnIn)) {
            self.latch = Some(Latch::BurnInPassed);
        }
    }

    /// Says whether the brake was holding it.
    pub fn pass_brake(&mut self) -> bool {
        self.brake.as_mut().is_some_and(|brake| std::mem::replace(brake, Brake::Passed) == Brake::Holding)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::New => "new node",
            Self::Applied => "approved by apply",
            Self::Hardware => "its hardware changed",
            Self::Retired => "retired",
            Self::Returned => "back from retirement",
            Self::Renamed => "renamed",
            Self::Unfinished => "an earlier write was not in effect yet",
        })
    }
}
