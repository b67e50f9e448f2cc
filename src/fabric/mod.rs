//! Which nodes are close, from the cables of an InfiniBand fabric. Nothing here sends on the fabric.
//!
//! `line` and `dump` read what `ibnetdiscover` prints, and `join` finds each adapter's host. `grouping` merges the
//! switches that do one job, `levels` makes a [`Tree`] of those, and `findings` names the odd cables. `follow` carries
//! an earlier dump's names and places over, and `compare` sets a site's description beside the result.

mod compare;
mod dump;
mod findings;
mod follow;
mod grouping;
mod join;
mod levels;
mod line;
#[cfg(test)]
pub mod tests;
mod tree;

use std::{collections::BTreeMap, path::PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::hardware::{Guid, NodeName, Text};
pub use compare::{Homes, Misplaced, misplaced};
pub use dump::{Dump, Switch};
pub use findings::Finding;
pub use follow::Trust;
use grouping::Pull;
pub use grouping::rails;
pub use join::Reporter;
pub use tree::{SwitchName, Tree};

/// All that the dumps of a fabric tell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cabling {
    pub tree: Tree,
    pub findings: Vec<Finding>,
    pub details: Details,
}

/// What only people read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Details {
    /// The real switches behind each name.
    pub switches: BTreeMap<SwitchName, Vec<Switch>>,
    pub unmatched: Vec<Unmatched>,
    /// The hosts that have their place from an earlier dump.
    pub unseen: Vec<NodeName>,
}

/// An adapter's port that belongs to no known host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unmatched {
    pub guid: Guid,
    pub description: Text,
    pub switch: Switch,
    pub port: u8,
}

impl Cabling {
    /// The hosts of `earlier` that the dump lacks keep their place, and its switches their names.
    pub fn of(dump: &Dump, reporters: &[Reporter], earlier: &Self, trust: Trust) -> Self {
        let (hosts, unmatched) = join::join(dump, reporters);
        let places = earlier.tree.places();
        let pull = |host: usize, switch: usize| {
            let before = places.get(&hosts[host].name.key()).and_then(|leaf| earlier.details.switches.get(leaf));
            let rates = hosts[host].adapters.iter().filter(|it| it.switch == switch).filter_map(|it| it.rate);
            Pull {
                was_home: before.is_some_and(|all| all.iter().any(|it| it.guid == dump.switches[switch].guid)),
                throughput: rates.map(|rate| rate.throughput()).max(),
            }
        };
        let cables = hosts.iter().map(|host| host.adapters.iter().map(|it| it.switch).collect()).collect_vec();
        let groups = grouping::group(&cables, dump.switches.len(), 1, pull);
        let (tree, switches) = levels::build(dump, &hosts, &groups);
        let unmatched = unmatched.into_iter().map(|adapter| Unmatched {
            guid: adapter.guid,
            description: adapter.description.clone(),
            switch: dump.switches[adapter.switch].clone(),
            port: adapter.port,
        });
        let details = Details { switches, unmatched: unmatched.collect(), unseen: Vec::new() };
        Self { tree, findings: findings::find(dump, &hosts, &groups), details }.follow(earlier, &places, trust)
    }
}

/// The tree of these files, with nothing known of earlier ones.
pub fn tree_of(dumps: &[PathBuf], reporters: &[Reporter]) -> anyhow::Result<Tree> {
    Ok(Cabling::of(&Dump::of_files(dumps)?, reporters, &Cabling::default(), Trust::Wary).tree)
}
