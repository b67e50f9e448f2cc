//! Compares the nodes that the administrator defines with their hardware, and works out the right lines. Pure.
//!
//! The checks follow slurmd: `records` reads gres.conf, `gpus` and `detection` make its list of GPUs, and `placement`
//! with `cores` and `types` says what a job gets. `relist` corrects the list, and `patch` the files.
//! `numbering` tells from that list which GPU a job had.

mod autodetect;
mod cores;
mod detection;
mod entry;
mod extras;
mod gpus;
mod judge;
mod judgement;
mod lines;
mod numbering;
pub mod patch;
mod placement;
mod probed;
mod processors;
mod records;
mod relist;
mod shares;
mod types;

use std::{collections::HashMap, rc::Rc};

use itertools::Itertools;

use judge::{Judge, Place};
use judgement::Judgement;
use lines::{FILE_KEYS, GresLine, Lines};
pub use numbering::gpu_list;
use probed::Probed;

use super::{
    definition::Dialect,
    finding::{At, Finding, Location, Verdict},
    managed::POSITIONAL_KEYS,
    pairs::{Pairs, hosts},
    shape::GRID_KEYS,
    site::{NodeLine, Site},
    source::Line,
    version::Version,
};
use crate::{
    hardware::{ModelKey, Text},
    scheduler::DesiredNode,
};

/// Nodes on one line whose memory is within this share of the least get one `RealMemory`.
const MEMORY_SPREAD: u64 = 20;

/// A node that the site defines.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    /// Slurm's.
    pub name: &'a str,
    /// `None` without a report.
    pub node: Option<&'a DesiredNode>,
    /// Its report is from a topology without PCI devices, and so says nothing of GPUs.
    pub is_blind: bool,
}

/// One node's. Nothing in it names the node, so that nodes with the same mistakes get one set of right lines.
#[derive(Clone)]
pub struct Audit {
    alike: Rc<Located>,
    memory: Option<Finding>,
    real_memory: Option<u64>,
}

/// What holds for all nodes of one model that read the very same lines.
struct Located {
    findings: Vec<Finding>,
    /// Of their lines in gres.conf.
    positions: Vec<usize>,
    judgement: Rc<Judgement>,
}

/// Gives one audit for each subject.
pub fn of(subjects: &[Subject], site: &Site, dialect: Dialect) -> Vec<Audit> {
    let (mut models, mut judgements, mut located) = (HashMap::new(), HashMap::new(), HashMap::new());
    let (version, mut audits) = (dialect.version, Vec::new());
    for &Subject { name, node, is_blind } in subjects {
        let (index, model) = (site.nodes[name], node.map(|node| (ModelKey::of(&node.hardware), is_blind)));
        let line = &site.node_lines[index];
        let alike = located.entry((model, index, site.gres_positions(name).collect_vec())).or_insert_with_key(|key| {
            let mut lines = Lines::of(
                site,
                &line.effective,
                &key.2.iter().map(|&position| &site.gres.lines[position].pairs).collect_vec(),
            );
            // No slurmd reads the lines of a node that is yet to come.
            if node.is_none() && line.effective.has("State", "FUTURE") {
                lines = Lines::default();
            }
            let judgement = judgements.entry((model, lines)).or_insert_with_key(|(_, lines)| {
                let probed = node.map(|node| {
                    let key = (model, line.effective.get("Parameters"));
                    &*models.entry(key).or_insert_with(|| Probed::of(node, is_blind, &line.effective, dialect))
                });
                Rc::new(Judgement::of(site, version, lines, probed))
            });
            Rc::new(Located::of(site, line, key.2.clone(), judgement.clone(), node))
        });
        let lines = Lines { node: line.effective.clone(), gres: Vec::new() };
        let sizes = node.and_then(|node| node.identity.memory_mib.zip(node.usable_memory_mib()));
        let memory =
            sizes.and_then(|(total, usable)| Judge::new(site, version, &lines, None).check_memory(total, usable));
        let memory = memory.map(|finding| finding.moved(at_key(site, line, "RealMemory").clone()));
        audits.push(Audit { alike: alike.clone(), memory, real_memory: None });
    }
    share_real_memory(subjects, site, &mut audits);
    audits
}

fn at_key<'a>(site: &'a Site, line: &'a NodeLine, key: &str) -> &'a Location {
    line.inherits(key).map_or(&line.at, |position| &site.slurm.lines[position].at)
}

/// Memory differs a little between like nodes, and that is no reason to split their line.
fn share_real_memory(subjects: &[Subject], site: &Site, audits: &mut [Audit]) {
    let size = |(index, &Subject { name, node, .. }): (usize, &Subject)| {
        let line = &site.node_lines[site.nodes[name]];
        Some((line.inherits("RealMemory").unwrap_or(line.position), node?.usable_memory_mib()?, index))
    };
    let sizes = subjects.iter().enumerate().filter_map(size).sorted().collect_vec();
    let mut rest = &sizes[..];
    while let [(line, least, _), ..] = *rest {
        let alike;
        (alike, rest) = rest.split_at(rest.partition_point(|it| it.0 == line && it.1 <= least + least / MEMORY_SPREAD));
        if alike.iter().any(|it| audits[it.2].has_memory_mistake()) {
            alike.iter().for_each(|it| audits[it.2].real_memory = Some(least));
        }
    }
}

impl Located {
    fn of(
        site: &Site,
        line: &NodeLine,
        positions: Vec<usize>,
        judgement: Rc<Judgement>,
        node: Option<&DesiredNode>,
    ) -> Self {
        let gres = &judgement.lines.gres;
        let at = |place| match place {
            Place::Node => &line.at,
            Place::Key(key) => at_key(site, line, key),
            Place::Grid => {
                let given = GRID_KEYS.into_iter().filter(|key| line.effective.get(key).is_some());
                let last = given.max_by_key(|key| line.inherits(key).unwrap_or(line.position));
                last.map_or(&line.at, |key| at_key(site, line, key))
            }
            Place::Gres(index) => gres[index].origin.map_or(&line.at, |origin| &site.gres.lines[positions[origin]].at),
        };
        let mut findings = judgement.findings.iter().map(|it| it.moved(at(it.at).clone())).collect_vec();
        let unread = positions.iter().enumerate().filter(|it| gres.iter().all(|line| line.origin != Some(it.0)));
        let has_gpu_files = |it: &&Line| it.pairs.has("Name", "gpu") && it.pairs.any_of(&FILE_KEYS).is_some();
        let common = unread.map(|(_, &position)| &site.gres.lines[position]).find(has_gpu_files);
        if let Some(common) = common.filter(|_| node.is_some()) {
            let text = "the line names no node. If one that declares no GPU has this file too, its slurmd still reads \
                        the line, and stops if a file is missing";
            let next_step = "Give it a NodeName=, unless only GPU nodes get the file";
            findings.push(common.at.says(Verdict::Unchecked, text).then(next_step));
        }
        Self { findings, positions, judgement }
    }
}

impl Audit {
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        let is_wrong = self.has_memory_mistake();
        self.alike.findings.iter().filter(move |it| !is_wrong || it.verdict != Verdict::Right).chain(&self.memory)
    }

    fn has_memory_mistake(&self) -> bool {
        self.memory.as_ref().is_some_and(Finding::is_wrong)
    }

    /// Why its mistakes have no safe cure.
    pub fn obstacle(&self) -> Option<&str> {
        self.alike.judgement.cure.as_ref().err().map(String::as_str)
    }

    /// Audits that are equal in this have the same cure.
    pub fn cure_key(&self) -> (usize, Option<u64>) {
        (Rc::as_ptr(&self.alike) as usize, self.real_memory)
    }

    /// The node's lines as they are, and as they are to be.
    fn lines(&self) -> (&Lines, &Lines) {
        let judgement = &self.alike.judgement;
        (&judgement.lines, judgement.cure.as_ref().unwrap_or(&judgement.lines))
    }

    /// The keys of the node's line that are to change, with their new values.
    fn node_changes(&self) -> Pairs {
        let (old, new) = self.lines();
        let changed: Pairs = new.node.iter().filter(|&(key, value)| old.node.get(key) != Some(value)).collect();
        self.real_memory.map_or(changed.clone(), |mib| changed.and("RealMemory", mib))
    }

    /// The right lines for the nodes in `list`. Those for gres.conf replace all of the nodes' lines for a resource.
    pub fn remedies(&self, list: &str, site: &Site, version: Version) -> Vec<String> {
        let names = hosts(list).unwrap_or_default();
        let Some(line) = names.first().and_then(|name| site.line_of(name)) else { return Vec::new() };
        let written = if line.names == names { line.written.clone() } else { line.written.without(&POSITIONAL_KEYS) };
        let changes = Some(self.node_changes()).filter(|changes| *changes != Pairs::default());
        let node =
            changes.map(|changes| format!("right line for {}: NodeName={list} {}", line.at, written.with(&changes)));
        let named = if version >= Version::GRES_NODE_NAME { format!("NodeName={list} ") } else { String::new() };
        let (old, new) = self.lines();
        let is_changed = |line: &&GresLine| match line.name() {
            Some(name) => old.of_resource(name).ne(new.of_resource(name)),
            None => !old.gres.contains(line),
        };
        let gres = new.gres.iter().filter(is_changed);
        let gres = gres.map(|line| format!("right line for gres.conf: {named}{}", line.pairs));
        node.into_iter().chain(gres).map(|line| Text::line(&line, usize::MAX)).collect()
    }
}
