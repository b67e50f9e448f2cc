//! What the agent costs a node, with a real collector and a live probe.

use std::{os::unix::net::UnixDatagram, thread::sleep, time::Duration};

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    common::{
        host::Host,
        nvml::{Nvml, Scenario},
        site::Site,
    },
    measure::{Cost, Process, median},
    table::{Figure, Row, Target},
};

const AGENT: &str = "hwmuster agent --credential credential";
/// Just holds the first two rounds at the default interval, so the share that it gives is on the high side.
const WINDOW: Duration = Duration::from_secs(70);
/// One alone would take less CPU time than is worth reading off a clock of hundredths.
const AGENTS: u32 = 10;
const PROBES: usize = 10_000;
const WARM: usize = 1_000;
/// Fewer than the collector takes from one node in a burst. A restart makes it forget.
const BETWEEN_RESTARTS: usize = 250;
pub const OWN_MEMORY: Target = Target::AtMost(Figure::mib(2));
/// An idle worker thread ends after 10 s. Then the agent is as it is between two probes.
pub const SETTLING: Duration = Duration::from_secs(11);

pub fn at_rest() -> Vec<Row> {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let one = format!("timeout {} {AGENT} --node n$n 2>>agents.log", WINDOW.as_secs());
    let watched = host.start("agent", &format!("{AGENT} --node n{}", AGENTS + 1));
    let cost = Cost::of(&host, &format!("for n in $(seq {AGENTS}); do {one} & done; wait"));
    let process = Process::new(&host, watched.pid);
    // The middle one of three readings, in case one falls on a probe.
    let memory = median([(); 3].map(|()| {
        sleep(Duration::from_secs(1));
        process.own_memory()
    }));
    assert!(watched.log().contains("has the report"), "{}", watched.log());
    let log = host.read("agents.log");
    assert!(log.matches("has the report").count() == AGENTS as usize && !log.contains("try again"), "{log}");
    drop(site);
    let share = Figure::Cores((cost.cpu / AGENTS).div_duration_f64(WINDOW));
    vec![
        Row::new("Agent at the default interval: CPU, children included", share)
            .target(Target::AtMost(Figure::Cores(0.001))),
        Row::new("Agent at the default interval: its own memory", Figure::Bytes(memory)).target(OWN_MEMORY),
        Row::new("Agent at the default interval: peak resident memory of it or a child", Figure::Bytes(cost.peak)),
    ]
}

pub fn over_many_probes() -> Vec<Row> {
    let host = Host::local();
    let mut site = Site::init(&host, "").started();
    let nvml = Nvml::install(&host, "n1", &Scenario::at((0..8).map(|gpu| format!("0000:f{gpu}:00.0"))));
    // The agent tells its service manager how each round ended.
    let manager = UnixDatagram::bind(host.file("notify")).unwrap();
    manager.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let agent = host.start("agent", &format!("env NOTIFY_SOCKET=$PWD/notify {AGENT} --node n1 {}", nvml.option()));
    let wait_for_receipt = || {
        let (mut message, mut length) = ([0; 4096], 0);
        while !String::from_utf8_lossy(&message[..length]).contains("acknowledged by") {
            length = manager.recv(&mut message).expect("a report was not acknowledged");
        }
    };
    let mut probe = |rounds: std::ops::Range<usize>| {
        for round in rounds {
            if round % BETWEEN_RESTARTS == 0 {
                site.start();
            }
            kill_process(Pid::from_raw(agent.pid.cast_signed()).unwrap(), Signal::USR1).unwrap();
            wait_for_receipt();
        }
        sleep(SETTLING);
        let process = Process::new(&host, agent.pid);
        let counts = [process.descriptors(), process.threads(), process.children().len()];
        (Figure::Bytes(process.own_memory()), counts.map(|count| Figure::Count(count as u64)))
    };
    wait_for_receipt();
    let ((memory_before, before), (memory, after)) = (probe(1..WARM), probe(WARM..PROBES));
    assert_eq!(nvml.starts(), PROBES);

    let row = |what, now| Row::new(format!("Agent after {PROBES} probes: {what}"), now);
    let earlier = format!("after {WARM}");
    let counts = itertools::izip!(["descriptors", "threads", "children and zombies"], after, before)
        .map(|(what, now, then)| row(what, now).beside(&earlier, then).target(Target::RatioAtMost(1.0)));
    let memory = [
        row("its own memory", memory).target(OWN_MEMORY),
        row("its own memory", memory).beside(&earlier, memory_before).target(Target::RatioAtMost(1.02)),
    ];
    memory.into_iter().chain(counts).collect()
}
