//! The brake, and how much of a node a fault closes.

use itertools::Itertools;

use super::*;
use crate::{
    drift::siblings,
    hardware::{GpuState, sample},
    scheduler::{FenceKind, Kind},
};

fn node(number: usize, faulty: bool) -> NodeState {
    let (mut report, safety) = (sample::report(&format!("n{number}"), 2, &[2]), Default::default());
    let (mut node, _) = Node::first(report.clone(), None, Time(0), &safety);
    report.hardware.gpus[0].state = if faulty { GpuState::Lost } else { GpuState::Ok };
    node.hear(Some(report), None, (Time(0), Time(0)), &safety);
    stored(&node)
}

/// Every node matches. Those in `closed` are closed, by a fence of ours or else by a person.
fn decide(nodes: Vec<NodeState>, closed: &[(&str, Option<FenceKind>)], more: &str) -> Vec<Case> {
    let scheduler = &Showing(|node: &DesiredNode| {
        let by = closed.iter().find(|(name, _)| *name == node.name.as_str()).map(|&(_, fence)| fence);
        let (closed, closed_by_others, fence) = (by.is_some(), by == Some(None), by.flatten());
        NodePlan { presence: Presence::Described, closed, closed_by_others, fence, ..NodePlan::default() }
    });
    let config = configuration(more);
    let sizes = nodes.iter().counts_by(|node| siblings::group(&node.accepted.model));
    let mut survey = Survey::new(nodes, Some(scheduler), &config, Time(0));
    let sizes = if survey.cases.iter().any(Case::needs_group_size) { sizes } else { GroupSizes::new() };
    fences::decide(&mut survey, scheduler, Kind::Oar, &config, &fences::Context { sizes, ..Default::default() });
    survey.cases
}

#[test]
fn the_brake_holds_beyond_a_tenth_and_stays_on_when_some_recover() {
    let outcome = |cases: &[Case]| {
        let braked = cases.iter().positions(|case| case.status(Time(0)).standing == Standing::Braked);
        (cases.iter().filter_map(|case| case.goal.fence()).count(), braked.collect_vec())
    };
    let first = decide((0..80).map(|n| node(n, n < 12)).collect(), &[], "");
    assert_eq!(outcome(&first), (8, vec![8, 9, 10, 11]));

    let mut nodes = first.into_iter().map(|case| case.node).collect_vec();
    (0..9).for_each(|n| nodes[n].watch = node(n, false).watch);
    nodes[20].watch = node(20, true).watch;
    assert_eq!(outcome(&decide(nodes, &[], "")), (0, vec![9, 10, 11, 20]));
}

#[test]
fn each_cause_has_its_own_room_also_for_a_node_that_is_held_for_another() {
    let short_of_memory = |number, loses_gpu| {
        let (mut report, safety) = (sample::report(&format!("n{number}"), 2, &[2]), Default::default());
        let (mut node, _) = Node::first(report.clone(), None, Time(0), &safety);
        report.hardware.memory_mib = Some(64_000);
        report.hardware.gpus.truncate(if loses_gpu { 1 } else { 2 });
        node.hear(Some(report), None, (Time(0), Time(0)), &safety);
        stored(&node)
    };
    let fenced = |cases: &[Case]| cases.iter().positions(|case| case.goal.fence().is_some()).collect_vec();
    let nodes = (0..8).map(|n| if n < 5 { short_of_memory(n, false) } else { node(n, n == 7) }).collect();
    let first = decide(nodes, &[], "[safety]\nbrake_minimum = 2");
    assert_eq!(fenced(&first), [0, 1, 7]);

    let mut nodes = first.into_iter().map(|case| case.node).collect_vec();
    (3..5).for_each(|n| nodes[n].watch = short_of_memory(n, true).watch);
    assert_eq!(fenced(&decide(nodes, &[], "[safety]\nbrake_minimum = 2")), [0, 1, 3, 7]);
}

#[test]
fn the_size_of_the_group_counts_whatever_else_has_closed_a_node() {
    let fault = Some(FenceKind::Fault);
    for (closed_by, was_held) in [(Some(FenceKind::Change), true), (None, false)] {
        let mut nodes = (0..80).map(|n| node(n, n < 5)).collect_vec();
        nodes[..4].iter_mut().for_each(|node| node.fencing.brake = Some(state::Brake::Passed));
        nodes[4].fencing.brake = was_held.then_some(state::Brake::Holding);
        let closed = [("n0", fault), ("n1", fault), ("n2", fault), ("n3", fault), ("n4", closed_by)];
        let cases = decide(nodes, &closed, "[safety]\nbrake_minimum = 4");
        assert_eq!(cases[4].goal.fence().map(|fence| fence.kind), fault, "closed by {closed_by:?}");
    }
}

#[test]
fn a_gpu_is_fenced_alone_unless_the_policy_says_otherwise() {
    let gpus = |more| decide(vec![node(1, true)], &[], more)[0].goal.fence().unwrap().gpus.len();
    assert_eq!([gpus(""), gpus("[[policy]]\nfence_whole_node = true")], [1, 0]);
}
