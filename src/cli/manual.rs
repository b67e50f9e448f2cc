//! `hwmuster manual`: the files that packages generate from the command line's definition.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use crate::collector::init;

#[derive(Debug, clap::Args)]
pub struct Manual {
    dir: PathBuf,
}

impl Manual {
    pub fn run(self) -> Result<ExitCode> {
        let write = || {
            fs::create_dir_all(&self.dir)?;
            clap_mangen::generate_to(Cli::command(), &self.dir)?;
            for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
                clap_complete::generate_to(shell, &mut Cli::command(), "hwmuster", &self.dir)?;
            }
            fs::write(self.dir.join("collector.toml"), init::example())
        };
        write().with_context(|| format!("cannot write to {}", self.dir.display())).map(|()| ExitCode::SUCCESS)
    }
}
