//! Asks the scheduler which jobs were on a node when it failed. No fence waits for that.

use std::{
    collections::{BTreeMap, HashSet, btree_map::Entry},
    time::Duration,
};

use anyhow::Result;
use itertools::Itertools;

use super::environment::Lanes;
use crate::{
    collector::{outages::Outage, reconcile::Survey},
    drift::Time,
    hardware::NodeName,
    scheduler::{Job, Scope},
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
        let Some(kind) = config.scheduler.filter(|_| !recent.is_empty()) else { return Ok(()) };
        let failed: HashSet<_> = recent.iter().map(|outage| &outage.node).collect();
        let nodes = store.watched()?.into_iter().filter(|node| failed.contains(&node.watch.name)).collect_vec();
        // Fences come first, and need the same scheduler and the same cores.
        let is_urgent = recent.iter().all(|outage| now < outage.start.after(DEFERRAL));
        if is_urgent && nodes.iter().any(|node| node.fencing.is_ordered()) {
            return Ok(());
        }
        let fleet = Survey::new(nodes, None, &config, now).fleet();
        let names = fleet.iter().map(|node| node.name.clone()).collect_vec();
        let scheduler = self.env.read(kind, &config, Scope::Nodes(&names))?;
        let questions = recent.iter().map(|outage| (&outage.node, since(outage))).collect_vec();
        let lists = jobs_since(&questions, |Time(since)| scheduler.jobs(&fleet, since))?;
        let save = |(outage, jobs): (&Outage, _)| outage.id.map_or(Ok(()), |id| store.save_jobs(id, jobs));
        store.atomically(|| recent.iter().zip(lists).try_for_each(save))
    }
}

/// Each node's jobs since its own time. `ask` has one time for all nodes and is slow, so a node's own is asked for only
/// if one of its jobs ended between the earliest and the latest.
fn jobs_since(
    questions: &[(&NodeName, Time)],
    mut ask: impl FnMut(Time) -> Result<BTreeMap<NodeName, Vec<Job>>>,
) -> Result<Vec<Option<Vec<Job>>>> {
    let (earliest, latest) = questions.iter().map(|&(_, since)| since).minmax().into_option().unwrap_or_default();
    let mut answers = BTreeMap::new();
    let mut jobs = |node, since| {
        let answer = match answers.entry(since) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(ask(since)?),
        };
        Ok(answer.get(node).cloned())
    };
    let own = |&(node, since)| {
        let most = jobs(node, earliest)?;
        if most == jobs(node, latest)? { Ok(most) } else { jobs(node, since) }
    };
    questions.iter().map(own).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_ended_before_a_nodes_own_last_good_report_is_not_listed() {
        // Each node, its last good report, and the end of its one job.
        let nodes = [("n1", 10, 15), ("n2", 20, 15), ("n3", 30, 35), ("n4", 40, 99), ("n5", 50, 5), ("n6", 60, 59)]
            .map(|(name, since, end)| (name.parse::<NodeName>().unwrap(), Time(since), Time(end)));
        let (job, mut asked) = (Job { id: "7".into(), user: "ann".into(), gpus: None }, Vec::new());
        let ask = |since: Time| {
            asked.push(since.0);
            let jobs = |end| Vec::from_iter((end >= since).then(|| job.clone()));
            Ok(nodes.iter().map(|(name, _, end)| (name.clone(), jobs(*end))).collect())
        };
        let lists = jobs_since(&nodes.each_ref().map(|(name, since, _)| (name, *since)), ask).unwrap();
        assert_eq!(lists.iter().flatten().map(Vec::len).collect_vec(), [1, 0, 1, 1, 0, 0]);
        assert_eq!(asked, [10, 60, 20, 30]);
    }
}
