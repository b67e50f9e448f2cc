//! A burn-in after each boot, and what its end leaves alone.

use super::site::{Site, report};
use crate::{drift::Hold, hardware::GpuState, scheduler::FenceKind};

fn site(mode: &str) -> Site {
    Site::new(&format!("mode = '{mode}'\n[[policy]]\nburn_in_each_boot = true"), report([0, 1, 2]), &[0, 1, 2])
}

fn end_burn_in(site: &mut Site) {
    site.node.end_burn_in();
    site.records.1.end_burn_in();
}

#[test]
fn each_new_boot_is_closed_until_it_is_released() {
    for mut site in ["fence", "write"].map(site) {
        site.boot("first");
        assert_eq!(site.settle(), None);
        site.boot("second");
        site.definition_pass(None);
        assert!(!site.passes_gate());
        assert_eq!(site.settle(), Some(FenceKind::BurnIn));
        assert!(site.passes_gate());

        // The fence has had no time to go.
        end_burn_in(&mut site);
        site.boot("third");
        assert_eq!(site.settle(), Some(FenceKind::BurnIn));
        end_burn_in(&mut site);
        site.boot("third");
        assert_eq!(site.settle(), None);
        assert!(site.passes_gate() && !site.state().is_watched());
    }
}

#[test]
fn a_boot_in_audit_mode_is_not_closed_later() {
    let mut audited = site("audit");
    audited.boot("second");
    audited.config = site("fence").config;
    assert_eq!(audited.settle(), None);
}

#[test]
fn the_end_of_a_burn_in_lifts_no_inherited_fence() {
    use FenceKind::{Fault, Flapping};
    for (kind, closed) in [(Fault, true), (Fault, false), (Flapping, true)] {
        let mut site = site("fence");
        // The definition has a GPU that has left the bus.
        site.minors.push(3);
        (site.shown.fence, site.shown.closed) = (Some(kind), closed);
        site.settle();
        site.boot("second");
        site.settle();
        assert!(site.shown.closed);
        end_burn_in(&mut site);
        assert_eq!(site.settle(), Some(kind), "whole: {closed}");
    }
}

#[test]
fn the_end_of_a_burn_in_ends_neither_a_hold_nor_flapping() {
    let mut site = site("fence");
    let mut faulty = report([0, 1, 2]);
    faulty.hardware.gpus[0].state = GpuState::Lost;
    for _ in 0..3 {
        site.hear(faulty.clone());
        (0..3).for_each(|_| site.hear(report([0, 1, 2])));
    }
    site.boot("second");
    assert_eq!(site.settle(), Some(FenceKind::BurnIn));
    site.node.hold(Hold { until: None });
    end_burn_in(&mut site);
    assert_eq!(site.settle(), Some(FenceKind::BurnIn));
    site.assert_says("held");
    site.node.watch.hold = None;
    assert_eq!(site.settle(), Some(FenceKind::Flapping));
}

#[test]
fn a_fence_that_is_half_lifted_is_not_taken_for_a_fault() {
    let mut site = site("fence");
    site.settle();
    site.boot("second");
    assert_eq!(site.settle(), Some(FenceKind::BurnIn));
    end_burn_in(&mut site);
    site.pass(None);
    (site.shown.fence, site.shown.is_fence_unlabelled, site.shown.closed) = (Some(FenceKind::Fault), true, true);
    site.pass(None);
    assert_eq!(site.shown.fence, None);
}
