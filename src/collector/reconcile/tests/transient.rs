//! Cloud and dynamic nodes, which the scheduler drops by itself.

use super::{
    site::{Site, report},
    *,
};

#[test]
fn a_node_that_the_scheduler_dropped_is_defined_only_if_apply_names_it() {
    let mut site = Site::new("mode = 'write'", report([0, 1, 2]), &[0, 1, 2]);
    site.shown.is_transient = true;
    site.settle();
    site.shown = NodePlan::default();
    for consent in [None, Some(None), Some(Some(&"n2".parse().unwrap()))] {
        site.pass(consent);
        site.assert_says("is gone from the scheduler");
        assert!(!site.writes && site.status().is_fine() && site.passes_gate());
    }

    site.shown.presence = Presence::Described;
    site.settle();
    assert_eq!(site.status().standing, Standing::InSync);
    site.shown.presence = Presence::New;
    site.pass(None);
    assert!(!site.writes);
    site.pass(Some(Some(&"n[1-2]".parse().unwrap())));
    assert!(site.writes);
}
