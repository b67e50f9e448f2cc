//! From an agent's report to a job on the right cores.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::rig::{Oar, cpuset, distinct, job_id};
use crate::common::{
    cpus, data, kfd,
    nvml::{Gpu, Nvml, Scenario},
    site::Site,
    wait_until,
};

const EIGHT: &str = "24-cores-8-gpus.xml";

pub fn eight_jobs_get_eight_gpus_with_local_cores(release: &str) {
    let oar = Oar::start(release);
    let site = Site::init(&oar.host, "--scheduler oar").started();
    site.push("n1", "only-threads.xml");
    site.push("n2", EIGHT);
    site.wait_synced(&["n1", "n2"]);
    assert_eq!(oar.of_host("n2").len(), 24);
    assert_eq!(site.log().matches("admission rule").count(), 1, "{}", site.log());

    let report = site.report("n2", EIGHT);
    let jobs = (0..8).map(|_| oar.submit("-l /host=1/gpu=1")).collect_vec();
    let mut devices = BTreeSet::new();
    for &job in &jobs {
        let granted = oar.granted(job);
        let minor: usize = distinct(&granted, "gpudevice").into_iter().exactly_one().unwrap().parse().unwrap();
        assert_eq!(granted.len(), 3);
        assert!(cpuset(&granted).is_subset(&cpus(report["gpus"][minor]["local_cpus"].as_str().unwrap())));
        devices.insert(minor);
    }
    assert_eq!(devices.len(), 8);

    // The CPU node is idle, and OAR by itself would take its cores for a ninth GPU.
    let ninth = oar.submit("-l /host=1/gpu=1");
    assert_eq!(distinct(&oar.granted(oar.submit("-l /host=1/core=1")), "host"), ["n1".into()].into());
    oar.assert_waits(ninth);
    oar.cancel(jobs[0]);
    assert_eq!(distinct(&oar.granted(ninth), "host"), ["n2".into()].into());
}

pub fn uneven_gpus_threads_and_a_second_push(release: &str) {
    let oar = Oar::start(release);
    let mut site = oar.site();
    site.push("n1", "gpus-1-and-2.xml");
    site.push("n2", "64-cores-1-gpu.xml");
    site.wait_synced(&["n1", "n2"]);
    let all = oar.resources("1 = 1");
    assert_eq!([all.len(), distinct(&all, "core").len()], [80, 80]);
    assert_eq!(oar.of_host("n1")[0].get("cpuset"), "0,16");
    let logged = oar.sql("SELECT DISTINCT attribute FROM resource_logs ORDER BY 1");
    assert_eq!(logged.lines().join(" "), "core cpu cpuset gpu gpudevice host state");

    let (before, log) = (oar.fingerprint(), site.log());
    site.push("n1", "gpus-1-and-2.xml");
    site.push("n1", "gpus-1-and-2.xml");
    site.wait_synced(&["n1", "n2"]);
    assert_eq!(site.log(), log);
    site.admin("plan").exits(0).says("n[1-2]: matches");
    site.admin("apply").exits(0);
    // The scheduler holds all that is ours, so a collector that has lost its store has nothing to write either.
    site.collector = None;
    oar.host.ok("rm -r site/state");
    site.start();
    site.push("n1.cluster.example", "gpus-1-and-2.xml");
    site.wait_synced(&["n1.cluster.example"]);
    assert_eq!(oar.fingerprint(), before);

    let request = "-p \"gpu_model = 'Tesla M2090' AND gpu_count = 3 AND memnode > 30000\" -l /host=1/gpu=1";
    let jobs = (0..3).map(|_| oar.submit(request)).collect_vec();
    let shares: BTreeSet<_> = jobs.iter().map(|&job| cpuset(&oar.granted(job))).collect();
    assert_eq!(shares, ["0-7,16-23", "8-11,24-27", "12-15,28-31"].map(cpus).into());
}

pub fn a_real_job_is_confined_to_its_cpuset(release: &str) {
    let oar = Oar::with(release, &[("LAB_CONFINE", "1"), ("LAB_HOSTS", "n1")]);
    let site = oar.site();
    site.agent("--node n1").exits(0);
    site.wait_synced(&["n1"]);
    let last = oar.of_host("n1").pop().unwrap();
    let command =
        format!("oarsub -p 'core = {}' -l /core=1 -O out 'grep Cpus_allowed_list /proc/self/status'", last.get("core"));
    oar.wait_for(job_id(&oar.host.run_as_user(&command).exits(0)), "Terminated");
    let output = oar.host.read("/home/jobuser/out");
    assert_eq!(cpus(output.split_once(':').unwrap().1), cpus(&last.get("cpuset")));
}

pub fn printed_commands_take_free_ids_and_skip_a_known_host(release: &str) {
    let oar = Oar::start(release);
    let site = Site::init(&oar.host, "--scheduler oar --mode audit");
    let add = |node: &str| {
        oar.host.run(&format!("hwmuster --probe --format oar --node {node} --topology gpus-1-and-2.xml | sh"))
    };
    add("n1").exits(0).says("added 16 resources");
    add("n2").exits(0);
    wait_until("all are Alive", || distinct(&oar.resources("1 = 1"), "state") == ["Alive".into()].into());
    let before = oar.fingerprint();
    add("n1.example").exits(0).says("skipped");
    assert_eq!(oar.fingerprint(), before);
    let all = oar.resources("1 = 1");
    assert_eq!(["cpu", "core", "gpu"].map(|level| distinct(&all, level).len()), [4, 32, 6]);

    // A collector that comes later finds nothing to change.
    let site = site.started();
    site.push("n1", "gpus-1-and-2.xml");
    site.admin("plan").exits(0);
    assert_eq!(cpuset(&oar.granted(oar.submit("-p \"gpudevice = '2'\" -l /host=1/gpu=1"))), cpus("12-15,28-31"));
}

pub fn audit_mode_and_plan_write_nothing(release: &str) {
    let oar = Oar::start(release);
    oar.host.ok("oarnodesetting -a -h old1");
    // Only the read-only account works now.
    oar.host.ok("cp -p /etc/oar/oar.conf . && sed -i 's/^DB_BASE_PASSWD=.*/DB_BASE_PASSWD=wrong/' /etc/oar/oar.conf");
    let site = Site::init(&oar.host, "--scheduler oar").started();
    assert!(site.init.stdout.contains("audit mode"));
    let before = oar.fingerprint();
    for node in ["n1", "n2", "n3"] {
        site.push(node, EIGHT);
    }
    site.wait_for_log("n3: differs from the scheduler");
    let plan = site.admin("plan").exits(3).says("n[1-3]: differs").says("+ 24 resources").says("+ admission rule");
    plan.says("+ GPU 0000:7f:00.0 (Tesla M2075): CPUs 19,21,23, gpudevice 7");
    site.admin("apply").exits(1).says("audit mode never writes");
    assert_eq!(oar.fingerprint(), before);
}

pub fn reports_are_kept_while_the_database_is_down_and_one_bad_node_stops_no_other(release: &str) {
    let oar = Oar::start(release);
    let mut site = Site::init(&oar.host, "--scheduler oar");
    site.host
        .write("site/collector.toml", site.host.read("site/collector.toml").replace("rule = true", "rule = false"));
    // A site with an INT gpudevice, a rule of its own, and a sequence that the REST API has left behind.
    oar.host.ok("oarproperty -a gpudevice");
    oar.sql(
        "ALTER TABLE resources ADD CONSTRAINT not_n2 CHECK (network_address <> 'n2');
         INSERT INTO resources (resource_id, network_address) VALUES (1, 'old1')",
    );
    let rules = oar.sql("SELECT count(*) FROM admission_rules");
    oar.host.ok("service postgresql stop");
    site.start();
    let mut crowded = site.report("n3", "only-threads.xml");
    let cpus = crowded["cores"][0]["cpus"].clone();
    crowded["cores"] = [crowded["cores"][0].clone()].into();
    crowded["gpus"] = site.report("n3", EIGHT)["gpus"].clone();
    for gpu in crowded["gpus"].as_array_mut().unwrap() {
        (gpu["local_cpus"], gpu["assigned_cpus"]) = (cpus.clone(), "".into());
    }
    let mut hostile = site.report("n4", EIGHT);
    hostile["gpus"][0]["model"] = "x'||current_user||'; DROP TABLE jobs; --\n$(reboot)".into();
    assert_eq!([site.send(&crowded).0, site.send(&hostile).0], [200, 200]);
    site.push("n1", EIGHT);
    site.push("n2", EIGHT);
    site.wait_for_log("cannot read OAR");
    wait_until("the page says that the pass failed", || site.get("/").1.contains("out of date: cannot read OAR"));
    assert!(site.metrics()["pass_errors_total"] > 0.0 && site.curl("", "/health").0 == 200);
    site.admin("plan").exits(1).says("cannot log in to its database");

    site.start();
    oar.host.ok("service postgresql start");
    site.wait_synced(&["n1", "n4"]);
    site.wait_for_log("n2: the write failed: PostgreSQL says: new row for relation \"resources\" violates check");
    site.wait_for_metrics(&[("nodes{state=\"failed\"}", 2)]);
    wait_until("the failed write is counted", || site.metrics()["scheduler_write_errors_total"] > 0.0);
    site.wait_for_log("n3: cannot be written: GPU 0000:05:00.0 gets no core");
    assert_eq!(distinct(&oar.resources("1 = 1"), "network_address"), ["n1", "n4", "old1"].map(String::from).into());
    assert_eq!(oar.of_host("n1")[23].0["gpudevice"], 7);
    assert_eq!(oar.of_host("n4")[0].get("gpu_model"), "x current_user DROP TABLE jobs -- reboot");
    assert_eq!(oar.sql("SELECT count(*) FROM admission_rules"), rules);
}

pub fn a_changed_policy_waits_for_apply_and_for_the_job(release: &str) {
    let oar = Oar::start(release);
    let site = oar.site();
    site.push("n1", EIGHT);
    site.wait_synced(&["n1"]);
    oar.host.ok("oarproperty -c -a rack && oarnodesetting -h n1 -p rack=b2 && oarnodesetting -r 24 -p drain=YES");
    let job = oar.submit("-l /host=1/gpu=1");
    let (granted, before) = (oar.granted(job), oar.of_host("n1"));

    site.configure("[[policy]]\nhosts = 'n1'\nreserved_cores = 2\ncores_per_gpu = 2\nproperties = { room = 'east' }");
    site.wait_for_log("waits for `hwmuster apply ");
    assert_eq!(oar.of_host("n1"), before);
    site.admin("apply").exits(0).says("n1: its change waits until it is fenced and idle");
    let second = oar.submit("-l /host=1/gpu=1");
    oar.assert_waits(second);
    assert_eq!(distinct(&oar.granted(job), "gpu"), distinct(&granted, "gpu"));

    oar.cancel(job);
    assert_eq!(oar.granted(second).len(), 2);
    site.wait_synced(&["n1"]);
    let after = oar.of_host("n1");
    let kept = |property| assert_eq!(distinct(&after, property), distinct(&before, property));
    ["resource_id", "cpu", "core", "cpuset", "rack"].into_iter().for_each(kept);
    assert_eq!(cpuset(&oar.resources("state = 'Dead'")), cpus("0,1"));
    assert_eq!(distinct(&oar.resources("drain = 'YES' AND state = 'Alive'"), "resource_id"), ["24".into()].into());
    assert_eq!(oar.resources("room = 'east'").len(), 22);
    assert_eq!(site.log().matches("n1: written to OAR (approved by apply)").count(), 1, "{}", site.log());

    // Back again: the same rows return to service.
    oar.cancel(second);
    site.configure("[[policy]]\nreserved_cores = 0\ncores_per_gpu = 3");
    site.admin("apply n1").exits(0);
    site.wait_synced(&["n1"]);
    let gpus =
        |rows: &[super::rig::Resource]| rows.iter().map(|row| (row.get("resource_id"), row.get("gpu"))).collect_vec();
    assert_eq!(gpus(&oar.resources("state = 'Alive'")), gpus(&before));
    assert_eq!(oar.resources("drain = 'YES'").len(), 1);
}

pub fn a_faulty_gpu_is_fenced_alone_and_mig_instances_replace_their_parent(release: &str) {
    const TOPOLOGY: &str = "gpus-1-and-2.xml";
    let oar = Oar::start(release);
    let site = oar.site();
    let whole = Scenario::of_topology(&data(TOPOLOGY));
    let nvml = Nvml::install(&oar.host, "n1", &whole);
    let report = |driver: &Scenario| {
        nvml.set(driver);
        site.agent(&format!("--node n1 --topology {TOPOLOGY} {} --wait-synced", nvml.option())).exits(0);
    };
    // What a job gets that asks for every GPU on offer.
    let offered = || {
        let job = oar.submit("-l /host=1/gpu=BEST");
        let devices = distinct(&oar.granted(job), "gpudevice").into_iter().join(" ");
        oar.cancel(job);
        devices
    };
    report(&whole);
    report(&whole.with(1, Gpu::lose));
    assert_eq!(offered(), "0 2");

    let split = whole.with(0, |gpu| gpu.split(&["3g.20gb", "1g.5gb"]));
    (0..3).for_each(|_| report(&split));
    site.wait_synced(&["n1"]);
    assert_eq!(offered(), "1 2");
    site.admin("plan").exits(0).says("a device minor cannot name an instance");

    oar.host.ok("sed -i 's/^gpudevice_form = .*/gpudevice_form = \"path\"/' site/collector.toml");
    site.admin("apply").exits(0);
    site.wait_synced(&["n1"]);
    assert_eq!(offered().matches("/dev/nvidia0,/dev/nvidia-caps/").count(), 2);
    report(&whole.with(0, |gpu| gpu.split(&["7g.40gb"])));
    site.wait_synced(&["n1"]);
    let granted = oar.granted(oar.submit("-p \"gpu_model LIKE '% 7g.40gb'\" -l /gpu=1"));
    assert_eq!(cpuset(&granted), cpus("0-7,16-23"));
}

pub fn amd_partitions_replace_their_gpu(release: &str) {
    const TOPOLOGY: &str = "32-threads-4-gpus.xml";
    let oar = Oar::start(release);
    let site = oar.site();
    let [a, b, c, d] = kfd::addresses(&oar.host, TOPOLOGY).map(kfd::AmdGpu::at);
    let report = |first: kfd::AmdGpu| {
        let options = kfd::install(&oar.host, "n1", TOPOLOGY, &[d.clone(), c.clone(), first, b.clone()]);
        site.agent(&options).exits(0);
        site.wait_synced(&["n1"]);
    };
    // What jobs get that take all the GPUs for which this holds, one each.
    let given = |condition: &str, count: usize| {
        let jobs = (0..count).map(|_| oar.submit(&format!("-p \"{condition}\" -l /gpu=1"))).collect_vec();
        let granted = jobs.iter().map(|&job| oar.granted(job)).collect_vec();
        jobs.into_iter().for_each(|job| oar.cancel(job));
        granted.iter().map(|rows| (distinct(rows, "gpudevice").iter().join(" "), cpuset(rows))).sorted().collect_vec()
    };
    report(a.clone());
    assert_eq!(given("gpudevice = '0'", 1), [("0".into(), cpus("12-15,28-31"))]);

    report(a.divided(2));
    let halves = |names: [&str; 2]| [(names[0].into(), cpus("0-1,16-17")), (names[1].into(), cpus("2-3,18-19"))];
    assert_eq!(given("gpu_model LIKE '% dpx_nps1'", 2), halves(["2", "3"]));
    oar.host.ok("sed -i 's/^gpudevice_form = .*/gpudevice_form = \"path\"/' site/collector.toml");
    site.admin("apply").exits(0);
    site.wait_synced(&["n1"]);
    assert_eq!(given("gpu_model LIKE '% dpx_nps1'", 2), halves(["/dev/dri/renderD130", "/dev/dri/renderD131"]));
}

pub fn a_large_write_can_be_suspended_between_its_batches(release: &str) {
    suspend_a_large_write(&Oar::start(release));
}

/// Ctrl-Z leaves whole hosts and no lock, and the ids that a person takes meanwhile are not given out again.
pub fn suspend_a_large_write(oar: &Oar) {
    Site::init(&oar.host, "--scheduler oar --mode write");
    // With job control, since the kernel stops no orphaned process group.
    let script = r#"set -em
        mkdir fleet; for n in $(seq 150); do cp 64-cores-1-gpu.xml fleet/n$n.xml; done
        sql() { echo "$1" | /labs/oar/sql.sh; }
        hwmuster import --name-by-file fleet/*.xml --config site/collector.toml >import.log 2>&1 &
        writer=$!
        while [ "$(sql 'SELECT count(*) FROM resources')" = 0 ]; do kill -0 $writer; done
        kill -TSTP $writer
        until grep -q '^State:.T' /proc/$writer/status; do kill -0 $writer; done
        sql 'SELECT count(*) FROM resources' >halfway
        sql "UPDATE resources SET core = 50000 WHERE core = 1"
        kill -CONT $writer
        wait -f $writer || true"#;
    oar.host.write("suspend.sh", script);
    oar.host.ok("bash suspend.sh");
    let halfway: usize = oar.host.read("halfway").trim().parse().unwrap();
    assert!(halfway.is_multiple_of(64) && halfway < 9600, "{halfway}");
    // Had the server ended a stopped transaction, the rest would have failed.
    let ids = oar.sql("SELECT count(DISTINCT core), count(DISTINCT gpu), max(core) FROM resources");
    assert_eq!(ids, format!("9600|150|{}", 50_000 + 9600 - halfway), "{}", oar.host.read("import.log"));
}
