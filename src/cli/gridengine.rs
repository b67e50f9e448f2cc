//! The command line's options for gridengine.

use crate::scheduler::gridengine::Settings;

/// Options of `--format gridengine`.
#[derive(Debug, clap::Args)]
#[group(id = "gridengine")]
pub struct FormatOptions {}

impl FormatOptions {
    /// Overrides the settings that were given as options.
    pub fn apply(&self, _settings: &mut Settings) {}
}

/// The arguments of `hwmuster gridengine`.
#[derive(Debug, clap::Args)]
pub struct Hook {}

impl Hook {
    pub fn run(self) -> anyhow::Result<std::process::ExitCode> {
        anyhow::bail!("this version does not support gridengine")
    }
}
