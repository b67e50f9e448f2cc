//! Makes the plan, for `hwmuster plan` and for the collector's page alike. It changes nothing.

use std::collections::HashMap;

use anyhow::Result;

use super::{decide_fences, stranded::stranded_jobs};
use crate::{
    collector::{
        config::Config,
        reconcile::{Case, FleetPlan, PlanContext, Survey, fences, preview},
        store::Store,
    },
    drift::IN_A_ROW,
    hardware::{Hostlist, NodeName},
    scheduler::{Kind, Mode, Scheduler},
};

/// The definition lane has decided on the survey. With `hosts`, the plan is of those nodes and their changes alone.
pub fn plan(
    mut survey: Survey,
    reading: Option<(&dyn Scheduler, Kind)>,
    store: &Store,
    config: &Config,
    hosts: Option<&Hostlist>,
) -> Result<FleetPlan> {
    if survey.cases.iter().any(|case| case.node.is_watched()) {
        // Where the collector has tried to lift a fence, it has heard the reports that this process has not.
        let tried = survey.cases.iter().filter(|case| case.node.fencing.has_failed());
        let heard = tried.map(|case| (case.desired.name.clone(), IN_A_ROW)).collect();
        decide_fences(&mut survey, reading, store, config, &mut fences::Context { heard, ..Default::default() })?;
    }
    let is_shown = |case: &Case| hosts.is_none_or(|hosts| hosts.contains(&case.node.watch.full_name));
    let scheduler = reading.map(|(scheduler, _)| scheduler);
    let stranded = scheduler.map_or(Ok(None), |it| stranded_jobs(&survey, |_, case| is_shown(case), it, store));
    let context = PlanContext {
        mode: config.mode,
        scheduler,
        stranded: stranded.map_err(|error| format!("{error:#}")),
        fates: preview_fences(&survey, reading, store, config)?,
    };
    Ok(FleetPlan::of(&survey, &context, is_shown))
}

/// In audit mode, what fence mode would do to each node that it would not leave alone.
fn preview_fences(
    survey: &Survey,
    reading: Option<(&dyn Scheduler, Kind)>,
    store: &Store,
    config: &Config,
) -> Result<HashMap<NodeName, String>> {
    let nodes = if config.mode == Mode::Audit { preview::candidates(survey) } else { Vec::new() };
    let Some((scheduler, _)) = reading.filter(|_| !nodes.is_empty()) else { return Ok(HashMap::new()) };
    let config = Config { mode: Mode::Fence, ..config.clone() };
    let mut next = Survey::new(nodes, Some(scheduler), &config, survey.now);
    decide_fences(&mut next, reading, store, &config, &mut Default::default())?;
    Ok(next.cases.iter().filter_map(|case| Some((case.desired.name.clone(), preview::fate(case)?))).collect())
}
