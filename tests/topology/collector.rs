//! The collector's dumps, joined with its reports. The labs have the schedulers.

use serde_json::json;

use super::{
    common::{
        data,
        dumps::{Fabric, port_guid},
        host::Host,
        nvml::{Nvml, Scenario},
        site::Site,
        wait_until,
    },
    leaves, two_leaves,
};

const TOPOLOGY: &str = "2-cores-2-gpus.xml";

fn report_ports(site: &Site, node: &str) {
    let mut report = site.report(node, TOPOLOGY);
    let port = |rail| json!({ "card": format!("mlx5_{rail}"), "number": 1, "state": "active", "guid": format!("{:#018x}", port_guid(node, rail)) });
    report["ports"] = json!([port(0), port(1)]);
    assert_eq!(site.send(&report).0, 200);
    site.host.write(&format!("{node}.json"), report.to_string());
}

fn placed(site: &Site, options: &str) -> String {
    leaves(&site.admin(&format!("topology --format slurm {options}")).stdout).join(" ")
}

#[test]
fn the_collector_follows_a_file_and_joins_by_guid() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let mut fabric = Fabric::rail_optimised([2, 0, 2], 2, 1);
    for (node, rail) in itertools::iproduct!(1..=4, 0..2) {
        let (guid, leaf) = (port_guid(&format!("n{node}"), rail), format!("g{}r{rail}", (node - 1) / 2));
        fabric.plug_as("MT4129 ConnectX7 Mellanox Technologies", guid, &leaf, "4xNDR");
    }
    host.write("site/dump", fabric.plug("login1", 0, "g1r0").dump());
    ["n1", "n2", "n3"].iter().for_each(|node| report_ports(&site, node));
    assert_eq!(placed(&site, "--fabric site/dump"), "login1,n3 n[1-2]");
    assert_eq!(
        leaves(&host.ok("hwmuster topology --format slurm --fabric site/dump --reports n[123].json")),
        ["login1,n3", "n[1-2]"]
    );

    site.configure("[fabric]\ndumps = ['dump']");
    site.wait_for_log("the fabric has 4 hosts on 2 leaves");
    site.admin("topology --unmatched")
        .exits(0)
        .says(&format!("adapter {:#018x}", port_guid("n4", 1)))
        .says("2 adapters of no known host");
    report_ports(&site, "n4");
    site.wait_for_log("the fabric has 5 hosts on 2 leaves");
    let before = site.admin("topology --format slurm").stdout;

    host.write("site/dump", fabric.power_off("n3").power_off("login1").remove(port_guid("n2", 1)).port_list());
    site.wait_for_log("n2: a rail is missing");
    assert_eq!(site.admin("topology --format slurm").exits(3).says("login1,n3: not in the last dump").stdout, before);
    site.admin("plan").says("a rail is missing");
    assert_eq!(site.admin("topology --format slurm --fabric site/dump").stdout, before);
    host.write("other", Fabric::of(&[("x", "m1")]).dump());
    assert_eq!(placed(&site, "--fabric other"), "m1");

    host.write("site/dump", &fabric.dump()[..900]);
    site.wait_for_log("the fabric's earlier dump still counts");
    site.admin("plan").exits(3).says("cut short");
    assert_eq!(site.admin("topology --format slurm").exits(3).says("cut short").stdout, before);

    host.write("site/dump", fabric.dump());
    assert_eq!(placed(&site, "--accept"), "n[1-2] n[3-4]");
    site.admin("retire n3").exits(0);
    assert_eq!(placed(&site, "--refresh"), "n4 n[1-2]");
}

#[test]
fn a_command_runs_on_the_timer_and_the_brake_holds_a_mass_move() {
    let host = Host::local();
    let site = Site::init(&host, "");
    let offer = |fabric: &Fabric| {
        host.write("next", fabric.dump());
        host.ok("mv next site/dump");
    };
    offer(&two_leaves());
    site.set("safety", "brake_minimum = 1");
    site.configure("[fabric]\ncommand = 'cat dump && test ! -e broken'\ninterval = '1s'");
    assert_eq!(placed(&site, ""), "n[1-2] n[3-4]", "without a collector, the command takes the first dump");
    let site = site.started();
    site.admin("doctor").says("the command of [fabric] can be started");

    offer(two_leaves().plug("n2", 0, "right"));
    site.wait_for_log("n2 moved");
    offer(two_leaves().plug("n3", 0, "left"));
    site.wait_for_log("the brake holds, since the new one moves 2 of 4 hosts");
    assert_eq!(placed(&site, "--refresh"), "n1 n[2-4]");
    site.admin("topology --accept").exits(0).says("n[1-3]");
    site.wait_for_log("the fabric's dump is accepted");

    host.write("site/broken", "");
    site.wait_for_log("it ended with exit status 1");
    offer(&two_leaves());
    assert_eq!(placed(&site, "--refresh"), "n4 n[1-3]");
    host.ok("rm site/broken");
    wait_until("the next dump is taken", || placed(&site, "") == "n[1-2] n[3-4]");
}

#[test]
fn nvlink_domains_become_blocks() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let driver = |node: &str| Scenario::of_topology(&data(TOPOLOGY)).on_node(node);
    let nvml = Nvml::install(&host, "any", &driver("any"));
    for (node, cluster, clique) in [("n1", 7, 1), ("n2", 7, 1), ("n3", 7, 2), ("n4", 7, 2), ("n5", 0, 0)] {
        nvml.set(&driver(node).in_domain(cluster, clique));
        site.agent(&format!("--node {node} --topology {TOPOLOGY} {}", nvml.option())).exits(0);
    }
    assert_eq!(placed(&site, "--slurm-version 24.11"), "n[1-2] n[3-4]");
    site.admin("topology --format slurm --slurm-version 22.05").exits(1).says("has no blocks");
    site.admin("topology").exits(0).says("NVLink domain 00000000-0000-0000-0000-000000000007.2: 2 hosts: n[3-4]");
}
