//! Measures a machine.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail};

use crate::hardware::{NodeName, PciAddress, Report};

/// The hidden subcommand under which this program asks NVML.
pub const NVML_CHILD: &str = "nvml-child";

#[derive(Clone, Debug)]
pub struct Options {
    pub node: Option<NodeName>,
    pub topology: Option<PathBuf>,
    pub nvml_library: Option<PathBuf>,
    pub timeout: Duration,
    pub ignore_gpus: Vec<PciAddress>,
}

/// Lives as long as the agent, and remembers a child that could not be ended.
pub struct Prober {}

impl Prober {
    pub fn new(_options: Options) -> Self {
        Self {}
    }

    /// A checked report, without `assigned_cpus`.
    pub fn probe(&mut self) -> Result<Report> {
        bail!("this version cannot probe")
    }
}

/// The `main` of the child process.
pub fn nvml_child(_library: Option<PathBuf>) -> Result<()> {
    bail!("this version cannot probe")
}
