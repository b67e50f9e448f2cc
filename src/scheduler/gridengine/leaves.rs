//! A host group for each leaf of the fabric: who has to join or leave one, and what must follow that. Pure.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use itertools::Itertools;

use super::{
    edit::Edit,
    habits::Habits,
    objects::{MOVING, is_leaf_group, leaf_group},
    plan::Planner,
    queues::Field,
    state::{State, words},
};
use crate::{
    hardware::NodeName,
    scheduler::{Change, ClusterChange, DesiredNode, Intent, Move, Presence, Topology, TopologyPlan, names::HostIndex},
};

#[derive(Default)]
pub struct Leaves {
    pub plan: TopologyPlan,
    /// The groups that nodes join and leave when they are defined.
    pub with_node: HashMap<NodeName, Edit>,
    /// The moves that wait for `apply`.
    pub waiting: BTreeMap<NodeName, Edit>,
    /// The groups that are to go, each with whether a retirement alone empties it.
    pub emptied: BTreeMap<String, bool>,
}

impl Leaves {
    pub fn of(planner: &Planner, fleet: &[DesiredNode], topology: &Topology) -> Self {
        let (state, mut leaves) = (planner.state, Self::default());
        if !topology.is_ours || topology.tree.leaves.is_empty() {
            return leaves;
        }
        let index = HostIndex::new(state.hosts.keys().map(String::as_str));
        let mut edits = Vec::new();
        for cabled in topology.cabled(fleet, |name| index.find(name)) {
            let (host, group) = (cabled.host.map(|name| &state.hosts[name]), BTreeSet::from([leaf_group(cabled.leaf)]));
            // `qconf` cannot change a host whose name no longer resolves, and a retired one may have no record left.
            let is_barred = host.is_some_and(|host| host.values.is_none() || (host.is_out() && cabled.node.is_none()));
            let now = host.iter().flat_map(|host| &host.groups).filter(|it| is_leaf_group(it)).cloned().collect();
            if group != now && !is_barred && !cabled.keeps_its_place() {
                let edit = Edit::of(cabled.host.unwrap_or(cabled.name.as_str()));
                edits.push((cabled, Edit { join: &group - &now, leave: &now - &group, ..edit }));
            }
        }
        let nodes = edits.iter().filter_map(|(cabled, _)| cabled.node);
        let plans = planner.work_with(nodes, &Habits::default()).plan.nodes;
        for (cabled, edit) in edits {
            let undefined = plans.get(cabled.name).filter(|plan| plan.presence != Presence::Described);
            if undefined.is_some_and(|plan| plan.refusal.is_some()) {
                continue;
            }
            let named =
                |it: &BTreeSet<String>| (!it.is_empty()).then(|| format!("host group {}", it.iter().join(" and ")));
            let (node, comes_with_node) = (cabled.schedulers_name(), undefined.is_some());
            leaves.plan.moves.push(Move { node, from: named(&edit.leave), to: named(&edit.join), comes_with_node });
            if comes_with_node {
                leaves.with_node.insert(cabled.name.clone(), edit);
            } else {
                leaves.waiting.insert(cabled.name.clone(), edit);
            }
        }
        let retiring = fleet.iter().filter(|node| node.intent == Intent::Retire);
        leaves.remove_emptied(&retiring.filter_map(|node| index.find(&node.name).ok()?).collect(), state);
        if state.groups.contains(MOVING) {
            let text = "the queues and quotas that use the leaves' host groups catch up with an earlier move";
            leaves.plan.changes.push(ClusterChange { change: Change::Alter(text.into()), prerequisite: false });
        }
        leaves
    }

    /// A retired host leaves its group as it leaves all of ours, by its own plan.
    fn remove_emptied(&mut self, retiring: &HashSet<&str>, state: &State) {
        let edits = || self.with_node.values().chain(self.waiting.values());
        let leaving: HashSet<_> = edits().flat_map(|it| it.leave.iter().map(move |group| (group, &it.host))).collect();
        let joined: HashSet<_> = edits().flat_map(|edit| &edit.join).collect();
        let members = state.hosts.iter().flat_map(|(name, host)| host.groups.iter().map(move |group| (group, name)));
        let members = members.into_group_map();
        let emptied = state.groups.iter().filter(|it| is_leaf_group(it) && !joined.contains(it)).filter_map(|group| {
            let hosts = members.get(group).map_or(&[][..], Vec::as_slice);
            let retires = |host: &&String| retiring.contains(host.as_str());
            let goes = hosts.iter().all(|host| retires(host) || leaving.contains(&(group, *host)));
            (goes && !state.refers_to(group)).then(|| (group.clone(), !hosts.is_empty() && hosts.iter().all(retires)))
        });
        self.emptied = emptied.collect();
        self.plan.changes.extend(self.emptied.iter().map(|(group, &prerequisite)| ClusterChange {
            change: Change::Remove(format!("host group {group}")),
            prerequisite,
        }));
    }
}

/// Clauses that write the site's queues and quotas again as they are, where they use a group that `moves` change.
/// [`super::queues::refresh`] and [`super::fence::recount`] say why. One clause does for a whole queue or set.
pub fn refresh(moves: &[&Edit], state: &State) -> Vec<Vec<String>> {
    let moved = moves.iter().flat_map(|it| it.join.iter().chain(&it.leave));
    // Nobody knows which groups a write had changed when it was cut off.
    let unknown = state.groups.iter().filter(|group| is_leaf_group(group) && state.groups.contains(MOVING));
    let (mut open, mut changed) = (moved.chain(unknown).collect_vec(), HashSet::new());
    // A group of the site's changes with each that it lists.
    while let Some(group) = open.pop() {
        if changed.insert(group.as_str()) {
            open.extend(state.site_groups.iter().filter(|(_, members)| members.contains(group)).map(|it| it.0));
        }
    }
    let is_stale = |word: &str| changed.contains(word);
    let queues = state.queues.iter().filter_map(|(name, queue)| {
        queue.keys().find_map(|key| {
            let (group, value) = Field::of(queue, key).overrides.into_iter().find(|(hosts, _)| is_stale(hosts))?;
            Some(["-rattr", "queue", key, value, &format!("{name}@{group}")].map(String::from).to_vec())
        })
    });
    let quotas = state.quotas.iter().filter(|(_, rules)| rules.iter().flat_map(|it| words(it)).any(is_stale));
    let quotas = quotas.filter_map(|(name, rules)| {
        let (_, limit) = rules.first()?.rsplit_once("to ")?;
        Some(["-mattr", "resource_quota", "limit", limit, &format!("{name}/1")].map(String::from).to_vec())
    });
    queues.chain(quotas).collect()
}
