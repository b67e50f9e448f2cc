//! Decides when the agent probes, and when it reports without waiting for a probe. No I/O, and no clock.

use std::time::{Duration, Instant};

use super::pace::{self, Round};
use crate::health::Occasion;

const SECOND: Duration = Duration::from_secs(1);
const GATE_INTERVAL: Duration = SECOND;
const GATE_LAST_STRETCH: Duration = Duration::from_secs(20);
/// How long a fatal Xid waits for the first probe, before the hardware is reported without NVML.
pub const FIRST_PROBE_PATIENCE: Duration = SECOND;
const LONGEST_XID_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// It comes first, since it runs beside the other.
    Probe,
    /// Send the last probe's report, with the Xids as they now are.
    Resend,
}

pub struct Schedule {
    interval: Duration,
    pub round: Round,
    timer: Instant,
    probing_since: Option<Instant>,
    /// An event has called for a probe, and none has started since.
    is_woken: bool,
    event_probes: Throttle,
    xid_reports: Throttle,
    last_sent: Instant,
    last_stretch: Option<Stretch>,
}

/// The end of the boot gate's time.
#[derive(Clone, Copy)]
struct Stretch {
    start: Instant,
    length: Duration,
}

/// Allows a burst, and then one in each period.
struct Throttle {
    period: Duration,
    burst: u32,
    /// When a whole burst is allowed again.
    rested: Instant,
}

impl Throttle {
    fn next(&self, now: Instant) -> Instant {
        now + self.rested.saturating_duration_since(now).saturating_sub(self.period * (self.burst - 1))
    }

    fn spend(&mut self, now: Instant) {
        self.rested = self.rested.max(now) + self.period;
    }
}

impl Schedule {
    pub fn new(interval: Duration, now: Instant) -> Self {
        Self {
            interval,
            round: Round::default(),
            timer: now,
            probing_since: None,
            is_woken: false,
            // Together they stay below the two reports a second that the collector takes from a node.
            event_probes: Throttle { period: SECOND * 10, burst: 5, rested: now },
            xid_reports: Throttle { period: SECOND, burst: 5, rested: now },
            last_sent: now,
            last_stretch: None,
        }
    }

    pub fn for_gate(limit: Duration, now: Instant) -> Self {
        let length = GATE_LAST_STRETCH.min(limit / 2);
        let last_stretch = now.checked_add(limit - length).map(|start| Stretch { start, length });
        Self { last_stretch, ..Self::new(GATE_INTERVAL, now) }
    }

    /// `None` while there is nothing to do but wait for the probe.
    pub fn next(&self, has_unsent_fault: bool, has_report: bool, now: Instant) -> Option<(Instant, Step)> {
        let for_event = self.is_woken.then(|| self.event_probes.next(now));
        let probe = for_event.into_iter().chain([self.timer]).min().filter(|_| self.probing_since.is_none());

        let retry = self.last_sent + (SECOND * self.round.failures).min(LONGEST_XID_RETRY);
        let patience = self.probing_since.filter(|_| !has_report).map_or(now, |since| since + FIRST_PROBE_PATIENCE);
        let for_fault = has_unsent_fault.then(|| self.xid_reports.next(now).max(retry).max(patience));
        // A fresh probe gets a quarter of the stretch. After that, the gate asks until it hears of the fence.
        let for_gate = self
            .last_stretch
            .map(|Stretch { start, length }| (start + length / 4).max(self.last_sent + GATE_INTERVAL.min(length / 8)));
        let allowed = self.last_sent + self.round.retry_after.unwrap_or_default().min(pace::LONGEST);
        let resend = for_fault.into_iter().chain(for_gate).min().map(|due| due.max(allowed));

        let steps = [(probe, Step::Probe), (resend, Step::Resend)];
        steps.into_iter().filter_map(|(due, step)| Some((due?.max(now), step))).min()
    }

    pub fn wake(&mut self) {
        self.is_woken = true;
    }

    /// A person has asked for a report.
    pub fn ring(&mut self, now: Instant) {
        self.timer = now;
    }

    pub fn start_probe(&mut self, now: Instant) {
        if now < self.timer {
            self.event_probes.spend(now);
        }
        (self.probing_since, self.is_woken) = (Some(now), false);
    }

    /// A probe that an event set off stands for the timer's, if that came due while it ran.
    pub fn end_probe(&mut self, now: Instant) -> Occasion {
        self.probing_since = None;
        self.occasion(now >= self.timer, now)
    }

    pub fn start_resend(&mut self, now: Instant) -> Occasion {
        self.xid_reports.spend(now);
        self.occasion(false, now)
    }

    fn occasion(&self, is_timers: bool, now: Instant) -> Occasion {
        match self.last_stretch {
            Some(stretch) if now >= stretch.start => Occasion::GateClosing,
            _ if is_timers => Occasion::Timer,
            _ => Occasion::Event,
        }
    }

    /// After each attempt to report, once `round` says how it went. `chance` is that of [`pace::pause`].
    pub fn sent(&mut self, step: Step, occasion: Occasion, now: Instant, chance: f64) {
        self.last_sent = now;
        let after_pause = now + pace::pause(self.interval, self.round, chance);
        let was_timers = step == Step::Probe && occasion != Occasion::Event;
        self.timer = if was_timers { after_pause } else { self.timer.min(after_pause) };
        // However slow the probes are, the last stretch begins with a fresh one.
        if let Some(stretch) = self.last_stretch.filter(|_| occasion != Occasion::GateClosing) {
            self.timer = self.timer.min(stretch.start);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);
    const TICK: Duration = Duration::from_millis(10);

    #[derive(Clone, Copy, Default)]
    struct Node {
        probe_takes: Duration,
        /// From when to when there is a fatal Xid at each tick.
        xids: Option<(Duration, Duration)>,
        collector_is_back: Duration,
    }

    /// The attempts to report, with their times in milliseconds.
    fn play(make: impl Fn(Instant) -> Schedule, node: Node, time: Duration) -> Vec<(u128, Step, Occasion)> {
        let start = Instant::now();
        let (mut schedule, mut sent) = (make(start), Vec::new());
        let (mut probe_ends, mut has_unsent_fault, mut has_report) = (None, false, false);
        for elapsed in (0..).map(|ticks| TICK * ticks).take_while(|elapsed| *elapsed < time) {
            let now = start + elapsed;
            if node.xids.is_some_and(|(first, last)| (first..=last).contains(&elapsed)) {
                has_unsent_fault = true;
                schedule.wake();
            }
            let (step, occasion) = match schedule.next(has_unsent_fault, has_report, now).filter(|it| it.0 == now) {
                _ if probe_ends.take_if(|end| *end <= now).is_some() => {
                    schedule.round.probe_took = node.probe_takes;
                    (Step::Probe, schedule.end_probe(now))
                }
                Some((_, Step::Resend)) => (Step::Resend, schedule.start_resend(now)),
                Some((_, Step::Probe)) => {
                    assert!(probe_ends.replace(now + node.probe_takes).is_none(), "two probes at once");
                    schedule.start_probe(now);
                    continue;
                }
                None => continue,
            };
            let fails = elapsed < node.collector_is_back;
            schedule.round.failures = if fails { schedule.round.failures + 1 } else { 0 };
            (has_unsent_fault, has_report) = (has_unsent_fault && fails, true);
            schedule.sent(step, occasion, now, 0.5);
            sent.push((elapsed.as_millis(), step, occasion));
        }
        sent
    }

    fn agent(now: Instant) -> Schedule {
        Schedule::new(MINUTE, now)
    }

    fn one_xid(at: Duration, probe_takes: Duration) -> Node {
        Node { probe_takes, xids: Some((at, at)), ..Node::default() }
    }

    #[test]
    fn a_fatal_xid_goes_out_before_its_probe_ends_and_leaves_the_timer_alone() {
        let expected = [
            (2_000, Step::Probe, Occasion::Timer),
            (10_010, Step::Resend, Occasion::Event),
            (12_000, Step::Probe, Occasion::Event),
            (64_000, Step::Probe, Occasion::Timer),
        ];
        assert_eq!(play(agent, one_xid(SECOND * 10, SECOND * 2), MINUTE * 2), expected);
    }

    #[test]
    fn a_fatal_xid_waits_a_second_for_the_first_probe() {
        let first = |probe_takes| play(agent, one_xid(Duration::ZERO, probe_takes), SECOND * 5)[0];
        assert_eq!(first(SECOND / 2), (500, Step::Probe, Occasion::Timer));
        assert_eq!(first(MINUTE), (1_000, Step::Resend, Occasion::Event));
    }

    #[test]
    fn a_fatal_xid_is_retried_without_the_timers_back_off() {
        let node = Node { collector_is_back: MINUTE * 20, ..one_xid(SECOND * 10, TICK) };
        let sent = play(agent, node, MINUTE * 21);
        assert!(sent.iter().any(|(time, ..)| (1_200_000..=1_205_000).contains(time)));
        assert!(sent.len() < 300, "{}", sent.len());
    }

    #[test]
    fn a_storm_has_a_bounded_rate_and_the_timer_goes_on() {
        let node = Node { probe_takes: TICK, xids: Some((SECOND, MINUTE * 10)), ..Node::default() };
        let sent = play(agent, node, MINUTE * 10);
        let count = |step, occasion| sent.iter().filter(|it| (it.1, it.2) == (step, occasion)).count();
        assert_eq!(count(Step::Probe, Occasion::Timer), 10);
        assert!((55..=65).contains(&count(Step::Probe, Occasion::Event)));
        assert!((595..=605).contains(&count(Step::Resend, Occasion::Event)));
    }

    #[test]
    fn the_gate_closes_in_time_however_long_a_probe_takes() {
        for (limit, probe_takes, first) in [
            (MINUTE * 2, SECOND * 3, (103_000, Step::Probe)),
            (MINUTE * 2, SECOND * 15, (105_000, Step::Resend)),
            (MINUTE * 2, MINUTE * 5, (105_000, Step::Resend)),
            (SECOND * 4, SECOND / 4, (2_250, Step::Probe)),
            (SECOND * 4, MINUTE, (2_500, Step::Resend)),
        ] {
            let mut sent = play(|now| Schedule::for_gate(limit, now), Node { probe_takes, ..Node::default() }, limit);
            sent.retain(|it| it.2 == Occasion::GateClosing);
            assert_eq!((sent[0].0, sent[0].1), first, "{limit:?} {probe_takes:?}");
            assert!((6..=20).contains(&sent.len()), "{sent:?}");
        }
    }
}
