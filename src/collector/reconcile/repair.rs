//! The site's own check of a repaired node, which has to pass before a fence for a fault is lifted.

use serde::{Deserialize, Serialize};

use super::{
    state::{Closure, Fencing, NodeState},
    survey::Case,
};
use crate::{
    drift::{Health, Watch},
    hardware::Text,
    scheduler::{Fence, FenceKind},
};

/// The finding's code.
pub const FAILED: &str = "repair-check-failed";
pub const NEXT_STEP: &str = "A new boot or `hwmuster release HOSTLIST` has it checked again, and `hwmuster release \
                             --skip-check HOSTLIST` opens it unchecked";

/// How far the check has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repair {
    /// The [`Watch::failures`] that this is for. The next fault makes a verdict void.
    failure: u32,
    verdict: Option<Verdict>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Verdict {
    Passed,
    Failed { cause: String, boot: Option<Text> },
}

impl Repair {
    pub fn passed(watch: &Watch) -> Self {
        Self { failure: watch.failures, verdict: Some(Verdict::Passed) }
    }

    pub fn failed(watch: &Watch, cause: String) -> Self {
        Self { failure: watch.failures, verdict: Some(Verdict::Failed { cause, boot: watch.boots.present().cloned() }) }
    }

    fn owed(watch: &Watch) -> Self {
        Self { failure: watch.failures, verdict: None }
    }

    pub(super) fn try_again(&mut self) {
        self.verdict.take_if(|verdict| *verdict != Verdict::Passed);
    }
}

impl Fencing {
    /// The check has yet to run, or has failed.
    pub fn awaits_repair_check(&self) -> bool {
        self.repair.as_ref().is_some_and(|repair| repair.verdict != Some(Verdict::Passed))
    }

    pub fn failed_repair(&self) -> Option<&str> {
        if let Verdict::Failed { cause, .. } = self.repair.as_ref()?.verdict.as_ref()? { Some(cause) } else { None }
    }

    /// A check that is running may go on. It may reboot the node, so a doubt does not end it.
    pub fn owes_repair_check(&self, watch: &Watch) -> bool {
        self.repair == Some(Repair::owed(watch)) && !watch.has_proven_fault() && !watch.is_retired()
    }
}

impl NodeState {
    /// As far as the store can tell. The scheduler has to show it closed and idle too.
    pub fn is_ready_for_repair_check(&self) -> bool {
        let (watch, fencing) = (&self.watch, &self.fencing);
        let is_fenced = fencing.shown == Some(FenceKind::Fault) && fencing.is_closed;
        fencing.owes_repair_check(watch) && watch.health() >= Health::Unproven && !watch.flapping && is_fenced
    }
}

impl Case {
    pub(super) fn follow_repair(&mut self) {
        let (NodeState { watch, fencing, .. }, plan) = (&self.node, &self.plan);
        // One that was never fenced, or that a person has taken over, has no fence to keep.
        let was_fenced = fencing.shown.is_some() || matches!(fencing.closure, Closure::Ordered | Closure::Failed(_));
        let is_inherited =
            matches!(plan.fence, Some(FenceKind::Fault | FenceKind::Flapping)) && fencing.own != plan.fence;
        self.node.fencing.repair = match fencing.repair.clone() {
            _ if self.desired.policy.repair_check.is_none() || watch.is_retired() => None,
            None => (watch.has_proven_fault() || watch.flapping || is_inherited).then(|| Repair::owed(watch)),
            Some(repair) => {
                let is_of_another_boot = matches!(&repair.verdict,
                    Some(Verdict::Failed { boot, .. }) if boot.as_ref() != watch.boots.present());
                let repair =
                    if repair.failure != watch.failures || is_of_another_boot { Repair::owed(watch) } else { repair };
                let was_erased = was_fenced && !plan.closed_by_others && repair.verdict != Some(Verdict::Passed);
                (plan.fence.is_some() || was_erased || watch.has_proven_fault()).then_some(repair)
            }
        };
    }

    /// It covers the whole node, since diagnostics need all of it and would disturb a job.
    pub(super) fn repair_fence(&self) -> Option<Fence> {
        let fencing = &self.node.fencing;
        let reason = match fencing.failed_repair() {
            Some(_) => "its repair check failed",
            None => "recovered and waits for its repair check",
        };
        (fencing.awaits_repair_check() && !self.is_in_trouble()).then(|| Fence::of_node(FenceKind::Fault, reason))
    }
}
