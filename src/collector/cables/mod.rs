//! The collector's knowledge of the fabric: where its dumps come from, and whether a new one is taken.

mod settings;

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::store::Record;
use crate::{
    drift::{Event, EventKind, Safety},
    fabric::{Cabling, Dump, Reporter, Trust},
    hardware::{Hostlist, NodeName},
};
pub use settings::Settings;

pub fn reporters(records: &[Record]) -> Vec<Reporter> {
    in_service(records).map(|it| Reporter::new(&it.head.watch.name, &it.accepted.model, &it.latest.identity)).collect()
}

pub fn in_service(records: &[Record]) -> impl Iterator<Item = &Record> {
    records.iter().filter(|it| !it.head.watch.is_retired())
}

pub struct Verdict {
    pub cabling: Cabling,
    /// For the log, each with its node if it is about one.
    pub events: Vec<(Option<NodeName>, Event)>,
}

/// What is known after this dump. It is an error if the brake holds.
pub fn judge(dump: &Dump, earlier: &Cabling, records: &[Record], safety: &Safety, trust: Trust) -> Result<Verdict> {
    let [retired, active] = [true, false].map(|is_retired| {
        let watches = records.iter().map(|it| &it.head.watch).filter(|watch| watch.is_retired() == is_retired);
        watches.map(|watch| watch.name.key()).collect::<HashSet<_>>()
    });
    let mut cabling = Cabling::of(dump, &reporters(records), earlier, trust);
    cabling.retain_unseen(|host| match trust {
        Trust::Wary => !retired.contains(&host.key()),
        Trust::Accepted => active.contains(&host.key()),
    });
    let (moved, placed) = (cabling.moved(earlier), earlier.tree.hosts().count());
    if moved.len() > safety.brake_limit(placed) && trust == Trust::Wary {
        bail!(
            "the brake holds, since the new one moves {} of {placed} hosts to another leaf. If they were recabled, run \
             `hwmuster topology --accept`: {}",
            moved.len(),
            Hostlist::fold(moved)
        );
    }
    let mut events = Vec::new();
    if cabling.tree.leaves != earlier.tree.leaves || cabling.tree.parents != earlier.tree.parents {
        let moves = if moved.is_empty() { String::new() } else { format!("; {} moved", Hostlist::fold(moved)) };
        events.push((None, EventKind::Reported.with(format!("the fabric has {}{moves}", cabling.tree.summary()))));
    }
    let known: HashSet<_> = earlier.findings.iter().collect();
    let new = cabling.findings.iter().filter(|it| !known.contains(it) && active.contains(&it.host.key()));
    events.extend(new.map(|it| (Some(it.host.clone()), EventKind::Finding.with(&it.message))));
    Ok(Verdict { cabling, events })
}
