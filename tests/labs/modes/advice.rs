//! Runs the commands that messages advise, as they are printed.

use crate::{
    changes::cluster::{Cluster, broken, healthy},
    common::{
        host::{Host, Run},
        nvml::Gpu,
        site::Site,
    },
    gridengine::rig::Cell,
};

/// Runs the last command in `text` that starts with these words, from another folder than the site's.
#[track_caller]
pub fn follow(host: &Host, text: &str, start: &str) -> Run {
    let start = format!("hwmuster {start} ");
    let command = text.rsplit('`').find(|piece| piece.starts_with(&start));
    host.run(&format!("cd /; {}", command.unwrap_or_else(|| panic!("no `{start}...` in:\n{text}"))))
}

/// With backquotes around its commands.
fn page(site: &Site, route: &str) -> String {
    site.get(route).1.replace("<code>", "`").replace("</code>", "`").replace("&#39;", "'")
}

pub fn it_works_as_printed(cell: &Cell) {
    let site = Site::init(&cell.host, "--scheduler gridengine --mode write");
    let cluster = Cluster::on(cell, site, "brake_minimum = 0").with(&["n1", "n2", "n3"]);
    let (host, site) = (&cell.host, &cluster.site);
    let said = |command: &str| site.admin(command).stdout;

    // Advice for some nodes approves nothing for the others.
    site.configure("[[policy]]\nproperties = { rack = 'b2' }");
    site.wait_for_log("n3: differs from the scheduler");
    for text in [said("plan"), said("nodes"), page(site, "/")] {
        assert!(text.contains("`hwmuster apply 'n[1-3]' --config /"), "{text}");
    }
    follow(host, &said("plan 'n[1-2]'"), "apply 'n[1-2]'").exits(0);
    assert_eq!(["n1", "n2", "n3"].map(|node| cell.values(node).contains_key("rack")), [true, true, false]);
    follow(host, cluster.listing("n3")["status"].as_str().unwrap(), "apply n3").exits(0);
    assert_eq!(cell.values("n3")["rack"], "b2");

    cluster.report("n1", &healthy("n1").with(0, Gpu::lose));
    cluster.report("n2", &broken("n2"));
    ["n1", "n2"].iter().for_each(|node| cluster.settle(node));
    follow(host, &page(site, "/nodes/n1"), "apply n1").exits(0).says("n1: fenced (fault)");
    follow(host, &page(site, "/nodes"), "apply n2").exits(0).says("n2: fenced (fault)");
    follow(host, &site.log(), "accept n1").exits(0).says("without GPU");
    cluster.report("n1", &healthy("n1"));
    follow(host, &said("show n1"), "accept n1").exits(0);
    assert_eq!(cell.values("n1")["gpu"], "2");

    follow(host, &said("hold n1"), "release n1").exits(0).says("n1: matches");
    follow(host, &said("retire n1"), "accept n1").exits(0).says("n1: matches");
    cluster.report("n4", &healthy("n3"));
    follow(host, &said("plan"), "rename n3 n4").exits(0).says("n3: retired");

    site.configure("[[policy]]\nburn_in = true");
    cluster.report("n5", &healthy("n5"));
    follow(host, &said("apply n5"), "release --burn-in n5").exits(0).says("n5: matches");
    follow(host, &site.admin("show n6").exits(1).stderr, "nodes").exits(0);
}
