//! All that the lanes need besides the store: the configuration, the clock, the scheduler, two locks and a log.

use std::{
    any::Any,
    collections::HashMap,
    fs::TryLockError,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use crate::{
    collector::{
        Entry,
        config::Config,
        store::{Store, lock_file},
    },
    drift::{Event, EventKind, Time},
    fabric::Dump,
    hardware::NodeName,
    scheduler::{Kind, Outcome, Scheduler, Scope},
    service::Unsuspended,
};

#[derive(Clone, Copy)]
pub struct Lanes<'a> {
    pub env: &'a dyn Environment,
    pub store: &'a Store,
    pub heard: &'a Heard,
}

impl Lanes<'_> {
    pub fn config(&self) -> Result<Arc<Config>> {
        self.store.in_force(self.env.config())
    }

    /// Logs what a backend says that it did.
    pub(super) fn note_outcome(&self, outcome: &Result<Outcome>, kind: Kind) {
        let notes = outcome.iter().flat_map(|outcome| &outcome.notes);
        notes.for_each(|note| self.note(EventKind::Written.with(format!("{kind}: {note}"))));
    }

    pub(super) fn note(&self, event: Event) {
        self.note_about(None, event);
    }

    /// It is no reason to stop if the history cannot take it.
    pub fn note_about(&self, node: Option<&NodeName>, event: Event) {
        let (entry, logs) = ([Entry::new(self.env.now(), node, event)], self.env.logs());
        self.store.atomically(|| self.store.remember(&entry, logs)).ok();
        self.env.announce(&entry[0]);
    }
}

/// The provided methods are the real world. Only the simulation replaces them all.
pub trait Environment {
    /// The file as it is now. [`Lanes::config`] is what counts.
    fn config(&self) -> Arc<Config>;

    /// Is told each entry once it is in the history.
    fn announce(&self, entry: &Entry);

    /// Whether `announce` writes to the collector's log. If not, the collector copies the entries there.
    fn logs(&self) -> bool;

    /// Is told of each order to the scheduler, for any number of nodes, once it has been read back.
    fn note_order(&self, _took: Duration, _failed: bool) {}

    fn now(&self) -> Time {
        crate::collector::now()
    }

    fn read(&self, kind: Kind, config: &Config, scope: Scope) -> Result<Box<dyn Scheduler>> {
        kind.read(&config.schedulers, config.mode, scope)
    }

    fn dump(&self, config: &Config) -> Result<Dump> {
        config.fabric.read(config)
    }

    /// Gives `None` if the lock is not free within `patience`.
    fn lock(&self, store: &Store, lock: Lock, patience: Duration) -> Result<Option<Held>> {
        lock.take(store.dir(), patience)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Held for a whole pass.
    Definition,
    /// Held for one round, during which Ctrl-Z waits.
    Fence,
}

/// A lock, until it is dropped. The kernel releases it if its holder dies.
pub type Held = Box<dyn Any>;

impl Lock {
    pub fn take(self, dir: &Path, patience: Duration) -> Result<Option<Held>> {
        let path = if self == Self::Fence { dir.join("fence.lock") } else { dir.to_owned() };
        let (file, start) = (lock_file(&path)?, Instant::now());
        loop {
            let unsuspended = (self == Self::Fence).then(Unsuspended::begin);
            match file.try_lock() {
                Ok(()) => return Ok(Some(Box::new((file, unsuspended)))),
                Err(TryLockError::Error(error)) => {
                    return Err(error).context(format!("cannot lock {}", path.display()));
                }
                Err(TryLockError::WouldBlock) if start.elapsed() >= patience => return Ok(None),
                Err(TryLockError::WouldBlock) => drop(unsuspended),
            }
            sleep(Duration::from_millis(10));
        }
    }
}

/// How many reports of each node this process has taken in.
#[derive(Default)]
pub struct Heard(Mutex<HashMap<NodeName, u32>>);

impl Heard {
    pub fn note(&self, names: impl IntoIterator<Item = NodeName>) {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for name in names {
            counts.entry(name).and_modify(|count| *count = count.saturating_add(1)).or_insert(1);
        }
    }

    pub(super) fn of(&self, names: &[NodeName]) -> HashMap<NodeName, u32> {
        let counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        names.iter().filter_map(|name| Some((name.clone(), *counts.get(name)?))).collect()
    }
}
