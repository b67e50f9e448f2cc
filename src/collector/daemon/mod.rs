//! The running collector: an HTTPS server, a thread that stores reports, one for each lane, one that keeps the
//! certificate and the status line current, and those that wait for the site's commands, its webhook and its dumps.

mod environment;
mod fencer;
mod housekeeper;
mod inspector;
mod notifier;
mod reconciler;
mod surveyor;
mod trouble;
mod witness;
mod writer;

use std::{
    path::Path,
    sync::{Arc, mpsc::sync_channel},
};

use anyhow::{Result, bail};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
    task::{JoinSet, spawn_blocking},
};
use tracing::info;

use super::{
    config::Config, http, lanes, monitor::Monitor, notify::Channel, store::Store, tokens::Tokens, trust, usage::Usage,
};
use crate::service;
use environment::{Shared, Worker};
use housekeeper::Housekeeper;
use reconciler::{Reconciler, Signal};

/// Submissions that may wait for the disk. Beyond that, agents are told to come back.
const QUEUE: usize = 1024;

pub async fn run(config_path: &Path) -> Result<()> {
    let text = Config::read(config_path)?;
    let config = Arc::new(Config::parse(&text, config_path)?);
    let (for_writer, for_definitions) = (Store::open(&config)?, Store::open(&config)?);
    let for_fences = Store::open(&config)?.impatient(lanes::PATIENCE)?;
    let _only_one = Store::claim(&config.state_dir)?;
    let (intake, jobs) = mpsc::channel(QUEUE);
    let (reconfigure, configured) = watch::channel(config.clone());
    let monitor = Arc::new(Monitor::new()?);
    let reader = http::Reader::new(Store::open(&config)?, configured, monitor.clone());
    let shared =
        Arc::new(http::Shared::new(Tokens::open(&config)?, Usage::read(&config), intake, reader, monitor.clone()));
    let identity = trust::identity_or_renew(&config)?;
    let listener = http::bind(config.listen)?;
    let (stop, mut hangup) = (service::stop_signal()?, signal(SignalKind::hangup())?);
    let role = for_fences.in_force(config.clone())?.role();
    info!("listening on {}; {role}", config.listen);

    let pulses = monitor.pulses.clone();
    let [writing, fencing, defining, housekeeping] = pulses.clone();
    let common = Arc::new(Shared::new(text, reconfigure, monitor));
    let worker = |store, pulse| Worker { shared: common.clone(), store, pulse };
    let [writing, fencing, defining] =
        [worker(for_writer, writing), worker(for_fences, fencing), worker(for_definitions, defining)];
    let ((wake_fencer, fencer_woken), (signals, woken)) = (sync_channel(1), sync_channel(1));
    // The watchdog does not follow these: whatever they wait for, nothing else does.
    let (mut aides, aide) = (JoinSet::new(), || Store::open(&config).map(|store| worker(store, Default::default())));
    let (witness, gatherer, inspector) = (aide()?, aide()?, aide()?);
    aides.spawn_blocking(move || witness::run(&witness));
    aides.spawn_blocking(move || notifier::gather(&gatherer));
    let (surveyor, after_dumps) = (aide()?, signals.clone());
    aides.spawn_blocking(move || surveyor::run(&surveyor, &after_dumps));
    for channel in Channel::ALL {
        let courier = aide()?;
        aides.spawn_blocking(move || notifier::deliver(&courier, channel));
    }
    let ((end_checks, checks_ended), after_checks) = (sync_channel(1), wake_fencer.clone());
    let mut inspector = spawn_blocking(move || inspector::run(&inspector, &checks_ended, &after_checks));
    let (announce, fleet_status) = watch::channel(role);
    let (housekeeper, tls) = Housekeeper::new(config, identity, shared.clone(), fleet_status);
    let (dismiss, dismissed) = sync_channel(1);
    let (after_fences, after_reports, stop_fencer) = (signals.clone(), signals.clone(), wake_fencer.clone());
    let mut fencer = spawn_blocking(move || fencer::run(&fencing, &fencer_woken, &after_fences));
    let mut reconciler = spawn_blocking(move || Reconciler::new(defining, announce).run(&woken));
    let mut housekeeper = spawn_blocking(move || housekeeper.run(&dismissed, &housekeeping));
    let writer = spawn_blocking(move || writer::run(&writing, jobs, &wake_fencer, &after_reports));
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
        _ = &mut fencer => bail!("the thread that fences nodes has ended"),
        _ = &mut reconciler => bail!("the thread that defines nodes has ended"),
        _ = &mut housekeeper => bail!("the thread that watches the certificate has ended"),
        _ = &mut inspector => bail!("the thread that checks repaired nodes has ended"),
        _ = aides.join_next() => bail!("a thread that notifies or reads the fabric has ended"),
        () = stop => info!("stopping"),
    }
    dismiss.send(())?;
    end_checks.send(())?;
    housekeeper.await?;
    inspector.await?;
    // A pass that has begun ends first, so that an orderly stop leaves no half-made change.
    spawn_blocking(move || signals.send(Signal::Stop)).await??;
    reconciler.await?;
    spawn_blocking(move || stop_fencer.send(Signal::Stop)).await??;
    Ok(fencer.await?)
}
