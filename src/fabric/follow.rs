//! Carries an earlier dump's names and places over, so that a dump that shows less changes nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use itertools::Itertools;

use super::{Cabling, compare::counterparts, tree::SwitchName};
use crate::hardware::{Guid, NodeName};

/// The leaf of each host, by [`NodeName::key`].
type Places = HashMap<String, SwitchName>;

impl Cabling {
    /// `places` are those of `earlier`.
    pub(super) fn follow(mut self, earlier: &Self, places: &Places) -> Self {
        let names = self.inherited_names(earlier, places);
        let (tree, details) = (&mut self.tree, &mut self.details);
        tree.leaves = std::mem::take(&mut tree.leaves).into_iter().map(|(leaf, hosts)| (names[&leaf], hosts)).collect();
        tree.parents = tree.parents.iter().map(|(child, parent)| (names[child], names[parent])).collect();
        details.switches =
            std::mem::take(&mut details.switches).into_iter().map(|(it, real)| (names[&it], real)).collect();

        let absent = earlier.tree.leaves.keys().filter(|leaf| !tree.leaves.contains_key(leaf));
        let partly_seen: HashSet<_> = absent.flat_map(|&leaf| earlier.tree.path(leaf)).collect();
        let seen: HashSet<_> = tree.hosts().map(|(host, _)| host.key()).collect();
        for (host, leaf) in earlier.tree.hosts().filter(|(host, _)| !seen.contains(&host.key())) {
            tree.leaves.entry(leaf).or_default().push(host.clone());
            details.unseen.push(host.clone());
        }
        // A switch that seems to have lost its parent may only have lost sight of its siblings.
        for (&child, &parent) in earlier.tree.parents.iter().filter(|(_, parent)| partly_seen.contains(parent)) {
            if tree.parents.get(&child).is_none_or(|now| earlier.tree.path(parent).contains(now)) {
                tree.parents.insert(child, parent);
            }
        }
        for (&name, real) in &earlier.details.switches {
            details.switches.entry(name).or_insert_with(|| real.clone());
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
        self.prune();
    }

    /// The hosts that are under another leaf than in `earlier`, which this has followed.
    pub fn moved(&self, earlier: &Self) -> Vec<&NodeName> {
        let places: Places = earlier.tree.hosts().map(|(host, leaf)| (host.key(), leaf)).collect();
        let has_moved = |(host, leaf): &(&NodeName, _)| places.get(&host.key()).is_some_and(|old| old != leaf);
        self.tree.hosts().filter(has_moved).map(|(host, _)| host).collect()
    }

    fn prune(&mut self) {
        let tree = &mut self.tree;
        tree.leaves.retain(|_, hosts| !hosts.is_empty());
        let used: HashSet<_> = tree.leaves.keys().flat_map(|&leaf| tree.path(leaf)).collect();
        tree.parents.retain(|child, _| used.contains(child));
        self.details.switches.retain(|name, _| used.contains(name));
    }

    /// A leaf is known again by its switches, or if those were replaced by most of its hosts; a parent by its children.
    fn inherited_names(&self, earlier: &Self, places: &Places) -> BTreeMap<SwitchName, SwitchName> {
        let real = |cabling: &'_ Self| -> Vec<(Guid, SwitchName)> {
            let leaves = cabling.details.switches.iter().filter(|(name, _)| name.level() == 0);
            leaves.flat_map(|(&leaf, all)| all.iter().map(move |switch| (switch.guid, leaf))).collect()
        };
        let then: HashMap<_, _> = real(earlier).into_iter().collect();
        let mut names = counterparts(real(self).into_iter().filter_map(|(guid, leaf)| Some((leaf, *then.get(&guid)?))));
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
