//! The options of `--format gridengine`, and `hwmuster gridengine prolog|starter|epilog`.

use std::{ffi::OsString, fmt::Display, io::Write, process::ExitCode};

use anyhow::Result;

use crate::scheduler::gridengine::{Flavour, Settings, Slot, hooks};

/// Options of `--format gridengine`.
#[derive(Debug, clap::Args)]
#[group(id = "gridengine")]
pub struct FormatOptions {
    /// Grid Engine: the product that the commands are for [default: sge]
    #[arg(long, value_enum, ignore_case = true)]
    flavour: Option<Flavour>,
    /// Grid Engine: what one slot stands for [default: core]
    #[arg(long, value_enum, ignore_case = true)]
    slot: Option<Slot>,
    /// Grid Engine: slots that CPU jobs must leave free for each GPU
    #[arg(long, value_name = "N")]
    slots_per_gpu: Option<usize>,
    /// Grid Engine: add a whole-node PE for each node size, and attach it to these queues
    #[arg(long, value_name = "QUEUES", num_args = 0..=1, value_delimiter = ',')]
    whole_nodes: Option<Vec<String>>,
}

impl FormatOptions {
    /// Overrides the settings that were given as options.
    pub fn apply(&self, settings: &mut Settings) {
        settings.flavour = self.flavour.or(settings.flavour);
        settings.slot = self.slot.unwrap_or(settings.slot);
        settings.slots_per_gpu = self.slots_per_gpu.unwrap_or(settings.slots_per_gpu);
        if let Some(queues) = &self.whole_nodes {
            (settings.whole_nodes, settings.whole_node_queues) = (true, queues.clone());
        }
    }
}

/// The arguments of `hwmuster gridengine`.
#[derive(Debug, clap::Args)]
pub struct Hook {
    #[command(subcommand)]
    stage: Stage,
}

#[derive(Debug, clap::Subcommand)]
enum Stage {
    /// Claim the job's GPUs, name them in its environment, and bind it to their cores. Runs as root
    Prolog,
    /// Start a job or a task of it with the GPUs and cores that its prolog claimed
    Starter {
        /// What Grid Engine passes to a starter_method
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        job: Vec<OsString>,
    },
    /// Free the job's GPUs. Runs as root
    Epilog,
}

impl Hook {
    pub fn run(self) -> Result<ExitCode> {
        match self.stage {
            Stage::Prolog => match hooks::prolog() {
                Ok(warning) => warning.into_iter().for_each(tell),
                Err(refusal) => {
                    tell(&refusal);
                    return Ok(refusal.exit_status().into());
                }
            },
            Stage::Starter { job } => match hooks::starter(&job, tell)? {},
            // A failing epilog closes the queue instance, and a claim lapses with its shepherd anyway.
            Stage::Epilog => hooks::epilog().unwrap_or_else(|error| tell(format!("{error:#}"))),
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Standard error is the job's file. If that is full or over quota, the exit status must still be ours.
fn tell(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "hwmuster: {message}");
}
