//! The rules for fencing and writing, as one pure function from plans to steps.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Cause, Status, ledger::Brake};
use crate::{
    collector::store::Member,
    drift::{Safety, Time},
    scheduler::{DesiredNode, Fence, FenceKind, Intent, Mode, NodePlan, Presence},
};

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub member: &'a Member,
    pub desired: &'a DesiredNode,
    /// Why its definition is left as it is.
    pub kept: Option<&'a Status>,
    pub plan: &'a NodePlan,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub fence: Wish,
    /// It is safe to write the node now.
    pub write: Option<Cause>,
    pub status: Status,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wish {
    /// Whatever fence of ours is there stays as it is.
    Leave,
    Open,
    Up(Fence),
}

impl Wish {
    pub fn fence(&self) -> Option<&Fence> {
        if let Self::Up(fence) = self { Some(fence) } else { None }
    }
}

pub fn decide(cases: &[Case], mode: Mode, safety: &Safety, now: Time) -> Vec<Step> {
    // Each cause has its own places, so that a slow roll-out cannot keep a rebooted node on last boot's numbers.
    let mut places: HashMap<Option<Cause>, usize> = HashMap::new();
    let in_turn =
        cases.iter().enumerate().sorted_by_key(|(_, case)| (case.plan.fence.is_none(), case.plan.busy.is_some()));
    let steps = in_turn.map(|(index, case)| {
        let mut has_place = |cause| {
            let taken = places.entry(cause).or_default();
            *taken += 1;
            *taken <= safety.rolling_nodes.get()
        };
        (index, if mode == Mode::Audit { case.audit() } else { case.step(&mut has_place, now) })
    });
    steps.sorted_by_key(|(index, _)| *index).map(|(_, step)| step).collect()
}

impl Case<'_> {
    fn audit(&self) -> Step {
        let status = self.obstacle().or_else(|| self.trouble().map(Status::Faulty));
        Step { fence: Wish::Leave, write: None, status: status.unwrap_or_else(|| self.comparison(Status::Audited)) }
    }

    fn step(&self, has_place: &mut impl FnMut(Option<Cause>) -> bool, now: Time) -> Step {
        let (plan, ledger) = (self.plan, &self.member.ledger);
        let mut fence = self.standing_fence();
        let Some(cause) = self.cause() else {
            if fence == Wish::Open && self.is_outdated() && has_place(None) {
                fence = Wish::Up(Fence::of_node(FenceKind::Change, "its hardware changed: see hwmuster plan"));
            }
            return Step { status: self.status_at_rest(&fence), fence, write: None };
        };
        if plan.needs_idle {
            match (&fence, plan.fence) {
                (Wish::Open, _) if !has_place(Some(cause)) => {
                    return Step { fence, write: None, status: Status::Queued };
                }
                (Wish::Open, _) => {
                    fence = Wish::Up(Fence::of_node(FenceKind::Change, "its definition is being changed"))
                }
                // The fence that is there may cover one GPU only.
                (Wish::Leave, Some(kind)) if !plan.closed => {
                    fence = Wish::Up(Fence::of_node(kind, "kept from before while its definition is changed"));
                }
                _ => {}
            }
        }
        let safe = !plan.needs_idle || (plan.closed && plan.busy.is_none());
        let ready = safe && ledger.failure.as_ref().is_none_or(|failure| now >= failure.retry_at);
        let status = match (&ledger.failure, &plan.unfinished) {
            (Some(failure), _) => Status::Failed(failure.cause.clone()),
            (None, Some(cause)) if plan.changes.is_empty() => Status::Unfinished(cause.clone()),
            _ if safe => Status::Due(cause),
            _ => Status::Draining,
        };
        Step { fence, write: ready.then_some(cause), status }
    }

    /// Why the node may be written. While it has a fault, its definition stays.
    fn cause(&self) -> Option<Cause> {
        let (plan, watch) = (self.plan, &self.member.watch);
        if self.obstacle().is_some() || !(watch.is_sound() || watch.retired) {
            None
        } else if plan.changes.is_empty() {
            plan.unfinished.is_some().then_some(Cause::Unfinished)
        } else if watch.retired {
            Some(Cause::Retired)
        } else if plan.presence == Presence::New {
            Some(Cause::New)
        } else {
            self.member.ledger.approval.as_ref().map(|approval| approval.cause)
        }
    }

    /// Its hardware has changed, and the scheduler cannot follow without the administrator.
    fn is_outdated(&self) -> bool {
        let (plan, member) = (self.plan, self.member);
        let behind = plan.refusal.is_some() || (plan.needs_idle && !plan.changes.is_empty());
        behind
            && plan.presence == Presence::Described
            && member.earlier.last().is_some_and(|old| *old != member.accepted)
    }

    fn obstacle(&self) -> Option<Status> {
        self.kept.cloned().or_else(|| self.plan.refusal.clone().map(Status::Refused))
    }

    fn trouble(&self) -> Option<String> {
        Some(self.member.watch.faults.iter().map(|fault| &fault.reason).join("; "))
            .filter(|reasons| !reasons.is_empty())
    }

    /// The fence that the node should have when no change is due.
    fn standing_fence(&self) -> Wish {
        let (Member { watch, ledger, earlier, .. }, plan) = (self.member, self.plan);
        if self.kept == Some(&Status::Held) {
            return Wish::Leave;
        }
        if self.desired.intent == Intent::Retire {
            return Wish::Up(Fence::of_node(FenceKind::Retired, "taken out of service"));
        }
        let braked = ledger.brake == Some(Brake::Holding);
        let trouble = self.trouble().filter(|_| !braked);
        if let Some(kind) = (watch.flapping && !braked).then_some(FenceKind::Flapping).or(ledger.latch) {
            return Wish::Up(Fence::of_node(kind, trouble.unwrap_or("until hwmuster release".into())));
        }
        if let Some(reason) = trouble {
            if !watch.admitted && plan.fence == Some(FenceKind::Fault) {
                return Wish::Leave;
            }
            // One GPU can be fenced alone only where the scheduler ties the right cores and device to it.
            let alone = watch.admitted && plan.matches() && earlier.is_empty() && !self.desired.policy.fence_whole_node;
            let gpus = watch.faults.iter().map(|fault| fault.gpu).collect::<Option<Vec<_>>>().filter(|_| alone);
            return Wish::Up(Fence { kind: FenceKind::Fault, reason: reason.into(), gpus: gpus.unwrap_or_default() });
        }
        // A report can look healthy because the dead GPU is gone, while the scheduler still offers it.
        let may_offer_dead_gpu = !plan.matches() && (!ledger.own_fault_fence || !earlier.is_empty());
        match plan.fence {
            Some(_) if plan.unfinished.is_some() => Wish::Leave,
            Some(FenceKind::Fault) if !ledger.releasing && (!watch.is_proven_healthy() || may_offer_dead_gpu) => {
                Wish::Leave
            }
            Some(FenceKind::Retired) if !plan.changes.is_empty() => Wish::Leave,
            // A doubt delays the change, and must not let jobs in meanwhile.
            Some(FenceKind::Change) if ledger.approval.is_some() && !watch.is_sound() => Wish::Leave,
            _ => Wish::Open,
        }
    }

    fn status_at_rest(&self, fence: &Wish) -> Status {
        let (Member { watch, ledger, .. }, plan) = (self.member, self.plan);
        if ledger.brake == Some(Brake::Holding) && self.kept != Some(&Status::Held) {
            return Status::Braked;
        }
        if let Some(obstacle) = self.obstacle() {
            return obstacle;
        }
        let trouble = self.trouble();
        match (fence, &ledger.failure) {
            _ if watch.retired => Status::Retired,
            (_, Some(failure)) if trouble.is_none() => Status::Failed(failure.cause.clone()),
            (Wish::Up(fence), _) if trouble.is_some() || plan.matches() => {
                let at_risk = if trouble.is_some() { plan.reservations.clone() } else { Vec::new() };
                Status::Fenced(fence.kind, fence.reason.to_string(), at_risk)
            }
            (Wish::Leave, _) if plan.matches() => Status::StillFenced,
            _ => self.comparison(Status::Unapproved),
        }
    }

    fn comparison(&self, differs: fn(String) -> Status) -> Status {
        if !self.plan.changes.is_empty() {
            differs(in_brief(&self.plan.changes))
        } else if !self.plan.problems.is_empty() {
            Status::Mistaken(in_brief(&self.plan.problems))
        } else if let Some(cause) = &self.plan.unfinished {
            Status::Unfinished(cause.clone())
        } else if self.member.watch.retired {
            Status::Retired
        } else {
            Status::InSync
        }
    }
}

fn in_brief(lines: &[impl ToString]) -> String {
    let first = lines.first().map(ToString::to_string).unwrap_or_default();
    if lines.len() > 1 { format!("{first} (and {} more; see `hwmuster plan`)", lines.len() - 1) } else { first }
}
