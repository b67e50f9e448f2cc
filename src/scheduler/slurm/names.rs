//! Finds Slurm's name for a node, which may differ from its host name.

use std::collections::HashMap;

use itertools::Itertools;

use super::{live::Live, pairs::hosts, site::Site};
use crate::{hardware::NodeName, scheduler::names::HostIndex};

#[derive(Default)]
pub struct Names {
    /// The names that Slurm has, by `NodeName::key`.
    known: HashMap<String, Vec<String>>,
    /// By the key of their `NodeHostname`.
    aliases: HashMap<String, String>,
}

impl Names {
    /// `ours` are the nodes that our files and records name.
    pub fn new<'a>(site: &'a Site, ours: impl Iterator<Item = &'a String>) -> Self {
        let mut names = Self::default();
        names.extend(site.nodes.keys().chain(ours));
        for line in &site.node_lines {
            let hostnames = line.written.get("NodeHostname").and_then(|list| hosts(list).ok()).unwrap_or_default();
            names.aliases.extend(hostnames.iter().map(|host| NodeName::key_of(host)).zip(line.names.iter().cloned()));
        }
        names
    }

    /// A cloud or dynamic node gets its host at run time, so the controller's word counts for more than the files'.
    pub fn learn(&mut self, live: &Live) {
        self.extend(live.nodes.keys());
        self.aliases.retain(|_, name| live.nodes.get(name).is_none_or(|node| node.hostname.is_none()));
        let aliased =
            live.nodes.iter().filter_map(|(name, node)| Some((!node.is_silent(), name, node.hostname.as_ref()?)));
        // The last one counts, and a node that is off may still have the host name that another has now.
        self.aliases.extend(aliased.sorted().map(|(_, name, host)| (NodeName::key_of(host), name.clone())));
    }

    fn extend<'a>(&mut self, names: impl Iterator<Item = &'a String>) {
        for name in names {
            let similar = self.known.entry(NodeName::key_of(name)).or_default();
            similar.extend((!similar.contains(name)).then(|| name.clone()));
        }
    }

    /// For a new node it is the short name, by which slurmd looks for itself. An `Err` is a refusal.
    pub fn of(&self, node: &NodeName) -> Result<String, String> {
        let similar = HostIndex::new(self.known.get(&node.key()).into_iter().flatten().map(String::as_str));
        let known = similar.find(node)?.or_else(|| self.aliases.get(&node.key()).map(String::as_str));
        Ok(known.unwrap_or(node.short()).to_owned())
    }
}
