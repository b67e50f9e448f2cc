//! The files that we own. They are the record of what is ours, so everything in them can be read back.

use std::{collections::BTreeMap, fmt::Write, path::Path};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    definition::{Definition, SITES_TYPE},
    pairs::{Pairs, fold, hosts},
    settings::Partitions,
    source::{GRES_FILE, NODES_FILE, TOPOLOGY_FILE, read_if_present},
    syntax::logical_lines,
};

const LAYOUT_MARK: &str = "# Partitions for ";
/// These take one value for each node of the line.
pub const POSITIONAL_KEYS: [&str; 3] = ["NodeAddr", "NodeHostname", "BcastAddr"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Managed {
    pub nodes: BTreeMap<String, Definition>,
    pub partitions: Vec<Pairs>,
    /// The settings that `partitions` were made from. They stay in force until others are approved.
    pub layout: Option<Partitions>,
    /// As [`Files::topology`].
    pub topology: Option<String>,
}

/// The texts of our files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Files {
    pub nodes: String,
    pub gres: String,
    /// `None` if there is no such file, as at a site that has not asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topology: Option<String>,
}

struct GresLine {
    number: usize,
    nodes: String,
    rest: Pairs,
}

impl GresLine {
    fn parse(number: usize, text: &str) -> Result<Self> {
        let pairs: Pairs = text.parse()?;
        let nodes = pairs.head("NodeName").context("it names no node")?.to_owned();
        Ok(Self { number, nodes, rest: pairs.without(&["NodeName"]) })
    }
}

impl Files {
    /// A file that does not exist is empty.
    pub fn read(dir: &Path) -> Result<Self> {
        let read = |name| read_if_present(&dir.join(name)).map(Option::unwrap_or_default);
        Ok(Self {
            nodes: read(NODES_FILE)?,
            gres: read(GRES_FILE)?,
            topology: read_if_present(&dir.join(TOPOLOGY_FILE))?,
        })
    }

    pub fn parse(&self) -> Result<Managed> {
        let mut managed = Managed { layout: self.layout(), topology: self.topology.clone(), ..Managed::default() };
        let physical = self.nodes.lines().collect_vec();
        let stray =
            |file, number| format!("{file}:{number} is not a line that hwmuster writes. Move it to your own file");
        for (number, text) in logical_lines(&self.nodes) {
            managed.add_line(&text, physical[number - 1]).with_context(|| stray(NODES_FILE, number))?;
        }
        let gres_line =
            |(number, text): (usize, String)| GresLine::parse(number, &text).with_context(|| stray(GRES_FILE, number));
        let gres: Vec<_> = logical_lines(&self.gres).map(gres_line).try_collect()?;
        // A list of nodes is expanded once for all its lines.
        for run in gres.chunk_by(|a, b| a.nodes == b.nodes) {
            for name in hosts(&run[0].nodes).with_context(|| stray(GRES_FILE, run[0].number))? {
                // Lines for a node that is not defined do nothing, and go with the next write.
                managed.nodes.entry(name).and_modify(|it| it.gres.extend(run.iter().map(|line| line.rest.clone())));
            }
        }
        Ok(managed)
    }

    pub fn layout(&self) -> Option<Partitions> {
        self.nodes.lines().find_map(|line| serde_json::from_str(line.strip_prefix(LAYOUT_MARK)?).ok())
    }
}

impl Managed {
    fn add_line(&mut self, text: &str, with_comment: &str) -> Result<()> {
        let pairs: Pairs = text.parse()?;
        if pairs.head("PartitionName").is_some() {
            self.partitions.push(pairs);
            return Ok(());
        }
        let noted = with_comment.split_once("# cores_per_gpu=").and_then(|(_, count)| count.trim().parse().ok());
        let definition = Definition {
            node: pairs.without(&["NodeName", "State", "Reason"]),
            gres: Vec::new(),
            kept_cores: pairs.number("RestrictedCoresPerGPU").or(noted).unwrap_or(0),
            has_sites_type: with_comment.contains(SITES_TYPE),
            drained: pairs.get("Reason").map(str::to_owned),
        };
        for name in hosts(pairs.head("NodeName").context("it defines no node")?)? {
            if self.nodes.insert(name, definition.clone()).is_some() {
                bail!("it defines a node a second time");
            }
        }
        Ok(())
    }

    pub fn render(&self) -> Files {
        let header = |parent| format!("# Written by hwmuster, for {parent} to include. Edits here do not last.\n");
        let mut nodes = header("slurm.conf") + &self.node_lines();
        if let Some(layout) = self.layout.as_ref().and_then(|layout| serde_json::to_string(layout).ok()) {
            nodes += &format!("{LAYOUT_MARK}{layout}\n");
        }
        Files {
            nodes: nodes + &self.partition_lines(),
            gres: header("gres.conf") + &self.gres_lines(),
            topology: self.topology.clone(),
        }
    }

    pub fn file_names(&self) -> impl Iterator<Item = &'static str> {
        [NODES_FILE, GRES_FILE].into_iter().chain(self.topology.as_ref().map(|_| TOPOLOGY_FILE))
    }

    pub fn node_lines(&self) -> String {
        let groups = folded(self.nodes.iter().map(|(name, it)| {
            let alone = POSITIONAL_KEYS.iter().any(|key| it.node.get(key).is_some()).then_some(name);
            let drained =
                it.drained.iter().map(|reason| format!(" State=DRAIN {}", Pairs::of("Reason", reason))).join("");
            ((&it.node, drained + &it.comment(), alone), name.as_str())
        }));
        groups.into_iter().map(|(list, (pairs, end, _))| format!("NodeName={list} {pairs}{end}\n")).collect()
    }

    pub fn gres_lines(&self) -> String {
        let mut text = String::new();
        for (list, lines) in folded(self.nodes.iter().map(|(name, it)| (&it.gres, name.as_str()))) {
            for line in lines {
                let _ = writeln!(text, "NodeName={list} {line}");
            }
        }
        text
    }

    pub fn partition_lines(&self) -> String {
        self.partitions.iter().map(|line| format!("{line}\n")).collect()
    }
}

/// Each distinct value with the hostlist of the nodes that have it, in the order of those lists.
pub fn folded<'a, T: Eq + std::hash::Hash>(values: impl Iterator<Item = (T, &'a str)>) -> Vec<(String, T)> {
    let groups = values.into_group_map().into_iter().map(|(value, names)| (fold(names), value));
    groups.sorted_by(|a, b| a.0.cmp(&b.0)).collect()
}
