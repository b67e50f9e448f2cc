//! Which nodes are close: what a backend is told of that, and how its scheduler differs.

use std::collections::HashSet;

use itertools::Itertools;

use super::{Change, ClusterChange};
use crate::{
    fabric::Tree,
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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Move {
    /// As the scheduler names it.
    pub node: NodeName,
    /// With the scheduler's word for it: "switch leaf-b83fd2030085e5a2".
    pub from: Option<String>,
    pub to: Option<String>,
    /// It is made by the write that defines or removes this node. Any other waits for `apply`.
    pub comes_with_node: bool,
}

impl TopologyPlan {
    /// What is made of this plan, if `left` is the plan after a write.
    pub fn without(&self, left: &Self) -> Self {
        let moves: HashSet<_> = left.moves.iter().map(|it| (&it.node, &it.to)).collect();
        let changes: HashSet<_> = left.changes.iter().map(|it| &it.change).collect();
        Self {
            moves: self.moves.iter().filter(|it| !moves.contains(&(&it.node, &it.to))).cloned().collect(),
            changes: self.changes.iter().filter(|it| !changes.contains(&it.change)).cloned().collect(),
            ..Self::default()
        }
    }

    /// Like moves are one change.
    pub fn cluster_changes(&self) -> impl Iterator<Item = ClusterChange> {
        let groups = self.moves.iter().into_group_map_by(|it| (&it.to, &it.from, it.comes_with_node));
        let moves =
            groups.into_iter().sorted_by_key(|(key, _)| *key).filter_map(|((to, from, prerequisite), moves)| {
                let hosts = Hostlist::fold(moves.iter().map(|it| &it.node));
                let change = match (from, to) {
                    (Some(from), Some(to)) => Change::Alter(format!("{hosts} in {to} (was in {from})")),
                    (None, Some(to)) => Change::Add(format!("{hosts} in {to}")),
                    (from, None) => Change::Remove(format!("{hosts} in {}", from.as_ref()?)),
                };
                Some(ClusterChange { change, prerequisite })
            });
        self.changes.iter().cloned().chain(moves)
    }
}
