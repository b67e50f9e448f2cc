//! Xids from a stand-in for the kernel's log, through the real agent to a real collector, and in `--probe`.

mod common;

use common::{
    data,
    host::{Daemon, Host},
    kernel::KernelLog,
    nvml::{Gpu, Nvml, Scenario, Start},
    site::Site,
    wait_until,
};
use serde_json::Value;

const FOUR: &str = "32-threads-4-gpus.xml";
const HWMUSTER: &str = "env HWMUSTER_RUN_DIR=run hwmuster";
const NODE: &str = "--node n1 --topology 32-threads-4-gpus.xml";

fn healthy() -> Scenario {
    Scenario::of_topology(&data(FOUR))
}

fn gpu(index: usize) -> String {
    healthy().gpus[index].pci.clone()
}

/// Neither its timer nor its patience with NVML ends within a test.
fn agent<'a>(host: &'a Host, options: &str) -> Daemon<'a> {
    host.ok("mkdir -p run; : >agent.log");
    let options = format!("--credential credential --kernel-log kmsg --interval 1day --probe-timeout 1day {options}");
    host.start("agent", &format!("{HWMUSTER} agent {NODE} {options}"))
}

/// Each as `CODE GPU SEQUENCE`.
fn xids(report: &Value) -> Vec<String> {
    let events = report["findings"].as_array().into_iter().flatten().filter(|it| it["event"].is_u64());
    events.map(|it| format!("{} {} {}", it["code"], it["gpu"], it["event"]).replace('"', "")).collect()
}

fn stored(site: &Site) -> Value {
    serde_json::from_str(&site.admin("show n1 --format json").stdout).unwrap_or_default()
}

#[track_caller]
fn wait_for_xids(site: &Site, expected: &[String]) {
    wait_until(&format!("the collector has {expected:?}"), || xids(&stored(site)) == expected);
}

#[test]
fn a_fatal_xid_waits_neither_for_nvml_nor_for_the_timer() {
    let host = Host::local();
    let mut site = Site::init(&host, "").started();
    let (nvml, log) = (Nvml::install(&host, "n1", &healthy()), KernelLog::pipe(&host, "kmsg"));
    let agent = agent(&host, &format!("{} --ignore-gpu {}", nvml.option(), gpu(3)));
    agent.wait_for_log("the collector has the report");

    nvml.set(&healthy().starting(Start::Hangs));
    log.xid(&gpu(3), 79);
    log.xid(&gpu(0), 45);
    log.xid(&gpu(0), 119);
    wait_for_xids(&site, &[format!("xid-119 {} 3", gpu(0))]);
    wait_until("a probe hangs", || nvml.starts() == 2);

    site.collector = None;
    (0..1000).for_each(|_| log.xid(&gpu(0), 119));
    agent.wait_for_log("cannot reach the collector");
    site.start();
    wait_for_xids(&site, &[format!("xid-119 {} 1003", gpu(0))]);
    assert_eq!((nvml.starts(), agent.log().matches("has had Xid").count()), (2, 1));
}

#[test]
fn a_fatal_xid_does_not_wait_for_the_first_probe() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let nvml = Nvml::install(&host, "n1", &healthy().starting(Start::Hangs));
    KernelLog::file(&host, "kmsg").xid(&gpu(1), 79);
    let _agent = agent(&host, &nvml.option());
    wait_for_xids(&site, &[format!("xid-79 {} 1", gpu(1))]);
    assert_eq!(stored(&site)["gpus"][0]["state"], "unknown");
    wait_until("NVML has been asked, and only once", || nvml.starts() == 1);
}

#[test]
fn an_event_sets_off_a_probe_whose_report_is_sent_only_if_it_is_news() {
    let host = Host::local();
    let mut site = Site::init(&host, "").started();
    let (nvml, log) = (Nvml::install(&host, "n1", &healthy()), KernelLog::file(&host, "kmsg"));
    let agent = agent(&host, &nvml.option());
    agent.wait_for_log("the collector has the report");

    // Any attempt to send would now be logged, and before the next probe starts.
    site.collector = None;
    for starts in [2, 3] {
        log.xid(&gpu(0), 63);
        wait_until("the agent has probed", || nvml.starts() == starts);
    }
    assert!(!agent.log().contains("cannot reach"), "{}", agent.log());

    site.start();
    nvml.set(&healthy().with(2, Gpu::lose));
    log.say(&format!("NVRM: GPU {}: GPU has fallen off the bus.", gpu(2)));
    wait_until("the collector knows of the lost GPU", || stored(&site)["gpus"][2]["state"] == "lost");
}

#[test]
fn an_xid_lasts_until_release_or_another_boot_whatever_the_log_and_the_store_hold() {
    let host = Host::local();
    let mut site = Site::init(&host, "").started();
    let log = KernelLog::file(&host, "kmsg");
    let probe = |log: &str| host.run(&format!("{HWMUSTER} --probe --format json {NODE} --kernel-log {log}"));
    let restart_with_empty_store = |site: &mut Site, options| {
        site.collector = None;
        host.ok("rm -r site/state");
        site.start();
        agent(&host, options).wait_for_log("the collector has the report");
        xids(&stored(site))
    };
    // This GPU has left the bus.
    let gone = "0000:ee:00.0";
    log.xid(gone, 79);
    let first = [format!("xid-79 {gone} 1")];
    assert_eq!(xids(&probe("kmsg").exits(3).json()), first);
    probe("/dev/null").exits(0);
    probe("missing").exits(1).says("cannot read the kernel's log missing");

    assert_eq!(restart_with_empty_store(&mut site, ""), first);
    assert_eq!(xids(&probe("/dev/null").exits(3).json()), first);
    log.wrap();
    assert_eq!(restart_with_empty_store(&mut site, ""), first);

    log.xid(&gpu(0), 48);
    let running = agent(&host, "");
    wait_for_xids(&site, &[format!("xid-48 {} 2", gpu(0)), first[0].clone()]);
    site.admin("release n1").exits(0);
    running.signal("USR1");
    wait_until("the probe agrees", || probe("kmsg").code == Some(0));
    drop(running);
    assert_eq!(restart_with_empty_store(&mut site, ""), [""; 0]);

    // Neither the earlier boot's Xids nor its release count.
    assert_eq!(restart_with_empty_store(&mut site, "--boot-id next"), [format!("xid-48 {} 2", gpu(0))]);
}

#[test]
fn the_gate_reports_xids_and_doctor_says_whether_the_agent_sees_them() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    KernelLog::file(&host, "kmsg").xid(&gpu(0), 94);
    let run = |command| host.run(&format!("{HWMUSTER} {command} --credential credential {NODE} --kernel-log - <kmsg"));
    run("doctor").exits(0).says("has not run since the boot").says("Xids go unreported").says("CAP_SYSLOG");
    host.ok("mkdir run");
    run("agent --once --wait-synced").exits(0);
    assert_eq!(xids(&stored(&site)), [format!("xid-94 {} 1", gpu(0))]);
    run("doctor").exits(0).says("the agent reads it").says("[xid-94]");
}

#[test]
fn the_gate_has_a_node_fenced_whose_first_probe_never_ends() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let nvml = Nvml::install(&host, "n1", &healthy().starting(Start::Hangs));
    let gate = || site.agent(&format!("{NODE} {} --probe-timeout 1day --wait-synced 2s", nvml.option()));
    // A busy machine may need more than one try.
    wait_until("the gate lets the node pass", || gate().code == Some(0));
    site.wait_for_log("The boot gate cannot wait");
}
