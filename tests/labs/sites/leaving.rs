//! Taking a host, or hwmuster itself, out of the scheduler.

use crate::{
    changes::{
        cluster::{Cluster, broken, healthy},
        rigs::Rig,
    },
    common::{nvml::Gpu, wait_until},
    gridengine::rig::Cell,
};

pub fn faulty_nodes_stay_closed_and_the_others_run_jobs(rig: &dyn Rig) {
    let cluster = Cluster::init(rig, "brake_minimum = 1").with(&["n1", "n2", "n3", "n4"]);
    let site = &cluster.site;
    cluster.report("n1", &healthy("n1").with(0, Gpu::lose));
    cluster.wait_fenced("n1", "fault");
    cluster.report("n2", &healthy("n2").with(0, Gpu::lose));
    site.wait_for_log("n2: BRAKE");
    let running = rig.submit("n3");
    cluster.gpu_of("n3", running);
    site.admin("retire n4").exits(0);
    wait_until("n4 is out", || rig.definition("n4").is_empty());

    let traces = rig.traces();
    let planned = site.admin("leave").exits(3).says("n1: stays closed").says("n2: is closed").stdout;
    assert_eq!((rig.traces(), rig.fence("n2")), (traces, None));
    let done = site.admin("leave --yes").exits(0).stdout;
    assert!(done.starts_with(planned.rsplit_once("Nothing was changed").unwrap().0), "{planned}\n{done}");
    assert_eq!(rig.traces(), "");

    // The collector still runs, and does nothing any more.
    cluster.heal("n2");
    cluster.agent("n3", &broken("n3"), "--wait-synced").exits(0);
    ["apply", "retire n3"].iter().for_each(|order| _ = site.admin(order).exits(1).says("has left"));
    site.admin("leave --yes").exits(0);
    assert_eq!(rig.traces(), "");

    let jobs = ["n1", "n1", "n2", "n3"].map(|node| rig.submit(node));
    wait_until("a job starts beside the one that ran", || rig.runs(jobs[3]) && rig.runs(running));
    // Only OAR can keep one GPU closed by itself.
    [jobs[1], jobs[2]].into_iter().for_each(|job| rig.assert_waits(job));
    assert!(!rig.runs(jobs[0]) || cluster.gpu_of("n1", jobs[0]) == 1);
    rig.resume_by_hand("n2");
    wait_until("the repaired node runs its job", || rig.runs(jobs[2]));

    cluster.heal("n1");
    site.admin("leave --undo").exits(0);
    cluster.wait_fenced("n3", "fault");
}

pub fn a_retired_host_can_be_deleted(cell: &Cell) {
    let cluster = Cluster::init(cell, "").with(&["n1", "n2"]);
    cluster.site.admin("retire n2").exits(0);
    let job = cell.submit("-l hostname=n2");
    Rig::assert_waits(cell, job);
    cell.delete(&[job]);
    cell.host.ok("qconf -dattr hostgroup hostlist n2 @allhosts; qconf -de n2");
    cluster.site.admin("apply").exits(0);
    cluster.site.admin("plan").exits(0).says("n2: retired");
    assert!(!cell.host.ok("qconf -sel").contains("n2"));
}
