//! Takes a dump of the fabric into the store, and gives the definition lane what is stored.

use anyhow::{Result, ensure};

use super::environment::Lanes;
use crate::{
    collector::{
        Entry,
        cables::{self, Verdict},
        config::Config,
        reconcile::Survey,
        store::{Depth, Fabric, Store},
    },
    drift::{EventKind, Time},
    fabric::{Dump, Trust},
    hardware::Text,
    scheduler::{Scheduler, Topology},
};

/// Of a failure's text, which may end in a long hostlist.
const FAILURE_LIMIT: usize = 1500;

/// A dump some of whose adapters have no host yet, with the time at which it was begun.
pub struct Unjoined(Dump, Time);

impl Lanes<'_> {
    /// A dump that cannot be taken is no error: the store records why, and keeps the earlier one.
    pub fn take_dump(&self, trust: Trust) -> Result<Option<Unjoined>> {
        let (config, began) = (self.config()?, self.env.now());
        ensure!(config.fabric.has_source(), "the configuration has neither `dumps` nor a `command` under [fabric]");
        self.store_dump(self.env.dump(&config), began, &config, trust)
    }

    /// For the nodes that have reported since.
    pub fn join_again(&self, Unjoined(dump, began): Unjoined) -> Result<Option<Unjoined>> {
        self.store_dump(Ok(dump), began, &*self.config()?, Trust::Wary)
    }

    fn store_dump(&self, dump: Result<Dump>, began: Time, config: &Config, trust: Trust) -> Result<Option<Unjoined>> {
        let (store, in_words) = (self.store, |error: &anyhow::Error| Text::line(&format!("{error:#}"), FAILURE_LIMIT));
        // Judging takes too long for a transaction, so it is done again if a command has stored a dump meanwhile.
        loop {
            let (now, serial) = (self.env.now(), store.fabric_serial()?);
            let (earlier, records) = (store.fabric(Depth::Whole)?.cabling, store.records()?.0);
            let judge =
                |dump| cables::judge(dump, &earlier, &records, &config.safety, trust).map_err(|it| in_words(&it));
            let verdict = dump.as_ref().map_err(in_words).and_then(judge);
            let cabling = verdict.as_ref().map(|it| &it.cabling).map_err(String::as_str);
            let saved = store.atomically(|| {
                if store.fabric_serial()? != serial {
                    return Ok(None);
                }
                let is_latest = store.save_fabric((began, now), cabling)?;
                let entries: Vec<_> =
                    verdict.iter().filter(|_| is_latest).flat_map(|it| entries(it, now, trust)).collect();
                store.remember(&entries, self.env.logs()).map(|()| Some(entries))
            })?;
            if let Some(entries) = saved {
                entries.iter().for_each(|entry| self.env.announce(entry));
                let has_unmatched = cabling.is_ok_and(|it| !it.details.unmatched.is_empty());
                return Ok(dump.ok().filter(|_| has_unmatched).map(|dump| Unjoined(dump, began)));
            }
        }
    }
}

fn entries(verdict: &Verdict, now: Time, trust: Trust) -> impl Iterator<Item = Entry> {
    let order = || Entry::of_order(now, None, EventKind::Ordered.with("the fabric's dump is accepted"));
    let events = verdict.events.iter().map(move |(node, event)| Entry::new(now, node.as_ref(), event.clone()));
    (trust == Trust::Accepted).then(order).into_iter().chain(events)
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
