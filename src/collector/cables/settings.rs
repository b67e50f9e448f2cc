//! The `[fabric]` table of the configuration, and the dumps that it names.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use crate::{
    collector::{
        config::Config,
        shell::{self, CommandLine},
    },
    fabric::Dump,
    scheduler::command,
};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub dumps: Vec<PathBuf>,
    /// It prints one dump or several.
    pub command: Option<CommandLine>,
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    /// For the command.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// In write mode, the scheduler is told which nodes are close.
    pub write: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let (interval, timeout) = (Duration::from_secs(600), Duration::from_secs(300));
        Self { dumps: Vec::new(), command: None, interval, timeout, write: false }
    }
}

impl Settings {
    pub fn has_source(&self) -> bool {
        !self.dumps.is_empty() || self.command.is_some()
    }

    /// All the subnets or none.
    pub fn read(&self, config: &Config) -> Result<Dump> {
        let mut dump = Dump::of_files(&self.dumps)?;
        let mut add_output = |line: &CommandLine| {
            let (finished, output) = command::run_to_file(&mut shell::command(&line.0, config), self.timeout)?;
            if let Some(failure) = shell::failure(&finished) {
                bail!(failure);
            }
            dump.add_file(output)
        };
        self.command
            .iter()
            .try_for_each(&mut add_output)
            .context("cannot use the output of the command of [fabric]")?;
        Ok(dump)
    }
}
