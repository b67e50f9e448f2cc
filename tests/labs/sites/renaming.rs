//! A machine under a new name.

use crate::{
    changes::{
        cluster::{Cluster, healthy},
        rigs::Rig,
    },
    common::wait_until,
    gridengine::rig::Cell,
    oar::rig::{Oar, Resource, distinct},
};

pub fn a_drain_and_a_fault_follow_the_machine_there_and_back(rig: &dyn Rig) {
    let cluster = Cluster::init(rig, "").with(&["n1", "n4"]);
    let site = &cluster.site;
    let job = rig.submit("n1");
    cluster.gpu_of("n1", job);
    rig.drain_by_hand("n1");
    cluster.report("n2", &healthy("n1"));
    let said = site.admin("rename n1 n2").exits(0).says("n2: waits: it takes the place of n1").stdout;
    assert!(!said.contains("hwmuster rename"), "{said}");
    site.admin("leave").exits(3).says("n2: is not defined, and will not be");
    rig.cancel(job);
    site.wait_synced(&["n2"]);
    assert!(rig.is_drained_by_hand("n2"));
    let job = rig.submit("n2");
    rig.assert_waits(job);
    rig.resume_by_hand("n2");
    cluster.gpu_of("n2", job);
    rig.cancel(job);

    site.admin("rename n2 n1").exits(0);
    site.wait_synced(&["n1"]);
    assert_eq!((rig.definition("n2").as_str(), &cluster.listing("n2")["retired"]), ("", &true.into()));
    cluster.report("n1", &healthy("n1"));
    cluster.assert_serves_both_gpus("n1");

    // A name that never reports is taken back too, and a retirement loses no drain.
    rig.drain_by_hand("n1");
    site.admin("rename n1 n9").exits(0);
    wait_until("n1 is out", || cluster.listing("n1")["standing"] == "retired");
    site.admin("rename n9 n1").exits(0);
    site.wait_synced(&["n1"]);
    assert!(rig.is_drained_by_hand("n1"));

    // To its new name alone, a machine whose GPU has left the bus would look healthy.
    site.admin("rename n4 n3").exits(0);
    let mut report = cluster.probe("n4");
    report["node"] = "n3".into();
    report["gpus"].as_array_mut().unwrap().pop();
    cluster.send(&report);
    cluster.settle("n3");
    site.admin("plan n3").exits(3).says("is gone from the PCI bus");
    assert_eq!(rig.definition("n3"), "");
    site.admin("accept n3").exits(0);
    site.wait_synced(&["n3"]);
    assert_eq!(cluster.listing("n3")["gpus"], 1);
}

pub fn properties_follow_the_machine(oar: &Oar) {
    let cluster = Cluster::init(oar, "").with(&["n1"]);
    let site = &cluster.site;
    site.push("n3", "only-threads.xml");
    site.wait_synced(&["n3"]);
    oar.host.ok("oarproperty -c -a rack; oarnodesetting -h n1 -h n3 -p besteffort=NO -p deploy=YES -p rack=b2");
    oar.host.ok("oarnodesetting -r 2 -p drain=YES -p rack=b3");
    let values = |node| {
        let of = |row: &Resource| ["besteffort", "deploy", "rack", "drain"].map(|it| row.get(it));
        oar.of_host(node).iter().map(|row| of(row).join(" ")).collect::<Vec<_>>()
    };
    site.admin("rename n1 n2").exits(0);
    cluster.report("n2", &healthy("n1"));
    site.wait_synced(&["n2"]);
    assert_eq!(values("n2"), ["NO YES b2 NO", "NO YES b3 YES"]);
    assert_eq!(oar.granted(oar.submit("-p \"rack = 'b2'\" -l /gpu=1"))[0].get("host"), "n2");

    // Once is enough: what the site sets afterwards stays.
    oar.host.ok("oarnodesetting -h n2 -p rack=c1");
    ["apply", "rename n1 n2"].iter().for_each(|order| _ = site.admin(order).exits(0));
    assert_eq!(distinct(&oar.of_host("n2"), "rack"), ["c1".into()].into());

    // Nothing tells that a machine without GPUs is known, so its new name is defined before the order.
    site.push("n4", "only-threads.xml");
    site.wait_synced(&["n4"]);
    site.admin("retire n3").exits(0);
    site.admin("rename n3 n4").exits(0);
    site.wait_synced(&["n4"]);
    assert!(values("n4").iter().all(|row| row == "NO YES b2 NO"), "{:?}", values("n4"));
}

pub fn values_groups_and_overrides_follow_the_machine(cell: &Cell) {
    let cluster = Cluster::init(cell, "").with(&["n1"]);
    cell.host.ok("qconf -dattr hostgroup hostlist n2 @allhosts; qconf -au jobuser team");
    cell.host.ok("qconf -mattr exechost complex_values h_vmem=7G n1; qconf -aattr exechost user_lists team n1");
    cell.host.ok("qconf -mattr queue h_rt 7200 all.q@n1; qmod -d all.q@n1");
    cluster.report("n2", &healthy("n1"));
    cluster.site.admin("rename n1 n2").exits(0);
    cluster.site.wait_synced(&["n2"]);
    cluster.site.admin("history n2").says("as under its old name: h_vmem=7G");

    assert_eq!((cell.values("n2")["h_vmem"].as_str(), cell.values("n2")["slots"].as_str()), ("7G", "2"));
    cell.host.run("qconf -se n2 | grep ^user_lists; qconf -sq all.q@n2 | grep ^h_rt").says("team").says("7200");
    assert!(cell.is_drained_by_hand("n2"));
    let job = Rig::submit(cell, "n2");
    cell.wait_held(job, "disabled");
    cell.resume_by_hand("n2");
    cluster.gpu_of("n2", job);
    cell.delete(&[job]);

    // What the site has removed meanwhile does not come back with the old name.
    cell.host.ok("qconf -dattr exechost complex_values h_vmem n2; qconf -purge queue h_rt all.q@n2");
    cell.host.ok("qconf -rattr exechost user_lists NONE n2");
    cluster.site.admin("rename n2 n1").exits(0);
    cluster.site.wait_synced(&["n1"]);
    cell.host.ok("! (qconf -se n1; qconf -sq all.q@n1) | grep -E 'h_vmem=|team|7200'");
    cluster.gpu_of("n1", Rig::submit(cell, "n1"));
    cluster.site.admin("rename n2 n3").exits(1).says("its GPUs are now those of n1");
}

pub fn a_hand_made_layout_follows_the_machine(oar: &Oar) {
    oar.host.ok("oarproperty -c -a host; oarproperty -a cpu -a core -a gpu -a gpudevice");
    let rows = (0..24).map(|i| {
        let (gpu, device) = if i % 3 < 2 { ((i / 3 + 1).to_string(), i / 3) } else { ("NULL".into(), -1) };
        format!("('n1', 'n1', 1, {}, {}, '{}', {gpu}, {device})", i / 12 + 1, i + 1, i % 12 * 2 + i / 12)
    });
    let columns = "network_address, host, state_num, cpu, core, cpuset, gpu, gpudevice";
    oar.sql(&format!("INSERT INTO resources ({columns}) VALUES {}", rows.collect::<Vec<_>>().join(",")));
    oar.host.ok("oarnodesetting -r 1 -r 2 -s Dead");
    let site = oar.site();
    site.push("n1", "24-cores-8-gpus.xml");
    site.wait_synced(&["n1"]);
    let layout = |node| {
        let of = |row: &Resource| ["cpuset", "gpudevice", "state", "drain"].map(|it| row.get(it));
        oar.of_host(node).iter().map(of).collect::<Vec<_>>()
    };
    // Without our admission rule, the cores that have no GPU would pass for one.
    let submit = |gpus| oar.submit(&format!("-l /gpu={gpus} -p 'gpu IS NOT NULL'"));
    let (before, running) = (layout("n1"), submit(1));
    oar.granted(running);
    let waiting = submit(7);
    oar.assert_waits(waiting);

    site.admin("rename n1 n2").exits(0);
    for _ in ["before its first report", "after"] {
        let plan = site.admin("plan").exits(3).stdout;
        assert!(!plan.contains("would have no node"), "{plan}");
        site.push("n2", "24-cores-8-gpus.xml");
    }
    oar.cancel(running);
    assert_eq!(distinct(&oar.granted(waiting), "host"), ["n2".into()].into());
    site.wait_synced(&["n2"]);
    assert_eq!(layout("n2"), before);
    site.admin("plan").exits(0);
}
