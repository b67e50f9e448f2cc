//! The leaves' host groups beside the cables.

use super::*;
use crate::scheduler::gridengine::{handover::Steps, leaves::refresh};

fn group(leaf: u64) -> String {
    format!("@hwmuster_leaf-{leaf:016x}")
}

/// Described hosts n1, n2 and so on, in the groups of these leaves.
fn placed(leaves: &[&[u64]], queues: &str) -> GridEngine {
    let mut state = cell("", COUNTED, "slots=8", queues).state;
    let host = state.hosts["n1"].clone();
    for (leaves, n) in leaves.iter().zip(1..) {
        let groups = leaves.iter().copied().map(group);
        state.groups.extend(groups.clone());
        state.hosts.insert(format!("n{n}"), Host { groups: groups.collect(), ..host.clone() });
    }
    GridEngine::new(&Settings::default(), state)
}

fn placing(cell: &GridEngine, fleet: &[DesiredNode], leaves: &str) -> Vec<String> {
    cell.plan_topology(fleet, &Topology::of_leaves(leaves, true)).lines()
}

#[test]
fn hosts_move_and_a_group_goes_with_its_last_one() {
    let cell = placed(&[&[1], &[3], &[], &[1, 2], &[4], &[4]], "");
    let (fleet, leaves) =
        ([node("n1"), DesiredNode { intent: Intent::Keep, ..node("n5") }, node("n7")], "n1 n2 n5 stranger|n3 n4 n7");
    assert_eq!(
        placing(&cell, &fleet, leaves),
        [
            "- host group @hwmuster_leaf-3",
            "- n4 in host group @hwmuster_leaf-1",
            "~ n2 in host group @hwmuster_leaf-1 (was in host group @hwmuster_leaf-3)",
            "+ n3 in host group @hwmuster_leaf-2",
            "+ n7 in host group @hwmuster_leaf-2 (with a node)",
        ]
    );
    assert!(placing(&cell, &fleet, "").is_empty());
    assert_eq!(cell.plan_topology(&fleet, &Topology::of_leaves(leaves, false)), TopologyPlan::default());
}

#[test]
fn only_retirement_takes_a_host_out_of_its_group() {
    let (cell, retired) = (placed(&[&[1]], ""), DesiredNode { intent: Intent::Retire, ..node("n1") });
    assert!(cell.edit_of(&node("n1")).leave.is_empty());
    assert!(Steps::of(&cell.settings, &cell.state).describe().changes.is_empty());
    let fleet = std::slice::from_ref(&retired);
    assert_eq!(placing(&cell, fleet, "n1"), ["- host group @hwmuster_leaf-1 (with a node)"]);
    assert!(placing(&placed(&[&[1]], &format!("qname a.q\nhostlist {}", group(1))), fleet, "n1").is_empty());

    // Without the store, the host itself says that it is retired.
    assert_eq!(placing(&cell.defined(&retired), &[], "n1"), ["- host group @hwmuster_leaf-1"]);
}

#[test]
fn a_new_name_takes_the_place_of_the_old_one() {
    let renamed = DesiredNode { predecessor: Some("old".parse().unwrap()), ..node("n2") };
    let lines = placing(&placed(&[&[1]], ""), &[renamed], "n1 old");
    assert_eq!(lines, ["+ n2 in host group @hwmuster_leaf-1 (with a node)"]);
}

#[test]
fn the_sites_queues_and_quotas_catch_up_also_after_a_crash() {
    let leaf = group(1);
    let mut cell = placed(&[&[1]], &format!("{PLAIN_QUEUE}\nqname a.q\npe_list NONE,[@big=x],[{leaf}=smp mpi1]"));
    let rules = vec!["users * to slots=9".into(), format!("pes mpi1 hosts {{!{leaf}}} to slots=0")];
    cell.state.quotas = [("other".into(), rules[..1].to_vec()), ("leaves".into(), rules)].into();
    let leaving = |leaf| Edit { leave: [group(leaf)].into(), ..Edit::of("n1") };
    let clauses = refresh(&[&leaving(1)], &cell.state);
    assert!(refresh(&[&leaving(2)], &cell.state).is_empty());
    assert_eq!(
        clauses.iter().map(|clause| clause.join("|")).collect_vec(),
        [format!("-rattr|queue|pe_list|smp mpi1|a.q@{leaf}"), "-mattr|resource_quota|limit|slots=9|leaves/1".into()]
    );
    assert!(placing(&cell, &[], "n1").is_empty());
    cell.state.groups.insert(MOVING.into());
    assert_eq!(refresh(&[], &cell.state), clauses);
    assert!(placing(&cell, &[], "n1")[0].ends_with("catch up with an earlier move"));
}
