//! Takes a dump of the fabric on a timer and when the files or their settings change, and joins it with new nodes.

use std::{
    sync::mpsc::SyncSender,
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

use super::{environment::Worker, reconciler::Signal, trouble::Trouble};
use crate::{collector::cables::Settings, fabric::Trust};

const TICK: Duration = Duration::from_secs(1);

#[derive(Clone, Default, PartialEq)]
struct Inputs {
    /// With the time of each file.
    source: (Settings, Vec<Option<SystemTime>>),
    nodes: Option<u32>,
}

impl Inputs {
    fn read(worker: &Worker) -> Self {
        let settings = worker.last_config().fabric.clone();
        let times = settings.dumps.iter().map(|dump| dump.metadata().and_then(|it| it.modified()).ok()).collect();
        let nodes = settings.has_source().then(|| worker.store.node_count().ok()).flatten();
        Self { source: (settings, times), nodes }
    }
}

pub fn run(worker: &Worker, definitions: &SyncSender<Signal>) {
    let (mut trouble, mut unjoined, mut taken) = (Trouble::default(), None, Instant::now());
    let (mut used, mut before) = (Inputs::default(), Inputs::read(worker));
    loop {
        // A file that is being written and a rack that is booting are left until they rest.
        let now = Inputs::read(worker);
        let is_due = now.source != used.source || taken.elapsed() >= now.source.0.interval;
        let stored = if now.source.0.has_source() && is_due && now.source == before.source {
            drop(unjoined.take());
            let stored = worker.lanes().take_dump(Trust::Wary);
            (used, taken) = (now.clone(), Instant::now());
            Some(stored)
        } else {
            let has_news = now.nodes != used.nodes && now == before && !is_due;
            unjoined.take_if(|_| has_news).map(|dump| {
                used.nodes = now.nodes;
                worker.lanes().join_again(dump)
            })
        };
        if let Some(stored) = stored {
            // The pass logs why a dump was not taken.
            unjoined = trouble.note(stored, "The fabric's earlier dump counts", "dumps are stored again").flatten();
            definitions.try_send(Signal::Changed).ok();
        }
        before = now;
        sleep(TICK);
    }
}
