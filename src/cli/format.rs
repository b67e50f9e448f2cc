//! Prints nodes as a scheduler's configuration.

use anyhow::{Result, ensure};

use crate::scheduler::{self, DesiredNode, Settings};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For a person
    #[default]
    Text,
    Json,
    /// A picture of the topology; only with --probe
    Svg,
    /// Shell commands that add the resources to OAR
    Oar,
    /// OAR's resource list
    OarYaml,
    /// Lines for slurm.conf and gres.conf
    Slurm,
    /// qconf commands
    Gridengine,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct FormatOptions {
    /// What to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    #[command(flatten)]
    oar: super::oar::FormatOptions,
    #[command(flatten)]
    slurm: super::slurm::FormatOptions,
    #[command(flatten)]
    gridengine: super::gridengine::FormatOptions,
}

impl FormatOptions {
    pub fn check_for_fleet(&self) -> Result<()> {
        ensure!(
            self.format != Format::Svg,
            "a picture shows one node. Use `hwmuster --probe --format svg`, or the fleet page"
        );
        Ok(())
    }

    /// The configuration of `fleet`, or `None` if the format is not a scheduler's.
    pub fn describe(&self, mut settings: Settings, fleet: &[DesiredNode]) -> Result<Option<String>> {
        self.check_for_fleet()?;
        self.oar.apply(&mut settings.oar);
        self.slurm.apply(&mut settings.slurm);
        self.gridengine.apply(&mut settings.gridengine);
        Ok(Some(match self.format {
            Format::Text | Format::Json | Format::Svg => return Ok(None),
            Format::Oar => scheduler::oar::print::commands(&settings.oar, fleet)?,
            Format::OarYaml => scheduler::oar::print::yaml(&settings.oar, fleet, self.oar.first_ids())?,
            Format::Slurm => scheduler::slurm::describe(&settings.slurm, fleet)?,
            Format::Gridengine => scheduler::gridengine::describe(&settings.gridengine, fleet)?,
        }))
    }
}
