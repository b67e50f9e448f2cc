//! `hwmuster scan`, `import` and `oar-resources-add`

mod fleet;
mod generator;
mod hostfile;
mod import;
mod scan;
mod ssh;

use std::{ffi::OsString, path::Path, process::ExitCode};

const GENERATOR: &str = "oar-resources-add";
/// The stock tool is installed under the first name, and its manual uses the second.
const LINKS: [&str; 2] = ["oar_resources_add", "oar_resource_add"];

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Probe hosts over ssh; print a scheduler's configuration, or feed the collector
    Scan(scan::Scan),
    /// Read saved reports or hwloc XML, and use them as `scan` does
    ///
    /// It prints a scheduler's configuration for them, or feeds the collector.
    Import(import::Import),
    /// Print OAR's commands for hosts yet to arrive, as oar_resources_add does
    #[command(name = GENERATOR)]
    Generator(generator::Options),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Scan(command) => command.run(),
            Self::Import(command) => command.run(),
            Self::Generator(command) => command.run(),
        }
    }
}

/// This process's arguments, with the subcommand that a link's name stands for.
pub fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let name = arguments.first().and_then(|program| Path::new(program).file_name());
    if name.is_some_and(|name| LINKS.iter().any(|link| name == *link)) {
        arguments.splice(..1, ["hwmuster".into(), GENERATOR.into()]);
    }
    arguments
}
