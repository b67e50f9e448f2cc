//! The site's choices for a set of nodes.

use std::{collections::BTreeMap, fmt, num::NonZeroUsize, str::FromStr, sync::Arc};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Deserializer, de::Error};

use crate::{
    hardware::{Hostlist, NodeName, Text, serde_as_string},
    health::{Action, Code, Ratings},
};

/// The choices in force for one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Policy {
    /// Without it, every core that is local to a GPU is dealt out.
    pub cores_per_gpu: Option<NonZeroUsize>,
    /// Cores kept for the system, which no job gets.
    pub reserved_cores: usize,
    /// Deal out the cores that are local to no GPU too.
    pub spread_far_cores: bool,
    pub memory_headroom: Headroom,
    /// OAR properties, Slurm features or Grid Engine complexes.
    pub properties: BTreeMap<PropertyName, Text>,
    /// New nodes start fenced, until `release`.
    pub burn_in: bool,
    /// A known node is fenced after each boot, until `release`.
    pub burn_in_each_boot: bool,
    /// A faulty GPU fences its whole node, even where the scheduler could fence the GPU alone.
    pub fence_whole_node: bool,
    /// It is meant to lack values that the site's other hosts of its kind have.
    pub unlike_others: bool,
    /// A command line that has to succeed before a fence for a fault is lifted.
    pub repair_check: Option<Arc<str>>,
}

/// One `[[policy]]` table of the configuration.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    hosts: Option<Hostlist>,
    cores_per_gpu: Option<NonZeroUsize>,
    reserved_cores: Option<usize>,
    spread_far_cores: Option<bool>,
    memory_headroom: Option<Headroom>,
    #[serde(default)]
    properties: BTreeMap<PropertyName, Text>,
    burn_in: Option<bool>,
    burn_in_each_boot: Option<bool>,
    fence_whole_node: Option<bool>,
    unlike_others: Option<bool>,
    pub repair_check: Option<Arc<str>>,
    health_checks: Option<Action>,
    #[serde(default, deserialize_with = "each_code_once")]
    findings: BTreeMap<Code, Action>,
}

/// TOML's own check does not know that `port_down` is `port-down`.
fn each_code_once<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<Code, Action>, D::Error> {
    let mut findings = BTreeMap::new();
    for (spelling, action) in BTreeMap::<String, Action>::deserialize(from)? {
        let code = spelling.parse::<Code>().map_err(D::Error::custom)?;
        if findings.insert(code.clone(), action).is_some() {
            return Err(D::Error::custom(format!("{code} is given twice")));
        }
    }
    Ok(findings)
}

impl Rule {
    fn names(&self, node: &NodeName) -> bool {
        self.hosts.as_ref().is_none_or(|hosts| hosts.contains(node))
    }
}

/// What the rules make of a node's findings. `health_checks` holds where none of them says.
pub fn ratings(node: &NodeName, rules: &[Rule], health_checks: Action) -> Ratings {
    let mut ratings = Ratings::new(health_checks);
    let rates = |rule: &&Rule| rule.health_checks.is_some() || !rule.findings.is_empty();
    for rule in rules.iter().filter(rates).filter(|rule| rule.names(node)) {
        ratings.health_checks = rule.health_checks.unwrap_or(ratings.health_checks);
        ratings.by_code.extend(rule.findings.clone());
    }
    ratings
}

impl Policy {
    /// Applies the rules that name `node` in order, so that a later one overrides the keys it sets.
    pub fn of(node: &NodeName, rules: &[Rule]) -> Self {
        let mut policy = Self::default();
        for rule in rules.iter().filter(|rule| rule.names(node)) {
            policy.cores_per_gpu = rule.cores_per_gpu.or(policy.cores_per_gpu);
            policy.reserved_cores = rule.reserved_cores.unwrap_or(policy.reserved_cores);
            policy.spread_far_cores = rule.spread_far_cores.unwrap_or(policy.spread_far_cores);
            policy.memory_headroom = rule.memory_headroom.unwrap_or(policy.memory_headroom);
            policy.properties.extend(rule.properties.clone());
            policy.burn_in = rule.burn_in.unwrap_or(policy.burn_in);
            policy.burn_in_each_boot = rule.burn_in_each_boot.unwrap_or(policy.burn_in_each_boot);
            policy.fence_whole_node = rule.fence_whole_node.unwrap_or(policy.fence_whole_node);
            policy.unlike_others = rule.unlike_others.unwrap_or(policy.unlike_others);
            policy.repair_check = rule.repair_check.clone().or(policy.repair_check);
        }
        policy.repair_check.take_if(|command| command.trim().is_empty());
        policy
    }
}

/// Memory that is not offered to jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Headroom {
    Percent(u8),
    Mib(u64),
}

impl Default for Headroom {
    /// More than the fall in memory that counts as noise, so that noise never makes a node smaller than its definition.
    fn default() -> Self {
        Self::Percent(5)
    }
}

impl Headroom {
    /// What is left for jobs of `total_mib`.
    pub fn leaves(self, total_mib: u64) -> u64 {
        match self {
            Self::Percent(percent) => total_mib * u64::from(100 - percent) / 100,
            Self::Mib(mib) => total_mib.saturating_sub(mib),
        }
    }
}

impl FromStr for Headroom {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (number, unit) = text.trim().split_at(text.trim().bytes().take_while(u8::is_ascii_digit).count());
        let headroom = match unit.trim().to_ascii_lowercase().as_str() {
            "%" => number.parse().ok().filter(|&percent| percent < 100).map(Self::Percent),
            "m" | "mb" | "mib" => number.parse().ok().map(Self::Mib),
            "g" | "gb" | "gib" => number.parse::<u32>().ok().map(|gib| Self::Mib(u64::from(gib) * 1024)),
            _ => None,
        };
        headroom.with_context(|| format!("{} is not a headroom such as 5%, 512MiB or 4GiB", Text::excerpt(text)))
    }
}

impl fmt::Display for Headroom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Mib(mib) => write!(f, "{mib}MiB"),
        }
    }
}

serde_as_string!(Headroom);

/// A lower-case identifier, which all three schedulers take as a name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PropertyName(String);

impl PropertyName {
    /// One of our own default names.
    pub fn built_in(name: &'static str) -> Self {
        Self(name.to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The name of something that the empty name turns off.
#[derive(Clone, Debug)]
pub struct OptionalName(Option<PropertyName>);

impl OptionalName {
    pub const OFF: Self = Self(None);

    pub fn built_in(name: &'static str) -> Self {
        Self(Some(PropertyName::built_in(name)))
    }

    pub fn get(&self) -> Option<&str> {
        self.0.as_ref().map(PropertyName::as_str)
    }
}

impl<'de> Deserialize<'de> for OptionalName {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let name = Some(String::deserialize(from)?).filter(|name| !name.is_empty());
        name.map(|name| name.parse()).transpose().map(Self).map_err(Error::custom)
    }
}

impl FromStr for PropertyName {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        ensure!(
            name.len() <= 63
                && name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
            "{} is not a property name: use up to 63 letters, digits and '_', starting with a letter",
            Text::excerpt(name)
        );
        Ok(Self(name.to_ascii_lowercase()))
    }
}

impl fmt::Display for PropertyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_string!(PropertyName);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_rule_overrides_only_the_keys_it_sets() {
        let rules = [
            toml::from_str("reserved_cores = 1\ncores_per_gpu = 2\nproperties = { rack = 'a', room = 'x' }").unwrap(),
            toml::from_str("hosts = 'n[1-2]'\ncores_per_gpu = 4\nproperties = { Rack = 'b' }").unwrap(),
        ];
        let policy = Policy::of(&"n2.example".parse().unwrap(), &rules);
        assert_eq!((policy.reserved_cores, policy.cores_per_gpu), (1, NonZeroUsize::new(4)));
        assert_eq!(policy.properties.values().map(Text::as_str).collect::<Vec<_>>(), ["b", "x"]);
        assert_eq!(Policy::of(&"n3".parse().unwrap(), &rules).cores_per_gpu, NonZeroUsize::new(2));
    }

    #[test]
    fn a_code_may_be_spelled_in_one_way_at_a_time() {
        let error = toml::from_str::<Rule>("findings = { port-down = 'warn', Port_Down = 'fence' }").unwrap_err();
        assert_eq!(error.message(), "port-down is given twice");
    }

    #[test]
    fn headroom_needs_a_unit() {
        assert_eq!("10%".parse::<Headroom>().unwrap().leaves(1000), 900);
        assert_eq!("4 GiB".parse::<Headroom>().unwrap().leaves(5000), 904);
        for text in ["4", "100%", "-1M", "1.5G"] {
            assert!(text.parse::<Headroom>().is_err(), "{text}");
        }
    }
}
