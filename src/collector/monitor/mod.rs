//! What the collector's threads say about themselves, for the health route, the metrics and the page.

mod counters;
mod gauges;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use prometheus::TextEncoder;

use super::{config::Config, expiry::Validity, notify::Channel, now, overview::Overview, reconcile::FleetPlan};
use crate::{drift::Time, service::Pulse};
pub use counters::Counters;

pub struct Monitor {
    pub counters: Counters,
    /// One for each thread.
    pub pulses: [Pulse; 4],
    started: Time,
    vitals: Mutex<Vitals>,
}

/// Each failure is there for as long as it lasts.
#[derive(Clone, Default)]
pub struct Vitals {
    pub store_failure: Option<String>,
    pub tokens_failure: Option<String>,
    pub pass_failure: Option<String>,
    pub config_failure: Option<String>,
    /// By channel.
    pub notify_failures: [Option<String>; Channel::ALL.len()],
    pub certificates: Vec<Validity>,
    /// When a pass last went through.
    pub last_pass: Option<Time>,
    /// As of that pass.
    pub plan: Arc<FleetPlan>,
}

impl Monitor {
    pub fn new() -> Result<Self> {
        Ok(Self { counters: Counters::new()?, pulses: Default::default(), started: now(), vitals: Mutex::default() })
    }

    pub fn vitals(&self) -> MutexGuard<'_, Vitals> {
        self.vitals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Why the collector cannot do its work. Anybody may ask, so the words are fixed.
    pub fn illness(&self) -> Option<String> {
        let vitals = self.vitals();
        let failures = [(&vitals.store_failure, "store reports"), (&vitals.tokens_failure, "read its tokens")];
        let failure = failures.iter().find(|(failure, _)| failure.is_some());
        let stuck = || self.pulses.iter().find_map(Pulse::stuck).map(|task| format!("{task} hangs"));
        failure.map(|(_, what)| format!("the collector cannot {what}")).or_else(stuck)
    }

    /// In Prometheus's text format. Without an overview the fleet's series are left out, since unknown is not zero.
    pub fn metrics(&self, overview: Option<&Overview>, config: &Config) -> Result<String> {
        let mut families = gauges::gather(self, overview, config)?;
        families.extend(self.counters.gather());
        Ok(TextEncoder::new().encode_to_string(&families)?)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_stuck_thread_is_an_illness_and_a_scheduler_that_is_away_is_none() {
        let monitor = Monitor::new().unwrap();
        monitor.vitals().pass_failure = Some("cannot read Slurm".into());
        monitor.pulses[0].begin("housekeeping", Duration::from_secs(3600));
        assert_eq!(monitor.illness(), None);
        monitor.pulses[1].begin("storing reports", Duration::ZERO);
        assert_eq!(monitor.illness().unwrap(), "storing reports hangs");
    }
}
