//! What jobs get in fence mode.

use super::{advice::follow, by_hand::ByHand};
use crate::{
    changes::cluster::{Cluster, broken, healthy},
    common::{nvml::Gpu, site::CONFIG, wait_until},
};

pub fn what_is_faulty_or_has_become_false_is_closed_and_nothing_is_defined(rig: &impl ByHand) {
    let mut cluster = Cluster::on(rig, rig.describe(""), "");
    let contents = rig.contents();
    cluster.site.start();
    let site = &cluster.site;
    ["n1", "n2", "n4"].iter().for_each(|node| cluster.report(node, &healthy(node)));
    cluster.report("n3", &healthy("n3").with(0, Gpu::lose));
    let plan = site.admin("plan").exits(3).says("# fence mode would fence it (fault): GPU").stdout;
    assert_eq!((plan.matches("fence mode would").count(), rig.traces()), (1, String::new()), "{plan}");

    rig.host().ok(&format!("sed -i 's/^mode = .*/mode = \"fence\"/' {CONFIG}"));
    cluster.wait_fenced("n3", "fault");
    let (on_faulty, on_mistaken) = (rig.submit("n3"), rig.submit("n2"));
    for node in ["n1", "n2", "n4"] {
        cluster.agent(node, &healthy(node), "--wait-synced").exits(0);
    }
    site.admin("apply").exits(0).says("n2: its definition is wrong").says("n4: is not defined in the scheduler");
    site.admin("plan n4").exits(3).says("# write mode would ");
    site.admin("plan n1").exits(0).says("n1: matches the scheduler");
    wait_until("a job runs on n2", || rig.runs(on_mistaken));
    rig.assert_waits(on_faulty);
    cluster.heal("n3");
    wait_until("a job runs on n3", || rig.runs(on_faulty));
    assert_eq!(rig.contents(), contents);

    cluster.agent("n1", &rig.outdate(&cluster), "--boot-id second --wait-synced").exits(0);
    assert!(rig.fence("n1").is_some_and(|fence| fence.contains("change")));
    site.admin("plan n1").exits(3).says("fenced, because a change of hardware has made its definition false");
    let early = rig.submit("n1");
    rig.assert_waits(early);
    rig.cancel(early);
    rig.correct();
    cluster.wait_open("n1");
    rig.assert_placed(&cluster, rig.submit("n1"));

    // The new name does not wait for the old one to go.
    site.admin("rename n3 n5").exits(0).says("leaves it to you to define n5");
    cluster.wait_fenced("n3", "retired");
    cluster.agent("n5", &healthy("n3"), "--wait-synced").exits(0);
    site.admin("show n5").says("n5: is not defined in the scheduler");
}

pub fn the_brake_a_burn_in_retirement_and_leaving(rig: &impl ByHand) {
    let mut cluster = Cluster::on(rig, rig.describe("--mode fence"), "brake_minimum = 0");
    cluster.site.configure("[[policy]]\nburn_in_each_boot = true");
    cluster.site.start();
    ["n1", "n2", "n3"].iter().for_each(|node| cluster.report(node, &healthy(node)));
    cluster.report("n3", &broken("n3"));
    cluster.site.wait_for_log("n3: BRAKE");
    assert_eq!(rig.traces(), "");
    follow(rig.host(), &cluster.site.log(), "apply n3").exits(0).says("Fence mode writes no definition");
    let on_faulty = rig.submit("n3");

    cluster.agent("n1", &healthy("n1"), "--boot-id second --wait-synced").exits(0);
    let on_rebooted = rig.submit("n1");
    cluster.site.admin("retire n2").exits(0).says("leaves it to you to take it out");
    let on_retired = rig.submit("n2");
    cluster.site.start();
    let site = &cluster.site;
    cluster.agent("n1", &healthy("n1"), "--boot-id second --wait-synced").exits(0);
    [on_faulty, on_rebooted, on_retired].into_iter().for_each(|job| rig.assert_waits(job));

    site.admin("release --burn-in 'n[1-3]'").exits(0);
    wait_until("a job runs on n1", || rig.runs(on_rebooted));
    assert!(!rig.runs(on_retired));
    site.admin("accept n2").exits(0);
    wait_until("a job runs on n2", || rig.runs(on_retired));

    follow(rig.host(), &site.admin("leave").exits(3).says("n3: stays closed").stdout, "leave --yes").exits(0);
    assert_eq!(rig.traces(), "");
    rig.assert_waits(rig.submit("n3"));
}
