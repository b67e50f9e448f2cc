//! The machine that the tests run on.

use std::fs;

use super::*;
use common::{cpus, nvml::Start};

/// Leaves this machine's own driver, if it has one, alone.
fn live(prefix: &str, scenario: &Scenario) -> Value {
    let host = Host::local();
    let nvml = Nvml::install(&host, "n", scenario);
    host.run(&format!("{prefix} hwmuster --probe --format json {}", nvml.option())).json()
}

fn no_driver() -> Scenario {
    healthy().starting(Start::Fails(common::nvml::Error::DriverNotLoaded))
}

fn kernel(file: &str) -> String {
    fs::read_to_string(file).unwrap().trim().to_owned()
}

#[test]
fn cpus_memory_and_name_are_the_kernels() {
    let report = live("", &no_driver());
    let threads = each(&report["cores"], "cpus");
    for list in threads.as_array().unwrap().iter().map(|list| cpus(list.as_str().unwrap())) {
        let first = list.first().unwrap();
        assert_eq!(list, cpus(&kernel(&format!("/sys/devices/system/cpu/cpu{first}/topology/thread_siblings_list"))));
    }
    let all: Vec<_> = threads.as_array().unwrap().iter().map(|list| list.as_str().unwrap()).collect();
    assert_eq!(cpus(&all.join(",")), cpus(&kernel("/sys/devices/system/cpu/online")));
    assert_eq!(report["node"], kernel("/proc/sys/kernel/hostname"));
    let total_kib: u64 = kernel("/proc/meminfo").split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!((1..=total_kib >> 10).contains(&report["memory_mib"].as_u64().unwrap()));
}

#[test]
fn neither_a_binding_nor_hwlocs_variables_mislead_it() {
    let plain = live("", &no_driver());
    let one_cpu = "taskset -c $(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)";
    assert_eq!(live(one_cpu, &no_driver())["cores"], plain["cores"]);
    for variable in [format!("HWLOC_XMLFILE={}", data(FOUR_GPUS)), "HWLOC_SYNTHETIC='pack:3 core:5 pu:7'".into()] {
        let report = live(&variable, &no_driver());
        assert_eq!((&report["cores"], &report["gpus"]), (&plain["cores"], &plain["gpus"]));
        assert!(findings(&report).contains(&"info hwloc-variables-ignored".into()));
    }
}

#[test]
fn a_live_probe_asks_nvml_and_assumes_nothing() {
    let report = live("", &Scenario::at(["fff0:01:00.0"]).with(0, |gpu| gpu.minor = 77));
    let gpu = report["gpus"].as_array().unwrap().iter().find(|gpu| gpu["pci"] == "fff0:01:00.0").unwrap();
    assert_eq!(json!([gpu["device"], gpu["minor_assumed"], gpu["state"]]), json!(["/dev/nvidia77", false, "ok"]));
}
