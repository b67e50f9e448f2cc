//! `--sysfs-root`: saved trees, made up here.

use super::*;

/// Makes `n7/sys`, with one InfiniBand card.
const CARD: &str = "card=n7/sys/bus/pci/devices/0000:41:00.0; mkdir -p $card/infiniband/mlx5_7
    echo 0x020700 >$card/class; echo 0x15b3 >$card/vendor; echo 0x101b >$card/device";

fn probe_tree(script: &str, options: &str) -> Run {
    Host::local().run(&format!("{script}\nhwmuster --probe --format json --sysfs-root n7 {options}"))
}

#[test]
fn a_tree_without_cpus_borrows_ours_and_says_so() {
    let report = probe_tree(CARD, "").exits(0).json();
    assert_eq!(json!([report["node"], each(&report["nics"], "name"), report["gpus"]]), json!(["n7", ["mlx5_7"], []]));
    assert_eq!(findings(&report), ["warning cpus-assumed", "warning name-assumed"]);
    let report = probe_tree("mkdir -p n7/sys", "--node n7").exits(0).json();
    assert_eq!(findings(&report), ["info no-pci-devices", "warning cpus-assumed"]);
}

#[test]
fn a_tree_with_cpus_is_read_by_hwloc() {
    let cpus = "mkdir -p n7/proc/sys/kernel; echo saved >n7/proc/sys/kernel/hostname
        for n in 0 1 2 3 4; do
            at=n7/sys/devices/system/cpu/cpu$n/topology; mkdir -p $at
            echo $n >$at/core_id; echo 0 >$at/physical_package_id
            printf '%x\\n' $((1 << n)) | tee $at/thread_siblings >$at/core_cpus
            echo 1f | tee $at/core_siblings >$at/package_cpus
        done
        echo 0-4 >n7/sys/devices/system/cpu/online";
    let report = probe_tree(&format!("{CARD}\n{cpus}"), "").exits(0).json();
    assert_eq!(each(&report["cores"], "cpus"), json!(["0", "1", "2", "3", "4"]));
    assert_eq!(
        json!([report["node"], each(&report["nics"], "name"), report["findings"]]),
        json!(["saved", ["mlx5_7"], []])
    );
}

#[test]
fn a_topology_file_gives_the_cpus_and_the_tree_adds_to_its_devices() {
    let bound = "gpu=n7/sys/bus/pci/devices/0000:04:00.0; mkdir -p $gpu; ln -s ../vfio-pci $gpu/driver";
    let host = Host::local();
    host.ok(&format!("{CARD}\n{bound}"));
    let nvml = Nvml::install(&host, "n", &Scenario::at(["0000:05:00.0", "0000:7c:00.0", "0000:7d:00.0"]));
    let options = format!("--sysfs-root n7 --topology {} {}", data(FOUR_GPUS), nvml.option());
    let report = host.run(&format!("hwmuster --probe --format json {options}")).exits(3).json();
    assert_eq!(json!([report["node"], report["cores"].as_array().unwrap().len()]), json!(["node05", 16]));
    assert!(each(&report["nics"], "name").as_array().unwrap().contains(&json!("mlx5_7")));
    assert_eq!(findings(&report), ["fault gpu-other-driver 0000:04:00.0"]);
}

#[test]
fn a_folder_that_is_no_tree_is_refused() {
    probe_tree("mkdir -p n7/class", "").exits(1).says("cannot use the saved tree n7: it has no folder sys/");
    probe_tree("", "").exits(1).says("cannot use the saved tree n7: it cannot be opened as a folder");
}
