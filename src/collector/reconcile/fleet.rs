//! Derives the desired nodes from the store's records and the policy. Pure.

use std::{cell::LazyCell, collections::HashMap};

use itertools::Itertools;

use super::Status;
use crate::{
    collector::store::Member,
    drift::{Time, siblings},
    hardware::{NodeName, Text},
    policy::{Policy, Rule},
    scheduler::{Dealer, DesiredNode, Intent},
};

/// For each member: its desired node, and why its definition is left as it is, if it is.
pub fn desire(members: &[Member], rules: &[Rule], now: Time) -> (Vec<DesiredNode>, Vec<Option<Status>>) {
    let in_service = members.iter().filter(|member| !(member.watch.retired && member.ledger.out));
    let owners = LazyCell::new(|| gpu_owners(in_service));
    let mut dealer = Dealer::default();
    let desire = |member: &Member| {
        let watch = &member.watch;
        let kept = if watch.is_held(now) {
            Some(Status::Held)
        } else if watch.retired {
            None
        } else if !watch.admitted {
            Some(Status::NeverHealthy)
        } else if member.ledger.described {
            None
        } else {
            known_as(member, &owners).map(Status::KnownAs)
        };
        let intent = match kept {
            Some(_) => Intent::Keep,
            None if watch.retired => Intent::Retire,
            None => Intent::Define,
        };
        let policy = Policy::of(&watch.full_name, rules);
        (DesiredNode { intent, ..dealer.node(watch.name.clone(), &member.accepted, policy) }, kept)
    };
    members.iter().map(desire).unzip()
}

/// The first of the retired nodes most of whose GPUs now belong to a node in service, and that node.
pub fn first_succeeded<'a>(
    mut retired: impl Iterator<Item = &'a Member>,
    members: &[Member],
) -> Option<(&'a NodeName, NodeName)> {
    let owners = gpu_owners(members.iter().filter(|other| !other.watch.retired));
    retired.find_map(|member| Some((&member.watch.name, known_as(member, &owners)?)))
}

/// As far as their hardware can tell.
pub fn could_be_one_machine(a: &Member, b: &Member) -> bool {
    let share_a_gpu = uuids(a).any(|uuid| uuids(b).contains(uuid));
    let nameless = uuids(a).next().is_none() || uuids(b).next().is_none();
    share_a_gpu || (nameless && siblings::group(&a.accepted.model) == siblings::group(&b.accepted.model))
}

fn uuids(member: &Member) -> impl Iterator<Item = &Text> {
    member.accepted.identity.uuids.iter().flatten()
}

/// A GPU belongs to the node that the scheduler knows, or else to the one that reported first.
fn gpu_owners<'a>(in_service: impl Iterator<Item = &'a Member>) -> HashMap<&'a Text, &'a NodeName> {
    let weakest_first = in_service.sorted_by_key(|member| (!member.ledger.described, member.watch.first_seen)).rev();
    weakest_first.flat_map(|member| uuids(member).map(|uuid| (uuid, &member.watch.name))).collect()
}

/// The other name of a node most of whose GPUs are another's. One GPU moved over from a neighbour is not that.
fn known_as(member: &Member, owners: &HashMap<&Text, &NodeName>) -> Option<NodeName> {
    let others = uuids(member).filter_map(|uuid| owners.get(uuid)).filter(|owner| ***owner != member.watch.name);
    let (owner, _) = others.counts().into_iter().find(|(_, count)| count * 2 > member.accepted.model.gpus.len())?;
    Some((*owner).clone())
}
