//! What the administrator's own files say. We read them and never write them.

use std::{
    collections::{BTreeMap, HashMap},
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::{
    detector,
    finding::{At, Effect, Finding, Location, Verdict},
    pairs::{FILE_LIMIT, NODE_LIMIT, PAIR_LIMIT, Pairs, hostlist, hosts, items},
    source::{
        GRES_FILE, Line, NODES_FILE, Reading, Source, TOPOLOGY_CONF, TOPOLOGY_FILE, TOPOLOGY_YAML, read_if_present,
    },
};
use crate::hardware::Hostlist;

/// On all that the files expand to: each node of each list, and each device of each node. 20,000 nodes with 56 MIG
/// instances each and 100 partitions of them all come to less.
const EXPANSION_LIMIT: u64 = 6_000_000;
/// Text that is read again for each node counts as a device for each so many bytes.
const BYTES_PER_DEVICE: usize = 200;

#[derive(Debug, Default)]
pub struct Site {
    pub dir: PathBuf,
    /// slurm.conf, by whatever name.
    pub conf: String,
    pub slurm: Source,
    pub gres: Source,
    pub cgroup: Source,
    pub topology: Source,
    /// If there is such a file, its text or why that could not be read.
    pub topology_yaml: Option<Result<String, String>>,
    /// The cluster-wide settings of slurm.conf.
    pub settings: Pairs,
    /// Jobs can open only their own GPUs, and number them from 0.
    pub constrains_devices: bool,
    pub node_lines: Vec<NodeLine>,
    /// For each node, its entry in `node_lines`.
    pub nodes: BTreeMap<String, usize>,
    /// The `NodeName=DEFAULT` values that hold where our file is included.
    pub inherited: Pairs,
    /// The lines of gres.conf that name a node.
    named_gres: HashMap<String, Vec<usize>>,
    /// Those that hold for all.
    common_gres: Vec<usize>,
}

#[derive(Debug)]
pub struct NodeLine {
    pub at: Location,
    /// In [`Source::lines`].
    pub position: usize,
    pub written: Pairs,
    /// With the defaults that hold for it.
    pub effective: Pairs,
    /// For each key of those defaults, the position of the line that gives it.
    defaults: Arc<HashMap<String, usize>>,
    pub names: Vec<String>,
}

impl NodeLine {
    pub fn has_default(&self, key: &str) -> bool {
        self.defaults.contains_key(&key.to_ascii_lowercase())
    }

    /// The position of the `NodeName=DEFAULT` line from which it has this key.
    pub fn inherits(&self, key: &str) -> Option<usize> {
        self.written.get(key).is_none().then(|| self.defaults.get(&key.to_ascii_lowercase()).copied())?
    }
}

impl Site {
    /// In place of files that cannot be read.
    pub fn empty(conf: &Path) -> Self {
        let name = conf.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { dir: conf.parent().unwrap_or(Path::new("/")).to_owned(), conf: name, ..Self::default() }
    }

    pub fn read(conf: &Path) -> Result<Self> {
        Self::read_as(conf, Reading::InPlace)
    }

    pub fn read_as(conf: &Path, reading: Reading) -> Result<Self> {
        let (empty, stops) = (Self::empty(conf), Effect::ControllerStops);
        let unread = |path: &Path| format!("cannot read {}", path.display());
        let slurm = Source::read(conf, NODES_FILE, stops, reading).with_context(|| unread(conf))?;
        let optional = |name, ours, effect| match Source::read(&empty.dir.join(name), ours, effect, reading) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).with_context(|| unread(&empty.dir.join(name))),
        };
        let gres = optional("gres.conf", GRES_FILE, Effect::SlurmdStops)?.unwrap_or_default();
        let cgroup = optional("cgroup.conf", "", stops)?.unwrap_or_default();
        let topology =
            optional(TOPOLOGY_CONF, TOPOLOGY_FILE, stops)?.unwrap_or_else(|| Source::missing(TOPOLOGY_CONF, reading));
        let topology_yaml = read_if_present(&empty.dir.join(TOPOLOGY_YAML)).map_err(|it| format!("{it:#}")).transpose();
        let settings = slurm.settings();
        let mut site = Self { slurm, gres, cgroup, topology, topology_yaml, settings, ..empty };
        site.constrains_devices =
            site.asks_to_constrain().is_some() && site.settings.list("TaskPlugin").any(|it| it.ends_with("cgroup"));
        let spent = site.check_size().with_context(|| unread(conf))?;
        site.index_nodes(spent).with_context(|| unread(conf))?;
        site.index_gres().with_context(|| unread(conf))?;
        Ok(site)
    }

    pub fn asks_to_constrain(&self) -> Option<&Line> {
        self.cgroup_switch("ConstrainDevices")
    }

    /// The line that turns this setting of cgroup.conf on.
    pub fn cgroup_switch(&self, key: &str) -> Option<&Line> {
        self.cgroup.setting(key).filter(|line| ["yes", "true", "up", "1"].iter().any(|yes| line.pairs.has(key, yes)))
    }

    /// Before any list is expanded. Gives what they come to.
    fn check_size(&self) -> Result<u64> {
        let size = |list: &str| Hostlist::of_words(list).map_or(0, |list| list.size());
        let definitions = self.slurm.starting("NodeName").map(|(list, _)| size(list));
        let nodes = definitions.fold(0, u64::saturating_add);
        ensure!(nodes <= NODE_LIMIT, "it defines more than the limit of {NODE_LIMIT} nodes");
        let keys = ["NodeName", "NodeHostname", "NodeAddr", "BcastAddr", "Nodes", "DownNodes", "SuspendExcNodes"];
        let lines = self.slurm.lines.iter().chain(&self.topology.lines);
        let lists =
            lines.flat_map(|line| keys.iter().filter_map(move |key| Some((line, size(line.pairs.get(key)?), 1))));
        let devices = self.gres.lines.iter().map(|line| {
            let files = line.pairs.any_of(&["File", "Files"]).map_or(1, |(_, list)| size(list).clamp(1, FILE_LIMIT));
            (line, line.pairs.get("NodeName").map_or(nodes, size), files + weight(&line.pairs))
        });
        lists.chain(devices).try_fold(0, |spent: u64, (line, nodes, each)| {
            ensure!(nodes <= NODE_LIMIT, "{} lists more than the limit of {NODE_LIMIT} nodes", line.at);
            within_limit(spent + nodes * each, &line.at)
        })
    }

    fn index_nodes(&mut self, mut spent: u64) -> Result<()> {
        let included_at = self.slurm.our_include.as_ref().map_or(0, |include| include.position);
        let (mut inherited, mut defaults) = (Pairs::default(), Arc::new(HashMap::new()));
        for (position, Line { at, pairs }) in self.slurm.lines.iter().enumerate() {
            let Some(list) = pairs.head("NodeName") else { continue };
            let written = pairs.without(&["NodeName"]);
            let effective = if defaults.is_empty() { written.clone() } else { inherited.clone().with(&written) };
            let names = hosts(list).unwrap_or_else(|cause| {
                self.slurm.mistakes.push(at.wrong(Effect::ControllerStops, cause.to_string()).then("Correct it"));
                Vec::new()
            });
            ensure!(
                effective.list("Gres").count() <= PAIR_LIMIT,
                "{at} is past the limit of {PAIR_LIMIT} items in Gres="
            );
            // The defaults are copied for each line, and the audit goes through Gres= for each node.
            let again = weight(&effective.only(&["Gres"])) * names.len() as u64;
            spent = within_limit(spent + weight(&inherited) * 10 + inherited.keys().count() as u64 + again, at)?;
            if list.eq_ignore_ascii_case("DEFAULT") {
                Arc::make_mut(&mut defaults).extend(written.keys().map(|key| (key.to_ascii_lowercase(), position)));
                ensure!(defaults.len() <= PAIR_LIMIT, "{at} is past the limit of {PAIR_LIMIT} default values");
                inherited = effective;
                if position < included_at {
                    self.inherited = inherited.clone();
                }
                continue;
            }
            for name in &names {
                self.nodes.entry(name.clone()).or_insert(self.node_lines.len());
            }
            let (at, defaults) = (at.clone(), defaults.clone());
            self.node_lines.push(NodeLine { at, position, written, effective, defaults, names });
        }
        Ok(())
    }

    fn index_gres(&mut self) -> Result<()> {
        for (position, line) in self.gres.lines.iter().enumerate() {
            let mut most = self.common_gres.len();
            match line.pairs.get("NodeName").map(hostlist) {
                None => self.common_gres.push(position),
                Some(Err(cause)) => {
                    let doubt = line.at.says(Verdict::Advice, format!("{cause}, so the line holds for no node"));
                    self.gres.doubts.push(doubt.then("Correct it"));
                }
                Some(Ok(list)) => {
                    for name in list.words() {
                        let lines = self.named_gres.entry(name).or_default();
                        lines.extend((lines.last() != Some(&position)).then_some(position));
                        most = most.max(lines.len());
                    }
                }
            }
            let fits = most as u64 <= FILE_LIMIT && self.named_gres.len() as u64 <= NODE_LIMIT;
            ensure!(fits, "{} is past the limit of {FILE_LIMIT} lines for a node, or {NODE_LIMIT} nodes", line.at);
        }
        Ok(())
    }

    pub fn line_of(&self, node: &str) -> Option<&NodeLine> {
        self.nodes.get(node).map(|&index| &self.node_lines[index])
    }

    /// Which lines of gres.conf this node reads, in order.
    pub fn gres_positions(&self, node: &str) -> impl Iterator<Item = usize> + use<'_> {
        self.common_gres.iter().merge(self.named_gres.get(node).into_iter().flatten()).copied()
    }

    fn gres_of(&self, node: &str) -> impl Iterator<Item = &Line> + use<'_> {
        self.gres_positions(node).map(|position| &self.gres.lines[position])
    }

    pub fn gpu_lines_of(&self, node: &str) -> Vec<&Line> {
        self.gres_of(node).filter(|line| line.pairs.has("Name", "gpu")).collect()
    }

    /// The library by which this node's slurmd finds its GPUs, if it does.
    pub fn autodetect(&self, node: &str) -> Option<&str> {
        let lines = self.gres_of(node).map(|line| (&line.pairs, line.pairs.get("NodeName").is_some()));
        let settings = lines.filter_map(|(line, is_named)| Some((detector::setting(line, is_named)?, is_named)));
        Some(settings.max_by_key(|&(_, is_named)| is_named)?.0).filter(|value| !value.eq_ignore_ascii_case("off"))
    }

    /// The first mistake for which Slurm would not read a line of slurm.conf or gres.conf as it was meant.
    pub fn unreadable_line(&self) -> Option<&Finding> {
        self.slurm.mistakes.first().or(self.gres.mistakes.first())
    }

    /// An included file is only on the cluster.
    pub fn is_incomplete(&self) -> bool {
        [&self.slurm, &self.gres, &self.cgroup].iter().any(|source| source.is_incomplete)
    }

    /// The name, if gres.conf has it.
    pub fn gres_name(&self, name: &str) -> Option<&str> {
        self.named_gres.get_key_value(name).map(|(name, _)| name.as_str())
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

    /// Each line that lists nodes, with its key for them.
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

fn weight(pairs: &Pairs) -> u64 {
    (pairs.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() / BYTES_PER_DEVICE) as u64
}

fn within_limit(spent: u64, at: &Location) -> Result<u64> {
    ensure!(
        spent <= EXPANSION_LIMIT,
        "by {at}, its lists expand past the limit of {EXPANSION_LIMIT} nodes and devices"
    );
    Ok(spent)
}
