//! How many nodes are closed: by a roll-out, and under the brake.

use itertools::Itertools;

use crate::{
    changes::{
        cluster::{Cluster, broken},
        rigs::Rig,
    },
    common::{host::Host, site::CONFIG, wait_until},
    slurm::rig::{GPU_NODE, Slurm},
};

/// Slurm 22.05 needs a restart of slurmd, and here the collector has no command for that.
pub fn a_rollout_that_nobody_finishes_closes_only_rolling_nodes(host: &Host) {
    const NODES: [&str; 4] = ["n1", "n2", "n3", "n4"];
    let slurm = Slurm::start(host);
    let site = &slurm.site;
    slurm.bring_up(&NODES, GPU_NODE);
    // One question to Slurm, so that the count is of one moment.
    let closed = || {
        let shown = host.run("scontrol -o show node 'n[1-4]'").stdout;
        let is_drained = |node: &&str| {
            shown.lines().any(|line| line.starts_with(&format!("NodeName={node} ")) && line.contains("+DRAIN"))
        };
        let closed = NODES.into_iter().filter(is_drained).collect_vec();
        assert!(closed.len() <= 2, "{closed:?} are drained");
        closed
    };
    let plan_says = |node: &str, text| site.admin(&format!("plan {node}")).stdout.contains(text);
    let awaits_restart = |node: &&str| plan_says(node, "slurmd must be restarted");

    host.ok(&format!("sed -i '/^restart_slurmd/d' {CONFIG}"));
    site.set("safety", "rolling_nodes = 2");
    site.set("slurm", "gpu_types = { tesla_m2090 = 'fermi' }");
    site.admin("apply");
    wait_until("two nodes wait for their slurmd", || closed().into_iter().filter(awaits_restart).count() == 2);
    // Another whole pass finds their slots taken.
    site.admin("apply");
    let first = closed();
    for node in NODES.into_iter().filter(|node| !first.contains(node)) {
        assert!(plan_says(node, "rolling_nodes"), "{node} does not say why it waits");
        assert!(slurm.node(node, "Gres").starts_with("gpu:tesla_m2090:4"));
    }

    wait_until("the roll-out has ended", || {
        closed().into_iter().filter(awaits_restart).for_each(|node| slurm.daemons("restart", node));
        site.admin("plan").code == Some(0)
    });
    NODES.into_iter().for_each(|node| slurm.wait_for_state(node, "IDLE"));
    slurm.given(slurm.submit("-N 4 --gres=gpu:fermi:4"));
}

pub fn nodes_that_people_drained_do_not_fill_the_brake(rig: &dyn Rig) {
    let cluster = Cluster::init(rig, "brake_minimum = 1").with(&["n1", "n2", "n3"]);
    for node in ["n1", "n2"] {
        rig.drain_by_hand(node);
        cluster.report(node, &broken(node));
        cluster.settle(node);
    }
    cluster.report("n3", &broken("n3"));
    cluster.settle("n3");
    assert_ne!(cluster.listing("n3")["standing"], "braked");
    cluster.wait_fenced("n3", "fault");
    cluster.assert_closed_for_fault("n3");

    for node in cluster.site.admin("nodes --format json").json().as_array().unwrap() {
        assert!(node["standing"] != "fenced" || !node["fence"].is_null(), "{node}");
    }
    cluster.heal("n1");
    cluster.settle("n1");
    wait_until("only the person's drain is left", || rig.is_drained_by_hand("n1") && rig.fence("n1").is_none());
}
