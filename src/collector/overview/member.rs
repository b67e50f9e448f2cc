//! One node of an overview: what the store says now, beside what the last pass planned.

use std::sync::Arc;

use super::{Remark, State, remarks};
use crate::collector::{
    inventory::Listing,
    reconcile::{LineKind, PlanEntry, PlanLine},
};

pub struct Member {
    pub listing: Listing,
    pub state: State,
    plan: Option<Arc<PlanEntry>>,
}

impl Member {
    pub(super) fn new(listing: Listing, plan: Option<Arc<PlanEntry>>) -> Self {
        Self { state: State::of_node(&listing, remarks(&listing, "")[0].state), listing, plan }
    }

    /// The lines of its plan that only the scheduler can tell. The store is newer than the plan, so the others come from
    /// there, and so does the word that a change or a fence has been made since.
    pub fn planned(&self) -> impl Iterator<Item = &PlanLine> {
        self.plan.iter().flat_map(|entry| &entry.lines).filter(|line| match line.kind {
            LineKind::Change(_) | LineKind::Optional(_) => !self.listing.changes.is_empty(),
            LineKind::Fence(_) => self.listing.awaits_fence,
            kind => !kind.is_from_reports(),
        })
    }

    /// The same without its notes.
    pub fn planned_work(&self) -> impl Iterator<Item = &PlanLine> {
        self.planned().filter(|line| line.kind != LineKind::Note)
    }

    /// Without the status's excerpt of the plan, if the plan's own lines can follow.
    pub fn remarks(&self) -> Vec<Remark> {
        let listing = &self.listing;
        remarks(listing, if self.planned_work().next().is_some() { &listing.headline } else { &listing.status })
    }

    pub fn concerns(&self) -> impl Iterator<Item = Remark> {
        self.remarks().into_iter().filter(|remark| remark.state.needs_attention())
    }

    /// The most urgent is the least. Broken hardware comes before any number of nodes with another trouble.
    pub(super) fn urgency(&self) -> impl Ord + use<> {
        let (gpus, is_faulty) = (self.listing.gpu_states, !self.listing.fault_codes.is_empty());
        (!(is_faulty && gpus.lost > 0), !(is_faulty && gpus.unhealthy > 0), !is_faulty, self.state)
    }
}
