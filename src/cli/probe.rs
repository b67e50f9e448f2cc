//! `hwmuster --probe`

use std::{process::ExitCode, sync::Arc};

use anyhow::Result;

use super::{
    format::{Format, FormatOptions},
    print,
    probe_options::{PolicyOptions, ProbeOptions},
    status, tree,
};
use crate::{
    affinity,
    hardware::Severity,
    policy::Policy,
    probe::Prober,
    scheduler::{DesiredNode, Settings},
};

#[derive(Debug, clap::Args)]
pub struct Probe {
    #[command(flatten)]
    source: ProbeOptions,
    #[command(flatten)]
    policy: PolicyOptions,
    #[command(flatten)]
    output: FormatOptions,
}

impl Probe {
    pub fn run(self) -> Result<ExitCode> {
        let policy = Policy::from(self.policy);
        let mut report = Prober::new(self.source.into()).probe()?;
        affinity::preview(&mut report, &policy);
        match self.output.format {
            Format::Text => print(&tree::render(&report))?,
            Format::Json => print(&format!("{}\n", serde_json::to_string_pretty(&report)?))?,
            _ => {
                for finding in report.findings.iter().filter(|finding| finding.severity > Severity::Info) {
                    eprintln!("{}: {finding}", report.node);
                }
                let node = DesiredNode::new(report.node.clone(), Arc::new(report.hardware.clone()), policy);
                print(&self.output.describe(Settings::default(), &[node])?.unwrap_or_default())?;
            }
        }
        Ok(status(report.faults().next().is_some()))
    }
}
