//! The `[gridengine]` table: where the cell is, and the site's choices that only Grid Engine has.

use std::{fmt, path::PathBuf, str::FromStr, time::Duration};

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::complex::{GPU, RECORD, SLOTS};
use crate::{
    hardware::{Text, serde_as_string},
    policy::{OptionalName, PropertyName},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// `SGE_ROOT`, `SGE_CELL` and `SGE_QMASTER_PORT`. What is not given comes from the environment.
    pub root: Option<PathBuf>,
    pub cell: Option<String>,
    pub qmaster_port: Option<u16>,
    /// The folder of `qconf`, `qstat` and `qrstat`. Without it they are looked for in `PATH`.
    pub bin: Option<PathBuf>,
    /// For each command.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// Without it, `qconf` is asked.
    pub flavour: Option<Flavour>,
    pub slot: Slot,
    /// The complex that gets each host's usable memory.
    pub memory_complex: Option<PropertyName>,
    /// Slots that CPU jobs must leave free for each GPU.
    pub slots_per_gpu: usize,
    pub whole_nodes: bool,
    /// The queues that get the whole-node PEs.
    pub whole_node_queues: Vec<String>,
    /// Publish each host's GPUs and shares for the hooks.
    pub hooks: bool,
    /// Off where the administrator's own prolog and epilog call ours.
    pub install_hooks: bool,
    /// How an execution host runs `hwmuster`.
    pub hook_command: HookCommand,
    /// A script on the execution hosts that runs our starter, since `starter_method` takes no arguments.
    pub starter: Option<HookCommand>,
    pub complexes: Names,
    /// Fence mode, in which the site's RSMAP is right unless it names a device that is gone.
    #[serde(skip)]
    pub only_fences: bool,
}

/// The `[gridengine.complexes]` table: the site's complex for each thing that we write.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Names {
    /// Where it is not given, `plan` looks for signs that the site counts its GPUs in another one.
    pub gpu: Option<PropertyName>,
    pub gpu_model: OptionalName,
    pub gpu_mem: OptionalName,
}

impl Default for Names {
    fn default() -> Self {
        Self { gpu: None, gpu_model: OptionalName::built_in("gpu_model"), gpu_mem: OptionalName::built_in("gpu_mem") }
    }
}

impl Names {
    pub(super) fn gpu(&self) -> &str {
        self.gpu.as_ref().map_or(GPU, PropertyName::as_str)
    }

    pub(super) fn check(&self) -> Result<()> {
        let mut taken = vec![SLOTS];
        for name in [Some(self.gpu()), self.gpu_model.get(), self.gpu_mem.get()].into_iter().flatten() {
            let is_free = !taken.contains(&name) && !name.starts_with(RECORD);
            ensure!(is_free, "[gridengine.complexes] cannot use the name {name}, which stands for something else");
            taken.push(name);
        }
        Ok(())
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            only_fences: false,
            root: None,
            cell: None,
            qmaster_port: None,
            bin: None,
            timeout: Duration::from_secs(30),
            flavour: None,
            slot: Slot::Core,
            memory_complex: None,
            slots_per_gpu: 0,
            whole_nodes: false,
            whole_node_queues: Vec::new(),
            hooks: false,
            install_hooks: true,
            hook_command: HookCommand("/usr/bin/hwmuster".into()),
            starter: None,
            complexes: Names::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Flavour {
    /// Sun, Son of and Open Grid Scheduler, which count GPUs
    #[default]
    Sge,
    /// Open and Gridware Cluster Scheduler, which hand out ids
    Ocs,
    /// Univa and Altair, which hand out ids and bind by topology masks
    Uge,
}

impl Flavour {
    /// From the output of `qconf -help`, which starts with the product's name.
    pub(super) fn of_help(help: &str) -> Self {
        match help.split_whitespace().next() {
            Some("OCS" | "GCS") => Self::Ocs,
            Some("UGE" | "AGE") => Self::Uge,
            _ => Self::Sge,
        }
    }
}

/// What one slot stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Slot {
    Core,
    Thread,
}

/// A command line that can stand in a queue's configuration as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HookCommand(String);

impl HookCommand {
    pub(super) fn has_arguments(&self) -> bool {
        self.0.contains(' ')
    }
}

impl FromStr for HookCommand {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        ensure!(
            line.starts_with('/') && line.chars().all(|c| c.is_ascii_alphanumeric() || " /._+-".contains(c)),
            "{} cannot be a queue's command: give an absolute path, in letters, digits and / . _ + -",
            Text::excerpt(text)
        );
        Ok(Self(line))
    }
}

impl fmt::Display for HookCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_string!(HookCommand);
