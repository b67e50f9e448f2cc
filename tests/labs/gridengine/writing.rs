//! What a write leaves alone, and what happens when it cannot be made.

use serde_json::json;

use super::rig::{Cell, TWO_GPUS, two_gpus};
use crate::common::{
    data,
    site::{CONFIG, Site},
    wait_until,
};

const FOUR_GPUS: &str = "32-threads-4-gpus.xml";

pub fn what_is_the_administrators_survives(release: &str) {
    let cell = Cell::simulated(release, "n1 n2");
    cell.host.ok("(qconf -sc; echo 'ngpus gpu INT <= YES YES 0 0') >table; qconf -Mc table; qmod -d all.q@n1
        qconf -mattr exechost complex_values h_vmem=100G n1; qconf -mattr exechost complex_values slots=12 n2");
    let theirs = || cell.host.ok("qconf -sq all.q -shgrp @allhosts; qselect -qs d; qconf -sc | grep ngpus | xargs");
    let before = theirs();
    let mut site = Site::init(&cell.host, "--scheduler gridengine");
    site.set("gridengine", "memory_complex = 'mem_free'");
    site.configure("[[policy]]\nproperties = { rack = 'row 1,slots=1' }");
    site.start();
    site.push("n1", FOUR_GPUS);
    site.push("n2", FOUR_GPUS);
    site.admin("plan").exits(3).says("slots=16 (was 12)");
    assert!(!cell.host.ok("qconf -sc -shgrpl -se n1").contains("hwmuster"), "audit mode wrote");

    cell.host.ok(r#"sed -i 's/^mode = .*/mode = "write"/' site/collector.toml"#);
    site.start();
    site.wait_synced(&["n1"]);
    let values = cell.values("n1");
    assert_eq!(["h_vmem", "slots", "ngpus", "rack"].map(|key| &values[key]), ["100G", "16", "4", "row_1_slots_1"]);
    assert_eq!(values["mem_free"], "30540M");
    assert_eq!(cell.values("n2"), [("slots".into(), "12".into())].into());
    site.admin("apply").exits(0);
    assert_eq!(cell.values("n2")["slots"], "16");
    site.admin("plan").exits(0).says("consumed for each slot");
    let job = cell.submit("-pe smp 4 -l gpu=1,rack=row_1*");
    assert_eq!(cell.wait_running(job), "n2=4");

    cell.host.ok("sed -i '/^properties/d' site/collector.toml");
    site.admin("apply").exits(0);
    assert_eq!((cell.values("n1").get("rack"), &cell.values("n1")["h_vmem"][..]), (None, "100G"));
    assert_eq!(theirs(), before);
}

pub fn bad_names_and_a_frozen_qmaster_block_nothing_else(release: &str) {
    let cell = Cell::simulated(release, "n1 n2.a.test n3.a.test n4 n8 n9");
    cell.host.ok("sed -i -e 's/ n4 n4/ n4 n5/' -e '/ n8 /d' /etc/hosts; echo '10.77.9.7 n7.a.test n7' >>/etc/hosts");
    let site = cell.site("timeout = '5s'");
    for node in ["n5", "n6", "n8", "n3.b.test", "n1.a.test", "n2", "n7"] {
        site.push(node, FOUR_GPUS);
    }
    site.wait_synced(&["n1.a.test", "n2", "n7"]);
    for host in ["n1", "n2.a.test", "n7.a.test"] {
        assert_eq!(cell.values(host)["gpu"], "4");
    }
    site.wait_for_log("resolves the name to n4, another host");
    site.wait_for_log("cannot resolve the host name");
    site.admin("plan n8").exits(3).says("cannot resolve the host name");
    site.admin("plan").exits(3).says("n3.a.test, in another domain").says("is in no queue");
    assert!(cell.values("n4").is_empty() && cell.values("n3.a.test").is_empty());

    cell.signal_qmaster("STOP");
    site.push("n9", FOUR_GPUS);
    site.admin("plan").exits(1).says("qconf gave no answer within 5s. Check that sge_qmaster responds");
    site.admin("nodes").exits(0).says("n9");
    cell.signal_qmaster("CONT");
    site.wait_synced(&["n9"]);
    cell.stop_qmaster();
    site.admin("plan").exits(1).says("Check that sge_qmaster is running");
    cell.start_qmaster();
    site.admin("plan n9").exits(0);
}

pub fn many_hosts_take_few_calls_and_one_that_is_refused_holds_up_none(release: &str) {
    let names = (1..=200).map(|n| format!("n{n}")).collect::<Vec<_>>();
    let cell = Cell::simulated(release, &names.join(" "));
    let mut site = Site::init(&cell.host, "--scheduler gridengine --mode audit");
    site.start();
    let mut report = site.report("n1", FOUR_GPUS);
    for name in &names {
        report["node"] = name.as_str().into();
        assert_eq!(site.send(&report).0, 200);
    }
    site.collector = None;
    cell.host.ok(r#"mkdir bin; sed -i -e 's/^mode = .*/mode = "write"/' -e 's|^bin = .*|bin = "/scratch/bin"|' site/collector.toml
        for tool in qconf qstat qrstat; do
          printf '#!/bin/sh\necho $1 >>/scratch/calls\nexec /usr/lib/gridengine/%s "$@"\n' $tool >bin/$tool; chmod +x bin/$tool
        done"#);
    site.admin("apply").exits(0);
    assert_eq!(cell.members("@hwmuster_gpu").split(' ').count(), 200);
    let calls = cell.host.read("calls");
    assert!(calls.lines().count() < 50, "{calls}");

    // Grid Engine refuses a limit that a reservation exceeds.
    cell.host.ok("qconf -au jobuser arusers");
    cell.host.run_as_user("qrsub -d 600 -a $(date -d '+2 days' +%Y%m%d%H%M) -pe smp 16 -l h=n100").exits(0);
    site.set("gridengine", "slots_per_gpu = 1");
    site.admin("apply").says("n100").says("qconf refused");
    let written = cell.host.ok("qconf $(qconf -sel | sed 's/^/-se /') | grep -c cpu_slots=12");
    assert_eq!((written.trim(), cell.values("n100").get("cpu_slots")), ("199", None));
}

pub fn an_empty_cell_is_filled_and_only_by_a_manager(release: &str) {
    let cell = Cell::simulated(release, "");
    cell.host.ok("qconf -dq all.q; qconf -dhgrp @allhosts; echo '10.77.9.1 n1' >>/etc/hosts");
    let mut site = Site::init(&cell.host, "--scheduler gridengine");
    assert!(cell.host.read(CONFIG).contains(r#"mode = "write""#));
    cell.host.ok("cp site/collector.toml write.toml; sed -i 's/^mode = .*/mode = \"audit\"/' site/collector.toml");
    site.start();
    site.push("n1", FOUR_GPUS);
    site.collector = None;

    cell.host.ok("cp write.toml site/collector.toml; chown -R jobuser site");
    let as_user = |command| cell.host.run_as_user(&format!("hwmuster {command} --config /scratch/{CONFIG}"));
    as_user("plan").exits(3).says("gpu=4");
    as_user("apply").exits(1).says("Make the collector's account a manager");
    cell.host.ok("qconf -am jobuser");
    as_user("apply").exits(0);
    assert_eq!(cell.values("n1")["gpu"], "4");

    as_user("plan").exits(3).says("it is in no queue");
    cell.host.ok("qconf -mattr exechost complex_values gpu=1 n1");
    as_user("apply").exits(0);
    assert_eq!(cell.values("n1")["gpu"], "4");
}

pub fn fences_and_retirement(release: &str) {
    let cell = Cell::simulated(release, "n1 n2");
    let site = cell.site("");
    let healthy = two_gpus(&site, "n1");
    site.send(&healthy);
    site.push("n2", TWO_GPUS);
    site.wait_synced(&["n1", "n2"]);
    let running = cell.submit("-l gpu=1,h=n1");
    cell.wait_running(running);

    // Without the hooks nobody knows which GPU a job takes, so one faulty GPU fences the host.
    let mut faulty = healthy.clone();
    faulty["gpus"][1]["defects"] = json!(["uncorrectable-memory"]);
    site.send(&faulty);
    wait_until("n1 is fenced", || cell.fence("n1").is_some());
    cell.host.run_as_user("qhost -F hwmuster_fence -h n1").says("hwmuster_fault:_").says("0000:84:00.0");
    let waiting = cell.submit("-l h=n1");
    cell.wait_held(waiting, "hwmuster_fenced");
    cell.delete(&[waiting]);

    cell.host.ok("qconf -mattr resource_quota enabled false hwmuster_fenced; qmod -d all.q@n1
        qconf -dattr hostgroup hostlist n1 @hwmuster_fenced");
    site.admin("apply");
    assert_eq!(cell.members("@hwmuster_fenced"), "n1");
    cell.host.run("qconf -srqs hwmuster_fenced | xargs").says("enabled TRUE");
    for _ in 0..3 {
        site.send(&healthy);
    }
    wait_until("the fence is lifted", || cell.fence("n1").is_none());
    assert_eq!(cell.members("@hwmuster_fenced"), "");
    assert_eq!(cell.host.ok("qselect -qs d; qmod -e all.q@n1 >/dev/null"), "all.q@n1\n");

    cell.host.ok("qconf -au jobuser arusers");
    cell.host.run_as_user("qrsub -d 600 -a $(date -d '+2 days' +%Y%m%d%H%M) -l h=n2").exits(0);
    site.admin("retire n2").exits(1).says("would break reservation 1");
    site.admin("retire n1");
    wait_until("n1 is fenced", || cell.fence("n1").is_some());
    assert!(cell.runs(running) && cell.values("n1")["slots"] == "2");
    cell.delete(&[running]);
    wait_until("n1 is retired", || cell.values("n1")["slots"] == "0");
    assert_eq!(cell.members("@hwmuster_gpu"), "n2");
    let next = cell.submit("-l gpu=1,h=n1");
    cell.wait_held(next, "n1");
    site.admin("accept n1").exits(0);
    cell.wait_running(next);
}

pub fn the_printed_commands_can_be_run_twice(release: &str) {
    let cell = Cell::simulated(release, "n1");
    cell.host.ok("qconf -mattr exechost complex_values h_vmem=100G n1");
    cell.host.write(FOUR_GPUS, std::fs::read(data(FOUR_GPUS)).unwrap());
    let options = "--format gridengine --slots-per-gpu 1 --whole-nodes all.q";
    cell.host.ok(&format!("hwmuster --probe --node n1 --topology {FOUR_GPUS} {options} >define.sh"));
    let run = || (cell.host.ok("sh define.sh >&2; qconf -sc -sq all.q -srqs"), cell.values("n1"));
    let first = run();
    assert_eq!(run(), first);
    assert_eq!(first.1["h_vmem"], "100G");
    let job = cell.submit("-pe whole16 16 -l gpu=4,cpu_slots=0");
    assert_eq!(cell.wait_running(job), "n1=16");

    // The collector would have written just that.
    let site = cell.site("slots_per_gpu = 1\nwhole_nodes = true\nwhole_node_queues = ['all.q']");
    site.push("n1", FOUR_GPUS);
    site.admin("plan").exits(0);
}
