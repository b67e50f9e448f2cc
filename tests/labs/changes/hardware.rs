//! Hardware that is renumbered, swapped, added, renamed and taken away.

use super::{
    cluster::{Cluster, healthy, renumbered},
    rigs::Rig,
};
use crate::common::{nvml::Gpu, wait_until};

pub fn changes_wait_for_the_job_and_new_hardware_for_accept(rig: &dyn Rig) {
    let cluster = Cluster::init(rig, "").with(&["n1"]);
    let site = &cluster.site;
    let job = rig.submit("n1");
    let spare = 1 - cluster.gpu_of("n1", job);
    let definition = rig.definition("n1");

    let changed = renumbered(&healthy("n1")).with(spare, |gpu| gpu.uuid = "GPU-spare".into());
    cluster.agent("n1", &changed, "--wait-synced").exits(0);
    assert!(rig.fence("n1").is_some_and(|fence| fence.contains("change")));
    let next = rig.submit("n1");
    rig.assert_waits(next);
    assert!(rig.runs(job) && rig.definition("n1") == definition);
    site.wait_for_metrics(&[
        ("nodes_pending", 1),
        ("nodes{state=\"changing\"}", 1),
        ("nodes_fenced{kind=\"change\"}", 1),
    ]);
    assert!(site.get("/changes").1.contains(">n1<"));
    rig.cancel(job);
    cluster.gpu_of("n1", next);
    rig.cancel(next);
    cluster.assert_serves_both_gpus("n1");
    site.admin("history n1").says("swapped").says("GPU-spare").says("renumbered");

    // A reboot that changes the numbers back: whatever starts after the gate gets this boot's.
    let rebooted = renumbered(&changed);
    cluster.agent("n1", &rebooted, "--wait-synced --boot-id second").exits(0);
    cluster.assert_serves_both_gpus("n1");

    // Hardware that has a fault from the start is not defined; `accept` goes on without the dead GPU.
    cluster.report("n2", &healthy("n2").with(1, Gpu::lose));
    site.wait_for_log("n2: waits: it has had no report without a fault");
    assert_eq!(rig.definition("n2"), "");
    site.admin("accept n2").exits(0);
    cluster.wait_open("n2");
    let job = rig.submit("n2");
    assert_eq!(cluster.gpu_of("n2", job), 0);

    let smaller = rig.definition("n2");
    cluster.report("n2", &healthy("n2"));
    cluster.settle("n2");
    site.admin("plan n2").exits(3).says("waits for `hwmuster accept n2 ").says("`: a new GPU at 0000:84:00.0");
    site.admin("apply n2");
    assert_eq!((rig.definition("n2"), rig.fence("n2")), (smaller, None));
    site.admin("accept n2").exits(0);
    assert!(rig.runs(job));
    rig.cancel(job);
    site.wait_synced(&["n2"]);
    cluster.assert_serves_both_gpus("n2");
}

pub fn names_holds_burn_in_and_retirement(rig: &dyn Rig) {
    let cluster = Cluster::init(rig, "").with(&["n1", "n2"]);
    let site = &cluster.site;
    let job = rig.submit("n1");
    cluster.gpu_of("n1", job);
    let definition = rig.definition("n1");

    let twin = renumbered(&healthy("twin"));
    cluster.agent("n1", &twin, "--boot-id twin").exits(0);
    cluster.report("n1", &healthy("n1"));
    site.wait_for_log("n1: two machines report under this name");
    cluster.agent("n1", &twin, "--boot-id twin").exits(1).says("another machine reports as n1");
    cluster.report("n1", &healthy("n1"));
    cluster.settle("n1");
    assert_eq!((rig.definition("n1"), rig.fence("n1")), (definition, None));

    site.admin("hold n2").exits(0);
    cluster.report("n2", &healthy("n2").with(0, Gpu::lose));
    cluster.settle("n2");
    assert_eq!(rig.fence("n2"), None);
    site.admin("hold n2 --for 2s").exits(0);
    cluster.wait_fenced("n2", "fault");
    cluster.heal("n2");

    cluster.report("n3", &healthy("n1"));
    site.wait_for_log("n3: waits: its GPUs are known as those of n1");
    site.admin("rename n1 n2").exits(1).says("it is another machine");
    site.admin("rename n1 n3").exits(0);
    assert!(rig.runs(job) && rig.fence("n1").is_some() && rig.definition("n3").is_empty());
    rig.cancel(job);
    site.wait_synced(&["n3"]);
    site.admin("accept n1").exits(1).says("its GPUs are now those of n3");
    site.admin("accept 'n[1,3,9]'").exits(0).says("n1: retired").says("n9 has never reported");
    assert_eq!(rig.definition("n1"), "");
    cluster.assert_serves_both_gpus("n3");
    site.admin("history n3").says("as n1: first report");

    site.admin("retire n2").exits(0);
    wait_until("n2 is out", || rig.definition("n2").is_empty());
    cluster.report("n2", &healthy("n2"));
    site.admin("accept n2").exits(0);
    site.wait_synced(&["n2"]);
    cluster.assert_serves_both_gpus("n2");

    site.configure("[[policy]]\nburn_in = true");
    cluster.report("n4", &healthy("n4"));
    site.wait_synced(&["n4"]);
    cluster.wait_fenced("n4", "burn-in");
    let first = rig.submit("n4");
    rig.assert_waits(first);
    site.admin("release n4").exits(0);
    cluster.gpu_of("n4", first);
}
