//! Decides when to make a pass over the scheduler, and does the collector's housekeeping between passes.

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::sync::watch;
use tracing::{info, warn};

use super::Trouble;
use crate::{
    collector::{Entry, config::Config, monitor::Monitor, now, reconcile::Pass, store::Store},
    drift::{EventKind, Time},
    hardware::counted,
    service::Pulse,
};

const TICK: Duration = Duration::from_millis(500);
/// Nodes that report together are written together: a pass waits for this much quiet, but not for ever.
const QUIET: Duration = Duration::from_secs(1);
/// The longest wait for that quiet. Where passes are slow, it grows up to [`LONGEST_REST`].
const GATHERING: Duration = Duration::from_secs(5);
/// Between passes while a change waits, a fence is up or the scheduler is away.
const WATCHFUL: Duration = Duration::from_secs(3);
/// Passes that nothing asked for take this part of the time at most, unless that means a longer rest than below.
const DUTY: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(30);
/// For a pass without a word of progress. Each call to a scheduler has its own deadline, but a pass may make many.
const ALLOWANCE: Duration = Duration::from_secs(3600);

pub enum Signal {
    Changed,
    Stop,
}

pub struct Tender {
    store: Store,
    /// The configuration as it was last read, whether or not it was valid.
    text: String,
    config: watch::Sender<Arc<Config>>,
    /// How things stand, for the status line.
    standing: watch::Sender<String>,
    pulse: Pulse,
    monitor: Arc<Monitor>,
    started: Time,
    next_sweep: Time,
    problems: Vec<String>,
    passes: Trouble,
    housekeeping: Trouble,
    reading: Trouble,
    parsing: Trouble,
}

impl Tender {
    pub fn new(
        store: Store,
        text: String,
        config: watch::Sender<Arc<Config>>,
        standing: watch::Sender<String>,
        pulse: Pulse,
        monitor: Arc<Monitor>,
    ) -> Self {
        let [passes, housekeeping, reading, parsing] = Default::default();
        let (started, problems) = (now(), Vec::new());
        Self {
            store,
            text,
            config,
            standing,
            pulse,
            monitor,
            started,
            next_sweep: started,
            problems,
            passes,
            housekeeping,
            reading,
            parsing,
        }
    }

    fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub fn run(mut self, signals: &Receiver<Signal>) {
        let mut due = Instant::now();
        let (mut first_change, mut last_took) = (None, Duration::ZERO);
        loop {
            match signals.recv_timeout(TICK.min(due.saturating_duration_since(Instant::now()))) {
                Ok(Signal::Changed) => {
                    let first = *first_change.get_or_insert_with(Instant::now);
                    due = (Instant::now() + QUIET).min(first + (last_took * DUTY).clamp(GATHERING, LONGEST_REST));
                }
                Ok(Signal::Stop) | Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {}
            }
            self.pulse.begin("housekeeping", ALLOWANCE);
            let kept = self.keep_house();
            let ordered = self.housekeeping.note(kept, "Will try again", "the store works again") == Some(true);
            if self.reload() || ordered || due <= Instant::now() {
                let start = Instant::now();
                let pause = if self.pass() { WATCHFUL } else { Duration::MAX }.min(self.config().resync_interval);
                // One long pass was a write or a wait. Two in a row mean that reading is slow.
                let cost = start.elapsed().min(std::mem::replace(&mut last_took, start.elapsed()));
                due = Instant::now() + pause.max((cost * DUTY).min(LONGEST_REST));
                first_change = None;
            }
        }
    }

    /// Says whether another pass should follow soon.
    fn pass(&mut self) -> bool {
        // A command may hold the lock for as long as it likes.
        self.pulse.rest();
        let mut start = Instant::now();
        let result = self.store.lock().and_then(|lock| {
            self.pulse.begin("a pass over the scheduler", ALLOWANCE);
            // A command may have used a newer configuration while we waited for the lock.
            self.reload();
            let mut announce = |entry: &Entry| {
                self.pulse.begin("a pass over the scheduler", ALLOWANCE);
                entry.log();
            };
            let (config, counters) = (self.config(), &self.monitor.counters);
            start = Instant::now();
            let mut pass = Pass::new(&config, &self.store, &lock, &mut announce, true)?;
            let summary = pass.run(None);
            pass.writes().iter().for_each(|write| counters.scheduler_writes.note(write.took, write.failed));
            summary
        });
        let consequence = "Reports are kept, and the collector will try again";
        self.monitor.counters.passes.note(start.elapsed(), result.is_err());
        let summary = self.passes.note(result, consequence, "the scheduler is being tended again");
        self.monitor.vitals().pass_failure.clone_from(&self.passes.0);
        let Some(summary) = summary else {
            self.publish(self.passes.0.as_deref().unwrap_or_default());
            return true;
        };
        let troubled = summary.statuses.iter().filter(|(_, status)| !status.is_fine()).count();
        self.publish(&format!("{}, {troubled} needing attention", counted(summary.statuses.len(), "node")));
        for problem in summary.problems.iter().filter(|problem| !self.problems.contains(problem)) {
            Entry::new(now(), None, EventKind::Differs.with(problem)).log();
        }
        self.problems = summary.problems;
        let mut vitals = self.monitor.vitals();
        (vitals.last_pass, vitals.mistakes, vitals.cluster_changes) =
            (Some(now()), summary.mistakes, summary.cluster_changes);
        summary.statuses.iter().any(|(_, status)| status.is_in_motion())
    }

    fn publish(&self, fleet: &str) {
        let broken = if self.parsing.0.is_some() { "; the changed configuration is refused" } else { "" };
        self.standing.send_replace(format!("{fleet}; {}{broken}", self.config().role()));
    }

    /// Logs what commands did and which nodes fell silent. Says whether a command did anything.
    fn keep_house(&mut self) -> Result<bool> {
        let relayed = self.store.take_unlogged()?;
        relayed.iter().for_each(Entry::log);
        let (now, stale_after) = (now(), self.config().safety.stale_after);
        // Our own absence is not the nodes' silence.
        if now >= self.next_sweep && now > self.started.after(stale_after) {
            self.next_sweep = now.after((stale_after / 20).clamp(Duration::from_secs(1), Duration::from_secs(30)));
            let entries = self.store.atomically(|| {
                let silent = self.store.mark_stale(now.before(stale_after))?;
                let entries = silent.iter().filter(|head| !head.watch.retired).map(|head| {
                    let text = format!("is stale: no report since {}. The scheduler is left alone", head.last_seen);
                    Entry::new(now, Some(&head.watch.name), EventKind::Stale.with(text))
                });
                let entries: Vec<_> = entries.collect();
                self.store.remember(&entries, true).map(|()| entries)
            })?;
            entries.iter().for_each(Entry::log);
        }
        Ok(!relayed.is_empty())
    }

    /// Says whether the file has changed. It comes into force only if it is valid.
    fn reload(&mut self) -> bool {
        let changed = self.read_config();
        self.monitor.vitals().config_failure = self.reading.0.clone().or(self.parsing.0.clone());
        changed
    }

    fn read_config(&mut self) -> bool {
        const KEPT: &str = "The last good configuration stays in force";
        let path = &self.config().path;
        let text = self.reading.note(Config::read(path), KEPT, "the configuration can be read again");
        let Some(text) = text.filter(|text| *text != self.text) else { return false };
        self.text = text;
        self.parsing = Trouble::default();
        let Some(new) = self.parsing.note(Config::parse(&self.text, path), KEPT, "") else { return true };
        let fixed = |config: &Config| {
            let Config { listen, advertise, state_dir, trust_dir, own_certificate, .. } = config.clone();
            (listen, advertise, state_dir, trust_dir, own_certificate)
        };
        if fixed(&new) != fixed(&self.config()) {
            warn!("a change to listen, advertise, a folder or [tls] takes effect at the collector's next start");
        }
        info!("reloaded {}; {}", path.display(), new.role());
        self.config.send_replace(Arc::new(new));
        true
    }
}
