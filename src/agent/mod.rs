//! The daemon on each node: probe, push, and wait for the timer or an event. It needs no root and listens on no port.

mod client;
mod events;
mod pace;
mod probes;
mod schedule;
mod tls;
mod uevent;

use std::{
    fs::File,
    future::pending,
    io::Read,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{sleep_until, timeout},
};
use tracing::{info, warn};

use crate::{
    affinity,
    hardware::{Finding, Report, Severity, Text},
    health::{Check, Occasion, trends::Trends},
    policy::Policy,
    probe::{
        self, Survey,
        snapshot::{self, Stamp},
    },
    protocol::Credential,
    service::{self, Pulse},
};
pub use client::{Client, Route};
use client::{Delivery, Refused};
use events::Events;
use probes::{Probed, Probes};
use schedule::{Schedule, Step};

const CREDENTIAL_LIMIT: u64 = 256 * 1024;
/// For this long after the agent's start, a driver that is not up is taken to be starting.
const BOOT_TIME: Duration = Duration::from_secs(10 * 60);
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
    probes: Probes,
    events: Events,
    schedule: Schedule,
    client: Client,
    credential: PathBuf,
    interval: Duration,
    allowance: Duration,
    pulse: Pulse,
    /// SIGUSR1, which only the daemon takes.
    asked: Option<Signal>,
    started: Instant,
    trends: Trends,
    /// What the last probe found, without Xids.
    measured: Option<Report>,
    /// The latest fatal Xid that the collector has acknowledged.
    delivered_fault: Option<u64>,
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
    /// Call this within the runtime.
    pub fn new(options: Options) -> Result<Self> {
        let (boot_id, started) = (options.boot_id.or_else(probe::events::boot_id), Instant::now());
        Ok(Self {
            client: Client::new(read_credential(&options.credential)?, options.route, boot_id.clone())?,
            events: Events::open(&options.probe, boot_id)?,
            allowance: options.probe.timeout * 2 + ROUND_SLACK,
            probes: Probes::new(options.probe),
            schedule: Schedule::new(options.interval, started),
            credential: options.credential,
            interval: options.interval,
            pulse: Pulse::default(),
            asked: None,
            started,
            trends: Trends::default(),
            measured: None,
            delivered_fault: None,
            findings: Vec::new(),
            trouble: None,
            cannot_leave_report: false,
        })
    }

    /// Fails unless the report was acknowledged.
    pub async fn once(mut self) -> Result<()> {
        self.probes.start();
        let probed = self.probes.finished().await?;
        let report = self.take_in(probed);
        self.send(report, Occasion::Timer).await.map(drop)
    }

    /// Reports until the scheduler matches this boot's hardware or the node is fenced.
    pub async fn until_synced(mut self, limit: Duration) -> Result<()> {
        self.schedule = Schedule::for_gate(limit, Instant::now());
        let synced = async { while !self.advance().await.is_some_and(|delivery| delivery.receipt.synced) {} };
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
        self.asked = Some(signal(SignalKind::user_defined1())?);
        info!("reporting to {} every {}", self.client.address, humantime::format_duration(interval));
        // Ready does not wait for the collector: a node must boot without it.
        service::status("probing");
        service::ready();
        let pulse = self.pulse.clone();
        let work = async {
            loop {
                self.advance().await;
            }
        };
        tokio::select! {
            () = work => {}
            never = service::watchdog(std::slice::from_ref(&pulse)) => match never {},
            () = stop => info!("stopping"),
        }
        Ok(())
    }

    /// Waits for the next thing to happen, and acts on it.
    async fn advance(&mut self) -> Option<Delivery> {
        if self.events.take_call_for_probe() {
            self.schedule.wake();
        }
        let has_unsent_fault = self.events.latest_fault() > self.delivered_fault;
        let next = self.schedule.next(has_unsent_fault, self.measured.is_some(), Instant::now());
        let due = async {
            let Some((time, step)) = next else { return pending().await };
            // Even a sleep of no length takes a millisecond, and a storm would cancel it each time.
            if time > Instant::now() {
                sleep_until(time.into()).await;
            }
            step
        };
        // A signal that comes during a probe waits, so that its sender gets a fresh one.
        let asked = self.asked.as_mut().filter(|_| !self.probes.is_running());
        tokio::select! {
            probed = self.probes.finished() => return self.after_probe(probed).await,
            step = due => match step {
                Step::Probe => self.start_probe(),
                Step::Resend => return self.resend().await,
            },
            () = self.events.wait(self.measured.as_ref().map(|report| &report.hardware)) => {}
            Some(()) = async { asked?.recv().await } => self.schedule.ring(Instant::now()),
        }
        None
    }

    fn start_probe(&mut self) {
        self.pulse.begin("the probe", self.allowance);
        self.renew_credential();
        self.schedule.start_probe(Instant::now());
        self.probes.start();
    }

    async fn after_probe(&mut self, probed: Result<Probed>) -> Option<Delivery> {
        let occasion = self.schedule.end_probe(Instant::now());
        let delivery = match probed.map(|probed| self.take_in(probed)) {
            // A collector from before `Occasion` would count it toward a recovery.
            Ok(report) if occasion == Occasion::Event && self.client.has_delivered(&report) => None,
            report => self.try_send(report, Step::Probe, occasion).await,
        };
        self.pulse.rest();
        delivery
    }

    /// Reports without waiting for NVML, which may hang.
    async fn resend(&mut self) -> Option<Delivery> {
        let occasion = self.schedule.start_resend(Instant::now());
        let measured = match self.measured.clone() {
            Some(measured) => Ok(measured),
            None => self.probes.without_nvml().await,
        };
        let report = measured.map(|measured| self.complete(measured));
        self.try_send(report, Step::Resend, occasion).await
    }

    /// Gives the report to send.
    fn take_in(&mut self, Probed { mut survey, stamp, start, took }: Probed) -> Report {
        let mut report = survey.report.clone();
        report.findings.extend(self.trends.follow(std::mem::take(&mut survey.counters), &report.hardware, start));
        self.leave_for_jobs(survey, stamp);
        let has_fault = |code| report.faults().any(|fault| fault.code.as_str() == code);
        let round = &mut self.schedule.round;
        // Waiting for a hung driver costs nothing, and its node must keep reporting at the interval.
        round.probe_took = if has_fault(Finding::NVML_TIMEOUT) { Duration::ZERO } else { took };
        round.driver_starting = self.started.elapsed() < BOOT_TIME
            && (has_fault(Finding::DRIVER_NOT_READY)
                || report.findings.iter().any(|finding| Check::may_pass(finding.code.as_str())));
        self.complete(report)
    }

    /// Every report passes through here just before it is sent, so that it lacks no Xid.
    fn complete(&mut self, mut report: Report) -> Report {
        self.measured = Some(report.clone());
        affinity::preview(&mut report, &Policy::default());
        report.findings.extend(self.events.findings(&report.hardware.gpus));
        report
    }

    /// Takes up a replaced credential. One that is half written, or came through a pipe, leaves the old one in use.
    fn renew_credential(&mut self) {
        let found = self.credential.is_file().then(|| read_credential(&self.credential).ok()).flatten();
        if found.is_some_and(|credential| self.client.renew(credential).unwrap_or(false)) {
            info!("took up a new credential; reporting to {}", self.client.address);
        }
    }

    /// A failure is logged, once for as long as the cause stays the same.
    async fn try_send(&mut self, report: Result<Report>, step: Step, occasion: Occasion) -> Option<Delivery> {
        let result = async { self.send(report?, occasion).await }.await;
        let (error, round) = (result.as_ref().err(), &mut self.schedule.round);
        round.retry_after = error.and_then(|error| error.downcast_ref::<Refused>()?.retry_after);
        round.failures = error.map_or(0, |_| round.failures.saturating_add(1));
        self.schedule.sent(step, occasion, Instant::now(), fastrand::f64());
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

    async fn send(&mut self, report: Report, occasion: Occasion) -> Result<Delivery> {
        let (node, summary) = (report.node.clone(), report.hardware.summary());
        // An Xid that repeats differs only in its sequence number.
        let is_new =
            |it: &Finding| !self.findings.iter().any(|old| (&old.code, &old.message) == (&it.code, &it.message));
        for finding in report.findings.iter().filter(|it| it.severity > Severity::Info && is_new(it)) {
            warn!(%node, kind = "finding", code = %finding.code, "{node}: {finding}");
        }
        self.findings.clone_from(&report.findings);
        let faults = report.faults().map(|fault| format!("; fault: {}", fault.code)).unique().join("");
        let delivery = self.client.push(report, occasion).await?;
        self.delivered_fault = self.events.latest_fault();
        self.events.release(delivery.receipt.released_event);
        let time = humantime::format_rfc3339_seconds(SystemTime::now());
        service::status(&format!("{node}: {summary}{faults}; acknowledged by {} at {time}", self.client.address));
        if delivery.in_full {
            info!(%node, kind = "reported", "{node}: the collector has the report: {summary}");
        }
        Ok(delivery)
    }

    fn leave_for_jobs(&mut self, survey: Survey, stamp: Stamp) {
        let result = snapshot::leave_for_jobs(survey, stamp, pace::longest_pause(self.interval) + self.allowance);
        if let Some(error) = result.as_ref().err().filter(|_| !self.cannot_leave_report) {
            warn!("{error:#}; jobs will measure the node themselves");
        }
        self.cannot_leave_report = result.is_err();
    }
}
