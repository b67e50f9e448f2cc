//! Port GUIDs and the NVLink domain.

use super::*;
use common::{
    nvml::{Fabric, Gpu},
    site::Site,
    sysfs::Sysfs,
};

const CLUSTER: u128 = 0x0f8a_31c2_77de_4b10_9c55_e1d2_a3b4_c5f6;
const DOMAIN: &str = "0f8a31c2-77de-4b10-9c55-e1d2a3b4c5f6.32766";
const MEMBER: Fabric = Fabric { cluster: CLUSTER, clique: 32766, ..Fabric::REGISTERED };

#[test]
fn a_domain_is_one_with_which_all_gpus_have_registered() {
    let (host, members) = (Host::local(), healthy().in_domain(CLUSTER, MEMBER.clique));
    let nvml = Nvml::install(&host, "n", &members);
    let second = |fabric| members.with(1, |gpu| gpu.fabric = Some(fabric));
    let cases = [
        (members.clone(), "", Some(DOMAIN)),
        (members.clone(), "--quick", Some(DOMAIN)),
        (second(Fabric { version: 2, ..MEMBER }), "", Some(DOMAIN)),
        (second(Fabric { version: 1, ..MEMBER }), "", Some(DOMAIN)),
        (second(Fabric { state: 0, ..Fabric::REGISTERED }), "", Some(DOMAIN)),
        (members.with(1, Gpu::lose), "", Some(DOMAIN)),
        (second(Fabric { clique: 1, ..MEMBER }), "--ignore-gpu 05:00.0", Some(DOMAIN)),
        (second(Fabric { clique: 1, ..MEMBER }), "", None),
        (second(Fabric { cluster: 1, ..MEMBER }), "", None),
        (second(Fabric { state: 2, ..MEMBER }), "", None),
        (second(Fabric { status: 999, ..MEMBER }), "", None),
        (healthy().in_domain(0, 1), "", None),
        (healthy(), "", None),
    ];
    for (number, (scenario, options, expected)) in cases.into_iter().enumerate() {
        nvml.set(&scenario);
        let probe = format!("hwmuster --probe --format json --topology {} {}", data(FOUR_GPUS), nvml.option());
        assert_eq!(host.run(&format!("{probe} {options}")).json()["nvlink_domain"].as_str(), expected, "case {number}");
    }
}

#[test]
fn both_are_reported_and_captured_and_their_names_replaced() {
    let host = Host::local();
    let sysfs = Sysfs::new(&host, "tree");
    (1..=5).for_each(|card| sysfs.add_card(&format!("mlx5_{card}"), &format!("0000:4{card}:00.0")));
    sysfs.set_guid("mlx5_1", 0x0002_c903_00a1_b2c3);
    sysfs.set_guid("mlx5_2", 0xb83f_d203_00a1_b2c4);
    sysfs.set_port("mlx5_2", "state", "1: DOWN");
    sysfs.set_guid("mlx5_3", 0);
    sysfs.set_port("mlx5_4", "gids/0", "fe80");
    let nvml = Nvml::install(&host, "n", &healthy().in_domain(CLUSTER, MEMBER.clique));
    let names = |options: &str| {
        let report = host.run(&format!("hwmuster --probe --format json {options}")).json();
        json!([each(&report["ports"], "guid"), report["nvlink_domain"]])
    };
    let sources = format!("--topology {} {} {}", data(FOUR_GPUS), sysfs.option, nvml.option());
    let expected = json!([["0x0002c90300a1b2c3", "0xb83fd20300a1b2c4", null, null, null], DOMAIN]);
    assert_eq!(names(&format!("{sources} --capture kept.json --keep-names")), expected);
    assert_eq!(names("--replay kept.json --capture public.json"), expected);

    let replaced = names("--replay public.json");
    let [first, second, domain] = [&replaced[0][0], &replaced[0][1], &replaced[1]].map(|it| it.as_str().unwrap());
    assert!(first != second && domain.ends_with(".32766"), "{replaced}");
    assert!(["a1b2c", "0f8a31c2"].iter().all(|part| !host.read("public.json").contains(part)));
}

#[test]
fn the_collector_has_both_from_its_agents_and_the_nodes_stay_alike() {
    let host = Host::local();
    let (site, sysfs) = (Site::init(&host, "").started(), Sysfs::new(&host, "tree"));
    let nvml = Nvml::install(&host, "n", &healthy());
    sysfs.add_card("mlx5_0", "0000:41:00.0");
    let report = |node: &str, scenario: Scenario| {
        nvml.set(&scenario.on_node(node));
        site.agent(&format!("--node {node} --topology {FOUR_GPUS} {} {}", sysfs.option, nvml.option())).exits(0);
    };
    let nodes = [("n1", 1), ("n2", 2), ("n3", 3)];
    nodes.iter().for_each(|(node, _)| report(node, healthy()));
    let listing = || each(&site.admin("nodes --format json").json(), "status");
    let before = listing();
    for (node, number) in nodes {
        sysfs.set_guid("mlx5_0", number);
        report(node, healthy().in_domain(CLUSTER + u128::from(number / 3), MEMBER.clique));
    }
    let shown = site.admin("show n2 --format json").json();
    assert_eq!(json!([shown["ports"][0]["guid"], shown["nvlink_domain"]]), json!(["0x0000000000000002", DOMAIN]));
    assert_eq!(listing(), before);
    site.admin("nodes").says("n[1-3]");
}
