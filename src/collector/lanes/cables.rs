//! Takes a dump of the fabric into the store, and gives the definition lane what is stored.

use anyhow::{Result, ensure};

use super::environment::Lanes;
use crate::{
    collector::{
        Entry, cables,
        config::Config,
        reconcile::Survey,
        store::{Depth, Fabric, Store},
    },
    drift::EventKind,
    fabric::Trust,
    hardware::Text,
    scheduler::{Scheduler, Topology},
};

/// Of a failure's text, which may end in a long hostlist.
const FAILURE_LIMIT: usize = 1500;

impl Lanes<'_> {
    /// A dump that cannot be taken is no error: the store records why, and keeps the earlier one.
    pub fn take_dump(&self, trust: Trust) -> Result<()> {
        let (config, began, store) = (self.config()?, self.env.now(), self.store);
        ensure!(config.fabric.has_source(), "the configuration has neither `dumps` nor a `command` under [fabric]");
        let dump = self.env.dump(&config);
        let (now, earlier, records) = (self.env.now(), store.fabric(Depth::Whole)?.cabling, store.records()?.0);
        let judged = dump.and_then(|dump| cables::judge(&dump, &earlier, &records, &config.safety, trust));
        let judged = judged.map_err(|error| Text::line(&format!("{error:#}"), FAILURE_LIMIT));
        let events = judged.iter().flat_map(|(_, events)| events);
        let order = (trust == Trust::Accepted && judged.is_ok())
            .then(|| Entry::of_order(now, None, EventKind::Ordered.with("the fabric's dump is accepted")));
        let entries = events.map(|(node, event)| Entry::new(now, node.as_ref(), event.clone()));
        let mut entries: Vec<_> = order.into_iter().chain(entries).collect();
        store.atomically(|| {
            if !store.save_fabric((began, now), judged.as_ref().map(|it| &it.0).map_err(String::as_str))? {
                entries.clear();
            }
            store.remember(&entries, self.env.logs())
        })?;
        entries.iter().for_each(|entry| self.env.announce(entry));
        Ok(())
    }
}

/// Adds to a survey of the whole cluster how the scheduler's topology differs from the cables.
pub fn add_topology(
    survey: &mut Survey,
    scheduler: Option<&dyn Scheduler>,
    store: &Store,
    config: &Config,
) -> Result<()> {
    let has_source = config.fabric.has_source();
    let fabric = if has_source { store.fabric(Depth::Places)? } else { Fabric::default() };
    survey.problems.extend(fabric.trouble());
    let Fabric { cabling, taken, failure } = fabric;
    if has_source && taken.is_none() && failure.is_none() {
        let note = "the fabric has no dump yet. The collector takes one, and so does `hwmuster topology --refresh`";
        survey.notes.push(note.into());
    }
    survey.add_topology(scheduler, Topology { tree: cabling.tree, is_ours: config.fabric.write }, cabling.findings);
    Ok(())
}
