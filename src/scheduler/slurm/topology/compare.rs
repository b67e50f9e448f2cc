//! Compares the site's topologies with the cables and the NVLink domains, by structure and never by names.

use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;

use super::network::{Kind, Network, Networks};
use crate::{
    fabric::{Homes, Misplaced, SwitchName, Tree, misplaced, rails},
    hardware::{NvlinkDomain, Text},
    scheduler::slurm::{
        finding::{At, Effect, Finding, Location, Verdict},
        managed::Managed,
        names::Names,
        pairs::{hosts, items},
        site::Site,
        source::{TOPOLOGY_CONF, TOPOLOGY_FILE},
    },
};

/// With the nodes that it is about.
pub type NodeFinding = (Finding, Vec<String>);

/// What was measured, by Slurm's names for the nodes.
pub struct Cables<'a> {
    pub tree: &'a Tree,
    /// In lower case, since an adapter may spell a new node's name otherwise than its report.
    leaves: HashMap<String, Homes<'a, SwitchName>>,
    pub domains: HashMap<String, NvlinkDomain>,
}

impl<'a> Cables<'a> {
    pub fn new(tree: &'a Tree, names: &Names, domains: HashMap<String, NvlinkDomain>) -> Self {
        let leaves = tree.homes().filter_map(|(host, homes)| Some((names.of(host).ok()?.to_ascii_lowercase(), homes)));
        Self { tree, leaves: leaves.collect(), domains }
    }

    /// The dump may be older than a renaming, or the adapter may still give the old name.
    pub fn follow_rename(&mut self, old: &str, new: &str) {
        if let Some(homes) = self.homes(old) {
            self.leaves.entry(new.to_ascii_lowercase()).or_insert(homes);
        }
    }

    pub fn leaf(&self, node: &str) -> Option<SwitchName> {
        self.homes(node).map(|(leaf, _)| leaf)
    }

    fn homes(&self, node: &str) -> Option<Homes<'a, SwitchName>> {
        self.leaves.get(&node.to_ascii_lowercase()).copied()
    }

    /// Whether anything was measured that a topology of this kind can be compared with.
    pub fn tell_of(&self, kind: Kind) -> bool {
        if kind == Kind::Tree { !self.leaves.is_empty() } else { !self.domains.is_empty() }
    }
}

impl Networks {
    /// The nodes that are not where they are measured to be, and those that were not measured.
    pub fn compare(&self, cables: &Cables, is_node: &dyn Fn(&str) -> bool) -> Vec<NodeFinding> {
        let networks = self.all.iter().filter(|network| self.is_whole && cables.tell_of(network.kind));
        let mut found = Vec::new();
        for network in networks {
            let mut members = BTreeMap::<_, Vec<_>>::new();
            for (position, group) in network.groups.iter().enumerate() {
                let nodes = group.nodes.iter().filter(|node| is_node(node)).unique();
                nodes.for_each(|node| members.entry(node.as_str()).or_default().push(position));
            }
            found.extend(if network.kind == Kind::Tree { switches } else { blocks }(network, &members, cables));
        }
        let mut found = found.into_iter().flat_map(|it| self.blame_node_lines(it)).collect_vec();
        found.retain(|(_, nodes)| !nodes.is_empty());
        found
    }

    /// A node's own line counts before the topology's file.
    fn blame_node_lines(&self, (finding, nodes): NodeFinding) -> Vec<NodeFinding> {
        let line =
            |node: &String| self.node_lines.get(node).filter(|_| finding.verdict.effect() == Some(Effect::FarNodes));
        let by_line = nodes.into_iter().into_group_map_by(line).into_iter().sorted();
        let blame = |at: &Location| at.wrong(Effect::FarNodes, finding.text.clone()).then("Correct its Topology=");
        by_line.map(|(at, nodes)| (at.map_or_else(|| finding.clone(), blame), nodes)).collect()
    }

    pub fn has_switches(&self) -> bool {
        self.is_whole && self.all.iter().any(|network| network.kind == Kind::Tree)
    }

    /// Why the cables are of no use to Slurm, if they are not.
    pub fn disuse(&self, cables: &Cables) -> Option<Finding> {
        let (text, next_step) = match (self.names.is_empty(), self.has_switches()) {
            _ if !cables.tell_of(Kind::Tree) || !(self.is_whole || self.findings.is_empty()) => return None,
            (false, true) => return None,
            (true, true) => ("Slurm does not read it", "Set TopologyPlugin=topology/tree"),
            (_, false) => ("Slurm has no switches to compare with the cables", "`hwmuster topology` prints them"),
        };
        let at = self.all.first().map_or_else(|| Location::of_file(TOPOLOGY_CONF), |network| network.at.clone());
        Some(at.says(Verdict::Unchecked, text).then(next_step))
    }

    /// The nodes that get no job, because the topology of one of their partitions lacks them.
    pub fn unplaced(&self, site: &Site, managed: &Managed) -> Vec<NodeFinding> {
        let is_future = |node: &str| site.line_of(node).is_some_and(|line| line.effective.has("State", "FUTURE"));
        let users = if self.is_yaml { self.users(site, managed) } else { HashMap::new() };
        let is_ours = site.topology.our_include.is_some() && !self.is_yaml;
        let networks = self.all.iter().filter(|_| !self.names.is_empty() && self.is_whole);
        let unplaced = networks.filter_map(|network| {
            let used_by =
                if users.is_empty() && network.name == self.names[0] { &None } else { users.get(&*network.name)? };
            let placed: HashSet<_> = network.groups.iter().flat_map(|group| &group.nodes).collect();
            let nodes = site.nodes.keys().merge(managed.nodes.keys()).dedup();
            let nodes = nodes.filter(|node| !placed.contains(node) && !is_future(node));
            let nodes = nodes.filter(|&node| used_by.as_ref().is_none_or(|nodes| nodes.contains(node)));
            let next_step = match network.kind {
                _ if !is_ours => "Add it to one, and have slurmctld load that",
                Kind::Tree => "Run `hwmuster apply` with write = true under [fabric], or add it to one of yours",
                Kind::Block => "If it is in an NVLink domain, run `hwmuster apply` with write = true under [fabric]. Or add it to a block of yours",
            };
            let finding = network.at.wrong(Effect::NoJobs, format!("it is in no {}", network.kind.noun()));
            Some((finding.then(next_step), nodes.cloned().collect_vec()))
        });
        unplaced.filter(|(_, nodes)| !nodes.is_empty()).collect()
    }

    /// For each topology, the nodes of the partitions that use it. `None` is all. A set by feature counts as empty.
    fn users<'a>(&'a self, site: &'a Site, managed: &'a Managed) -> HashMap<&'a str, Option<HashSet<String>>> {
        let sets: HashMap<_, _> = site.slurm.starting("NodeSet").collect();
        let (mut lists, mut default) =
            (HashMap::<_, HashSet<_>>::new(), [self.names.first().map(String::as_str), None]);
        for line in site.slurm.starting("PartitionName").map(|(_, line)| &line.pairs).chain(&managed.partitions) {
            let [topology, nodes] = [line.get("Topology").or(default[0]), line.get("Nodes").or(default[1])];
            if line.has("PartitionName", "DEFAULT") {
                default = [topology, nodes];
            } else if let Some(topology) = topology {
                let resolve = |item| sets.get(item).map_or(Some(item), |set| set.pairs.get("Nodes"));
                lists.entry(topology).or_default().extend(items(nodes.unwrap_or_default()).filter_map(resolve));
            }
        }
        let nodes = |lists: HashSet<&str>| {
            let is_all = lists.iter().any(|list| list.eq_ignore_ascii_case("ALL"));
            (!is_all).then(|| lists.into_iter().filter_map(|list| hosts(list).ok()).flatten().collect())
        };
        lists.into_iter().map(|(topology, lists)| (topology, nodes(lists))).collect()
    }
}

/// For each node, the positions of the groups that list it.
type Members<'a> = BTreeMap<&'a str, Vec<usize>>;

fn switches(network: &Network, members: &Members, cables: &Cables) -> Vec<NodeFinding> {
    let (mut sets, mut placed, mut lacking) = (Sets((0..network.groups.len()).collect()), Vec::new(), Vec::new());
    rails(&members.values().cloned().collect_vec(), network.groups.len()).for_each(|(a, b)| sets.join(a, b));
    for (&node, leaves) in members {
        match cables.homes(node) {
            Some(homes) => placed.extend(leaves.iter().map(|&it| sets.find(it)).unique().map(|it| (node, it, homes))),
            None => lacking.push(node.to_owned()),
        }
    }
    let mut wrong = misplaced(placed.iter().copied());
    let mut placed = placed.into_iter().map(|(node, written, (leaf, _))| (node, written, leaf)).collect_vec();
    // A leaf that repeats some nodes of one group, and has no others, is a rail that only those have.
    let groups = placed.iter().map(|&(_, written, measured)| (written, measured)).unique().counts_by(|it| it.0);
    wrong.retain(|it| groups[&it.written] > 1 || it.nodes.iter().any(|node| members[node].len() == 1));
    let strays: HashSet<_> = wrong.iter().map(|it| (it.written, it.measured)).collect();
    let mut found = wrong.into_iter().map(|it| stray(network, it, "its cables lead to")).collect_vec();
    // A node that is in the wrong switch tells nothing of where that switch is.
    placed.retain(|&(_, written, measured)| !strays.contains(&(written, measured)) || is_ours(network, written));

    let index: HashMap<_, _> = network.groups.iter().map(|group| &group.name).zip(0..).collect();
    for (parent, group) in network.groups.iter().enumerate() {
        group.children.iter().filter_map(|name| index.get(name)).for_each(|&child| sets.join(parent, child));
    }
    let mut islands = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (node, written, leaf) in placed {
        let fabric = islands.entry(cables.tree.path(leaf).last()).or_default();
        fabric.entry(sets.find(written)).or_default().push((node, written));
    }
    let roots =
        islands.values().flatten().map(|(root, nodes)| (root, nodes.iter().map(|it| it.0).dedup().collect_vec()));
    for (&root, mut subnets) in roots.into_group_map().into_iter().sorted().filter(|it| !is_ours(network, *it.0)) {
        subnets.sort_by_key(|nodes| std::cmp::Reverse(nodes.len()));
        let text = "no cable connects it to the other nodes that have a switch in common with it, so a job across them has no fabric";
        let finding = network.groups[root].at.says(Verdict::Advice, text).then("Give each subnet a root of its own");
        found.push((finding, subnets[1..].iter().flatten().map(ToString::to_string).collect()));
    }
    for islands in islands.into_values() {
        let mut islands = islands.into_values().sorted_by_key(|nodes| std::cmp::Reverse(nodes.len()));
        let Some(main) = islands.next().map(|nodes| Text::excerpt(&network.groups[nodes[0].1].name)) else { continue };
        found.extend(islands.map(|nodes| {
            let group = &network.groups[nodes[0].1];
            let name = Text::excerpt(&group.name);
            let text = format!("switches {name} and {main} have no common parent, although cables connect them");
            let finding = group.at.wrong(Effect::NoJobsAcross, text).then("Add a switch that has both below it");
            (finding, nodes.iter().map(|(node, _)| node.to_string()).dedup().collect())
        }));
    }
    found
        .push((network.at.says(Verdict::Unchecked, "the fabric's dump lacks it, so its switch is not known"), lacking));
    found
}

fn blocks(network: &Network, members: &Members, cables: &Cables) -> Vec<NodeFinding> {
    let (known, lacking): (Vec<_>, Vec<_>) = members.iter().partition(|(node, _)| cables.domains.contains_key(**node));
    let placed = known
        .into_iter()
        .flat_map(|(&node, blocks)| blocks.iter().map(move |&it| (node, it, (cables.domains[node], &[][..]))));
    let found = misplaced(placed).into_iter().map(|it| stray(network, it, "its NVLink domain is"));
    let doubt = network.at.says(Verdict::Unchecked, "no report gives its NVLink domain, so its block is not known");
    found.chain([(doubt, lacking.into_iter().map(|(node, _)| node.to_string()).collect())]).collect()
}

fn is_ours(network: &Network, group: usize) -> bool {
    &*network.groups[group].at.file == TOPOLOGY_FILE
}

fn stray(network: &Network, it: Misplaced<&str, usize, impl std::fmt::Display>, verb: &str) -> NodeFinding {
    let (group, noun) = (&network.groups[it.written], network.kind.noun());
    let text = format!("it is in {noun} {}, but {verb} {}", Text::excerpt(&group.name), it.measured);
    let (text, next_step) = match it.belongs.map(|position| &network.groups[position]) {
        _ if is_ours(network, it.written) => {
            (text, "Run `hwmuster apply`, in write mode and with write = true under [fabric]".into())
        }
        Some(right) => {
            let (name, is_there) =
                (Text::excerpt(&right.name), it.nodes.iter().all(|&node| right.nodes.iter().any(|it| it == node)));
            let text = if text.ends_with(&right.name) { text } else { format!("{text}, which is {noun} {name}") };
            (
                text,
                if is_there {
                    format!("Leave it only in {name}")
                } else {
                    format!("Move it to {name} at {}", right.at)
                },
            )
        }
        None => (format!("{text}, for which there is no {noun}"), format!("Give it a {noun} of its own")),
    };
    let finding = group.at.wrong(Effect::FarNodes, text).then(next_step);
    (finding, it.nodes.into_iter().map(String::from).collect())
}

/// Disjoint sets of positions, each known by its lowest.
struct Sets(Vec<usize>);

impl Sets {
    fn find(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b)] = a.min(b);
    }
}
