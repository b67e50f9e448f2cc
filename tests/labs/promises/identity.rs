//! Reports that are not of the hardware that the scheduler offers: another GPU, another machine, another boot.

use crate::{
    changes::{
        cluster::{Cluster, broken, healthy},
        rigs::Rig,
    },
    common::wait_until,
};

pub fn another_model_in_a_slot_is_a_fault_until_accept(rig: &dyn Rig) {
    let cluster = Cluster::init(rig, "").with(&["n1"]);
    let replaced = healthy("n1").with(0, |gpu| {
        (gpu.uuid, gpu.name, gpu.memory_mib) = ("GPU-larger".into(), "NVIDIA A100-SXM4-80GB".into(), 81_920);
    });
    let report = |options: &str| cluster.agent("n1", &replaced, &format!("--boot-id second {options}")).exits(0);
    (0..3).for_each(|_| drop(report("")));
    cluster.settle("n1");
    let jobs = [(); 2].map(|()| rig.submit("n1"));
    assert_eq!(cluster.gpu_of("n1", jobs[0]), 1);
    rig.assert_waits(jobs[1]);
    cluster.wait_fenced("n1", "fault");
    cluster.wait_fenced("n1", &replaced.gpus[0].pci);
    report("--wait-synced");
    jobs.into_iter().rev().for_each(|job| rig.cancel(job));

    cluster.site.admin("accept n1").exits(0);
    cluster.site.wait_synced(&["n1"]);
    cluster.wait_open("n1");
    cluster.assert_serves_both_gpus("n1");
}

pub fn a_clone_at_the_boot_gate_is_not_adopted(rig: &dyn Rig) {
    let cluster = Cluster::init(rig, "").with(&["n1"]);
    cluster.report("n1", &healthy("n1"));
    let definition = rig.definition("n1");

    for _ in 0..2 {
        cluster.agent("n1", &healthy("clone"), "--boot-id clone --wait-synced").exits(0);
    }
    cluster.settle("n1");
    assert_eq!(rig.definition("n1"), definition);
    assert!(rig.fence("n1").is_some_and(|fence| fence.contains("change")));
    let job = rig.submit("n1");
    rig.assert_waits(job);

    (0..2).for_each(|_| cluster.report("n1", &healthy("n1")));
    cluster.gpu_of("n1", job);
    assert_eq!((rig.definition("n1"), rig.fence("n1")), (definition.clone(), None));
    rig.cancel(job);

    // A machine whose GPUs were all replaced looks the same, but its earlier boot stays silent.
    cluster.site.set("safety", "stale_after = '2s'");
    wait_until("the new GPUs are adopted", || {
        cluster.agent("n1", &healthy("refitted"), "--boot-id refitted").exits(0);
        rig.definition("n1") != definition
    });
    cluster.gpu_of("n1", rig.submit("n1"));
}

pub fn a_late_report_of_the_previous_boot_changes_nothing(rig: &dyn Rig) {
    let cluster = Cluster::init(rig, "").with(&["n1"]);
    let from_new_boot = |driver| drop(cluster.agent("n1", &driver, "--boot-id second").exits(0));
    cluster.heal("n1");
    from_new_boot(broken("n1"));
    cluster.wait_fenced("n1", "fault");
    let faults = cluster.listing("n1")["faults"].clone();

    cluster.report("n1", &healthy("n1"));
    cluster.settle("n1");
    let job = cluster.assert_closed_for_fault("n1");
    assert_eq!(cluster.listing("n1")["faults"], faults);

    from_new_boot(broken("n1"));
    (0..2).for_each(|_| from_new_boot(healthy("n1")));
    cluster.settle("n1");
    assert!(rig.fence("n1").is_some());
    from_new_boot(healthy("n1"));
    cluster.gpu_of("n1", job);
}
