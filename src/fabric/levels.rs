//! Builds the tree from the leaves up, and names its switches.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{
    dump::{Dump, Switch},
    grouping::{Group, group},
    join::Host,
    tree::{SwitchName, Tree},
};

/// A switch of the tree that has no parent yet.
struct Top {
    name: SwitchName,
    /// One of the dump's switches that it is connected to.
    anchor: usize,
    /// The highest of those that it has been followed up to.
    frontier: Vec<usize>,
}

/// Gives too the real switches behind each name.
pub(super) fn build(dump: &Dump, hosts: &[Host], leaves: &[Group]) -> (Tree, BTreeMap<SwitchName, Vec<Switch>>) {
    let mut neighbours = vec![Vec::new(); dump.switches.len()];
    for &[a, b] in &dump.trunks {
        neighbours[a].push(b);
        neighbours[b].push(a);
    }
    let (mut tree, mut behind, mut tops) = (Tree::default(), BTreeMap::new(), Vec::new());
    let mut top = |level, switches: &[usize], frontier| {
        let real = switches.iter().map(|&it| dump.switches[it].clone()).sorted_by_key(|it| it.guid).collect_vec();
        let name = SwitchName::new(level, real[0].guid);
        behind.insert(name, real);
        Top { name, anchor: switches[0], frontier }
    };
    for Group { switches, members, dual_homed } in leaves {
        let leaf = top(0, switches, switches.clone());
        tree.leaves.insert(leaf.name, members.iter().map(|&host| hosts[host].name.clone()).collect());
        dual_homed.iter().for_each(|&it| tree.dual_homed.entry(hosts[it].name.clone()).or_default().push(leaf.name));
        tops.push(leaf);
    }
    tree.dual_homed.values_mut().for_each(|leaves| leaves.sort());
    let mut is_reached = vec![false; dump.switches.len()];
    for level in 1..SwitchName::TOP {
        tops.sort_by_key(|top| top.name);
        tops.iter().flat_map(|top| &top.frontier).for_each(|&switch| is_reached[switch] = true);
        let above =
            |top: &Top| distinct(top.frontier.iter().flat_map(|&it| &neighbours[it]).filter(|it| !is_reached[**it]));
        let above = tops.iter().map(above).collect_vec();
        let mut children =
            tops.into_iter().zip(&above).map(|(top, it)| Some(Top { frontier: it.clone(), ..top })).collect_vec();
        tops = Vec::new();
        for Group { switches, members, .. } in group(&above, dump.switches.len(), 2, |_, _| Default::default()) {
            let parent = top(level, &switches, distinct(members.iter().flat_map(|&member| &above[member])));
            tree.parents.extend(members.iter().filter_map(|&it| Some((children[it].take()?.name, parent.name))));
            tops.push(parent);
        }
        tops.extend(children.into_iter().flatten());
    }
    // A chain, a ring or a dragonfly has no switch above all others, and a job may span it all the same.
    for Group { switches, .. } in leaves {
        for (&a, &b) in switches.iter().tuple_windows() {
            neighbours[a].push(b);
            neighbours[b].push(a);
        }
    }
    let islands = islands(&neighbours);
    for connected in tops.iter().into_group_map_by(|top| islands[top.anchor]).into_values().filter(|it| it.len() > 1) {
        let root = connected.iter().map(|top| SwitchName::new(SwitchName::TOP, top.name.guid)).min();
        tree.parents.extend(connected.iter().filter_map(|top| Some((top.name, root?))));
    }
    (tree, behind)
}

fn distinct<'a>(switches: impl Iterator<Item = &'a usize>) -> Vec<usize> {
    switches.copied().sorted_unstable().dedup().collect()
}

/// For each switch, the first one that it is connected to.
fn islands(neighbours: &[Vec<usize>]) -> Vec<Option<usize>> {
    let mut islands = vec![None; neighbours.len()];
    for first in 0..neighbours.len() {
        let mut open = vec![first];
        while let Some(switch) = open.pop() {
            if islands[switch].is_none() {
                islands[switch] = Some(first);
                open.extend(&neighbours[switch]);
            }
        }
    }
    islands
}
