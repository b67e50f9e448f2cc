//! The metrics that count what has happened since the start.

use std::time::Duration;

use anyhow::Result;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, proto::MetricFamily};

const DISK_SECONDS: &[f64] = &[0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 30.0];
const SCHEDULER_SECONDS: &[f64] = &[0.025, 0.1, 0.5, 2.5, 10.0, 30.0, 120.0, 600.0];

pub struct Counters {
    registry: Registry,
    pub acknowledged: IntCounterVec,
    pub refusals: IntCounterVec,
    pub store_writes: Timed,
    pub scheduler_writes: Timed,
    pub passes: Timed,
}

/// Work that takes time and may fail.
pub struct Timed {
    seconds: Histogram,
    errors: IntCounter,
}

impl Counters {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        let labelled = |name, help, label| -> Result<_> {
            let counters = IntCounterVec::new(Opts::new(name, help), &[label])?;
            registry.register(Box::new(counters.clone()))?;
            Ok(counters)
        };
        let timed = |name: &str, what: &str, buckets: &[f64]| -> Result<_> {
            let options = HistogramOpts::new(format!("hwmuster_{name}_duration_seconds"), format!("Time of {what}."));
            let seconds = Histogram::with_opts(options.buckets(buckets.into()))?;
            let errors = IntCounter::new(format!("hwmuster_{name}_errors_total"), format!("Failures of {what}."))?;
            registry.register(Box::new(seconds.clone()))?;
            registry.register(Box::new(errors.clone()))?;
            Ok(Timed { seconds, errors })
        };
        Ok(Self {
            acknowledged: labelled("hwmuster_reports_total", "Reports and heartbeats that were stored.", "kind")?,
            refusals: labelled("hwmuster_refusals_total", "Requests that were refused.", "reason")?,
            store_writes: timed("store_write", "a write of a batch of reports to the store", DISK_SECONDS)?,
            scheduler_writes: timed("scheduler_write", "a write to the scheduler", SCHEDULER_SECONDS)?,
            passes: timed("pass", "a pass over the scheduler", SCHEDULER_SECONDS)?,
            registry,
        })
    }

    pub(super) fn gather(&self) -> Vec<MetricFamily> {
        self.registry.gather()
    }
}

impl Timed {
    pub fn note(&self, took: Duration, failed: bool) {
        self.seconds.observe(took.as_secs_f64());
        self.errors.inc_by(failed.into());
    }
}
