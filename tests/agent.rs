//! The agent as a daemon, with a real collector and the stand-in NVML.

mod common;

use std::{fs, time::Duration};

use common::{
    data,
    host::{Daemon, Host},
    nvml::{Error, Gpu, Nvml, Scenario, Start},
    site::Site,
    wait_until,
};
use serde_json::Value;

const FOUR: &str = "32-threads-4-gpus.xml";

fn start<'a>(host: &'a Host, program: &str, options: &str) -> Daemon<'a> {
    host.start(
        "agent",
        &format!("{program} agent --credential credential --node n1 --topology {FOUR} --interval 50ms {options}"),
    )
}

fn listing(site: &Site) -> Value {
    site.admin("nodes --format json").json()[0].clone()
}

fn wait_for_probes(nvml: &Nvml, more: usize) {
    let goal = nvml.starts() + more;
    wait_until("the agent has probed again", || nvml.starts() >= goal);
}

fn open_files(agent: &Daemon) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{}/fd", agent.pid)).unwrap();
    entries.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).map(|path| path.display().to_string()).collect()
}

#[test]
fn once_fails_without_a_receipt() {
    let (host, other) = (Host::local(), Host::local());
    let site = Site::init(&host, "");
    site.agent("--node n1").exits(1).says("cannot reach the collector").says("refused");
    let stranger = Site::init(&other, "").started();
    site.agent(&format!("--node n1 --collector {}", stranger.address)).exits(1).says("UnknownIssuer");
    site.agent("--node n1 --wait-synced 1s").exits(1).says("does not match this node after 1s");
    host.ok("head -c 200 credential >short && mv short credential");
    site.agent("--node n1").exits(1).says("cut short");
}

#[test]
fn it_catches_up_then_sends_only_heartbeats_and_resends_to_an_empty_store() {
    let host = Host::local();
    let mut site = Site::init(&host, "");
    let nvml = Nvml::install(&host, "n1", &Scenario::of_topology(&data(FOUR)));
    let mut agent = start(&host, "hwmuster", &nvml.option());
    agent.wait_for_log("cannot reach the collector");
    wait_for_probes(&nvml, 2);
    assert_eq!(agent.log().matches("cannot reach").count(), 1, "{}", agent.log());

    site.start();
    agent.wait_for_log("the collector has the report");
    let log = site.log();
    nvml.set(&Scenario::of_topology(&data(FOUR)).with(0, |gpu| gpu.pcie_generation = 1));
    wait_for_probes(&nvml, 4);
    assert_eq!((agent.log().matches("has the report").count(), site.log()), (1, log));

    site.collector = None;
    host.ok("rm -r site/state");
    site.start();
    wait_until("the node is back", || listing(&site)["gpus"] == 4);
    assert_eq!(agent.end("TERM"), Some(0));
}

#[test]
fn it_needs_no_root_listens_on_nothing_and_holds_nothing_of_the_driver() {
    let host = Host::local();
    let _site = Site::init(&host, "").started();
    let nvml = Nvml::install(&host, "n1", &Scenario::of_topology(&data(FOUR)).starting(Start::Leaks));
    host.ok("cp \"$(command -v hwmuster)\" copy && chmod 755 . copy && chmod 644 credential");
    let as_nobody =
        if rustix::process::geteuid().is_root() { "setpriv --reuid 65534 --regid 65534 --clear-groups" } else { "" };
    let agent = start(&host, &format!("{as_nobody} ./copy"), &nvml.option());
    agent.wait_for_log("the collector has the report");
    // Probes and pushes open files for a moment, so it is the least of many looks that counts.
    let at_rest =
        || (0..40).map(|_| std::thread::sleep(Duration::from_millis(10))).map(|()| open_files(&agent).len()).min();
    let before = at_rest();
    // As in an upgrade.
    host.ok("rm copy");
    wait_for_probes(&nvml, 8);
    wait_until("no more files are open than at first", || at_rest() <= before);
    assert!(!fs::read_to_string(format!("/proc/{}/maps", agent.pid)).unwrap().contains("nvml"));
    assert!(!host.ok("ss -Hlnp").contains(&format!("pid={},", agent.pid)));
    assert!(!agent.log().contains("WARN"), "{}", agent.log());
}

#[test]
fn a_late_driver_is_waited_for_and_a_stuck_one_is_not_asked_twice() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let healthy = Scenario::of_topology(&data(FOUR));
    let nvml = Nvml::install(&host, "n1", &healthy.starting(Start::Fails(Error::DriverNotLoaded)));
    let agent = start(&host, "hwmuster", &format!("{} --probe-timeout 2s", nvml.option()));
    site.wait_for_log("n1: waits: it has had no report without a fault");
    nvml.set(&healthy);
    wait_until("the node is accepted", || listing(&site)["accepted"] == true);
    assert_eq!(listing(&site)["gpus_ok"], 4);

    nvml.set(&healthy.starting(Start::Unkillable));
    agent.wait_for_log("is stuck");
    let (starts, seen) = (nvml.starts(), listing(&site)["last_seen"].clone());
    wait_until("it goes on reporting", || listing(&site)["last_seen"] != seen);
    assert_eq!((nvml.starts(), &listing(&site)["gpus"]), (starts, &4.into()));
}

#[test]
fn sigusr1_makes_it_report_at_once() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let healthy = Scenario::of_topology(&data(FOUR));
    let nvml = Nvml::install(&host, "n1", &healthy);
    let options = format!("--credential credential --node n1 --topology {FOUR} --interval 1day {}", nvml.option());
    let agent = host.start("agent", &format!("hwmuster agent {options}"));
    agent.wait_for_log("the collector has the report");
    nvml.set(&healthy.with(0, Gpu::lose));
    agent.signal("USR1");
    wait_until("the collector knows of the lost GPU", || listing(&site)["gpus_ok"] == 3);
    assert_eq!(nvml.starts(), 2);
}
