//! Finds the error counters that rise. A count by itself says nothing: it may be years old.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::Check;
use crate::hardware::{Finding, Hardware, PciAddress, Text};

/// Rises are added up over this time, and a warning outlasts the last of them by as much.
const WINDOW: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub part: Part,
    pub counter: Counter,
    pub value: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    Gpu(PciAddress),
    Port(Text),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Counter {
    PcieReplays,
    AerCorrectable,
    AerUncorrectable,
    NvLinkRetries,
    NvLinkCrcErrors,
    LinkDowns,
    SymbolErrors,
    IntegrityErrors,
}

impl Counter {
    /// The code, the rise within [`WINDOW`] that makes a finding, and the words for what is counted.
    fn rule(self) -> (&'static str, u64, &'static str) {
        match self {
            Self::PcieReplays => (Check::PCIE_ERRORS, 480, "PCIe replays"),
            Self::AerCorrectable => (Check::PCIE_ERRORS, 100, "corrected PCIe errors"),
            Self::AerUncorrectable => (Check::PCIE_ERRORS, 1, "uncorrectable PCIe errors"),
            Self::NvLinkRetries => (Check::NVLINK_ERRORS, 10, "NVLink replays and recoveries"),
            Self::NvLinkCrcErrors => (Check::NVLINK_ERRORS, 100, "NVLink CRC errors"),
            // A switch that reboots takes a link down once or twice.
            Self::LinkDowns => (Check::PORT_FLAPPING, 3, "losses of its link"),
            Self::SymbolErrors => (Check::PORT_ERRORS, 120, "symbol errors"),
            Self::IntegrityErrors => (Check::PORT_ERRORS, 1, "link integrity errors and buffer overruns"),
        }
    }
}

#[derive(Default)]
pub struct Trends(BTreeMap<(Part, Counter), Trend>);

struct Trend {
    value: u64,
    rises: Vec<(Instant, u64)>,
    warns_until: Instant,
}

impl Trends {
    /// Takes in one probe's samples, and gives the findings that hold now.
    pub fn follow(&mut self, samples: Vec<Sample>, hardware: &Hardware, now: Instant) -> Vec<Finding> {
        for Sample { part, counter, value } in samples {
            let trend = self.0.entry((part, counter)).or_insert(Trend { value, rises: Vec::new(), warns_until: now });
            trend.rises.retain(|(time, _)| now < *time + WINDOW);
            // A counter that falls has been cleared.
            if let Some(rise @ 1..) = value.checked_sub(std::mem::replace(&mut trend.value, value)) {
                trend.rises.push((now, rise));
                if trend.rises.iter().fold(0, |sum, (_, rise)| rise.saturating_add(sum)) >= counter.rule().1 {
                    trend.warns_until = now + WINDOW;
                }
            }
        }
        let rising = self.0.iter().filter(|(_, trend)| now < trend.warns_until);
        rising.filter_map(|((part, counter), _)| finding(part, *counter, hardware)).collect()
    }
}

fn finding(part: &Part, counter: Counter, hardware: &Hardware) -> Option<Finding> {
    let (code, limit, what) = counter.rule();
    let problem = format!("has had {limit} or more {what} within an hour.");
    Some(match part {
        Part::Gpu(pci) => {
            let message = format!("{} {problem} Reseat it if that goes on.", hardware.gpu(*pci)?.name());
            Check::finding(code, message).about(*pci)
        }
        Part::Port(name) => {
            let message = format!("InfiniBand port {name} {problem} Reseat or replace its cable.");
            Finding { port: Some(name.clone()), ..Check::finding(code, message) }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The minutes at which there is a finding, for samples that are each a minute and a value.
    fn warned(counter: Counter, values: &[(u64, u64)]) -> Vec<u64> {
        let (mut trends, start) = (Trends::default(), Instant::now());
        let warns = |&&(minute, value): &&(u64, u64)| {
            let sample = Sample { part: Part::Port("mlx5_0/1".into()), counter, value };
            !trends.follow(vec![sample], &Hardware::default(), start + Duration::from_secs(60 * minute)).is_empty()
        };
        values.iter().filter(warns).map(|(minute, _)| *minute).collect()
    }

    #[test]
    fn an_old_a_saturated_or_a_cleared_count_is_no_rise() {
        assert_eq!(warned(Counter::LinkDowns, &[(0, 255), (1, 255), (2, 0), (3, 0)]), [0; 0]);
    }

    #[test]
    fn rises_count_within_an_hour_and_the_warning_stays_for_one() {
        assert_eq!(warned(Counter::LinkDowns, &[(0, 7), (1, 8), (40, 9), (80, 10), (120, 11)]), [0; 0]);
        assert_eq!(warned(Counter::LinkDowns, &[(0, 7), (1, 8), (20, 9), (40, 10), (99, 10), (101, 10)]), [40, 99]);
    }
}
