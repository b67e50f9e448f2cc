//! The administrator's commands that plan or change something. Each holds the one lock while it works.

use std::{
    collections::{HashMap, HashSet},
    panic::resume_unwind,
    path::Path,
    thread,
};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::{
    Entry,
    config::Config,
    intake::{self, Aftermath, Rejection, Submission},
    now,
    reconcile::{Consent, Pass, Summary, Survey, fleet},
    store::{Lock, Store},
};
use crate::{
    drift::{Event, EventKind, Hold, Node},
    hardware::{Hostlist, NameMatch, NodeName, Report},
    protocol,
    scheduler::{Kind, Mode, Scheduler, Scope},
};

pub struct Admin {
    pub config: Config,
    pub store: Store,
    lock: Lock,
}

#[derive(Clone, Copy)]
pub enum Order {
    Accept,
    Retire,
    Hold(Hold),
    Release,
}

/// Is told each thing that happens, as it happens.
pub type Announce<'a> = &'a mut dyn FnMut(&Entry);

/// The stored nodes in a hostlist. A name that has never reported is an error only if all are such.
pub fn select(store: &Store, hosts: &Hostlist) -> Result<Vec<NodeName>> {
    let watches = store.heads()?.into_iter().map(|head| head.watch);
    let names = watches.filter(|watch| hosts.contains(&watch.full_name)).map(|watch| watch.name).collect_vec();
    ensure!(!names.is_empty(), "no node in {hosts} has reported. `hwmuster nodes` lists those that have");
    Ok(names)
}

impl Admin {
    pub fn open(config: &Path) -> Result<Self> {
        let config = Config::load(config)?;
        let store = Store::open(&config)?;
        Ok(Self { lock: store.lock()?, config, store })
    }

    /// Compares the fleet with the scheduler, with read rights only, and stores nothing.
    pub fn survey(&self) -> Result<(Survey, Option<Box<dyn Scheduler>>)> {
        self.survey_if_retired(&HashSet::new())
    }

    fn survey_if_retired(&self, retired: &HashSet<&NodeName>) -> Result<(Survey, Option<Box<dyn Scheduler>>)> {
        let config = &self.config;
        let read = |kind: Kind| kind.read(&config.schedulers, Mode::Audit, Scope::Cluster);
        thread::scope(|scope| {
            // The store is read while the scheduler answers.
            let reading = scope.spawn(|| config.scheduler.map(read).transpose());
            let mut members = self.store.members()?;
            for member in members.iter_mut().filter(|member| retired.contains(&member.watch.name)) {
                (member.watch.retired, member.watch.hold) = (true, None);
            }
            let mut survey = Survey::of_store(members, config, now());
            let scheduler = reading.join().unwrap_or_else(|panic| resume_unwind(panic))?;
            if let Some(scheduler) = &scheduler {
                survey.compare(&**scheduler, config, now());
            }
            Ok((survey, scheduler))
        })
    }

    pub fn apply(&self, hosts: Option<&Hostlist>, announce: Announce) -> Result<Summary> {
        ensure!(
            self.config.scheduler.is_some(),
            "the configuration names no scheduler, so there is nothing to write to"
        );
        ensure!(self.config.mode == Mode::Write, "audit mode never writes. Set mode = \"write\" in the configuration");
        if let Some(hosts) = hosts {
            select(&self.store, hosts)?;
        }
        // This also wakes the collector, which sees to whatever has to wait.
        let text = format!(
            "`hwmuster apply` approves the differences of {}",
            hosts.map_or("the cluster".into(), Hostlist::to_string)
        );
        self.store
            .atomically(|| self.store.remember(&[Entry::new(now(), None, EventKind::Ordered.with(text))], false))?;
        self.pass(Some(Consent::Apply(hosts)), announce)
    }

    /// Gives the order to all the nodes or to none, then makes a pass so that it takes effect at once.
    pub fn order(&self, order: Order, hosts: &Hostlist, announce: Announce) -> Result<Summary> {
        let mut names = select(&self.store, hosts)?;
        match order {
            Order::Retire => self.check_retirement(&names)?,
            Order::Accept => self.check_return(&mut names)?,
            Order::Hold(_) | Order::Release => {}
        }
        let give = |name| {
            self.change(name, |node| match order {
                Order::Accept => node.accept().with_context(|| format!("cannot accept {name}")),
                Order::Retire => Ok(node.retire()),
                Order::Hold(hold) => Ok(node.hold(hold)),
                Order::Release => {
                    let mut ledger = self.store.head(name)?.map(|head| head.ledger).unwrap_or_default();
                    ledger.release();
                    self.store.save_ledger(name, &ledger).map(|()| node.release())
                }
            })
        };
        self.store.atomically(|| names.iter().map(give).collect::<Result<Vec<_>>>())?.iter().for_each(&mut *announce);
        self.pass_after_order(matches!(order, Order::Accept).then_some(Consent::Return(hosts)), announce)
    }

    /// Takes in checked reports as if their agents had sent them, then makes a pass. Gives the refusals too.
    pub fn import(&self, reports: Vec<Report>, announce: Announce) -> Result<(Summary, Vec<String>)> {
        let (mut aftermath, mut refusals) = (Aftermath::default(), Vec::new());
        self.store.atomically(|| {
            let text = format!("imported {}", Hostlist::fold(reports.iter().map(|report| &report.node)));
            self.store.remember(&[Entry::new(now(), None, EventKind::Ordered.with(text))], false)?;
            for report in reports {
                let (node, digest) = (report.node.clone(), protocol::digest(&report)?);
                let submission = Submission { node, digest, boot_id: None, report: Some(report), allowed: None };
                if let Err(Rejection::Clash(cause)) =
                    intake::take(&self.store, submission, now(), &self.config.safety, &mut aftermath)?
                {
                    refusals.push(cause);
                }
            }
            Ok(())
        })?;
        aftermath.entries.iter().for_each(&mut *announce);
        Ok((self.pass_after_order(None, announce)?, refusals))
    }

    /// Retires the old name, which frees its GPUs for the new one, and carries its history over.
    pub fn rename(&self, old: &NodeName, new: &NodeName, announce: Announce) -> Result<Summary> {
        let known = self.store.head(old)?.filter(|head| head.watch.full_name.compare(old.as_str()) == NameMatch::Same);
        let old = &known.with_context(|| format!("{old} has never reported"))?.watch.name;
        let same_record = old.key() == new.key();
        ensure!(old != new, "{old} has that name already");
        if !same_record {
            let members = self.store.members()?;
            let find = |name: &NodeName| members.iter().find(|member| member.watch.name.key() == name.key());
            ensure!(
                find(old).zip(find(new)).is_none_or(|(old, new)| fleet::could_be_one_machine(old, new)),
                "{new} has other hardware than {old}, so it is another machine. `hwmuster retire {old}` takes that out"
            );
            self.check_retirement(std::slice::from_ref(old))?;
        }
        let entry = self.store.atomically(|| {
            if !same_record {
                self.store.copy_history(old, new)?;
            }
            self.change(old, |node| {
                if same_record {
                    (node.watch.name, node.watch.full_name) = (new.clone(), new.clone());
                } else {
                    node.retire();
                }
                Ok(EventKind::Ordered.with(format!("renamed to {new}")))
            })
        })?;
        announce(&entry);
        self.pass_after_order(None, announce)
    }

    /// Retired nodes come back only if they are all that is named, and not while their GPUs serve under a new name.
    fn check_return(&self, names: &mut Vec<NodeName>) -> Result<()> {
        let members = self.store.members()?;
        let retired = members.iter().filter(|member| member.watch.retired);
        let retired: HashMap<_, _> = retired.map(|member| (&member.watch.name, member)).collect();
        if !names.iter().all(|name| retired.contains_key(name)) {
            names.retain(|name| !retired.contains_key(name));
        } else if let Some((name, other)) = fleet::first_succeeded(names.iter().map(|name| retired[name]), &members) {
            bail!("cannot bring back {name}: its GPUs are now those of {other}. Retire that first");
        }
        Ok(())
    }

    fn check_retirement(&self, names: &[NodeName]) -> Result<()> {
        let names = names.iter().collect();
        let (survey, _) = self.survey_if_retired(&names)?;
        for (node, plan) in survey.desired.iter().zip(&survey.plans) {
            if let Some(refusal) = plan.refusal.as_ref().filter(|_| names.contains(&node.name)) {
                bail!("cannot retire {}: {refusal}", node.name);
            }
        }
        Ok(())
    }

    fn change(&self, name: &NodeName, change: impl FnOnce(&mut Node) -> Result<Event>) -> Result<Entry> {
        let mut node = self.store.node(name)?;
        let entry = Entry::new(now(), Some(name), change(&mut node)?);
        node.watch.revision += 1;
        self.store.save(&node)?;
        self.store.remember(std::slice::from_ref(&entry), false)?;
        Ok(entry)
    }

    fn pass_after_order(&self, consent: Option<Consent>, announce: Announce) -> Result<Summary> {
        self.pass(consent, announce).context("the order is stored, and the collector will act on it when it can")
    }

    fn pass(&self, consent: Option<Consent>, announce: Announce) -> Result<Summary> {
        Pass::new(&self.config, &self.store, &self.lock, announce, false)?.run(consent)
    }
}
