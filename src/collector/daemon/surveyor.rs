//! Takes a dump of the fabric on a timer, and at once when the files or their settings change.

use std::{
    sync::mpsc::SyncSender,
    thread::sleep,
    time::{Duration, Instant},
};

use super::{environment::Worker, reconciler::Signal, trouble::Trouble};
use crate::fabric::Trust;

const TICK: Duration = Duration::from_secs(1);

pub fn run(worker: &Worker, definitions: &SyncSender<Signal>) {
    let (mut trouble, mut last, mut seen) = (Trouble::default(), None, None);
    loop {
        let settings = worker.last_config().fabric.clone();
        let times: Vec<_> =
            settings.dumps.iter().map(|dump| dump.metadata().and_then(|it| it.modified()).ok()).collect();
        let (has_source, interval, source) = (settings.has_source(), settings.interval, (settings, times));
        // A file that is being written is left until it rests.
        let rests = seen.replace(source.clone()).is_none_or(|before| before == source);
        let is_due = last.as_ref().is_none_or(|(read, at): &(_, Instant)| *read != source || at.elapsed() >= interval);
        if has_source && rests && is_due {
            // The pass logs why a dump was not taken.
            let stored = worker.lanes().take_dump(Trust::Wary);
            if trouble.note(stored, "The fabric's earlier dump counts", "the fabric's dump is stored again").is_some() {
                definitions.try_send(Signal::Changed).ok();
            }
            last = Some((source, Instant::now()));
        }
        sleep(TICK);
    }
}
