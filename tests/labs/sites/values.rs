//! What hwmuster replaced or took out, and has to give back.

use crate::{
    changes::{cluster::Cluster, rigs::Rig},
    common::{site::CONFIG, wait_until},
    gridengine::rig::Cell,
    oar::rig::{Oar, distinct},
};

pub fn a_limit_that_a_policy_replaced_comes_back(cell: &Cell) {
    let cluster = Cluster::init(cell, "").with(&["n1", "n2"]);
    cell.host.ok("qconf -mattr exechost complex_values h_vmem=7G n1");
    let (site, before) = (&cluster.site, cell.host.read(CONFIG));
    let limits = || ["n1", "n2"].map(|node| cell.values(node).remove("h_vmem"));
    site.set("gridengine", "memory_complex = 'h_vmem'");
    site.admin("plan").exits(3).says("(was 7G)");
    site.admin("apply").exits(0);
    site.configure("[[policy]]\nmemory_headroom = '50%'");
    site.admin("apply").exits(0);
    assert!(limits().iter().all(|limit| limit.as_ref().is_some_and(|limit| limit.ends_with('M'))));

    cell.host.write(CONFIG, before);
    site.admin("apply").exits(0);
    assert_eq!(limits(), [Some("7G".into()), None]);
    site.admin("plan").exits(0);
    cell.wait_held(cell.submit("-l hostname=n1,h_vmem=8G"), "h_vmem=7");
}

pub fn a_property_that_a_policy_replaced_comes_back(oar: &Oar) {
    let cluster = Cluster::init(oar, "").with(&["n1", "n2"]);
    oar.host.ok("oarproperty -c -a rack; oarnodesetting -h n1 -p 'rack=row b;2'");
    let (site, before) = (&cluster.site, oar.host.read(CONFIG));
    for rack in ["c1", "c2"] {
        site.configure(&format!("[[policy]]\nproperties = {{ rack = '{rack}' }}"));
        site.admin("apply").exits(0);
        assert_eq!(distinct(&oar.resources("1 = 1"), "rack"), [rack.into()].into());
    }
    oar.host.write(CONFIG, before);
    site.admin("apply").exits(0);
    site.admin("plan").exits(0);
    assert_eq!(distinct(&oar.of_host("n2"), "rack"), [String::new()].into());
    assert_eq!(oar.granted(oar.submit("-p \"rack LIKE 'row b%'\" -l /gpu=1"))[0].get("rack"), "row b;2");
}

pub fn rows_come_back_in_their_hosts_state(oar: &Oar) {
    let site = Rig::site(oar).started();
    let before = oar.host.read(CONFIG);
    let states = |expected: &str| {
        site.wait_synced(&["n1"]);
        assert_eq!(distinct(&oar.of_host("n1"), "state"), [expected.into()].into());
    };
    site.push("n1", "24-cores-8-gpus.xml");
    states("Alive");
    site.configure("[[policy]]\nreserved_cores = 1");
    site.admin("apply").exits(0);
    oar.host.ok("oarnodesetting --sql \"state = 'Alive'\" -s Absent");
    wait_until("the host is Absent", || oar.resources("state = 'Alive'").is_empty());
    oar.host.write(CONFIG, before);
    site.admin("apply").exits(0);
    states("Absent");

    site.admin("retire n1").exits(0);
    site.admin("accept n1").exits(0);
    states("Absent");
    site.admin("plan").says("its resources are Absent");
    let job = oar.submit("-l /core=1");
    oar.assert_waits(job);
    oar.host.ok("oarnodesetting -h n1 -s Alive");
    oar.granted(job);
}
