//! The `[slurm]` table of the configuration.

use std::{
    collections::BTreeMap,
    env, fmt,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{pairs::Pairs, version::Version};
use crate::hardware::{Hostlist, NodeName, Text, serde_as_string};

/// Where packages, a build from source and configless mode put the file.
const USUAL_PLACES: [&str; 4] =
    ["/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/usr/local/etc/slurm.conf", "/run/slurm/conf/slurm.conf"];

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The path of slurm.conf.
    pub conf: Option<PathBuf>,
    /// The folder of `scontrol` and `squeue`.
    pub bin: Option<PathBuf>,
    /// The dialect, if not the installed Slurm's.
    pub version: Option<Version>,
    /// Stands in for slurm.conf's `SlurmdParameters` when lines are printed.
    #[serde(skip)]
    pub slurmd_parameters: Option<String>,
    /// The collector's, for the records that must not be in Slurm's folder.
    #[serde(skip)]
    pub state_dir: Option<PathBuf>,
    pub restart_controller: Option<String>,
    pub restart_slurmd: Option<String>,
    pub distribute: Option<String>,
    /// Write our files here, and leave deploying and loading them to the site.
    pub render_to: Option<PathBuf>,
    /// For each command, and for the controller to come back.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// Shorter names for GPU types, by the name that they would have otherwise.
    pub gpu_types: BTreeMap<Word, Word>,
    pub partitions: Option<Partitions>,
    pub nodes: Vec<NodeOptions>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            conf: None,
            bin: None,
            version: None,
            slurmd_parameters: None,
            state_dir: None,
            restart_controller: None,
            restart_slurmd: None,
            distribute: None,
            render_to: None,
            timeout: Duration::from_secs(60),
            gpu_types: BTreeMap::new(),
            partitions: None,
            nodes: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Partitions {
    pub gpu: Word,
    pub cpu: Word,
    /// Further keys for the partition's line, which override ours.
    pub gpu_options: Pairs,
    pub cpu_options: Pairs,
}

impl Default for Partitions {
    fn default() -> Self {
        let (gpu, cpu) = (Word("gpu".into()), Word("cpu".into()));
        Self { gpu, cpu, gpu_options: Pairs::default(), cpu_options: Pairs::default() }
    }
}

/// One `[[slurm.nodes]]` table: keys of a node's line that are not measured, such as `Weight` or `NodeAddr`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeOptions {
    hosts: Option<Hostlist>,
    options: Pairs,
}

impl Settings {
    /// The slurm.conf that Slurm's own commands would read.
    pub(super) fn find_conf(&self) -> Option<PathBuf> {
        let named = self.conf.clone().or_else(|| env::var_os("SLURM_CONF").filter(|v| !v.is_empty()).map(Into::into));
        let conf = named.or_else(|| USUAL_PLACES.iter().map(Path::new).find(|path| path.exists()).map(Into::into))?;
        std::path::absolute(conf).ok()
    }

    pub(super) fn options_of(&self, node: &NodeName) -> Pairs {
        let rules = self.nodes.iter().filter(|rule| rule.hosts.as_ref().is_none_or(|hosts| hosts.contains(node)));
        rules.fold(Pairs::default(), |options, rule| options.with(&rule.options))
    }
}

/// A name that needs no quoting in Slurm's files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Word(String);

impl Word {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Word {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let excerpt = Text::excerpt(text);
        ensure!(Text::from(text).word() == text, "{excerpt} is not a name: use letters, digits, '.', '_' and '-'");
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_string!(Word);
