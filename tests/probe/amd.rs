//! AMD's GPUs, from made-up KFD trees.

use super::*;
use common::kfd::{self, AmdGpu};

/// KFD has the four GPUs as third, first, fourth and second, in a hive for each socket. The first has two partitions.
fn node() -> (Host, String) {
    let host = Host::local();
    let [a, b, c, d] = kfd::addresses(&host, FOUR_GPUS).map(AmdGpu::at);
    let gpus = [AmdGpu { hive: 2, ..c }, a.divided(2), AmdGpu { hive: 2, ..d }, b];
    let options = kfd::install(&host, "n1", FOUR_GPUS, &gpus);
    (host, format!("hwmuster --probe {options}"))
}

fn report(host: &Host, command: &str) -> Value {
    host.run(&format!("{command} --format json")).exits(0).json()
}

#[test]
fn order_partitions_and_links_are_kfds() {
    let (host, probe) = node();
    let gpus = &report(&host, &probe)["gpus"];
    assert_eq!(each(gpus, "rocm_index"), json!([1, 4, 0, 3]));
    assert_eq!(
        each(gpus, "xgmi_peers"),
        json!([["0000:05:00.0"], ["0000:04:00.0"], ["0000:7d:00.0"], ["0000:7c:00.0"]])
    );
    assert_eq!(each(&gpus[0]["partitions"], "device"), json!(["/dev/dri/renderD129", "/dev/dri/renderD130"]));
    assert_eq!(gpus[1].get("partitions"), None);
    insta::assert_snapshot!(host.ok(&probe));
    host.run(&format!("{probe} --format svg")).exits(0).says("Partitions: 2 x dpx_nps1").says("XGMI to 1 GPU");

    let gpus = &report(&host, &format!("{probe} --ignore-gpu 05:00.0"))["gpus"];
    assert_eq!(json!([each(gpus, "rocm_index"), gpus[0]["xgmi_peers"]]), json!([[1, 0, 3], []]));
}

/// An older agent does not read KFD, and an older collector disregards the keys that it does not know.
#[test]
fn kfd_only_adds_keys_to_a_report() {
    let (host, probe) = node();
    let mut with = report(&host, &probe);
    for gpu in with["gpus"].as_array_mut().unwrap() {
        gpu.as_object_mut().unwrap().retain(|key, _| !["rocm_index", "partitions", "xgmi_peers"].contains(&&**key));
    }
    host.ok("rm -r n1/sys/class/kfd");
    assert_eq!(report(&host, &probe), with);
}

#[test]
fn a_tree_of_kfd_alone_gives_the_same_gpus() {
    let (host, probe) = node();
    let whole = report(&host, &probe);
    host.ok("rm -r n1/sys/bus");
    for command in [&*probe, "hwmuster --probe --sysfs-root n1"] {
        let gpus = &report(&host, command)["gpus"];
        for key in ["pci", "pci_id", "uuid", "device", "memory_mib", "state", "rocm_index", "xgmi_peers"] {
            assert_eq!(each(gpus, key), each(&whole["gpus"], key), "{key}");
        }
        assert_eq!(each(&gpus[0]["partitions"], "profile"), json!(["152cu", "152cu"]));
    }
}

#[test]
fn a_gpu_that_has_left_the_bus_is_not_brought_back_by_kfd() {
    let (host, probe) = node();
    host.ok(
        "rm -r n1/sys/bus/pci/devices/0000:05:00.0; sed -i '/0000:05:00.0/s/1200 .1002/0880 [1002/' n1/topology.xml",
    );
    let gpus = &report(&host, &probe)["gpus"];
    assert_eq!(json!([each(gpus, "rocm_index"), gpus[0]["xgmi_peers"]]), json!([[1, 0, 3], []]));
}

#[test]
fn a_part_of_kfd_is_not_taken_for_all_of_it() {
    let (host, probe) = node();
    host.ok("rm n1/sys/class/kfd/kfd/topology/nodes/3/properties");
    let report = report(&host, &probe);
    assert_eq!(findings(&report), ["warning kfd-unreadable"]);
    for key in ["rocm_index", "partitions", "xgmi_peers"] {
        assert_eq!(each(&report["gpus"], key), json!([null, null, null, null]));
    }
}

#[test]
fn each_scheduler_is_offered_the_partitions() {
    let (host, probe) = node();
    let printed = ["slurm", "gridengine"].map(|format| host.ok(&format!("{probe} --format {format}")));
    insta::assert_snapshot!(printed.concat());
}
