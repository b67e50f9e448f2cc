//! The mistakes that show in the files alone and concern the whole cluster.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{
    finding::{At, Effect, Finding, Location, Rewrite, Verdict},
    keys::{CGROUP_KEYS, GRES_KEYS, Keys, NODE_KEYS, PARTITION_KEYS, REMOVED_CGROUP_KEYS, bad_keys, too_new},
    managed::{Managed, POSITIONAL_KEYS},
    pairs::{Pairs, count, fold, hosts, is_among, items, number, positional},
    shape::{GRID_KEYS, Grid},
    site::{NodeLine, Site},
    source::{GRES_FILE, Line, NODES_FILE, Source},
    version::Version,
};
use crate::hardware::{Text, counted};

const LATE_PARTITION_KEYS: [(&str, Version); 3] = [
    ("MaxCPUsPerNode", Version::MAX_CPUS_PER_NODE),
    ("DefCpuPerGPU", Version::CPUS_PER_GPU),
    ("MaxCPUsPerSocket", Version::MAX_CPUS_PER_SOCKET),
];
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
        let verdict = if self.version >= Version::SKIPS_GLOBS { Verdict::Advice } else { Verdict::Wrong(effect) };
        for at in &source.globs {
            self.add(at.says(verdict, "Include takes no wildcard, and reads nothing here").then("Name each file"));
        }
    }

    /// A line that is about no one thing has one setting.
    fn setting_line(&mut self, line: &Line) {
        let is_orphan = |key: &&str| {
            !is_among(key, &["SuspendTime"]) && NODE_KEYS.iter().chain(PARTITION_KEYS).any(|it| is_among(key, it.1))
        };
        if let Some(key) = line.pairs.keys().find(is_orphan) {
            let finding = line
                .at
                .wrong(STOPS, format!("{key}= is on a line that does not start with NodeName= or PartitionName="));
            self.add(finding.then("Join it to the line before, or end that with a backslash"));
        } else if line.pairs.keys().count() > 1 {
            let lines = line.pairs.iter().map(|(key, value)| Pairs::of(key, value));
            self.cure(line.at.wrong(STOPS, "the line has several settings").then("Give each a line"), lines.collect());
        }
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

    fn gres_line(&mut self, line: &Line) {
        self.unknown_keys(line, &line.pairs, GRES_KEYS, Effect::SlurmdStops);
        if line.pairs.head("Name").is_some() && line.pairs.get("NodeName").is_some() {
            let right = line.pairs.only(&["NodeName"]).with(&line.pairs);
            self.cure(
                line.at.wrong(Effect::SlurmdStops, "NodeName= is not first on its line").then("Move it"),
                vec![right],
            );
        } else if line.is_setting() && line.pairs.without(&["AutoDetect"]) != Pairs::default() {
            let finding = line.at.wrong(Effect::SlurmdStops, "the line starts with neither Name= nor NodeName=");
            let (first, rest) = (line.pairs.only(&["AutoDetect"]), line.pairs.without(&["AutoDetect"]));
            match rest.any_of(&["NodeName", "Name"]) {
                Some((key, _)) if key == "NodeName" || first == Pairs::default() => {
                    self.cure(
                        finding.then(format!("Move {key}= to the front")),
                        vec![rest.only(&[key]).with(&line.pairs)],
                    );
                }
                Some(_) => self.cure(finding.then("Give AutoDetect= a line of its own"), vec![first, rest]),
                None => self.add(finding.then("Join it to the line before, or end that with a backslash")),
            }
        }
    }

    fn node_values(&mut self, list: &str, line: &Line) {
        self.unknown_keys(line, &line.pairs.without(&["NodeName"]), NODE_KEYS, STOPS);
        let small = GRID_KEYS.into_iter().chain(["CoreSpecCount", "RestrictedCoresPerGPU"]).map(|key| (key, 0xffff));
        for (key, limit) in
            small.chain(["RealMemory", "MemSpecLimit", "TmpDisk", "Weight"].map(|key| (key, usize::MAX)))
        {
            let Some(value) = line.pairs.get(key).filter(|value| number(value).is_none_or(|it| it > limit)) else {
                continue;
            };
            let finding = line.at.wrong(STOPS, format!("{key} is {}", Text::excerpt(value)));
            match count(value).filter(|bytes| key == "RealMemory" && bytes >> 20 > 0) {
                Some(bytes) => {
                    self.cure(finding.then("Write MiB, without a unit"), vec![line.pairs.and(key, bytes >> 20)])
                }
                None => self.add(finding.then("Write a whole number, without a unit")),
            }
        }
        let is_state = |state: &&str| {
            is_among(state, &["UNKNOWN", "IDLE", "DOWN", "FUTURE", "ALLOCATED", "ERROR", "MIXED", "EXTERNAL"])
                || ["CLOUD", "DRAIN", "FAIL"].iter().any(|start| state.to_ascii_uppercase().starts_with(start))
        };
        if let Some(state) = line.pairs.get("State").filter(|state| !is_state(state)) {
            let finding = line.at.wrong(STOPS, format!("{} is no state of a node", Text::excerpt(state)));
            self.add(finding.then("Write UNKNOWN, or leave it out"));
        }
        if let Some((key, _)) = line.pairs.any_of(&POSITIONAL_KEYS).filter(|_| list.eq_ignore_ascii_case("DEFAULT")) {
            self.add(line.at.wrong(STOPS, format!("{key} can have no default")).then("Give it on each node's line"));
        }
        if self.version <= Version::of(22, 5) && items(list).any(|it| it.contains('[') && !it.ends_with(']')) {
            self.add(line.at.wrong(STOPS, "a name goes on after its brackets").then("List each such name"));
        }
    }

    fn node_line(&mut self, index: usize, line: &NodeLine) {
        let (site, managed) = (self.site, self.managed);
        let mut seen = HashSet::new();
        let is_twice = |&name: &&'_ String| site.nodes[name] != index || managed.nodes.contains_key(name);
        let twice = line.names.iter().filter(|name| is_twice(name) || !seen.insert(*name)).collect_vec();
        if let Some(&name) = twice.first() {
            let first = site.line_of(name).filter(|_| !managed.nodes.contains_key(name));
            let first = first.map_or(NODES_FILE.to_owned(), |first| first.at.to_string());
            let list = Text::from(fold(twice.into_iter().map(String::as_str)));
            self.add(line.at.wrong(STOPS, format!("{list} is also defined in {first}")).then("Keep one definition"));
        }
        for key in POSITIONAL_KEYS.into_iter().chain(["Port"]) {
            let size = line.effective.get(key).and_then(|list| Some(positional(key, list).ok()?.size() as usize));
            if let Some(size) = size.filter(|&size| size > 1 && size != line.names.len() && !line.names.is_empty()) {
                let text = format!("it has {} and {size} in {key}", counted(line.names.len(), "name"));
                self.add(line.at.wrong(STOPS, text).then("Give each node one"));
            }
        }
        let Some((_, cpus)) = line.effective.any_of(&["CPUs", "Procs"]) else { return };
        let is_product = || cpus == Grid::of_line(&line.effective.without(&["CPUs", "Procs"])).cpus.to_string();
        let is_tolerated = self.version >= Version::ANY_CPUS_BESIDE_BOARDS
            || (self.version >= Version::CPUS_BESIDE_BOARDS && is_product());
        if line.effective.get("Boards").is_some() && !is_tolerated {
            let finding = line.at.says(Verdict::Advice, "CPUs= beside Boards= is ignored, with an error in the log");
            self.add(finding.then("Leave one of them out"));
        }
    }

    fn cgroup_line(&mut self, line: &Line) {
        let is_removed = |it: &&(Version, &[&str])| it.0 <= self.version && line.pairs.any_of(it.1).is_some();
        if let Some((since, _)) = REMOVED_CGROUP_KEYS.iter().find(is_removed) {
            let text = format!("{} is gone since Slurm {since}", Text::from(line.pairs.to_string()));
            return self.cure(line.at.wrong(STOPS, text).then("Remove the line"), Vec::new());
        }
        self.unknown_keys(line, &line.pairs, CGROUP_KEYS, STOPS);
        for (key, value) in line.pairs.iter() {
            let is = |parts: &[&str]| parts.iter().any(|part| key.to_lowercase().contains(part));
            let (fits, form) = if is(&["constrain", "ignore", "automount"]) {
                (is_among(value, &["yes", "true", "up", "1", "no", "false", "down", "0"]), "yes or no")
            } else if is(&["space", "percent", "swappiness"]) {
                (value.parse::<f64>().is_ok() || number(value).is_some(), "a number, without a unit")
            } else {
                continue;
            };
            if !fits {
                let text = format!("{} is {}", Text::from(key), Text::excerpt(value));
                self.add(line.at.wrong(STOPS, text).then(format!("Write {form}")));
            }
        }
        let needs_cgroups = ["TaskPlugin", "ProctrackType", "JobAcctGatherType"];
        let needs_cgroups =
            needs_cgroups.iter().any(|key| self.site.settings.list(key).any(|it| it.ends_with("cgroup")));
        let may_be_off = self.version >= Version::CGROUPS_OFF && !needs_cgroups;
        let is_plugin =
            |it: &&str| it.starts_with("cgroup/") || is_among(it, &["autodetect"]) || (*it == "disabled" && may_be_off);
        if let Some(plugin) = line.pairs.get("CgroupPlugin").filter(|it| !is_plugin(it)) {
            let finding =
                line.at.wrong(Effect::SlurmdStops, format!("CgroupPlugin={} is of no use here", Text::from(plugin)));
            self.add(finding.then("Write autodetect, cgroup/v1 or cgroup/v2"));
        }
    }

    /// An undefined node stops the controller only where a partition gets it.
    fn node_lists(&mut self, dynamic: Dynamic) {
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
        let heads = [("PartitionName", "Nodes"), ("NodeSet", "Nodes"), ("DownNodes", "DownNodes")];
        for (line, key) in heads.iter().flat_map(|&(head, key)| site.slurm.starting(head).map(move |it| (it.1, key))) {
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

    fn partitions(&mut self) {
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

    /// Each name that is in a `Gres=`, with the first line that has it.
    fn declared_resources(&self) -> impl Iterator<Item = (&'a str, &'a Location)> + use<'a> {
        let names =
            |line: &'a NodeLine| line.effective.list("Gres").filter_map(|it| Some((it.split(':').next()?, &line.at)));
        self.site.node_lines.iter().flat_map(names).unique_by(|(name, _)| *name)
    }

    fn resources(&mut self) {
        let site = self.site;
        let listed: HashSet<_> = site.settings.list("GresTypes").collect();
        let (ours, others): (Vec<_>, Vec<_>) = self.declared_resources().partition(|it| is_among(it.0, &GPU_RESOURCES));
        for (name, at) in others.into_iter().filter(|(name, _)| !listed.contains(name)) {
            self.add(at.says(Verdict::Advice, format!("GresTypes lacks {}, so no job can have it", Text::from(name))));
        }
        let has_shares = listed.contains("mps") || listed.contains("shard");
        let is_needed =
            |&name: &&str| ours.iter().any(|it| it.0.eq_ignore_ascii_case(name)) || (name == "gpu" && has_shares);
        let missing = GPU_RESOURCES.into_iter().filter(is_needed).filter(|name| !listed.contains(name)).collect_vec();
        let line = site.slurm.setting("GresTypes");
        let at = line.map_or_else(|| Location::of_file(&site.conf), |line| line.at.clone());
        if !missing.is_empty() && !site.slurm.is_incomplete {
            let right =
                line.map(|line| line.pairs.clone()).unwrap_or_default().and("GresTypes", gres_types(site, &missing));
            let effect = if has_shares && missing.contains(&"gpu") { STOPS } else { Effect::JobsRefused };
            let finding = at.wrong(effect, format!("GresTypes lacks {}", missing.join(" and ")));
            self.cure(finding.then(format!("Set {}", Text::from(right.to_string()))), vec![right]);
        }
        let select = site.settings.get("SelectType");
        let counts_devices = select.map_or(self.version >= Version::SHARES_NODES_BY_DEFAULT, |plugin| {
            plugin.ends_with("cons_tres")
                || plugin.contains("cray")
                || (plugin.ends_with("cons_res") && self.version >= Version::SHARES_NODES_BY_DEFAULT)
        });
        let is_shared = listed.contains("mps") || (listed.contains("shard") && self.version >= Version::SHARDS);
        if is_shared && !counts_devices && self.version >= Version::AUTODETECT && !site.slurm.is_incomplete {
            self.add(
                at.wrong(STOPS, "mps and shard need SelectType=select/cons_tres").then("Set that, or do without them"),
            );
        }
    }

    fn settings(&mut self) {
        let site = self.site;
        if let Some(line) = site.asks_to_constrain().filter(|_| !site.constrains_devices) {
            self.add(line.at.says(Verdict::Advice, "ConstrainDevices does nothing without task/cgroup in TaskPlugin"));
        }
        let is_gone =
            |line: &&Line| self.version >= Version::NO_CONS_RES && line.pairs.has("SelectType", "select/cons_res");
        if let Some(line) = site.slurm.setting("SelectType").filter(is_gone) {
            let finding = line.at.wrong(STOPS, format!("select/cons_res is gone since Slurm {}", Version::NO_CONS_RES));
            self.cure(finding.then("Write select/cons_tres"), vec![line.pairs.and("SelectType", "select/cons_tres")]);
        }
        let is_too_low = |line: &&Line| line.pairs.number("MaxNodeCount").is_some_and(|most| most < site.nodes.len());
        if let Some(line) = site.slurm.setting("MaxNodeCount").filter(is_too_low) {
            let text = format!("MaxNodeCount is less than the {} that are defined", counted(site.nodes.len(), "node"));
            self.add(line.at.wrong(STOPS, text).then("Raise it"));
        }
        let Some(line) = site.slurm.setting("FastSchedule").filter(|_| self.version >= Version::CONFIG_OVERRIDES)
        else {
            return;
        };
        let text = format!("FastSchedule is gone since Slurm {}", Version::CONFIG_OVERRIDES);
        match (line.pairs.number("FastSchedule"), site.slurm.setting("SlurmdParameters")) {
            (Some(1), _) => self.add(line.at.says(Verdict::Advice, text).then("Remove the line")),
            (Some(2), parameters) => {
                let all = site.settings.list("SlurmdParameters").chain(["config_overrides"]).unique().join(",");
                let right = Pairs::of("SlurmdParameters", all);
                let finding = line.at.wrong(STOPS, text).then(format!("Set {} instead", Text::from(right.to_string())));
                self.cure(finding, Vec::from_iter(parameters.is_none().then(|| right.clone())));
                self.lint.rewrites.extend(parameters.map(|line| Rewrite::Lines(line.at.clone(), vec![right])));
            }
            _ => self.cure(line.at.wrong(STOPS, text).then("Remove the line"), Vec::new()),
        }
    }

    fn configless(&mut self) {
        let site = self.site;
        for (include, file) in [(&site.slurm.our_include, NODES_FILE), (&site.gres.our_include, GRES_FILE)] {
            let Some(include) = include.as_ref().filter(|_| site.is_configless()) else { continue };
            let since = Version::CONFIGLESS_INCLUDES;
            if self.version < since {
                let text = format!("configless mode ships included files only from Slurm {since}");
                self.add(include.at.wrong(Effect::Drained, text).then("Upgrade"));
            } else if !include.bare {
                let finding = include.at.wrong(Effect::Drained, "configless mode ships only files without a folder");
                self.add(finding.then(format!("The right line: Include {file}")));
            }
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
