//! The collector's view of the topology: what differs, what a write does to our file, and what slurmctld has loaded.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;

use super::{
    compare::{Cables, NodeFinding},
    layout::Layout,
    network::{Kind, Networks},
    placer::{Draft, Placer, Turnover, UNCABLED},
};
use crate::{
    hardware::Text,
    scheduler::{
        Change, ClusterChange, DesiredNode, Intent, Mode, Move, Topology, TopologyPlan, WriteOrder,
        slurm::{
            cluster::Cluster,
            finding::{At, Effect, Location},
            managed::Managed,
            pairs::fold,
            plan::Target,
            source::{TOPOLOGY_CONF, TOPOLOGY_FILE, TOPOLOGY_YAML},
            version::Version,
        },
    },
};

impl Cluster {
    pub fn compare_topology(&self, fleet: &[DesiredNode], topology: &Topology) -> TopologyPlan {
        let (mut plan, site, version) = (TopologyPlan::default(), &self.site, self.dialect().version);
        let has_one = site.topology_plugin().is_some() || site.uses_topology_yaml(version);
        if !has_one && topology.tree.leaves.is_empty() && !topology.is_ours {
            return plan;
        }
        let (cables, writes) = (self.cables(fleet, topology), self.writes_topology(topology, &mut plan.notes));
        let mut file = TopologyPlan::default();
        let ours =
            writes.then(|| self.plan_our_file(&Placer::new(self, &cables, fleet, self.turnover(fleet)), &mut file));
        (plan.moves, plan.changes) = (file.moves, file.changes);
        // The lower modes show those changes, and judge the files as they are.
        let ours = ours.filter(|_| self.mode == Mode::Write);
        if ours.is_some() {
            plan.problems.extend(file.problems);
            plan.notes.extend(file.notes);
        }
        let text = ours.as_ref().map_or(&self.managed.topology, |draft| &draft.text);
        let networks = Networks::of(site, text.as_deref(), version);
        plan.notes.extend(networks.disuse(&cables).filter(|_| ours.is_none()).map(|finding| finding.line(version)));
        let mut found = networks.compare(&cables, &|node| self.defines(node));
        // The place of a node in our file is ours to mend, and one that is not known has a note already.
        let ours = ours.as_ref().filter(|_| site.topology.our_include.is_some());
        for (_, nodes) in found.iter_mut().filter(|(it, _)| it.verdict.effect() != Some(Effect::NoJobsAcross)) {
            nodes.retain(|node| !ours.is_some_and(|draft| draft.layout.groups.contains_key(node)));
        }

        // A node that reports has this among its own problems, and one that is to be moved needs no other word.
        let mut unplaced = self.unplaced();
        if !unplaced.is_empty() {
            let moved = plan.moves.iter().filter(|_| ours.is_some()).map(|it| it.node.to_string());
            let said: HashSet<_> = fleet.iter().filter_map(|it| self.names.of(&it.name).ok()).chain(moved).collect();
            unplaced.iter_mut().for_each(|(_, nodes)| nodes.retain(|node| !said.contains(node)));
        }
        for (finding, nodes) in found.iter().chain(&unplaced).filter(|(_, nodes)| !nodes.is_empty()) {
            let lines = if finding.is_wrong() { &mut plan.problems } else { &mut plan.notes };
            lines.push(format!("{}: {}: {}", finding.at, list(nodes), finding.message(version)));
        }
        plan
    }

    /// What our file is to hold beside the nodes of `next`.
    pub fn next_topology(&self, order: &WriteOrder, next: &Managed) -> Option<String> {
        if !self.writes_topology(order.topology, &mut Vec::new()) {
            return self.managed.topology.clone();
        }
        let only_in = |a: &Managed, b: &Managed| {
            a.nodes.keys().filter(|&node| self.line_in(b, node).is_none()).cloned().collect()
        };
        let turnover = Turnover { arriving: only_in(next, &self.managed), leaving: only_in(&self.managed, next) };
        let cables = self.cables(order.fleet, order.topology);
        let placer = Placer::new(self, &cables, order.fleet, turnover);
        let approved = order.cluster.then(|| placer.approved()).filter(|draft| placer.obstacle(draft).is_none());
        approved.unwrap_or_else(|| placer.safe_and_unapproved()).text
    }

    /// The nodes that get no job for want of a switch or block, by the files or by what the controller has loaded.
    pub fn unplaced(&self) -> Vec<NodeFinding> {
        let (site, ours) = (&self.site, self.deployed.as_ref().unwrap_or(&self.managed));
        let mut found = Networks::of(site, ours.topology.as_deref(), self.dialect().version).unplaced(site, ours);
        let Some((live, loaded)) = self.live.as_ref().ok().and_then(|it| Some((it, it.topology.as_ref()?))) else {
            return found;
        };
        let said: HashSet<_> = found.iter().flat_map(|(_, nodes)| nodes).collect();
        let lacking = live.nodes.iter().filter(|(name, it)| !loaded.groups.contains_key(*name) && !it.is("FUTURE"));
        let nodes = lacking.map(|(name, _)| name).filter(|name| !said.contains(name)).cloned().collect_vec();
        let text = format!("it is in no {} that slurmctld has loaded", loaded.kind.noun());
        let finding = Location::of_file(TOPOLOGY_CONF).wrong(Effect::NoJobs, text);
        found.extend(
            (!nodes.is_empty()).then(|| {
                (finding.then("If no file has it, add it to one of yours. Run `scontrol reconfigure`"), nodes)
            }),
        );
        found
    }

    /// The nodes that the controller has elsewhere than our file, where it reads that.
    pub fn unloaded_places(&self) -> HashSet<String> {
        let loaded = self.live.as_ref().ok().and_then(|live| live.topology.as_ref());
        let loaded = loaded
            .filter(|it| self.site.topology.our_include.is_some() && self.site.topology_plugin() == Some(it.kind));
        let Some((loaded, text)) = loaded.zip(self.managed.topology.as_ref()) else { return HashSet::new() };
        let is_unloaded = |(node, group): &(String, String)| {
            let follows_file = self.site.line_of(node).is_none_or(|line| line.effective.get("Topology").is_none());
            let is_there = self.live_node(node).is_some_and(|node| !node.is("FUTURE"));
            follows_file && is_there && !loaded.groups.get(node).is_some_and(|groups| groups.contains(group))
        };
        let places = Layout::of_network(&Networks::of_our_file(text, loaded.kind)).groups;
        places.into_iter().filter(is_unloaded).map(|(node, _)| node).collect()
    }

    fn cables<'a>(&self, fleet: &[DesiredNode], topology: &'a Topology) -> Cables<'a> {
        let domain =
            |node: &DesiredNode| node.identity.nvlink_domain.and_then(|it| Some((self.names.of(&node.name).ok()?, it)));
        let mut cables = Cables::new(&topology.tree, &self.names, fleet.iter().filter_map(domain).collect());
        let renamed = fleet
            .iter()
            .filter_map(|node| Some([node.predecessor.as_ref()?, &node.name].map(|it| self.names.of(it).ok())));
        for [old, new] in renamed {
            old.zip(new).into_iter().for_each(|(old, new)| cables.follow_rename(&old, &new));
        }
        cables
    }

    /// If we are to write and cannot, `notes` is told why.
    fn writes_topology(&self, topology: &Topology, notes: &mut Vec<String>) -> bool {
        let version = self.dialect().version;
        let cause = if !topology.is_ours {
            return false;
        } else if self.site.uses_topology_yaml(version) {
            format!("{TOPOLOGY_YAML} cannot include a file of ours")
        } else if self.site.topology_plugin() == Some(Kind::Block) && version < Version::BLOCK_SIZES {
            format!("we write blocks from Slurm {} on", Version::BLOCK_SIZES)
        } else {
            return true;
        };
        notes.push(format!("{cause}, so the topology is only compared. `hwmuster topology` prints one"));
        false
    }

    /// The nodes that the plan defines and removes.
    fn turnover(&self, fleet: &[DesiredNode]) -> Turnover {
        let named = fleet.iter().filter_map(|node| Some((node, self.names.of(&node.name).ok()?)));
        let due = |name: &str| if self.defines(name) { Intent::Retire } else { Intent::Define };
        let (due, mut turnover) =
            (named.filter(|(node, name)| node.intent == due(name)).collect_vec(), Turnover::default());
        if !due.is_empty() {
            let (mentions, mut drafter) = (self.site.mentions(), self.drafter(fleet));
            for (node, name) in due {
                match self.plan_node(node, &name, &mentions, &mut drafter).1 {
                    Target::AsItIs => false,
                    Target::Define(_) => turnover.arriving.insert(name),
                    Target::Remove => turnover.leaving.insert(name),
                };
            }
        }
        turnover
    }

    /// Gives the file as it is once all is approved.
    fn plan_our_file(&self, placer: &Placer, plan: &mut TopologyPlan) -> Draft {
        let (mut approved, unapproved) = (placer.approved(), placer.safe_and_unapproved());
        if let Some(mistake) = placer.obstacle(&approved) {
            let mistake = mistake.line(self.dialect().version);
            plan.problems.push(format!("{TOPOLOGY_FILE} is not brought up to date. With that change, {mistake}"));
            approved = unapproved.clone();
        }
        let mut add = |change, prerequisite| plan.changes.push(ClusterChange { change, prerequisite });
        if placer.present.text != self.managed.topology {
            add(Change::Alter(format!("{TOPOLOGY_FILE} as we wrote it")), !self.is_contested());
        } else if placer.present.text.is_none() && approved.text.is_some() {
            add(Change::Add(format!("{TOPOLOGY_FILE} in {}", self.dir.display())), false);
        }
        add_differences(plan, placer.kind, [&placer.present, &unapproved, &approved]);
        self.add_next_steps(plan, placer, &approved);
        if approved.text.is_some() {
            self.add_exceptions(plan, placer, &approved);
        }
        approved
    }

    fn add_next_steps(&self, plan: &mut TopologyPlan, placer: &Placer, approved: &Draft) {
        let (site, kind) = (&self.site, placer.kind);
        if approved.text.is_none() {
            let source = if kind == Kind::Tree {
                "a dump of the fabric shows a node"
            } else {
                "a node reports an NVLink domain"
            };
            return plan.notes.push(format!("{TOPOLOGY_FILE} is made once {source}"));
        }
        let in_place = self.deployed.as_ref().unwrap_or(&self.managed).topology.as_ref();
        let loaded = self.live.as_ref().ok().map(|live| live.topology.as_ref().map(|it| it.kind));
        let needs_restart = site.topology_plugin().is_none() || loaded.is_some_and(|it| it != Some(kind));
        let lines = if site.topology.lines.is_empty() { "put" } else { "replace your switches and blocks with" };
        let is_undelivered = self.journal.written.is_some() && self.journal.delivered.is_none();
        let steps = [
            (self.managed.topology.is_none(), "run `hwmuster apply`, which makes it".to_owned()),
            (
                self.managed.topology.is_some() && is_undelivered && site.topology.our_include.is_none(),
                "run `hwmuster apply` until it has distributed the file, or the nodes will hang".to_owned(),
            ),
            (
                self.deployed.is_some() && in_place != self.managed.topology.as_ref(),
                format!("deploy it from {}", self.dir.display()),
            ),
            (
                site.topology.our_include.is_none(),
                format!("{lines} the line `Include {TOPOLOGY_FILE}` in {TOPOLOGY_CONF}"),
            ),
            (site.topology_plugin().is_none(), format!("set TopologyPlugin={} in slurm.conf", kind.plugin())),
        ];
        let steps = steps.into_iter().filter(|(is_due, _)| *is_due).map(|(_, step)| step).collect_vec();
        // What we have written and not loaded is ours to finish.
        let is_stale = || !self.is_unloaded() && !self.unloaded_places().is_empty();
        if !steps.is_empty() || needs_restart || is_stale() {
            let load = if needs_restart { "restart slurmctld" } else { "run `scontrol reconfigure`" };
            let steps = steps.iter().map(String::as_str).chain([load]).join("; then ");
            plan.problems.push(format!("slurmctld has not loaded {TOPOLOGY_FILE}. To change that, {steps}"));
        }
    }

    /// Tells of the nodes that our file does not place as they are measured, or at all.
    fn add_exceptions(&self, plan: &mut TopologyPlan, placer: &Placer, approved: &Draft) {
        let (site, kind, groups) = (&self.site, placer.kind, &approved.layout.groups);
        let (theirs, nodes) = (&placer.their_nodes, site.nodes.keys().chain(self.managed.nodes.keys()));
        let say = |lines: &mut Vec<String>, nodes: Vec<&String>, text: &str| {
            lines.extend((!nodes.is_empty()).then(|| format!("{}: {text}", list(nodes))));
        };
        let (placed, uncabled) = (&placer.leaves_of_neighbours, groups.iter().filter(|(_, group)| *group == UNCABLED));
        let (cut_off, uncabled) = uncabled.map(|(node, _)| node).partition(|&node| placed.contains_key(node));
        let text = format!("no dump has shown it, so it is in switch {UNCABLED}, and no job spans that and another");
        say(&mut plan.notes, uncabled, &text);
        let text = format!(
            "no dump shows any node of its switch, so {TOPOLOGY_FILE} would cut it off from all others. Before you \
             include that, take a dump while it is on and run `hwmuster apply`, or keep its line"
        );
        say(&mut plan.problems, cut_off, &text);
        say(
            &mut plan.notes,
            placer.held_back().collect(),
            "it is measured to be elsewhere, and moves once it is no longer held",
        );
        let text = format!(
            "a line of yours places it, so {TOPOLOGY_FILE} does not. If you remove that, run `hwmuster apply` before Slurm loads it"
        );
        say(
            &mut plan.notes,
            theirs.iter().filter(|it| placer.is_node(it) && placer.measured(it).is_some()).collect(),
            &text,
        );

        let blockless = nodes.filter(|&it| !groups.contains_key(it) && !theirs.contains(it) && placer.is_node(it));
        let (few, apart): (Vec<_>, Vec<_>) = blockless.partition(|node| placer.measured(node).is_some());
        if kind == Kind::Block {
            let text = "its NVLink domain has fewer nodes than your BlockSizes, so we make no block for it yet";
            say(&mut plan.notes, few, text);
        }
        // Once the file is included, these are among the nodes that get no job.
        if site.topology.our_include.is_none() {
            let text = "it is in no NVLink domain, so we make no block for it. It runs jobs only in a block of yours";
            say(&mut plan.notes, apart, text);
        }
    }
}

/// From the first draft to the last. What the second has already comes with a node.
fn add_differences(plan: &mut TopologyPlan, kind: Kind, drafts @ [present, unapproved, approved]: [&Draft; 3]) {
    let named = |group: Option<&String>| Some(format!("{} {}", kind.noun(), Text::from(group?.as_str())));
    let mut others = BTreeMap::<_, Vec<_>>::new();
    for (node, from, to, comes_with_node) in differences(drafts.map(|draft| &draft.layout.groups)) {
        match node.parse() {
            Ok(node) => plan.moves.push(Move { node, from: named(from), to: named(to), comes_with_node }),
            // Slurm's name for a node may be an address.
            Err(_) => others.entry((named(to), named(from), comes_with_node)).or_default().push(node),
        }
    }
    for (switch, from, to, prerequisite) in differences(drafts.map(|draft| &draft.layout.parents)) {
        others.entry((named(to), named(from), prerequisite)).or_default().push(switch);
    }
    for ((to, from, prerequisite), names) in others {
        let names = Text::line(&names.iter().join(","), usize::MAX);
        let change = match (from, to) {
            (Some(from), Some(to)) => Change::Alter(format!("{names} under {to} (was under {from})")),
            (None, to) => Change::Add(format!("{names} under {}", to.unwrap_or_default())),
            (Some(from), None) => Change::Remove(format!("{names} under {from}")),
        };
        plan.changes.push(ClusterChange { change, prerequisite });
    }
    if approved.block_size != present.block_size {
        let change = match [present, approved].map(|draft| Some(format!("BlockSizes={}", draft.block_size?))) {
            [Some(old), Some(new)] => Change::Alter(format!("{new} (was {old})")),
            [Some(old), None] => Change::Remove(old),
            [None, new] => Change::Add(new.unwrap_or_default()),
        };
        plan.changes.push(ClusterChange { change, prerequisite: unapproved.block_size == approved.block_size });
    } else if approved.layout == present.layout && present.text.is_some() && approved.text != present.text {
        let change = Change::Alter(format!("{TOPOLOGY_FILE} loses its other lines"));
        plan.changes.push(ClusterChange { change, prerequisite: false });
    }
}

/// Each key whose value differs between the first map and the last, with both, and whether the second has the new one.
fn differences(
    [old, between, new]: [&BTreeMap<String, String>; 3],
) -> impl Iterator<Item = (&String, Option<&String>, Option<&String>, bool)> {
    let pairs = old.iter().merge_join_by(new, |a, b| a.0.cmp(b.0)).filter_map(|pair| {
        let (from, to) = pair.left_and_right();
        Some((from.or(to)?.0, from.map(|it| it.1), to.map(|it| it.1)))
    });
    pairs.filter(|(_, from, to)| from != to).map(|(key, from, to)| (key, from, to, between.get(key) == to))
}

fn list<'a>(nodes: impl IntoIterator<Item = &'a String>) -> String {
    Text::line(&fold(nodes.into_iter().map(String::as_str)), usize::MAX)
}
