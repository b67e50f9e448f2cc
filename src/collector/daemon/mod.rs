//! The running collector: an HTTPS server, a thread that stores reports, one that tends the scheduler, and one that
//! keeps the certificate and the status line current.

mod steward;
mod tender;
mod writer;

use std::{
    fs::{File, TryLockError},
    path::Path,
    sync::{Arc, mpsc::sync_channel},
};

use anyhow::{Context, Result, bail};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
    task::spawn_blocking,
};
use tracing::{error, info};

use super::{config::Config, http, monitor::Monitor, store::Store, tokens::Tokens, trust, usage::Usage};
use crate::service;
use steward::Steward;
use tender::{Signal, Tender};

/// Submissions that may wait for the disk. Beyond that, agents are told to come back.
const QUEUE: usize = 1024;

pub async fn run(config_path: &Path) -> Result<()> {
    let text = Config::read(config_path)?;
    let config = Arc::new(Config::parse(&text, config_path)?);
    let (for_writer, for_tender) = (Store::open(&config)?, Store::open(&config)?);
    let _only_one = claim(&config)?;
    let (intake, jobs) = mpsc::channel(QUEUE);
    let (reconfigure, configured) = watch::channel(config.clone());
    let (monitor, reader) = (Arc::new(Monitor::new()?), http::Reader::new(Store::open(&config)?, configured.clone()));
    let shared =
        Arc::new(http::Shared::new(Tokens::open(&config)?, Usage::read(&config), intake, reader, monitor.clone()));
    let identity = trust::identity_or_renew(&config)?;
    let listener = http::bind(config.listen)?;
    let (stop, mut hangup) = (service::stop_signal()?, signal(SignalKind::hangup())?);
    info!("listening on {}; {}", config.listen, config.role());

    let pulses = monitor.pulses.clone();
    let [tending, writing, stewarding] = pulses.clone();
    let (wake, woken) = sync_channel(1);
    let (announce, standing) = watch::channel(config.role());
    let (steward, tls) = Steward::new(config, identity, shared.clone(), standing);
    let (dismiss, dismissed) = sync_channel(1);
    let tender = Tender::new(for_tender, text, reconfigure, announce, tending, monitor.clone());
    let mut tender = spawn_blocking(move || tender.run(&woken));
    let mut steward = spawn_blocking(move || steward.run(&dismissed, &stewarding));
    let signals = wake.clone();
    let writer = spawn_blocking(move || writer::run(&for_writer, jobs, &configured, &wake, &writing, &monitor));
    // The files are watched anyway, so all that the customary signal adds is a pass.
    let hangups = async {
        while hangup.recv().await.is_some() {
            signals.try_send(Signal::Changed).ok();
        }
    };
    service::ready();
    tokio::select! {
        never = http::serve(listener, tls, shared) => match never {},
        never = service::watchdog(&pulses) => match never {},
        () = hangups => {}
        _ = writer => bail!("the thread that stores reports has ended"),
        _ = &mut tender => bail!("the thread that tends the scheduler has ended"),
        _ = &mut steward => bail!("the thread that watches the certificate has ended"),
        () = stop => info!("stopping"),
    }
    dismiss.send(())?;
    steward.await?;
    // A pass that has begun ends first, so that an orderly stop leaves no half-made change.
    spawn_blocking(move || signals.send(Signal::Stop)).await??;
    Ok(tender.await?)
}

fn claim(config: &Config) -> Result<File> {
    let path = config.state_dir.join("collector.lock");
    let file = File::open(&path).or_else(|_| File::create(&path));
    let file = file.with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!("another collector is running on the store in {}", config.state_dir.display())
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
    }
}

/// Logs a failure once for as long as it stays the same, and its end.
#[derive(Default)]
struct Trouble(Option<String>);

impl Trouble {
    fn note<T>(&mut self, result: Result<T>, consequence: &str, recovery: &str) -> Option<T> {
        let cause = result.as_ref().err().map(|error| crate::hardware::Text::from(format!("{error:#}")).to_string());
        match &cause {
            _ if cause == self.0 => {}
            Some(cause) => error!("{}. {consequence}", cause.trim_end_matches('.')),
            None => info!("{recovery}"),
        }
        self.0 = cause;
        result.ok()
    }
}
