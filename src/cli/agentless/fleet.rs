//! What `scan` and `import` do with their reports: print them, or feed the collector.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::{
    advice, affinity,
    cli::{
        fold_by,
        format::{Format, FormatOptions},
        orders::carry_out,
        print, print_json,
        probe_options::PolicyOptions,
        status,
    },
    collector::config::Config,
    drift::Time,
    hardware::{Hostlist, NodeName, Report, Severity},
    health,
    policy::Policy,
    scheduler::{DesiredNode, Settings},
};

/// When the reports were saved that are not fresh from a probe.
pub type Dates = HashMap<NodeName, Time>;

#[derive(Debug, clap::Args)]
pub struct Destination {
    /// Feed the collector that has this configuration, as the nodes' agents would, instead of printing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["format", "PolicyOptions"])]
    config: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyOptions,
    #[command(flatten)]
    output: FormatOptions,
}

impl Destination {
    /// Finds a wrong configuration before the work is done.
    pub fn check(&self) -> Result<()> {
        self.output.check_for_fleet()?;
        self.config.iter().try_for_each(|path| Config::load(path).map(drop))
    }

    /// `missed` says that some machine has no report.
    pub fn deliver(self, mut reports: Vec<Report>, saved: &Dates, missed: bool) -> Result<ExitCode> {
        let policy = Policy::from(self.policy);
        reports.iter_mut().for_each(|report| affinity::preview(report, &policy));
        let findings = reports.iter().flat_map(|report| {
            let notable = report.findings.iter().filter(|finding| finding.severity > Severity::Info);
            notable.map(|finding| (&report.node, finding.to_string()))
        });
        fold_by(findings).iter().for_each(|(hosts, finding)| eprintln!("{hosts}: {finding}"));
        let mut attention = missed || reports.iter().any(|report| report.faults().next().is_some());

        match (&self.config, self.output.format) {
            (Some(config), _) => return feed(config, reports, saved, attention),
            (_, Format::Json) => print_json(&reports)?,
            (_, Format::Text) => {
                let groups = fold_by(reports.iter().map(|report| (&report.node, report.hardware.summary())));
                print(&groups.iter().map(|(hosts, hardware)| format!("{hosts}: {hardware}\n")).join(""))?;
            }
            _ => attention |= !describe(&self.output, reports, &policy)?,
        }
        Ok(status(attention))
    }
}

/// Prints the scheduler's configuration, and says whether every node is in it.
fn describe(output: &FormatOptions, reports: Vec<Report>, policy: &Policy) -> Result<bool> {
    let count = reports.len();
    let (faulty, sound): (Vec<_>, Vec<_>) =
        reports.into_iter().partition(|report| health::obscuring_fault(report).is_some());
    faulty.iter().for_each(|report| eprintln!("{} is left out: it has a fault", report.node));
    let desired = |report: Report| DesiredNode::new(report.node, report.hardware, policy.clone());
    let mut fleet = sound.into_iter().map(desired).collect_vec();
    fleet.retain(|node| {
        let alone = output.describe(Settings::default(), std::slice::from_ref(node));
        alone.inspect_err(|error| eprintln!("{} is left out: {error:#}", node.name)).is_ok()
    });
    ensure!(!fleet.is_empty(), "no node is left to describe");
    print(&output.describe(Settings::default(), &fleet)?.unwrap_or_default())?;
    Ok(fleet.len() == count)
}

fn feed(config: &Path, reports: Vec<Report>, saved: &Dates, attention: bool) -> Result<ExitCode> {
    let hosts = Hostlist::fold(reports.iter().map(|report| &report.node)).parse()?;
    let times = reports.iter().map(|report| saved.get(&report.node).copied()).collect_vec();
    let mut refusals = Vec::new();
    let statuses = carry_out(config, Some(&hosts), |admin| {
        let summary;
        (summary, refusals) = admin.import(reports.into_iter().zip(times).collect())?;
        Ok(summary)
    })?;
    refusals.iter().for_each(|refusal| eprintln!("{}", advice::with_config(refusal)));
    let attention = attention || !refusals.is_empty();
    Ok(statuses.map_or(ExitCode::FAILURE, |statuses| status(attention || statuses.iter().any(|it| !it.is_fine()))))
}
