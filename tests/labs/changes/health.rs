//! The health checks, by what a job gets.

use super::{
    cluster::{Cluster, healthy},
    rigs::Rig,
};
use crate::common::{nvml::Error, sysfs::Sysfs};

pub fn a_switch_that_fails_leaves_room_for_a_sick_gpu(rig: &dyn Rig) {
    let nodes = ["n1", "n2", "n3"];
    let cluster = Cluster::init(rig, "grace = '0s'\nbrake_minimum = 1").with(&nodes);
    let sysfs = Sysfs::new(rig.host(), "tree");
    sysfs.add_card("mlx5_0", "0000:41:00.0");
    let report = |node| drop(cluster.agent(node, &healthy(node), &sysfs.option).exits(0));
    nodes[..2].iter().for_each(|node| report(node));

    sysfs.set_port("mlx5_0", "state", "1: DOWN");
    (0..3).for_each(|_| report("n1"));
    cluster.wait_fenced("n1", "InfiniBand port");
    (0..3).for_each(|_| report("n2"));
    cluster.site.wait_for_log("n2: BRAKE");

    let (running, good) = (rig.submit("n3"), healthy("n3"));
    let spare = 1 - cluster.gpu_of("n3", running);
    cluster.report("n3", &good.with(spare, |gpu| gpu.remapping_pending = true));
    cluster.wait_fenced("n3", &good.gpus[spare].pci);
    let blind = good.with(spare, |gpu| gpu.failing = Some(("RemappedRows", Error::Unknown)));
    (0..4).for_each(|_| cluster.report("n3", &blind));
    cluster.settle("n3");
    let waiting = cluster.assert_closed_for_fault("n3");
    cluster.heal("n3");
    assert_eq!(cluster.gpu_of("n3", waiting), spare);
    assert!(rig.runs(running));

    let job = cluster.assert_closed_for_fault("n1");
    cluster.site.admin("accept n1").exits(0);
    (0..3).for_each(|_| report("n1"));
    cluster.gpu_of("n1", job);
}

pub fn a_lost_store_opens_no_node_whose_port_is_down(rig: &dyn Rig) {
    let mut cluster = Cluster::init(rig, "grace = '0s'").with(&["n1"]);
    let sysfs = Sysfs::new(rig.host(), "tree");
    sysfs.add_card("mlx5_0", "0000:41:00.0");
    let report = |cluster: &Cluster| drop(cluster.agent("n1", &healthy("n1"), &sysfs.option).exits(0));
    report(&cluster);
    sysfs.set_port("mlx5_0", "state", "1: DOWN");
    (0..3).for_each(|_| report(&cluster));
    cluster.wait_fenced("n1", "InfiniBand port");

    cluster.site.collector = None;
    rig.host().ok("rm -r site/state");
    cluster.site.start();
    (0..4).for_each(|_| report(&cluster));
    cluster.site.wait_for_log("n1: keeps our earlier fence for a bad link");
    let job = cluster.assert_closed_for_fault("n1");
    sysfs.set_port("mlx5_0", "state", "4: ACTIVE");
    report(&cluster);
    cluster.site.admin("release n1").exits(0);
    cluster.gpu_of("n1", job);
}
