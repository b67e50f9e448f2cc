//! The mistakes that show in the files alone and concern the whole cluster.

mod lines;
mod partitions;
mod settings;

use itertools::Itertools;

use super::{
    finding::{At, Effect, Finding, Rewrite},
    keys::{Keys, bad_keys},
    managed::Managed,
    pairs::{Pairs, is_among},
    site::Site,
    source::{GRES_FILE, Line, NODES_FILE, Source},
    topology::Networks,
    version::Version,
};
use crate::hardware::Text;

/// The resources that Slurm itself knows to be GPUs, or parts of them.
pub const GPU_RESOURCES: [&str; 3] = ["gpu", "mps", "shard"];
const STOPS: Effect = Effect::ControllerStops;

/// What is known of the nodes that are in no file.
#[derive(Clone, Copy)]
pub enum Dynamic<'a> {
    Unknown,
    Are(&'a dyn Fn(&str) -> bool),
}

#[derive(Debug, Default)]
pub struct Lint {
    pub findings: Vec<Finding>,
    /// The cures of those mistakes that have a safe one.
    pub rewrites: Vec<Rewrite>,
}

impl Lint {
    /// The mistakes with which the files must not be loaded.
    pub fn fatal(&self, version: Version) -> Vec<String> {
        let is_fatal =
            |it: &&Finding| matches!(it.verdict.effect(), Some(STOPS | Effect::SlurmdStops | Effect::Misread));
        self.findings.iter().filter(is_fatal).map(|finding| finding.line(version)).collect()
    }
}

struct Linter<'a> {
    site: &'a Site,
    managed: &'a Managed,
    version: Version,
    lint: Lint,
}

/// Checks the administrator's files together with `managed`.
pub fn check(site: &Site, managed: &Managed, dynamic: Dynamic, version: Version) -> Lint {
    let mut linter = Linter { site, managed, version, lint: Lint::default() };
    linter.syntax(&site.slurm, STOPS);
    linter.syntax(&site.cgroup, STOPS);
    // slurmd does not open gres.conf while there is no such resource.
    if site.settings.get("GresTypes").is_some() || linter.declared_resources().next().is_some() {
        linter.syntax(&site.gres, Effect::SlurmdStops);
        site.gres.lines.iter().for_each(|line| linter.gres_line(line));
    }
    site.slurm.starting("NodeName").for_each(|(list, line)| linter.node_values(list, line));
    site.node_lines.iter().enumerate().for_each(|(index, line)| linter.node_line(index, line));
    site.slurm
        .lines
        .iter()
        .chain(&site.cgroup.lines)
        .filter(|it| it.is_setting())
        .for_each(|it| linter.setting_line(it));
    site.cgroup.lines.iter().for_each(|line| linter.cgroup_line(line));
    linter.node_lists(dynamic);
    linter.partitions();
    linter.resources();
    linter.settings();
    linter.configless();
    let may_be_any = site.slurm.is_incomplete || site.settings.get("MaxNodeCount").is_some();
    let is_node = |name: &str| may_be_any || site.nodes.contains_key(name) || managed.nodes.contains_key(name);
    linter.lint.findings.extend(Networks::of(site, managed.topology.as_deref(), version).lint(&is_node, version));
    linter.lint
}

impl<'a> Linter<'a> {
    fn add(&mut self, finding: Finding) {
        self.lint.findings.push(finding);
    }

    /// With the lines that are to take the place of the finding's.
    fn cure(&mut self, finding: Finding, lines: Vec<Pairs>) {
        self.lint.rewrites.push(Rewrite::Lines(finding.at.clone(), lines));
        self.add(finding);
    }

    fn syntax(&mut self, source: &Source, effect: Effect) {
        self.lint.findings.extend(source.mistakes.iter().chain(&source.doubts).cloned());
        self.lint.rewrites.extend(source.rewrites.iter().cloned());
        self.lint.findings.extend(source.wildcards(effect, self.version));
    }

    fn unknown_keys(&mut self, line: &Line, checked: &Pairs, known: Keys, effect: Effect) {
        let (keys, causes): (Vec<_>, Vec<_>) = bad_keys(checked, known, self.version).unzip();
        if !keys.is_empty() {
            let shorter = Text::from(line.pairs.without(&keys).to_string());
            let next_step =
                if shorter.as_str().is_empty() { "Remove it".into() } else { format!("Without it: {shorter}") };
            self.add(line.at.wrong(effect, causes.join("; ")).then(next_step));
        }
    }
}

/// The value of `GresTypes` with these too. Another spelling of one is no use to Slurm.
fn gres_types(site: &Site, missing: &[&str]) -> String {
    site.settings.list("GresTypes").filter(|name| !is_among(name, missing)).chain(missing.iter().copied()).join(",")
}

/// The lines that the administrator has to add before a node with GPUs, or with lines in gres.conf, can be ours.
pub fn missing_lines(site: &Site, has_gpus: bool, has_gres_lines: bool) -> Vec<String> {
    let include = |parent, file| {
        let first =
            if site.dir.join(file).exists() { "" } else { ", after `hwmuster apply` in write mode has made it" };
        format!("{parent} does not include our file. Add the line `Include {file}`{first}")
    };
    let lacks_gpu = has_gpus && !site.settings.list("GresTypes").contains(&"gpu");
    let lines = [
        site.slurm.our_include.is_none().then(|| include("slurm.conf", NODES_FILE)),
        lacks_gpu
            .then(|| format!("slurm.conf has no GresTypes with gpu. Set GresTypes={}", gres_types(site, &["gpu"]))),
        (has_gres_lines && site.gres.our_include.is_none()).then(|| include("gres.conf", GRES_FILE)),
    ];
    lines.into_iter().flatten().collect()
}
