//! One dump after another.

use super::{
    dumps::{port_guid, switch_guid},
    *,
};

fn gpu(number: usize) -> String {
    format!("gpu{number:05}")
}

#[test]
fn hosts_and_switches_that_are_off_change_nothing() {
    let whole = Fabric::rail_optimised([6, 3, 3], 3, 2);
    let switches = itertools::iproduct!(0..6, 0..3).map(|(group, rail)| format!("g{group}r{rail}"));
    let switches =
        switches.chain((0..12).flat_map(|it| [format!("p{}s{}", it / 6, it % 6), format!("c{it}")])).collect_vec();
    let first = cabling(&whole);
    for seed in 0..200 {
        let (mut random, mut known) = (fastrand::Rng::with_seed(seed), first.clone());
        for _ in 0..3 {
            let (mut fabric, odds) = (whole.clone(), random.u8(2..12));
            (0..18).filter(|_| random.u8(..odds) == 0).for_each(|host| _ = fabric.power_off(&gpu(host)));
            let group = random.usize(..12);
            (0..3).for_each(|host| _ = fabric.power_off(&gpu(group * 3 + host)));
            switches.iter().filter(|_| random.u8(..odds * 2) == 0).for_each(|it| _ = fabric.remove(switch_guid(it)));
            known = Cabling::of(&read(&fabric.port_list()).unwrap(), &[], &known, Trust::Wary);
            assert_eq!((shape(&known.tree), &known.tree), (shape(&first.tree), &first.tree), "seed {seed}");
        }
        assert_eq!(cabling_after(&whole, &[], &known), first, "seed {seed}");
    }
}

#[test]
fn a_dump_from_behind_a_dead_spine_changes_nothing() {
    let first = cabling(&Fabric::of(&[("a", "n1 n2"), ("b", "n3")]));
    let mut found = cabling_after(Fabric::default().plug("n1", 0, "a"), &[], &first);
    assert_eq!((&found.tree, Hostlist::fold(&found.details.unseen)), (&first.tree, "n[2-3]".into()));
    found.retain_unseen(|host| host.as_str() == "n2");
    assert_eq!(found.tree.leaves.values().map(Hostlist::fold).join(" "), "n[1-2]");
}

#[test]
fn only_a_person_parts_a_fabric() {
    let mut fabric = Fabric::of(&[("a", "n1"), ("b", "n2")]);
    let (first, parted) = (cabling(&fabric), read(&fabric.remove(switch_guid("spine")).dump()).unwrap());
    let shapes = [Trust::Wary, Trust::Accepted].map(|trust| shape(&Cabling::of(&parted, &[], &first, trust).tree));
    assert_eq!(shapes, ["(n1 n2)", "n1 n2"]);
}

#[test]
fn replaced_switches_keep_their_names() {
    let first = cabling(&Fabric::of(&[("a", "n1 n2 n3"), ("b", "n4")]));
    let mut fabric = Fabric::default();
    fabric.plug("n1", 0, "new").plug("n2", 0, "new").plug("n4", 0, "b").trunk("new", "top").trunk("b", "top");
    assert_eq!(cabling_after(&fabric, &[], &first).tree, first.tree);
}

#[test]
fn a_host_moves_with_most_of_its_cables() {
    let (first, mut fabric) = (cabling(&railed()), railed());
    for (rail, moves) in [false, false, true].into_iter().enumerate() {
        let found = cabling_after(fabric.plug(&gpu(0), rail, &format!("g1r{rail}")), &[], &first);
        assert_eq!(Hostlist::fold(found.moved(&first)), if moves { gpu(0) } else { String::new() });
    }
}

#[test]
fn the_parts_of_a_split_group_get_two_names() {
    for kept in 0..2 {
        let mut fabric = Fabric::rail_optimised([1, 3, 2], 1, 1);
        let first = cabling(&fabric);
        (0..3).for_each(|host| _ = fabric.remove(port_guid(&gpu(host), 1 - kept)));
        let found = cabling_after(fabric.plug("n1", 0, &format!("g0r{}", 1 - kept)), &[], &first);
        assert_eq!((found.tree.leaves.len(), found.moved(&first).len()), (2, 0));
    }
}

#[test]
fn groups_are_compared_whatever_they_are_called() {
    let nodes = [(1, "x", 'a'), (2, "x", 'a'), (3, "x", 'b'), (4, "y", 'b'), (5, "y", 'b'), (6, "y", 'c')];
    let found = crate::fabric::misplaced(nodes.map(|(node, written, measured)| (node, written, (measured, &[][..]))));
    let found = found.into_iter().map(|it| (it.nodes, it.written, it.belongs));
    assert_eq!(found.collect_vec(), [(vec![3], "x", Some("y")), (vec![6], "y", None)]);
}
