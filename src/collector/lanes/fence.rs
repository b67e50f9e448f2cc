//! A round of the fence lane: look at the few nodes that may need it, close and open them, and look again.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use anyhow::Result;
use itertools::Itertools;

use super::environment::{Lanes, Lock};
use crate::{
    collector::{
        Entry,
        config::Config,
        outages::Condition,
        reconcile::{Case, Fencing, Goal, NodeState, Survey, fences},
        store::Store,
    },
    drift::{EventKind, Time},
    hardware::NodeName,
    scheduler::{Kind, Mode, Outcome, Scheduler, Scope},
};

/// How long a fault waits for the lock. Its holder may have been stopped, so the round then closes without it.
pub const PATIENCE: Duration = Duration::from_millis(400);
/// Orders in one call to the scheduler. More where a look at the nodes is dear.
/// The simulation has few nodes, and is to meet several batches too.
const BATCH: usize = if cfg!(test) { 2 } else { 256 };

#[derive(Default)]
pub struct Round {
    /// A fence went up or came down.
    pub moved: bool,
    /// A node that calls for a fence is being defined, so the next round should follow at once.
    pub hurry: bool,
}

impl Lanes<'_> {
    /// With all the patience in the world, it also waits for every round that began before.
    pub fn fence_round(&self, patience: Duration) -> Result<Round> {
        let lock = self.env.lock(self.store, Lock::Fence, patience)?;
        let (mut round, mut context) = (Round::default(), fences::Context::default());
        let mut took = None;
        loop {
            let (config, watched) = (self.config()?, self.store.watched()?);
            let records = records(&watched);
            let (nodes, at_rest): (Vec<_>, Vec<_>) = watched.into_iter().partition(NodeState::is_watched);
            let names = nodes.iter().map(|node| node.watch.name.clone()).collect_vec();
            let kind = config.scheduler.filter(|_| config.mode != Mode::Audit && !names.is_empty());
            let reading = kind.map(|kind| self.env.read(kind, &config, Scope::Nodes(&names))).transpose();
            let reading = reading.inspect_err(|_| took.into_iter().for_each(|took| self.env.note_order(took, true)))?;

            let mut survey = Survey::new(nodes, reading.as_deref(), &config, self.env.now());
            context.heard = self.heard.of(&names);
            let orders = decide_fences(&mut survey, reading.as_deref().zip(kind), self.store, &config, &mut context)?;
            if let Some(took) = took.take() {
                self.env.note_order(took, survey.cases.iter().any(|case| case.node.fencing.has_failed()));
            }
            // A store that cannot be written must not keep a node open.
            let recorded = self.record(&survey, &records, !at_rest.is_empty());
            if let Ok(false) = recorded {
                continue;
            }
            let is_move = |entry: &Entry| matches!(entry.event.kind, EventKind::Fenced | EventKind::Unfenced);
            round.moved |= survey.entries.iter().any(is_move);
            round.hurry = survey.cases.iter().any(Case::is_arriving);
            let batch = BATCH.max(names.len() / 8);
            let orders = orders.into_iter().map(|index| &survey.cases[index]);
            let mut orders = orders.filter(|case| lock.is_some() || case.goal != Goal::Open).collect_vec();
            // A new fault queues behind the faulty nodes that are still open, and behind one batch of other orders at most.
            orders.truncate(orders.iter().take_while(|case| case.is_open_and_in_trouble()).count().max(batch));
            match reading.as_deref().zip(kind).filter(|_| !orders.is_empty()) {
                Some((scheduler, kind)) => took = self.give(orders, batch, scheduler, kind, &mut context)?,
                None => return recorded.map(|_| round),
            }
        }
    }

    /// Stores the decisions, unless another process has changed a record since `records` were read.
    fn record(&self, survey: &Survey, before: &HashMap<NodeName, Fencing>, tidy: bool) -> Result<bool> {
        let none = Fencing::default();
        let old = |case: &Case| before.get(&case.desired.name).unwrap_or(&none);
        let changed = survey.cases.iter().filter(|case| *old(case) != case.node.fencing).collect_vec();
        if changed.is_empty() && survey.entries.is_empty() && !tidy {
            return Ok(true);
        }
        let logs = self.env.logs();
        let stored = self.store.atomically(|| {
            let mut fresh = self.store.watched()?;
            if records(&fresh) != *before {
                return Ok(false);
            }
            fresh.retain(|node| !node.is_watched());
            fresh.iter().try_for_each(|node| self.store.unwatch(&node.watch.name, survey.now))?;
            for &case in &changed {
                self.store.save_fencing(&case.desired.name, &case.node.fencing)?;
                if case.node.fencing.closes_otherwise_than(old(case)) {
                    self.follow_outages(case, survey.now)?;
                }
            }
            self.store.remember(&survey.entries, logs).map(|()| true)
        })?;
        survey.entries.iter().filter(|_| stored).for_each(|entry| self.env.announce(entry));
        Ok(stored)
    }

    fn follow_outages(&self, case: &Case, now: Time) -> Result<()> {
        let Some(node) = self.store.sound_node(&case.desired.name)? else { return Ok(()) };
        // The record of a node that needs no more looking at does not say that others have closed it.
        let mut fencing = case.node.fencing.clone();
        fencing.is_closed |= case.plan.closed_by_others;
        self.store.follow_outages(&Condition { node: &node, fencing: &fencing, last_heard: None, now })
    }

    /// Gives the orders, but leaves a fence as it is if a report or a request has come in since it was judged.
    fn give(
        &self,
        mut orders: Vec<&Case>,
        batch: usize,
        scheduler: &dyn Scheduler,
        kind: Kind,
        context: &mut fences::Context,
    ) -> Result<Option<Duration>> {
        if orders.iter().any(|case| case.plan.fence.is_some()) {
            let grounds = |node: &NodeState| (node.watch.name.clone(), node.watch.revision, node.ledger.request);
            let latest: HashSet<_> = self.store.watched()?.iter().map(grounds).collect();
            orders.retain(|case| case.plan.fence.is_none() || latest.contains(&grounds(&case.node)));
        }
        if orders.is_empty() {
            return Ok(None);
        }
        let start = Instant::now();
        for orders in orders.chunks(batch) {
            let outcome =
                scheduler.set_fences(&orders.iter().map(|it| (&it.desired, it.goal.fence().cloned())).collect_vec());
            for Case { desired, goal, .. } in orders {
                let complaint = Outcome::complaint(&outcome, &desired.name);
                context.tried.entry(desired.name.clone()).or_default().push((goal.clone(), complaint));
            }
            self.note_outcome(&outcome, kind);
            if outcome.is_err() {
                break;
            }
        }
        Ok(Some(start.elapsed()))
    }
}

/// [`fences::decide`], in a mode that may fence.
pub fn decide_fences(
    survey: &mut Survey,
    reading: Option<(&dyn Scheduler, Kind)>,
    store: &Store,
    config: &Config,
    context: &mut fences::Context,
) -> Result<Vec<usize>> {
    let Some((scheduler, kind)) = reading.filter(|_| config.mode != Mode::Audit) else {
        fences::abstain(survey);
        return Ok(Vec::new());
    };
    // Counting reads every node, and so few as these cannot fill the brake in a group of any size.
    if survey.cases.len() > config.safety.brake_minimum && survey.cases.iter().any(Case::needs_group_size) {
        context.sizes = store.group_sizes()?;
    }
    Ok(fences::decide(survey, scheduler, kind, config, context))
}

/// Those that are not the default.
fn records(nodes: &[NodeState]) -> HashMap<NodeName, Fencing> {
    let kept = nodes.iter().filter(|node| node.fencing != Fencing::default());
    kept.map(|node| (node.watch.name.clone(), node.fencing.clone())).collect()
}
