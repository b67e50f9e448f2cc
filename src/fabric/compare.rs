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

/// The group in which a node is measured to be, and those in which it is just as much.
pub type Homes<'a, Measured> = (Measured, &'a [Measured]);

/// Each of the site's groups stands for the measured one that is its counterpart.
pub fn misplaced<'a, Node, Written: Ord + Copy, Measured: Ord + Copy + 'a>(
    nodes: impl IntoIterator<Item = (Node, Written, Homes<'a, Measured>)>,
) -> Vec<Misplaced<Node, Written, Measured>> {
    let nodes = nodes.into_iter().collect_vec();
    // How many nodes each pair shares, and how many of those have that home first.
    let mut shared = BTreeMap::<_, [usize; 2]>::new();
    for &(_, written, (first, others)) in &nodes {
        for &home in others.iter().chain([&first]) {
            let [all, own] = shared.entry((home, written)).or_default();
            (*all, *own) = (*all + 1, *own + usize::from(home == first));
        }
    }
    let stands_for = one_to_one(shared.into_iter().map(|(pair, counts)| (counts, pair)));
    let mut strays = BTreeMap::<_, Vec<_>>::new();
    for (node, written, (first, others)) in nodes {
        if !others.iter().chain([&first]).any(|home| stands_for.get(home) == Some(&written)) {
            strays.entry((written, first)).or_default().push(node);
        }
    }
    let group = |((written, measured), nodes)| Misplaced {
        belongs: stands_for.get(&measured).copied(),
        nodes,
        written,
        measured,
    };
    strays.into_iter().map(group).collect()
}

/// `shared` has a pair of groups for each thing that is in both.
pub(super) fn counterparts<A: Ord, B: Ord + Clone>(shared: impl Iterator<Item = (A, B)>) -> BTreeMap<A, B> {
    one_to_one(shared.sorted().dedup_with_count())
}

/// The pairs that share most are matched first.
fn one_to_one<A: Ord, B: Ord + Clone>(pairs: impl Iterator<Item = (impl Ord + Copy, (A, B))>) -> BTreeMap<A, B> {
    let (mut taken, mut found) = (BTreeSet::new(), BTreeMap::new());
    for (_, (a, b)) in pairs.sorted_by_key(|(shared, _)| Reverse(*shared)) {
        if !found.contains_key(&a) && taken.insert(b.clone()) {
            found.insert(a, b);
        }
    }
    found
}
