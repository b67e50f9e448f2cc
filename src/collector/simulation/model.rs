//! The three schedulers, reduced to what makes each awkward. `slurm` has more of that one.
//!
//! - OAR: a drain has no owner, so one by a person on top of our text looks like ours. A resume leaves our text.
//! - Slurm: only whole nodes are fenced, and a person's drain replaces ours. A change reaches jobs in stages, and a
//!   node that is removed is forgotten. Here and on OAR, a node that a person has set down opens when it boots.
//! - Grid Engine: hosts exist before we define them, our fence is apart from a person's, and a write can be cut off.

use std::collections::BTreeMap;

use super::{
    backend::Starts,
    machine::{Card, GPUS},
    slurm::{self, Means, Power},
};
use crate::{
    hardware::PciAddress,
    scheduler::{Change, Fence, FenceKind, Kind},
};

/// `gpu0` holds what a job is told of that GPU, and `chip0` its kind. `rack` and `reserved` come from the policy.
pub type Definition = BTreeMap<String, String>;

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub written: Option<Definition>,
    /// What jobs get.
    pub live: Option<Definition>,
    pub is_hand_written: bool,
    pub leaf: Option<String>,
    pub stage: Option<Stage>,
    pub removed: bool,
    /// As the scheduler records it.
    pub fence: Option<Fence>,
    pub fence_works: bool,
    pub drained_by_hand: bool,
    /// Only after `leave`.
    pub drained_gpus: [bool; GPUS],
    /// A person has set it Dead or down, which its next boot undoes.
    pub is_down: bool,
    /// When the job on each GPU ends.
    pub jobs: [Option<u64>; GPUS],
    pub reserved_until: Option<u64>,
    pub slurm: slurm::Node,
    /// The backend's journal, for a change of Slurm's files that needs the daemons to start anew.
    pub delivered_to: Option<Starts>,
}

/// What a change of Slurm's files waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    /// With the fence that a new node starts with.
    Controller(Option<Fence>),
    Slurmd,
}

pub fn slot_of(pci: PciAddress) -> usize {
    usize::from(pci.bus) - 0x10
}

/// OAR and Slurm tell a job a minor, and Grid Engine a UUID.
pub fn device(kind: Kind, card: Card) -> String {
    if kind == Kind::Gridengine { card.uuid() } else { card.minor.to_string() }
}

pub fn differences(old: Option<&Definition>, new: Option<&Definition>) -> Vec<Change> {
    if old == new {
        return Vec::new();
    }
    let keys = old.into_iter().chain(new).flat_map(Definition::keys).collect::<std::collections::BTreeSet<_>>();
    let value = |of: Option<&Definition>, key: &str| of?.get(key).cloned();
    let changed = keys.into_iter().filter(|key| value(old, key) != value(new, key));
    changed.map(|key| Change::Value { key: key.clone(), old: value(old, key), new: value(new, key) }).collect()
}

/// Whether going from one to the other could harm a job.
pub fn is_deep(old: Option<&Definition>, new: Option<&Definition>) -> bool {
    differences(old, new).iter().any(|change| !matches!(change, Change::Value { key, .. } if key == "rack"))
}

impl Host {
    pub fn exists(&self, kind: Kind) -> bool {
        kind == Kind::Gridengine || self.live.is_some() || (kind == Kind::Oar && self.removed)
    }

    pub fn is_fenced(&self, slot: usize) -> bool {
        let covers = |fence: &Fence| fence.gpus.is_empty() || fence.gpus.iter().any(|&pci| slot_of(pci) == slot);
        self.fence_works && self.fence.as_ref().is_some_and(covers)
    }

    pub fn offers(&self, slot: usize) -> Option<&String> {
        self.live.as_ref()?.get(["gpu0", "gpu1"][slot])
    }

    pub fn takes_job(&self, slot: usize) -> bool {
        self.is_open(slot) && !self.slurm.power.keeps_jobs_off()
    }

    /// Only a reboot keeps jobs off it, if anything does.
    pub fn is_open(&self, slot: usize) -> bool {
        self.offers(slot).is_some()
            && !self.drained_by_hand
            && !self.drained_gpus[slot]
            && !self.is_down
            && !self.is_fenced(slot)
    }

    pub fn has_lasting_drain(&self) -> bool {
        self.drained_by_hand && !self.slurm.power.dooms_drain()
    }

    pub fn is_busy(&self) -> bool {
        self.jobs.iter().any(Option::is_some)
    }

    pub fn fence_kind(&self) -> Option<FenceKind> {
        self.fence.as_ref().map(|fence| fence.kind)
    }

    pub fn is_in_transit(&self) -> bool {
        self.stage.is_some()
            && self.live.is_some()
            && (self.stage == Some(Stage::Slurmd) || is_deep(self.live.as_ref(), self.written.as_ref()))
    }

    pub fn drain_by_hand(&mut self, kind: Kind) {
        match kind {
            _ if !self.exists(kind) => {}
            Kind::Oar if self.fence.is_some() => self.fence_works = true,
            Kind::Slurm => {
                self.erase_fence(kind);
                self.change_state();
                self.drained_by_hand = true;
            }
            _ => self.drained_by_hand = true,
        }
    }

    pub fn resume_by_hand(&mut self, kind: Kind) {
        self.leave_reason();
        if kind != Kind::Gridengine || !self.drained_by_hand {
            self.erase_fence(kind);
        }
        (self.drained_by_hand, self.is_down) = (false, false);
        if matches!(self.slurm.power, Power::RebootRequested(_)) {
            self.slurm.power = Power::On;
        }
    }

    /// Only OAR can keep one GPU closed without us.
    pub fn hand_over(&mut self, kind: Kind) {
        let is_closed = [0, 1].map(|slot| self.is_fenced(slot));
        if kind == Kind::Oar && is_closed != [true; GPUS] {
            self.drained_gpus = is_closed;
        } else {
            self.drained_by_hand |= is_closed.contains(&true) || (kind == Kind::Gridengine && self.fence.is_some());
        }
        (self.fence, self.fence_works) = (None, false);
    }

    pub fn erase_fence(&mut self, kind: Kind) {
        if self.slurm.means == Means::Reservation && self.live.is_some() {
            return;
        }
        self.fence_works &= kind == Kind::Oar && self.removed;
        self.fence.take_if(|fence| kind == Kind::Slurm && fence.kind != FenceKind::Retired);
    }
}
