//! Faults and repairs, beside a job that must not notice.

use serde_json::Value;

use super::{
    cluster::{Cluster, broken, healthy},
    rigs::Rig,
};
use crate::common::{
    nvml::{Error, Gpu, Start},
    wait_until,
};

pub fn faults_are_fenced_and_repairs_unfenced(rig: &dyn Rig) {
    let cluster = Cluster::init(rig, "grace = '1s'").with(&["n1"]);
    let (site, good) = (&cluster.site, healthy("n1"));
    let job = rig.submit("n1");
    let spare = 1 - cluster.gpu_of("n1", job);
    let definition = rig.definition("n1");

    let mut noisy = cluster.probe("n1");
    noisy["memory_mib"] = (noisy["memory_mib"].as_u64().unwrap() - 2).into();
    (noisy["gpus"][0]["driver_version"], noisy["gpus"][0]["pcie"]["generation"]) = ("999".into(), 1.into());
    cluster.send(&noisy);
    let late = good.starting(Start::Fails(Error::DriverNotLoaded));
    cluster.report("n1", &late);
    cluster.agent("n1", &good.starting(Start::Hangs), "--probe-timeout 2s").exits(0);
    cluster.settle("n1");
    assert!(!site.log().contains("(fault)"), "{}", site.log());
    cluster.report("n1", &late);
    cluster.wait_fenced("n1", "driver is not loaded");
    cluster.heal("n1");
    cluster.wait_open("n1");

    cluster.report("n1", &good.with(spare, Gpu::lose));
    cluster.wait_fenced("n1", &good.gpus[spare].pci);
    rig.erase_fence("n1");
    cluster.wait_fenced("n1", "lost to the driver");
    let second = rig.submit("n1");
    (0..2).for_each(|_| cluster.report("n1", &good));
    cluster.settle("n1");
    rig.assert_waits(second);
    cluster.report("n1", &good);
    assert_eq!(cluster.gpu_of("n1", second), spare);
    rig.cancel(second);

    cluster.report("n1", &good.with(spare, |gpu| gpu.remapping_failed = true));
    cluster.wait_fenced("n1", "failed row remapping");
    cluster.heal("n1");
    cluster.wait_fenced("n1", "flapping: until hwmuster release");
    site.admin("release n1").exits(0);
    assert_eq!(rig.fence("n1"), None);

    cluster.report("n1", &good.starting(Start::Fails(Error::VersionMismatch)));
    cluster.wait_fenced("n1", "version");
    let mut shrunk = cluster.probe("n1");
    shrunk["memory_mib"] = (shrunk["memory_mib"].as_u64().unwrap() / 2).into();
    (0..3).for_each(|_| cluster.send(&shrunk));
    cluster.wait_fenced("n1", "fault: memory is missing");
    let mut halved = cluster.probe("n1");
    halved["cores"].as_array_mut().unwrap().pop();
    (halved["gpus"][1]["local_cpus"], halved["gpus"][1]["assigned_cpus"]) = ("0".into(), Value::from(""));
    (0..3).for_each(|_| cluster.send(&halved));
    cluster.wait_fenced("n1", "fault: CPUs are missing");
    cluster.heal("n1");
    cluster.wait_open("n1");

    site.set("safety", "stale_after = '2s'");
    site.wait_for_log("n1: is stale");
    site.admin("plan").exits(0);
    assert_eq!(rig.definition("n1"), definition);
    assert!(rig.runs(job));
}

pub fn fences_are_ours_alone_braked_and_outlive_the_store(rig: &dyn Rig) {
    let nodes = ["n1", "n2", "n3", "n4"];
    let mut cluster = Cluster::init(rig, "brake_minimum = 1").with(&nodes);
    let job = rig.submit("n1");
    cluster.gpu_of("n1", job);
    let definitions = nodes.map(|node| rig.definition(node));

    rig.drain_by_hand("n4");
    cluster.report("n4", &broken("n4"));
    cluster.settle("n4");
    cluster.heal("n4");
    cluster.settle("n4");
    assert!(rig.is_drained_by_hand("n4") && rig.fence("n4").is_none());

    rig.reserve("n2");
    cluster.report("n1", &broken("n1"));
    cluster.wait_fenced("n1", "fault");
    ["n2", "n3"].into_iter().for_each(|node| cluster.report(node, &broken(node)));
    cluster.site.wait_for_log("n3: BRAKE");
    let (braked, fenced) = (("nodes{state=\"braked\"}", 2), ("nodes_fenced{kind=\"fault\"}", 1));
    cluster.site.wait_for_metrics(&[("brake_engaged", 1), braked, fenced]);
    assert!(cluster.site.metrics()["scheduler_write_duration_seconds_count"] > 0.0);
    assert!(cluster.site.get("/").1.contains("are fenced already: 2."));
    cluster.site.start();
    cluster.heal("n1");
    cluster.wait_open("n1");
    cluster.site.admin("plan").exits(3).says("n[2-3]: BRAKE");
    assert_eq!([rig.fence("n2"), rig.fence("n3")], [None, None]);
    cluster.site.admin("apply").exits(0);
    assert!(rig.fence("n2").is_some() && rig.fence("n3").is_some());
    wait_until("the reservation is reported", || {
        cluster.site.log().lines().any(|line| line.contains("n2: ") && line.contains("does not stop"))
    });

    cluster.site.collector = None;
    rig.host().ok("rm -r site/state");
    cluster.site.start();
    cluster.site.admin("apply").exits(0);
    cluster.report("n2", &broken("n2"));
    cluster.report("n3", &healthy("n3"));
    cluster.settle("n3");
    assert!(rig.fence("n2").is_some() && rig.fence("n3").is_some());
    ["n2", "n3"].into_iter().for_each(|node| cluster.heal(node));
    ["n2", "n3"].into_iter().for_each(|node| cluster.wait_open(node));
    assert_eq!(nodes.map(|node| rig.definition(node)), definitions);
    assert!(rig.runs(job) && rig.is_drained_by_hand("n4"));

    // The place of a job that ends behind a fence is not given to another.
    cluster.report("n1", &healthy("n1"));
    cluster.report("n1", &broken("n1"));
    cluster.wait_fenced("n1", "fault");
    rig.cancel(job);
    rig.assert_waits(rig.submit("n1"));
}
