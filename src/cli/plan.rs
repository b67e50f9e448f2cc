//! `hwmuster plan`

use std::{fmt::Write, panic::resume_unwind, process::ExitCode, thread, time::Duration};

use anyhow::Result;

use super::{ConfigPath, fold_by, print, status};
use crate::{
    collector::{
        admin,
        config::Config,
        lanes::{Lock, decide_fences, stranded_jobs},
        now,
        reconcile::{Case, Survey, Tenure, definitions},
        store::Store,
    },
    hardware::Hostlist,
    scheduler::{Mode, Scheduler, Scope},
};

/// How long a pass that is under way may take to end, so that the plan is not of a half-made write.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, clap::Args)]
pub struct Plan {
    /// Only these nodes
    hostlist: Option<Hostlist>,
    #[command(flatten)]
    config: ConfigPath,
}

impl Plan {
    pub fn run(self) -> Result<ExitCode> {
        let config = Config::load(&self.config.path)?;
        let store = Store::open(&config)?;
        let config = store.in_force(config.into())?;
        if let Some(hosts) = &self.hostlist {
            admin::select(&store, hosts)?;
        }
        // The lock is not kept: whoever suspends this command must hold up nothing.
        let is_calm = Lock::Definition.take(store.dir(), PATIENCE)?.is_some();
        let read =
            || config.scheduler.map(|kind| kind.read(&config.schedulers, Mode::Audit, Scope::Cluster)).transpose();
        let (stored, scheduler) = thread::scope(|scope| {
            let reading = scope.spawn(read);
            (store.nodes(), reading.join().unwrap_or_else(|panic| resume_unwind(panic)))
        });
        let ((nodes, damage), scheduler) = (stored?, scheduler?);

        // What the two lanes would decide now.
        let mut survey = Survey::new(nodes, scheduler.as_deref(), &config, now());
        let reading = scheduler.as_deref().zip(config.scheduler);
        definitions::decide(
            &mut survey,
            reading,
            &config,
            &definitions::Context { previews: true, ..Default::default() },
        );
        decide_fences(&mut survey, reading, &store, &config, &mut Default::default())?;
        survey.problems.extend(damage);
        if let Some(scheduler) = &scheduler {
            match stranded_jobs(&survey, |_, case| is_among(case, self.hostlist.as_ref()), &**scheduler, &store) {
                Ok(jobs) => survey.problems.extend(jobs.map(|jobs| format!("{jobs} after these changes"))),
                Err(error) => survey.notes.push(format!("the queued jobs could not be checked: {error:#}")),
            }
        }
        survey.notes.extend((!is_calm).then(|| "a write is under way, or a command that writes is suspended".into()));
        let (text, differs) = render(&survey, scheduler.as_deref(), self.hostlist.as_ref())?;
        print(&format!("# {}\n{text}", config.role()))?;
        Ok(status(differs))
    }
}

fn is_among(case: &Case, hosts: Option<&Hostlist>) -> bool {
    hosts.is_none_or(|hosts| hosts.contains(&case.node.watch.full_name))
}

fn render(survey: &Survey, scheduler: Option<&dyn Scheduler>, hosts: Option<&Hostlist>) -> Result<(String, bool)> {
    let mut cluster: Vec<_> = survey.cluster.iter().map(|change| change.change.to_string()).collect();
    cluster.extend(survey.problems.iter().map(|problem| format!("! {problem}")));
    let mut differs = !cluster.is_empty();
    cluster.extend(survey.notes.iter().map(|note| format!("# {note}")));

    let (mut blocks, mut offers) = (Vec::new(), false);
    for case in survey.cases.iter().filter(|case| is_among(case, hosts)) {
        let (watch, plan, status) = (&case.node.watch, &case.plan, case.status(survey.now));
        let mut lines: Vec<_> = plan.changes.iter().filter(|_| !plan.optional).map(ToString::to_string).collect();
        if case.node.ledger.tenure != Tenure::Removed && scheduler.is_some_and(|it| case.fence_differs(it)) {
            lines.push(case.goal.fence().map_or("- our fence".into(), |fence| format!("+ fence: {}", fence.text())));
        }
        lines.extend(
            plan.problems.iter().chain(&plan.remedies).chain(&plan.warnings).map(|problem| format!("! {problem}")),
        );
        lines.extend(watch.differences.iter().map(|what| format!("? waits for `hwmuster accept`: {what}")));
        let unsaid =
            watch.faults.iter().filter(|fault| !watch.is_retired() && !status.headline.contains(&fault.reason));
        lines.extend(unsaid.map(|fault| format!("! {}", fault.reason)));
        differs |= !lines.is_empty() || !status.is_fine();
        if plan.optional {
            offers = true;
            lines.push("# optional, and made by `hwmuster apply`:".into());
            lines.extend(plan.changes.iter().map(ToString::to_string));
        }
        let busy = plan.busy.iter().filter(|_| plan.needs_idle || !watch.faults.is_empty());
        lines.extend(busy.map(|busy| format!("# not idle: {busy}")));
        let findings = case.desired.shares.findings.iter().map(|finding| finding.message.to_string());
        lines.extend(plan.notes.iter().cloned().chain(findings).map(|note| format!("# {note}")));
        blocks.push((&watch.name, (status.headline, lines)));
    }

    let mut text = String::new();
    let cluster = (!cluster.is_empty()).then(|| ("cluster:".into(), cluster));
    let nodes = fold_by(blocks).into_iter().map(|(hosts, (headline, lines))| (format!("{hosts}: {headline}"), lines));
    for (heading, lines) in cluster.into_iter().chain(nodes) {
        writeln!(text, "{heading}")?;
        lines.iter().try_for_each(|line| writeln!(text, "  {line}"))?;
    }
    if !differs {
        text += if offers { "Nothing has to change.\n" } else { "Nothing to change.\n" };
    }
    Ok((text, differs))
}
