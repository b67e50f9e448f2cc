//! What NVML says, and what happens when it misbehaves.

use std::{path::Path, time::Duration};

use super::*;
use common::nvml::{Error, Gpu, Start};

#[test]
fn a_healthy_gpu_is_described_in_full() {
    let report = probe(&healthy().with(0, |gpu| gpu.pcie_generation = 1)).exits(0).json();
    let expected = json!({
        "pci": "0000:04:00.0", "vendor": "nvidia", "pci_id": "10de:1091", "model": "NVIDIA A100-SXM4-40GB",
        "uuid": "GPU-0000-04-00-0", "minor": 0, "minor_assumed": false, "device": "/dev/nvidia0", "state": "ok",
        "defects": [], "memory_mib": 40960, "compute_capability": "8.0", "driver_version": "550.54.15",
        "pcie": { "generation": 1, "max_generation": 4, "width": 16, "max_width": 16 }, "nvlinks": [],
        "nearest_nic": null, "mig": null, "locality_source": "hwloc", "local_cpus": "0-7,16-23",
        "assigned_cpus": "0-3,16-19", "serial": "1562821000000", "part_number": "692-2G506-0200-002",
        "vbios": "92.00.45.00.03",
    });
    assert_eq!(report["gpus"][0], expected);
    assert_eq!(report["findings"], json!([]));
}

#[test]
fn devices_follow_the_minor_and_cores_follow_the_address() {
    let mut scenario = healthy();
    scenario.gpus.iter_mut().zip([2, 3, 0, 1]).for_each(|(gpu, minor)| gpu.minor = minor);
    scenario.gpus.reverse();
    let gpus = &probe(&scenario).exits(0).json()["gpus"];
    assert_eq!(each(gpus, "device"), json!(["/dev/nvidia2", "/dev/nvidia3", "/dev/nvidia0", "/dev/nvidia1"]));
    assert_eq!(each(gpus, "assigned_cpus"), json!(["0-3,16-19", "4-7,20-23", "8-11,24-27", "12-15,28-31"]));
}

#[test]
fn a_lost_gpu_keeps_its_address_and_moves_no_share() {
    let before = probe(&healthy()).json();
    let lost_at = |function| healthy().with(1, |gpu| gpu.failing = Some((function, Error::GpuLost)));
    let unknown_error = healthy().with(1, |gpu| gpu.failing = Some(("GetUUID", Error::Unknown)));
    for scenario in [healthy().without(1), healthy().with(1, Gpu::lose), lost_at("Memory"), unknown_error] {
        let report = probe(&scenario).exits(3).json();
        assert_eq!(each(&report["gpus"], "state"), json!(["ok", "lost", "ok", "ok"]));
        assert_eq!(each(&report["gpus"], "minor"), json!([0, null, 2, 3]));
        assert_eq!(each(&report["gpus"], "assigned_cpus"), each(&before["gpus"], "assigned_cpus"));
        assert_eq!(findings(&report), [format!("fault gpu-lost {}", healthy().gpus[1].pci)]);
    }
}

#[test]
fn a_lost_gpu_that_has_left_the_bus_is_still_a_fault() {
    let mut scenario = healthy();
    scenario.gpus.push(Gpu::new("0000:f0:00.0", 4));
    assert_eq!(findings(&probe(&scenario.with(4, Gpu::lose)).exits(3).json()), ["fault gpu-lost"]);
}

#[test]
fn a_gpu_that_we_may_not_open_is_unknown_and_not_lost() {
    let report = probe(&healthy().with(0, |gpu| gpu.failing = Some(("Handle", Error::NoPermission)))).exits(3).json();
    assert_eq!(each(&report["gpus"], "state"), json!(["unknown", "ok", "ok", "ok"]));
    assert_eq!(findings(&report), ["fault nvml-denied 0000:04:00.0"]);
}

#[test]
fn an_ignored_gpu_is_no_fault_and_gets_no_cores() {
    for scenario in [healthy(), healthy().without(0), healthy().with(0, Gpu::lose)] {
        let report = probe_file(FOUR_GPUS, &scenario, "--format json --ignore-gpu 04:00.0,ee:00.0").exits(0).json();
        assert_eq!(each(&report["gpus"], "minor"), json!([1, 2, 3]));
        assert_eq!(report["gpus"][0]["assigned_cpus"], "0-7,16-23");
        assert_eq!(findings(&report), ["info gpu-ignored", "warning ignored-gpu-absent"]);
    }
}

#[test]
fn without_an_answer_gpus_are_unknown_and_the_cause_is_named() {
    for (start, code, cause) in [
        (Start::Fails(Error::VersionMismatch), "driver-mismatch", "version mismatch"),
        (Start::Fails(Error::DriverNotLoaded), "driver-not-ready", "not loaded"),
        (Start::Fails(Error::NoPermission), "nvml-denied", "/dev/nvidiactl"),
        (Start::Fails(Error::Unknown), "nvml-failed", "internal driver error"),
        (Start::Crashes, "nvml-crashed", "SIGSEGV"),
    ] {
        let report = probe(&healthy().starting(start)).exits(3).says(cause).json();
        assert_eq!(each(&report["gpus"], "state"), json!(vec!["unknown"; 4]));
        assert_eq!(each(&report["gpus"], "minor"), json!([null, null, null, null]));
        assert_eq!(findings(&report), [format!("fault {code}")]);
    }
}

#[test]
fn a_hanging_driver_is_given_up_and_its_process_ended() {
    let host = Host::local();
    let nvml = Nvml::install(&host, "n", &healthy().starting(Start::Hangs));
    let command = format!("hwmuster --probe --topology {} {} --format json", data(FOUR_GPUS), nvml.option());
    let report = host.run(&format!("{command} --probe-timeout 2s")).exits(3).says("persistence mode").json();
    assert_eq!(each(&report["gpus"], "state"), json!(vec!["unknown"; 4]));
    assert_eq!(findings(&report), ["fault nvml-timeout"]);
    common::wait_until("the child is gone", || {
        nvml.processes().iter().all(|pid| !Path::new(&format!("/proc/{pid}")).exists())
    });
}

#[test]
fn a_child_that_cannot_be_killed_holds_up_neither_the_probe_nor_its_reader() {
    let host = Host::local();
    let nvml = Nvml::install(&host, "n", &healthy().starting(Start::Unkillable));
    let command = format!("hwmuster --probe --topology {} {} --probe-timeout 5s", data(FOUR_GPUS), nvml.option());
    host.run(&format!("{command} 2>&1 | cat")).exits(3).says("[nvml-timeout]");
    assert!(Path::new(&format!("/proc/{}", nvml.processes()[0])).exists(), "the stand-in needs leave to use ptrace");
}

#[test]
fn a_slow_or_talkative_library_is_understood() {
    let expected = probe(&healthy()).stdout;
    for start in [Start::Slow(Duration::from_millis(300)), Start::Chatters] {
        let run = probe(&healthy().starting(start)).exits(0);
        assert_eq!((run.stdout, run.stderr), (expected.clone(), String::new()));
    }
}

#[test]
fn a_library_that_cannot_be_loaded_is_named() {
    let host = Host::local();
    host.write("text.so", "not a library");
    for (library, code) in [("/nowhere/nvml.so", "fault driver-not-ready"), ("text.so", "fault nvml-failed")] {
        let command = format!("hwmuster --probe --topology {} --format json --nvml-library {library}", data(FOUR_GPUS));
        let run = host.run(&command).exits(3).says("--nvml-library cannot be loaded").says(library);
        assert_eq!(findings(&run.json()), [code]);
    }
}

#[test]
fn functions_that_a_library_lacks_leave_fields_empty() {
    let host = Host::local();
    Nvml::install_minimal(&host, "old", &healthy());
    let command = format!("hwmuster --probe --topology {} --format json --nvml-library nvml-old.so", data(FOUR_GPUS));
    let report = host.run(&command).exits(0).json();
    assert_eq!(report["findings"], json!([]));
    let gpu = &report["gpus"][0];
    assert_eq!((&gpu["state"], &gpu["device"]), (&json!("ok"), &json!("/dev/nvidia0")));
    for key in ["memory_mib", "compute_capability", "driver_version", "pcie", "mig"] {
        assert_eq!(gpu[key], Value::Null, "{key}");
    }
}

#[test]
fn memory_is_read_with_either_call_or_left_out() {
    let scenario = healthy()
        .with(0, |gpu| gpu.failing = Some(("MemoryInfo", Error::NotSupported)))
        .with(1, |gpu| gpu.failing = Some(("MemoryInfo_v2", Error::FunctionNotFound)));
    assert_eq!(each(&probe(&scenario).exits(0).json()["gpus"], "memory_mib"), json!([null, 40960, 40960, 40960]));
}

#[test]
fn defects_are_faults_of_one_gpu_that_do_not_wobble() {
    let sick =
        |errors| healthy().with(0, |gpu| gpu.uncorrectable_errors = errors).with(3, |gpu| gpu.remapping_failed = true);
    let report = probe(&sick(1)).exits(3).json();
    assert_eq!(each(&report["gpus"], "defects"), json!([["uncorrectable-memory"], [], [], ["row-remapping-failed"]]));
    assert_eq!(findings(&report), ["fault gpu-memory-errors 0000:04:00.0", "fault gpu-remapping-failed 0000:7d:00.0"]);
    assert_eq!(probe(&sick(2)).json(), report);
}

#[test]
fn names_that_two_gpus_claim_are_dropped() {
    let first = healthy().gpus[0].clone();
    let report = probe(&healthy().with(3, |gpu| (gpu.minor, gpu.uuid) = (first.minor, first.uuid))).exits(3).json();
    assert_eq!(each(&report["gpus"], "minor"), json!([null, 1, 2, null]));
    assert_eq!(report["gpus"][3]["uuid"], Value::Null);
    assert_eq!(findings(&report), ["fault device-shared 0000:04:00.0", "fault device-shared 0000:7d:00.0"]);
}

#[test]
fn a_missing_minor_is_not_guessed() {
    let report = probe(&healthy().with(0, |gpu| gpu.failing = Some(("Minor", Error::NotSupported)))).exits(0).json();
    assert_eq!(each(&report["gpus"], "minor"), json!([null, 1, 2, 3]));
    assert_eq!(findings(&report), ["warning minor-unknown 0000:04:00.0"]);
}

#[test]
fn two_gpus_at_one_address_are_a_fault() {
    let mut scenario = healthy();
    scenario.gpus.push(Gpu::new("0000:04:00.0", 4));
    assert_eq!(findings(&probe(&scenario).exits(3).json()), ["fault nvml-inconsistent 0000:04:00.0"]);
}

#[test]
fn the_bus_outranks_the_mask() {
    // Right, empty, cut down by a cgroup, and wrong.
    let mut scenario = healthy();
    scenario.gpus.iter_mut().zip(["0-7,16-23", "", "8", "0-7"]).for_each(|(gpu, mask)| gpu.mask = mask.into());
    let report = probe(&scenario).exits(0).json();
    assert_eq!(each(&report["gpus"], "local_cpus"), json!(["0-7,16-23", "0-7,16-23", "8-15,24-31", "8-15,24-31"]));
    assert_eq!(findings(&report), ["warning locality-disagrees 0000:7d:00.0"]);
}

#[test]
fn without_locality_from_the_firmware_the_mask_counts_or_else_the_whole_machine() {
    let scenario = Scenario::of_topology(&data("no-locality.xml")).with(0, |gpu| gpu.mask = "4-7,100".into());
    let report = probe_file("no-locality.xml", &scenario, "--format json").exits(0).json();
    assert_eq!(each(&report["gpus"], "local_cpus"), json!(["4-7", "0-7"]));
    assert_eq!(each(&report["gpus"], "locality_source"), json!(["nvml", "machine"]));
    assert_eq!(findings(&report), ["warning locality-unknown 0000:00:06.0"]);
}

#[test]
fn a_gpu_that_only_nvml_has_is_reported() {
    let mut scenario = healthy();
    scenario.gpus.insert(0, Gpu { mask: "8-15,24-31".into(), ..Gpu::new("10000:0a:00.0", 4) });
    let report = probe(&scenario).exits(0).json();
    let gpu = &report["gpus"][4];
    assert_eq!(json!([gpu["pci"], gpu["minor"], gpu["local_cpus"]]), json!(["10000:0a:00.0", 4, "8-15,24-31"]));
    assert_eq!(findings(&report), ["warning gpu-not-in-topology 10000:0a:00.0"]);
}

#[test]
fn nvlink_peers_are_direct_or_behind_a_switch() {
    let mut scenario = healthy();
    let pci: Vec<_> = scenario.gpus.iter().map(|gpu| gpu.pci.clone()).collect();
    // The third link of the first GPU goes to a CPU, as on POWER9.
    scenario.gpus[0].nvlinks = vec![pci[1].clone(), pci[1].clone(), "0006:00:00.0".into()];
    scenario.gpus[1].nvlinks = vec![pci[0].clone(); 2];
    scenario.gpus[2].nvlinks = vec!["switch".into(); 18];
    scenario.gpus[3].nvlinks = vec!["switch".into(); 12];
    let link =
        |peer: usize, links, via_switch| json!([{ "peer": pci[peer], "links": links, "via_switch": via_switch }]);
    assert_eq!(
        each(&probe(&scenario).exits(0).json()["gpus"], "nvlinks"),
        json!([link(1, 2, false), link(0, 2, false), link(3, 12, true), link(2, 12, true)])
    );
}

#[test]
fn a_switch_that_the_driver_does_not_name_is_known_from_the_bus() {
    let mut scenario = Scenario::at(["0000:10:00.0", "0000:11:00.0"]);
    scenario.gpus.iter_mut().for_each(|gpu| gpu.nvlinks = vec!["0000:04:00.0".into(); 6]);
    let report = probe_file("mixed-devices.xml", &scenario, "--format json").exits(0).json();
    assert_eq!(report["gpus"][0]["nvlinks"], json!([{ "peer": "0000:11:00.0", "links": 6, "via_switch": true }]));
}
