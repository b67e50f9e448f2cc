//! Takes hwmuster out of a cell: fences become disabled queue instances, and the hooks and our records go.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::{
    Settings,
    client::{Client, HOSTS_PER_CALL},
    complex::RECORD,
    edit::{Edit, clauses},
    fence::{self, Count},
    objects::{FENCED, Quota, is_leaf_group},
    queues::{QueueEdit, QueuePlan},
    state::State,
    write::Writer,
};
use crate::scheduler::{Change, Handover};

/// In the order in which they are taken, so that a faulty host is closed at every moment.
pub struct Steps {
    disable: Vec<String>,
    hooks: Vec<QueueEdit>,
    hosts: Vec<Edit>,
    has_quota: bool,
    groups: Vec<String>,
    complexes: Vec<String>,
    /// Groups of ours that something refers to.
    kept_groups: Vec<String>,
    has_leaves: bool,
    calls_hooks: bool,
}

impl Steps {
    pub fn of(settings: &Settings, state: &State) -> Self {
        let mut queues = QueuePlan::default();
        queues.install_hooks(&BTreeSet::new(), &Settings { hooks: false, ..settings.clone() }, state);
        let (mut disable, mut hosts) = (Vec::new(), Vec::new());
        for (name, host) in &state.hosts {
            disable.extend((fence::kind(host).is_some() && !fence::is_disabled(host)).then(|| format!("*@{name}")));
            // The whole host is closed now, so `qmod -e` gives all its GPUs back.
            let mut edit = Edit::of(name);
            fence::hold_back(&mut edit, host, &BTreeSet::new(), Count::Lowered, &state.gpu(settings));
            let keys = host.values.iter().flat_map(|values| values.keys());
            edit.unset.extend(keys.filter(|key| key.starts_with(RECORD)).cloned());
            edit.leave.extend(host.groups.get(FENCED).cloned());
            hosts.extend((!edit.is_empty()).then_some(edit));
        }
        let groups = state.groups.iter().filter(|group| !is_leaf_group(group));
        let (kept_groups, groups) = groups.cloned().partition(|group| state.refers_to(group));
        let complexes = state.complexes.iter().map(|complex| complex.name.clone());
        Self {
            disable,
            hooks: queues.edits,
            hosts,
            has_quota: state.quotas.contains_key(&Quota::Fence.name()),
            groups,
            complexes: complexes.filter(|name| name.starts_with(RECORD)).collect(),
            kept_groups,
            has_leaves: state.groups.iter().any(|group| is_leaf_group(group)),
            calls_hooks: settings.hooks && !settings.install_hooks,
        }
    }

    pub fn describe(self) -> Handover {
        let list = |kind: &str, names: &[String], rest: &str| {
            (!names.is_empty()).then(|| format!("{kind} {}{rest}", names.join(", ")))
        };
        let removals = [
            self.has_quota.then(|| format!("resource quota set {}", Quota::Fence.name())),
            list("host groups", &self.groups, ""),
            list("complexes", &self.complexes, ", with their values on the hosts"),
        ];
        let notes = [
            Some(
                "the hosts keep their other values. A closed one is disabled with all its GPUs counted, until you run \
                 qmod -e '*@HOST'. A retired one keeps slots=0"
                    .into(),
            ),
            list("your queues, quotas or groups use the host groups", &self.kept_groups, ", which stay"),
            self.has_leaves.then(|| "the leaves' host groups stay, and no longer follow the cables".into()),
            (!self.hooks.is_empty()).then(|| {
                "without the hooks, jobs are not told which GPUs are theirs. Keep hwmuster on the hosts until the jobs \
                 that run now have ended, since their epilog calls it"
                    .into()
            }),
            self.calls_hooks.then(|| "take the calls to hwmuster out of your own prolog and epilog".into()),
        ];
        let hooks = self.hooks.into_iter().map(|edit| edit.change);
        let changes = hooks.chain(removals.into_iter().flatten().map(Change::Remove)).collect();
        Handover { changes, notes: notes.into_iter().flatten().collect() }
    }

    pub fn take(&self, client: &Client) -> Result<()> {
        for instances in self.disable.chunks(HOSTS_PER_CALL) {
            client.output("qmod", ["-d", &instances.join(",")])?;
        }
        let writer = Writer::new(client);
        writer.edit_queues(&self.hooks)?;
        for batch in self.hosts.chunks(HOSTS_PER_CALL) {
            client.output("qconf", clauses(batch).concat())?;
        }
        if self.has_quota {
            client.output("qconf", ["-drqs", &Quota::Fence.name()])?;
        }
        self.groups.iter().try_for_each(|group| client.output("qconf", ["-dhgrp", group]).map(drop))?;
        if !self.complexes.is_empty() {
            let table = client.output("qconf", ["-sc"])?;
            let table = table.lines().filter(|line| !line.starts_with(RECORD)).map(|line| format!("{line}\n")).join("");
            if let Some(refusal) = writer.load("-Mc", &table, None, "table of complexes")? {
                bail!(refusal);
            }
        }
        Ok(())
    }
}
