//! `hwmuster --probe`, through the real binary.

mod amd;
mod captures;
#[path = "../common/mod.rs"]
mod common;
mod driver;
mod fabric;
mod files;
mod health;
mod live;
mod mig;
mod trees;

use common::{
    data,
    host::{Host, Run},
    nvml::{Nvml, Scenario},
};
use serde_json::{Value, json};

/// Two sockets, with two GPUs on each.
const FOUR_GPUS: &str = "32-threads-4-gpus.xml";

fn healthy() -> Scenario {
    Scenario::of_topology(&data(FOUR_GPUS))
}

/// Probes a topology file with the stand-in playing `scenario`.
fn probe_file(topology: &str, scenario: &Scenario, options: &str) -> Run {
    let host = Host::local();
    let nvml = Nvml::install(&host, "n", scenario);
    host.run(&format!("hwmuster --probe --topology {} {} {options}", data(topology), nvml.option()))
}

fn probe(scenario: &Scenario) -> Run {
    probe_file(FOUR_GPUS, scenario, "--format json")
}

/// One key of each entry in a list.
fn each(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry[key].clone()).collect()
}

/// Each finding as `severity code`, with the GPU that it is about.
fn findings(report: &Value) -> Vec<String> {
    let words = |finding: &Value| {
        ["severity", "code", "gpu"].iter().filter_map(|key| finding[key].as_str()).collect::<Vec<_>>().join(" ")
    };
    report["findings"].as_array().unwrap().iter().map(words).collect()
}
