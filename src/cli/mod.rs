//! Parses the arguments, calls the library and prints.

mod agentless;
mod audit;
mod bind;
mod capture;
mod certificate;
mod daemons;
mod doctor;
mod format;
mod gridengine;
mod inventory;
mod leave;
mod manual;
mod oar;
mod orders;
mod plan;
mod probe;
mod probe_options;
mod repairs;
mod reports;
mod saved;
mod setup;
mod slurm;
#[cfg(test)]
mod tests;
mod topology;
mod tree;

use std::{
    ffi::OsString,
    hash::Hash,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser};
use itertools::Itertools;

use crate::{
    advice,
    collector::{account, grant},
    hardware::{Hostlist, NodeName},
    service,
};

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
    /// Check Slurm's files against the hardware, and print the mistakes or a patch
    Audit(audit::Audit),
    /// Run a rank of a job on the right cores, memory, GPU and network card
    #[command(name = bind::NAME)]
    Bind(bind::Bind),
    /// Show which nodes are close, by InfiniBand and NVLink, or print that for Slurm
    Topology(topology::Topology),
    /// Probe this node on an interval and push the reports to the collector
    Agent(daemons::Agent),
    /// Make the collector's configuration, store, CA and certificate
    Init(setup::Init),
    /// Receive reports and keep the scheduler true to them
    Collector(daemons::Collector),
    /// Make, list and revoke the nodes' credentials and the tokens for reading
    Token(setup::Token),
    /// Show and replace the collector's certificate and its CA
    Certificate(certificate::Certificate),
    /// Give the packaged service the rights that its configuration needs
    ///
    /// `init` does this too. Run it again after a change of the scheduler, the mode or a path.
    Grant(setup::Grant),
    /// Check this node or the collector's host, and say how to mend each problem
    Doctor(doctor::Doctor),
    /// List the nodes by hardware, or print a scheduler's configuration for them
    Nodes(inventory::Nodes),
    /// Show one node's latest report and where it stands
    Show(inventory::Show),
    /// Show what has happened to nodes, and who gave each order
    History(inventory::History),
    /// Print what a vendor asks for about a node's failure
    Ticket(repairs::Ticket),
    /// List each GPU with its serial, firmware, driver and state
    Gpus(repairs::Gpus),
    /// List each time that a node or a GPU was out, with the GPU-hours lost
    Outages(repairs::Outages),
    /// Show how the scheduler differs from the hardware; writes nothing
    Plan(plan::Plan),
    #[command(flatten)]
    Order(orders::Command),
    /// Hand the scheduler back, to stop using hwmuster
    ///
    /// Without --yes, it only shows what would be removed and which nodes would stay closed.
    Leave(leave::Leave),
    #[command(flatten)]
    Agentless(agentless::Command),
    /// Grid Engine's prolog, starter and epilog, which give each job its own GPUs
    Gridengine(gridengine::Hook),
    /// Write the man pages, the shell completions and an example configuration
    #[command(hide = true)]
    Manual(manual::Manual),
}

#[derive(Debug, clap::Args)]
struct ConfigPath {
    /// The collector's configuration
    #[arg(id = "config", long = "config", value_name = "FILE", global = true, env = "HWMUSTER_CONFIG")]
    #[arg(default_value = grant::CONFIG)]
    path: PathBuf,
}

#[derive(Debug, clap::Args)]
struct ListFormat {
    /// What to print
    #[arg(long, default_value = "text", value_parser = ["text", "json"])]
    format: String,
}

impl ListFormat {
    fn is_json(&self) -> bool {
        self.format == "json"
    }
}

impl Cli {
    /// Also tells [`advice`] of a configuration that the commands which we advise would not find by themselves.
    fn read(arguments: Vec<OsString>) -> Self {
        let matches = Self::command().get_matches_from(arguments);
        let config = matches.subcommand().and_then(|(_, given)| given.try_get_one::<PathBuf>("config").ok()?);
        config.into_iter().filter(|path| *path != Path::new(grant::CONFIG)).for_each(|path| advice::set_config(path));
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }

    fn run(self) -> Result<ExitCode> {
        match self.command {
            None => self.options.run(),
            Some(Command::Audit(command)) => command.run(),
            Some(Command::Bind(command)) => command.run(),
            Some(Command::Topology(command)) => command.run(),
            Some(Command::Agent(command)) => command.run(),
            Some(Command::Init(command)) => command.run(),
            Some(Command::Collector(command)) => command.run(),
            Some(Command::Token(command)) => command.run(),
            Some(Command::Certificate(command)) => command.run(),
            Some(Command::Grant(command)) => command.run(),
            Some(Command::Doctor(command)) => command.run(),
            Some(Command::Manual(command)) => command.run(),
            Some(Command::Nodes(command)) => command.run(),
            Some(Command::Show(command)) => command.run(),
            Some(Command::History(command)) => command.run(),
            Some(Command::Ticket(command)) => command.run(),
            Some(Command::Gpus(command)) => command.run(),
            Some(Command::Outages(command)) => command.run(),
            Some(Command::Plan(command)) => command.run(),
            Some(Command::Order(command)) => command.run(),
            Some(Command::Leave(command)) => command.run(),
            Some(Command::Agentless(command)) => command.run(),
            Some(Command::Gridengine(hook)) => hook.run(),
        }
    }
}

/// Runs the `hwmuster` command with this process's arguments.
pub fn main() -> ExitCode {
    let arguments = agentless::arguments();
    let result = match arguments.get(1) {
        // Each probe starts two children, and building the parser would be a good part of their work.
        Some(word) if word == crate::probe::CHILD => {
            crate::probe::child_main(arguments.get(2).map(Path::new)).map(|()| ExitCode::SUCCESS)
        }
        // So it is for each rank of a job.
        Some(word) if word == bind::NAME => bind::Bind::parse_from(&arguments[1..]).run(),
        _ => Cli::read(arguments).run(),
    };
    result.unwrap_or_else(|error| {
        service::fatal(&advice::with_config(&format!("{error:#}")));
        if let Some(who) = account::assumed() {
            let hint = format!("this ran as {who}; `hwmuster doctor` checks that account's rights");
            service::fatal(&advice::with_config(&hint));
        }
        ExitCode::FAILURE
    })
}

fn status(needs_attention: bool) -> ExitCode {
    ExitCode::from(if needs_attention { 3 } else { 0 })
}

/// Writes a result. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> Result<()> {
    print_bytes(text.as_bytes())
}

fn print_bytes(bytes: &[u8]) -> Result<()> {
    match std::io::stdout().write_all(bytes) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write the output"),
        _ => Ok(()),
    }
}

/// Prints messages, which may advise commands.
fn say(text: &str) -> Result<()> {
    print(&advice::with_config(text))
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// Folds the nodes that have the same value into one hostlist, in order of first appearance.
fn fold_by<'a, T: Eq + Hash>(nodes: impl IntoIterator<Item = (&'a NodeName, T)>) -> Vec<(String, T)> {
    let groups = nodes.into_iter().enumerate().map(|(place, (name, value))| (value, (place, name))).into_group_map();
    let groups = groups.into_iter().sorted_by_key(|(_, names)| names[0].0);
    groups.map(|(value, names)| (Hostlist::fold(names.into_iter().map(|(_, name)| name)), value)).collect()
}

fn duration(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!(!duration.is_zero() && duration.as_secs() <= 366 * 86_400, "it must be above 0 and at most a year");
    Ok(duration)
}
