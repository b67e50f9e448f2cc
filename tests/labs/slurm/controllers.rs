//! Controllers that hang, that no client can find, or whose clocks are not the nodes'.

use super::rig::{CONF, Slurm, lab_with};
use crate::{
    changes::{
        cluster::{Cluster, broken, healthy, renumbered},
        rigs::Rig,
    },
    common::wait_until,
};

pub fn a_hung_controller_holds_up_nothing(release: &str) {
    let lab = lab_with(release, "SlurmctldHost=backup\nSlurmctldTimeout=6");
    let host = lab.host();
    host.ok(&format!("sed -i s/NoInAddrAny/NoInAddrAny,NoCtldInAddrAny/ {CONF}"));
    let (cluster, slurm) = (Cluster::init(&lab, "").with(&["n1", "n2"]), Slurm::beside(host));
    let job = slurm.submit("-w n2");
    slurm.given(job);
    cluster.site.admin("doctor").says("each backup controller (backup) must get our files").says("each login node");
    let closed = |controller: &str, node: &str| {
        host.write("client.conf", format!("ClusterName=lab\nSlurmctldHost={controller}\n"));
        host.run(&format!("SLURM_CONF=$PWD/client.conf sinfo -h -n {node} -o %E")).stdout.starts_with("hwmuster fault")
    };
    slurm.daemons("start", "backup");
    wait_until("the backup answers", || host.run("scontrol ping").stdout.matches("UP").count() == 2);

    host.ok("kill -STOP $(cat /run/slurm-backup.pid)");
    cluster.agent("n1", &broken("n1"), "--wait-synced=30s").exits(0);
    assert!(closed("head", "n1"));
    lab.assert_waits(lab.submit("n1"));
    // Nor was any round lost to it.
    assert!(!cluster.site.log().contains("gave no answer"));

    host.ok("kill -CONT $(cat /run/slurm-backup.pid); slurm-lab stop controller");
    cluster.report("n2", &broken("n2"));
    wait_until("the backup has taken over, and n2 is drained", || closed("backup", "n2"));
}

pub fn a_typo_in_slurm_conf_holds_up_no_fence(release: &str) {
    let lab = lab_with(release, "");
    let nodes = ["n1", "n2", "n3", "n4", "n5"];
    let (cluster, host) = (Cluster::init(&lab, "").with(&nodes), lab.host());
    let (slurm, right) = (Slurm::beside(host), host.read(CONF));
    nodes.iter().for_each(|node| slurm.wait_for_state(node, "IDLE"));
    let edits = [
        Some(format!("{right}SchedulerTyp=sched/backfill\n")),
        Some(right.replace("SlurmctldHost", "SlurmctldHots")),
        Some(format!("{right}Include nowhere.conf\n")),
        None,
    ];
    for (node, edit) in nodes.into_iter().zip(edits) {
        match edit {
            Some(text) => host.write(CONF, text),
            None => drop(host.ok(&format!("rm {CONF}"))),
        }
        cluster.agent(node, &broken(node), "--wait-synced=30s").exits(0);
        if node == "n1" {
            cluster.site.admin("plan").exits(3).says("Slurm cannot read slurm.conf").says("SchedulerTyp");
        }
        host.write(CONF, &right);
        cluster.assert_closed_for_fault(node);
    }

    // The file goes in the middle of a round, between the look at the node and its drain.
    let removal = format!("case $* in *'show node'*5*) rm -f {CONF}; esac");
    host.write("wrapper", format!("#!/bin/sh\n/scratch/scontrol \"$@\"; status=$?\n{removal}\nexit $status\n"));
    let replace = |file| host.ok(&format!("install {file} /usr/bin/next; mv /usr/bin/next /usr/bin/scontrol"));
    host.ok("cp /usr/bin/scontrol .");
    replace("wrapper");
    cluster.agent("n5", &broken("n5"), "--wait-synced=30s").exits(0);
    replace("scontrol");
    host.ok(&format!("test ! -e {CONF}"));
    host.write(CONF, &right);
    cluster.assert_closed_for_fault("n5");
}

pub fn clocks_that_differ_and_a_long_reservation_hold_up_no_change(release: &str) {
    let lab = lab_with(release, "");
    let host = lab.host();
    host.ok("cd /etc/slurm-lab; echo -20 >controller.clock; echo -50 >n1.clock; echo +30 >n2.clock");
    let nodes = ["n1", "n2", "n3"];
    let (cluster, slurm) = (Cluster::init(&lab, "").with(&nodes), Slurm::beside(host));
    let started = |node| {
        let ask = format!("SLURM_TIME_FORMAT=%s scontrol show node {node} | grep -oP 'SlurmdStartTime=\\K\\d+'");
        wait_until("its slurmd has registered", || host.run(&ask).code == Some(0));
        host.ok(&ask).trim().parse::<i64>().unwrap()
    };
    let [behind, ahead] = ["n1", "n2"].map(started);
    assert!(ahead - behind > 60, "the clocks are {behind} and {ahead}");
    host.ok("scontrol create reservation=project starttime=now duration=365-0 users=jobuser nodes=n3");

    nodes.iter().for_each(|node| cluster.report(node, &renumbered(&healthy(node))));
    nodes.iter().for_each(|node| cluster.site.wait_for_log(&format!("{node}: unfenced")));
    cluster.gpu_of("n1", lab.submit("n1"));
    cluster.gpu_of("n2", lab.submit("n2"));
    cluster
        .gpu_of("n3", slurm.submit("--reservation=project --gres=gpu:1 --cpus-per-gpu=1 --gres-flags=enforce-binding"));
}
