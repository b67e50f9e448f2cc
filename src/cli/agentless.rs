//! `hwmuster scan`, `import` and `oar-resources-add`

use std::{ffi::OsString, process::ExitCode};

#[derive(Debug, clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {}
    }
}

/// This process's arguments, with the subcommand that a link's name stands for.
pub fn arguments() -> Vec<OsString> {
    std::env::args_os().collect()
}
