//! The daemon on each node: probe, push, wait. It needs no root and listens on nothing.

mod client;
mod pace;
mod tls;

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};
use tracing::{info, warn};

use crate::{
    affinity,
    hardware::{Finding, Report, Severity, Text},
    health::{Occasion, trends::Trends},
    policy::Policy,
    probe::{
        self, Prober, Purpose, Survey,
        snapshot::{self, Stamp},
    },
    protocol::Credential,
    service::{self, Pulse},
};
pub use client::{Client, Route};
use client::{Delivery, Refused};
use pace::Round;

const CREDENTIAL_LIMIT: u64 = 256 * 1024;
/// For this long after the agent's start, a driver that is not up is taken to be starting.
const BOOT_TIME: Duration = Duration::from_secs(10 * 60);
const GATE_INTERVAL: Duration = Duration::from_secs(1);
/// What a round may take on top of its two probes' deadlines, before the watchdog is told.
const ROUND_SLACK: Duration = Duration::from_secs(5 * 60);

pub struct Options {
    pub credential: PathBuf,
    pub route: Route,
    /// Instead of the kernel's.
    pub boot_id: Option<Text>,
    pub probe: probe::Options,
    /// Between probes.
    pub interval: Duration,
}

pub struct Agent {
    prober: Arc<Mutex<Prober>>,
    client: Client,
    credential: PathBuf,
    interval: Duration,
    allowance: Duration,
    started: Instant,
    round: Round,
    trends: Trends,
    /// What the log has been told, so that it is told once.
    findings: Vec<Finding>,
    trouble: Option<String>,
    cannot_leave_report: bool,
}

pub fn read_credential(path: &Path) -> Result<Credential> {
    let file = File::open(path).and_then(|file| std::io::read_to_string(file.take(CREDENTIAL_LIMIT)));
    let text = file.with_context(|| format!("cannot read the credential {}", path.display()))?;
    text.parse()
        .with_context(|| format!("{} is not a credential from `hwmuster token create HOSTLIST`", path.display()))
}

impl Agent {
    pub fn new(options: Options) -> Result<Self> {
        let kernels = || std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(Text::from);
        let client =
            Client::new(read_credential(&options.credential)?, options.route, options.boot_id.or_else(kernels))?;
        let allowance = options.probe.timeout * 2 + ROUND_SLACK;
        let prober = Arc::new(Mutex::new(Prober::new(options.probe).with_purpose(Purpose::Monitoring)));
        Ok(Self {
            prober,
            client,
            credential: options.credential,
            interval: options.interval,
            allowance,
            started: Instant::now(),
            round: Round::default(),
            trends: Trends::default(),
            findings: Vec::new(),
            trouble: None,
            cannot_leave_report: false,
        })
    }

    /// Fails unless the report was acknowledged.
    pub async fn once(mut self) -> Result<()> {
        self.report().await.map(drop)
    }

    /// Reports until the scheduler matches this boot's hardware or the node is fenced.
    pub async fn until_synced(mut self, limit: Duration) -> Result<()> {
        let synced = async {
            while !self.try_report().await.is_some_and(|delivery| delivery.receipt.synced) {
                sleep(pace::pause(GATE_INTERVAL, self.round, fastrand::f64())).await;
            }
        };
        if timeout(limit, synced).await.is_err() {
            let cause = self.trouble.as_deref().unwrap_or("`hwmuster nodes` on the collector's host says why");
            bail!("the scheduler does not match this node after {}: {cause}", humantime::format_duration(limit));
        }
        info!("the scheduler matches this node, or has it fenced");
        Ok(())
    }

    /// Reports until it is told to stop. SIGUSR1 cuts a pause short.
    pub async fn run(mut self) -> Result<()> {
        let interval = self.interval;
        let stop = service::stop_signal()?;
        let mut asked = signal(SignalKind::user_defined1())?;
        info!("reporting to {} every {}", self.client.address, humantime::format_duration(interval));
        // Ready does not wait for the collector: a node must boot without it.
        service::status("probing");
        service::ready();
        let pulse = Pulse::default();
        let work = async {
            loop {
                pulse.begin("the probe", self.allowance);
                self.renew_credential();
                self.try_report().await;
                pulse.rest();
                let _ = timeout(pace::pause(interval, self.round, fastrand::f64()), asked.recv()).await;
            }
        };
        tokio::select! {
            () = work => {}
            never = service::watchdog(std::slice::from_ref(&pulse)) => match never {},
            () = stop => info!("stopping"),
        }
        Ok(())
    }

    /// Takes up a replaced credential. One that is half written, or came through a pipe, leaves the old one in use.
    fn renew_credential(&mut self) {
        let found = self.credential.is_file().then(|| read_credential(&self.credential).ok()).flatten();
        if found.is_some_and(|credential| self.client.renew(credential).unwrap_or(false)) {
            info!("took up a new credential; reporting to {}", self.client.address);
        }
    }

    /// One round whose failure is logged, once for as long as the cause stays the same.
    async fn try_report(&mut self) -> Option<Delivery> {
        let result = self.report().await;
        let error = result.as_ref().err();
        self.round.retry_after = error.and_then(|error| error.downcast_ref::<Refused>()?.retry_after);
        self.round.failures = error.map_or(0, |_| self.round.failures.saturating_add(1));
        let trouble = error.map(|error| format!("{error:#}"));
        match &trouble {
            _ if trouble == self.trouble => {}
            Some(trouble) => warn!("{trouble}; will try again"),
            None => info!("reporting works again"),
        }
        if let Some(trouble) = &trouble {
            service::status(trouble);
        }
        self.trouble = trouble;
        result.ok()
    }

    async fn report(&mut self) -> Result<Delivery> {
        let report = self.probe().await?;
        let (node, summary) = (report.node.clone(), report.hardware.summary());
        for finding in report.findings.iter().filter(|f| f.severity > Severity::Info && !self.findings.contains(f)) {
            warn!(%node, kind = "finding", code = %finding.code, "{node}: {finding}");
        }
        self.findings.clone_from(&report.findings);
        let faults = report.faults().map(|fault| format!("; fault: {}", fault.code)).unique().join("");
        let delivery = self.client.push(report, Occasion::Timer).await?;
        let time = humantime::format_rfc3339_seconds(SystemTime::now());
        service::status(&format!("{node}: {summary}{faults}; acknowledged by {} at {time}", self.client.address));
        if delivery.in_full {
            info!(%node, kind = "reported", "{node}: the collector has the report: {summary}");
        }
        Ok(delivery)
    }

    async fn probe(&mut self) -> Result<Report> {
        let (prober, start) = (self.prober.clone(), Instant::now());
        let stamp = Stamp::now();
        let probed =
            tokio::task::spawn_blocking(move || prober.lock().unwrap_or_else(PoisonError::into_inner).survey());
        let mut survey = probed.await??;
        let mut report = survey.report.clone();
        report.findings.extend(self.trends.follow(std::mem::take(&mut survey.counters), &report.hardware, start));
        self.leave_for_jobs(survey, stamp);
        // Waiting for a hung driver costs nothing, and its node must keep reporting at the interval.
        let hung = report.faults().any(|fault| fault.code.as_str() == Finding::NVML_TIMEOUT);
        self.round.probe_took = if hung { Duration::ZERO } else { start.elapsed() };
        self.round.driver_starting = self.started.elapsed() < BOOT_TIME
            && report.faults().any(|fault| fault.code.as_str() == Finding::DRIVER_NOT_READY);
        affinity::preview(&mut report, &Policy::default());
        Ok(report)
    }

    fn leave_for_jobs(&mut self, survey: Survey, stamp: Stamp) {
        let result = snapshot::leave_for_jobs(survey, stamp, pace::longest_pause(self.interval) + self.allowance);
        if let Some(error) = result.as_ref().err().filter(|_| !self.cannot_leave_report) {
            warn!("{error:#}; jobs will measure the node themselves");
        }
        self.cannot_leave_report = result.is_err();
    }
}
