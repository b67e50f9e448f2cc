//! Compares the nodes that the administrator defines with their hardware, and works out the right lines. Pure.
//!
//! The checks follow slurmd: `records` reads gres.conf, `gpus` and `detection` make its list of GPUs, and `placement`
//! with `cores` and `types` says what a job gets. `relist` corrects the list, and `patch` the files.

mod cores;
mod detection;
mod gpus;
mod judge;
mod lines;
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

use judge::{Cure, Judge};
use lines::{FILE_KEYS, GresLine, Lines};
use probed::Probed;
use relist::{Depth, relist};

use super::{
    definition::Dialect,
    finding::{Finding, Verdict},
    keys::{GRES_KEYS, bad_keys},
    managed::POSITIONAL_KEYS,
    pairs::{Pairs, hosts},
    shape::Grid,
    site::{NodeLine, Site},
    version::Version,
};
use crate::{
    hardware::{ModelKey, Text, counted},
    scheduler::DesiredNode,
};

/// Nodes on one line whose memory is within this share of the least get one `RealMemory`.
const MEMORY_SPREAD: u64 = 20;
const NO_CURE: &str = "the files do not tell what was meant";

/// A node that the site defines, by Slurm's name for it, with its hardware if that is known.
pub type Subject<'a> = (&'a str, Option<&'a DesiredNode>);

/// One node's. Nothing in it names the node, so that nodes with the same mistakes get one set of right lines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Audit {
    alike: Rc<Shared>,
    memory: Option<Finding>,
    real_memory: Option<u64>,
}

/// What holds for all nodes of one model that read the same lines.
#[derive(Debug, PartialEq, Eq)]
struct Shared {
    findings: Vec<Finding>,
    /// The lines as they are and as they should be, if those differ. `Err` says why there is no safe cure.
    cure: Result<Option<(Lines, Lines)>, String>,
}

/// Gives one audit for each subject.
pub fn of(subjects: &[Subject], site: &Site, dialect: Dialect) -> Vec<Audit> {
    let (mut models, mut alike) = (HashMap::new(), HashMap::new());
    let mut audits = Vec::new();
    for &(name, node) in subjects {
        let (index, model) = (site.nodes[name], node.map(|node| ModelKey::of(&node.hardware)));
        let line = &site.node_lines[index];
        let shared = alike.entry((model, index, site.gres_positions(name).collect_vec())).or_insert_with(|| {
            let probed = node.map(|node| {
                let key = (model, line.effective.get("Parameters"));
                &*models.entry(key).or_insert_with(|| Probed::of(node, &line.effective, dialect))
            });
            Rc::new(Shared::of(site, dialect.version, line, name, probed))
        });
        let lines = Lines { node: line.effective.clone(), gres: Vec::new() };
        let sizes = node.and_then(|node| node.identity.memory_mib.zip(node.usable_memory_mib()));
        let judge = Judge::new(site, dialect.version, line, &lines, None);
        let memory = sizes.and_then(|(total, usable)| judge.check_memory(total, usable));
        audits.push(Audit { alike: shared.clone(), memory, real_memory: None });
    }
    share_real_memory(subjects, site, &mut audits);
    audits
}

/// Memory differs a little between like nodes, and that is no reason to split their line.
fn share_real_memory(subjects: &[Subject], site: &Site, audits: &mut [Audit]) {
    let size = |(index, &(name, node)): (usize, &Subject)| {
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

impl Shared {
    fn of(site: &Site, version: Version, line: &NodeLine, name: &str, probed: Option<&Result<Probed, String>>) -> Self {
        let (lines, unexpressed) = (Lines::of(site, line, name), probed.and_then(|it| it.as_ref().err()));
        let probed = probed.and_then(|it| it.as_ref().ok());
        // A line that cannot be read looks like one that is missing.
        let has_typo = |line: &GresLine| bad_keys(&line.pairs, GRES_KEYS, version).next().is_some();
        if !site.gres.is_whole() || lines.gres.iter().any(has_typo) {
            let doubt = line
                .at
                .says(Verdict::Unchecked, "it is not compared with the hardware until all of gres.conf can be read");
            return Self { findings: vec![doubt], cure: Ok(None) };
        }
        let mut judge = examine(site, version, line, &lines, probed);
        if let Some(cause) = unexpressed {
            judge.add(line.at.says(Verdict::Unchecked, format!("it is not compared with the hardware: {cause}")));
        }
        if let Some(probed) = probed {
            let unread = site.gres_positions(name).filter(|&it| lines.gres.iter().all(|line| line.origin != Some(it)));
            let mut unread = unread.map(|position| &site.gres.lines[position]);
            let lacks = |pairs: &Pairs| {
                pairs.has("Name", "gpu") && pairs.any_of(&FILE_KEYS).is_some() && probed.devices.is_empty()
            };
            if let Some(common) = unread.find(|line| lacks(&line.pairs)) {
                let text = "the line names no node, so slurmd stops on any node without these GPUs that has this file";
                judge.add(
                    common
                        .at
                        .says(Verdict::Unchecked, text)
                        .then("Give it a NodeName=, unless only GPU nodes get the file"),
                );
            }
            probed.advice.iter().for_each(|advice| judge.add(line.at.says(Verdict::Advice, advice)));
        }
        let cure = if judge.has_mistakes() { cure(&judge).map(|right| Some((lines.clone(), right))) } else { Ok(None) };
        let mut findings = judge.findings;
        if probed.is_some() && cure == Ok(None) {
            let gpus = Some(lines.declared_count("gpu")).filter(|&count| count > 0);
            let gpus = gpus.map(|count| format!(" and {}", counted(count, "GPU"))).unwrap_or_default();
            findings.push(line.at.says(Verdict::Right, format!("it declares {}{gpus}", Grid::of_line(&lines.node))));
        }
        Self { findings, cure }
    }
}

fn examine<'a>(
    site: &'a Site,
    version: Version,
    line: &'a NodeLine,
    lines: &'a Lines,
    probed: Option<&'a Probed>,
) -> Judge<'a> {
    let mut judge = Judge::new(site, version, line, lines, probed);
    probed.into_iter().for_each(|probed| judge.check_processors(probed));
    judge.check_detectors_agree();
    if let Some(records) = judge.read_records() {
        let gpus = judge.list_gpus(&records);
        judge.check_placement(&gpus);
        judge.check_shares(&records, &gpus);
    }
    judge
}

/// Cures one mistake at a time, until the same judgement finds none.
fn cure(first: &Judge) -> Result<Lines, String> {
    let mut lines = first.lines.clone();
    // A cure may be needed for each line, and a few for all.
    for _ in 0..2 * lines.gres.len().min(64) + 16 {
        let judge = examine(first.site, first.version, first.line, &lines, first.probed);
        let Some(mistake) = judge.findings.iter().find(|finding| finding.is_wrong()) else { return Ok(lines) };
        let depths = match &judge.cure {
            Cure::Relist => &[Depth::InPlace, Depth::WithoutDetection][..],
            Cure::Reorder => &[Depth::InPciOrder, Depth::WithoutDetection],
            Cure::Lines(_) | Cure::None => &[],
        };
        let given = if let Cure::Lines(right) = &judge.cure { Some(Ok(right.clone())) } else { None };
        let mut tries = given.into_iter().chain(depths.iter().map(|&depth| relist(&judge, depth)));
        let stuck =
            || Err(mistake.next_step.as_ref().map_or(NO_CURE.into(), |step| format!("it takes a decision. {step}")));
        let next = tries.find(|next| next.as_ref() != Ok(&lines)).unwrap_or_else(stuck)?;
        lines = next;
    }
    Err(NO_CURE.into())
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
        self.alike.cure.as_ref().err().map(String::as_str)
    }

    /// Audits that are equal in this have the same cure.
    pub fn cure_key(&self) -> (usize, Option<u64>) {
        (Rc::as_ptr(&self.alike) as usize, self.real_memory)
    }

    fn cured(&self) -> Option<&(Lines, Lines)> {
        self.alike.cure.as_ref().ok()?.as_ref()
    }

    /// The keys of the node's line that are to change, with their new values.
    fn node_changes(&self) -> Pairs {
        let changed = self
            .cured()
            .map(|(old, new)| new.node.iter().filter(|&(key, value)| old.node.get(key) != Some(value)).collect());
        let changed: Pairs = changed.unwrap_or_default();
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
        let gres = self.cured().into_iter().flat_map(|(old, new)| {
            let of = |lines: &'_ Lines, name: Option<&str>| {
                lines.gres.iter().filter(|it| it.name() == name).map(|it| it.pairs.clone()).collect_vec()
            };
            let is_shown = move |line: &&GresLine| {
                of(old, line.name()) != of(new, line.name()) && (line.name().is_some() || !old.gres.contains(line))
            };
            new.gres.iter().filter(is_shown)
        });
        let gres = gres.map(|line| format!("right line for gres.conf: {named}{}", line.pairs));
        node.into_iter().chain(gres).map(|line| Text::line(&line, usize::MAX)).collect()
    }
}
