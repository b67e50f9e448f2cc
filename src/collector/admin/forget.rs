//! `hwmuster forget`

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::{Admin, select};
use crate::{
    advice,
    collector::{
        Entry,
        reconcile::{Survey, forgetting},
    },
    drift::EventKind,
    hardware::{Hostlist, NodeName},
    scheduler::{Mode, Scope},
};

const UNREAD: &str = "nothing is forgotten, since the scheduler may still have these nodes";

impl Admin<'_> {
    /// Removes all the nodes or none. Says of each what happens if its agent reports again.
    pub fn forget(&self, hosts: &Hostlist) -> Result<Vec<(NodeName, &'static str)>> {
        let (store, env) = (self.0.store, self.0.env);
        let names: HashSet<_> = select(store, hosts)?.into_iter().collect();
        // No pass can define one of them meanwhile.
        let (_definitions, config) = (self.lock_definitions()?, self.0.config()?);
        let reading = config.scheduler.map(|kind| env.read(kind, &config, Scope::Cluster)).transpose();
        let reading = reading.context(UNREAD)?;
        let (mut nodes, _) = store.nodes()?;
        nodes.iter_mut().for_each(|node| node.watch.hold = None);
        let now = env.now();
        let Survey { mut cases, outage, .. } = Survey::new(nodes, reading.as_deref(), &config, now);
        // An audit may have only the scheduler's files to go by.
        if let Some(outage) = outage.filter(|_| config.mode != Mode::Audit) {
            bail!("{UNREAD}: {outage}");
        }
        cases.retain(|case| names.contains(&case.desired.name));
        ensure!(cases.len() == names.len(), "nothing is forgotten, since a record is damaged: see `hwmuster nodes`");

        let obstacles = cases.iter().filter_map(|it| Some((forgetting::obstacle(it, &config)?, &it.desired.name)));
        let obstacles = obstacles.into_group_map().into_iter().sorted().map(|(obstacle, names)| {
            let hosts = Hostlist::fold(names);
            advice::for_hosts(&format!("{hosts} {obstacle}"), &hosts)
        });
        if let Some(obstacles) = obstacles.reduce(|all, next| format!("{all}. {next}")) {
            bail!("nothing is forgotten: {obstacles}");
        }
        let entry = Entry::of_order(now, None, EventKind::Ordered.with(format!("forgot {}", Hostlist::fold(&names))));
        store.atomically(|| {
            for watch in cases.iter().map(|case| &case.node.watch) {
                let head = store.head(&watch.name)?.filter(|head| head.watch.revision == watch.revision);
                let is_calm = head.is_some_and(|head| !head.fencing.is_ordered() || watch.is_retired());
                ensure!(is_calm, "nothing is forgotten, since {} has just changed. Try again", watch.name);
                store.forget(&watch.name, now)?;
            }
            store.remember(std::slice::from_ref(&entry), false)
        })?;
        Ok(cases.iter().map(|case| (case.desired.name.clone(), forgetting::on_return(case, &config))).collect())
    }
}
