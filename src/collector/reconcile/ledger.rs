//! What passes over the scheduler remember about a node, and how a fresh plan updates that. Pure.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::Standing;
use crate::{
    drift::{Time, Watch},
    policy::Policy,
    scheduler::{Change, FenceKind, NodePlan, Presence},
};

const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    pub(super) approval: Option<Approval>,
    pub(super) failure: Option<Failure>,
    pub(super) brake: Option<Brake>,
    /// A fence that only `release` lifts.
    pub(super) latch: Option<FenceKind>,
    /// `release` was given, and the fence has not been seen to go yet.
    pub(super) releasing: bool,
    /// The fault fence in the scheduler was put up for a fault that this store knows of.
    pub(super) own_fault_fence: bool,
    /// The scheduler has described the node at some time.
    pub(super) described: bool,
    /// It is retired, and the scheduler has it no more.
    pub(super) out: bool,

    /// The [`Watch::revision`] that the rest was found for.
    pub revision: u64,
    pub in_sync: bool,
    /// A job may be let onto the node, or cannot get there: what the boot gate waits for.
    pub settled: bool,
    pub fence: Option<FenceKind>,
    pub status: String,
    pub standing: Standing,
    /// What a write would have done.
    pub changes: Arc<[Change]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Approval {
    pub cause: Cause,
    pub changes: Arc<BTreeSet<Change>>,
}

/// Why a node may be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    New,
    Applied,
    /// Its accepted hardware changed, and the scheduler held exactly the earlier one.
    Hardware,
    Retired,
    Returned,
    Unfinished,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Failure {
    pub cause: String,
    pub count: u32,
    pub retry_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Brake {
    Passed,
    Holding,
}

impl Ledger {
    pub fn release(&mut self) {
        self.latch = None;
        self.releasing = true;
    }

    pub(super) fn approve(&mut self, cause: Cause, plan: &NodePlan) {
        if !plan.changes.is_empty() {
            self.approval = Some(Approval { cause, changes: Arc::new(plan.changes.iter().cloned().collect()) });
        }
    }

    /// A person who approved a change is asked again. Any other write is retried, ever more rarely.
    pub(super) fn fail(&mut self, cause: String, now: Time) {
        self.approval.take_if(|approval| approval.cause == Cause::Applied);
        let count = self.failure.as_ref().map_or(0, |failure| failure.count.saturating_add(1));
        let retry_at = now.after((FIRST_RETRY * (1 << count.min(16))).min(LONGEST_RETRY));
        self.failure = Some(Failure { cause, count, retry_at });
    }

    /// Brings the ledger in line with a fresh plan. Says whether a person's approval has lapsed.
    pub(super) fn review(&mut self, watch: &Watch, policy: &Policy, plan: &NodePlan) -> bool {
        // An approval covers what a crash left of its changes, and nothing that came later.
        let lapsed =
            self.approval.take_if(|approval| !plan.changes.iter().all(|change| approval.changes.contains(change)));
        self.described |= plan.presence != Presence::New;
        self.out = watch.retired && plan.changes.is_empty() && plan.refusal.is_none();

        let latched = plan.fence.filter(|kind| matches!(kind, FenceKind::Flapping | FenceKind::BurnIn));
        if self.releasing {
            let lifted = plan.fence.is_none() || (latched.is_none() && !watch.faults.is_empty());
            self.releasing = !(self.described && lifted);
        } else if !self.described {
            self.latch = policy.burn_in.then_some(FenceKind::BurnIn);
        } else if !watch.flapping {
            // This is how a latch survives the loss of the store.
            self.latch = self.latch.or(latched);
        }
        if watch.admitted && !watch.faults.is_empty() {
            self.own_fault_fence = true;
        } else if plan.fence.is_none() {
            self.own_fault_fence = false;
        }
        lapsed.is_some_and(|approval| approval.cause == Cause::Applied)
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::New => "new node",
            Self::Applied => "approved by apply",
            Self::Hardware => "its hardware changed",
            Self::Retired => "retired",
            Self::Returned => "back from retirement",
            Self::Unfinished => "an earlier write was not in effect yet",
        })
    }
}
