//! What a site does that could keep a faulty node open.

use crate::{
    changes::{
        cluster::{Cluster, broken, healthy},
        rigs::{Rig, SlurmLab},
    },
    common::{nvml::Gpu, wait_until},
    gridengine::rig::Cell,
    oar::rig::Oar,
};

pub fn reserved_gpus_stop_no_fence(cell: &Cell) {
    let cluster = Cluster::init(cell, "").with(&["n1"]);
    cell.host.ok("qrsub -a $(date -d '2 days' +%Y%m%d%H%M) -d 3600 -q all.q@n1 -l gpu=2");
    cluster.report("n1", &healthy("n1").with(0, Gpu::lose));
    cluster.settle("n1");
    let job = cluster.assert_closed_for_fault("n1");
    assert_eq!(cell.values("n1")["hwmuster_faulty"], healthy("n1").gpus[0].pci);
    let plan = cluster.site.admin("plan").exits(3).says("does not stop reservation 1").stdout;
    assert!(!plan.contains("failed") && !plan.contains("gpu=1"), "{plan}");

    cell.host.ok("qrdel 1");
    assert_eq!(cluster.gpu_of("n1", job), 1);
    cell.delete(&[job]);
    cluster.heal("n1");
    cluster.wait_open("n1");
    cluster.assert_serves_both_gpus("n1");
}

/// Has n1 fail while somebody who has run these statements keeps the transaction open, and does `then`.
fn fence_during(oar: &Oar, statements: &str, then: impl FnOnce(&Cluster)) {
    let cluster = Cluster::init(oar, "").with(&["n1", "n2", "n3"]);
    let (sleep, sessions) = match oar.host.read("/etc/oar/oar.conf").contains("DB_TYPE=\"mysql\"") {
        true => ("sleep", "information_schema.processlist WHERE info"),
        false => ("pg_sleep", "pg_stat_activity WHERE query"),
    };
    oar.host.write("open.sql", format!("BEGIN; {statements};\nSELECT {sleep}(200);"));
    let _session = oar.host.start("session", "/labs/oar/sql.sh <open.sql");
    let sleepers = format!("SELECT count(*) FROM {sessions} LIKE 'SELECT {sleep}%'");
    wait_until("the transaction is open", || oar.sql(&sleepers) == "1");

    // Neither a definition that cannot be written now nor a host that cannot be fenced may be in the way.
    cluster.report("n4", &healthy("n4"));
    ["n3", "n1"].iter().for_each(|node| cluster.report(node, &broken(node)));
    cluster.wait_fenced("n1", "fault");
    then(&cluster);
    assert_eq!(oar.sql(&sleepers), "1");
}

pub fn an_open_transaction_holds_up_no_fence(oar: &Oar) {
    fence_during(oar, "DELETE FROM resource_logs", |cluster| {
        cluster.assert_closed_for_fault("n1");
        cluster.gpu_of("n2", Rig::submit(oar, "n2"));
    });
}

/// On MariaDB each round of OAR's own waits for the transaction, and shuts everybody out meanwhile. Until one begins,
/// nothing may hold up the fence.
pub fn an_open_transaction_holds_up_no_fence_between_rounds(oar: &Oar) {
    oar.host.ok("pkill -STOP -f '[A]lmighty'");
    fence_during(oar, "DELETE FROM resource_logs", |cluster| cluster.site.wait_for_log("resource_logs is locked"));
}

pub fn a_locked_log_and_a_locked_host_hold_up_no_fence(oar: &Oar) {
    fence_during(oar, "TRUNCATE resource_logs; UPDATE resources SET deploy = 'YES' WHERE host = 'n3'", |cluster| {
        cluster.site.wait_for_log("resource_logs is locked");
        cluster.site.wait_for_log("n3: the write failed: cannot set its fence");
    });
}

pub fn a_dead_host_that_boots_with_a_fault_is_fenced(oar: &Oar) {
    let cluster = Cluster::init(oar, "brake_minimum = 1").with(&["n1", "n2"]);
    let set = |node: &str, state: &str| {
        oar.host.ok(&format!("oarnodesetting -h {node} -s {state}"));
        wait_until("the state is set", || oar.of_host(node).iter().all(|row| row.get("state") == state));
    };
    ["n1", "n2"].iter().for_each(|node| set(node, "Dead"));
    cluster.agent("n1", &healthy("n1").with(0, Gpu::lose), "--boot-id second --wait-synced").exits(0);
    assert!(oar.fence("n1").is_some());

    // The brake has no room for a second one, so the gate does not let it pass.
    cluster.agent("n2", &healthy("n2").with(0, Gpu::lose), "--boot-id second --wait-synced 5s").exits(1);
    cluster.site.admin("plan n2").exits(3).says("NOT fenced");
    set("n1", "Alive");
    let jobs = [(); 2].map(|()| Rig::submit(oar, "n1"));
    assert_eq!(cluster.gpu_of("n1", jobs[0]), 1);
    oar.assert_waits(jobs[1]);
}

pub fn a_down_node_that_returns_by_itself_is_fenced(slurm: &SlurmLab) {
    let host = slurm.host();
    host.ok("sed -i '/^ReturnToService/d' /etc/slurm/slurm.conf; echo ReturnToService=2 >>/etc/slurm/slurm.conf");
    let cluster = Cluster::init(slurm, "").with(&["n1", "n2"]);
    let state = |node: &str| host.ok(&format!("sinfo -hN -n {node} -o '%T %E'"));
    host.ok("slurm-lab stop 'n[1-2]'; scontrol update 'nodename=n[1-2]' state=down reason='the fan #2'");
    for node in ["n1", "n2"] {
        cluster.agent(node, &broken(node), "--wait-synced").exits(0);
        assert!(state(node).contains("the fan #2"), "{}", state(node));
    }

    cluster.heal("n2");
    wait_until("n2 is only down", || state("n2").starts_with("down"));
    assert!(state("n2").contains("the fan #2"), "{}", state("n2"));

    let job = slurm.submit("n1");
    assert!(slurm.fence("n1").is_some());
    host.ok("slurm-lab start n1");
    wait_until("n1 has returned", || !host.ok("scontrol show node n1").contains("DOWN"));
    slurm.assert_waits(job);
    cluster.heal("n1");
    cluster.gpu_of("n1", job);
}
