//! Tells a definition that has become false from one that was wrong at first sight, where we may not mend either.

use std::collections::BTreeSet;

use crate::scheduler::{Cell, Change, NodePlan, Sign};

/// One thing that is wrong with a definition. It stays the same while others come and go.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Mistake<'a> {
    Named(&'a str),
    Cell(&'a Cell),
    Change(&'a Change),
}

/// `earlier` has the plans for the hardware that the node had before, the oldest last.
pub fn has_become_false(now: &NodePlan, earlier: &[NodePlan]) -> bool {
    let (now, earlier) = (harmful(now), earlier.iter().map(harmful).collect::<Vec<_>>());
    let fitted_better = |then: &BTreeSet<_>| then.is_subset(&now) && then.len() < now.len();
    earlier.last().is_some_and(|first_sight| !now.is_subset(first_sight)) || earlier.iter().any(fitted_better)
}

/// The changes that correct something. The others only add what write mode keeps besides.
pub fn corrections(plan: &NodePlan) -> impl Iterator<Item = &Change> {
    let only_adds = |change: &Change| {
        matches!(change, Change::Value { old: None, .. } | Change::Membership { sign: Sign::Add, .. })
    };
    plan.changes.iter().filter(move |change| !plan.optional && !only_adds(change))
}

/// Those by which a job might not get what the node has.
fn harmful(plan: &NodePlan) -> BTreeSet<Mistake<'_>> {
    let mut found: BTreeSet<_> = plan.problems.iter().chain(&plan.refusal).map(|text| Mistake::Named(text)).collect();
    for change in corrections(plan).filter(|_| plan.needs_idle) {
        match change {
            Change::Cells { cells, .. } => found.extend(cells.iter().map(Mistake::Cell)),
            change => found.extend([Mistake::Change(change)]),
        }
    }
    found
}
