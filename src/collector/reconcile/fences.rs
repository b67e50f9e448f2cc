//! The fence lane's decisions: which fence each node should have. Only this lane closes and opens nodes.

use std::collections::HashMap;

use itertools::Itertools;

use super::{
    limits::{self, GroupSizes, Room},
    state::{BadLink, Brake, Cause, Closure, Fencing, Latch, Rollout, Tenure},
    status::UNTIL_RELEASE,
    survey::{Case, Goal, Survey},
};
use crate::{
    collector::{Entry, config::Config},
    drift::{Event, EventKind, Health, IN_A_ROW},
    hardware::NodeName,
    scheduler::{Fence, FenceKind, Kind, Presence, Scheduler},
};

/// What the lane knows besides the survey.
#[derive(Default)]
pub struct Context {
    pub sizes: GroupSizes,
    /// The reports that this process has taken in itself. The store's word is not enough to lift a fence, since the
    /// store may be a backup from before the fault.
    pub heard: HashMap<NodeName, u32>,
    /// The orders of this round, each with what the scheduler said against it. None is given twice.
    pub tried: HashMap<NodeName, Vec<(Goal, Option<String>)>>,
}

/// Sets each node's goal and record, and gives the nodes whose fence is to be changed now, the most urgent first.
pub fn decide(
    survey: &mut Survey,
    scheduler: &dyn Scheduler,
    kind: Kind,
    config: &Config,
    context: &Context,
) -> Vec<usize> {
    let (cases, now) = (&mut survey.cases, survey.now);
    let before = cases.iter().map(|case| (case.node.fencing.clone(), case.status(now))).collect_vec();
    let heard = |case: &Case| context.heard.get(&case.desired.name).copied().unwrap_or(0);

    let mut rooms = vec![Room::default(); cases.len()];
    for case in cases.iter_mut().filter(|case| !case.is_held()) {
        case.follow_latch(heard(case));
        case.follow_bad_link();
        case.follow_inherited_fault(heard(case));
        case.follow_repair();
    }
    limits::brake(cases, &mut rooms, scheduler, &context.sizes, &config.safety, now);
    let lasting = cases.iter().zip(&rooms).map(|(case, room)| case.lasting_goal(*room, heard(case), scheduler));
    let lasting = lasting.collect_vec();
    let want = cases.iter().zip(&lasting).map(|(case, goal)| case.rollout().filter(|_| goal.is_none())).collect_vec();
    limits::grant_slots(cases, &mut rooms, &want, scheduler, &config.safety);

    let mut orders = Vec::new();
    for (index, (case, room, lasting, (old, status))) in
        itertools::izip!(cases.iter_mut(), rooms, lasting, before).enumerate()
    {
        let keeps = lasting.is_none() && !room.for_change && case.keeps_fence(heard(case));
        case.goal = case.marked(lasting.unwrap_or_else(|| case.passing_goal(room, keeps)));
        let differs = case.fence_differs(scheduler);
        let tried = context.tried.get(&case.desired.name).into_iter().flatten().find(|(goal, _)| *goal == case.goal);
        let closure = match (tried, &old.closure) {
            _ if !differs => case.closure(),
            (Some((_, cause)), _) => {
                let cause = cause.as_deref().unwrap_or("it is not there when read back");
                let verb = if case.goal == Goal::Open { "lift" } else { "set" };
                Closure::Failed(format!("cannot {verb} its fence in {kind}: {cause}"))
            }
            (None, Closure::Failed(_)) => old.closure.clone(),
            (None, _) => Closure::Ordered,
        };
        orders.extend((differs && tried.is_none()).then_some(index));
        case.record(closure, differs, heard(case));

        let change = case.confirmed_change(&old, differs, kind);
        let after = case.status(now);
        let news = after.news(&status).filter(|_| !after.is_fine());
        // What the definition lane found is not news again because a fence has gone.
        let news = news.filter(|_| !matches!(case.node.fencing.closure, Closure::Open | Closure::Ordered));
        let events = change.into_iter().chain(news);
        survey.entries.extend(events.map(|event| Entry::new(now, Some(&case.desired.name), event)));
        case.rest();
    }
    let rank = |case: &Case| (!case.is_open_and_in_trouble(), !case.is_in_trouble(), case.goal == Goal::Open);
    orders.sort_by_key(|&index| rank(&cases[index]));
    orders
}

/// In a mode that may not fence, the record only mirrors what the definition lane saw.
pub fn abstain(survey: &mut Survey) {
    for case in &mut survey.cases {
        let (revision, shown) = (case.node.watch.revision, case.node.ledger.fence);
        let Fencing { own, latch, bad_link, repair, .. } = std::mem::take(&mut case.node.fencing);
        let repair = repair.filter(|_| shown.is_some());
        case.node.fencing = Fencing { revision, shown, own, latch, bad_link, repair, ..Fencing::default() };
        case.rest();
    }
}

impl Case {
    pub fn is_open_and_in_trouble(&self) -> bool {
        self.is_in_trouble() && self.plan.fence.is_none()
    }

    /// The fence that a write starts the node, or new parts of it, with.
    pub fn starting_fence(&self) -> Option<Fence> {
        let (watch, released) =
            (&self.node.watch, matches!(self.node.fencing.latch, Some(Latch::Released | Latch::BurnInPassed)));
        match self.plan.fence {
            _ if watch.is_retired() => Some(Fence::retired()),
            _ if watch.awaits_burn_in || (self.starts_burn_in() && !released) => {
                Some(Fence::of_node(FenceKind::BurnIn, UNTIL_RELEASE))
            }
            shown => shown.map(kept_whole),
        }
    }

    /// It calls for a fence, and the scheduler may take it in at any moment.
    pub fn is_arriving(&self) -> bool {
        self.node.fencing.closure == Closure::Absent && self.node.ledger.writing.is_some()
    }

    pub(super) fn starts_burn_in(&self) -> bool {
        self.desired.policy.burn_in && self.is_new()
    }

    fn is_new(&self) -> bool {
        self.node.ledger.tenure == Tenure::New || self.node.ledger.writing == Some(Cause::New)
    }

    fn follow_latch(&mut self, heard: u32) {
        let watch = &self.node.watch;
        let shown = match self.plan.fence {
            Some(FenceKind::BurnIn) => Some(Latch::BurnIn),
            Some(FenceKind::Flapping) if !watch.flapping => Some(Latch::Flapping),
            _ => None,
        };
        // A `release` in a backup was not meant for a fault that came after it.
        let is_unseen = self.plan.fence == Some(FenceKind::Fault) && self.node.fencing.shown != self.plan.fence;
        let replaced = shown.is_none() && (watch.is_faulty_or_flapping() || (is_unseen && heard == 0));
        // A burn-in must not take the place of a fence that its end may not lift.
        let is_flapping = match self.node.fencing.latch {
            Some(Latch::Flapping) => true,
            latch => self.plan.fence == Some(FenceKind::Flapping) && (watch.flapping || latch != Some(Latch::Released)),
        };
        self.node.fencing.latch = match self.node.fencing.latch {
            _ if watch.awaits_burn_in && !is_flapping => Some(Latch::BurnIn),
            passed @ Some(Latch::BurnInPassed) if self.is_new() || shown == Some(Latch::BurnIn) => passed,
            Some(Latch::BurnInPassed) => shown,
            Some(Latch::Released) if !self.is_new() && (self.plan.fence.is_none() || replaced) => None,
            released @ Some(Latch::Released) => released,
            _ if self.is_new() => self.starts_burn_in().then_some(Latch::BurnIn),
            // This is how a latch survives the loss of the store.
            latch => latch.or(shown),
        };
    }

    fn follow_bad_link(&mut self) {
        let (plan, fencing) = (&self.plan, &self.node.fencing);
        self.node.fencing.bad_link = match fencing.bad_link {
            kept @ Some(BadLink::Inherited) if plan.fence.is_some() || fencing.inherited_fault => kept,
            _ if self.node.watch.has_bad_link() => Some(BadLink::Known),
            _ if !plan.shows_bad_link => None,
            None if fencing.latch != Some(Latch::Released) => Some(BadLink::Inherited),
            _ => Some(BadLink::Known),
        };
    }

    fn inherits_bad_link(&self) -> bool {
        self.node.fencing.bad_link == Some(BadLink::Inherited)
    }

    /// A retirement's text is fixed, and `accept` ends it.
    fn marked(&self, goal: Goal) -> Goal {
        let has_bad_link = self.node.watch.has_bad_link() || self.inherits_bad_link();
        match goal {
            Goal::Close(fence) if has_bad_link && fence.kind != FenceKind::Retired => Goal::Close(fence.for_bad_link()),
            other => other,
        }
    }

    /// Whether all that the scheduler's fault fence may stand for is in the reports that the store has.
    fn knows_faults(&self, heard: u32) -> bool {
        // To a new store, a node whose dead GPU has left the bus looks healthy. It then differs from the scheduler.
        let inherited = self.node.fencing.own != Some(FenceKind::Fault);
        let is_whole = if self.only_fences { !self.plan.surplus_gpus } else { self.plan.matches() };
        let is_heard = if inherited { heard >= IN_A_ROW && self.node.watch.admitted && is_whole } else { heard > 0 };
        is_heard && !self.inherits_bad_link()
    }

    fn fault_may_last(&self, heard: u32) -> bool {
        let is_over = self.node.watch.health() == Health::Healthy && self.knows_faults(heard);
        !is_over && self.node.fencing.latch != Some(Latch::Released)
    }

    fn follow_inherited_fault(&mut self, heard: u32) {
        let (plan, fencing) = (&self.plan, &self.node.fencing);
        // A burn-in's fence is about to replace one on a single GPU too.
        let is_whole = plan.closed || fencing.latch == Some(Latch::BurnIn);
        let is_inherited = plan.fence == Some(FenceKind::Fault) && fencing.own != plan.fence;
        let is_shown = is_whole && (is_inherited || self.inherits_bad_link());
        let is_ours_to_keep = !plan.closed_by_others && !self.node.watch.is_retired();
        self.node.fencing.inherited_fault =
            (is_shown || fencing.inherited_fault) && is_ours_to_keep && self.fault_may_last(heard);
    }

    /// The goal, if an order or the node's health decides it whatever becomes of the definition.
    fn lasting_goal(&self, room: Room, heard: u32, scheduler: &dyn Scheduler) -> Option<Goal> {
        let (watch, plan) = (&self.node.watch, &self.plan);
        let latched = |kind| Goal::Close(Fence::of_node(kind, watch.trouble().unwrap_or(UNTIL_RELEASE.into())));
        let in_trouble = room.for_fault && self.is_in_trouble();
        match self.node.fencing.latch {
            _ if self.is_held() => return Some(Goal::Keep),
            _ if watch.is_retired() => return Some(Goal::Close(Fence::retired())),
            Some(Latch::BurnIn) => return Some(latched(FenceKind::BurnIn)),
            Some(Latch::Flapping) => return Some(latched(FenceKind::Flapping)),
            _ if in_trouble && watch.flapping => return Some(latched(FenceKind::Flapping)),
            _ => {}
        }
        let Some(reason) = watch.trouble().filter(|_| in_trouble) else {
            let is_shown = plan.fence == Some(FenceKind::Fault);
            if self.node.fencing.inherited_fault && !(is_shown && plan.closed) {
                return Some(Goal::Close(Fence::of_node(FenceKind::Fault, "put back until the node proves healthy")));
            }
            let kept = (is_shown && self.fault_may_last(heard)).then(|| self.kept_goal());
            return kept.or(self.repair_fence().map(Goal::Close));
        };
        // One GPU can be fenced alone only where the scheduler ties the right cores and device to it.
        let alone =
            watch.admitted && plan.matches() && self.rollout().is_none() && !self.desired.policy.fence_whole_node;
        let gpus = watch.faults.iter().map(|fault| fault.gpu).unique().collect::<Option<Vec<_>>>().filter(|_| alone);
        let mut fence = Fence { kind: FenceKind::Fault, reason: reason.into(), gpus: gpus.unwrap_or_default() };
        let may_narrow = plan.fence != Some(FenceKind::Fault) || self.knows_faults(heard);
        if !may_narrow && scheduler.fence_differs(&self.desired, Some(&fence)) {
            fence.gpus.clear();
        }
        Some(Goal::Close(fence))
    }

    /// Whether a fence that has no lasting goal and no rollout slot must stay all the same.
    fn keeps_fence(&self, heard: u32) -> bool {
        let (plan, fencing) = (&self.plan, &self.node.fencing);
        let inherited = fencing.own != plan.fence && fencing.latch != Some(Latch::Released);
        match plan.fence {
            None => false,
            _ if self.is_in_trouble() || self.rollout().is_some() || plan.unfinished.is_some() => true,
            Some(FenceKind::Change) => inherited && (heard == 0 || self.is_behind()),
            Some(FenceKind::Retired) if self.only_fences => self.kept.is_some() || plan.presence == Presence::Retired,
            Some(FenceKind::Retired) => self.kept.is_some() || self.is_behind() || plan.needs_changes(),
            Some(_) => false,
        }
    }

    fn passing_goal(&self, room: Room, keeps: bool) -> Goal {
        let reason = match self.rollout() {
            _ if keeps => return self.kept_goal(),
            _ if !room.for_change => return Goal::Open,
            // It is the trace that keeps a node retired if the store is lost before it is back.
            _ if self.plan.fence == Some(FenceKind::Retired) => return self.kept_goal(),
            _ if self.node.watch.contested => "two boots disagree about its GPUs",
            Some(Rollout::Hardware) => "its hardware changed: see hwmuster plan",
            _ => "its definition is being changed",
        };
        Goal::Close(Fence::of_node(FenceKind::Change, reason))
    }

    /// The fence that is there may cover one GPU only, which is not enough while the definition is in doubt.
    fn kept_goal(&self) -> Goal {
        let widens = !self.plan.closed && (self.rollout().is_some() || self.is_in_trouble());
        self.plan.fence.filter(|_| widens).map_or(Goal::Keep, |kind| Goal::Close(kept_whole(kind)))
    }

    /// Where the node stands while the scheduler shows its goal.
    fn closure(&self) -> Closure {
        let (plan, wanted) = (&self.plan, self.rollout());
        match (&self.goal, plan.fence) {
            _ if self.is_held() => {
                if plan.closed && plan.fence.is_some() {
                    Closure::Closed
                } else {
                    Closure::Open
                }
            }
            (Goal::Close(_), Some(_)) => Closure::Closed,
            (Goal::Keep, Some(_)) => Closure::Kept,
            _ if plan.closed_by_others && (self.goal != Goal::Open || wanted.is_some() || self.is_in_trouble()) => {
                let is_unfit = self.is_in_trouble() || wanted == Some(Rollout::Hardware);
                if plan.opens_at_boot && is_unfit { Closure::UntilBoot } else { Closure::ByOthers }
            }
            (Goal::Close(_), None) => Closure::Absent,
            _ if self.node.fencing.brake == Some(Brake::Holding) => Closure::Braked,
            _ if wanted == Some(Rollout::Hardware) || (wanted.is_some() && plan.unfinished.is_some()) => {
                Closure::Exposed
            }
            _ if wanted.is_some() => Closure::Queued,
            _ => Closure::Open,
        }
    }

    fn record(&mut self, closure: Closure, differs: bool, heard: u32) {
        let (watch, plan, old) = (&self.node.watch, &self.plan, &self.node.fencing);
        let own = match self.goal.fence().map(|fence| fence.kind) {
            Some(FenceKind::Fault) if plan.fence == Some(FenceKind::Fault) => {
                let is_ours = watch.admitted && self.is_in_trouble() && !differs && old.closure != Closure::Ordered;
                (self.knows_faults(heard) || (is_ours && old.shown.is_none())).then_some(FenceKind::Fault).or(old.own)
            }
            // Of a node that was never healthy we do not know what is missing.
            Some(FenceKind::Fault) if !watch.admitted || old.inherited_fault => None,
            None => old.own.filter(|_| plan.fence.is_some()),
            kind => kind,
        };
        let revision = if closure == Closure::Ordered { old.revision } else { watch.revision };
        let at_risk = if watch.health() == Health::Faulty { plan.reservations.clone() } else { Vec::new() };
        let is_closed = plan.closed && (plan.fence.is_some() || self.is_in_trouble());
        self.node.fencing = Fencing { revision, closure, shown: plan.fence, is_closed, own, at_risk, ..old.clone() };
    }

    /// The line for an order that has been read back, be it in a later life of the collector.
    fn confirmed_change(&self, old: &Fencing, differs: bool, scheduler: Kind) -> Option<Event> {
        let (ordered, shown) = (matches!(old.closure, Closure::Ordered | Closure::Failed(_)), self.plan.fence);
        let wanted = self.goal.fence().filter(|fence| Some(fence.kind) == shown);
        let moved = old.shown != shown && (ordered || (wanted.is_some() && !differs && self.node.fencing.own == shown));
        match shown {
            Some(_) if self.node.fencing.has_failed() => None,
            Some(kind) if moved || (ordered && !differs && wanted.is_some()) => {
                let reason = wanted.map(|fence| format!(": {}", fence.reason)).unwrap_or_default();
                Some(EventKind::Fenced.with(format!("fenced in {scheduler} ({kind}){reason}")))
            }
            None if moved && !self.plan.closed_by_others => {
                Some(EventKind::Unfenced.with(format!("unfenced in {scheduler}")))
            }
            _ => None,
        }
    }

    /// Forgets a node that needs no more looking at.
    fn rest(&mut self) {
        let (node, fencing) = (&self.node, &self.node.fencing);
        let done = match fencing.closure {
            Closure::Open => fencing.latch.is_none() && !fencing.keeps_out(),
            Closure::Closed | Closure::ByOthers | Closure::Absent => node.watch.is_retired(),
            _ => false,
        };
        if done && !self.calls_for_fence_lane {
            self.node.fencing = Fencing::default();
        }
    }
}

fn kept_whole(kind: FenceKind) -> Fence {
    Fence::of_node(kind, "kept from before while its definition is changed")
}
