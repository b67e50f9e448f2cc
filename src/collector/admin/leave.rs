//! `hwmuster leave`

use std::{fmt::Display, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::{Admin, may_act};
use crate::{
    collector::{
        Entry,
        config::Config,
        lanes::{Lock, Summary},
        reconcile::{Survey, leaving},
        store::Departure,
    },
    drift::{EventKind, Time},
    hardware::NodeName,
    scheduler::{Handover, Kind, Scheduler, Scope},
};

/// The plan for leaving.
pub struct LeavePlan {
    pub handover: Handover,
    /// What becomes of each node that is closed, or has to be.
    pub fates: Vec<(NodeName, String)>,
}

impl Admin<'_> {
    /// Writes nothing. Gives `None` once the scheduler has been handed over.
    pub fn plan_departure(&self) -> Result<Option<LeavePlan>> {
        let config = self.0.env.config();
        let kind = config.scheduler.context("the configuration names no scheduler, so there is none to leave")?;
        Ok(if self.is_done()? { None } else { Some(self.survey_departure(kind, &config)?.0) })
    }

    /// Hands the scheduler over, and keeps every process from writing to it again. `show` is given the plan first.
    pub fn leave(&self, show: impl FnOnce(&LeavePlan) -> Result<()>) -> Result<()> {
        let (env, config) = (self.0.env, self.0.env.config());
        let (kind, _definitions) = (may_act(&config)?, self.lock_definitions()?);
        if self.is_done()? {
            return Ok(());
        }
        let read = || env.read(kind, &config, Scope::Cluster);
        read()?.handover()?;
        let order = format!("`hwmuster leave` hands {kind} over; from now on nothing is fenced or written");
        self.record(Some(Departure::Begun), &self.ordered(&order))?;
        let _fences = env.lock(self.0.store, Lock::Fence, Duration::MAX)?;

        let hand_over = || {
            let (plan, survey, scheduler) = self.survey_departure(kind, &config)?;
            show(&plan)?;
            let due = survey.cases.iter().filter(|case| case.fence_differs(&*scheduler));
            let orders = due.map(|case| (&case.desired, case.goal.fence().cloned())).collect_vec();
            if !orders.is_empty()
                && let Some((node, cause)) = scheduler.set_fences(&orders)?.failed.pop_first()
            {
                bail!("cannot set the fence of {node}: {cause}");
            }
            read()?.hand_over()?;
            let left = read()?.handover()?.changes;
            ensure!(left.is_empty(), "read back, it still needs: {}", left.iter().join("; "));
            self.record(Some(Departure::Complete), &plan.entries(kind, env.now()))
        };
        hand_over().context("the handover is not complete, and no fault is fenced. Run it again, or with --undo")
    }

    pub fn undo_departure(&self) -> Result<Summary> {
        ensure!(self.0.config()?.has_left, "hwmuster has not left the scheduler");
        self.record(None, &self.ordered("`hwmuster leave --undo` takes up the configured mode again"))?;
        self.run(None)
    }

    fn survey_departure(&self, kind: Kind, config: &Config) -> Result<(LeavePlan, Survey, Box<dyn Scheduler>)> {
        let scheduler = self.0.env.read(kind, config, Scope::Cluster)?;
        let (mut nodes, damage) = self.0.store.nodes()?;
        // A node that is held can have a false definition too.
        let holds = nodes.iter_mut().map(|node| node.watch.hold.take()).collect_vec();
        let mut survey = Survey::new(nodes, Some(&*scheduler), config, self.0.env.now());
        let mut plan = LeavePlan { handover: scheduler.handover()?, fates: Vec::new() };
        let renamed =
            self.0.store.renamed_names()?.into_iter().filter(|old| {
                survey.cases.iter().any(|case| case.desired.name == *old && case.node.watch.is_retired())
            });
        let renamed = renamed.map(|old| format!("the new name of {old} has not reported, and will not be defined"));
        plan.handover.notes.extend(damage.into_iter().chain(renamed));
        for (case, hold) in survey.cases.iter_mut().zip(holds) {
            case.goal = leaving::goal(case, hold.is_some());
            let fate = leaving::fate(case, case.fence_differs(&*scheduler));
            plan.fates.extend(fate.map(|fate| (case.desired.name.clone(), fate)));
        }
        Ok((plan, survey, scheduler))
    }

    fn record(&self, departure: Option<Departure>, entries: &[Entry]) -> Result<()> {
        let store = self.0.store;
        store.atomically(|| store.save_departure(departure).and_then(|()| store.remember(entries, false)))
    }

    fn ordered(&self, text: &str) -> [Entry; 1] {
        [Entry::of_order(self.0.env.now(), None, EventKind::Ordered.with(text))]
    }

    fn is_done(&self) -> Result<bool> {
        Ok(self.0.store.departure()? == Some(Departure::Complete))
    }
}

impl LeavePlan {
    fn entries(&self, kind: Kind, now: Time) -> Vec<Entry> {
        let entry = |node, text: &dyn Display| {
            Entry::new(now, node, EventKind::Written.with(format!("on leaving {kind}: {text}")))
        };
        let changes = self.handover.changes.iter().map(|change| entry(None, change));
        changes.chain(self.fates.iter().map(|(node, fate)| entry(Some(node), fate))).collect()
    }
}
