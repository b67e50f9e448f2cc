//! The command line's options for slurm.

use crate::scheduler::slurm::Settings;

/// Options of `--format slurm`.
#[derive(Debug, clap::Args)]
#[group(id = "slurm")]
pub struct FormatOptions {}

impl FormatOptions {
    /// Overrides the settings that were given as options.
    pub fn apply(&self, _settings: &mut Settings) {}
}
