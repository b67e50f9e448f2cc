//! Derives the desired nodes from the store's records and the policy.

use std::{cell::LazyCell, collections::HashMap, iter::successors};

use itertools::Itertools;

use super::state::{NodeState, Progress, Tenure};
use crate::{
    collector::config::Config,
    drift::{Service, Time, siblings},
    hardware::{NodeName, Text},
    policy::Policy,
    scheduler::{Dealer, DesiredNode, Intent, Mode},
};

/// For each node: what it should be, and why its definition is left as it is, if it is.
pub fn desire<'a>(
    nodes: impl Iterator<Item = &'a NodeState> + Clone,
    config: &Config,
    now: Time,
) -> Vec<(DesiredNode, Option<Progress>)> {
    let present = nodes.clone().filter(|node| !node.is_gone());
    let owners = LazyCell::new(|| gpu_owners(present.clone().filter(|node| node.ledger.tenure != Tenure::Dropped)));
    let present = LazyCell::new(|| present.clone().map(|node| (&node.watch.name, node.watch.is_retired())).collect());
    let is_leaving = |name: &NodeName| HashMap::<_, _>::get(&present, name).copied();
    let (mut dealer, earlier_names) = (Dealer::default(), earlier_names(nodes.clone()));
    // Fence mode defines no name, so none has to wait for another.
    let may_define = config.mode != Mode::Fence;
    let desire = |node: &NodeState| {
        let watch = &node.watch;
        // One that is back in service is another machine's name now.
        let predecessor = watch.predecessor.clone().filter(|name| may_define && is_leaving(name) != Some(false));
        let awaited = predecessor.clone().filter(|name| is_leaving(name).is_some());
        // A name that was still being written when it was given up is nobody's predecessor, and may have jobs.
        let is_arriving = may_define && (node.ledger.tenure == Tenure::New || watch.service == Service::Recalled);
        let awaited = awaited.or_else(|| earlier_names.get(&watch.name).filter(|_| is_arriving).map(|&it| it.clone()));
        let owned =
            |owner| if is_leaving(&owner) == Some(true) { Progress::Succeeds(owner) } else { Progress::KnownAs(owner) };
        let kept = match node.ledger.tenure {
            _ if watch.is_held(now) => Some(Progress::Held),
            _ if watch.is_retired() => None,
            _ if !watch.admitted => Some(Progress::NeverHealthy),
            _ if awaited.is_some() => awaited.map(Progress::Succeeds),
            Tenure::New if may_define => known_as(node, &owners).map(owned),
            Tenure::Dropped => Some(Progress::Dropped),
            Tenure::New | Tenure::Described | Tenure::Removed => None,
        };
        let intent = match kept {
            Some(_) => Intent::Keep,
            None if watch.is_retired() => Intent::Retire,
            None => Intent::Define,
        };
        let policy = Policy::of(&watch.full_name, &config.policy);
        (DesiredNode { intent, predecessor, ..dealer.node(watch.name.clone(), &node.accepted, policy) }, kept)
    };
    nodes.map(desire).collect()
}

/// For the latest name of a machine, an earlier one that has yet to leave the scheduler.
fn earlier_names<'a>(nodes: impl Iterator<Item = &'a NodeState> + Clone) -> HashMap<&'a NodeName, &'a NodeName> {
    let renamed = nodes.filter(|node| node.watch.is_retired());
    let next: HashMap<_, _> =
        renamed.clone().filter_map(|node| Some((&node.watch.name, node.watch.successor.as_ref()?))).collect();
    let latest = |name| successors(next.get(name), |name| next.get(*name)).take(next.len()).last().copied();
    let present = renamed.filter(|node| !node.is_gone()).map(|node| &node.watch.name);
    present.filter_map(|name| Some((latest(name)?, name))).collect()
}

/// The first of the retired nodes most of whose GPUs now belong to a node in service, and that node.
pub fn first_succeeded<'a>(
    mut retired: impl Iterator<Item = &'a NodeState>,
    nodes: &[NodeState],
) -> Option<(&'a NodeName, NodeName)> {
    let owners = gpu_owners(nodes.iter().filter(|other| !other.watch.is_retired()));
    retired.find_map(|node| Some((&node.watch.name, known_as(node, &owners)?)))
}

/// As far as their hardware can tell.
pub fn could_be_one_machine(a: &NodeState, b: &NodeState) -> bool {
    let share_a_gpu = uuids(a).any(|uuid| uuids(b).contains(uuid));
    let nameless = uuids(a).next().is_none() || uuids(b).next().is_none();
    share_a_gpu || (nameless && siblings::group(&a.accepted.model) == siblings::group(&b.accepted.model))
}

fn uuids(node: &NodeState) -> impl Iterator<Item = &Text> {
    node.accepted.identity.uuids.iter().flatten()
}

/// A GPU belongs to the node that the scheduler knows, or else to the one that reported first.
fn gpu_owners<'a>(in_service: impl Iterator<Item = &'a NodeState>) -> HashMap<&'a Text, &'a NodeName> {
    let weakest_first =
        in_service.sorted_by_key(|node| (node.ledger.tenure == Tenure::New, node.watch.first_seen)).rev();
    weakest_first.flat_map(|node| uuids(node).map(|uuid| (uuid, &node.watch.name))).collect()
}

/// The other name of a node most of whose GPUs are another's. One GPU moved over from a neighbour is not that.
fn known_as(node: &NodeState, owners: &HashMap<&Text, &NodeName>) -> Option<NodeName> {
    let others = uuids(node).filter_map(|uuid| owners.get(uuid)).filter(|owner| ***owner != node.watch.name);
    let (owner, _) = others.counts().into_iter().find(|(_, count)| count * 2 > node.accepted.model.gpus.len())?;
    Some((*owner).clone())
}
