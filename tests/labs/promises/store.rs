//! A store that is damaged, lost, or restored from a backup.

use std::fs;

use rusqlite::Connection;
use tempfile::TempDir;

use crate::{
    changes::{
        cluster::{Cluster, broken, healthy},
        rigs::Rig,
    },
    common::{host::Host, nvml::Gpu, wait_until},
};

pub fn a_retirement_outlives_the_store(rig: &dyn Rig) {
    let mut cluster = Cluster::init(rig, "").with(&["n1", "n2"]);
    cluster.site.admin("retire n2").exits(0);
    wait_until("n2 is out", || rig.definition("n2").is_empty());
    cluster.settle("n2");

    cluster.site.collector = None;
    rig.host().ok("rm -r site/state");
    cluster.site.start();
    cluster.heal("n2");
    cluster.report("n1", &healthy("n1"));
    cluster.site.wait_synced(&["n1"]);
    cluster.settle("n2");
    assert_eq!(rig.definition("n2"), "");
    cluster.site.admin("apply");
    assert_eq!(rig.definition("n2"), "");
    assert_eq!(cluster.listing("n2")["retired"], true);

    cluster.site.admin("accept n2").exits(0);
    cluster.site.wait_synced(&["n2"]);
    cluster.gpu_of("n2", rig.submit("n2"));
}

pub fn a_restored_backup_opens_no_faulty_node(rig: &dyn Rig) {
    let mut cluster = Cluster::init(rig, "").with(&["n1"]);
    cluster.heal("n1");
    cluster.settle("n1");
    cluster.site.collector = None;
    rig.host().ok("tar -cf backup.tar site");
    cluster.site.start();
    cluster.report("n1", &broken("n1"));
    cluster.wait_fenced("n1", "fault");

    cluster.site.collector = None;
    rig.host().ok("rm -r site; tar -xf backup.tar");
    cluster.site.start();
    // Once another node is defined, a whole pass has seen the restored store.
    cluster.report("n2", &healthy("n2"));
    cluster.site.wait_synced(&["n2"]);
    cluster.site.admin("accept n1");
    assert!(rig.fence("n1").is_some());
    rig.erase_fence("n1");
    cluster.wait_fenced("n1", "fault");
    let job = cluster.assert_closed_for_fault("n1");

    (0..2).for_each(|_| cluster.report("n1", &healthy("n1")));
    cluster.settle("n1");
    assert!(rig.fence("n1").is_some());
    cluster.report("n1", &healthy("n1"));
    cluster.gpu_of("n1", job);
}

pub fn a_restored_backup_brings_no_gpu_back(rig: &dyn Rig) {
    let mut cluster = Cluster::init(rig, "").with(&["n1"]);
    cluster.site.collector = None;
    rig.host().ok("tar -cf backup.tar site");
    cluster.site.start();
    let smaller = healthy("n1").with(1, Gpu::lose);
    cluster.report("n1", &smaller);
    cluster.site.admin("accept n1");
    cluster.site.wait_synced(&["n1"]);
    cluster.wait_open("n1");
    let definition = rig.definition("n1");

    cluster.site.collector = None;
    rig.host().ok("rm -r site; tar -xf backup.tar");
    let applied = cluster.site.admin("apply");
    assert_eq!(rig.definition("n1"), definition);
    applied.exits(3).says("next report");

    // The card has been repaired, so the approval holds.
    cluster.site.start();
    wait_until("n1 has both GPUs", || {
        cluster.report("n1", &healthy("n1"));
        rig.definition("n1") != definition
    });
    cluster.wait_open("n1");
    cluster.assert_serves_both_gpus("n1");
}

/// Edits a copy, because SQLite resolves the links in a lab's path and so leaves the lab. No collector may run.
fn edit_store(host: &Host, statement: &str) {
    let (copy, state) = (TempDir::new().unwrap(), host.file("site/state"));
    for file in ["inventory.db", "inventory.db-wal"].into_iter().filter(|file| state.join(file).exists()) {
        fs::copy(state.join(file), copy.path().join(file)).unwrap();
    }
    assert_eq!(Connection::open(copy.path().join("inventory.db")).unwrap().execute(statement, []).unwrap(), 1);
    host.ok("rm -f site/state/inventory.db-{wal,shm}");
    fs::copy(copy.path().join("inventory.db"), state.join("inventory.db")).unwrap();
}

pub fn a_damaged_value_stops_no_fence(rig: &dyn Rig) {
    let damaged = [("n1", "watch"), ("n2", "ledger"), ("n3", "reported")];
    let mut cluster = Cluster::init(rig, "").with(&["n1", "n2", "n3", "n4"]);
    cluster.site.collector = None;
    for (node, column) in damaged {
        edit_store(rig.host(), &format!("UPDATE nodes SET {column} = '{{\"cut' WHERE key = '{node}'"));
    }
    cluster.site.start();

    cluster.report("n4", &broken("n4"));
    cluster.wait_fenced("n4", "fault");
    for command in ["nodes", "nodes --format json", "plan"] {
        let run = cluster.site.admin(command);
        assert!(matches!(run.code, Some(0 | 3)) && run.stdout.contains("n4"), "{run:?}");
    }
    for (node, _) in damaged {
        cluster.report(node, &healthy(node).with(0, Gpu::lose));
        cluster.wait_fenced(node, "fault");
        cluster.assert_closed_for_fault(node);
    }
}
