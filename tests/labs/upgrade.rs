//! A site that the last release left in the middle of its work, on each scheduler.

use libtest_mimic::Trial;

use crate::{
    cases,
    changes::rigs::{Rig, SlurmLab},
    common::{
        release,
        site::{CONFIG, Site},
        wait_until,
    },
    gridengine::rig::Cell,
    oar::rig::Oar,
    slurm::rig::{CONF, GPU_NODE, SHRINK_MEMORY},
};

pub fn trials() -> Vec<Trial> {
    let on = |kind, cases| crate::trials(kind, &["bookworm"], cases);
    let trials = [
        on("slurm", cases![upgrade_from_the_release_on_slurm]),
        on("oar", cases![upgrade_from_the_release_on_oar]),
        on("gridengine", cases![upgrade_from_the_release_on_gridengine]),
    ];
    trials.into_iter().flatten().collect()
}

fn upgrade_from_the_release_on_slurm(release: &str) {
    let restore = format!(
        r#"{SHRINK_MEMORY} {GPU_NODE}
        for n in n{{1..8}}; do cp {GPU_NODE} /etc/slurm-lab/$n.xml; done
        printf '%s\n' GresTypes=gpu 'Include hwmuster-nodes.conf' >>{CONF}
        echo 'Include hwmuster-gres.conf' >/etc/slurm/gres.conf
        cp released/hwmuster-* /etc/slurm; touch -d '1 minute ago' /etc/slurm/*
        slurm-lab restart controller; slurm-lab start 'n[1-3,5-8]'
        while read -r n reason; do scontrol update nodename=$n state=drain reason="$reason"; done <released/drains"#
    );
    let lab = SlurmLab::start(release);
    upgrade(&lab, "slurm", &restore);
    assert!(lab.definition("n2").contains("Spec"), "no core is reserved in {}", lab.definition("n2"));
}

fn upgrade_from_the_release_on_oar(release: &str) {
    let restore = r"/labs/oar/sql.sh <released/resources.sql
        { echo 'COPY admission_rules (priority, enabled, rule) FROM STDIN;'; cat released/rule; } | /labs/oar/sql.sh";
    let oar = Oar::start(release);
    upgrade(&oar, "oar", restore);
    assert_eq!(oar.definition("n2").lines().count(), 14);
}

fn upgrade_from_the_release_on_gridengine(release: &str) {
    let restore = r#"qconf -as n1,n2,n3,n4,n5,n6,n7,n8; qconf -Mc released/complexes
        while read -r group members; do
          printf 'group_name %s\nhostlist %s\n' $group "${members:-NONE}" >group; qconf -Ahgrp group
        done <released/groups
        qconf -Arqs released/quotas; qconf -Mq released/queue
        while read -r n values; do qconf -rattr exechost complex_values $values $n; done <released/hosts"#;
    let cell = Cell::simulated(release, "n1 n2 n3 n4 n5 n6 n7 n8");
    upgrade(&cell, "gridengine", restore);
    assert_eq!(cell.values("n2")["slots"], "14");
}

/// `restore` gives the scheduler what the release had written. The jobs that held the changes up have ended since.
fn upgrade(rig: &dyn Rig, scheduler: &str, restore: &str) {
    let host = rig.host();
    // The fixtures' own address is free in every lab.
    let mut site = Site::init_at(host, "127.0.0.1:7443", "");
    release::install(&site, scheduler);
    host.ok(&format!("cp released/collector.toml {CONFIG}\n{restore}"));
    let (changing, steady) = (["n1", "n2", "n8"], ["n3", "n4", "n5", "n6", "n7"]);
    let state = |node| (rig.definition(node), rig.fence(node));
    let (before, untouched) = (changing.map(|node| rig.definition(node)), steady.map(state));
    for (node, kind) in [("n1", "change"), ("n5", "fault"), ("n7", "burn-in"), ("n8", "change")] {
        assert!(rig.fence(node).is_some_and(|fence| fence.contains(kind)), "{node} has no fence for {kind}");
    }

    release::assert_nothing_is_lost(&site);
    let plan = site.admin("plan").exits(3).says("n3: held").says("n4: retired").says("n6: BRAKE");
    assert!(!plan.stdout.contains("waits for `hwmuster apply "), "{}", plan.stdout);

    site.start();
    release::replay(&site, "n1", "heartbeat");
    release::replay(&site, "n2", "report");
    site.wait_synced(&changing);
    for (node, definition) in changing.into_iter().zip(before) {
        assert_ne!(rig.definition(node), definition, "{node}");
        let job = rig.submit(node);
        wait_until(&format!("a job runs on {node}"), || rig.runs(job));
    }
    assert_eq!(steady.map(state), untouched);
    let listed = |node: &str, key: &str| site.admin(&format!("nodes {node} --format json")).json()[0][key].clone();
    wait_until("the change fences are gone", || changing.iter().all(|node| listed(node, "fence").is_null()));
    let standings = ["held", "retired", "fenced", "braked", "burn-in"];
    assert_eq!(steady.map(|node| listed(node, "standing")), standings);
    release::assert_history_is_kept(&site);

    site.admin("release n7").exits(0);
    wait_until("the burn-in has ended", || rig.fence("n7").is_none());
}
