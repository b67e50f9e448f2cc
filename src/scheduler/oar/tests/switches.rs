//! The `switch` property beside the cables.

use super::*;

/// Hosts n1, n2 and so on, of two rows each, with these values. A `-` is NULL.
fn table(values: &str) -> Table {
    let mut table = Table::default();
    for (value, n) in values.split(' ').zip(1..).flat_map(|it| [it, it]) {
        table.add(&format!("n{n}"), &if value == "-" { String::new() } else { format!("switch={value}") });
    }
    table
}

impl Table {
    fn switches(&self, fleet: &[DesiredNode], topology: &Topology) -> Vec<String> {
        Switches::of(&Planner::new(&self.state(), &self.settings), fleet, topology).plan.lines()
    }

    fn placing(&self, fleet: &[DesiredNode], leaves: &str) -> Vec<String> {
        self.switches(fleet, &Topology::of_leaves(leaves, true))
    }

    /// Writes the nodes, and with `cluster` the moves that wait.
    fn place(&mut self, fleet: &[DesiredNode], leaves: &str, cluster: bool) {
        let (state, settings, topology) = (self.state(), self.settings.clone(), Topology::of_leaves(leaves, true));
        let planner = Planner::new(&state, &settings);
        let (switches, habits) = (Switches::of(&planner, fleet, &topology), planner.habits(fleet));
        for node in fleet {
            self.edit(switches.with_place(&planner, &node.name, planner.node(node, None, &habits).1).unwrap());
        }
        for name in switches.waiting.keys().filter(|_| cluster) {
            self.edit(switches.moved(&planner, name).unwrap());
        }
    }
}

#[test]
fn a_sites_values_are_compared_by_structure() {
    let compared = |values, leaves| table(values).switches(&[], &Topology::of_leaves(leaves, false));
    assert!(compared("b b a a", "n1 n2|n3 n4").is_empty() && compared("- -", "n1|n2").is_empty());
    assert_eq!(
        compared("a a a b b - a", "n1 n2|n3 n4 n5 n6|n7"),
        [
            "n3: switch is \"a\", but the cables lead to another leaf, leaf-2, so a request for /switch=1 can span leaves. \
             Set \"b\", as on the other hosts of that leaf, with oarnodesetting, or set write = true under [fabric]",
            "n7: switch is \"a\", but the cables lead to another leaf, leaf-3, so a request for /switch=1 can span leaves. \
             Set a value of its own for that leaf with oarnodesetting, or set write = true under [fabric]",
            "n6: switch is not set, or not the same on all resources, so a request for /switch=1 does not follow the \
             cables to leaf-2. Set it with oarnodesetting, or set write = true under [fabric]",
        ]
    );
}

#[test]
fn moves_continue_the_sites_names_and_leave_unknown_hosts_alone() {
    let (mut table, leaves) = (table("a a a b b - a b -"), "n1 n2 stranger|n3 n4 n5 n6.example|n7");
    table.rows[0].remove("switch");
    let unknown = "n9: switch is not set, and no leaf is known. OAR 2.5 and 3 take all such hosts for one switch, unless a \
                   request has -p \"switch IS NOT NULL\"";
    assert_eq!(
        table.placing(&[], leaves),
        [
            "~ n1 in switch a (was in switch NULL and a)",
            "+ n6 in switch b",
            "~ n3 in switch b (was in switch a)",
            "~ n7 in switch leaf-3 (was in switch a)",
            unknown
        ]
    );
    table.place(&[], leaves, true);
    assert_eq!(table.placing(&[], leaves), [unknown]);
    assert!(table.placing(&[], "").is_empty());
}

#[test]
fn a_name_of_ours_stands_only_for_its_own_leaf() {
    let mut table = table("- - -");
    table.place(&[], "n1 n2 n3", true);
    assert_eq!(table.placing(&[], "n3|n1 n2"), ["~ n[1-2] in switch leaf-2 (was in switch leaf-1)"]);
}

#[test]
fn a_node_keeps_its_place_through_new_rows_a_new_name_and_retirement() {
    let (mut table, leaves) = (table("-"), "n1 n2");
    let small = [node("n2", |hardware, _| *hardware = sample::report("n2", 2, &[2, 2]).hardware)];
    let waiting = "+ n1 in switch leaf-1";
    assert_eq!(
        table.placing(&small, leaves),
        ["+ property switch (with a node)", waiting, "+ n2 in switch leaf-1 (with a node)"]
    );
    table.place(&small, leaves, false);
    table.place(&[plain("n2")], leaves, false);
    assert_eq!(table.placing(&[plain("n2")], leaves), [waiting]);

    let retired = DesiredNode { intent: Intent::Retire, ..plain("n2") };
    let renamed = [retired.clone(), DesiredNode { predecessor: Some(retired.name), ..plain("n3") }];
    table.place(&renamed, "n1|n3", false);
    assert!(table.says(&renamed[1]).is_empty());
    assert_eq!(table.placing(&[plain("n3")], "n1 n3|n2"), [waiting]);

    table.place(&[plain("n2")], "n1 n3|n2", false);
    assert_eq!(table.placing(&[plain("n2")], "n1 n3|n2"), [waiting]);
    assert_eq!(table.placing(&[DesiredNode { intent: Intent::Keep, ..plain("n2") }], leaves), [waiting]);
}

#[test]
fn a_host_with_a_cable_to_each_of_two_leaves_is_right_with_either_value() {
    let topology = Topology::of_cables(&["n1 n2 n7", "n3 n4 n7", "n5 n6"]);
    let lines = ["a", "b", "c"].map(|value| table(&format!("a a b b c c {value}")).switches(&[], &topology).len());
    assert_eq!(lines, [0, 0, 1]);
}

#[test]
fn what_stands_in_the_way_is_named() {
    let (table, topology) = (table("7 7"), Topology::of_leaves("n1|n2", true));
    let mut state = State { oar3_levels: Some(vec!["host".into()]), ..table.state() };
    state.columns.insert("switch".into(), ColumnType::Integer);
    let plan = Switches::of(&Planner::new(&state, &table.settings), &[], &topology).plan;
    assert!(plan.moves.is_empty() && plan.problems[0].starts_with("n2: switch cannot follow the cables: type clash"));
    assert!(plan.problems[1].contains("HIERARCHY_LABELS. Add switch"));

    let typed = node("n2", |_, policy| policy.properties = toml::from_str("switch = '7'").unwrap());
    assert_eq!(
        table.placing(&[typed], "n1|n2"),
        ["n2: switch cannot follow the cables: the policy sets switch. Take it out of the policy's properties"]
    );
}
