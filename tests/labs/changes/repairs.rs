//! From the alert to the repaired node, by what a job gets.

use serde_json::json;

use super::{
    cluster::{Cluster, broken, healthy},
    rigs::Rig,
};
use crate::common::{
    alerts::{self, NOTIFY},
    nvml::Gpu,
    wait_until,
};

/// It waits for the file `verdict`, and exits with the number in it.
const CHECK: &str = "echo $$ $HWMUSTER_NODE $HWMUSTER_GPUS >>../checks; until [ -s ../verdict ]; do sleep 0.1; done; \
                     echo burnt; exit $(cat ../verdict)";

pub fn the_alert_names_the_job_and_the_check_passes_before_the_next(rig: &dyn Rig) {
    let (host, cluster) = (rig.host(), Cluster::init(rig, ""));
    cluster.site.configure(&format!("{NOTIFY}\n[[policy]]\nrepair_check = '{CHECK}'"));
    let mut cluster = cluster.with(&["n1"]);
    let (running, good) = (rig.submit("n1"), healthy("n1"));
    let hit = cluster.gpu_of("n1", running);
    cluster.report("n1", &good.with(hit, Gpu::lose));
    let fault = alerts::wait_for(host, "fault", "n1");
    assert_eq!((&fault["jobs"][0]["id"], &fault["jobs"][0]["user"]), (&json!(running.to_string()), &json!("jobuser")));
    let given = &fault["jobs"][0]["gpus"];
    assert!(given.is_null() || *given == json!([good.gpus[hit].pci]), "{fault}");
    cluster.site.admin("ticket n1").exits(0).says(&format!("{running} of jobuser, on th"));
    alerts::wait_for(host, "fence", "n1");

    // The check waits for the job, and no other job slips in.
    cluster.heal("n1");
    cluster.wait_fenced("n1", "waits for its repair check");
    let waiting = cluster.assert_closed_for_fault("n1");
    assert_eq!(host.read("checks"), "");
    rig.cancel(running);
    let checks = || host.read("checks").lines().count();
    wait_until("the check runs", || checks() == 1);
    assert!(host.read("checks").ends_with(&format!(" n1 {}\n", good.gpus[hit].pci)));
    assert_eq!(cluster.site.collector.as_mut().unwrap().end("TERM"), Some(0));
    host.run("kill -0 $(cut -d' ' -f1 checks)").exits(1);
    host.write("verdict", "1");
    cluster.site.start();
    cluster.report("n1", &good);
    cluster.wait_fenced("n1", "its repair check failed");
    cluster.site.admin("nodes").says("burnt").says("hwmuster release --skip-check n1");
    rig.assert_waits(waiting);
    rig.cancel(waiting);
    let told =
        || alerts::events(host, "n1").iter().filter(|it| it["message"].as_str().unwrap().contains("burnt")).count();
    wait_until("the failure is told", || told() == 1);

    // Neither a hold nor a person's resume does away with the check, and each failure is told.
    cluster.site.admin("hold n1").exits(0);
    rig.erase_fence("n1");
    cluster.site.admin("apply").exits(0);
    cluster.site.admin("release n1").exits(0);
    wait_until("the second failure is told", || told() == 2);

    // A job could slip in when the fence is erased, so that ends the check.
    host.write("verdict", "");
    cluster.site.admin("release n1").exits(0);
    wait_until("the check runs", || checks() == 4);
    rig.erase_fence("n1");
    wait_until("the check runs anew", || checks() == 5);
    host.run("kill -0 $(sed -n '4s/ .*//p' checks)").exits(1);
    let waiting = cluster.assert_closed_for_fault("n1");
    host.write("verdict", "0");
    cluster.gpu_of("n1", waiting);
    alerts::wait_for(host, "back-in-service", "n1");
    let outages = cluster.site.admin("outages --format json").json();
    let outage = outages.as_array().unwrap().last().unwrap();
    assert_eq!(outage["findings"], json!(["gpu-lost", "repair-check-failed"]));
    assert!(outage["end"].is_string() && outage["gpu_hours"].as_f64() > outage["hours"].as_f64(), "{outage}");

    // A person can do without it.
    cluster.report("n1", &broken("n1"));
    cluster.wait_fenced("n1", "");
    cluster.heal("n1");
    cluster.wait_fenced("n1", "waits for its repair check");
    cluster.site.admin("release --skip-check n1").exits(0);
    cluster.gpu_of("n1", rig.submit("n1"));
    assert_eq!(checks(), 5);
}

pub fn the_brake_and_approvals_are_told_and_only_a_retired_node_is_forgotten(rig: &dyn Rig) {
    let (host, cluster) = (rig.host(), Cluster::init(rig, "brake_minimum = 1"));
    cluster.site.configure(NOTIFY);
    let cluster = cluster.with(&["n1", "n2", "n3"]);
    cluster.report("n1", &broken("n1"));
    cluster.wait_fenced("n1", "");
    cluster.report("n2", &broken("n2"));
    assert_eq!(alerts::wait_for(host, "brake", "n2")["findings"], json!(["driver-mismatch"]));

    cluster.site.admin("forget n3").exits(1).says("n3 is still in the scheduler. Run `hwmuster retire n3");
    cluster.site.configure("[[policy]]\nhosts = 'n3'\nproperties = { rack = 'b2' }");
    alerts::wait_for(host, "approval", "n3");
    rig.stop();
    cluster.site.admin("forget n3").exits(1).says("the scheduler may still have these nodes");
    rig.start();
    let job = rig.submit("n3");
    cluster.gpu_of("n3", job);
    cluster.site.admin("retire n3").exits(0);
    cluster.site.admin("forget n3").exits(1).says("not out of the scheduler yet");
    rig.cancel(job);
    let mut said = String::new();
    wait_until("n3 is forgotten", || {
        said = cluster.site.admin("forget n3").stdout;
        said.contains("n3: forgotten")
    });
    assert!(rig.definition("n3").is_empty() && cluster.listing("n3").is_null());

    // What it has said would happen does.
    cluster.report("n3", &healthy("n3"));
    if said.contains("comes back as retired") {
        wait_until("n3 is retired again", || cluster.listing("n3")["retired"] == true);
        assert!(rig.definition("n3").is_empty());
    } else {
        cluster.site.wait_synced(&["n3"]);
        cluster.assert_serves_both_gpus("n3");
    }
}
