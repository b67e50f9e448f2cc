//! What the checks of the promises remember from step to step.

use std::collections::BTreeSet;

use super::{
    machine::{GPUS, Machine, NODES},
    model,
};
use crate::health::Cause;

#[derive(Default)]
pub struct Oracle {
    pub nodes: [Memory; NODES],
    /// Until then the collector, its disk or the scheduler is away, so no deadline runs.
    pub excused_until: u64,
    pub last_audit: Option<u64>,
    /// Two names of one machine, and whether a person's drain has to follow it.
    pub renamed: Option<([usize; 2], bool)>,
    pub was_braked: Vec<usize>,
    pub broken: Option<(Option<usize>, String)>,
}

#[derive(Default)]
pub struct Memory {
    /// What the machine itself has last said and had acknowledged, and when.
    pub said: Option<(Machine, u64)>,
    /// The store has lost that report.
    pub forgotten: bool,
    /// The store has lost what the node was, and the scheduler has not been seen to fit it since.
    pub past_is_lost: bool,
    /// The boot id of its last acknowledged report, and whether that boot has yet to pass a burn-in.
    pub boot: Option<u32>,
    pub owes_burn_in: bool,
    /// Since it last showed a fault behind our fence, at this time, no repair check has begun and passed.
    pub owes_check: Option<u64>,
    /// A `release --skip-check` may cover its present fault.
    pub skips_check: bool,
    pub was_closed: bool,
    pub last_opened: u64,
    pub gpus: [Option<Sighting>; GPUS],
    /// A report under its name has been late or has had other GPUs than at first, or somebody has run `accept`.
    pub has_changed: bool,
    /// The scheduler has had a trace of its retirement, and nobody has asked for it back.
    pub retired: bool,
    pub recalled: bool,
    /// Since it was last well, a person has told us to let it past the brake.
    pub brake_waived: bool,
    /// Or to lift a fence whose cause we do not know.
    pub fence_waived: bool,
    /// The policies that `apply` has been run with.
    pub approved: Vec<model::Definition>,
    /// Writes that the log has yet to tell of, each by its first change.
    pub unlogged: Vec<String>,
    pub written: Vec<String>,
    /// The last order for it was `release`, and the latest Xid that such an order may have ended.
    pub is_releasing: bool,
    pub released_xid: Option<(usize, u32)>,
    /// What the brake may count it for: all that reports have shown since it was last open and well.
    pub causes: BTreeSet<Cause>,
    pub closed_for: Option<Quota>,
    pub exposed_since: Option<u64>,
    pub next_look: u64,
    pub unfit_since: Option<u64>,
    /// The boot during which a person last set it down.
    pub down_in_boot: u32,
    /// When somebody else last changed its state in the scheduler, or released it.
    pub last_touched: u64,
    /// Since when it has had a reason of ours that we could have cleared.
    pub reason_left_since: Option<u64>,
    /// It has had our fence for a fault ever since the store lost what it was.
    pub fence_is_inherited: bool,
    /// When a change of its files was last on its way into effect.
    pub last_staged: u64,
    pub last_theirs: Option<u64>,
    pub last_not_theirs: u64,
    /// When it last counted for the brake, and for a roll-out.
    pub last_fenced: [Option<u64>; 2],
}

/// What reports have shown of a GPU since the store knows the node, which decides what a hand-written line is good for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sighting {
    /// Off the bus from the first. Nothing tells that from a wrong count.
    Missing,
    Seen,
    /// The definition has been true of the whole node.
    Fitted,
}

/// What a fence counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quota {
    Brake,
    Hardware,
    Approved,
    Joining,
}

impl Oracle {
    pub fn excuse_until(&mut self, time: u64) {
        self.excused_until = self.excused_until.max(time);
    }
}
