//! The topologies that the site's files describe, whichever format they are in.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::yaml;
use crate::{
    hardware::Text,
    scheduler::slurm::{
        finding::{At, Effect, Finding, Location, Verdict},
        keys::{Keys, bad_keys},
        pairs::{hostlist, number},
        site::Site,
        source::{Line, TOPOLOGY_CONF, TOPOLOGY_FILE, TOPOLOGY_YAML},
        syntax::logical_lines,
        version::Version,
    },
};

pub const STOPS: Effect = Effect::ControllerStops;
/// On the names in all lists. 20,000 nodes under 8 leaves each, in 10 topologies, come to less.
const NAME_LIMIT: u64 = 2_000_000;
const SWITCH_KEYS: Keys = &[(Version::OLDEST, &["SwitchName", "Nodes", "Switches", "LinkSpeed"])];
const BLOCK_KEYS: Keys =
    &[(Version::OLDEST, &["BlockName", "Nodes", "BlockLevels"]), (Version::BLOCK_SIZES, &["BlockSizes"])];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Tree,
    Block,
}

/// A switch or a block.
#[derive(Debug)]
pub struct Group {
    pub name: String,
    pub at: Location,
    pub nodes: Vec<String>,
    pub children: Vec<String>,
}

/// One of what Slurm calls topologies.
#[derive(Debug)]
pub struct Network {
    pub name: String,
    pub at: Location,
    pub kind: Kind,
    pub groups: Vec<Group>,
    pub block_sizes: Option<(Vec<usize>, Location)>,
}

#[derive(Debug, Default)]
pub struct Networks {
    pub all: Vec<Network>,
    /// The names of all that Slurm loads, also of other kinds. The first is for the partitions that name none.
    pub names: Vec<String>,
    pub is_yaml: bool,
    /// What showed in the reading.
    pub findings: Vec<Finding>,
    /// Nothing is missing from `all`.
    pub is_whole: bool,
    /// The node lines that have `Topology=`, by their nodes.
    pub node_lines: HashMap<String, Location>,
    /// slurmctld skips a list that it cannot read.
    is_lenient: bool,
    spent: u64,
}

impl Kind {
    pub fn of_plugin(plugin: &str) -> Option<Self> {
        [Self::Tree, Self::Block]
            .into_iter()
            .find(|kind| kind.plugin().strip_prefix("topology/") == plugin.rsplit('/').next())
    }

    pub fn plugin(self) -> &'static str {
        if self == Self::Tree { "topology/tree" } else { "topology/block" }
    }

    pub fn noun(self) -> &'static str {
        if self == Self::Tree { "switch" } else { "block" }
    }

    pub fn key(self) -> &'static str {
        if self == Self::Tree { "SwitchName" } else { "BlockName" }
    }
}

impl Site {
    pub fn topology_plugin(&self) -> Option<Kind> {
        Kind::of_plugin(self.settings.get("TopologyPlugin")?)
    }

    pub fn uses_topology_yaml(&self, version: Version) -> bool {
        self.topology_yaml.is_some() && version >= Version::TOPOLOGY_YAML
    }
}

impl Networks {
    /// `ours` is the text of our file, if that exists.
    pub fn of(site: &Site, ours: Option<&str>, version: Version) -> Self {
        let (is_yaml, is_lenient) = (site.uses_topology_yaml(version), version < Version::STRICT_TOPOLOGY);
        let mut networks = Self { is_yaml, is_lenient, ..Self::default() };
        match &site.topology_yaml {
            Some(Ok(text)) if is_yaml => yaml::read(text, &mut networks),
            Some(Err(cause)) if is_yaml => {
                networks.findings.push(Location::of_file(TOPOLOGY_YAML).says(Verdict::Unchecked, cause));
            }
            _ => networks.read_conf(site, ours, version),
        }
        networks.is_whole |= is_yaml && networks.findings.is_empty();
        if version >= Version::TOPOLOGY_YAML && !networks.names.is_empty() && networks.is_whole {
            networks.follow_node_lines(site, version);
        }
        networks
    }

    /// Our file by itself, without its lines of another kind.
    pub fn of_our_file(text: &str, kind: Kind) -> Network {
        let mut networks = Self::default();
        let lines = networks.our_lines(text);
        networks.network(kind, lines.iter(), Version::NEWEST)
    }

    fn read_conf(&mut self, site: &Site, ours: Option<&str>, version: Version) {
        let (source, plugin) = (&site.topology, site.topology_plugin());
        let mut our_lines = Vec::new();
        match (&source.our_include, ours) {
            (None, _) => {}
            (Some(_), Some(text)) => our_lines = self.our_lines(text),
            (Some(include), None) => {
                let finding = include.at.wrong(STOPS, format!("{TOPOLOGY_FILE} does not exist"));
                self.findings.push(finding.then("Remove the line until `hwmuster apply` has made the file"));
            }
        }
        let (before, after) = source.lines.split_at(source.our_include.as_ref().map_or(0, |it| it.position));
        let lines = before.iter().chain(&our_lines).chain(after);
        // Without its plugin, the file is only compared.
        let is_there = |kind: &Kind| lines.clone().any(|line| line.pairs.head(kind.key()).is_some());
        if let Some(kind) = plugin.or_else(|| [Kind::Tree, Kind::Block].into_iter().find(is_there)) {
            let network = self.network(kind, lines, version);
            self.all.push(network);
        }
        self.is_whole = self.findings.is_empty() && source.is_whole();
        self.findings.extend(source.mistakes.iter().chain(&source.doubts).cloned());
        self.findings.extend(source.wildcards(STOPS, version));
        self.names.extend(plugin.map(|_| "default".into()));
        self.findings.retain(|_| plugin.is_some());
    }

    fn our_lines(&mut self, text: &str) -> Vec<Line> {
        let parse = |(number, text): (usize, String)| {
            let at = Location { line: Some(number), ..Location::of_file(TOPOLOGY_FILE) };
            let mistake = |cause: anyhow::Error| at.wrong(STOPS, cause.to_string()).then("Remove the line");
            Some(Line { pairs: text.parse().map_err(|cause| self.findings.push(mistake(cause))).ok()?, at })
        };
        logical_lines(text).filter_map(parse).collect()
    }

    fn network<'a>(&mut self, kind: Kind, lines: impl Iterator<Item = &'a Line>, version: Version) -> Network {
        let (mut groups, mut block_sizes) = (Vec::new(), None);
        let (keys, other) = if kind == Kind::Tree { (SWITCH_KEYS, Kind::Block) } else { (BLOCK_KEYS, Kind::Tree) };
        for Line { at, pairs } in lines {
            if pairs.head(other.key()).is_some() {
                let finding = at.wrong(STOPS, format!("{} takes no {}", kind.plugin(), other.key()));
                let cure = if &*at.file == TOPOLOGY_FILE { "Run `hwmuster apply`" } else { "Remove such lines" };
                // One finding stands for all such lines.
                if !self.findings.iter().any(|it| it.text == finding.text) {
                    self.findings.push(finding.then(format!("{cure}, or set TopologyPlugin={}", other.plugin())));
                }
            } else if let Some((_, cause)) = bad_keys(pairs, keys, version).next() {
                self.findings.push(at.wrong(STOPS, cause).then("Correct or remove it"));
            } else if let Some(name) = pairs.head(kind.key()) {
                groups.push(self.group(name, at, pairs.get("Nodes"), pairs.get("Switches")));
            } else if let Some(sizes) = pairs.head("BlockSizes") {
                block_sizes = Some((sizes.split(',').map(|size| number(size).unwrap_or(0)).collect(), at.clone()));
            } else if pairs.head("BlockLevels").is_some() {
                let finding = at.wrong(STOPS, format!("BlockLevels is gone since Slurm {}", Version::BLOCK_SIZES));
                self.findings.extend((version >= Version::BLOCK_SIZES).then(|| finding.then("Write BlockSizes")));
            } else {
                let finding = at.wrong(STOPS, format!("the line does not start with {}=", kind.key()));
                self.findings.push(finding.then("Join it to the line before, or end that with a backslash"));
            }
        }
        Network { name: "default".into(), at: Location::of_file(TOPOLOGY_CONF), kind, groups, block_sizes }
    }

    pub fn group(&mut self, name: &str, at: &Location, nodes: Option<&str>, children: Option<&str>) -> Group {
        let [nodes, children] = [nodes, children].map(|list| self.expand(list.unwrap_or_default(), at));
        Group { name: name.to_owned(), at: at.clone(), nodes, children }
    }

    fn expand(&mut self, list: &str, at: &Location) -> Vec<String> {
        match hostlist(list) {
            Ok(_) if self.spent > NAME_LIMIT => {}
            Ok(_) if list.contains('{') => {
                self.findings.push(at.says(Verdict::Unchecked, "it lists nodes by a function"))
            }
            Ok(names) => {
                self.spent = self.spent.saturating_add(names.size());
                if self.spent <= NAME_LIMIT {
                    return names.words().collect();
                }
                let text = format!("by this line, the lists expand past the limit of {NAME_LIMIT} names");
                self.findings.push(at.says(Verdict::Unchecked, text));
            }
            Err(cause) => {
                let verdict = if self.is_lenient { Verdict::Unchecked } else { Verdict::Wrong(STOPS) };
                self.findings.push(at.says(verdict, cause.to_string()).then("Correct it"));
            }
        }
        Vec::new()
    }

    /// `Topology=name:parent:leaf,name:block` moves a line's nodes, and makes the switches that are missing.
    fn follow_node_lines(&mut self, site: &Site, version: Version) {
        let lines: Vec<_> = site.node_lines.iter().filter(|line| line.effective.get("Topology").is_some()).collect();
        let mut paths = HashMap::<_, Vec<_>>::new();
        for &line in &lines {
            let items = line.effective.list("Topology").filter_map(|item| item.split_once(':'));
            for (name, path) in items.unique_by(|(name, _)| *name) {
                paths.entry(name).or_default().push((line, path));
                if !self.names.iter().any(|known| known == name) {
                    let text = format!("Topology= names {}, and there is no such topology", Text::excerpt(name));
                    self.findings.push(line.at.wrong(STOPS, text).then("Correct it"));
                }
            }
            self.node_lines.extend(line.names.iter().map(|node| (node.clone(), line.at.clone())));
        }
        for network in self.all.iter_mut().filter(|_| !lines.is_empty()) {
            let paths = paths.remove(network.name.as_str()).unwrap_or_default();
            let named: HashSet<_> = paths.iter().flat_map(|(line, _)| &line.names).collect();
            let has_key = |node: &str| site.line_of(node).is_some_and(|line| line.effective.get("Topology").is_some());
            let leaves =
                |node: &String| named.contains(node) || (version >= Version::NODE_TOPOLOGY_IS_WHOLE && has_key(node));
            network.groups.iter_mut().for_each(|group| group.nodes.retain(|node| !leaves(node)));
            let mut index: HashMap<_, _> = network.groups.iter().map(|group| group.name.clone()).zip(0..).collect();
            for (line, path) in paths {
                let mut last: Option<usize> = None;
                for name in path.split(':') {
                    if let Some(parent) = last.filter(|_| network.kind == Kind::Tree && !index.contains_key(name)) {
                        network.groups[parent].children.push(name.to_owned());
                        index.insert(name.to_owned(), network.groups.len());
                        let (name, at) = (name.to_owned(), line.at.clone());
                        network.groups.push(Group { name, at, nodes: Vec::new(), children: Vec::new() });
                    }
                    last = index.get(name).copied();
                }
                match last {
                    Some(group) if !network.groups[group].children.is_empty() => {
                        let text = format!(
                            "Topology= ends in {}, which is no leaf",
                            Text::excerpt(&network.groups[group].name)
                        );
                        self.findings.push(line.at.wrong(STOPS, text).then("Add the node's leaf to it"));
                    }
                    Some(group) => network.groups[group].nodes.extend(line.names.iter().cloned()),
                    None => {
                        let (noun, path) = (network.kind.noun(), Text::excerpt(path));
                        let text = format!("Topology= names {path}, and there is no such {noun}");
                        self.findings.push(line.at.says(Verdict::Unchecked, text).then("Correct it"));
                    }
                }
            }
        }
    }
}
