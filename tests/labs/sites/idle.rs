//! GPUs that get no job, although the scheduler describes them rightly.

use crate::{
    changes::{
        cluster::{Cluster, healthy},
        rigs::Rig,
    },
    common::nvml::{Error, Gpu, Start},
    gridengine::rig::Cell,
};

pub fn a_hung_job_and_a_queues_limit_are_named(cell: &Cell) {
    let cluster = Cluster::init(cell, "").with(&["n1", "n2"]);
    let site = &cluster.site;
    cell.host.ok("qconf -mattr queue complex_values gpu=1 all.q@n2");
    let jobs = [(); 2].map(|()| Rig::submit(cell, "n2"));
    cell.wait_held(jobs[1], "gpu=0");
    let plan = site.admin("plan n2").exits(3).says("its enabled queues offer 1 of its 2 GPUs (all.q has gpu=1)").stdout;
    assert!(!plan.contains("matches"), "{plan}");
    cluster.agent("n2", &healthy("n2"), "--wait-synced").exits(0);
    cell.host.ok("qconf -purge queue complex_values all.q@n2");
    cell.wait_running(jobs[1]);
    site.admin("plan").exits(0);
    cell.host
        .write("quota", "{\nname cap\nenabled TRUE\nlimit users x hosts n1 to gpu=0\nlimit hosts {*} to gpu=1\n}\n");
    cell.host.ok("qconf -Arqs quota");
    site.admin("plan n2").exits(3).says("the resource quota set cap allows 1 of its 2 GPUs");
    cell.host.ok("qconf -drqs cap");

    let (hung, plain) = (Rig::submit(cell, "n1"), cell.submit("-l hostname=n1"));
    let dead = cluster.gpu_of("n1", hung);
    cell.wait_running(plain);
    cluster.report("n1", &healthy("n1").with(dead, Gpu::lose));
    cluster.wait_fenced("n1", "fault");
    let next = Rig::submit(cell, "n1");
    Rig::assert_waits(cell, next);
    site.admin("plan n1").exits(3).says(&format!("! job {hung} had a GPU here when one failed"));
    cell.delete(&[hung]);
    assert_eq!(cluster.gpu_of("n1", next), 1 - dead);
    let plan = site.admin("plan n1").exits(3).stdout;
    assert!(!plan.contains("had a GPU"), "{plan}");
}

pub fn a_driver_that_is_absent_at_boot_is_named(rig: &dyn Rig) {
    let cluster = Cluster::init(rig, "").with(&["n1"]);
    let absent = healthy("n1").starting(Start::Fails(Error::DriverNotLoaded));
    cluster.agent("n1", &absent, "--boot-id second").exits(0);
    for command in ["show n1", "plan", "nodes"] {
        let said = cluster.site.admin(command).says("the boot gate waits").stdout;
        assert!(!said.contains("matches the scheduler"), "{said}");
    }
    cluster.agent("n1", &healthy("n1"), "--boot-id second --wait-synced").exits(0);
    cluster.site.admin("plan").exits(0);
}
