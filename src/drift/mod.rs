//! Judges how a node's hardware changes over time, once for all schedulers. No I/O: the time is an argument.

mod boots;
mod event;
mod fabric;
mod faults;
mod judge;
mod orders;
mod partitions;
mod rename;
mod review;
pub mod siblings;
#[cfg(test)]
mod tests;
mod watch;

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    hardware::{Finding, Hardware, Report},
    health::{Action, Occasion, Ratings},
};
pub use boots::Sender;
pub use event::{Event, EventKind};
pub use faults::{Fault, IN_A_ROW};
pub use watch::{Health, Hold, Service, Watch};

/// Seconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub i64);

impl Time {
    pub fn after(self, duration: Duration) -> Self {
        Self(self.0.saturating_add_unsigned(duration.as_secs()))
    }

    pub fn before(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub_unsigned(duration.as_secs()))
    }
}

impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        /// RFC 3339 ends with the year 9999.
        const LAST: i64 = 253_402_300_799;
        let since_1970 = Duration::from_secs(self.0.clamp(0, LAST).unsigned_abs());
        humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + since_1970).fmt(f)
    }
}

/// The `[safety]` table of the configuration.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Safety {
    /// How long a driver may be absent or slow, a fabric unregistered or a port down, before that is a fault.
    #[serde(with = "humantime_serde")]
    pub grace: Duration,
    #[serde(with = "humantime_serde")]
    pub stale_after: Duration,
    /// A third fault within this time means that the node flaps.
    #[serde(with = "humantime_serde")]
    pub flap_window: Duration,
    /// After this long, a site's check of a repaired node has failed.
    #[serde(with = "humantime_serde")]
    pub repair_check_timeout: Duration,
    pub brake_percent: u8,
    pub brake_minimum: usize,
    /// How many nodes may be fenced for a change at once.
    pub rolling_nodes: std::num::NonZeroUsize,
    /// `init` turns them on, so a configuration without the key is from before there were any.
    pub health_checks: Action,
}

/// How one report is to be taken.
#[derive(Clone)]
pub struct Terms<'a> {
    pub safety: &'a Safety,
    pub ratings: Ratings,
    pub occasion: Occasion,
}

impl<'a> From<&'a Safety> for Terms<'a> {
    fn from(safety: &'a Safety) -> Self {
        Self { safety, ratings: Ratings::new(safety.health_checks), occasion: Occasion::Timer }
    }
}

impl Safety {
    /// How many of so many nodes the brake lets pass.
    pub fn brake_limit(&self, nodes: usize) -> usize {
        (nodes * usize::from(self.brake_percent) / 100).max(self.brake_minimum)
    }
}

impl Default for Safety {
    fn default() -> Self {
        Self {
            grace: Duration::from_secs(5 * 60),
            stale_after: Duration::from_secs(10 * 60),
            flap_window: Duration::from_secs(24 * 3600),
            repair_check_timeout: Duration::from_secs(3600),
            brake_percent: 10,
            brake_minimum: 5,
            rolling_nodes: const { std::num::NonZeroUsize::new(16).unwrap() },
            health_checks: Action::Warn,
        }
    }
}

/// All that the collector knows of a node from its reports and from the administrator's orders.
#[derive(Clone, Debug)]
pub struct Node {
    pub watch: Watch,
    /// Its findings are those that count.
    pub latest: Report,
    /// The findings as the node has sent them, with this boot's earlier events.
    pub sent: Vec<Finding>,
    /// What reports are judged against. Until [`Watch::admitted`], it is the faulty first report.
    pub accepted: Arc<Hardware>,
    /// What was accepted before, newest first, until the scheduler has caught up. A scheduler that matches one of
    /// these holds nothing but our own values, so it can be rewritten without `apply`.
    pub earlier: Vec<Arc<Hardware>>,
}

impl Node {
    /// Whatever the scheduler shows, it may need a fence.
    pub fn is_suspect(&self) -> bool {
        self.watch.is_suspect() || !self.earlier.is_empty()
    }

    fn adopt(&mut self, hardware: Hardware) {
        const KEPT: usize = 3;
        let before = std::mem::replace(&mut self.accepted, Arc::new(hardware));
        if self.watch.admitted && fabric::left_out(&before) != fabric::left_out(&self.accepted) {
            self.earlier.insert(0, before);
            // The oldest is what the scheduler holds, unless a write was cut off; then it is one of the newest.
            if self.earlier.len() > KEPT {
                self.earlier.remove(KEPT - 1);
            }
        }
        self.watch.admitted = true;
    }
}
