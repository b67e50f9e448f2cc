//! `hwmuster doctor`

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use itertools::Itertools;

use super::{
    ConfigPath,
    daemons::{CREDENTIAL, Link},
    probe_options::ProbeOptions,
    say, status,
};
use crate::{
    collector::grant,
    doctor::{self, Check, Verdict},
};

#[derive(Debug, clap::Args)]
#[command(after_help = "It checks the roles whose files you name, or else those whose files are in /etc/hwmuster. \
    It sends no report and writes nothing to the scheduler. Exit status: 0 fine; 3 something needs mending.")]
pub struct Doctor {
    /// Also send a test message through each channel of [notify]
    #[arg(long)]
    notify: bool,
    #[command(flatten)]
    config: ConfigPath,
    #[command(flatten)]
    link: Link,
    #[command(flatten)]
    probe: ProbeOptions,
}

impl Doctor {
    pub fn run(self) -> Result<ExitCode> {
        let (config, credential) = (&self.config.path, &self.link.credential);
        let (collector, node) = match (config != Path::new(grant::CONFIG), credential != Path::new(CREDENTIAL)) {
            (false, false) => (config.exists(), credential.exists() || !config.exists()),
            named => named,
        };
        let mut problems = false;
        // The node first: for the collector's checks, root gives up its rights.
        if node {
            problems |= show("This node", &doctor::node(credential, self.link.route(), self.probe.into())?)?;
        }
        if collector || self.notify {
            problems |= show("The collector", &doctor::collector(config, self.notify))?;
        }
        Ok(status(problems))
    }
}

/// Says whether there is a problem.
fn show(title: &str, checks: &[Check]) -> Result<bool> {
    let line = |Check { topic, verdict, text, remedy }: &Check| {
        let remedy = remedy.iter().map(|remedy| format!("{:25}{remedy}.\n", "")).join("");
        format!("  {verdict:8} {topic:13} {text}\n{remedy}")
    };
    say(&format!("{title}\n{}", checks.iter().map(line).format("")))?;
    Ok(checks.iter().any(|check| check.verdict == Verdict::Problem))
}
