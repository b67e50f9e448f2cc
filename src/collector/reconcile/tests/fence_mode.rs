//! Fence mode closes what has become false, tolerates what always was, and defines nothing.

use super::{
    site::{Site, Telling, report},
    *,
};
use crate::{
    hardware::{GpuState, Report},
    scheduler::{Change, FenceKind},
};

const FENCE: &str = "mode = 'fence'";
const RIGHT: [u16; 3] = [0, 1, 2];
const SWAPPED: [u16; 3] = [1, 0, 2];
/// For [`RIGHT`], with a mistake in the third GPU.
const IMPERFECT: [u16; 3] = [0, 1, 7];

fn sites(minors: &[u16]) -> [Site; 2] {
    [Telling::Problem, Telling::Change].map(|telling| {
        let mut site = Site::new(FENCE, report(RIGHT), minors);
        site.telling = telling;
        assert_eq!(site.settle(), None);
        site
    })
}

fn with_dead_gpu() -> Report {
    let mut report = report(RIGHT);
    report.hardware.gpus[0].state = GpuState::Lost;
    report
}

#[test]
fn a_mistake_that_no_change_of_hardware_made_is_only_reported() {
    let edited = sites(&RIGHT).map(|mut site| {
        site.minors = SWAPPED.into();
        site
    });
    for mut site in sites(&SWAPPED).into_iter().chain(edited) {
        assert_eq!(site.settle(), None);
        site.assert_says("Fence mode only reports that");
        assert!(site.passes_gate() && !site.status().is_fine() && !site.state().is_watched());
        site.pass(Some(None));
        assert!(!site.writes && site.records.0.approval.is_none() && site.settle().is_none());
    }
}

#[test]
fn a_definition_that_became_false_is_fenced_until_the_hardware_or_the_files_are_right() {
    for (minors, corrected) in [(RIGHT, SWAPPED), (IMPERFECT, [1, 0, 7])] {
        for mut site in sites(&minors) {
            site.hear(report(SWAPPED));
            assert!(!site.passes_gate());
            assert_eq!(site.settle(), Some(FenceKind::Change));
            site.assert_says("fenced, because a change of hardware has made its definition false");
            assert!(site.passes_gate() && !site.writes);

            site.hear(report(RIGHT));
            assert_eq!(site.settle(), None, "{minors:?}");
            site.hear(report(SWAPPED));
            assert_eq!(site.settle(), Some(FenceKind::Change));
            site.minors = corrected.into();
            assert_eq!(site.settle(), None, "{minors:?}");
            assert!(site.passes_gate() && !site.state().is_watched());

            // What it has now is what the next change is judged by.
            site.hear(report(RIGHT));
            assert_eq!(site.settle(), Some(FenceKind::Change));
        }
    }
}

#[test]
fn a_mistake_loses_its_excuse_once_the_hardware_has_fitted() {
    for is_seen in [true, false] {
        for mut site in sites(&SWAPPED) {
            site.hear(report(SWAPPED));
            assert!(!is_seen || site.settle().is_none());
            site.hear(report(RIGHT));
            assert_eq!(site.settle(), Some(FenceKind::Change));
        }
    }
}

#[test]
fn a_value_that_only_write_mode_keeps_is_no_mistake() {
    let mut site = Site::new(FENCE, report(RIGHT), &RIGHT);
    site.shown.changes.push(Change::Value { key: "hwmuster_gpus".into(), old: None, new: Some("GPU-1".into()) });
    assert_eq!(site.settle(), None);
    assert!(site.status().is_fine() && site.passes_gate());
}

#[test]
fn a_refusal_to_write_neither_fails_nor_closes_a_node() {
    let mut site = Site::new(FENCE, report(RIGHT), &[]);
    site.shown.refusal = Some("type clash".into());
    site.hear(report(SWAPPED));
    assert_eq!(site.settle(), None);
    site.assert_says("is not checked: type clash");
    assert!(site.status().standing == Standing::Mistaken && site.passes_gate());
}

#[test]
fn a_gpu_that_is_dead_at_first_sight_is_fenced_until_the_node_has_all_that_it_offers() {
    for (minors, after_repair) in [(&IMPERFECT[..], None), (&[0, 1, 2, 3], Some(FenceKind::Fault))] {
        let mut site = Site::new(FENCE, with_dead_gpu(), minors);
        assert_eq!(site.settle(), Some(FenceKind::Fault));
        site.assert_says("fenced (fault): GPU 0000:10:00.0");
        (0..3).for_each(|_| site.hear(report(RIGHT)));
        assert_eq!(site.settle(), after_repair);
    }
}

#[test]
fn a_gpu_that_is_dead_at_first_sight_is_not_offered_after_accept_and_release() {
    let mut site = Site::new(FENCE, with_dead_gpu(), &RIGHT);
    site.settle();
    site.node.accept().unwrap();
    site.node.release();
    site.records.1.release();
    assert!(site.settle().is_some());
    site.assert_says("a change of hardware has made its definition false");
}

#[test]
fn a_node_that_the_scheduler_does_not_know_is_only_named() {
    let mut site = Site::new(FENCE, report(RIGHT), &[]);
    site.shown.presence = Presence::New;
    site.pass(Some(None));
    site.assert_says("is not defined in the scheduler");
    assert!(!site.writes && site.passes_gate());
}

#[test]
fn a_retired_node_is_closed_until_accept() {
    for mut site in sites(&IMPERFECT) {
        site.node.retire();
        assert_eq!(site.settle(), Some(FenceKind::Retired));
        site.assert_says("leaves it to you to take it out");
        assert!(site.status().is_fine());
        site.node.accept().unwrap();
        assert_eq!(site.settle(), None);
        assert!(!site.state().is_watched());
    }
}
