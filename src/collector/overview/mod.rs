//! The fleet at one moment, sorted and folded for the page and the metrics. Pure.

mod state;

use std::{
    cmp::Reverse,
    hash::{DefaultHasher, Hash, Hasher},
};

use itertools::Itertools;

use super::inventory::{GpuStates, Listing};
use crate::{
    drift::Time,
    hardware::{Finding, NameMatch, Severity},
    health::Check,
};
pub use state::{Remark, State, remarks};

pub struct Overview {
    pub time: Time,
    /// In the natural order of names.
    pub nodes: Vec<Member>,
    /// By [`Topic`].
    folds: [Vec<Fold>; 4],
}

pub struct Member {
    pub listing: Listing,
    pub state: State,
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
}

impl Topic {
    pub const ALL: [Self; 4] = [Self::Attention, Self::Changes, Self::Groups, Self::Warnings];

    /// `None` if the node has nothing under this topic.
    fn key(self, Member { listing, state }: &Member) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        match self {
            Self::Attention if state.needs_attention() => concerns(listing).hash(&mut hasher),
            Self::Changes if !listing.changes.is_empty() => {
                state.hash(&mut hasher);
                listing.changes.iter().for_each(|change| change.to_string().hash(&mut hasher));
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

pub fn concerns(listing: &Listing) -> Vec<Remark> {
    remarks(listing).into_iter().filter(|remark| remark.state.needs_attention()).collect()
}

/// One for each code. A fault that may pass is no more than a warning until it has lasted.
pub fn warnings(listing: &Listing) -> impl Iterator<Item = &Finding> {
    let may_pass =
        |it: &Finding| it.may_pass() || (it.severity == Severity::Fault && Check::may_pass(it.code.as_str()));
    let is_warning =
        move |it: &&Finding| it.severity == Severity::Warning || (may_pass(it) && listing.faults.is_empty());
    listing.findings.iter().filter(is_warning).unique_by(|finding| &finding.code)
}

impl Overview {
    pub fn new(listings: Vec<Listing>, time: Time) -> Self {
        let member = |listing| Member { state: state::state(&listing, &remarks(&listing)), listing };
        let nodes = listings.into_iter().map(member).collect_vec();
        let folds = Topic::ALL.map(|topic| {
            let keyed = nodes.iter().enumerate().filter_map(|(place, node)| Some((topic.key(node)?, place)));
            let folds = keyed.into_group_map().into_iter().map(|(key, nodes)| Fold { key, nodes });
            let urgency = |fold: &Fold| (topic == Topic::Attention).then_some(nodes[fold.nodes[0]].state);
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
