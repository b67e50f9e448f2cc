//! `hwmuster plan`

use std::{fmt::Write, process::ExitCode};

use anyhow::Result;

use super::{ConfigPath, fold_by, print, status};
use crate::{
    collector::{
        admin::{self, Admin},
        reconcile::{Status, Survey},
    },
    hardware::Hostlist,
    scheduler::Scheduler,
};

#[derive(Debug, clap::Args)]
pub struct Plan {
    /// Only these nodes
    hostlist: Option<Hostlist>,
    #[command(flatten)]
    config: ConfigPath,
}

impl Plan {
    pub fn run(self) -> Result<ExitCode> {
        let admin = Admin::open(&self.config.path)?;
        if let Some(hosts) = &self.hostlist {
            admin::select(&admin.store, hosts)?;
        }
        let (survey, scheduler) = admin.survey()?;
        let role = admin.config.role();
        // A pager must not keep the collector waiting.
        drop(admin);
        let (text, differs) = render(&survey, scheduler.as_deref(), self.hostlist.as_ref())?;
        print(&format!("# {role}\n{text}{}", if differs { "" } else { "Nothing to change.\n" }))?;
        Ok(status(differs))
    }
}

fn render(survey: &Survey, scheduler: Option<&dyn Scheduler>, hosts: Option<&Hostlist>) -> Result<(String, bool)> {
    let mut cluster: Vec<_> = survey.cluster.iter().map(|change| change.change.to_string()).collect();
    cluster.extend(survey.problems.iter().map(|problem| format!("! {problem}")));
    let mut differs = !cluster.is_empty();
    cluster.extend(survey.notes.iter().map(|note| format!("# {note}")));

    let mut blocks = Vec::new();
    for (index, member) in survey.members.iter().enumerate() {
        if hosts.is_some_and(|hosts| !hosts.contains(&member.watch.full_name)) {
            continue;
        }
        let (plan, step) = (&survey.plans[index], &survey.steps[index]);
        let mut lines: Vec<_> = plan.changes.iter().map(ToString::to_string).collect();
        if scheduler.is_some_and(|scheduler| survey.fence_differs(scheduler, index)) {
            lines.push(step.fence.fence().map_or("- our fence".into(), |fence| format!("+ fence: {}", fence.text())));
        }
        lines.extend(plan.problems.iter().map(|problem| format!("! {problem}")));
        lines.extend(member.watch.differences.iter().map(|what| format!("? waits for `hwmuster accept`: {what}")));
        if !matches!(step.status, Status::Fenced(..) | Status::Faulty(_) | Status::Retired) {
            lines.extend(member.watch.faults.iter().map(|fault| format!("! {}", fault.reason)));
        }
        differs |= !lines.is_empty() || !step.status.is_fine();
        lines.extend(plan.busy.iter().filter(|_| plan.needs_idle).map(|busy| format!("# not idle: {busy}")));
        let findings = survey.desired[index].shares.findings.iter().map(|finding| finding.message.to_string());
        lines.extend(plan.notes.iter().cloned().chain(findings).map(|note| format!("# {note}")));
        blocks.push((&member.watch.name, (step.status.headline(), lines)));
    }

    let mut text = String::new();
    let cluster = (!cluster.is_empty()).then(|| ("cluster:".into(), cluster));
    let nodes = fold_by(blocks).into_iter().map(|(hosts, (headline, lines))| (format!("{hosts}: {headline}"), lines));
    for (heading, lines) in cluster.into_iter().chain(nodes) {
        writeln!(text, "{heading}")?;
        lines.iter().try_for_each(|line| writeln!(text, "  {line}"))?;
    }
    Ok((text, differs))
}
