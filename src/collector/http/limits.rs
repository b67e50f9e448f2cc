//! Bounds how often one node may report, and how much of the log refusals may take.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    time::{Duration, Instant},
};

pub const BURST: u32 = 300;
/// Beyond the burst. It leaves room for the boot gate, which asks each second, beside the agent.
pub const SPACING: Duration = Duration::from_millis(500);
const LINES: usize = 30;

/// For each sender, when its whole burst is available again.
pub struct Rates<K>(HashMap<K, Instant>);

impl<K: Eq + Hash> Rates<K> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    pub fn admit(&mut self, sender: K, now: Instant) -> bool {
        let rested = self.0.entry(sender).or_insert(now);
        let next = now.max(*rested) + SPACING;
        let within = next <= now + SPACING * BURST;
        if within {
            *rested = next;
        }
        within
    }

    pub fn forget_rested(&mut self, now: Instant) {
        self.0.retain(|_, rested| *rested > now);
    }
}

/// The refusals of one period.
#[derive(Default)]
pub struct Refusals {
    logged: HashSet<String>,
    suppressed: u64,
}

impl Refusals {
    /// Whether the line is to be logged: it is new, and there is room.
    pub fn admit(&mut self, line: &str) -> bool {
        let admitted = self.logged.len() < LINES && self.logged.insert(line.to_owned());
        self.suppressed += u64::from(!admitted);
        admitted
    }

    /// Ends the period, and gives the number that were not logged.
    pub fn close(&mut self) -> u64 {
        std::mem::take(self).suppressed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_has_a_burst_of_its_own_which_time_refills() {
        let (mut rates, start) = (Rates::new(), Instant::now());
        let mut admitted = |node, seconds| {
            let now = start + Duration::from_secs(seconds);
            rates.forget_rested(now);
            (0..1000).filter(|_| rates.admit(node, now)).count()
        };
        assert_eq!(
            [admitted("n1", 0), admitted("n2", 0), admitted("n1", 10), admitted("n1", 999)],
            [300, 300, 20, 300]
        );
    }

    #[test]
    fn repeats_and_floods_are_counted_instead_of_logged() {
        let mut refusals = Refusals::default();
        assert_eq!((0..1000).filter(|number| refusals.admit(&(number / 2).to_string())).count(), LINES);
        assert_eq!(refusals.close(), 970);
        assert!(refusals.admit("0"));
    }
}
