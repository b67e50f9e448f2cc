//! What the administrator's own files say. We read them and never write them.

use std::{
    collections::{BTreeMap, HashMap},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{
    pairs::{Pairs, hosts, items},
    source::{GRES_FILE, Line, Location, NODES_FILE, Source},
};

#[derive(Debug, Default)]
pub struct Site {
    pub dir: PathBuf,
    pub slurm: Source,
    pub gres: Source,
    topology: Source,
    /// The cluster-wide settings of slurm.conf.
    pub settings: Pairs,
    /// Jobs can open only their own GPUs, and number them from 0.
    pub constrains_devices: bool,
    pub node_lines: Vec<NodeLine>,
    /// For each node, its entry in `node_lines`.
    pub nodes: BTreeMap<String, usize>,
    /// The `NodeName=DEFAULT` values that hold where our file is included.
    pub inherited: Pairs,
    /// The lines of gres.conf that name a node, and under `None` those that hold for all.
    gres_lines: HashMap<Option<String>, Vec<usize>>,
}

#[derive(Debug)]
pub struct NodeLine {
    pub at: Location,
    pub written: Pairs,
    /// With the defaults that hold for it.
    pub effective: Pairs,
    pub names: Vec<String>,
}

impl Site {
    /// In place of files that cannot be read.
    pub fn empty(conf: &Path) -> Self {
        Self { dir: conf.parent().unwrap_or(Path::new("/")).to_owned(), ..Self::default() }
    }

    pub fn read(conf: &Path) -> Result<Self> {
        let slurm = Source::read(conf, NODES_FILE).with_context(|| format!("cannot read {}", conf.display()))?;
        let dir = Self::empty(conf).dir;
        let optional = |name, ours| match Source::read(&dir.join(name), ours) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Source::default()),
            read => read.with_context(|| format!("cannot read {}", dir.join(name).display())),
        };
        let (gres, topology) = (optional("gres.conf", GRES_FILE)?, optional("topology.conf", "")?);
        let (settings, cgroup) = (slurm.settings(), optional("cgroup.conf", "")?.settings());
        let constrains_devices = ["yes", "true", "up", "1"].iter().any(|yes| cgroup.has("ConstrainDevices", yes))
            && settings.list("TaskPlugin").any(|plugin| plugin.ends_with("cgroup"));
        let mut site = Self { dir, slurm, gres, topology, settings, constrains_devices, ..Self::default() };
        site.index_nodes();
        site.index_gres();
        Ok(site)
    }

    fn index_nodes(&mut self) {
        let included_at = self.slurm.our_include.as_ref().map_or(0, |include| include.position);
        let mut defaults = Pairs::default();
        for (position, Line { at, pairs }) in self.slurm.lines.iter().enumerate() {
            let Some(list) = pairs.head("NodeName") else { continue };
            let written = pairs.without(&["NodeName"]);
            if list.eq_ignore_ascii_case("DEFAULT") {
                defaults = defaults.with(&written);
                if position < included_at {
                    self.inherited = defaults.clone();
                }
                continue;
            }
            let names = names_at(list, at, &mut self.slurm.mistakes);
            for name in &names {
                self.nodes.entry(name.clone()).or_insert(self.node_lines.len());
            }
            let effective = defaults.clone().with(&written);
            self.node_lines.push(NodeLine { at: at.clone(), written, effective, names });
        }
    }

    fn index_gres(&mut self) {
        for (position, line) in self.gres.lines.iter().enumerate() {
            let names = match line.pairs.get("NodeName") {
                Some(list) => names_at(list, &line.at, &mut self.gres.mistakes).into_iter().map(Some).collect(),
                None => vec![None],
            };
            for name in names {
                self.gres_lines.entry(name).or_default().push(position);
            }
        }
    }

    pub fn line_of(&self, node: &str) -> Option<&NodeLine> {
        self.nodes.get(node).map(|&index| &self.node_lines[index])
    }

    /// Which lines of gres.conf this node reads, in order.
    pub fn gres_positions(&self, node: &str) -> impl Iterator<Item = usize> + use<'_> {
        let lists = [None, Some(node.to_owned())].map(|key| self.gres_lines.get(&key).into_iter().flatten());
        lists.into_iter().kmerge().copied()
    }

    fn gres_of(&self, node: &str) -> impl Iterator<Item = &Line> + use<'_> {
        self.gres_positions(node).map(|position| &self.gres.lines[position])
    }

    pub fn gpu_lines_of(&self, node: &str) -> Vec<&Line> {
        self.gres_of(node).filter(|line| line.pairs.has("Name", "gpu")).collect()
    }

    /// The library by which this node's slurmd finds its GPUs, if it does.
    pub fn autodetect(&self, node: &str) -> Option<&str> {
        let lines = self.gres_of(node).filter(|line| line.pairs.get("AutoDetect").is_some());
        let decisive = lines.max_by_key(|line| line.pairs.get("NodeName").is_some())?;
        decisive.pairs.get("AutoDetect").filter(|value| !value.eq_ignore_ascii_case("off"))
    }

    /// The first mistake for which a line of slurm.conf or gres.conf was left out.
    pub fn unreadable_line(&self) -> Option<&String> {
        self.slurm.mistakes.first().or(self.gres.mistakes.first())
    }

    pub fn is_cloud(&self, node: &str) -> bool {
        self.line_of(node).is_some_and(|line| line.effective.has("State", "CLOUD"))
    }

    /// For each controller, the primary first, the keys that would make it the only one.
    pub fn controllers(&self) -> Vec<Pairs> {
        let hosts = self.slurm.lines.iter().flat_map(|line| line.pairs.list("SlurmctldHost"));
        let before_18_08 = [("ControlMachine", "ControlAddr"), ("BackupController", "BackupAddr")];
        let old = before_18_08.into_iter().filter_map(|(host, address)| {
            let address = self.settings.get(address).map(|it| Pairs::of("ControlAddr", it)).unwrap_or_default();
            Some(Pairs::of("ControlMachine", self.settings.get(host)?).with(&address))
        });
        hosts.map(|host| Pairs::of("SlurmctldHost", host)).chain(old).collect()
    }

    pub fn controller_hosts(&self) -> Vec<String> {
        let host =
            |it: &Pairs| Some(it.get("SlurmctldHost").or(it.get("ControlMachine"))?.split('(').next()?.to_owned());
        self.controllers().iter().filter_map(host).collect()
    }

    pub fn is_configless(&self) -> bool {
        self.settings.has("SlurmctldParameters", "enable_configless")
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&str, &Line)> {
        self.slurm.starting("PartitionName").filter(|(name, _)| !name.eq_ignore_ascii_case("DEFAULT"))
    }

    /// Each line that lists nodes which must be defined, with its key for them.
    pub fn node_lists(&self) -> impl Iterator<Item = (&Line, &'static str)> {
        let heads = [("PartitionName", "Nodes"), ("NodeSet", "Nodes"), ("DownNodes", "DownNodes")];
        heads.into_iter().flat_map(|(head, key)| self.slurm.starting(head).map(move |(_, line)| (line, key)))
    }

    /// For each node, the first line that would be wrong without it.
    pub fn mentions(&self) -> HashMap<String, &Location> {
        let switches = self.topology.lines.iter().map(|line| (line, "Nodes"));
        let sleepless = self.slurm.lines.iter().map(|line| (line, "SuspendExcNodes"));
        let mut mentions = HashMap::new();
        for (line, key) in self.node_lists().chain(switches).chain(sleepless) {
            let lists = items(line.pairs.get(key).unwrap_or_default()).filter_map(|item| item.split(':').next());
            for name in lists.filter_map(|list| hosts(list).ok()).flatten() {
                mentions.entry(name).or_insert(&line.at);
            }
        }
        mentions
    }

    /// All of slurm.conf as one text, with `ours` where our file is included.
    pub fn flattened(&self, ours: &str) -> String {
        let position = self.slurm.our_include.as_ref().map_or(self.slurm.lines.len(), |include| include.position);
        let (before, after) = self.slurm.lines.split_at(position);
        let text = |lines: &[Line]| lines.iter().map(|line| &line.pairs).join("\n");
        format!("{}\n{ours}{}\n", text(before), text(after))
    }
}

fn names_at(list: &str, at: &Location, mistakes: &mut Vec<String>) -> Vec<String> {
    hosts(list).inspect_err(|cause| mistakes.push(format!("{at}: {cause}. Correct it"))).unwrap_or_default()
}
