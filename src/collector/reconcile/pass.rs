//! Carries out the steps that a survey calls for, reads each back, and records what happened.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{Cause, Ledger, Status, Survey, Wish, ledger::Brake};
use crate::{
    collector::{
        Entry,
        config::Config,
        now,
        store::{Lock, Store},
    },
    drift::{Event, EventKind},
    hardware::{Hostlist, NodeName},
    scheduler::{Change, Intent, Kind, Mode, NodeOrder, Outcome, Presence, Scheduler, Scope, WriteOrder},
};

/// What a person approves in this pass.
#[derive(Clone, Copy)]
pub enum Consent<'a> {
    /// `apply`: these nodes' differences, or with `None` every difference.
    Apply(Option<&'a Hostlist>),
    /// `accept`: these nodes' return from retirement.
    Return(&'a Hostlist),
}

pub struct Summary {
    pub statuses: Vec<(NodeName, Status)>,
    /// Cluster-wide mistakes and pending changes.
    pub problems: Vec<String>,
    /// A cluster-wide change was ordered and is not there.
    pub cluster_failed: bool,
    /// The two parts of `problems`, with the changes too that go with the next node or that an audit only shows.
    pub mistakes: Vec<String>,
    pub cluster_changes: Vec<Change>,
}

/// One order to the scheduler, for any number of nodes: a change of fences or of definitions.
pub struct WriteRecord {
    pub took: Duration,
    /// Some of it is not there when read back, or it cannot be read back.
    pub failed: bool,
}

pub struct Pass<'a> {
    config: &'a Config,
    store: &'a Store,
    /// Told each thing at once, so that a crash loses no line.
    announce: &'a mut dyn FnMut(&Entry),
    /// `announce` writes to the collector's log.
    logs: bool,
    survey: Survey,
    saved: Vec<Ledger>,
    unsaved: Vec<Entry>,
    /// Each node is written once in a pass, and given each fence once, so a pass ends whatever the scheduler does.
    written: BTreeSet<usize>,
    fenced: BTreeMap<usize, Vec<Wish>>,
    fence_failures: BTreeMap<usize, String>,
    cluster_failed: bool,
    writes: Vec<WriteRecord>,
}

impl<'a> Pass<'a> {
    pub fn new(
        config: &'a Config,
        store: &'a Store,
        _: &'a Lock,
        announce: &'a mut dyn FnMut(&Entry),
        logs: bool,
    ) -> Result<Self> {
        let members = store.members()?;
        let saved = members.iter().map(|member| member.ledger.clone()).collect();
        let survey = Survey::of_store(members, config, now());
        let (unsaved, written, fenced, fence_failures) = Default::default();
        Ok(Self {
            config,
            store,
            announce,
            logs,
            survey,
            saved,
            unsaved,
            written,
            fenced,
            fence_failures,
            cluster_failed: false,
            writes: Vec::new(),
        })
    }

    /// The orders that were given, also by a pass that then failed.
    pub fn writes(&self) -> &[WriteRecord] {
        &self.writes
    }

    pub fn run(&mut self, consent: Option<Consent>) -> Result<Summary> {
        let Some(kind) = self.config.scheduler else { return self.conclude(None) };
        let mut scheduler = self.read(kind)?;
        let mut cluster = matches!(consent, Some(Consent::Apply(None))) && !self.survey.cluster.is_empty();
        if let Some(consent) = consent {
            self.approve(consent);
        }
        loop {
            // Approvals are on disk before anything is done on their strength.
            self.save()?;
            let nodes = 0..self.survey.steps.len();
            let fresh = |index: &usize| {
                self.fenced.get(index).is_none_or(|tried| !tried.contains(&self.survey.steps[*index].fence))
            };
            let to_fence = nodes
                .clone()
                .filter(|&index| self.survey.fence_differs(&*scheduler, index))
                .filter(fresh)
                .collect_vec();
            let to_write =
                nodes.filter(|index| self.survey.steps[*index].write.is_some() && !self.written.contains(index));
            let to_write = to_write.collect_vec();
            scheduler = if !to_fence.is_empty() {
                self.fence(kind, scheduler, &to_fence)?
            } else if !to_write.is_empty() || cluster {
                self.write(kind, scheduler, &to_write, std::mem::take(&mut cluster))?
            } else {
                return self.conclude(Some(&*scheduler));
            };
        }
    }

    fn read(&mut self, kind: Kind) -> Result<Box<dyn Scheduler>> {
        let scheduler = kind.read(&self.config.schedulers, self.config.mode, Scope::Cluster)?;
        for index in self.survey.compare(&*scheduler, self.config, now()) {
            self.note(Some(index), EventKind::Waits.with("its differences are no longer those that were approved"));
        }
        Ok(scheduler)
    }

    fn approve(&mut self, consent: Consent) {
        for index in 0..self.survey.members.len() {
            let (member, plan) = (&mut self.survey.members[index], &self.survey.plans[index]);
            let name = &member.watch.full_name;
            let cause = match consent {
                Consent::Apply(hosts) if hosts.is_none_or(|hosts| hosts.contains(name)) => {
                    member.ledger.failure = None;
                    if member.ledger.brake.is_some() {
                        member.ledger.brake = Some(Brake::Passed);
                    }
                    Cause::Applied
                }
                Consent::Return(hosts)
                    if hosts.contains(name) && plan.presence == Presence::Retired && !member.watch.retired =>
                {
                    Cause::Returned
                }
                _ => continue,
            };
            member.ledger.approve(cause, plan);
        }
        self.survey.decide(self.config, now());
    }

    fn fence(&mut self, kind: Kind, scheduler: Box<dyn Scheduler>, nodes: &[usize]) -> Result<Box<dyn Scheduler>> {
        let wishes = nodes.iter().map(|&index| (index, self.survey.steps[index].fence.clone())).collect_vec();
        let orders = wishes.iter().map(|(index, wish)| (&self.survey.desired[*index], wish.fence().cloned()));
        let (start, failures) = (Instant::now(), self.fence_failures.len());
        let outcome = scheduler.set_fences(&orders.collect_vec());
        drop(scheduler);
        let after = self.read_back(kind, start, &outcome, nodes)?;
        for (index, wish) in wishes {
            if after.fence_differs(&self.survey.desired[index], wish.fence()) {
                let cause = self.cause_of_failure(&outcome, index).unwrap_or("it is not there when read back".into());
                self.fence_failures.insert(index, format!("cannot set its fence in {kind}: {cause}"));
            } else {
                self.note(
                    Some(index),
                    match wish.fence() {
                        Some(fence) => {
                            EventKind::Fenced.with(format!("fenced in {kind} ({}): {}", fence.kind, fence.reason))
                        }
                        None => EventKind::Unfenced.with(format!("unfenced in {kind}")),
                    },
                );
            }
            self.fenced.entry(index).or_default().push(wish);
        }
        self.judge_order(self.fence_failures.len() > failures);
        Ok(after)
    }

    fn write(
        &mut self,
        kind: Kind,
        scheduler: Box<dyn Scheduler>,
        nodes: &[usize],
        cluster: bool,
    ) -> Result<Box<dyn Scheduler>> {
        let survey = &self.survey;
        let before = nodes.iter().map(|&index| {
            let (step, changes) = (survey.steps[index].clone(), &survey.plans[index].changes);
            // Of a new node, the first line says it all.
            let shown = if step.write == Some(Cause::New) { 1 } else { changes.len() };
            (index, step, changes.iter().take(shown).join("; "))
        });
        let (before, cluster_before) = (before.collect_vec(), survey.cluster.clone());
        let orders = before.iter().map(|(index, step, _)| NodeOrder {
            node: &survey.desired[*index],
            changes: &survey.plans[*index].changes,
            fence: step.fence.fence(),
        });
        let start = Instant::now();
        let outcome = scheduler.write(&WriteOrder { fleet: &survey.desired, nodes: orders.collect(), cluster });
        drop(scheduler);
        let after = self.read_back(kind, start, &outcome, nodes)?;
        let mut failed = false;

        for made in cluster_before.iter().filter(|change| !self.survey.cluster.contains(change)).collect_vec() {
            self.note(None, EventKind::Written.with(format!("written to {kind}: {}", made.change)));
        }
        if cluster && cluster_before.iter().any(|change| self.survey.cluster.contains(change)) {
            let cause = outcome.as_ref().map_or_else(|error| format!("{error:#}"), |_| "see `hwmuster plan`".into());
            self.note(
                None,
                EventKind::Failed.with(format!("not every cluster-wide change was made in {kind}: {cause}")),
            );
            (self.cluster_failed, failed) = (true, true);
        }
        for (index, step, changes) in before {
            self.written.insert(index);
            let plan = &self.survey.plans[index];
            let left =
                plan.refusal.clone().or_else(|| Some(format!("read back, it still needs: {}", plan.changes.first()?)));
            // A job that slipped in before the fence is a reason to wait, not a failure.
            if left.is_some() && plan.needs_idle && plan.busy.is_some() {
                continue;
            }
            let failure =
                self.cause_of_failure(&outcome, index).filter(|_| left.is_some() || plan.unfinished.is_some());
            if let Some(cause) = left.is_none().then_some(step.write).flatten().filter(|_| !changes.is_empty()) {
                let fenced = step
                    .fence
                    .fence()
                    .filter(|_| cause == Cause::New)
                    .map(|fence| format!(", fenced for {}", fence.kind));
                let text = format!("written to {kind} ({cause}{}): {changes}", fenced.unwrap_or_default());
                self.note(Some(index), EventKind::Written.with(text));
            }
            failed |= failure.is_some() || left.is_some();
            match failure.or(left) {
                Some(cause) => self.survey.members[index].ledger.fail(cause, now()),
                None => self.survey.members[index].ledger.failure = None,
            }
        }
        self.judge_order(failed);
        self.survey.decide(self.config, now());
        Ok(after)
    }

    fn judge_order(&mut self, failed: bool) {
        if let Some(order) = self.writes.last_mut() {
            order.failed = failed;
        }
    }

    /// If the scheduler cannot be read after an order, the log still says that the order was given.
    fn read_back(
        &mut self,
        kind: Kind,
        start: Instant,
        outcome: &Result<Outcome>,
        nodes: &[usize],
    ) -> Result<Box<dyn Scheduler>> {
        self.writes.push(WriteRecord { took: start.elapsed(), failed: true });
        for note in outcome.iter().flat_map(|outcome| &outcome.notes) {
            self.note(None, EventKind::Written.with(format!("{kind}: {note}")));
        }
        self.read(kind).with_context(|| {
            let nodes = Hostlist::fold(nodes.iter().map(|&index| &self.survey.desired[index].name));
            let ended = outcome.as_ref().map_or_else(|error| format!("failed ({error:#})"), |_| "was sent".into());
            format!("a change to {nodes} {ended} and cannot be read back")
        })
    }

    fn cause_of_failure(&self, outcome: &Result<Outcome>, index: usize) -> Option<String> {
        match outcome {
            Ok(outcome) => outcome.failed.get(&self.survey.desired[index].name).cloned(),
            Err(error) => Some(format!("{error:#}")),
        }
    }

    fn note(&mut self, node: Option<usize>, event: Event) {
        let entry = Entry::new(now(), node.map(|index| &self.survey.members[index].watch.name), event);
        (self.announce)(&entry);
        self.unsaved.push(entry);
    }

    fn save(&mut self) -> Result<()> {
        let ledgers = self.survey.members.iter().zip(&mut self.saved);
        let changed = ledgers.filter(|(member, saved)| member.ledger != **saved).collect_vec();
        if changed.is_empty() && self.unsaved.is_empty() {
            return Ok(());
        }
        self.store.atomically(|| {
            for (member, saved) in changed {
                self.store.save_ledger(&member.watch.name, &member.ledger)?;
                saved.clone_from(&member.ledger);
            }
            self.store.remember(&std::mem::take(&mut self.unsaved), self.logs)
        })
    }

    /// Records where each node stands, and announces that where it is news.
    fn conclude(&mut self, scheduler: Option<&dyn Scheduler>) -> Result<Summary> {
        let (mut statuses, mut caught_up) = (Vec::new(), Vec::new());
        let mut lists: HashSet<Arc<[Change]>> = HashSet::new();
        for index in 0..self.survey.members.len() {
            let fence_stands = scheduler.is_some_and(|scheduler| !self.survey.fence_differs(scheduler, index));
            let (step, plan, member) =
                (&self.survey.steps[index], &self.survey.plans[index], &mut self.survey.members[index]);
            let status = self.fence_failures.remove(&index).map_or_else(|| step.status.clone(), Status::Failed);
            let defined = self.survey.desired[index].intent == Intent::Define && plan.matches();
            let fenced = step.fence.fence().map_or(plan.fence.is_some() && plan.closed, |_| fence_stands);
            let (watch, ledger) = (&member.watch, &mut member.ledger);
            ledger.revision = watch.revision;
            ledger.in_sync = defined && fence_stands;
            ledger.settled =
                scheduler.is_none() || fenced || (defined && watch.is_sound() && watch.differences.is_empty());
            ledger.fence = plan.fence;
            ledger.standing = status.standing();
            if *ledger.changes != *plan.changes {
                ledger.changes = lists.get(&*plan.changes).cloned().unwrap_or_else(|| plan.changes[..].into());
                lists.insert(ledger.changes.clone());
            }
            caught_up.extend((defined && !member.earlier.is_empty()).then_some(index));
            statuses.push((watch.full_name.clone(), status.clone()));
            let news = std::mem::replace(&mut ledger.status, status.to_string()) != ledger.status;
            let just_said =
                status == Status::InSync && self.fenced.contains_key(&index) | self.written.contains(&index);
            if let Some(kind) = status.event_kind().filter(|_| news && !just_said) {
                self.note(Some(index), kind.with(status.to_string()));
            }
        }
        self.save()?;
        if !caught_up.is_empty() {
            let forget = |&index: &usize| self.store.forget_earlier(&self.survey.members[index].watch);
            self.store.atomically(|| caught_up.iter().try_for_each(forget))?;
        }
        let waiting =
            self.survey.cluster.iter().filter(|change| !change.prerequisite && self.config.mode == Mode::Write);
        let waiting = waiting.map(|change| format!("waits for `hwmuster apply`: {}", change.change));
        let problems = self.survey.problems.iter().cloned().chain(waiting).collect();
        Ok(Summary {
            statuses,
            problems,
            cluster_failed: self.cluster_failed,
            mistakes: self.survey.problems.clone(),
            cluster_changes: self.survey.cluster.iter().map(|it| it.change.clone()).collect(),
        })
    }
}
