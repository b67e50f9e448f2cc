//! The product against NVIDIA's own mock of NVML. `make nvidia-mock` runs it; see docs/testing.md.

mod common;

use std::{env, fs};

use common::{data, host::Host, site::Site, sysfs::Sysfs, wait_until};
use serde_json::Value;

/// A node that has the GPUs of one of the mock's profiles on its bus.
struct Node<'a> {
    host: &'a Host,
    profile: String,
    options: String,
}

impl<'a> Node<'a> {
    fn new(host: &'a Host, profile: &str) -> Self {
        let source = env::var("HWMUSTER_NVIDIA_MOCK").expect("HWMUSTER_NVIDIA_MOCK names no checkout");
        let mock = format!("{source}/pkg/gpu/mocknvml");
        let (sysfs, topology) = (Sysfs::new(host, profile), data("only-threads.xml"));
        let options =
            format!("--node n1 --topology {topology} {} --nvml-library {mock}/libnvidia-ml.so.1", sysfs.option);
        let profile = fs::read_to_string(format!("{mock}/configs/mock-nvml-config-{profile}.yaml")).unwrap();
        let node = Self { host, profile, options };
        node.play("", "");
        for gpu in node.probe()["gpus"].as_array().unwrap() {
            sysfs.add(gpu["pci"].as_str().unwrap(), ["0x030200", "0x10de", "0x2330"]);
        }
        node
    }

    /// `second` overrides keys of the second GPU, and `nvlink` adds to that table.
    fn play(&self, second: &str, nvlink: &str) {
        self.host.write("mock.yaml", self.profile.replace("\nnvlink:\n", &format!("\nnvlink:\n  {nvlink}\n")));
        self.host.write("overrides.yaml", format!("devices: {{ \"1\": {{ {second} }} }}"));
    }

    fn command(&self, words: &str) -> String {
        format!("env MOCK_NVML_CONFIG=mock.yaml MOCK_NVML_OVERRIDES=overrides.yaml hwmuster {words} {}", self.options)
    }

    fn probe(&self) -> Value {
        // The topology has fewer cores than there are GPUs.
        self.host.run(&self.command("--probe --format json --finding share-empty=ignore")).json()
    }

    fn findings(&self) -> String {
        let words = |it: &Value| format!("{} {}", it["severity"].as_str().unwrap(), it["code"].as_str().unwrap());
        self.probe()["findings"].as_array().unwrap().iter().map(words).collect::<Vec<_>>().join(", ")
    }
}

#[test]
fn the_healthy_profiles_have_no_finding_and_name_their_parts() {
    let host = Host::local();
    for profile in ["a100", "h100", "b200", "gb200", "gb300", "l40s", "t4"] {
        let node = Node::new(&host, profile);
        assert_eq!(node.findings(), "", "{profile}");
        let gpu = &node.probe()["gpus"][0];
        assert!(["serial", "part_number", "vbios", "driver_version"].iter().all(|key| gpu[key].is_string()), "{gpu}");
    }
}

#[test]
fn each_failure_that_the_mock_plays_is_found() {
    let host = Host::local();
    let node = Node::new(&host, "h100");
    for (second, expected) in [
        ("failure: { mode: lost }", "fault gpu-lost"),
        ("failure: { mode: fallen_off_bus }", "fault gpu-lost"),
        ("failure: { mode: ecc_uncorrectable }", "fault gpu-memory-errors, fault gpu-remapping-failed"),
        ("remapped_rows: { failure_occurred: true }", "fault gpu-remapping-failed"),
        ("remapped_rows: { pending: true }", "fault gpu-remapping-pending"),
        ("ecc: { sram: { threshold_exceeded: true } }", "fault gpu-memory-unrepairable"),
        ("fabric: { state: not_started }", "fault fabric-registering"),
        ("fabric: { state: in_progress }", "fault fabric-registering"),
        ("fabric: { health: { route_unhealthy: true } }", "fault fabric-unhealthy"),
        ("fabric: { health: { incorrect_configuration: no_partition } }", "fault fabric-unhealthy"),
        ("fabric: { health: { degraded_bandwidth: true } }", "warning fabric-degraded"),
        ("clocks_throttle_reasons: { hw_slowdown: true }", "warning gpu-slowdown"),
        ("clocks_throttle_reasons: { hw_power_brake_slowdown: true }", "warning gpu-slowdown"),
        ("pcie: { current_link_width: 4 }", "warning pcie-narrow"),
        ("clocks_throttle_reasons: { gpu_idle: true, sw_power_cap: true }, pcie: { current_link_gen: 1 }", ""),
    ] {
        node.play(second, "");
        assert_eq!(node.findings(), expected, "{second}");
    }
    let link = |link: usize| {
        format!("{{ link: {link}, state: {}, remote_device_type: switch }}", ["active", "inactive"][link / 17])
    };
    node.play(
        "",
        &format!("device_links: [{{ index: 1, links: [{}] }}]", (0..18).map(link).collect::<Vec<_>>().join(", ")),
    );
    assert_eq!(node.findings(), "fault nvlink-down");
}

#[test]
fn the_collector_hears_of_rising_errors_and_of_a_fault() {
    let host = Host::local();
    let (site, node) = (Site::init(&host, "").started(), Node::new(&host, "h100"));
    let agent = host.start("agent", &node.command("agent --credential credential --interval 200ms"));
    agent.wait_for_log("the collector has the report");
    node.play("nvlink_error: { rate: 1000 }, remapped_rows: { pending: true }", "");
    site.wait_for_log("[nvlink-errors-rising]");
    wait_until("it is a fault", || site.admin("nodes").stdout.contains("a row remapping is pending"));
}
