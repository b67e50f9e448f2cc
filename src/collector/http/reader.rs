//! Reads the store for the page and the metrics, without getting in the way of reports.
//!
//! It has its own connection and serves one request at a time, off the threads that serve HTTP. So readers cost one core
//! and one listing's memory at most, however many they are.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::{
    sync::{Mutex, watch},
    task::spawn_blocking,
    time::timeout,
};

use super::{PATIENCE, slots::Slot};
use crate::collector::{config::Config, inventory, monitor::Monitor, now, overview::Overview, store::Store};

const FRESH_FOR: Duration = Duration::from_secs(1);
/// An overview also serves for this many times as long as it took to make.
const DUTY: u32 = 50;
const FRESH_AT_MOST: Duration = Duration::from_secs(30);

pub struct Reader {
    cache: Arc<Mutex<Cache>>,
    config: watch::Receiver<Arc<Config>>,
    monitor: Arc<Monitor>,
}

struct Cache {
    store: Store,
    /// With the end of its use.
    overview: Option<(Overview, Instant)>,
}

impl Reader {
    pub fn new(store: Store, config: watch::Receiver<Arc<Config>>, monitor: Arc<Monitor>) -> Self {
        Self { cache: Arc::new(Mutex::new(Cache { store, overview: None })), config, monitor }
    }

    pub async fn read<T: Send + 'static>(
        &self,
        slot: &Slot,
        work: impl FnOnce(Result<&Overview>, &Store, &Config) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (config, monitor) = (self.config.clone(), self.monitor.clone());
        let read = move |Cache { store, overview }: &mut Cache| {
            let config = config.borrow().clone();
            let current = overview.take().map_or_else(|| list(store, &config, &monitor), Ok);
            work(current.map(|current| &overview.insert(current).0), store, &config)
        };
        self.in_turn(slot, read).await
    }

    /// For work that needs no overview.
    pub async fn read_store<T: Send + 'static>(
        &self,
        slot: &Slot,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.in_turn(slot, |cache| work(&cache.store)).await
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        slot: &Slot,
        work: impl FnOnce(&mut Cache) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // The lock goes with the work, so a client that hangs up does not let a second listing begin.
        let mut cache = timeout(PATIENCE, self.cache.clone().lock_owned()).await.ok().context("too many readers")?;
        // Listing a large fleet takes longer than a connection may be idle in a crowd.
        let _spared = slot.spare();
        let read = move || {
            cache.clear();
            work(&mut cache)
        };
        spawn_blocking(read).await?
    }

    /// Frees an overview that nobody has come for.
    pub fn tidy(&self) {
        self.cache.try_lock().map(|mut cache| cache.clear()).ok();
    }
}

impl Cache {
    fn clear(&mut self) {
        self.overview.take_if(|(_, end)| *end <= Instant::now());
    }
}

fn list(store: &Store, config: &Config, monitor: &Monitor) -> Result<(Overview, Instant)> {
    let (start, time, plan) = (Instant::now(), now(), monitor.vitals().plan.clone());
    let overview = Overview::new(inventory::list_under(config, store, time)?.0, &plan, time);
    Ok((overview, Instant::now() + (start.elapsed() * DUTY).clamp(FRESH_FOR, FRESH_AT_MOST)))
}
