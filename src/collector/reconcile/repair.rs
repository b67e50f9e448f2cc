//! The site's own check of a repaired node, which has to pass before a fence for a fault is lifted.

use serde::{Deserialize, Serialize};

use super::{
    state::{Fencing, NodeState},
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
    /// A node that was never fenced has no fence to keep or put back.
    was_fenced: bool,
    /// How often the node was found open again. A job may have started then, so a running check has to end.
    openings: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Verdict {
    Passed,
    Failed { cause: String, boot: Option<Text> },
}

impl Repair {
    fn owed(watch: &Watch) -> Self {
        Self { failure: watch.failures, verdict: None, was_fenced: false, openings: 0 }
    }

    pub fn skipped(watch: &Watch) -> Self {
        Self::owed(watch).passed()
    }

    pub fn passed(self) -> Self {
        Self { verdict: Some(Verdict::Passed), ..self }
    }

    pub fn failed(self, watch: &Watch, cause: String) -> Self {
        Self { verdict: Some(Verdict::Failed { cause, boot: watch.boots.present().cloned() }), ..self }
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

    /// Whatever becomes of the fence meanwhile, as during a hold, the node has it until the check has passed.
    pub(super) fn is_fenced_until_checked(&self) -> bool {
        self.awaits_repair_check() && self.repair.as_ref().is_some_and(|repair| repair.was_fenced)
    }

    pub fn failed_repair(&self) -> Option<&str> {
        if let Verdict::Failed { cause, .. } = self.repair.as_ref()?.verdict.as_ref()? { Some(cause) } else { None }
    }

    /// A check that is running may go on. It may reboot the node, so a doubt does not end it.
    pub fn owes_repair_check(&self, watch: &Watch) -> bool {
        let is_owed = self.repair.as_ref().is_some_and(|it| it.failure == watch.failures && it.verdict.is_none());
        is_owed && !watch.has_proven_fault() && !watch.is_retired()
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
        let is_inherited =
            matches!(plan.fence, Some(FenceKind::Fault | FenceKind::Flapping)) && fencing.own != plan.fence;
        let is_due = watch.has_proven_fault() || watch.flapping || is_inherited;
        let repair = fencing.repair.clone().or(is_due.then(|| Repair::owed(watch)));
        let repair = repair.filter(|_| self.desired.policy.repair_check.is_some() && !watch.is_retired());
        self.node.fencing.repair = repair.and_then(|mut repair| {
            let is_of_another_boot = matches!(&repair.verdict,
                Some(Verdict::Failed { boot, .. }) if boot.as_ref() != watch.boots.present());
            if repair.failure != watch.failures || is_of_another_boot {
                (repair.failure, repair.verdict) = (watch.failures, None);
            }
            repair.openings = repair.openings.wrapping_add((fencing.is_closed && !plan.closed).into());
            // A person whose drain has replaced our fence has taken the node over.
            repair.was_fenced = plan.fence.is_some() || (repair.was_fenced && !plan.closed_by_others);
            let is_on_its_way = fencing.is_ordered() && !plan.closed_by_others;
            let is_put_back = (repair.was_fenced || is_on_its_way) && repair.verdict != Some(Verdict::Passed);
            (plan.fence.is_some() || is_put_back || watch.has_proven_fault()).then_some(repair)
        });
    }

    /// It covers the whole node, since diagnostics need all of it and would disturb a job.
    pub(super) fn repair_fence(&self) -> Option<Fence> {
        let fencing = &self.node.fencing;
        let reason = match fencing.failed_repair() {
            Some(_) => "its repair check failed",
            None => "it waits for its repair check",
        };
        (fencing.awaits_repair_check() && !self.is_in_trouble()).then(|| Fence::of_node(FenceKind::Fault, reason))
    }
}
