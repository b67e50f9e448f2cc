//! How long the agent waits before it probes again.

use std::time::Duration;

/// A probe may take this part of the time at most.
const DUTY: u32 = 10;
/// Half of what makes a node stale by default.
pub const LONGEST: Duration = Duration::from_secs(5 * 60);
const FIRST_RETRY: Duration = Duration::from_secs(5);
const WHILE_DRIVER_STARTS: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, Default)]
pub struct Round {
    pub probe_took: Duration,
    /// Rounds in a row that ended without a receipt.
    pub failures: u32,
    /// What a busy collector asked for.
    pub retry_after: Option<Duration>,
    /// The driver, the fabric or a port is not up, and the agent started not long ago.
    pub driver_starting: bool,
}

/// `chance` is a random number from 0 to 1. It keeps nodes that booted together from reporting together.
pub fn pause(interval: Duration, round: Round, chance: f64) -> Duration {
    let longest = LONGEST.max(interval);
    let (wait, spread) = match round.failures.checked_sub(1) {
        None if round.driver_starting => (interval.min(WHILE_DRIVER_STARTS), 0.1),
        None => (interval, 0.1),
        Some(retries) => ((interval.min(FIRST_RETRY) * (1 << retries.min(16))).min(interval * 8).min(longest), 0.5),
    };
    let least = (round.probe_took * DUTY).max(round.retry_after.unwrap_or_default()).min(longest);
    wait.mul_f64(1.0 + spread * (2.0 * chance - 1.0)).max(least.mul_f64(1.0 + 0.2 * chance))
}

/// No [`pause`] is longer.
pub fn longest_pause(interval: Duration) -> Duration {
    LONGEST.max(interval).mul_f64(1.5)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(round: Round, chance: f64) -> u64 {
        pause(Duration::from_secs(60), round, chance).as_secs()
    }

    #[test]
    fn the_interval_has_jitter() {
        assert_eq!([0.0, 0.5, 1.0].map(|chance| seconds(Round::default(), chance)), [54, 60, 66]);
    }

    #[test]
    fn failures_back_off_up_to_a_limit() {
        let waits = [1, 2, 3, 7, u32::MAX].map(|failures| seconds(Round { failures, ..Round::default() }, 0.5));
        assert_eq!(waits, [5, 10, 20, 300, 300]);
        let busy = Round { failures: 1, retry_after: Some(Duration::from_secs(40)), ..Round::default() };
        assert_eq!(seconds(busy, 0.0), 40);
    }

    #[test]
    fn a_slow_probe_runs_less_often_and_a_starting_driver_is_asked_sooner() {
        assert_eq!(seconds(Round { probe_took: Duration::from_secs(20), ..Round::default() }, 0.0), 200);
        assert_eq!(seconds(Round { driver_starting: true, ..Round::default() }, 0.5), 15);
    }
}
