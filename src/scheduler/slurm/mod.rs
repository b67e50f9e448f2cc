//! The entry points for slurm.

use anyhow::{Result, bail};
use serde::Deserialize;

use super::{DesiredNode, Discovery, Mode, Scheduler};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {}

pub fn read(_settings: &Settings, _mode: Mode) -> Result<Box<dyn Scheduler>> {
    bail!("this version does not support slurm")
}

pub fn discover(_mode: Option<Mode>, _dir: &std::path::Path) -> Result<Discovery> {
    bail!("this version does not support slurm")
}

/// The configuration of these nodes, for a scheduler that is not asked.
pub fn describe(_settings: &Settings, _fleet: &[DesiredNode]) -> Result<String> {
    bail!("this version does not support slurm")
}
