//! The entry points for gridengine.

use anyhow::{Result, bail};
use serde::Deserialize;

use super::{DesiredNode, Discovery, Mode, Scheduler};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {}

pub fn read(_settings: &Settings, _mode: Mode) -> Result<Box<dyn Scheduler>> {
    bail!("this version does not support gridengine")
}

pub fn discover() -> Result<Discovery> {
    bail!("this version does not support gridengine")
}

/// The configuration of these nodes, for a scheduler that is not asked.
pub fn describe(_settings: &Settings, _fleet: &[DesiredNode]) -> Result<String> {
    bail!("this version does not support gridengine")
}
