//! The command line's options for Slurm.

use crate::scheduler::slurm::{Settings, Version};

/// Options of `--format slurm`.
#[derive(Debug, clap::Args)]
#[group(id = "slurm")]
pub struct FormatOptions {
    /// Print for this Slurm, such as 22.05 [default: the installed one, else the newest]
    #[arg(long, value_name = "VERSION")]
    slurm_version: Option<Version>,
    /// The cluster's SlurmdParameters, such as numa_node_as_socket [default: those in slurm.conf]
    #[arg(long, value_name = "LIST")]
    slurmd_parameters: Option<String>,
}

impl FormatOptions {
    /// Overrides the settings that were given as options.
    pub fn apply(&self, settings: &mut Settings) {
        settings.version = self.slurm_version.or(settings.version);
        settings.slurmd_parameters.clone_from(&self.slurmd_parameters);
    }
}
