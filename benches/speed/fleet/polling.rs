//! What our questions cost slurmctld, by its own count in `sdiag`.

use std::time::Duration;

use crate::{
    common::host::Host,
    measure::timed,
    table::{Figure, Row},
};

const MINUTE: Duration = Duration::from_secs(60);

pub struct Polling {
    calls_a_minute: u64,
    /// The part of the time that the controller spends on them.
    share: f64,
}

impl Polling {
    /// Nothing but the collector may ask Slurm during `wait`.
    pub fn during(host: &Host, wait: impl FnOnce()) -> Self {
        host.ok("sdiag --reset");
        let took = timed(wait);
        let sums = r"sdiag | sed -nE '/STATS_INFO/d; s/^\s*REQUEST_.*count:([0-9]+).*total_time:([0-9]+).*/\1 \2/p'";
        let listing = host.ok(sums);
        let column = |at| listing.lines().map(|line| line.split(' ').nth(at).unwrap().parse::<u64>().unwrap()).sum();
        let (calls, micros): (u64, u64) = (column(0), column(1));
        let calls_a_minute = (calls as f64 * MINUTE.div_duration_f64(took)).round() as u64;
        Self { calls_a_minute, share: Duration::from_micros(micros).div_duration_f64(took) }
    }

    pub fn rows(&self, state: &str) -> [Row; 2] {
        [
            Row::new(format!("At rest with {state}: calls to slurmctld a minute"), Figure::Count(self.calls_a_minute)),
            Row::new(format!("At rest with {state}: slurmctld's time for them"), Figure::Cores(self.share)),
        ]
    }
}
