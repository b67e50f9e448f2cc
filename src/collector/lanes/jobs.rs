//! Asks the scheduler which jobs were on a node when it failed. No fence waits for that.

use std::{collections::HashSet, time::Duration};

use anyhow::Result;
use itertools::Itertools;

use super::environment::Lanes;
use crate::{
    collector::{outages::Outage, reconcile::Survey},
    drift::Time,
    scheduler::Scope,
};

/// Later than this, an answer would name jobs that came after the fault and lack those that it ended.
const PATIENCE: Duration = Duration::from_secs(5 * 60);
const DEFERRAL: Duration = Duration::from_secs(10);

impl Lanes<'_> {
    pub fn note_jobs(&self) -> Result<()> {
        let (store, config, now) = (self.store, self.config()?, self.env.now());
        let is_recent = |outage: &Outage| now < outage.start.after(PATIENCE) && !outage.evidence.is_empty();
        let (recent, late): (Vec<_>, Vec<_>) =
            store.outages_awaiting_jobs()?.into_iter().partition(|it| config.scheduler.is_some() && is_recent(it));
        if !late.is_empty() {
            store.atomically(|| late.iter().filter_map(|it| it.id).try_for_each(|id| store.save_jobs(id, None)))?;
        }
        // A node that was off for a week had its earlier jobs on sound hardware.
        let since = |it: &Outage| it.last_well.unwrap_or(it.start).max(it.start.before(config.safety.stale_after));
        let Some((kind, Time(since))) = config.scheduler.zip(recent.iter().map(since).min()) else { return Ok(()) };
        let failed: HashSet<_> = recent.iter().map(|outage| &outage.node).collect();
        let nodes = store.watched()?.into_iter().filter(|node| failed.contains(&node.watch.name)).collect_vec();
        // Fences come first, and need the same scheduler and the same cores.
        let is_urgent = recent.iter().all(|outage| now < outage.start.after(DEFERRAL));
        if is_urgent && nodes.iter().any(|node| node.fencing.is_ordered()) {
            return Ok(());
        }
        let fleet = Survey::new(nodes, None, &config, now).fleet();
        let names = fleet.iter().map(|node| node.name.clone()).collect_vec();
        let jobs = self.env.read(kind, &config, Scope::Nodes(&names))?.jobs(&fleet, since)?;
        let save = |it: &Outage| it.id.map_or(Ok(()), |id| store.save_jobs(id, jobs.get(&it.node).cloned()));
        store.atomically(|| recent.iter().try_for_each(save))
    }
}
