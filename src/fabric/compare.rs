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

/// Each of the site's groups stands for the measured one that is its counterpart.
pub fn misplaced<Node, Written: Ord + Clone, Measured: Ord + Clone>(
    nodes: impl IntoIterator<Item = (Node, Written, Measured)>,
) -> Vec<Misplaced<Node, Written, Measured>> {
    let mut shared = BTreeMap::<_, Vec<_>>::new();
    for (node, written, measured) in nodes {
        shared.entry((written, measured)).or_default().push(node);
    }
    let pairs = shared.iter().flat_map(|((written, measured), nodes)| nodes.iter().map(move |_| (measured, written)));
    let stands_for: BTreeMap<_, _> = counterparts(pairs).into_iter().map(|(a, b)| (a.clone(), b.clone())).collect();
    let found = shared.into_iter().map(|((written, measured), nodes)| Misplaced {
        belongs: stands_for.get(&measured).cloned(),
        nodes,
        written,
        measured,
    });
    found.filter(|it| it.belongs.as_ref() != Some(&it.written)).collect()
}

/// `shared` has a pair of groups for each thing that is in both. Those that share most are matched first, one to one.
pub(super) fn counterparts<A: Ord, B: Ord + Clone>(shared: impl Iterator<Item = (A, B)>) -> BTreeMap<A, B> {
    let (mut taken, mut found) = (BTreeSet::new(), BTreeMap::new());
    for (_, (a, b)) in shared.sorted().dedup_with_count().sorted_by_key(|(count, _)| Reverse(*count)) {
        if !found.contains_key(&a) && taken.insert(b.clone()) {
            found.insert(a, b);
        }
    }
    found
}
