//! Nodes that `scontrol reboot` takes down and brings back.

use super::rig::{Slurm, lab_with};
use crate::{
    changes::{
        cluster::{Cluster, broken},
        rigs::Rig,
    },
    common::wait_until,
};

const REBOOTS: &str = "RebootProgram=/bin/true\nResumeTimeout=600";

pub fn a_faulty_node_returns_closed(release: &str) {
    let lab = lab_with(release, REBOOTS);
    let nodes = ["n1", "n2", "n3", "n4"];
    let (cluster, slurm) = (Cluster::init(&lab, "").with(&nodes), Slurm::beside(lab.host()));
    nodes.iter().for_each(|node| slurm.wait_for_state(node, "IDLE"));
    slurm.host.ok("scontrol reboot n1; scontrol reboot ASAP nextstate=resume n2; scontrol reboot ASAP n3
                   scontrol update nodename=n4 state=drain reason=fan; scontrol reboot n4");
    nodes.iter().for_each(|node| slurm.wait_for_flag(node, "REBOOT_ISSUED"));
    let queued = nodes.map(|node| lab.submit(node));

    for node in nodes {
        slurm.daemons("stop", node);
        cluster.agent(node, &broken(node), "--wait-synced").exits(0);
        slurm.daemons("boot", node);
    }
    nodes[..3].iter().for_each(|node| slurm.wait_for_state(node, "IDLE+FAIL"));
    slurm.wait_for_state("n4", "IDLE+DRAIN");
    queued.iter().for_each(|&job| lab.assert_waits(job));

    nodes.iter().for_each(|node| cluster.heal(node));
    nodes.iter().zip(queued).take(3).for_each(|(node, job)| _ = cluster.gpu_of(node, job));
    assert!(slurm.drained("n4").is_some_and(|reason| reason.starts_with("fan")));
}

pub fn a_fence_outlasts_what_erases_a_drain(release: &str) {
    let lab = lab_with(release, REBOOTS);
    let nodes = ["n1", "n2", "n3"];
    let (mut cluster, slurm) = (Cluster::init(&lab, "").with(&nodes), Slurm::beside(lab.host()));
    let running = ["n2", "n3"].map(|node| lab.submit(node));
    running.iter().for_each(|&job| drop(lab.granted(job)));
    slurm.host.ok("scontrol reboot ASAP reason=firmware n[2-3]");
    nodes.iter().for_each(|node| cluster.report(node, &broken(node)));
    nodes.iter().for_each(|node| cluster.wait_fenced(node, "fault"));
    slurm.host.ok("scontrol reboot ASAP nextstate=resume n1");
    slurm.wait_for_flag("n1", "REBOOT_ISSUED");
    nodes.iter().for_each(|node| slurm.wait_for_flag(node, "FAIL"));
    let reserved = || slurm.host.run("scontrol show reservation | grep -o 'fault-n.' | sort | xargs").stdout;
    let pending = if release == "bookworm" { "" } else { "fault-n2 fault-n3" };
    wait_until("reservations back FAIL where that is needed", || reserved().trim() == pending);

    // With no collector, nothing can put a fence back.
    cluster.site.collector = None;
    slurm.host.ok("scontrol cancel_reboot n2; slurm-lab boot n1");
    slurm.wait_for_state("n1", "IDLE+FAIL");
    // Only now, so that Slurm's reason for each is one that it found after the orders.
    let queued = nodes.map(|node| lab.submit(node));
    queued.iter().for_each(|&job| lab.assert_waits(job));

    cluster.site.start();
    nodes.iter().for_each(|node| cluster.heal(node));
    cluster.gpu_of("n1", queued[0]);
    cluster.gpu_of("n2", queued[1]);
    // The reboot that is still due gets its own drain back.
    slurm.wait_for_drain("n3", "firmware");
    slurm.wait_for_state("n3", "MIXED+DRAIN+REBOOT_REQUESTED");
    assert_eq!(reserved().trim(), "");
    assert!(running.iter().all(|&job| lab.runs(job)));
}
