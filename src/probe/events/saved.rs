//! The file in which the agent keeps this boot's Xids, for its next start and for `hwmuster --probe`.

use std::fs;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::history::History;
use crate::{hardware::Text, probe::snapshot};

const FORMAT: u32 = 1;
const FILE: &str = "xids.json";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Saved {
    format: u32,
    boot_id: Option<Text>,
    /// For `doctor`, whose own rights say nothing of the agent's.
    pub reads_log: bool,
    pub history: History,
}

impl Saved {
    pub fn new(boot_id: Option<Text>, reads_log: bool, history: History) -> Self {
        Self { format: FORMAT, boot_id, reads_log, history }
    }

    /// `None` if it is missing, damaged, in another format or another boot's.
    pub fn read(boot_id: Option<&Text>) -> Option<Self> {
        let saved: Self = serde_json::from_slice(&fs::read(snapshot::agents_folder().join(FILE)).ok()?).ok()?;
        (saved.format == FORMAT && saved.boot_id.as_ref() == boot_id).then_some(saved)
    }

    /// Does nothing in a process that does not own the agent's folder, such as the gate.
    pub fn write(&self) -> Result<()> {
        let Some(folder) = snapshot::own_agents_folder() else { return Ok(()) };
        snapshot::publish(self, &folder, FILE).with_context(|| format!("cannot keep Xids in {}", folder.display()))
    }
}
