//! `hwmuster plan`

mod view;

use std::{panic::resume_unwind, process::ExitCode, thread, time::Duration};

use anyhow::Result;

use super::{ConfigPath, say, status};
use crate::{
    collector::{
        admin,
        config::Config,
        lanes::{self, Lock},
        now,
        reconcile::{LineKind, Survey, definitions},
        store::Store,
    },
    hardware::Hostlist,
    scheduler::Scope,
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
        // In the collector's own mode, since what a backend plans depends on it.
        let read =
            || config.scheduler.map(|kind| kind.read(&config.schedulers, config.mode, Scope::Cluster)).transpose();
        let (stored, scheduler) = thread::scope(|scope| {
            let reading = scope.spawn(read);
            (store.nodes(), reading.join().unwrap_or_else(|panic| resume_unwind(panic)))
        });
        let ((nodes, damage), scheduler) = (stored?, scheduler?);

        // What the two lanes would decide now.
        let mut survey = Survey::new(nodes, scheduler.as_deref(), &config, now());
        lanes::add_topology(&mut survey, scheduler.as_deref(), &store, &config)?;
        let reading = scheduler.as_deref().zip(config.scheduler);
        definitions::decide(
            &mut survey,
            reading,
            &config,
            &definitions::Context { previews: true, ..Default::default() },
        );
        survey.problems.extend(damage);
        let mut plan = lanes::plan(survey, reading, &store, &config, self.hostlist.as_ref())?;
        let unsettled = "a write is under way, or a command that writes is suspended";
        plan.cluster.extend((!is_calm).then(|| LineKind::Note.with(unsettled)));
        say(&format!("# {}\n{}", config.role(), view::render(&plan)))?;
        Ok(status(plan.needs_attention()))
    }
}
