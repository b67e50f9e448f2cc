//! Finds the repaired nodes whose check can begin, and takes in the verdicts. The caller runs the site's command.

use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;

use super::environment::Lanes;
use crate::{
    collector::{
        Entry,
        config::Config,
        notify::{Notice, Subject},
        outages::Condition,
        reconcile::{
            NodeState, Survey,
            repair::{self, Repair},
        },
        store::Head,
    },
    drift::{EventKind, Time},
    hardware::{NodeName, PciAddress},
    policy::Policy,
    scheduler::{FenceKind, Mode, Scope},
};

#[derive(Clone, Debug)]
pub struct RepairCheck {
    pub node: NodeName,
    pub command: Arc<str>,
    /// Those that were at fault, and are to take jobs again.
    pub gpus: Vec<PciAddress>,
    /// The verdict counts only while this stays as it is.
    repair: Repair,
}

impl Lanes<'_> {
    /// At most `room` of them, and none that is `running`. The scheduler has just shown each node closed and idle.
    pub fn due_repair_checks(&self, running: &[&NodeName], room: usize) -> Result<Vec<RepairCheck>> {
        let (config, now) = (self.config()?, self.env.now());
        let Some(kind) = config.scheduler.filter(|_| room > 0 && config.mode != Mode::Audit) else {
            return Ok(Vec::new());
        };
        let is_ready = |node: &NodeState| {
            node.is_ready_for_repair_check() && !node.watch.is_held(now) && !running.contains(&&node.watch.name)
        };
        let nodes = self.store.watched()?.into_iter().filter(is_ready).collect_vec();
        if nodes.is_empty() {
            return Ok(Vec::new());
        }
        // A reading of single nodes need not tell which are idle.
        let reading = self.env.read(kind, &config, Scope::Cluster)?;
        let mut checks = Vec::new();
        for case in Survey::new(nodes, Some(&*reading), &config, now).cases {
            let is_idle = case.plan.closed && case.plan.fence == Some(FenceKind::Fault) && case.plan.busy.is_none();
            let due = case.desired.policy.repair_check.zip(case.node.fencing.repair);
            if let Some((command, repair)) = due.filter(|_| is_idle && checks.len() < room) {
                let (node, accepted) = (case.desired.name, case.node.accepted.model);
                let failed = self.store.open_outages(&node)?.into_iter().filter_map(|outage| outage.gpu);
                let gpus = failed.filter(|&pci| accepted.gpu(pci).is_some()).collect();
                checks.push(RepairCheck { node, command, gpus, repair });
            }
        }
        Ok(checks)
    }

    /// A new fault, an order or another policy makes a running check pointless, and an erased fence harmful.
    pub fn is_wanted(&self, check: &RepairCheck) -> Result<bool> {
        let (config, now) = (self.config()?, self.env.now());
        Ok(self.head_awaiting(check, &config, now)?.is_some())
    }

    fn head_awaiting(&self, check: &RepairCheck, config: &Config, now: Time) -> Result<Option<Head>> {
        Ok(self.store.head(&check.node)?.filter(|Head { watch, fencing, .. }| {
            let command = Policy::of(&watch.full_name, &config.policy).repair_check;
            let may_act = config.scheduler.is_some() && config.mode != Mode::Audit && !watch.is_held(now);
            let is_current = fencing.repair.as_ref() == Some(&check.repair) && command.as_ref() == Some(&check.command);
            may_act && is_current && fencing.owes_repair_check(watch)
        }))
    }

    /// `failure` is `None` if it has passed. The verdict counts only if the check is still wanted.
    pub fn conclude(&self, check: &RepairCheck, failure: Option<&str>) -> Result<()> {
        let (store, config, now, logs) = (self.store, self.config()?, self.env.now(), self.env.logs());
        let entry = store.atomically(|| {
            let Some(Head { watch, mut fencing, .. }) = self.head_awaiting(check, &config, now)? else {
                return Ok(None);
            };
            let (repair, event) = match failure.map(|cause| format!("its repair check failed: {cause}")) {
                None => (check.repair.clone().passed(), EventKind::Recovered.with("has passed its repair check")),
                Some(text) => {
                    let event = EventKind::Fault.with(format!("{text}. It stays fenced. {}", repair::NEXT_STEP));
                    let notice = Notice::new(Subject::Fault, now, Some(&watch.name), &text);
                    store.post_with_outages(Notice { next_step: Some(repair::NEXT_STEP.into()), ..notice })?;
                    (check.repair.clone().failed(&watch, text), event)
                }
            };
            fencing.repair = Some(repair);
            store.save_fencing(&watch.name, &fencing)?;
            if let Some(node) = store.sound_node(&watch.name)? {
                store.follow_outages(&Condition { node: &node, fencing: &fencing, last_heard: None, now })?;
            }
            let entry = Entry::new(now, Some(&watch.name), event);
            store.remember(std::slice::from_ref(&entry), logs).map(|()| Some(entry))
        })?;
        entry.iter().for_each(|entry| self.env.announce(entry));
        Ok(())
    }
}
