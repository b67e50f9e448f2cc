//! Names the queued jobs that changes would leave with no node, for `plan` and for the log.

use anyhow::Result;

use crate::{
    collector::{
        reconcile::{Case, Survey},
        store::Store,
    },
    scheduler::{DesiredNode, Intent, Presence, Scheduler},
};

/// For the changes of the nodes that `is_changed` picks by their place in the survey.
pub fn stranded_jobs(
    survey: &Survey,
    is_changed: impl Fn(usize, &Case) -> bool,
    scheduler: &dyn Scheduler,
    store: &Store,
) -> Result<Option<String>> {
    let cases = || survey.cases.iter().enumerate();
    let takes_away = |case: &Case| case.plan.presence == Presence::Described && case.plan.needs_changes();
    if !cases().any(|(index, case)| is_changed(index, case) && takes_away(case)) {
        return Ok(None);
    }
    // A renamed machine stays, under one name or the other.
    let renamed = store.renamed_names()?;
    let desire = |(index, case): (usize, &Case)| {
        let intent = match case.desired.intent {
            _ if case.awaits_predecessor() => Intent::Define,
            intent if is_changed(index, case) && !renamed.contains(&case.desired.name) => intent,
            _ => Intent::Keep,
        };
        DesiredNode { intent, ..case.desired.clone() }
    };
    let jobs = scheduler.stranded_jobs(&cases().map(desire).collect::<Vec<_>>())?;
    let plural = if jobs.len() > 1 { "s" } else { "" };
    Ok((!jobs.is_empty()).then(|| format!("queued job{plural} {} would have no node", jobs.join(", "))))
}
