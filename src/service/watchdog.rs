//! Feeds systemd's watchdog for as long as every worker is idle or within the time that its task may take.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use sd_notify::NotifyState;
use tracing::error;

/// One worker's promise to be heard from again.
#[derive(Clone, Default)]
pub struct Pulse(Arc<Mutex<Option<(&'static str, Instant)>>>);

impl Pulse {
    /// The worker begins a task, or has made progress with it.
    pub fn begin(&self, task: &'static str, allowance: Duration) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((task, Instant::now() + allowance));
    }

    /// The worker waits for somebody else, for any length of time.
    pub fn rest(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// The task that has outlasted its allowance.
    pub fn stuck(&self) -> Option<&'static str> {
        self.overdue(Instant::now())
    }

    fn overdue(&self, now: Instant) -> Option<&'static str> {
        let (task, deadline) = (*self.0.lock().unwrap_or_else(PoisonError::into_inner))?;
        (now >= deadline).then_some(task)
    }
}

/// Poll this in the daemon's main task, so that it also falls silent when that task is stuck.
pub async fn watchdog(pulses: &[Pulse]) -> Infallible {
    let Some(limit) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        match pulses.iter().find_map(Pulse::stuck) {
            None => super::notify(NotifyState::Watchdog),
            Some(task) => error!("{task} hangs; leaving it to the watchdog to restart this daemon"),
        }
        tokio::time::sleep(limit / 4).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_task_past_its_allowance_is_overdue() {
        let (pulse, hour) = (Pulse::default(), Duration::from_secs(3600));
        pulse.begin("the probe", hour);
        assert_eq!(pulse.overdue(Instant::now() + hour / 2), None);
        assert_eq!(pulse.overdue(Instant::now() + hour * 2), Some("the probe"));
        pulse.rest();
        assert_eq!(pulse.overdue(Instant::now() + hour * 2), None);
    }
}
