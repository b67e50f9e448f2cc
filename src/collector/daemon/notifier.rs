//! Makes messages of the notices, and delivers them. Each channel has a thread, so that a dead one holds up nothing.

use std::{
    collections::HashSet,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use tracing::error;

use super::{environment::Worker, trouble::Trouble};
use crate::collector::{
    config::Config,
    notify::{Channel, Item, Undelivered, compose},
    now,
    store::{MESSAGES_KEPT, Store},
};

const TICK: Duration = Duration::from_millis(500);
/// Times `wait`: with the defaults, half as long again as it takes every agent of a rack to report.
const LONGEST_WAIT: u32 = 9;
/// Their list is worth a short delay, but a scheduler that hangs must not keep an alert back.
const WAIT_FOR_JOBS: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(5 * 60);

pub fn gather(worker: &Worker) {
    let (store, mut trouble) = (&worker.store, Trouble::default());
    // The last notice, when it was seen, and when the first was.
    let mut waiting = None::<(i64, Instant, Instant)>;
    loop {
        let config = worker.last_config();
        let step = store.last_notice().and_then(|last| {
            let now = Instant::now();
            waiting = last.map(|last| match waiting {
                Some(same @ (known, ..)) if known == last => same,
                other => (last, now, other.map_or(now, |(.., first)| first)),
            });
            let Some((_, last, first)) = waiting else { return Ok(()) };
            let wait = config.notify.wait;
            let has_jobs = last.elapsed() >= wait + WAIT_FOR_JOBS || !store.awaits_jobs()?;
            if (last.elapsed() >= wait && has_jobs) || first.elapsed() >= wait * LONGEST_WAIT {
                store.atomically(|| seal(store, &config))?;
                waiting = None;
            }
            Ok(())
        });
        trouble.note(step, "Nobody is notified until that is mended", "notifications are made again");
        sleep(TICK);
    }
}

/// Without a channel, the notices just go.
fn seal(store: &Store, config: &Config) -> Result<()> {
    let (mut items, mut seen) = (Vec::new(), HashSet::new());
    for notice in store.take_notices()?.into_iter().filter(|notice| config.notify.tells(notice.subject)) {
        if seen.insert((notice.subject, notice.node.clone(), notice.message.clone(), notice.outages.clone())) {
            let outages = notice.outages.iter().filter_map(|&id| store.outage(id).transpose());
            let outages = outages.collect::<Result<Vec<_>>>()?;
            items.push(Item::new(notice, &outages));
        }
    }
    for body in compose(&items, now(), || fastrand::u128(..))? {
        for channel in config.notify.channels() {
            if store.enqueue(channel, &body, now())? {
                error!("{MESSAGES_KEPT} notifications wait for the {channel} of [notify], so the oldest is dropped");
            }
        }
    }
    Ok(())
}

pub fn deliver(worker: &Worker, channel: Channel) {
    let (mut trouble, mut pause, mut due, mut tried) = (Trouble::default(), FIRST_RETRY, Instant::now(), None);
    loop {
        sleep(TICK);
        let (config, queued) = (worker.last_config(), worker.store.queued(channel).unwrap_or_default());
        // A new message or new settings are worth an attempt at once.
        let situation = Some((queued.last().copied(), config.notify.clone()));
        let is_due = Instant::now() >= due || situation != tried;
        let is_idle = queued.is_empty() || !config.notify.channels().any(|it| it == channel);
        worker.shared.monitor.vitals().notify_failures[channel as usize] = trouble.0.clone().filter(|_| !is_idle);
        if is_idle || !is_due {
            continue;
        }
        let (kept, mended) = ("The message is kept and tried again", format!("the {channel} of [notify] works again"));
        let is_done = trouble.note(send(&worker.store, channel, &queued, &config), kept, &mended).is_some();
        (due, tried) = (Instant::now() + pause, situation);
        pause = if is_done { FIRST_RETRY } else { (pause * 2).min(LONGEST_RETRY) };
    }
}

/// In order, but a message that is refused does not keep the later ones back.
fn send(store: &Store, channel: Channel, queued: &[i64], config: &Config) -> Result<()> {
    let mut outcome = Ok(());
    for &id in queued {
        let Some(body) = store.message(id)? else { continue };
        let Err(failure) = channel.deliver(&body, config) else {
            store.dequeue(id)?;
            continue;
        };
        store.note_undelivered(id, &failure.to_string())?;
        outcome = outcome.and(Err(anyhow!("cannot notify through the {channel} of [notify]: {failure}")));
        if let Undelivered::Unreachable(_) = failure {
            break;
        }
    }
    outcome
}
