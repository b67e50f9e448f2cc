//! Carries an earlier dump's names and places over, so that a dump that shows less changes nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use itertools::Itertools;

use super::{Cabling, compare::counterparts, tree::SwitchName};
use crate::hardware::{Guid, NodeName};

/// The leaf of each host, by [`NodeName::key`].
type Places = HashMap<String, SwitchName>;

/// What to make of a switch that seems to have lost its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// The switches above it are down.
    Wary,
    /// A person vouches for the dump.
    Accepted,
}

impl Cabling {
    /// `places` are those of `earlier`.
    pub(super) fn follow(mut self, earlier: &Self, places: &Places, trust: Trust) -> Self {
        let names = self.inherited_names(earlier, places);
        let (tree, details) = (&mut self.tree, &mut self.details);
        tree.leaves = std::mem::take(&mut tree.leaves).into_iter().map(|(leaf, hosts)| (names[&leaf], hosts)).collect();
        tree.parents = tree.parents.iter().map(|(child, parent)| (names[child], names[parent])).collect();
        tree.dual_homed.values_mut().flatten().for_each(|leaf| *leaf = names[leaf]);
        details.switches =
            std::mem::take(&mut details.switches).into_iter().map(|(it, real)| (names[&it], real)).collect();

        let absent = earlier.tree.leaves.keys().filter(|leaf| !tree.leaves.contains_key(leaf));
        let partly_seen: HashSet<_> = absent.flat_map(|&leaf| earlier.tree.path(leaf)).collect();
        let seen: HashSet<_> = tree.hosts().map(|(host, _)| host.key()).collect();
        for (host, leaf) in earlier.tree.hosts().filter(|(host, _)| !seen.contains(&host.key())) {
            tree.leaves.entry(leaf).or_default().push(host.clone());
            tree.dual_homed.extend(earlier.tree.dual_homed.get(host).map(|others| (host.clone(), others.clone())));
            details.unseen.push(host.clone());
        }
        let known: HashSet<_> = earlier.tree.parents.values().collect();
        for (&child, &parent) in &earlier.tree.parents {
            let is_hidden = partly_seen.contains(&parent);
            let stays = match tree.parents.get(&child).filter(|now| now.level() <= parent.level()) {
                None => is_hidden || trust == Trust::Wary,
                Some(now) => is_hidden && !known.contains(now),
            };
            tree.parents.extend(stays.then_some((child, parent)));
        }
        // A group that has fewer switches than before has some that are down, by which it may be known next time.
        let in_use: HashSet<_> = details.switches.values().flatten().map(|it| it.guid).collect();
        for (&name, before) in &earlier.details.switches {
            let real = details.switches.entry(name).or_default();
            let room =
                if trust == Trust::Wary || real.is_empty() { before.len().saturating_sub(real.len()) } else { 0 };
            real.extend(before.iter().filter(|it| !in_use.contains(&it.guid)).take(room).cloned());
            real.sort_by_key(|it| it.guid);
        }
        if !details.unseen.is_empty() {
            tree.leaves.values_mut().for_each(|hosts| hosts.sort_by_cached_key(NodeName::natural_order));
            details.unseen.sort_by_cached_key(NodeName::natural_order);
        }
        self.prune();
        self
    }

    /// Of the hosts that the last dump lacked, only these keep their place.
    pub fn retain_unseen(&mut self, is_kept: impl Fn(&NodeName) -> bool) {
        let gone: HashSet<_> = self.details.unseen.extract_if(.., |host| !is_kept(host)).collect();
        self.tree.leaves.values_mut().for_each(|hosts| hosts.retain(|host| !gone.contains(host)));
        self.tree.dual_homed.retain(|host, _| !gone.contains(host));
        self.prune();
    }

    /// The hosts that are under another leaf than in `earlier`, which this has followed.
    pub fn moved(&self, earlier: &Self) -> Vec<&NodeName> {
        let places = earlier.tree.places();
        let has_moved = |(host, leaf): &(&NodeName, _)| places.get(&host.key()).is_some_and(|old| old != leaf);
        self.tree.hosts().filter(has_moved).map(|(host, _)| host).collect()
    }

    fn prune(&mut self) {
        let tree = &mut self.tree;
        tree.leaves.retain(|_, hosts| !hosts.is_empty());
        let used: HashSet<_> = tree.leaves.keys().flat_map(|&leaf| tree.path(leaf)).collect();
        tree.parents.retain(|child, _| used.contains(child));
        // Such a root was made to join what has been put back under its earlier parent.
        let children = tree.parents.values().copied().counts();
        tree.parents.retain(|_, parent| parent.level() < SwitchName::TOP || children[parent] > 1);
        self.details.switches.retain(|name, real| used.contains(name) && !real.is_empty());
    }

    /// A leaf is known again by its switches, or if those were replaced by most of its hosts; a parent by its children.
    fn inherited_names(&self, earlier: &Self, places: &Places) -> BTreeMap<SwitchName, SwitchName> {
        let real = |cabling: &'_ Self| -> Vec<(Guid, SwitchName)> {
            let leaves = cabling.details.switches.iter().filter(|(name, _)| name.level() == 0);
            leaves.flat_map(|(&leaf, all)| all.iter().map(move |switch| (switch.guid, leaf))).collect()
        };
        let then: HashMap<_, _> = real(earlier).into_iter().collect();
        let same_switch =
            real(self).into_iter().filter_map(|(guid, leaf)| Some((leaf, *then.get(&guid)?))).collect_vec();
        let overlapping: HashSet<_> = same_switch.iter().copied().collect();
        let same_host = self.tree.hosts().filter_map(|(host, leaf)| Some((leaf, *places.get(&host.key())?)));
        let mut names = counterparts(same_host.filter(|pair| overlapping.contains(pair)).chain(same_switch));
        let mut taken: BTreeSet<_> = names.values().copied().collect();
        for (leaf, hosts) in &self.tree.leaves {
            let is_most = |(old, count): &(&SwitchName, usize)| count * 2 > earlier.tree.leaves[old].len();
            let old =
                hosts.iter().filter_map(|host| places.get(&host.key())).counts().into_iter().filter(is_most).min();
            if let Some((&old, _)) = old.filter(|(old, _)| !names.contains_key(leaf) && taken.insert(**old)) {
                names.insert(*leaf, old);
            }
        }
        taken.extend(earlier.tree.leaves.keys().chain(earlier.tree.parents.values()));
        for level in 0..=SwitchName::TOP {
            let of_level = self.tree.parents.iter().filter(|(_, parent)| parent.level() == level);
            let pairs =
                of_level.filter_map(|(child, &parent)| Some((parent, *earlier.tree.parents.get(&names[child])?)));
            names.extend(counterparts(pairs.filter(|(_, old)| old.level() == level)));
            for &name in self.tree.leaves.keys().chain(self.tree.parents.values()).filter(|it| it.level() == level) {
                names.entry(name).or_insert_with(|| {
                    let mut free = name;
                    // Its own name has gone to the other part of a group that was split.
                    while !taken.insert(free) {
                        free.guid = Guid(free.guid.0.wrapping_add(1));
                    }
                    free
                });
            }
        }
        names
    }
}
