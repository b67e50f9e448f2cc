//! `hwmuster plan`

mod view;

use std::{collections::HashMap, panic::resume_unwind, process::ExitCode, thread, time::Duration};

use anyhow::Result;

use super::{ConfigPath, say, status};
use crate::{
    collector::{
        admin,
        config::Config,
        lanes::{Lock, decide_fences, stranded_jobs},
        now,
        reconcile::{Case, Survey, definitions, preview},
        store::Store,
    },
    hardware::{Hostlist, NodeName},
    scheduler::{Kind, Mode, Scheduler, Scope},
};
use view::View;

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
        // A backend may keep its records of fences in another place in fence mode.
        let mode = if config.mode == Mode::Fence { Mode::Fence } else { Mode::Audit };
        let read = || config.scheduler.map(|kind| kind.read(&config.schedulers, mode, Scope::Cluster)).transpose();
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
                Ok(jobs) if mode == Mode::Fence => {
                    survey.notes.extend(jobs.map(|jobs| format!("{jobs} after write mode's changes")));
                }
                Ok(jobs) => survey.problems.extend(jobs.map(|jobs| format!("{jobs} after these changes"))),
                Err(error) => survey.notes.push(format!("the queued jobs could not be checked: {error:#}")),
            }
        }
        survey.notes.extend((!is_calm).then(|| "a write is under way, or a command that writes is suspended".into()));
        let fences = preview_fences(&survey, reading, &store, &config)?;
        let view = View { mode: config.mode, scheduler: scheduler.as_deref(), fences };
        let (text, differs) = view.render(&survey, |case| is_among(case, self.hostlist.as_ref()))?;
        say(&format!("# {}\n{text}", config.role()))?;
        Ok(status(differs))
    }
}

fn is_among(case: &Case, hosts: Option<&Hostlist>) -> bool {
    hosts.is_none_or(|hosts| hosts.contains(&case.node.watch.full_name))
}

/// In audit mode, what fence mode would do to each node that it would not leave alone.
fn preview_fences(
    survey: &Survey,
    reading: Option<(&dyn Scheduler, Kind)>,
    store: &Store,
    config: &Config,
) -> Result<HashMap<NodeName, String>> {
    let nodes = preview::candidates(survey);
    let Some((scheduler, _)) = reading.filter(|_| config.mode == Mode::Audit && !nodes.is_empty()) else {
        return Ok(HashMap::new());
    };
    let config = Config { mode: Mode::Fence, ..config.clone() };
    let mut next = Survey::new(nodes, Some(scheduler), &config, survey.now);
    decide_fences(&mut next, reading, store, &config, &mut Default::default())?;
    Ok(next.cases.iter().filter_map(|case| Some((case.desired.name.clone(), preview::fate(case)?))).collect())
}
