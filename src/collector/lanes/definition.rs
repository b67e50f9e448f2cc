//! A pass of the definition lane: read the whole scheduler, write what is due, and read it back, until nothing is left.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{
    add_topology,
    environment::{Held, Lanes},
    plan,
    stranded::stranded_jobs,
};
use crate::{
    collector::{
        Entry,
        config::Config,
        reconcile::{Case, ClusterPlan, FleetPlan, Ledger, NodeState, Status, Survey, definitions},
    },
    drift::{EventKind, Service, Time, Watch},
    hardware::{Hostlist, NodeName},
    scheduler::{DesiredNode, Kind, Mode, NodeOrder, Outcome, Scheduler, Scope, Topology, WriteOrder},
};

pub struct Summary {
    pub statuses: Vec<(NodeName, Status)>,
    /// Something may become possible without any report or command.
    pub in_motion: bool,
    /// Damage in the store, and cluster-wide mistakes.
    pub problems: Vec<String>,
    /// A line for each cluster-wide change that waits for `apply`.
    pub unapproved: Vec<String>,
    /// A cluster-wide change was ordered and is not there.
    pub cluster_failed: bool,
}

/// A write that has not been read back.
struct Attempt {
    fleet: Vec<DesiredNode>,
    nodes: Vec<NodeName>,
    cluster: ClusterPlan,
    topology: Topology,
    all_of_cluster: bool,
    outcome: Result<Outcome>,
    took: Duration,
}

/// What this lane may change of a node's record, as it was read.
struct Stored {
    ledger: Ledger,
    service: Service,
    has_predecessor: bool,
}

impl Stored {
    fn of(NodeState { ledger, watch, .. }: &NodeState) -> Self {
        Self { ledger: ledger.clone(), service: watch.service, has_predecessor: watch.predecessor.is_some() }
    }

    fn has_other_service(&self, watch: &Watch) -> bool {
        (self.service, self.has_predecessor) != (watch.service, watch.predecessor.is_some())
    }
}

impl Lanes<'_> {
    /// `consent` is that of [`definitions::Context`]. The caller holds the definition lock.
    pub fn pass(&self, _: &Held, consent: Option<Option<&Hostlist>>) -> Result<Summary> {
        self.converge(consent, |summary, _, _, _| Ok(summary))
    }

    /// Gives too what `plan` would say after the pass.
    pub fn pass_and_plan(&self, _: &Held) -> Result<(Summary, FleetPlan)> {
        self.converge(None, |summary, survey, reading, config| {
            Ok((summary, plan(survey, reading, self.store, config, None)?))
        })
    }

    /// `finish` is given the last survey and its reading.
    fn converge<T>(
        &self,
        consent: Option<Option<&Hostlist>>,
        finish: impl FnOnce(Summary, Survey, Option<(&dyn Scheduler, Kind)>, &Config) -> Result<T>,
    ) -> Result<T> {
        let mut context = definitions::Context { consent, ..Default::default() };
        let (mut cluster_due, mut cluster_failed) = (matches!(consent, Some(None)), false);
        let (mut attempt, mut known) = (None::<Attempt>, None::<HashSet<NodeName>>);
        let mut fenced = self.fence_round(Duration::MAX).map(drop);
        loop {
            let config = self.config()?;
            let read = |kind| self.env.read(kind, &config, Scope::Cluster);
            let reading = fenced.and_then(|()| config.scheduler.map(read).transpose());
            let reading = match (reading, &attempt) {
                (Err(error), Some(attempt)) => return Err(error).context(self.give_up(attempt)),
                (reading, _) => reading?,
            };
            let reading = reading.as_deref().zip(config.scheduler);
            let (mut entries, is_read_back) = (Vec::new(), attempt.is_some());
            if let Some((attempt, (scheduler, kind))) = attempt.take().zip(reading) {
                cluster_failed |= self.read_back(attempt, scheduler, kind, &mut context, &mut entries);
            }

            // Nodes that report meanwhile gather for the next pass.
            let (mut nodes, damage) = self.store.nodes()?;
            let known = known.get_or_insert_with(|| nodes.iter().map(|node| node.watch.name.clone()).collect());
            nodes.retain(|node| known.contains(&node.watch.name));
            let before = nodes.iter().map(Stored::of).collect_vec();
            definitions::readmit(&mut nodes, &config, &context);
            let mut survey = Survey::new(nodes, reading.map(|(scheduler, _)| scheduler), &config, self.env.now());
            add_topology(&mut survey, reading.map(|(scheduler, _)| scheduler), self.store, &config)?;
            survey.entries = entries;
            let unlogged = self.store.cluster_write()?;
            if let Some((_, kind)) = reading.filter(|_| !is_read_back) {
                let made = unlogged.without(&survey.cluster);
                survey.entries.extend(written(&made, definitions::CUT_OFF, kind, survey.now));
            }
            let decision = definitions::decide(&mut survey, reading, &config, &context);
            let asks =
                survey.cases.iter().zip(&before).any(|(case, old)| case.node.ledger.request != old.ledger.request);
            let cluster = cluster_due && survey.cluster.folded().next().is_some() && config.mode == Mode::Write;
            let writer = reading.filter(|_| !decision.closes && (cluster || !decision.writes.is_empty()));
            let due = writer.map(|_| survey.cluster.due(cluster)).unwrap_or_default();
            self.save(&mut survey, &before, Some(due).filter(|due| *due != unlogged))?;
            (context.consent, context.read_back) = Default::default();
            drop(before);

            if let Some((scheduler, kind)) = writer {
                let written = attempt.insert(self.write(survey, &decision.writes, cluster, scheduler, kind));
                context.written.extend(written.nodes.iter().cloned());
                cluster_due = false;
                fenced = self.fence_round(Duration::MAX).map(drop);
            } else if decision.closes {
                fenced = self.fence_round(Duration::MAX).map(drop);
            } else if asks && self.fence_round(Duration::MAX)?.moved {
                fenced = Ok(());
            } else {
                let summary = self.summarise(&mut survey, damage, cluster_failed, config.mode)?;
                return finish(summary, survey, reading, &config);
            }
        }
    }

    /// Approvals and requests are on disk before anything is done on their strength, and so is what will be written.
    fn save(&self, survey: &mut Survey, before: &[Stored], cluster_write: Option<ClusterPlan>) -> Result<()> {
        let is_new = |(case, old): &(&Case, &Stored)| {
            let node = &case.node;
            node.ledger != old.ledger
                || old.has_other_service(&node.watch)
                || (case.has_caught_up() && !node.earlier.is_empty())
        };
        let changed = survey.cases.iter().zip(before).filter(is_new).collect_vec();
        if changed.is_empty() && survey.entries.is_empty() && cluster_write.is_none() {
            return Ok(());
        }
        let (store, logs, entries) = (self.store, self.env.logs(), &mut survey.entries);
        store.atomically(|| {
            for (case, old) in changed {
                let watch = &case.node.watch;
                store.save_ledger(&watch.name, &case.node.ledger)?;
                if case.has_caught_up() && !case.node.earlier.is_empty() {
                    store.forget_earlier(watch)?;
                }
                if old.has_other_service(watch) && store.save_service(watch)? && watch.is_retired() {
                    let text = "is retired, as the scheduler records and the store did not; `hwmuster accept HOSTLIST` \
                         brings it back";
                    entries.push(Entry::new(survey.now, Some(&watch.name), EventKind::Ordered.with(text)));
                }
            }
            cluster_write.iter().try_for_each(|it| store.save_cluster_write(it))?;
            store.remember(entries, logs)
        })?;
        entries.drain(..).for_each(|entry| self.env.announce(&entry));
        Ok(())
    }

    fn write(&self, survey: Survey, nodes: &[usize], cluster: bool, scheduler: &dyn Scheduler, kind: Kind) -> Attempt {
        // An idle node is written before anybody has run `plan`. A failure to tell is no reason to keep it closed.
        if let Ok(Some(jobs)) =
            stranded_jobs(&survey, |index, _| nodes.binary_search(&index).is_ok(), scheduler, self.store)
        {
            let hosts = Hostlist::fold(nodes.iter().map(|&index| &survey.cases[index].desired.name));
            self.note(EventKind::Differs.with(format!("{jobs} after the change to {hosts}, which is being made")));
        }
        let (fleet, start) = (survey.fleet(), Instant::now());
        let cases = nodes.iter().map(|&index| &survey.cases[index]).map(|it| (it, it.starting_fence())).collect_vec();
        let orders = cases.iter().map(|(case, fence)| NodeOrder {
            node: &case.desired,
            changes: &case.plan.changes,
            fence: fence.as_ref(),
        });
        let topology = &survey.topology;
        let outcome = scheduler.write(&WriteOrder { fleet: &fleet, nodes: orders.collect(), cluster, topology });
        let (took, nodes) = (start.elapsed(), cases.iter().map(|(case, _)| case.desired.name.clone()).collect());
        self.note_outcome(&outcome, kind);
        Attempt {
            fleet,
            nodes,
            cluster: survey.cluster,
            topology: survey.topology,
            all_of_cluster: cluster,
            outcome,
            took,
        }
    }

    /// Compares the scheduler with what was ordered. Says whether a cluster-wide change is missing.
    fn read_back(
        &self,
        attempt: Attempt,
        scheduler: &dyn Scheduler,
        kind: Kind,
        context: &mut definitions::Context,
        entries: &mut Vec<Entry>,
    ) -> bool {
        let (mut plan, now) = (scheduler.plan(&attempt.fleet), self.env.now());
        let unplaced = scheduler.plan_topology(&attempt.fleet, &attempt.topology);
        let is_placed =
            unplaced.changes.iter().all(|it| it.prerequisite) && unplaced.moves.iter().all(|it| it.comes_with_node);
        // Files that are written and not loaded are a change that nobody had planned.
        let is_stuck = plan.cluster.iter().any(|it| attempt.outcome.is_err() || attempt.cluster.changes.contains(it));
        let left = ClusterPlan { changes: [plan.cluster, unplaced.changes].concat(), moves: unplaced.moves };
        entries.extend(written(&attempt.cluster.without(&left), "written", kind, now));
        let cluster_failed = attempt.all_of_cluster && (is_stuck || !is_placed);
        if cluster_failed {
            let cause =
                attempt.outcome.as_ref().map_or_else(|error| format!("{error:#}"), |_| "see `hwmuster plan`".into());
            let text = format!("not every cluster-wide change was made in {kind}: {cause}");
            entries.push(Entry::new(now, None, EventKind::Failed.with(text)));
        }
        let mut failed = cluster_failed;
        for name in attempt.nodes {
            let (plan, complaint) =
                (plan.nodes.remove(&name).unwrap_or_default(), Outcome::complaint(&attempt.outcome, &name));
            failed |= !plan.changes.is_empty() || (complaint.is_some() && plan.unfinished.is_some());
            context.read_back.insert(name, (plan, complaint));
        }
        self.env.note_order(attempt.took, failed);
        cluster_failed
    }

    /// If the scheduler cannot be read after a write, the log still says that it was ordered.
    fn give_up(&self, attempt: &Attempt) -> String {
        self.env.note_order(attempt.took, true);
        let ended = attempt.outcome.as_ref().map_or_else(|error| format!("failed ({error:#})"), |_| "was sent".into());
        format!("a change to {} {ended} and cannot be read back", Hostlist::fold(&attempt.nodes))
    }

    fn summarise(&self, survey: &mut Survey, damage: Vec<String>, cluster_failed: bool, mode: Mode) -> Result<Summary> {
        let mut fencings: HashMap<_, _> =
            self.store.watched()?.into_iter().map(|it| (it.watch.name, it.fencing)).collect();
        for Case { node, .. } in &mut survey.cases {
            node.fencing = fencings.remove(&node.watch.name).unwrap_or_default();
        }
        if !damage.is_empty() {
            self.store.atomically(|| self.store.ask_damaged_again())?;
        }
        survey.problems.extend(damage);
        let waiting = survey.cluster.folded().filter(|change| !change.prerequisite && mode == Mode::Write);
        let waiting = waiting.map(|change| format!("waits for `hwmuster apply`: {}", change.change)).collect_vec();
        Ok(Summary {
            statuses: survey.cases.iter().map(|it| (it.node.watch.full_name.clone(), it.status(survey.now))).collect(),
            in_motion: survey.cases.iter().any(Case::is_in_motion),
            problems: survey.problems.clone(),
            unapproved: waiting,
            cluster_failed,
        })
    }
}

fn written(made: &ClusterPlan, verb: &str, kind: Kind, now: Time) -> impl Iterator<Item = Entry> {
    made.folded()
        .map(move |it| Entry::new(now, None, EventKind::Written.with(format!("{verb} to {kind}: {}", it.change))))
}
