//! The fleet at one moment, sorted and folded for the page and the metrics. Pure.

mod member;
mod remarks;
mod state;

use std::{
    cmp::Reverse,
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use itertools::Itertools;

use super::{
    inventory::{GpuStates, Listing},
    reconcile::{FleetPlan, PlanLine},
};
use crate::{drift::Time, hardware::NameMatch};
pub use member::Member;
pub use remarks::{Remark, findings, remarks, warnings};
pub use state::State;

pub struct Overview {
    pub time: Time,
    /// In the natural order of names.
    pub nodes: Vec<Member>,
    /// By [`Topic`].
    folds: [Vec<Fold>; 4],
}

/// What nodes are folded by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Attention,
    Changes,
    Groups,
    Warnings,
}

/// The nodes of which the same is to be said.
pub struct Fold {
    /// A hash of what is said. It names the nodes in a link, for which their hostlist may be too long.
    pub key: u64,
    /// Positions in [`Overview::nodes`]; at least one.
    pub nodes: Vec<usize>,
    /// The one that stands for all: that with the oldest fault, or else the first.
    pub example: usize,
}

impl Topic {
    pub const ALL: [Self; 4] = [Self::Attention, Self::Changes, Self::Groups, Self::Warnings];

    /// `None` if the node has nothing under this topic.
    fn key(self, node: &Member) -> Option<u64> {
        let (Member { listing, state, .. }, mut hasher) = (node, DefaultHasher::new());
        self.hash(&mut hasher);
        match self {
            Self::Attention if state.needs_attention() => {
                node.concerns().for_each(|remark| (remark.state, remark.text).hash(&mut hasher));
                node.planned_work().for_each(|line| line.wording().hash(&mut hasher));
            }
            Self::Changes if !listing.changes.is_empty() => {
                state.hash(&mut hasher);
                node.planned().filter(|line| line.kind.is_change()).for_each(|line| line.hash(&mut hasher));
            }
            Self::Groups => listing.hardware.hash(&mut hasher),
            Self::Warnings if !listing.retired && warnings(listing).next().is_some() => {
                warnings(listing).for_each(|finding| finding.code.hash(&mut hasher));
            }
            _ => return None,
        }
        Some(hasher.finish())
    }
}

impl Overview {
    pub fn new(listings: Vec<Listing>, plan: &FleetPlan, time: Time) -> Self {
        let entries: HashMap<_, _> = plan.nodes.iter().map(|(name, entry)| (name, entry)).collect();
        let member = |listing: Listing| {
            let entry = entries.get(&listing.node).copied().cloned();
            Member::new(listing, entry)
        };
        let nodes = listings.into_iter().map(member).collect_vec();
        let fold = |(key, places): (u64, Vec<usize>)| {
            let oldest = places.iter().copied().min_by_key(|&at| PlanLine::first_seen(&nodes[at].listing.reported));
            Fold { key, example: oldest.unwrap_or(places[0]), nodes: places }
        };
        let folds = Topic::ALL.map(|topic| {
            let keyed = nodes.iter().enumerate().filter_map(|(place, node)| Some((topic.key(node)?, place)));
            let urgency = |fold: &Fold| (topic == Topic::Attention).then(|| nodes[fold.example].urgency());
            let folds = keyed.into_group_map().into_iter().map(fold);
            folds.sorted_by_key(|fold| (urgency(fold), Reverse(fold.nodes.len()), fold.nodes[0])).collect()
        });
        Self { time, nodes, folds }
    }

    /// The most urgent first, then the largest.
    pub fn folds(&self, topic: Topic) -> &[Fold] {
        &self.folds[topic as usize]
    }

    pub fn count(&self, wanted: impl Fn(&Member) -> bool) -> usize {
        self.nodes.iter().filter(|node| wanted(node)).count()
    }

    pub fn find(&self, name: &str) -> Option<&Member> {
        self.nodes.iter().find(|node| node.listing.node.compare(name) == NameMatch::Same)
    }

    /// Of the nodes that are not retired.
    pub fn gpus(&self) -> [(&'static str, usize); 4] {
        let in_service = || self.nodes.iter().filter(|node| !node.listing.retired);
        let sum = |count: fn(GpuStates) -> usize| in_service().map(|node| count(node.listing.gpu_states)).sum();
        [
            ("ok", sum(|gpus| gpus.ok)),
            ("unhealthy", sum(|gpus| gpus.unhealthy)),
            ("lost", sum(|gpus| gpus.lost)),
            ("unknown", sum(|gpus| gpus.unknown)),
        ]
    }
}
