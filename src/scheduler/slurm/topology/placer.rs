//! Decides what our topology file holds: once all is approved, and with only the nodes that come and go.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    iter::successors,
};

use itertools::Itertools;

use super::{
    compare::Cables,
    layout::{Layout, block_name, block_size},
    network::{Kind, Network, Networks},
};
use crate::{
    fabric::SwitchName,
    scheduler::{
        DesiredNode, Intent,
        slurm::{
            cluster::Cluster,
            finding::{Finding, Verdict},
            version::Version,
        },
    },
};

/// The leaf of the nodes that no dump has shown. It has no parent, since no cable is known to lead to it.
pub const UNCABLED: &str = "uncabled";
/// Of our trees. It ends a walk through a file that somebody has given a cycle.
const DEPTH: usize = SwitchName::TOP as usize + 1;
const HEADER: &str = "# Written by hwmuster, for topology.conf to include. Edits here do not last.\n";

/// One state of our file.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Draft {
    pub layout: Layout,
    pub block_size: Option<usize>,
    /// `None` while there is no file.
    pub text: Option<String>,
}

/// The nodes that a write defines and removes.
#[derive(Default)]
pub struct Turnover {
    pub arriving: BTreeSet<String>,
    pub leaving: BTreeSet<String>,
}

pub struct Placer<'a> {
    cluster: &'a Cluster,
    cables: &'a Cables<'a>,
    turnover: Turnover,
    /// The nodes that are to stay as they are.
    kept: HashSet<String>,
    /// The site's own lines. Until they include our file, it is a draft that can replace them all.
    theirs: Option<Network>,
    /// The nodes that those place, or a node's own line.
    pub their_nodes: HashSet<String>,
    /// While the site's lines are yet to be replaced: for each of their nodes, the leaf that most nodes of its switch have.
    pub leaves_of_neighbours: HashMap<String, Option<SwitchName>>,
    pub kind: Kind,
    /// As we last wrote it.
    pub present: Draft,
}

impl<'a> Placer<'a> {
    pub fn new(cluster: &'a Cluster, cables: &'a Cables, fleet: &[DesiredNode], turnover: Turnover) -> Self {
        let site = &cluster.site;
        let kind = site.topology_plugin().unwrap_or(Kind::Tree);
        let written = cluster.overwritten.as_ref().and_then(|written| written.topology.as_ref());
        let present = written.or(cluster.managed.topology.as_ref()).map(|text| {
            let network = Networks::of_our_file(text, kind);
            let block_size = network.block_sizes.as_ref().and_then(|(sizes, _)| sizes.first().copied());
            Draft { layout: Layout::of_network(&network), block_size, text: Some(text.clone()) }
        });
        let network = Networks::of(site, Some(""), cluster.dialect().version).all.pop();
        let (theirs, replaced) = if site.topology.our_include.is_some() { (network, None) } else { (None, network) };
        let lines = site.node_lines.iter().filter(|line| line.effective.get("Topology").is_some());
        let listed = theirs.iter().flat_map(|network| &network.groups).flat_map(|group| &group.nodes);
        let kept = fleet.iter().filter(|node| node.intent == Intent::Keep);
        Self {
            kept: kept.filter_map(|node| cluster.names.of(&node.name).ok()).collect(),
            their_nodes: listed.chain(lines.flat_map(|line| &line.names)).cloned().collect(),
            theirs,
            leaves_of_neighbours: leaves_of_neighbours(replaced.filter(|_| kind == Kind::Tree), cables),
            present: present.unwrap_or_default(),
            cluster,
            cables,
            turnover,
            kind,
        }
    }

    pub fn is_node(&self, name: &str) -> bool {
        let Turnover { arriving, leaving } = &self.turnover;
        (self.cluster.defines(name) && !leaving.contains(name)) || arriving.contains(name)
    }

    /// With all that is measured.
    pub fn approved(&self) -> Draft {
        let Cluster { site, managed, .. } = self.cluster;
        let is_needed = self.present.text.is_some() || site.topology.our_include.is_some();
        if !is_needed && !self.cables.tell_of(self.kind) {
            return Draft::default();
        }
        let (theirs, present) = (&self.their_nodes, &self.present.layout);
        let mut groups = present.groups.clone();
        // A node that is being handed over is in no file for a while.
        let is_gone = |node: &str| self.turnover.leaving.contains(node) || self.cluster.is_unknown_to_controller(node);
        groups.retain(|node, _| !theirs.contains(node) && (self.is_node(node) || !is_gone(node)));
        let (nodes, beside) = (site.nodes.keys().chain(managed.nodes.keys()), &self.leaves_of_neighbours);
        let nodes = nodes.chain(&self.turnover.arriving);
        for node in nodes.filter(|node| self.is_node(node) && !theirs.contains(*node)) {
            let had = present.groups.get(node);
            let measured = self.measured(node).filter(|_| had.is_none() || !self.kept.contains(node));
            let known =
                had.filter(|&had| had != UNCABLED).cloned().or_else(|| Some(beside.get(node)?.as_ref()?.to_string()));
            groups.extend(measured.or(known).or_else(|| self.last_resort()).map(|it| (node.clone(), it)));
        }
        let tree = self.cables.tree;
        let cabled: HashSet<_> = tree.leaves.keys().chain(tree.parents.values()).map(ToString::to_string).collect();
        // The store may have been lost, and with it what kept the parents of a dump that shows less.
        let absent = groups.values().unique().filter(|&leaf| !cabled.contains(leaf));
        let hidden: HashSet<_> = absent
            .flat_map(|leaf| successors(Some(leaf), |it| present.parents.get(*it)).take(DEPTH))
            .cloned()
            .collect();
        let moved = present.parents.iter().filter(|(_, parent)| !cabled.contains(*parent));
        let heirs: HashMap<_, _> =
            moved.filter_map(|(child, parent)| Some((parent, self.cabled_parent(child)?))).collect();
        self.draft(Layout { groups, ..Layout::default() }, |switch| {
            let had = present.parents.get(switch);
            let kept = had.filter(|&parent| hidden.contains(parent) || !cabled.contains(switch));
            self.cabled_parent(switch).or_else(|| kept.map(|parent| heirs.get(parent).unwrap_or(parent).clone()))
        })
    }

    fn cabled_parent(&self, switch: &str) -> Option<String> {
        Some(self.cables.tree.path(switch.parse::<SwitchName>().ok()?).nth(1)?.to_string())
    }

    /// The nodes that would be moved if they were not to stay as they are.
    pub fn held_back(&self) -> impl Iterator<Item = &String> {
        let differs = |node: &&String| {
            self.measured(node).zip(self.present.layout.groups.get(*node)).is_some_and(|(a, b)| a != *b)
        };
        self.kept.iter().filter(differs)
    }

    /// With only the places that come and go with a node.
    pub fn unapproved(&self) -> Draft {
        let (theirs, present) = (&self.their_nodes, &self.present.layout);
        let mut groups = present.groups.clone();
        groups.retain(|node, _| !self.turnover.leaving.contains(node));
        for node in self.turnover.arriving.iter().filter(|&it| !theirs.contains(it) && !present.groups.contains_key(it))
        {
            groups.extend(self.measured(node).or_else(|| self.last_resort()).map(|group| (node.clone(), group)));
        }
        // Making the file, or changing its kind, takes an approval.
        let other = if self.kind == Kind::Tree { Kind::Block } else { Kind::Tree };
        let is_fit = self.present.text.as_ref().is_some_and(|text| !text.contains(other.key()));
        if groups == present.groups || !is_fit {
            return self.present.clone();
        }
        let known: HashSet<_> = present.groups.values().chain(present.parents.values()).map(String::as_str).collect();
        self.draft(Layout { groups, ..Layout::default() }, |switch| {
            if known.contains(switch) { present.parents.get(switch).cloned() } else { self.cabled_parent(switch) }
        })
    }

    /// A mistake that the site's topology.conf would have with this draft and has not now, or why we cannot tell.
    pub fn obstacle(&self, draft: &Draft) -> Option<Finding> {
        if draft.text == self.present.text || self.cluster.site.topology.our_include.is_none() {
            return None;
        }
        let version = self.cluster.dialect().version;
        let [(before, _), (after, is_whole)] = [&self.present, draft].map(|draft| {
            let networks = Networks::of(&self.cluster.site, draft.text.as_deref(), version);
            (networks.lint(&|node| self.is_node(node), version), networks.is_whole)
        });
        let known: HashSet<_> = before.iter().map(|finding| &finding.text).collect();
        let is_new = |it: &Finding| it.is_wrong() && !known.contains(&it.text);
        after.into_iter().find(|it| is_new(it) || (!is_whole && it.verdict == Verdict::Unchecked))
    }

    /// What a write that is not approved puts in place.
    pub fn safe_and_unapproved(&self) -> Draft {
        Some(self.unapproved()).filter(|draft| self.obstacle(draft).is_none()).unwrap_or_else(|| self.present.clone())
    }

    pub fn measured(&self, node: &str) -> Option<String> {
        match self.kind {
            Kind::Tree => self.cables.leaf(node).map(|leaf| leaf.to_string()),
            Kind::Block => self.cables.domains.get(node).copied().map(block_name),
        }
    }

    fn last_resort(&self) -> Option<String> {
        (self.kind == Kind::Tree).then(|| UNCABLED.into())
    }

    /// Adds the parents or the block size.
    fn draft(&self, mut layout: Layout, parent_of: impl Fn(&str) -> Option<String>) -> Draft {
        if self.kind == Kind::Block {
            let block_size = self.fit_blocks(&mut layout);
            return Draft { text: Some(HEADER.to_owned() + &layout.block_lines(block_size)), layout, block_size };
        }
        let mut open = layout.groups.values().unique().cloned().collect_vec();
        while let Some(switch) = open.pop() {
            let parent = parent_of(&switch);
            open.extend(parent.filter(|parent| layout.parents.insert(switch, parent.clone()).is_none()));
        }
        Draft { text: Some(HEADER.to_owned() + &layout.switch_lines()), layout, block_size: None }
    }

    /// Gives the block size, unless the site has one. A new block that Slurm would refuse under that is left out.
    fn fit_blocks(&self, layout: &mut Layout) -> Option<usize> {
        let version = self.cluster.dialect().version;
        let sizes = layout.groups.iter().filter(|(node, _)| self.is_node(node)).map(|(_, it)| it.clone()).counts();
        let Some((their_sizes, _)) = self.theirs.as_ref().and_then(|network| network.block_sizes.as_ref()) else {
            let theirs = self.theirs.iter().flat_map(|it| &it.groups).map(|it| it.size(&|node| self.is_node(node)));
            let all = sizes.values().copied().chain(theirs).filter(|&size| size > 0);
            return block_size(all, version).filter(|_| !sizes.is_empty());
        };
        let least = their_sizes.first().filter(|_| version < Version::SHORT_BLOCKS);
        layout.groups.retain(|node, block| sizes.get(block) >= least || self.present.layout.groups.contains_key(node));
        None
    }
}

fn leaves_of_neighbours(network: Option<Network>, cables: &Cables) -> HashMap<String, Option<SwitchName>> {
    let places = network.into_iter().flat_map(|network| network.groups).flat_map(|group| {
        let counts = group.nodes.iter().filter_map(|node| cables.leaf(node)).counts();
        let leaf = counts.into_iter().max_by_key(|&(leaf, count)| (count, leaf)).map(|(leaf, _)| leaf);
        group.nodes.into_iter().map(move |node| (node, leaf))
    });
    places.into_grouping_map().max()
}
