//! From an acknowledged fault to a drained node in a large fleet, also while many others are faulty.

use std::{ops::Range, thread::sleep, time::Duration};

use super::{load::Load, machine::Reports};
use crate::{
    fence::TARGET,
    measure::{race, timed},
    table::{Row, Target},
};

/// Faults that are timed one by one.
const SINGLE: usize = 7;
/// One node in so many fails at once, which is half of what the brake lets pass.
const SHARE: usize = 20;

pub struct Fences {
    /// The worst of the single faults, before and after the many.
    first: Duration,
    among_many: Duration,
    many: usize,
    all_at_once: Duration,
    scontrol: Duration,
}

impl Fences {
    pub fn time(load: &Load, nodes: usize) -> Self {
        let (reports, many, host) = (Reports::new(), nodes / SHARE, load.site.host);
        // From the last receipt until each is drained. `sinfo` would take longer than we do.
        let fail = |numbers: Range<usize>| {
            // So that the faults fall on any phase of the passes that the ones before have set off.
            sleep(Duration::from_millis(fastrand::u64(200..2200)));
            load.send("/v1/report", numbers.len(), Duration::ZERO, |index| reports.faulty(numbers.start + index));
            let list = format!("gpu[{:06}-{:06}]", numbers.start, numbers.end - 1);
            let closed = format!("[ $(scontrol show node '{list}' | grep -c 'State=.*DRAIN') = {} ]", numbers.len());
            timed(|| drop(host.ok(&format!("until {closed}; do ((SECONDS < 60)); sleep 0.05; done"))))
        };
        let worst = |first: usize| (first..first + SINGLE).map(|number| fail(number..number + 1)).max().unwrap();
        let (first, all_at_once, among_many) = (worst(0), fail(SINGLE..SINGLE + many), worst(SINGLE + many));
        let drain = format!("scontrol update nodename=gpu{:06} state=drain reason=peer", nodes - 1);
        let [scontrol] = race(host, SINGLE, [&drain]);
        Self { first, among_many, many, all_at_once, scontrol }
    }

    pub fn rows(&self) -> [Row; 3] {
        let many = self.many;
        [
            (format!("worst of {SINGLE}"), self.first),
            (format!("{many} faults at once"), self.all_at_once),
            (format!("worst of {SINGLE} beside those {many}"), self.among_many),
        ]
        .map(|(what, time)| {
            Row::new(format!("Fault to closed node, 20,000 nodes: {what}"), time)
                .beside("`scontrol update state=drain`", self.scontrol)
                .target(Target::AtMost(TARGET.into()))
        })
    }
}
