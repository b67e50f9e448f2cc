//! `hwmuster --probe`

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};

use super::{
    capture::CaptureOptions,
    format::{Format, FormatOptions},
    print, print_json,
    probe_options::{PolicyOptions, ProbeOptions},
    saved, status, tree,
};
use crate::{
    affinity,
    drift::siblings,
    hardware::{Finding, Severity},
    health::{
        Action, Code, Ratings,
        links::{self, Baseline},
    },
    picture::{self, Subject},
    policy::Policy,
    probe::{Choices, Purpose},
    scheduler::{DesiredNode, Settings},
};

#[derive(Debug, clap::Args)]
pub struct Probe {
    /// Compare with a good node's report (from --format json); print the differences and exit 3 if there are any
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// Treat a finding otherwise than by default: ignore, warn or fence (a fault); may be repeated
    #[arg(long, value_name = "CODE=ACTION", value_delimiter = ',', value_parser = rating)]
    finding: Vec<(Code, Action)>,
    /// Do not validate the InfoROMs, which reads the GPUs' flash: for a prolog or a periodic check
    #[arg(long)]
    quick: bool,
    #[command(flatten)]
    source: ProbeOptions,
    #[command(flatten)]
    captures: CaptureOptions,
    #[command(flatten)]
    policy: PolicyOptions,
    #[command(flatten)]
    output: FormatOptions,
}

fn rating(text: &str) -> Result<(Code, Action)> {
    let (code, action) = text.split_once('=').context("expected CODE=ACTION, such as port-down=warn")?;
    Ok((code.parse()?, action.parse()?))
}

impl Probe {
    pub fn run(self) -> Result<ExitCode> {
        let policy = Policy::from(self.policy);
        let expected = self.expect.as_deref().map(saved::one_report).transpose()?;
        let purpose = if self.quick { Purpose::Description } else { Purpose::Inspection };
        let given = Choices::new(&policy, self.finding.into_iter().collect());
        let (mut report, choices) = self.captures.report(self.source.into(), purpose, given)?;
        let policy = choices.applied_to(policy);
        affinity::preview(&mut report, &policy);
        if let Some(expected) = expected {
            links::judge(&mut report, Baseline::PastAndLike(&expected.hardware));
            for difference in siblings::differences(&expected.hardware, &report.hardware) {
                let message = format!("Differs from {}. {difference}", expected.node);
                report.findings.push(Finding::new(Severity::Fault, "not-as-expected", message));
            }
        }
        Ratings { health_checks: Action::Fence, by_code: choices.findings }.rate(&mut report.findings);
        match self.output.format {
            Format::Text => print(&tree::render(&report))?,
            Format::Json => print_json(&report)?,
            Format::Svg => print(&(picture::draw(&Subject { report: &report, gone: &[], faulty: &[] })? + "\n"))?,
            _ => {
                for finding in report.findings.iter().filter(|finding| finding.severity > Severity::Info) {
                    eprintln!("{}: {finding}", report.node);
                }
                let node = DesiredNode::new(report.node.clone(), report.hardware.clone(), policy);
                print(&self.output.describe(Settings::default(), &[node])?.unwrap_or_default())?;
            }
        }
        Ok(status(report.faults().next().is_some()))
    }
}
