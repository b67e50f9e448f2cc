//! Nodes that power saving turns off and on, and those that come and go.

use super::rig::{NODES_FILE, Slurm, lab_with};
use crate::{
    changes::{
        cluster::{Cluster, broken, healthy, renumbered},
        rigs::{Rig, TOPOLOGY},
    },
    common::wait_until,
};

const POWER_SAVING: &str = "SuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTime=3600\nSuspendTimeout=5\n\
                            ResumeTimeout=600\nSlurmctldParameters=power_save_interval=1";

pub fn the_job_that_a_node_boots_for_lives(release: &str) {
    let lab = lab_with(release, POWER_SAVING);
    let nodes = ["n1", "n2", "n3"];
    let (cluster, slurm) = (Cluster::init(&lab, "").with(&nodes), Slurm::beside(lab.host()));
    nodes.iter().for_each(|node| slurm.wait_for_state(node, "IDLE"));
    cluster.report("n2", &broken("n2"));
    cluster.wait_fenced("n2", "fault");
    let for_faulty = lab.submit("n2");
    slurm.host.ok("scontrol update nodename=n[1-3] state=power_down");
    nodes.iter().for_each(|node| slurm.wait_for_flag(node, "POWERED_DOWN"));
    slurm.daemons("stop", "n[1-3]");

    let first = lab.submit("n1");
    slurm.wait_for_flag("n1", "POWERING_UP");
    cluster.agent("n1", &renumbered(&healthy("n1")), "--wait-synced").exits(0);
    let second = lab.submit("n1");
    lab.assert_waits(second);
    slurm.daemons("boot", "n1");
    cluster.wait_fenced("n1", "change");
    lab.granted(first);
    wait_until("our reservation is gone", || !slurm.host.ok("scontrol show reservation").contains("hwmuster"));
    assert_eq!(slurm.job_state(second), "PENDING");
    lab.cancel(first);
    cluster.gpu_of("n1", second);

    // A node that is off has no slurmd to wait for.
    cluster.site.configure(
        "[[policy]]\nhosts = 'n3'\nmemory_headroom = '50%'\n[[slurm.nodes]]\nhosts = 'n3'\noptions = 'TmpDisk=1'",
    );
    cluster.site.admin("apply n3");
    wait_until("n3 is changed and open", || slurm.node("n3", "TmpDisk") == "1" && slurm.drained("n3").is_none());
    assert!(slurm.node("n3", "State").contains("POWERED_DOWN"));
    lab.assert_waits(for_faulty);
    assert!(slurm.node("n2", "State").contains("FAIL+POWERED_DOWN"));
}

pub fn cloud_and_dynamic_nodes_are_known_by_their_hosts(release: &str) {
    let shape = "Sockets=2 CoresPerSocket=1 ThreadsPerCore=1";
    let lab = lab_with(release, &format!("{POWER_SAVING}\nMaxNodeCount=20\nNodeName=node[01-02] {shape} State=CLOUD"));
    let (cluster, slurm) = (Cluster::init(&lab, "").with(&["n1"]), Slurm::beside(lab.host()));
    let host = slurm.host;
    let state = |node| host.ok(&format!("sinfo -hN -n {node} -O StateComplete:0"));
    let start = |node: &str, hostname: &str| {
        host.ok(&format!("scontrol update nodename={node} state=power_up"));
        slurm.wait_for_flag(node, "POWERING_UP");
        host.ok(&format!(
            "scontrol update nodename={node} nodehostname={hostname}; cp {TOPOLOGY} /etc/slurm-lab/{node}.xml"
        ));
    };
    start("node01", "n8");
    cluster.agent("n8", &broken("n8"), "--wait-synced").exits(0);
    slurm.daemons("boot", "node01");
    slurm.wait_for_state("node01", "IDLE+CLOUD+FAIL");
    let queued = slurm.submit("-w node01");
    lab.assert_waits(queued);

    // The host serves another node next.
    host.ok("slurm-lab stop node01; scontrol update nodename=node01 state=power_down");
    wait_until("node01 is off", || state("node01").contains("fail+powered_down"));
    start("node02", "n8");
    cluster.wait_fenced("node02", "fault");

    // One whose agent gives Slurm's name is opened while Slurm 22.05 hides it.
    cluster.report("node01", &healthy("node01"));
    cluster.site.admin("release node01");
    slurm.wait_for_flag("node01", "POWERING_UP");

    host.ok(&format!("scontrol create NodeName=node03 NodeHostname=n9 NodeAddr=n9 {shape} State=CLOUD"));
    start("node03", "n9");
    cluster.report("n9", &healthy("n9"));
    cluster.settle("n9");
    cluster.report("n9", &broken("n9"));
    cluster.wait_fenced("node03", "fault");
    assert!(!host.read(NODES_FILE).contains("n9") && !host.read(NODES_FILE).contains("n8"));
}
