//! Runs the definition lane: decides when to make a pass, and between passes logs what commands did and who fell silent.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use tokio::sync::watch;

use super::{
    environment::{ALLOWANCE, Worker},
    trouble::Trouble,
};
use crate::{
    collector::{
        Entry,
        lanes::{Environment, Lock},
        notify::Notice,
        now,
        reconcile::Tenure,
    },
    drift::{Event, EventKind, Time},
    hardware::counted,
};

const TICK: Duration = Duration::from_millis(500);
/// Nodes that report together are written together: a pass waits for this much quiet, but not for ever.
const QUIET: Duration = Duration::from_secs(1);
/// The longest wait for that quiet. Where passes are slow, it grows up to [`LONGEST_REST`].
const GATHERING: Duration = Duration::from_secs(5);
/// Between passes while a change waits or the scheduler is away.
const WATCHFUL: Duration = Duration::from_secs(3);
/// Passes that nothing asked for take this part of the time at most, unless that means a longer rest than below.
const DUTY: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(30);
/// How long a command may hold the lock before that is worth a line.
const LONG_COMMAND: Duration = Duration::from_secs(120);

pub enum Signal {
    Changed,
    Stop,
}

pub struct Reconciler {
    worker: Worker,
    /// For the status line.
    fleet_status: watch::Sender<String>,
    started: Time,
    next_sweep: Time,
    locked_out_since: Option<Instant>,
    /// Those that have been logged, and last.
    problems: HashSet<String>,
    passes: Trouble,
    housekeeping: Trouble,
}

impl Reconciler {
    pub fn new(worker: Worker, fleet_status: watch::Sender<String>) -> Self {
        let (started, (locked_out_since, problems, passes, housekeeping)) = (now(), Default::default());
        Self { worker, fleet_status, started, next_sweep: started, locked_out_since, problems, passes, housekeeping }
    }

    pub fn run(mut self, signals: &Receiver<Signal>) {
        let mut due = Instant::now();
        let (mut first_change, mut last_took, mut last_config) = (None, Duration::ZERO, (self.worker.config(), false));
        loop {
            match signals.recv_timeout(TICK.min(due.saturating_duration_since(Instant::now()))) {
                Ok(Signal::Changed) => {
                    let first = *first_change.get_or_insert_with(Instant::now);
                    due = (Instant::now() + QUIET).min(first + (last_took * DUTY).clamp(GATHERING, LONGEST_REST));
                }
                Ok(Signal::Stop) | Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {}
            }
            self.worker.pulse.begin("housekeeping", ALLOWANCE);
            let kept = self.keep_house();
            let ordered = self.housekeeping.note(kept, "Will try again", "the store works again") == Some(true);
            let (config, refused) = (self.worker.config(), self.is_config_refused());
            let reloaded = !Arc::ptr_eq(&config, &last_config.0) || refused != last_config.1;
            if reloaded || ordered || self.locked_out_since.is_some() || due <= Instant::now() {
                let start = Instant::now();
                let pause = if self.pass() { WATCHFUL } else { Duration::MAX }.min(config.resync_interval);
                // One long pass was a write or a wait. Two in a row mean that reading is slow.
                let cost = start.elapsed().min(std::mem::replace(&mut last_took, start.elapsed()));
                due = Instant::now() + pause.max((cost * DUTY).min(LONGEST_REST));
                (first_change, last_config) = (None, (config, refused));
            }
        }
    }

    fn is_config_refused(&self) -> bool {
        self.worker.shared.monitor.vitals().config_failure.is_some()
    }

    /// Says whether another pass should follow soon.
    fn pass(&mut self) -> bool {
        let (worker, monitor) = (&self.worker, &self.worker.shared.monitor);
        let lock = worker.lock(&worker.store, Lock::Definition, TICK).transpose();
        self.locked_out_since = lock.is_none().then(|| self.locked_out_since.unwrap_or_else(Instant::now));
        let start = Instant::now();
        let result = match (lock, self.locked_out_since) {
            (Some(lock), _) => {
                worker.pulse.begin("a pass over the scheduler", ALLOWANCE);
                let summary = lock.and_then(|lock| worker.lanes().pass_and_plan(&lock));
                monitor.counters.passes.note(start.elapsed(), summary.is_err());
                summary
            }
            (None, Some(since)) if since.elapsed() < LONG_COMMAND => return true,
            (None, _) => {
                Err(anyhow!("definitions wait for a hwmuster command that is slow or suspended; fences do not"))
            }
        };
        let consequence = "Reports are kept, and the collector will try again";
        let summary = self.passes.note(result, consequence, "passes over the scheduler succeed again");
        monitor.vitals().pass_failure.clone_from(&self.passes.0);
        let Some((summary, plan)) = summary else {
            self.publish(self.passes.0.as_deref().unwrap_or_default());
            return true;
        };
        let troubled = summary.statuses.iter().filter(|(_, status)| !status.is_fine()).count();
        self.publish(&format!("{}, {troubled} needing attention", counted(summary.statuses.len(), "node")));
        let [problems, unapproved] = [(summary.problems, false), (summary.unapproved, true)]
            .map(|(lines, awaits_approval)| lines.into_iter().map(move |line| (line, awaits_approval)));
        let known = std::mem::take(&mut self.problems);
        for (problem, awaits_approval) in problems.chain(unapproved) {
            if !self.problems.insert(problem.clone()) || known.contains(&problem) {
                continue;
            }
            let event = Event { awaits_approval, ..EventKind::Differs.with(problem) };
            let entry = Entry::new(now(), None, event);
            entry.log();
            // The log has it, whatever becomes of this.
            Notice::of_entry(&entry).iter().try_for_each(|notice| worker.store.post(notice)).ok();
        }
        let mut vitals = monitor.vitals();
        (vitals.last_pass, vitals.plan) = (Some(now()), Arc::new(plan));
        summary.in_motion
    }

    fn publish(&self, fleet: &str) {
        let broken = if self.is_config_refused() { "; the changed configuration is refused" } else { "" };
        let config = self.worker.lanes().config().unwrap_or_else(|_| self.worker.config());
        self.fleet_status.send_replace(format!("{fleet}; {}{broken}", config.role()));
    }

    /// Logs what commands did and which nodes fell silent. Says whether a command did anything.
    fn keep_house(&mut self) -> Result<bool> {
        let relayed = self.worker.store.take_unlogged()?;
        relayed.iter().for_each(Entry::log);
        let (now, stale_after) = (now(), self.worker.config().safety.stale_after);
        // Our own absence is not the nodes' silence.
        if now >= self.next_sweep && now > self.started.after(stale_after) {
            // Often enough for a rack that falls silent to be one notification.
            self.next_sweep = now.after((stale_after / 20).clamp(Duration::from_secs(1), Duration::from_secs(5)));
            let entries = self.worker.store.atomically(|| {
                let silent = self.worker.store.mark_stale(now.before(stale_after))?;
                let missed = silent.iter().filter(|it| !it.watch.is_retired() && it.ledger.tenure != Tenure::Dropped);
                let entries = missed.map(|head| {
                    let text = format!(
                        "is stale: no report since {}. The scheduler is left alone. Check the node and its agent",
                        head.last_seen
                    );
                    Entry::new(now, Some(&head.watch.name), EventKind::Stale.with(text))
                });
                let entries: Vec<_> = entries.collect();
                entries.iter().flat_map(|entry| &entry.node).try_for_each(|it| self.worker.store.note_silence(it))?;
                self.worker.store.tell_of_silences(now)?;
                self.worker.store.remember(&entries, true).map(|()| entries)
            })?;
            entries.iter().for_each(Entry::log);
        }
        Ok(!relayed.is_empty())
    }
}
