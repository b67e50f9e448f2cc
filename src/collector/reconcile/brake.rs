//! Limits how much of a hardware group is fenced for faults on our word alone. Pure.

use itertools::Itertools;

use super::ledger::Brake;
use crate::{
    collector::store::Member,
    drift::{Safety, Time, siblings},
    scheduler::{FenceKind, NodePlan},
};

/// Lets each newly faulty node pass, or holds it. Once one is held, its group stays braked until `apply`.
pub fn apply(members: &mut [Member], plans: &[NodePlan], safety: &Safety, now: Time) {
    let in_trouble = |member: &Member| {
        let watch = &member.watch;
        (!watch.faults.is_empty() || watch.flapping) && !watch.retired && member.ledger.described
    };
    for (member, plan) in members.iter_mut().zip(plans) {
        if !in_trouble(member) {
            member.ledger.brake = None;
        } else if matches!(plan.fence, Some(FenceKind::Fault | FenceKind::Flapping)) {
            member.ledger.brake = Some(Brake::Passed);
        }
    }
    let undecided = |member: &Member| in_trouble(member) && member.ledger.brake.is_none() && !member.watch.is_held(now);
    if !members.iter().any(undecided) {
        return;
    }
    let in_service = members.iter_mut().filter(|member| !member.watch.retired);
    for group in in_service.into_group_map_by(|member| siblings::group(&member.accepted.model)).into_values() {
        let limit = (group.len() * usize::from(safety.brake_percent) / 100).max(safety.brake_minimum);
        let count = |state| group.iter().filter(|member| member.ledger.brake == Some(state)).count();
        let room = if count(Brake::Holding) > 0 { 0 } else { limit.saturating_sub(count(Brake::Passed)) };
        for (place, member) in group.into_iter().filter(|member| undecided(member)).enumerate() {
            member.ledger.brake = Some(if place < room { Brake::Passed } else { Brake::Holding });
        }
    }
}
