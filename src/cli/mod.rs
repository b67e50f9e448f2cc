//! Parses the arguments, calls the library and prints.

mod format;
mod gridengine;
mod probe;
mod probe_options;
mod slurm;
mod tree;

use std::{
    io::{ErrorKind, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;

/// Measures the CPU and GPU topology of cluster nodes and keeps the batch scheduler true to it.
#[derive(Debug, Parser)]
#[command(version, arg_required_else_help = true, args_conflicts_with_subcommands = true)]
#[command(subcommand_negates_reqs = true, max_term_width = 120)]
#[command(after_help = "Exit status: 0 fine; 1 failed; 2 wrong usage; 3 the output is complete but needs attention.")]
struct Cli {
    /// Measure this machine and print the result
    #[arg(long, required = true)]
    probe: bool,
    #[command(flatten)]
    options: probe::Probe,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Grid Engine's prolog, starter and epilog, which give each job its own GPUs
    Gridengine(gridengine::Hook),
    #[command(name = crate::probe::NVML_CHILD, hide = true)]
    NvmlChild { library: Option<PathBuf> },
}

/// Runs the `hwmuster` command with this process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let done = |()| ExitCode::SUCCESS;
    let result = match cli.command {
        None => cli.options.run(),
        Some(Command::Gridengine(hook)) => hook.run(),
        Some(Command::NvmlChild { library }) => crate::probe::nvml_child(library).map(done),
    };
    result.unwrap_or_else(|error| {
        eprintln!("hwmuster: {error:#}");
        ExitCode::FAILURE
    })
}

fn status(needs_attention: bool) -> ExitCode {
    ExitCode::from(if needs_attention { 3 } else { 0 })
}

/// Writes a result. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write the output"),
        _ => Ok(()),
    }
}

fn duration(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!(!duration.is_zero() && duration.as_secs() <= 366 * 86_400, "it must be above 0 and at most a year");
    Ok(duration)
}
