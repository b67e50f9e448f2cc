//! GPUs that are split into MIG instances.

use super::*;
use common::nvml::{Error, Gpu};

#[test]
fn instances_stand_beside_whole_gpus() {
    let scenario = healthy().with(0, |gpu| {
        gpu.minor = 5;
        gpu.split(&["3g.20gb", "1g.5gb"]);
    });
    let report = probe(&scenario).exits(0).json();
    let instance = |profile, id, memory_mib, capability: u32| {
        let [first, second] = [capability, capability + 1].map(|minor| format!("/dev/nvidia-caps/nvidia-cap{minor}"));
        json!({
            "profile": profile, "uuid": format!("MIG-0000-04-00-0-{id}-0"), "gpu_instance": id, "compute_instance": 0,
            "memory_mib": memory_mib, "devices": ["/dev/nvidia5", first, second],
        })
    };
    let instances = [instance("3g.20gb", 1, 20224, 687), instance("1g.5gb", 2, 4864, 696)];
    assert_eq!(each(&report["gpus"], "mig"), json!([instances, null, null, null]));
    assert_eq!(report["findings"], json!([]));
}

#[test]
fn a_split_gpu_that_hides_its_memory_from_ordinary_users_is_healthy() {
    let scenario = healthy().with(0, |gpu| {
        gpu.split(&["1g.5gb"]);
        gpu.failing = Some(("MemoryInfo", Error::NoPermission));
    });
    let gpu = &probe(&scenario).exits(0).json()["gpus"][0];
    assert_eq!((&gpu["memory_mib"], &gpu["mig"][0]["memory_mib"]), (&Value::Null, &json!(4864)));
}

#[test]
fn the_mode_without_instances_is_not_a_whole_gpu() {
    let report = probe(&healthy().with(0, |gpu| gpu.split(&[]))).exits(0).json();
    assert_eq!(each(&report["gpus"], "mig"), json!([[], null, null, null]));
    assert_eq!(findings(&report), ["warning mig-no-instances 0000:04:00.0"]);
}

#[test]
fn a_layout_that_cannot_be_read_is_a_fault() {
    for (function, code) in [("MigDeviceHandle", "mig-unreadable"), ("MigMode", "gpu-lost")] {
        let scenario = healthy().with(0, |gpu| {
            gpu.split(&["1g.5gb"]);
            gpu.failing = Some((function, Error::Unknown));
        });
        assert_eq!(findings(&probe(&scenario).exits(3).json()), [format!("fault {code} 0000:04:00.0")]);
    }
}

#[test]
fn a_profile_that_is_not_in_the_name_follows_from_the_size() {
    let host = Host::local();
    let nvml = Nvml::install(&host, "n", &healthy().with(0, |gpu| gpu.split(&["2g.10gb"])));
    host.ok(&format!("sed -i 's/ MIG 2g.10gb//' {}.scenario", nvml.path));
    let report = host.run(&format!("hwmuster --probe --topology {} {} --format json", data(FOUR_GPUS), nvml.option()));
    assert_eq!(report.exits(0).json()["gpus"][0]["mig"][0]["profile"], "2g.10gb");
}

#[test]
fn the_tree_shows_instances_and_what_is_wrong() {
    let scenario = healthy()
        .with(0, |gpu| gpu.split(&["3g.20gb", "3g.20gb"]))
        .with(1, Gpu::lose)
        .with(2, |gpu| gpu.split(&[]))
        .with(3, |gpu| (gpu.pcie_width, gpu.remapping_failed) = (4, true));
    insta::assert_snapshot!(probe_file(FOUR_GPUS, &scenario, "--cores-per-gpu 3").exits(3).stdout);
}
