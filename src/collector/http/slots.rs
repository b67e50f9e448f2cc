//! Bounds the open connections without letting idle ones keep others out.
//!
//! No address has a quota, since a whole cluster may share one. When all slots are taken, a newcomer gets that of the
//! oldest connection from the address that has the most. One whose request is being worked on is spared.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

/// Each holds some 60 KiB while its report is on the way. The rest of a crowd waits in the kernel.
const MOST: u64 = 1024;
/// Descriptors left to the store, the scheduler's commands and the runtime.
const RESERVE: u64 = 128;
/// Every connection has this long, so that a crowd of honest ones queues instead of pushing each other out.
const GRACE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(20);

pub struct Slots {
    pub capacity: usize,
    free: Arc<Semaphore>,
    idle: Mutex<Idle>,
}

/// The connections that may be closed, by address and age.
#[derive(Default)]
struct Idle(HashMap<IpAddr, BTreeMap<(Instant, u64), Arc<Notify>>>);

/// One connection's place, until this is dropped.
pub struct Slot {
    pub peer: IpAddr,
    key: (Instant, u64),
    evicted: Arc<Notify>,
    slots: Arc<Slots>,
    _permit: OwnedSemaphorePermit,
}

/// Spares a connection until this is dropped.
pub struct Spared<'a>(&'a Slot);

impl Slots {
    /// Raises this process's limit of open files as far as needed and allowed, and stays within it.
    pub fn new() -> Arc<Self> {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let wanted = (MOST + RESERVE).min(maximum.unwrap_or(u64::MAX));
        let mut files = current.unwrap_or(u64::MAX);
        if files < wanted && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok() {
            files = wanted;
        }
        let capacity = (files - RESERVE.min(files / 2)).min(MOST) as usize;
        Arc::new(Self { capacity, free: Arc::new(Semaphore::new(capacity)), idle: Mutex::default() })
    }

    pub fn taken(&self) -> usize {
        self.capacity - self.free.available_permits()
    }

    /// Waits for a place, and tells `closing` of each address that loses one for it.
    pub async fn admit(self: &Arc<Self>, peer: IpAddr, closing: impl Fn(IpAddr)) -> Slot {
        let permit = loop {
            if self.free.available_permits() == 0
                && let Some(address) = self.idle().evict(Instant::now())
            {
                closing(address);
            }
            if let Ok(Ok(permit)) = timeout(RETRY, self.free.clone().acquire_owned()).await {
                break permit;
            }
        };
        let key = (Instant::now(), fastrand::u64(..));
        let slot = Slot { peer, key, evicted: Arc::default(), slots: self.clone(), _permit: permit };
        slot.expose();
        slot
    }

    fn idle(&self) -> MutexGuard<'_, Idle> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Idle {
    fn evict(&mut self, now: Instant) -> Option<IpAddr> {
        let oldest = self.0.iter().filter_map(|(&peer, open)| Some((peer, open.len(), *open.keys().next()?)));
        let (peer, _, key) = oldest.max_by_key(|&(_, count, key)| (count, std::cmp::Reverse(key)))?;
        (now >= key.0 + GRACE).then(|| self.remove(peer, key))??.notify_one();
        Some(peer)
    }

    fn remove(&mut self, peer: IpAddr, key: (Instant, u64)) -> Option<Arc<Notify>> {
        let open = self.0.get_mut(&peer)?;
        let removed = open.remove(&key);
        if open.is_empty() {
            self.0.remove(&peer);
        }
        removed
    }
}

impl Slot {
    /// Completes when the place is needed for somebody else.
    pub async fn evicted(&self) {
        self.evicted.notified().await;
    }

    pub fn spare(&self) -> Spared<'_> {
        self.slots.idle().remove(self.peer, self.key);
        Spared(self)
    }

    fn expose(&self) {
        self.slots.idle().0.entry(self.peer).or_default().insert(self.key, self.evicted.clone());
    }
}

impl Drop for Spared<'_> {
    fn drop(&mut self) {
        self.0.expose();
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.idle().remove(self.peer, self.key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_with_most_connections_loses_its_oldest_once_that_has_had_its_time() {
        let (node, crowd, start) = (IpAddr::from([10, 0, 0, 1]), IpAddr::from([10, 0, 0, 2]), Instant::now());
        let mut idle = Idle::default();
        for (number, peer) in (0..).zip([node, crowd, crowd, crowd]) {
            idle.0.entry(peer).or_default().insert((start, number), Arc::default());
        }
        assert_eq!(idle.evict(start), None);
        assert_eq!(idle.evict(start + GRACE), Some(crowd));
        assert_eq!(idle.0[&crowd].keys().map(|key| key.1).collect::<Vec<_>>(), [2, 3]);
        assert_eq!([(); 4].map(|()| idle.evict(start + GRACE)), [Some(crowd), Some(node), Some(crowd), None]);
    }
}
