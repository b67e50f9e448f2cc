//! Runs one probe at a time, beside the agent's loop.

use std::{
    future::pending,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::task::{JoinHandle, spawn_blocking};

use super::schedule::FIRST_PROBE_PATIENCE;
use crate::{
    hardware::Report,
    probe::{Options, Prober, Purpose, Survey, snapshot::Stamp},
};

pub struct Probes {
    whole: Arc<Mutex<Prober>>,
    without_nvml: Arc<Mutex<Prober>>,
    running: Option<JoinHandle<Result<Probed>>>,
}

pub struct Probed {
    pub survey: Survey,
    /// From before the probe.
    pub stamp: Stamp,
    pub start: Instant,
    pub took: Duration,
}

impl Probes {
    pub fn new(options: Options) -> Self {
        let without_nvml = Prober::without_nvml(Options { timeout: FIRST_PROBE_PATIENCE, ..options.clone() });
        let whole = Prober::new(options).with_purpose(Purpose::Monitoring);
        let [whole, without_nvml] = [whole, without_nvml].map(|prober| Arc::new(Mutex::new(prober)));
        Self { whole, without_nvml, running: None }
    }

    pub fn start(&mut self) {
        self.running = Some(spawn(self.whole.clone()));
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Waits for ever if none is running. The probe goes on if this is cancelled.
    pub async fn finished(&mut self) -> Result<Probed> {
        let Some(running) = &mut self.running else { return pending().await };
        let probed = running.await;
        self.running = None;
        probed?
    }

    /// The report that the first probe will give if NVML never answers it.
    pub async fn without_nvml(&self) -> Result<Report> {
        Ok(spawn(self.without_nvml.clone()).await??.survey.report)
    }
}

fn spawn(prober: Arc<Mutex<Prober>>) -> JoinHandle<Result<Probed>> {
    spawn_blocking(move || {
        let (stamp, start) = (Stamp::now(), Instant::now());
        let survey = prober.lock().unwrap_or_else(PoisonError::into_inner).survey()?;
        Ok(Probed { survey, stamp, start, took: start.elapsed() })
    })
}
