//! The administrator's commands that change something. Each stores its order, then runs both lanes itself.

mod forget;
mod leave;
mod rename;

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::{
    Entry,
    config::Config,
    intake::{self, Aftermath, Rejection, Submission},
    lanes::{Held, Lanes, Lock, PATIENCE, Summary},
    outages::Condition,
    reconcile::{Fencing, Survey, fleet, repair::Repair},
    store::Store,
};
use crate::{
    drift::{Event, EventKind, Hold, IN_A_ROW, Node, Service, Time},
    hardware::{Hostlist, NodeName, Report},
    health::Occasion,
    protocol,
    scheduler::{Kind, Mode, Scope},
};
pub use leave::LeavePlan;

const HAS_LEFT: &str = "hwmuster has left the scheduler. `hwmuster leave --undo` takes that back";

pub struct Admin<'a>(pub Lanes<'a>);

#[derive(Clone, Copy, Debug)]
pub enum Order {
    Accept,
    Retire,
    Hold(Hold),
    Release,
    /// The same, and a repaired node need not pass its check.
    ReleaseUnchecked,
}

/// The stored nodes in a hostlist. A name that has never reported is an error only if all are such.
pub fn select(store: &Store, hosts: &Hostlist) -> Result<Vec<NodeName>> {
    let watches = store.heads()?.into_iter().map(|head| head.watch);
    let names = watches.filter(|watch| hosts.contains(&watch.full_name)).map(|watch| watch.name).collect_vec();
    ensure!(!names.is_empty(), "no node in {hosts} has reported. `hwmuster nodes` lists those that have");
    Ok(names)
}

fn may_act(config: &Config) -> Result<Kind> {
    let kind = config.scheduler.context("the configuration names no scheduler, so there is nothing to write to")?;
    ensure!(
        config.mode != Mode::Audit,
        "audit mode never writes. Set mode = \"fence\" or \"write\" in the configuration"
    );
    Ok(kind)
}

impl Admin<'_> {
    pub fn apply(&self, hosts: Option<&Hostlist>) -> Result<Summary> {
        let (store, config, now) = (self.0.store, self.0.config()?, self.0.env.now());
        ensure!(!config.has_left, HAS_LEFT);
        may_act(&config)?;
        if let Some(hosts) = hosts {
            select(store, hosts)?;
        }
        // The brake first has to decide on the faults that there are.
        self.0.fence_round(PATIENCE)?;
        // This also wakes the collector, which sees to whatever has to wait.
        let which = hosts.map_or("the cluster".into(), Hostlist::to_string);
        let event = EventKind::Ordered.with(match config.mode {
            Mode::Fence => format!("apply lets the faults of {which} pass the brake. Fence mode writes no definition"),
            _ => format!("apply approves the differences of {which}"),
        });
        let entries = [Entry::of_order(now, None, event)];
        store.atomically(|| {
            for mut node in store.watched()? {
                if hosts.is_none_or(|hosts| hosts.contains(&node.watch.full_name)) && node.fencing.pass_brake() {
                    store.save_fencing(&node.watch.name, &node.fencing)?;
                }
            }
            store.remember(&entries, false)
        })?;
        if config.mode == Mode::Fence {
            // Whoever expected more of it must not have to look in the log.
            self.0.env.announce(&entries[0]);
        }
        self.run(Some(hosts))
    }

    /// Gives the order to all the nodes or to none.
    pub fn order(&self, order: Order, hosts: &Hostlist) -> Result<Summary> {
        let mut names = select(self.0.store, hosts)?;
        match order {
            Order::Retire => self.check_retirement(&names)?,
            Order::Accept => self.check_return(&mut names)?,
            Order::Hold(_) | Order::Release | Order::ReleaseUnchecked => {}
        }
        let now = self.0.env.now();
        let mut vouched = Vec::new();
        let give = |name: &NodeName| {
            self.change(name, now, |node, fencing| match order {
                Order::Accept => {
                    // A report with nothing to accept may be a backup's, from before the fault that a fence stands for.
                    vouched
                        .extend((node.watch.is_suspect() || !node.watch.differences.is_empty()).then(|| name.clone()));
                    node.accept().with_context(|| format!("cannot accept {name}"))
                }
                Order::Retire => Ok(node.retire()),
                Order::Hold(hold) => Ok(node.hold(hold)),
                Order::Release | Order::ReleaseUnchecked => {
                    vouched.push(name.clone());
                    fencing.release();
                    let mut event = node.release();
                    if matches!(order, Order::ReleaseUnchecked) {
                        fencing.repair = Some(Repair::skipped(&node.watch));
                        event.text += "; its repair check is skipped";
                    }
                    Ok(event)
                }
            })
        };
        let entries = self.0.store.atomically(|| names.iter().map(give).collect::<Result<Vec<_>>>())?;
        // Whoever accepts or releases a node vouches for its latest report.
        (0..IN_A_ROW).for_each(|_| self.0.heard.note(vouched.clone()));
        self.run_after_order(&entries)
    }

    /// Unlike [`Order::Release`], this ends nothing else, so a script may give it.
    pub fn end_burn_in(&self, hosts: &Hostlist) -> Result<Summary> {
        let (names, now) = (select(self.0.store, hosts)?, self.0.env.now());
        let give = |name| {
            self.change(name, now, |node, fencing| {
                fencing.end_burn_in();
                Ok(node.end_burn_in())
            })
        };
        self.run_after_order(&self.0.store.atomically(|| names.iter().map(give).collect::<Result<Vec<_>>>())?)
    }

    /// Takes in checked reports as if their agents had sent them, each with the time at which it was saved unless it is
    /// fresh. Gives the refusals too.
    pub fn import(&self, reports: Vec<(Report, Option<Time>)>) -> Result<(Summary, Vec<String>)> {
        let (store, config, now) = (self.0.store, self.0.env.config(), self.0.env.now());
        let (mut aftermath, mut refusals) = (Aftermath::default(), Vec::new());
        store.atomically(|| {
            let text = format!("imported {}", Hostlist::fold(reports.iter().map(|(report, _)| &report.node)));
            store.remember(&[Entry::of_order(now, None, EventKind::Ordered.with(text))], false)?;
            for (report, saved) in reports {
                let (node, digest) = (report.node.clone(), protocol::digest(&report)?);
                let submission = Submission {
                    node,
                    digest,
                    boot_id: None,
                    occasion: Occasion::Timer,
                    report: Some(report),
                    allowed: None,
                    saved,
                };
                if let Err(Rejection::Clash(cause)) = intake::take(store, submission, now, &config, &mut aftermath)? {
                    refusals.push(cause);
                }
            }
            Ok(())
        })?;
        self.0.heard.note(aftermath.heard);
        Ok((self.run_after_order(&aftermath.entries)?, refusals))
    }

    /// Retired nodes come back only if they are all that is named, and not while their GPUs serve under a new name.
    fn check_return(&self, names: &mut Vec<NodeName>) -> Result<()> {
        let (nodes, _) = self.0.store.nodes()?;
        let retired = nodes.iter().filter(|node| node.watch.is_retired());
        let retired: HashMap<_, _> = retired.map(|node| (&node.watch.name, node)).collect();
        if !names.iter().all(|name| retired.contains_key(name)) {
            names.retain(|name| !retired.contains_key(name));
        } else if let Some((name, other)) = fleet::first_succeeded(names.iter().map(|name| retired[name]), &nodes) {
            bail!("cannot bring back {name}: its GPUs are now those of {other}. Run `hwmuster rename {other} {name}`");
        }
        Ok(())
    }

    fn check_retirement(&self, names: &[NodeName]) -> Result<()> {
        let (env, names) = (self.0.env, names.iter().collect::<HashSet<_>>());
        let (config, (mut nodes, _)) = (self.0.config()?, self.0.store.nodes()?);
        ensure!(!config.has_left, HAS_LEFT);
        if config.mode == Mode::Fence {
            // It only closes them, which breaks nothing.
            return Ok(());
        }
        for node in nodes.iter_mut().filter(|node| names.contains(&node.watch.name)) {
            (node.watch.service, node.watch.hold) = (Service::Retired, None);
        }
        let reading = config.scheduler.map(|kind| env.read(kind, &config, Scope::Cluster)).transpose()?;
        for case in Survey::new(nodes, reading.as_deref(), &config, env.now()).cases {
            if let Some(refusal) = case.plan.refusal.filter(|_| names.contains(&case.desired.name)) {
                bail!("cannot retire {}: {refusal}", case.desired.name);
            }
        }
        Ok(())
    }

    /// Within the caller's transaction.
    fn change(
        &self,
        name: &NodeName,
        now: Time,
        change: impl FnOnce(&mut Node, &mut Fencing) -> Result<Event>,
    ) -> Result<Entry> {
        let store = self.0.store;
        let (mut node, mut fencing) =
            (store.node(name)?, store.head(name)?.map(|head| head.fencing).unwrap_or_default());
        let entry = Entry::of_order(now, Some(name), change(&mut node, &mut fencing)?);
        node.watch.revision += 1;
        store.save(&node)?;
        store.save_fencing(name, &fencing)?;
        store.follow_outages(&Condition { node: &node, fencing: &fencing, last_heard: None, now })?;
        store.remember(std::slice::from_ref(&entry), false)?;
        Ok(entry)
    }

    fn run_after_order(&self, entries: &[Entry]) -> Result<Summary> {
        entries.iter().for_each(|entry| self.0.env.announce(entry));
        self.run(None).context("the order is stored, and the collector will act on it when it can")
    }

    fn run(&self, consent: Option<Option<&Hostlist>>) -> Result<Summary> {
        self.0.pass(&self.lock_definitions()?, consent)
    }

    fn lock_definitions(&self) -> Result<Held> {
        let lock = |patience| self.0.env.lock(self.0.store, Lock::Definition, patience);
        match lock(Duration::ZERO)? {
            Some(held) => Ok(held),
            // Fences do not wait for somebody else's pass.
            None => self.0.fence_round(PATIENCE).and_then(|_| lock(Duration::MAX))?.context("the lock stays taken"),
        }
    }
}
