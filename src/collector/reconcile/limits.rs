//! Bounds how many nodes we close: the brake for faults, and rollout slots for changes.
//!
//! Both count what the scheduler shows. A node that somebody else has closed fills neither, and gets a fence of ours
//! besides only while there is room to spare.

use std::collections::HashMap;

use itertools::Itertools;

use super::{
    state::{Brake, Latch, Rollout},
    survey::Case,
};
use crate::{
    drift::{Safety, Time, siblings},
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

    fn is_new_to_brake(&self) -> bool {
        self.is_in_trouble() && self.node.fencing.brake.is_none() && !self.plan.closed_by_others && !self.is_held()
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

/// Lets each newly faulty node pass, or holds it. Once one is held, its group stays braked until `apply`.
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
        }
    }
    for (group, mut cases) in involved.into_iter().into_group_map() {
        let size = sizes.get(&group).copied().unwrap_or(0);
        let limit = (size * usize::from(safety.brake_percent) / 100).max(safety.brake_minimum);
        let has_passed = |case: &Case| case.shows_fault_fence() || case.node.fencing.brake == Some(Brake::Passed);
        let mut fences = cases.iter().filter(|(case, _)| has_passed(case)).count();
        let mut closed = cases.iter().filter(|(case, _)| has_passed(case) && !case.plan.closed_by_others).count();
        let braked = cases.iter().any(|(case, _)| case.node.fencing.brake == Some(Brake::Holding));
        // Those that are switched off for repair must leave room for one that is booting.
        let may_open = |case: &Case| case.plan.opens_at_boot && now < case.node.last_seen.after(safety.stale_after);
        let mut opening = cases.iter().filter(|(case, _)| has_passed(case) && may_open(case)).count();
        cases.sort_by_key(|(case, _)| case.plan.closed_by_others);
        for (case, room) in cases {
            if has_passed(case) {
                room.for_fault = true;
            } else if case.is_new_to_brake() {
                room.for_fault = !braked && closed < limit;
                case.node.fencing.brake = Some(if room.for_fault { Brake::Passed } else { Brake::Holding });
                (closed, fences) = (closed + usize::from(room.for_fault), fences + usize::from(room.for_fault));
            } else if case.plan.closed_by_others
                && !braked
                && (fences < limit || (may_open(case) && closed + opening < limit))
            {
                (room.for_fault, fences, opening) = (true, fences + 1, opening + usize::from(may_open(case)));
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
