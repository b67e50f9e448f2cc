//! What makes a GPU, a link or a port sick, and the false alarms that must not.

use std::os::unix::fs::symlink;

use super::*;
use common::{
    nvml::{Error, Fabric, Gpu},
    sysfs::Sysfs,
};

type Change = fn(&mut Gpu);

const SECOND: &str = "0000:05:00.0";
const REGISTERED: Fabric = Fabric::REGISTERED;

/// Four GPUs with 36 links each to a switch.
fn switched() -> Scenario {
    let mut scenario = healthy();
    scenario.gpus.iter_mut().for_each(|gpu| (gpu.nvlinks, gpu.fabric) = (vec!["switch".into(); 36], Some(REGISTERED)));
    scenario
}

/// Each finding as `severity code`, then its cure.
fn verdicts(report: &Value) -> Vec<String> {
    let words = |it: &Value| ["severity", "code", "cure"].map(|key| it[key].as_str().unwrap_or("")).join(" ");
    report["findings"].as_array().unwrap().iter().map(|finding| words(finding).trim().to_owned()).collect()
}

/// Probes with the second GPU changed in each way, and expects that one verdict or none.
#[track_caller]
fn assert_verdicts(base: &Scenario, cases: &[(Change, &str)]) {
    let host = Host::local();
    let nvml = Nvml::install(&host, "n", base);
    for (number, (change, expected)) in cases.iter().enumerate() {
        nvml.set(&base.with(1, change));
        let run = host.run(&format!("hwmuster --probe --format json --topology {} {}", data(FOUR_GPUS), nvml.option()));
        let report = run.exits(if expected.starts_with("fault") { 3 } else { 0 }).json();
        assert_eq!(verdicts(&report).join(", "), *expected, "case {number}");
        assert_eq!(each(&report["gpus"], "state"), json!(vec!["ok"; 4]), "case {number}");
        assert!(findings(&report).iter().all(|it| it.ends_with(SECOND) || !it.contains(':')), "case {number}");
        // A released collector knows no others.
        let defects = report["gpus"][1]["defects"].as_array().unwrap();
        assert!(defects.iter().all(|it| it == "uncorrectable-memory" || it == "row-remapping-failed"));
    }
}

#[test]
fn each_sign_of_a_sick_nvidia_gpu_is_found_with_its_cure() {
    assert_verdicts(
        &switched(),
        &[
            (|gpu| gpu.fields = vec![(230, Ok(1))], "fault gpu-needs-reset reset"),
            (|gpu| gpu.fields = vec![(230, Ok(4))], "fault gpu-needs-reset reset"),
            (|gpu| gpu.fields = vec![(230, Ok(2))], "fault gpu-needs-reboot reboot"),
            (|gpu| gpu.fields = vec![(230, Ok(3))], "warning gpu-needs-recovery"),
            (|gpu| gpu.failing = Some(("GetName", Error::ResetRequired)), "fault gpu-reset-required reset"),
            (|gpu| gpu.uncorrectable_errors = 1, "fault gpu-memory-errors reset"),
            (|gpu| gpu.remapping_pending = true, "fault gpu-remapping-pending reset"),
            (|gpu| gpu.remapping_failed = true, "fault gpu-remapping-failed replace"),
            (|gpu| gpu.fields = vec![(31, Ok(1))], "fault gpu-retirement-pending reset"),
            (|gpu| gpu.fields = vec![(29, Ok(60)), (30, Ok(3))], "fault gpu-memory-unrepairable replace"),
            (|gpu| gpu.unrepairable = true, "fault gpu-memory-unrepairable replace"),
            (|gpu| gpu.sram_exceeded = true, "fault gpu-memory-unrepairable replace"),
            (|gpu| gpu.nvlinks.truncate(35), "fault nvlink-down reset"),
            (|gpu| gpu.fabric = Some(Fabric { state: 1, ..REGISTERED }), "fault fabric-registering reboot"),
            (|gpu| gpu.fabric = Some(Fabric { state: 2, version: 1, ..REGISTERED }), "fault fabric-registering reboot"),
            (|gpu| gpu.fabric = Some(Fabric { status: 999, ..REGISTERED }), "fault fabric-failed reset"),
            (
                |gpu| gpu.fabric = Some(Fabric { health_mask: 0x19a, version: 2, ..REGISTERED }),
                "fault fabric-unhealthy reset",
            ),
            (|gpu| gpu.fabric = Some(Fabric { health_mask: 0x4aa, ..REGISTERED }), "fault fabric-unhealthy reset"),
            (
                |gpu| gpu.fabric = Some(Fabric { health_mask: 0x1a6, health_summary: 2, ..REGISTERED }),
                "warning fabric-degraded",
            ),
            (|gpu| gpu.clock_events = 0x48, "warning gpu-slowdown"),
            (|gpu| gpu.pcie_width = 8, "warning pcie-narrow"),
            (|gpu| gpu.failing = Some(("ValidateInforom", Error::CorruptedInforom)), "warning inforom-corrupt replace"),
        ],
    );
}

#[test]
fn what_healthy_gpus_show_is_no_finding() {
    assert_verdicts(
        &switched(),
        &[
            (|_| {}, ""),
            // Idle, at its power cap, and throttled by the driver for heat.
            (|gpu| (gpu.clock_events, gpu.pcie_generation) = (0x25, 1), ""),
            (|gpu| gpu.sleeping_links = 36, ""),
            (|gpu| gpu.fields = vec![(29, Ok(9)), (30, Ok(1)), (143, Ok(20))], ""),
            // Old errors, which do not rise.
            (|gpu| (gpu.pcie_replays, gpu.fields) = (100_000, vec![(38, Ok(100_000))]), ""),
            (|gpu| gpu.fabric = Some(Fabric { state: 0, status: 3, ..REGISTERED }), ""),
            (|gpu| gpu.failing = Some(("Sram", Error::NoPermission)), ""),
            (|gpu| gpu.failing = Some(("NvLinkState", Error::NotSupported)), ""),
            (|gpu| gpu.failing = Some(("FieldValues", Error::FunctionNotFound)), ""),
            (|gpu| gpu.failing = Some(("Serial", Error::Unknown)), ""),
            (|gpu| gpu.fields = vec![(230, Err(Error::InvalidArgument))], ""),
        ],
    );
}

#[test]
fn mig_mode_hides_no_failed_remapping_and_loses_no_link() {
    let split = switched().with(1, |gpu| {
        gpu.split(&["7g.40gb"]);
        gpu.nvlinks.truncate(1);
    });
    assert_verdicts(
        &split,
        &[
            (|_| {}, ""),
            (|gpu| gpu.fields = vec![(144, Ok(1))], "fault gpu-remapping-pending reset"),
            (|gpu| gpu.fields = vec![(145, Ok(1))], "fault gpu-remapping-failed replace"),
            (|gpu| gpu.failing = Some(("MigMode", Error::InvalidArgument)), "fault mig-unreadable"),
        ],
    );
}

#[test]
fn a_query_that_fails_is_a_finding_and_no_lost_link() {
    const FAILED: &str = "warning health-query-failed";
    assert_verdicts(
        &switched(),
        &[
            (|gpu| gpu.failing = Some(("EccErrors", Error::Unknown)), FAILED),
            (|gpu| gpu.failing = Some(("RemappedRows", Error::NoPermission)), FAILED),
            (|gpu| gpu.failing = Some(("NvLinkState", Error::Unknown)), FAILED),
            (|gpu| gpu.failing = Some(("Fabric", Error::Unknown)), FAILED),
            (|gpu| gpu.failing = Some(("FieldValues", Error::Unknown)), FAILED),
            (|gpu| gpu.fields = vec![(230, Err(Error::Unknown))], FAILED),
        ],
    );
}

#[test]
fn gpus_without_a_bridge_and_boards_with_fewer_lanes_are_as_they_should_be() {
    let mut scenario = healthy();
    scenario.gpus.pop();
    let addresses: Vec<_> = scenario.gpus.iter().map(|gpu| gpu.pci.clone()).collect();
    (scenario.gpus[0].nvlinks, scenario.gpus[1].nvlinks) =
        (vec![addresses[1].clone(); 12], vec![addresses[0].clone(); 12]);
    scenario.gpus[2].has_nvlinks = true;
    scenario.gpus.iter_mut().for_each(|gpu| gpu.pcie_width = 8);
    let report = probe_file(FOUR_GPUS, &scenario, "--format json --ignore-gpu 7d:00.0").exits(0).json();
    assert_eq!(each(&report["gpus"], "nvlinks_up"), json!([12, 12, 0]));
    assert_eq!(findings(&report), ["info gpu-ignored"]);
}

#[test]
fn links_to_an_ignored_gpu_do_not_count_be_they_up_or_down() {
    let addresses: Vec<_> = healthy().gpus.iter().map(|gpu| gpu.pci.clone()).collect();
    for is_up in [true, false] {
        let mut scenario = healthy();
        for (gpu, peers) in scenario.gpus.iter_mut().zip([[1, 2], [0, 2], [0, 1], [2, 2]]) {
            gpu.nvlinks = peers.map(|peer| addresses[peer].clone()).into();
        }
        scenario.gpus[2].nvlinks[1] = addresses[3].clone();
        scenario.gpus[2].nvlinks.truncate(if is_up { 2 } else { 1 });
        let report = probe_file(FOUR_GPUS, &scenario, "--format json --ignore-gpu 7d:00.0").exits(0).json();
        assert_eq!(each(&report["gpus"], "nvlinks_up"), json!([2, 2, 1]));
    }
}

#[test]
fn a_message_names_the_part_and_a_code_can_be_rated() {
    let (host, scenario) = (Host::local(), healthy().with(1, |gpu| (gpu.remapping_pending, gpu.module) = (true, 3)));
    let (nvml, sysfs) = (Nvml::install(&host, "n", &scenario), Sysfs::new(&host, "tree"));
    sysfs.add(&format!("0000:03:00.0/{SECOND}"), ["0x030200", "0x10de", "0x1091"]);
    sysfs.write("bus/pci/slots/5/address", "0000:03:00");
    let probe = |more: &str| {
        host.run(&format!("hwmuster --probe --topology {} {} {} {more}", data(FOUR_GPUS), nvml.option(), sysfs.option))
    };
    probe("").exits(3).says("GPU 0000:05:00.0 (NVIDIA A100-SXM4-40GB, slot 5, module 3, serial 1562821000001) has bad");
    let gpu = &probe("--format json").json()["gpus"][1];
    assert_eq!(json!([gpu["part_number"], gpu["vbios"]]), json!(["692-2G506-0200-002", "92.00.45.00.03"]));
    probe("--finding GPU_Remapping_Pending=Warn").exits(0).says("warning [gpu-remapping-pending]");
    assert!(!probe("--finding gpu-remapping-pending=ignore").exits(0).stdout.contains("remapping"));
    probe("--finding remap=warn").exits(2).says("\"remap\" is not a finding code");
    probe("--finding xid-45=fence").exits(2).says("an application can cause that Xid");
    let before = nvml.validations();
    probe("--quick").exits(3);
    assert_eq!((before > 0, nvml.validations()), (true, before));
}

fn probe_tree(host: &Host, sysfs: &Sysfs, more: &str) -> Run {
    host.run(&format!("hwmuster --probe --format json --topology {} {} {more}", data("only-threads.xml"), sysfs.option))
}

#[test]
fn an_amd_gpu_is_judged_by_its_ras_files_and_the_link_above_its_switch() {
    const GPU: &str = "0000:c3:00.0";
    let host = Host::local();
    let sysfs = Sysfs::new(&host, "tree");
    sysfs.add(&format!("0000:c0:01.1/0000:c1:00.0/0000:c2:00.0/{GPU}"), ["0x038000", "0x1002", "0x740f"]);
    let widths = |folder: &str, current: &str, max: &str| {
        let folder = format!("devices/pci0000:00/0000:c0:01.1{folder}");
        sysfs.write(&format!("{folder}/current_link_width"), current);
        sysfs.write(&format!("{folder}/max_link_width"), max);
    };
    let well = [
        ("drm/renderD128/dev", ""),
        ("serial_number", "692251001124"),
        ("current_link_width", "16"),
        ("max_link_width", "16"),
        ("ras/umc_err_count", "ue: 0\nce: 7000\nde: 0"),
        ("ras/gpu_vram_bad_pages", "0x0000a1b2 : 0x00001000 : R"),
    ];
    let verdict = |files: &[(&str, &str)]| {
        sysfs.set(GPU, &well);
        sysfs.set(GPU, files);
        verdicts(&probe_tree(&host, &sysfs, "--node n1").json()).join(", ")
    };
    assert_eq!(verdict(&[]), "");
    assert_eq!(verdict(&[("ras/umc_err_count", "ue: 2\nce: 0")]), "fault gpu-ras-errors reboot");
    probe_tree(&host, &sysfs, "").exits(3).says("serial 692251001124) has had uncorrectable errors (umc)");
    assert_eq!(verdict(&[("ras/umc_err_count", "Query currently inaccessible")]), "warning health-query-failed");
    assert_eq!(verdict(&[("ras/gpu_vram_bad_pages", "0x1 : 0x1000 : F")]), "fault gpu-retirement-failed replace");
    assert_eq!(verdict(&[("ras/gpu_vram_bad_pages", "0x1 : 0x1000 : P")]), "warning gpu-pages-pending reset");
    widths("/0000:c1:00.0", "8", "16");
    widths("", "8", "8");
    assert_eq!(verdict(&[]), "");
    widths("", "8", "16");
    assert_eq!(verdict(&[]), "warning pcie-narrow");
}

#[test]
fn only_a_port_that_was_active_can_be_down() {
    let host = Host::local();
    let sysfs = Sysfs::new(&host, "tree");
    let cards = ["cabled", "uncabled", "management", "virtual"];
    cards.iter().zip(1..).for_each(|(card, bus)| sysfs.add_card(card, &format!("0000:4{bus}:00.0")));
    sysfs.set_port("uncabled", "state", "1: DOWN");
    sysfs.set_port("management", "link_layer", "Ethernet");
    symlink("../0000:41:00.0", host.file("tree/sys/bus/pci/devices/0000:44:00.0/physfn")).unwrap();
    sysfs.set_port("subfunction", "state", "4: ACTIVE");
    symlink("../../../mlx5_core.sf.2", host.file("tree/sys/class/infiniband/subfunction/device")).unwrap();
    let good = probe_tree(&host, &sysfs, "--node n1").exits(0);
    assert_eq!(each(&good.json()["ports"], "card"), json!(["cabled", "uncabled"]));
    host.write("good.json", good.stdout);

    let verdict = |file, contents| {
        sysfs.set_port("cabled", file, contents);
        verdicts(&probe_tree(&host, &sysfs, "--node n1 --expect good.json").json()).join(", ")
    };
    ["management", "virtual"].iter().for_each(|card| sysfs.set_port(card, "state", "1: DOWN"));
    assert_eq!(verdict("counters/link_downed", "255"), "");
    assert_eq!(verdict("rate", "100 Gb/sec (1X NDR)"), "warning port-slow");
    assert_eq!(verdict("state", "1: DOWN"), "fault port-down replace");
    assert_eq!(verdict("state", "2: INIT"), "fault port-down replace");
    assert_eq!(verdict("state", ""), "warning health-query-failed");
    sysfs.set_port("uncabled", "state", "");
    assert_eq!(verdict("state", "1: DOWN"), "warning health-query-failed, fault port-down replace");
}
