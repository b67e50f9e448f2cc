//! Bounds how many nodes we close: the brake for faults, and rollout slots for changes.
//!
//! Both count what the scheduler shows. A node that somebody else has closed fills neither, and gets a fence of ours
//! besides only while there is room to spare.

use std::collections::HashMap;

use itertools::Itertools;

use super::{
    state::{Brake, Fencing, Latch, Rollout},
    survey::Case,
};
use crate::{
    drift::{Safety, Time, siblings},
    health::Cause,
    scheduler::{Fence, FenceKind, Scheduler},
};

/// How many nodes in service each [`siblings::group`] has.
pub type GroupSizes = HashMap<siblings::Group, usize>;

/// Whether a node may be closed for the reason that it has.
#[derive(Clone, Copy, Default)]
pub(super) struct Room {
    pub for_fault: bool,
    pub for_change: bool,
}

impl Case {
    /// It would be closed for its faults, and is not closed for good or for its burn-in anyway.
    pub fn is_in_trouble(&self) -> bool {
        let watch = &self.node.watch;
        let exempt = watch.is_retired() || self.node.fencing.latch == Some(Latch::BurnIn);
        watch.is_faulty_or_flapping() && !exempt
    }

    /// The brake may decide on it. This goes by no record, since a round revises those before it asks for a size.
    pub fn needs_group_size(&self) -> bool {
        self.node.watch.is_faulty_or_flapping() && !self.node.watch.is_retired() && !self.shows_fault_fence()
    }

    /// It is undecided, or held only for other causes than one that it has now.
    fn is_new_to_brake(&self) -> bool {
        let Fencing { brake, causes: held, .. } = &self.node.fencing;
        let has_new_cause = !held.is_empty() && self.causes().iter().any(|cause| !held.contains(cause));
        let is_undecided = brake.is_none() || (*brake == Some(Brake::Holding) && has_new_cause);
        self.is_in_trouble() && is_undecided && !self.plan.closed_by_others && !self.is_held()
    }

    /// Between the faults of a node that flaps there is none to go by.
    fn causes(&self) -> Vec<Cause> {
        let (present, recorded) = (self.node.watch.causes(), &self.node.fencing.causes);
        [present, recorded.clone()].into_iter().find(|causes| !causes.is_empty()).unwrap_or(vec![Cause::Gpu])
    }

    /// What its fence counts for: the cause that it passed for while that lasts, and all if none is known.
    fn counted_causes(&self) -> Vec<Cause> {
        let (present, recorded) = (self.node.watch.causes(), &self.node.fencing.causes);
        let cause = recorded.iter().find(|it| present.contains(it)).or(present.first()).or(recorded.first());
        cause.map_or(Cause::ALL.into(), |cause| vec![*cause])
    }

    /// A fence would close nothing, so there is nothing to bound.
    fn is_absent(&self, scheduler: &dyn Scheduler) -> bool {
        let any = Fence::of_node(FenceKind::Fault, "");
        !self.plan.closed_by_others && !scheduler.fence_differs(&self.desired, Some(&any))
    }

    fn shows_fault_fence(&self) -> bool {
        matches!(self.plan.fence, Some(FenceKind::Fault | FenceKind::Flapping))
    }

    /// The roll-out for which it is to be closed.
    pub(super) fn rollout(&self) -> Option<Rollout> {
        if self.outdated || self.node.watch.contested { Some(Rollout::Hardware) } else { self.node.ledger.requested() }
    }
}

/// How much of one cause's room in a group is taken.
#[derive(Clone, Copy, Default)]
struct Count {
    fences: usize,
    /// The fences that alone keep their node closed.
    closed: usize,
    /// Those on nodes that others have closed, and that may be booting.
    opening: usize,
    is_braked: bool,
}

/// Lets each newly faulty node pass, or holds it. Once one is held, its group stays braked for that cause until `apply`.
pub(super) fn brake(
    cases: &mut [Case],
    rooms: &mut [Room],
    scheduler: &dyn Scheduler,
    sizes: &GroupSizes,
    safety: &Safety,
    now: Time,
) {
    let mut involved = Vec::new();
    for (case, room) in cases.iter_mut().zip(rooms) {
        let in_trouble = case.is_in_trouble();
        room.for_fault = in_trouble && case.is_absent(scheduler);
        case.node.fencing.brake = match case.node.fencing.brake {
            _ if !in_trouble || room.for_fault || case.plan.closed_by_others => None,
            _ if case.shows_fault_fence() => Some(Brake::Passed),
            // It is closed for something else, so it brakes nobody, and passes once there is room.
            Some(Brake::Holding) if case.plan.fence.is_some() => None,
            decided => decided,
        };
        if (in_trouble && !room.for_fault) || case.shows_fault_fence() {
            involved.push((siblings::group(&case.node.accepted.model), (case, room)));
        } else {
            case.node.fencing.causes.clear();
        }
    }
    for (group, mut cases) in involved.into_iter().into_group_map() {
        let limit = safety.brake_limit(sizes.get(&group).copied().unwrap_or(0));
        let has_passed = |case: &Case| case.shows_fault_fence() || case.node.fencing.brake == Some(Brake::Passed);
        // Those that are switched off for repair must leave room for one that is booting.
        let may_open = |case: &Case| case.plan.opens_at_boot && now < case.node.last_seen.after(safety.stale_after);
        let mut counts = [Count::default(); Cause::ALL.len()];
        let add = |count: &mut Count, case: &Case| {
            count.fences += 1;
            count.closed += usize::from(!case.plan.closed_by_others);
            count.opening += usize::from(may_open(case));
        };
        for (case, _) in &mut cases {
            if has_passed(case) {
                let causes = case.counted_causes();
                causes.iter().for_each(|&cause| add(&mut counts[cause as usize], case));
                case.node.fencing.causes = if causes.len() == 1 { causes } else { Vec::new() };
            } else if case.node.fencing.brake == Some(Brake::Holding) {
                let held = &case.node.fencing.causes;
                let causes = if case.is_new_to_brake() { held.clone() } else { case.causes() };
                let lasting = causes.iter().filter(|cause| case.causes().contains(cause));
                lasting.for_each(|&cause| counts[cause as usize].is_braked = true);
                case.node.fencing.causes = causes;
            }
        }
        cases.sort_by_key(|(case, _)| case.plan.closed_by_others);
        for (case, room) in cases {
            let is_new = case.is_new_to_brake();
            room.for_fault = has_passed(case);
            if room.for_fault || !(is_new || case.plan.closed_by_others) {
                continue;
            }
            let has_room = |cause: &Cause| match counts[*cause as usize] {
                Count { is_braked: true, .. } => false,
                Count { closed, .. } if is_new => closed < limit,
                Count { fences, closed, opening, .. } => fences < limit || (may_open(case) && closed + opening < limit),
            };
            let cause = case.causes().into_iter().find(has_room);
            cause.into_iter().for_each(|cause| add(&mut counts[cause as usize], case));
            room.for_fault = cause.is_some();
            case.node.fencing.causes = cause.map_or_else(|| case.causes(), |cause| vec![cause]);
            if is_new {
                case.node.fencing.brake = Some(if room.for_fault { Brake::Passed } else { Brake::Holding });
            }
        }
    }
}

/// Gives the free rollout slots to the nodes that `want` one. A slot is free again once its fence is seen to be gone.
pub(super) fn grant_slots(
    cases: &mut [Case],
    rooms: &mut [Room],
    want: &[Option<Rollout>],
    scheduler: &dyn Scheduler,
    safety: &Safety,
) {
    // By roll-out: all fences, and those that alone keep their node closed. An inherited one may be any roll-out's.
    let mut taken = HashMap::<Option<Rollout>, [usize; 2]>::new();
    let is_shown = |case: &Case| case.plan.fence == Some(FenceKind::Change);
    for (case, want) in cases.iter_mut().zip(want).filter(|(case, _)| is_shown(case)) {
        case.node.fencing.slot = case.node.fencing.slot.or(*want);
        let [all, alone] = taken.entry(case.node.fencing.slot).or_default();
        (*all, *alone) = (*all + 1, *alone + usize::from(!case.plan.closed_by_others));
    }
    let inherited = taken.get(&None).copied().unwrap_or_default();
    // A fence that has been ordered or erased comes first.
    let turn = |case: &Case| (case.plan.closed_by_others, case.node.fencing.slot.is_none());
    for (case, room, &want) in itertools::izip!(cases, rooms, want).sorted_by_key(|(case, ..)| turn(case)) {
        // A node that is back from retirement stays behind that fence, and needs no slot either.
        if want.is_some() && (case.plan.fence == Some(FenceKind::Retired) || case.is_absent(scheduler)) {
            (case.node.fencing.slot, room.for_change) = (None, true);
            continue;
        } else if !is_shown(case) {
            let (counts, which) = (taken.entry(want).or_default(), usize::from(!case.plan.closed_by_others));
            case.node.fencing.slot = want.filter(|_| counts[which] + inherited[which] < safety.rolling_nodes.get());
            *counts = counts.map(|count| count + usize::from(case.node.fencing.slot.is_some()));
        }
        room.for_change = want.is_some() && case.node.fencing.slot.is_some();
    }
}
