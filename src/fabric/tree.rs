//! The fabric as schedulers want it: each host under one leaf, and each switch under at most one other.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    iter::successors,
    str::FromStr,
};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Homes;
use crate::hardware::{Guid, NodeName, Text, counted, serde_as_string};

/// The words for the levels, from the hosts up.
const LEVELS: [&str; 5] = ["leaf", "spine", "core", "supercore", "fabric"];

/// Stands for all the switches that do one job, and has the GUID of one of them: `leaf-b83fd2030085e5a2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SwitchName {
    level: u8,
    pub guid: Guid,
}

/// A parent is always of a higher level than its child, so there is no cycle. No switch is without hosts below it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree {
    /// The hosts are in the natural order of names.
    pub leaves: BTreeMap<SwitchName, Vec<NodeName>>,
    pub parents: BTreeMap<SwitchName, SwitchName>,
    /// The other leaves to which a host has as many cables as to its own. A site may well have it there.
    pub dual_homed: BTreeMap<NodeName, Vec<SwitchName>>,
}

impl SwitchName {
    /// The level of the root of whatever is connected and has no other.
    pub const TOP: u8 = LEVELS.len() as u8 - 1;

    pub fn new(level: u8, guid: Guid) -> Self {
        Self { level: level.min(Self::TOP), guid }
    }

    /// 0 for a leaf.
    pub fn level(self) -> u8 {
        self.level
    }
}

impl Tree {
    pub fn hosts(&self) -> impl Iterator<Item = (&NodeName, SwitchName)> {
        self.leaves.iter().flat_map(|(&leaf, hosts)| hosts.iter().map(move |host| (host, leaf)))
    }

    pub fn homes(&self) -> impl Iterator<Item = (&NodeName, Homes<'_, SwitchName>)> {
        self.hosts().map(|(host, leaf)| (host, (leaf, self.dual_homed.get(host).map_or(&[][..], Vec::as_slice))))
    }

    /// The leaf of each host, by [`NodeName::key`].
    pub(super) fn places(&self) -> HashMap<String, SwitchName> {
        self.hosts().map(|(host, leaf)| (host.key(), leaf)).collect()
    }

    /// `96 hosts on 3 leaves`
    pub fn summary(&self) -> String {
        let leaves = if self.leaves.len() == 1 { "leaf" } else { "leaves" };
        format!("{} on {} {leaves}", counted(self.hosts().count(), "host"), self.leaves.len())
    }

    /// The switch, then its parent, and so on.
    pub fn path(&self, switch: SwitchName) -> impl Iterator<Item = SwitchName> {
        successors(Some(switch), |child| self.parents.get(child).copied().filter(|parent| parent.level > child.level))
    }

    /// Each switch that is no leaf, the lowest level first.
    pub fn children(&self) -> BTreeMap<SwitchName, Vec<SwitchName>> {
        self.parents.iter().map(|(&child, &parent)| (parent, child)).into_group_map().into_iter().collect()
    }
}

impl FromStr for SwitchName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (word, guid) = text.split_once('-').filter(|(_, guid)| guid.len() == 16)?;
            Some(Self { level: LEVELS.iter().position(|level| *level == word)? as u8, guid: guid.parse().ok()? })
        };
        parse().with_context(|| format!("{} is not a name that we give to a switch", Text::excerpt(text)))
    }
}

impl fmt::Display for SwitchName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:016x}", LEVELS[usize::from(self.level)], self.guid.0)
    }
}

serde_as_string!(SwitchName);
