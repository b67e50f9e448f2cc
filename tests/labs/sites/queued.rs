//! Jobs that wait while the cluster changes.

use crate::{
    changes::{
        cluster::{Cluster, healthy},
        rigs::Rig,
    },
    common::nvml::Gpu,
};

pub fn a_job_that_a_change_would_strand_is_named(rig: &dyn Rig) {
    let cluster = Cluster::init(rig, "").with(&["n1", "n2"]);
    let running = ["n1", "n2"].map(|node| (node, rig.submit(node)));
    running.iter().for_each(|&(node, job)| _ = cluster.gpu_of(node, job));
    let [here, anywhere] = [Some("n1"), None].map(|node| rig.submit_for_two_gpus(node));
    rig.assert_waits(anywhere);

    let shrink = |node| {
        cluster.report(node, &healthy(node).with(0, Gpu::lose));
        cluster.site.admin(&format!("accept {node}")).exits(0);
        cluster.site.admin("plan").exits(3)
    };
    let plan = shrink("n1").says(&format!("! queued job {here} would have no node")).stdout;
    assert!(!plan.contains(&format!("queued job {anywhere}")), "{plan}");
    shrink("n2").says(&format!("! queued jobs {here}, {anywhere} would have no node"));

    // An idle node is written at once, so the log has to say it.
    rig.cancel(running[0].1);
    cluster.site.wait_for_log("would have no node after the change to n");
    let log = cluster.site.log();
    assert!([" ", "s "].iter().any(|plural| log.contains(&format!("queued job{plural}{here}"))), "{log}");
}
