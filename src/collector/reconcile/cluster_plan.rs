//! The changes that are in no node's plan.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::scheduler::{ClusterChange, Move};

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterPlan {
    pub changes: Vec<ClusterChange>,
    pub moves: Vec<Move>,
}

impl ClusterPlan {
    /// As they are shown and logged.
    pub fn folded(&self) -> impl Iterator<Item = ClusterChange> {
        self.changes.iter().cloned().chain(Move::fold(&self.moves))
    }

    /// What a write makes: all after a plain `apply`, and otherwise what comes with a node.
    pub fn due(&self, is_approved: bool) -> Self {
        self.filtered(|it| is_approved || it.prerequisite, |it| is_approved || it.comes_with_node)
    }

    /// What has been made of this plan, if `left` is the plan after a write.
    pub fn without(&self, left: &Self) -> Self {
        let changes: HashSet<_> = left.changes.iter().map(|it| &it.change).collect();
        let moves: HashSet<_> = left.moves.iter().map(|it| (&it.node, &it.to)).collect();
        self.filtered(|it| !changes.contains(&it.change), |it| !moves.contains(&(&it.node, &it.to)))
    }

    fn filtered(&self, changes: impl Fn(&&ClusterChange) -> bool, moves: impl Fn(&&Move) -> bool) -> Self {
        Self {
            changes: self.changes.iter().filter(changes).cloned().collect(),
            moves: self.moves.iter().filter(moves).cloned().collect(),
        }
    }
}
