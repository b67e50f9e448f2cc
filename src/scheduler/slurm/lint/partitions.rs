//! Checks the partitions, and the lists of nodes that they draw on.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{Dynamic, Linter, STOPS};
use crate::{
    hardware::Text,
    scheduler::slurm::{
        finding::{At, Location, Verdict},
        keys::too_new,
        pairs::{fold, hosts, items},
        version::Version,
    },
};

const LATE_PARTITION_KEYS: [(&str, Version); 3] = [
    ("MaxCPUsPerNode", Version::MAX_CPUS_PER_NODE),
    ("DefCpuPerGPU", Version::CPUS_PER_GPU),
    ("MaxCPUsPerSocket", Version::MAX_CPUS_PER_SOCKET),
];

impl<'a> Linter<'a> {
    /// An undefined node stops the controller only where a partition gets it.
    pub fn node_lists(&mut self, dynamic: Dynamic) {
        let (site, managed, version) = (self.site, self.managed, self.version);
        let sets: HashMap<_, _> = site.slurm.starting("NodeSet").collect();
        let is_node = |name: &str| {
            site.nodes.contains_key(name) || (site.slurm.our_include.is_some() && managed.nodes.contains_key(name))
        };
        let (mut default, mut lists) = (None, Vec::new());
        for (name, line) in site.slurm.starting("PartitionName") {
            let own = line.pairs.get("Nodes").map(|_| line);
            if name.eq_ignore_ascii_case("DEFAULT") { default = own.or(default) } else { lists.extend(own.or(default)) }
        }
        lists.dedup_by_key(|line| &line.at);
        let named = lists.iter().flat_map(|line| line.pairs.list("Nodes")).unique().filter_map(|it| sets.get(it));
        let in_use: HashSet<_> = lists.iter().chain(named).map(|line| &line.at).collect();
        for (line, key) in site.node_lists() {
            let Some(list) = line.pairs.get(key).filter(|list| !list.eq_ignore_ascii_case("ALL")) else { continue };
            let grave = if in_use.contains(&line.at) { Verdict::Wrong(STOPS) } else { Verdict::Advice };
            let (functions, plain): (Vec<_>, Vec<_>) =
                items(list).partition(|item| item.contains(['{', '}']) && version >= Version::HOSTLIST_FUNCTIONS);
            let names = match hosts(&plain.join(",")) {
                Ok(names) => names,
                Err(cause) => {
                    self.add(line.at.says(grave, cause.to_string()).then("Correct it"));
                    continue;
                }
            };
            let is_dynamic = |name: &str| matches!(dynamic, Dynamic::Are(is_dynamic) if is_dynamic(name));
            let is_set = |name: &str| sets.contains_key(name) && line.pairs.head("NodeSet").is_none();
            let is_known = |name: &&str| is_node(name) || is_set(name) || is_dynamic(name);
            let (known, unknown): (Vec<_>, Vec<_>) = names.iter().map(String::as_str).partition(is_known);
            if unknown.is_empty() {
                continue;
            }
            let is_function = unknown.iter().any(|name| name.contains('{'));
            let text = format!("no NodeName line defines {}", Text::from(fold(unknown)));
            let may_be_dynamic = matches!(dynamic, Dynamic::Unknown) && site.settings.get("MaxNodeCount").is_some();
            let right = line.pairs.and(
                key,
                [fold(known)].iter().map(String::as_str).chain(functions).filter(|it| !it.is_empty()).join(","),
            );
            if grave == Verdict::Advice {
                self.add(line.at.says(grave, text));
            } else if is_function {
                let since = Version::HOSTLIST_FUNCTIONS;
                self.add(line.at.says(grave, text).then(format!("Such functions came in {since}. Use a NodeSet")));
            } else if may_be_dynamic || site.slurm.is_incomplete {
                let unless =
                    if may_be_dynamic { "its saved state has that as a dynamic node" } else { "an unread file does" };
                self.add(line.at.says(Verdict::Unchecked, format!("{text}. slurmctld stops, unless {unless}")));
            } else if right.get(key) == Some("") {
                self.add(line.at.says(grave, text).then("Define it, or correct the name"));
            } else {
                let next_step = format!("Define it, or use the line: {}", Text::from(right.to_string()));
                self.cure(line.at.says(grave, text).then(next_step), vec![right]);
            }
        }
        let verdict = if version <= Version::of(22, 5) { Verdict::Advice } else { Verdict::Wrong(STOPS) };
        for (name, line) in site.slurm.starting("NodeSet").filter(|(name, _)| is_node(name)) {
            self.add(
                line.at.says(verdict, format!("{} is also a node's name", Text::from(name))).then("Rename the NodeSet"),
            );
        }
    }

    pub fn partitions(&mut self) {
        let (version, table) = (self.version, Location::of_file("[slurm.partitions]"));
        let theirs = self.site.slurm.starting("PartitionName").map(|(_, line)| (&line.at, &line.pairs));
        let mut names = HashSet::new();
        for (at, line) in self.managed.partitions.iter().map(|line| (&table, line)).chain(theirs) {
            for (key, since) in LATE_PARTITION_KEYS.into_iter().filter(|it| version < it.1 && line.get(it.0).is_some())
            {
                let next_step = format!("Without it: {}", Text::from(line.without(&[key]).to_string()));
                self.add(at.wrong(STOPS, too_new(key, since, version)).then(next_step));
            }
            let name = line.head("PartitionName").filter(|name| !name.eq_ignore_ascii_case("DEFAULT"));
            if let Some(name) = name.filter(|&name| !names.insert(name)) {
                let text = format!("partition {} is defined twice", Text::from(name));
                self.add(at.wrong(STOPS, text).then("Keep one definition"));
            }
        }
    }
}
