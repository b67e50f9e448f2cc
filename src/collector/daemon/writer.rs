//! Stores submissions in batches, so that a storm of reports shares each wait for the disk.

use std::{
    sync::mpsc::SyncSender,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::sync::mpsc::Receiver;

use super::{environment::Worker, reconciler::Signal, trouble::Trouble};
use crate::collector::{
    Entry,
    http::Job,
    intake::{self, Aftermath},
    now,
};

const BATCH: usize = 256;
/// How long submissions gather while many nodes talk. A commit costs as much as the handshakes of several heartbeats.
const GATHERING: Duration = Duration::from_millis(100);
/// Ten times what SQLite waits for another writer.
const ALLOWANCE: Duration = Duration::from_secs(300);

pub fn run(worker: &Worker, mut jobs: Receiver<Job>, fencer: &SyncSender<Signal>, reconciler: &SyncSender<Signal>) {
    let (Worker { shared, store, pulse }, monitor) = (worker, &worker.shared.monitor);
    let mut trouble = Trouble::default();
    let (mut batch, mut count) = (Vec::new(), 0);
    loop {
        pulse.rest();
        // A node that is alone waits for nobody, and neither does a backlog.
        if (2..BATCH).contains(&count) && jobs.len() < BATCH {
            sleep(GATHERING);
        }
        count = jobs.blocking_recv_many(&mut batch, BATCH);
        if count == 0 {
            return;
        }
        pulse.begin("storing reports", ALLOWANCE);
        let (submissions, senders): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let (config, now, mut aftermath) = (worker.last_config(), now(), Aftermath::default());
        let take = |submission| intake::take(store, submission, now, &config, &mut aftermath);
        let start = Instant::now();
        let stored = store.atomically(|| submissions.into_iter().map(take).collect::<Result<Vec<_>>>());
        let consequence = "No report is acknowledged until that is mended";
        monitor.counters.store_writes.note(start.elapsed(), stored.is_err());
        let verdicts = trouble.note(stored, consequence, "reports are stored again");
        monitor.vitals().store_failure.clone_from(&trouble.0);
        let Some(verdicts) = verdicts else { continue };
        aftermath.entries.iter().for_each(Entry::log);
        shared.heard.note(aftermath.heard);
        for (lane, _) in [(fencer, aftermath.urgent), (reconciler, aftermath.changed)].iter().filter(|(_, due)| *due) {
            // A full channel means that it is about to wake anyway.
            lane.try_send(Signal::Changed).ok();
        }
        for (sender, verdict) in senders.into_iter().zip(verdicts) {
            // An agent that has hung up will send again.
            sender.send(verdict).ok();
        }
    }
}
