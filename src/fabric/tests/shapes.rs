//! Fabrics that are not trees, and cables that are wrong.

use super::{
    dumps::{port_guid, switch_guid},
    *,
};

#[test]
fn the_leaves_of_a_group_are_one_place_and_pods_stay_apart() {
    let found = cabling(&railed());
    assert_eq!((shape(&found.tree), findings(&found)), (RAILED.into(), String::new()));
    let pods = cabling(&Fabric::rail_optimised([5, 2, 2], 2, 2));
    let expected = "((gpu[00000-00001] gpu[00002-00003]) (gpu[00004-00005] gpu[00006-00007]) gpu[00008-00009])";
    assert_eq!(shape(&pods.tree), expected);
}

#[test]
fn an_odd_host_stays_with_its_group_under_the_same_names_and_gets_a_finding() {
    let mut fabric = railed();
    fabric.remove(port_guid("gpu00001", 2)).plug("gpu00005", 0, "g2r0");
    fabric.plug_as("gpu00009 mlx5_3", port_guid("gpu00009", 3), "g2r3", "2xNDR");
    (0..3).for_each(|rail| _ = fabric.remove(port_guid("gpu00011", rail)));
    let found = cabling(&fabric);
    assert_eq!(found.tree, cabling(&railed()).tree);
    assert_eq!(findings(&found), "gpu00001 RailMissing, gpu00005 WrongGroup, gpu00009 CableSlow, gpu00011 RailMissing");
    let said =
        |index: usize, words: &[&str]| assert!(words.iter().all(|it| found.findings[index].message.contains(it)));
    said(0, &["no link to \"g0r2\""]);
    said(1, &["port 7 of \"g2r0\"", "Move it to \"g1r0\""]);
    said(2, &["\"g2r3\"", "runs at 2xNDR, and its like at 4xNDR"]);
}

#[test]
fn the_hosts_of_a_leaf_that_is_down_each_lack_a_rail() {
    let found = cabling(railed().remove(switch_guid("g1r2")));
    let expected = (4..8).map(|host| format!("gpu{host:05} RailMissing")).join(", ");
    assert_eq!((shape(&found.tree), findings(&found)), (RAILED.into(), expected.clone()));
    assert_eq!(findings(&cabling(Fabric::rail_optimised([2, 4, 4], 2, 1).remove(switch_guid("g1r2")))), expected);
}

#[test]
fn of_two_rails_one_may_be_wrong_on_any_host() {
    let right = Fabric::rail_optimised([3, 4, 2], 3, 1);
    for (host, rail, other) in itertools::iproduct!(0..12, 0..2, 1..3) {
        let name = format!("gpu{host:05}");
        let found = cabling(right.clone().plug(&name, rail, &format!("g{}r{rail}", (host / 4 + other) % 3)));
        assert_eq!(findings(&found), format!("{name} WrongGroup"));
        assert_eq!(Tree { dual_homed: Default::default(), ..found.tree }, cabling(&right).tree);
    }
}

#[test]
fn other_kinds_of_host_are_not_held_to_the_groups_rails_or_speed() {
    let found = cabling(railed().plug_as("login1 mlx5_0", 2, "g0r1", "4xEDR"));
    assert_eq!(findings(&found), "");
    assert!(shape(&found.tree).contains("gpu[00000-00003],login1 "));
}

#[test]
fn neither_a_storage_leaf_nor_a_server_on_two_leaves_joins_groups() {
    for rails in [1, 4] {
        let mut fabric = Fabric::rail_optimised([3, 4, rails], 3, 2);
        (0..12).for_each(|host| _ = fabric.plug(&format!("gpu{host:05}"), 9, "storage"));
        let found = cabling(fabric.plug("oss1", 0, "storage"));
        assert_eq!((shape(&found.tree), findings(&found)), (format!("{RAILED} oss1"), String::new()));
    }
    let mut fabric = Fabric::of(&[("a", "n1 n2 n3 oss1"), ("b", "n4 n5 n6 n7")]);
    assert_eq!(shape(&cabling(fabric.plug("oss1", 1, "b")).tree), "(n[1-3],oss1 n[4-7])");
}

#[test]
fn servers_on_two_leaves_and_hosts_that_take_turns_on_storage_leaves_are_right() {
    let mut few = Fabric::of(&[("a", "n1 n2"), ("b", "n3 n4")]);
    (0..4).map(|it| format!("oss{it}")).for_each(|oss| _ = few.plug(&oss, 0, "a").plug(&oss, 1, "b"));
    let found = cabling(&few);
    assert_eq!((shape(&found.tree), findings(&found)), ("(n[1-2],oss[0-3] n[3-4])".into(), String::new()));

    let mut fabric = Fabric::rail_optimised([4, 4, 1], 4, 1);
    for (oss, port) in itertools::iproduct!(0..4, 0..2) {
        fabric.plug(&format!("oss{oss}"), port, &format!("g{}r0", (oss + port) % 4));
    }
    (0..16).for_each(|host| _ = fabric.plug(&format!("gpu{host:05}"), 9, ["even", "odd"][host % 2]));
    let found = cabling(&fabric);
    assert_eq!((found.tree.leaves.len(), findings(&found)), (4, String::new()));
    assert_eq!(findings(&cabling(fabric.remove(port_guid("gpu00002", 9)))), "gpu00002 RailMissing");
}

#[test]
fn subnets_have_no_common_parent_unless_they_are_the_rails_of_the_same_hosts() {
    let subnet = |name: &str, rail: usize, groups: [[&str; 2]; 2]| {
        let mut fabric = Fabric::default();
        for (leaf, hosts) in groups.iter().enumerate().map(|(leaf, hosts)| (format!("{name}{leaf}"), hosts)) {
            hosts.iter().fold(fabric.trunk(&leaf, name), |fabric, host| fabric.plug(host, rail, &leaf));
        }
        fabric.port_list()
    };
    let (first, second) = ([["n1", "n2"], ["n3", "n4"]], [["m1", "m2"], ["m3", "m4"]]);
    let text = subnet("a", 0, first) + &subnet("b", 1, first) + &subnet("c", 0, second);
    let found = Cabling::of(&read(&text).unwrap(), &[], &Cabling::default(), Trust::Wary);
    assert_eq!(shape(&found.tree), "(m[1-2] m[3-4]) (n[1-2] n[3-4])");
}

#[test]
fn whatever_is_connected_has_one_root() {
    let mut ring = Fabric::default();
    (0..4).for_each(|it| {
        _ = ring.plug(&format!("n{it}"), 0, &format!("s{it}")).trunk(&format!("s{it}"), &format!("s{}", (it + 1) % 4))
    });
    assert_eq!(shape(&cabling(&ring).tree), "(n0 n1 n2 n3)");
    let mut star = Fabric::of(&[("a", "n1"), ("b", "n2")]);
    assert_eq!(shape(&cabling(star.plug("sm1", 0, "spine")).tree), "(n1 n2 sm1)");
    assert_eq!(shape(&cabling(railed().plug("sm1", 0, "edge").trunk("edge", "g0r0")).tree), format!("({RAILED} sm1)"));
}

#[test]
fn a_host_on_a_spine_or_a_core_and_an_empty_leaf_leave_the_pods_apart() {
    let mut fabric = Fabric::rail_optimised([4, 1, 2], 2, 2);
    fabric.plug("sm1", 0, "p0s0").plug("sm2", 0, "p1s1").trunk("empty", "p0s1").trunk("empty", "p0s2");
    assert_eq!(shape(&cabling(&fabric).tree), "(((gpu00000 gpu00001) (gpu00002 gpu00003)) sm1 sm2)");
    fabric.power_off("sm1").power_off("sm2").remove(switch_guid("empty")).plug("sm3", 0, "c0");
    let found = shape(&cabling(&fabric).tree);
    assert!(found.contains("(gpu00000 gpu00001") && found.contains("(gpu00002 gpu00003"), "{found}");
}
