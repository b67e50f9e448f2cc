//! The switches or blocks that we make of the cables, as Slurm's two formats have them.

use std::{collections::BTreeMap, fmt::Write};

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::{
    fabric::{SwitchName, Tree},
    hardware::{NodeName, NvlinkDomain},
    scheduler::slurm::{pairs::fold, version::Version},
};

type Domains = BTreeMap<NvlinkDomain, Vec<NodeName>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// Each node's leaf or block.
    pub groups: BTreeMap<String, String>,
    /// Each switch's parent.
    pub parents: BTreeMap<String, String>,
}

/// The text of a topology.conf: the tree's switches, or with `blocks` the domains.
pub fn topology_conf(tree: &Tree, domains: &Domains, blocks: bool, version: Option<Version>) -> Result<String> {
    if !blocks {
        return Ok(Layout::of_tree(tree).switch_lines());
    }
    let (version, layout) = (version.unwrap_or(Version::NEWEST), Layout::of_domains(domains));
    ensure!(version >= Version::BLOCKS, "Slurm {version} has no blocks. They came in {}", Version::BLOCKS);
    ensure!(!layout.groups.is_empty(), "no node reports an NVLink domain, so there is no block");
    let has_sizes = version >= Version::BLOCK_SIZES;
    ensure!(
        has_sizes || layout.sizes().all_equal(),
        "the NVLink domains differ in size, and Slurm {version} has no BlockSizes. That came in {}",
        Version::BLOCK_SIZES
    );
    Ok(layout.block_lines(block_size(layout.sizes(), version).filter(|_| has_sizes)))
}

/// The text of a topology.yaml, with the topologies `fabric` and `nvlink`. The first that has nodes is the default.
pub fn topology_yaml(tree: &Tree, domains: &Domains) -> String {
    let (switches, blocks, mut text) = (Layout::of_tree(tree), Layout::of_domains(domains), "---\n".to_owned());
    if !switches.groups.is_empty() {
        text += "- topology: fabric\n  cluster_default: true\n  tree:\n    switches:\n";
        for (name, nodes) in switches.members() {
            let _ = writeln!(text, "      - switch: {name}\n        nodes: \"{}\"", fold(nodes));
        }
        for (name, children) in switches.children() {
            let _ = writeln!(text, "      - switch: {name}\n        children: \"{children}\"");
        }
    }
    if let Some(size) = block_size(blocks.sizes(), Version::TOPOLOGY_YAML) {
        let _ = writeln!(text, "- topology: nvlink\n  cluster_default: {}", switches.groups.is_empty());
        let _ = writeln!(text, "  block:\n    block_sizes:\n      - {size}\n    blocks:");
        for (name, nodes) in blocks.members() {
            let _ = writeln!(text, "      - block: {name}\n        nodes: \"{}\"", fold(nodes));
        }
    }
    text
}

/// At most 47 characters.
pub fn block_name(domain: NvlinkDomain) -> String {
    format!("nvl-{:032x}-{}", domain.cluster, domain.clique)
}

/// The size that Slurm is to plan with: the usual one, or the smallest where it takes no block below it.
pub fn block_size(sizes: impl Iterator<Item = usize>, version: Version) -> Option<usize> {
    if version < Version::SHORT_BLOCKS {
        return sizes.min();
    }
    sizes.counts().into_iter().max_by_key(|&(size, blocks)| (size * blocks, size)).map(|(size, _)| size)
}

impl Layout {
    fn of_tree(tree: &Tree) -> Self {
        Self {
            groups: tree.hosts().map(|(host, leaf)| (host.short().to_owned(), leaf.to_string())).collect(),
            parents: tree.parents.iter().map(|(child, parent)| (child.to_string(), parent.to_string())).collect(),
        }
    }

    fn of_domains(domains: &Domains) -> Self {
        let nodes = domains.iter().flat_map(|(&domain, nodes)| nodes.iter().map(move |node| (node, domain)));
        let groups = nodes.map(|(node, domain)| (node.short().to_owned(), block_name(domain))).collect();
        Self { groups, ..Self::default() }
    }

    /// The nodes of each leaf or block.
    pub fn members(&self) -> BTreeMap<&str, Vec<&str>> {
        inverted(&self.groups)
    }

    fn sizes(&self) -> impl Iterator<Item = usize> {
        self.members().into_values().map(|nodes| nodes.len())
    }

    /// Each parent with its list, the lowest level first.
    fn children(&self) -> impl Iterator<Item = (&str, String)> {
        let lists = inverted(&self.parents).into_iter().map(|(parent, children)| (parent, children.join(",")));
        lists.sorted_by_cached_key(|(parent, _)| parent.parse::<SwitchName>().ok())
    }

    pub fn switch_lines(&self) -> String {
        let leaves =
            self.members().into_iter().map(|(name, nodes)| format!("SwitchName={name} Nodes={}\n", fold(nodes)));
        leaves.chain(self.children().map(|(name, list)| format!("SwitchName={name} Switches={list}\n"))).collect()
    }

    pub fn block_lines(&self, size: Option<usize>) -> String {
        let blocks =
            self.members().into_iter().map(|(name, nodes)| format!("BlockName={name} Nodes={}\n", fold(nodes)));
        blocks.chain(size.map(|size| format!("BlockSizes={size}\n"))).collect()
    }
}

fn inverted(map: &BTreeMap<String, String>) -> BTreeMap<&str, Vec<&str>> {
    map.iter().map(|(member, group)| (group.as_str(), member.as_str())).into_group_map().into_iter().collect()
}
