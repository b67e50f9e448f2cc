//! The collector on OAR's other database.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{
    super::rig::{Oar, cpuset, distinct},
    EIGHT, on_mariadb,
};
use crate::common::{
    cpus, data,
    nvml::{Gpu, Nvml, Scenario},
    site::Site,
    wait_until,
};

const FOUR: &str = "32-threads-4-gpus.xml";

fn rows_by_host(oar: &Oar) -> String {
    oar.sql("SELECT network_address, count(*) FROM resources GROUP BY 1 ORDER BY 1")
}

pub fn a_node_is_defined_fenced_and_changed(release: &str) {
    let oar = on_mariadb(release);
    let site = oar.site();
    site.set("oar", "settle_time = '1s'");
    let healthy = Scenario::of_topology(&data(FOUR));
    let nvml = Nvml::install(&oar.host, "n1", &healthy);
    let push = || site.agent(&format!("--node n1 --topology {FOUR} {}", nvml.option()));
    let submit = || oar.submit("-l /host=1/gpu=1");

    // New: each job gets one GPU and its share, and the node without a GPU is not taken for a fifth.
    push().exits(0);
    site.push("n2", "only-threads.xml");
    site.wait_synced(&["n1", "n2"]);
    let jobs = (0..4).map(|_| submit()).collect_vec();
    let shares: BTreeSet<_> = jobs.iter().map(|&job| cpuset(&oar.granted(job))).collect();
    assert_eq!(shares, ["0-3,16-19", "4-7,20-23", "8-11,24-27", "12-15,28-31"].map(cpus).into());
    let fifth = submit();
    oar.assert_waits(fifth);
    assert_eq!(oar.sql("SELECT DISTINCT state, state_num FROM resources"), "Alive|1");

    let before = oar.fingerprint();
    push().exits(0);
    site.admin("apply").exits(0);
    assert_eq!(oar.fingerprint(), before);

    // Fenced: the job on the lost GPU goes on, and the next one does not get that GPU.
    nvml.set(&healthy.with(1, Gpu::lose));
    push().exits(0);
    let drained = || cpuset(&oar.resources("drain = 'YES'"));
    wait_until("the GPU is fenced", || !drained().is_empty());
    let (on_lost, others): (Vec<u32>, Vec<u32>) = jobs.iter().partition(|&&job| cpuset(&oar.granted(job)) == drained());
    oar.cancel(fifth);
    oar.cancel(on_lost[0]);
    let waiting = submit();
    oar.assert_waits(waiting);
    nvml.set(&healthy);
    wait_until("the fence is lifted", || push().code == Some(0) && drained().is_empty());
    assert_eq!(distinct(&oar.granted(waiting), "gpudevice").len(), 1);
    others.into_iter().for_each(|job| oar.cancel(job));

    // Changed: not before the running job has ended.
    let (held, ids) = (oar.granted(waiting), distinct(&oar.of_host("n1"), "resource_id"));
    site.configure("[[policy]]\nhosts = 'n1'\nreserved_cores = 2\ncores_per_gpu = 2");
    site.admin("apply").exits(0).says("n1: its change waits until it is fenced and idle");
    let next = submit();
    oar.assert_waits(next);
    assert_eq!(distinct(&oar.granted(waiting), "gpu"), distinct(&held, "gpu"));
    oar.cancel(waiting);
    assert_eq!(oar.granted(next).len(), 2);
    site.wait_synced(&["n1"]);
    assert_eq!(distinct(&oar.of_host("n1"), "resource_id"), ids);
    assert_eq!(oar.resources("state = 'Dead'").len(), 2);
    let open_twice =
        "SELECT attribute FROM resource_logs WHERE date_stop = 0 GROUP BY resource_id, 1 HAVING count(*) > 1";
    assert_eq!(oar.sql(open_twice), "");
}

pub fn a_bad_host_and_a_killed_collector_leave_nothing_half_written(release: &str) {
    let oar = on_mariadb(release);
    let mut site = oar.site();
    // Both strike when a host's resources are in, and its log rows are not.
    oar.sql(
        "ALTER TABLE resource_logs ADD CONSTRAINT not_n2 CHECK (value <> 'n2');
         CREATE TRIGGER gate BEFORE INSERT ON resource_logs FOR EACH ROW SET @passed = GET_LOCK('gate', 600)",
    );
    let _gate = oar.host.start("gate", "mariadb -e \"DO GET_LOCK('gate', 0), SLEEP(600)\"");
    wait_until("the gate is shut", || !oar.sql("SELECT IS_USED_LOCK('gate')").is_empty());
    site.push("n1", EIGHT);
    let at_gate = "SELECT count(*) FROM information_schema.processlist WHERE state = 'User lock'";
    wait_until("the write is at the gate", || oar.sql(at_gate) == "1");
    // The columns were added on the way, and the lock has outlived that.
    oar.host.run("mariadb oar -e 'SET lock_wait_timeout = 0; SELECT 1 FROM resources'").exits(1).says("Lock wait");
    site.collector = None;
    oar.host.ok("mariadb -e \"KILL IS_USED_LOCK('gate')\"");
    assert_eq!(rows_by_host(&oar), "");
    oar.sql("DROP TRIGGER gate");

    oar.host.ok(&format!("cp {EIGHT} n2.xml; cp {EIGHT} n3.xml"));
    site.admin("import --name-by-file n2.xml n3.xml").exits(1).says("n2: the write failed: MySQL says: CONSTRAINT");
    site.start();
    site.wait_synced(&["n1", "n3"]);
    assert_eq!(rows_by_host(&oar), "n1|24\nn3|24");
    assert_eq!(oar.sql("SELECT count(DISTINCT core), count(DISTINCT gpu) FROM resources"), "48|16");
    let logged = "SELECT count(*) FROM resources JOIN resource_logs USING (resource_id) WHERE attribute = 'core' AND value = core";
    assert_eq!(oar.sql(logged), "48");
    assert_eq!(oar.sql("SELECT count(*) FROM admission_rules WHERE rule LIKE '# hwmuster%'"), "1");
}

pub fn audit_mode_reads_what_cannot_be_written(release: &str) {
    let oar = on_mariadb(release);
    oar.host.ok("oar_resources_add -H 1 -c 1 | sed 's/-a core/-a CORE/' | sh");
    oar.sql("ALTER TABLE resources ENGINE=MyISAM");
    // This leads to the socket, with the port that the stock file has.
    oar.host.ok("printf '%s\\n' DB_HOSTNAME=localhost DB_PORT=5432 >>/etc/oar/oar.conf");
    let site = Site::init(&oar.host, "--scheduler oar");
    let before = oar.fingerprint();
    site.admin(&format!("import --node n1 {EIGHT}")).exits(3);
    site.admin("plan").exits(3).says("+ 24 resources");

    oar.host.ok("sed -i 's/^mode = .*/mode = \"write\"/' site/collector.toml");
    site.admin("apply").exits(1).says("ALTER TABLE resources ENGINE=InnoDB");
    assert_eq!(oar.fingerprint(), before);
    oar.sql("ALTER TABLE resources ENGINE=InnoDB");
    site.admin("apply").exits(0);
    assert_eq!(oar.sql("SELECT min(core), max(core) FROM resources WHERE host = 'n1'"), "3|26");

    site.configure("[[policy]]\nproperties = { range = 'far' }");
    site.admin("plan").says("range is an SQL keyword");
    oar.host.ok("mariadb-admin shutdown");
    site.admin("plan").exits(1).says("cannot log in to its database");
}

pub fn a_large_write_can_be_suspended_between_its_batches(release: &str) {
    super::super::define::suspend_a_large_write(&on_mariadb(release));
}

pub fn jobs_stay_on_one_leaf(release: &str) {
    super::super::switches::follow_the_cables(&on_mariadb(release));
}
