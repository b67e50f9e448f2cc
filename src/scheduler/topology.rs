//! Which nodes are close: what a backend is told of that, and how its scheduler differs.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Change, ClusterChange, DesiredNode, Intent, Outcome, names::HostIndex};
use crate::{
    fabric::{SwitchName, Tree},
    hardware::{Hostlist, NodeName},
};

#[derive(Clone, Debug, Default)]
pub struct Topology {
    /// Empty until a dump has been taken. It may have hosts that have never reported, or that the scheduler lacks.
    /// Where it lacks a node, nothing is known, and the node keeps the place that it has.
    pub tree: Tree,
    /// `write` under `[fabric]`. Without it, a backend only compares.
    pub is_ours: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TopologyPlan {
    pub moves: Vec<Move>,
    /// What is about no node: a file, a property, a switch's parent.
    pub changes: Vec<ClusterChange>,
    /// As those of [`super::Plan`].
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

/// A node gets a place, another one, or none. It closes no node, and harms no job.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Move {
    /// As the scheduler names it.
    pub node: NodeName,
    /// With the scheduler's word for it: "switch leaf-b83fd2030085e5a2".
    pub from: Option<String>,
    pub to: Option<String>,
    /// It is made by the write that defines or removes this node. Any other waits for `apply`.
    pub comes_with_node: bool,
}

impl Move {
    /// Like moves are one change.
    pub fn fold(moves: &[Self]) -> impl Iterator<Item = ClusterChange> {
        let groups = moves.iter().into_group_map_by(|it| (&it.to, &it.from, it.comes_with_node));
        groups.into_iter().sorted_by_key(|(key, _)| *key).filter_map(|((to, from, prerequisite), moves)| {
            let hosts = Hostlist::fold(moves.iter().map(|it| &it.node));
            let change = match (from, to) {
                (Some(from), Some(to)) => Change::Alter(format!("{hosts} in {to} (was in {from})")),
                (None, Some(to)) => Change::Add(format!("{hosts} in {to}")),
                (from, None) => Change::Remove(format!("{hosts} in {}", from.as_ref()?)),
            };
            Some(ClusterChange { change, prerequisite })
        })
    }
}

/// A host of the scheduler's, or a node that is to become one, with the leaf that its cables lead to.
#[derive(Clone, Copy)]
pub struct Cabled<'a> {
    /// The node's name, or without an agent the tree's.
    pub name: &'a NodeName,
    /// The scheduler's name for it, if it has one.
    pub host: Option<&'a str>,
    pub node: Option<&'a DesiredNode>,
    pub leaf: SwitchName,
    /// As [`Tree::dual_homed`].
    pub other_leaves: &'a [SwitchName],
}

impl Topology {
    /// `find` gives the scheduler's name for a node. Retired nodes are left out, and so are names that clash.
    pub fn cabled<'a>(
        &'a self,
        fleet: &'a [DesiredNode],
        find: impl Fn(&NodeName) -> Result<Option<&'a str>, String>,
    ) -> Vec<Cabled<'a>> {
        let leaves: HashMap<_, _> = self.tree.homes().map(|(name, homes)| (name.as_str(), homes)).collect();
        let index = HostIndex::new(leaves.keys().copied());
        let leaf_of = |name: &NodeName| index.find(name).ok()?.map(|name| leaves[name]);
        let nodes = fleet.iter().filter_map(|node| Some((node, find(&node.name).ok()?))).collect_vec();
        let reported: HashSet<_> = nodes.iter().filter_map(|&(_, host)| host).collect();
        let nodes = nodes.into_iter().filter(|(node, _)| node.intent != Intent::Retire).filter_map(|(node, host)| {
            // The dump may be older than a renaming.
            let (leaf, other_leaves) = leaf_of(&node.name).or_else(|| leaf_of(node.predecessor.as_ref()?))?;
            Some(Cabled { name: &node.name, host, node: Some(node), leaf, other_leaves })
        });
        let others = self.tree.homes().filter_map(|(name, (leaf, other_leaves))| {
            let host = find(name).ok()?.filter(|host| !reported.contains(host))?;
            Some(Cabled { name, host: Some(host), node: None, leaf, other_leaves })
        });
        let mut all = nodes.chain(others).collect_vec();
        let claims = all.iter().filter_map(|it| it.host).counts();
        all.retain(|it| it.host.is_none_or(|host| claims[host] == 1));
        all
    }
}

impl Cabled<'_> {
    pub fn keeps_its_place(&self) -> bool {
        self.node.is_some_and(|node| node.intent == Intent::Keep)
    }

    /// For [`Move::node`] and for messages. An address is no node name.
    pub fn schedulers_name(&self) -> NodeName {
        self.host.and_then(|host| host.parse().ok()).unwrap_or_else(|| self.name.clone())
    }
}

impl Outcome {
    /// `moves` is the outcome of writing moves alone. Nodes with the same cause share a line.
    pub fn note_failed_moves(&mut self, moves: &Self) {
        let causes = moves.failed.iter().map(|(name, cause)| (cause, name)).into_group_map();
        let lines = causes.into_iter().map(|(cause, names)| format!("cannot move {}: {cause}", Hostlist::fold(names)));
        self.notes.extend(lines.sorted());
    }
}

#[cfg(test)]
impl Topology {
    /// `n1 n2|n3` has n1 and n2 on the leaf with GUID 1, and n3 on the one with GUID 2.
    pub fn of_leaves(leaves: &str, is_ours: bool) -> Self {
        let leaves = leaves.split('|').zip(1..).filter(|(hosts, _)| !hosts.is_empty()).map(|(hosts, guid)| {
            let hosts = hosts.split(' ').map(|name| name.parse().unwrap());
            (SwitchName::new(0, crate::hardware::Guid(guid)), hosts.collect())
        });
        Self { tree: Tree { leaves: leaves.collect(), ..Tree::default() }, is_ours }
    }

    /// What a dump gives whose leaves have a cable to each of these hosts.
    pub fn of_cables(leaves: &[&str]) -> Self {
        let mut fabric = crate::fabric::tests::dumps::Fabric::default();
        for (rail, hosts) in leaves.iter().enumerate() {
            let leaf = format!("leaf{rail}");
            fabric.trunk(&leaf, "spine");
            hosts.split(' ').for_each(|host| _ = fabric.plug(host, rail, &leaf));
        }
        Self { tree: crate::fabric::tests::cabling(&fabric).tree, is_ours: false }
    }
}

#[cfg(test)]
impl TopologyPlan {
    pub fn cluster_changes(&self) -> impl Iterator<Item = ClusterChange> {
        self.changes.iter().cloned().chain(Move::fold(&self.moves))
    }

    /// All that it says, with the leaves' GUIDs cut short.
    pub fn lines(&self) -> Vec<String> {
        let when = |prerequisite| if prerequisite { " (with a node)" } else { "" };
        let changes = self.cluster_changes().map(|it| format!("{}{}", it.change, when(it.prerequisite)));
        let lines = changes.chain(self.problems.iter().chain(&self.notes).cloned());
        lines.map(|line| line.replace(&"0".repeat(15), "")).collect()
    }
}
