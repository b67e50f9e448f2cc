//! Compares two ways of grouping the same nodes, whatever the groups are called.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use itertools::Itertools;

/// Nodes that the site has in one group, and that are not where most of that group is measured to be.
#[derive(Debug, PartialEq, Eq)]
pub struct Misplaced<Node, Written, Measured> {
    pub nodes: Vec<Node>,
    pub written: Written,
    pub measured: Measured,
    /// The site's group that stands for `measured`, if one does.
    pub belongs: Option<Written>,
}

/// Each of the site's groups stands for the measured one with which it shares most nodes, and no two for the same.
pub fn misplaced<Node, Written: Ord + Clone, Measured: Ord + Clone>(
    nodes: impl IntoIterator<Item = (Node, Written, Measured)>,
) -> Vec<Misplaced<Node, Written, Measured>> {
    let mut shared = BTreeMap::<_, Vec<_>>::new();
    for (node, written, measured) in nodes {
        shared.entry((written, measured)).or_default().push(node);
    }
    let (mut taken, mut stands_for) = (BTreeSet::new(), BTreeMap::new());
    for ((written, measured), _) in shared.iter().sorted_by_key(|(_, nodes)| Reverse(nodes.len())) {
        if !stands_for.contains_key(measured) && taken.insert(written) {
            stands_for.insert(measured.clone(), written.clone());
        }
    }
    let found = shared.into_iter().map(|((written, measured), nodes)| Misplaced {
        belongs: stands_for.get(&measured).cloned(),
        nodes,
        written,
        measured,
    });
    found.filter(|it| it.belongs.as_ref() != Some(&it.written)).collect()
}
