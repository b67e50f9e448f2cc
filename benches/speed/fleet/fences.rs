//! From an acknowledged fault to a drained node in a large fleet, also during a roll-out and beside many faults.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{scope, sleep},
    time::Duration,
};

use super::{load::Load, machine::Reports, polling::Polling};
use crate::{
    fence::TARGET,
    measure::{race, timed},
    table::{Row, Target},
};

/// Faults that are timed one by one.
const SINGLE: usize = 7;
/// More of them, so that they meet each step of a change.
const ROLLING: usize = 15;
const PEER_PAUSE: Duration = Duration::from_millis(500);
const POLLING: Duration = Duration::from_secs(60);
/// One node in so many fails at once, which is half of what the brake lets pass.
const SHARE: usize = 20;

pub struct Fences {
    /// The worst of the single faults, before and after the many.
    first: Duration,
    among_many: Duration,
    during_rollout: Duration,
    /// The longest that `scontrol` took to drain a node during that roll-out.
    scontrol_during_rollout: Duration,
    /// With the first faults fenced, and nothing else to do.
    pub polling: Polling,
    many: usize,
    all_at_once: Duration,
    /// One `scontrol` that is given as many drains, each with a reason of its own.
    scontrol_for_many: Duration,
    scontrol: Duration,
}

impl Fences {
    pub fn time(load: &Load, nodes: usize) -> Self {
        let (reports, many, host) = (Reports::new(), nodes / SHARE, load.site.host);
        // From the last receipt until each is drained. Asking the controller in a loop would take one of the two cores.
        let fail = |numbers: Range<usize>| {
            // So that the faults fall on any phase of the passes that the ones before have set off.
            sleep(Duration::from_millis(fastrand::u64(200..2200)));
            load.send("/v1/report", numbers.len(), Duration::ZERO, |index| reports.faulty(numbers.start + index));
            let list = format!("gpu[{:06}-{:06}]", numbers.start, numbers.end - 1);
            let names = numbers.clone().map(|number| format!("node gpu{number:06} state set to DRAIN\n"));
            host.write("awaited", names.collect::<String>());
            let closed = format!("[ $(grep -cFf awaited /var/log/slurm/controller.log) -ge {} ]", numbers.len());
            let took = timed(|| drop(host.ok(&format!("until {closed}; do ((SECONDS < 60)); sleep 0.02; done"))));
            let shown = host.ok(&format!("scontrol show node '{list}' | grep -c 'State=.*DRAIN'"));
            assert_eq!(shown.trim(), numbers.len().to_string());
            took
        };
        let worst = |first: usize| (first..first + SINGLE).map(|number| fail(number..number + 1)).max().unwrap();
        let drain = format!("scontrol update nodename=gpu{:06} state=drain reason=peer", nodes - 1);
        let first = worst(0);
        let polling = Polling::during(host, || sleep(POLLING));
        let [scontrol] = race(host, SINGLE, [&drain]);

        let done = AtomicBool::new(false);
        let (during_rollout, scontrol_during_rollout) = scope(|scope| {
            scope.spawn(|| roll_out(load, nodes, &done));
            let peer = scope.spawn(|| {
                let times = std::iter::repeat_with(|| (sleep(PEER_PAUSE), timed(|| drop(host.run(&drain)))).1);
                times.take_while(|_| !done.load(Relaxed)).max().unwrap()
            });
            let ours = scope.spawn(|| (SINGLE..SINGLE + ROLLING).map(|number| fail(number..number + 1)).max()).join();
            done.store(true, Relaxed);
            (ours.unwrap().unwrap(), peer.join().unwrap())
        });
        let next = SINGLE + ROLLING;
        let (all_at_once, among_many) = (fail(next..next + many), worst(next + many));
        let drains = (0..many).map(|it| format!("update nodename=gpu{:06} state=drain reason={it}\n", nodes / 2 + it));
        host.write("drains", drains.collect::<String>());
        let [scontrol_for_many] = race(host, 3, ["scontrol <drains"]);
        Self {
            first,
            among_many,
            during_rollout,
            scontrol_during_rollout,
            polling,
            many,
            all_at_once,
            scontrol_for_many,
            scontrol,
        }
    }

    pub fn rows(&self) -> [Row; 4] {
        let many = self.many;
        [
            (format!("worst of {SINGLE}"), self.first, self.scontrol),
            (format!("worst of {ROLLING} during a roll-out"), self.during_rollout, self.scontrol_during_rollout),
            (format!("{many} faults at once"), self.all_at_once, self.scontrol_for_many),
            (format!("worst of {SINGLE} beside those {many}"), self.among_many, self.scontrol),
        ]
        .map(|(what, time, peer)| {
            Row::new(format!("Fault to closed node, 20,000 nodes: {what}"), time)
                .beside("`scontrol update state=drain`", peer)
                .target(Target::AtMost(TARGET.into()))
        })
    }
}

/// Changes one node after another. Each is drained, written, and loaded by a reconfigure of the whole controller.
fn roll_out(load: &Load, nodes: usize, done: &AtomicBool) {
    let site = load.site;
    site.configure(&format!("[[policy]]\nhosts = 'gpu[{:06}-{:06}]'\nreserved_cores = 2", nodes - 20, nodes - 2));
    for number in (nodes - 20..nodes - 1).take_while(|_| !done.load(Relaxed)) {
        site.admin(&format!("apply gpu{number:06}"));
    }
    assert!(site.admin("history").stdout.contains("approved by apply"), "nothing was rolled out");
}
