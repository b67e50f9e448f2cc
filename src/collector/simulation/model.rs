//! The three schedulers, reduced to what makes each awkward.
//!
//! - OAR: a drain has no owner, so one by a person on top of our text looks like ours. A resume leaves our text.
//! - Slurm: only whole nodes are fenced, and a person's drain replaces ours. A change reaches jobs in stages, and a
//!   node that is removed is forgotten. Here and on OAR, a node that a person has set down opens when it boots.
//! - Grid Engine: hosts exist before we define them, our fence is apart from a person's, and a write can be cut off.

use std::collections::BTreeMap;

use super::{
    machine::{Card, GPUS},
    world::index,
};
use crate::{
    hardware::PciAddress,
    scheduler::{Change, DesiredNode, Fence, FenceKind, Intent, Kind, NodePlan, Presence},
};

/// `gpu0` holds what a job is told of that GPU, and `chip0` its kind. `rack` and `reserved` come from the policy.
pub type Definition = BTreeMap<String, String>;

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub written: Option<Definition>,
    /// What jobs get.
    pub live: Option<Definition>,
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

fn definition(kind: Kind, node: &DesiredNode) -> Definition {
    let mut values = Definition::from([("reserved".into(), node.policy.reserved_cores.to_string())]);
    values.extend(node.policy.properties.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    for (gpu, uuid) in node.hardware.gpus.iter().zip(&node.identity.uuids) {
        let device = if kind == Kind::Gridengine {
            uuid.as_ref().map(ToString::to_string)
        } else {
            gpu.minor.map(|it| it.to_string())
        };
        values.insert(format!("gpu{}", slot_of(gpu.pci)), device.unwrap_or_default());
        values.insert(format!("chip{}", slot_of(gpu.pci)), gpu.pci_id.clone().unwrap_or_default().to_string());
    }
    values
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
        self.offers(slot).is_some()
            && !self.drained_by_hand
            && !self.drained_gpus[slot]
            && !self.is_down
            && !self.is_fenced(slot)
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

    pub fn target(&self, kind: Kind, node: &DesiredNode) -> Option<Definition> {
        match node.intent {
            Intent::Define => Some(definition(kind, node)),
            Intent::Keep => self.written.clone(),
            Intent::Retire => None,
        }
    }

    /// `hosts` are all of the scheduler's.
    pub fn inherits_drain(&self, node: &DesiredNode, hosts: &[Host]) -> bool {
        let old = node.predecessor.as_ref().filter(|_| node.intent == Intent::Define);
        old.is_some_and(|old| hosts[index(old)].drained_by_hand) && !self.drained_by_hand
    }

    pub fn plan(&self, kind: Kind, node: &DesiredNode, hosts: &[Host]) -> NodePlan {
        let drain = self.inherits_drain(node, hosts).then(|| Change::Alter("drained".into()));
        let target = self.target(kind, node);
        let (old, new) = (self.written.as_ref(), target.as_ref());
        let devices =
            |it: &Definition| (0..GPUS).map(|slot| it.get(&format!("gpu{slot}")).cloned()).collect::<Vec<_>>();
        let is_out = self.removed || (kind == Kind::Slurm && self.fence_kind() == Some(FenceKind::Retired));
        let whole = self.fence_works && self.fence.as_ref().is_some_and(|fence| fence.gpus.is_empty());
        let busy = self.is_busy().then_some("a job").or(self.reserved_until.map(|_| "a reservation"));
        NodePlan {
            presence: if old.is_some() {
                Presence::Described
            } else if is_out {
                Presence::Retired
            } else {
                Presence::New
            },
            changes: differences(old, new).into_iter().chain(drain).collect(),
            needs_idle: (self.exists(kind) && is_deep(old, new)) || self.is_in_transit(),
            unfinished: self
                .stage
                .as_ref()
                .map(|stage| if *stage == Stage::Slurmd { "slurmd" } else { "slurmctld" }.into()),
            busy: busy.map(String::from),
            reservations: self.reserved_until.iter().map(|_| "a reservation".into()).collect(),
            fence: self.fence_kind(),
            closed: self.exists(kind)
                && (whole || self.drained_by_hand || self.is_down || (kind == Kind::Oar && self.removed)),
            closed_by_others: self.exists(kind) && (self.drained_by_hand || self.is_down),
            opens_at_boot: self.is_down && !self.drained_by_hand,
            stale_devices: old.zip(new).is_some_and(|(old, new)| devices(old) != devices(new)),
            ..NodePlan::default()
        }
    }

    /// The record, and whether it works, after an order for this fence.
    pub fn fenced(&self, kind: Kind, wanted: Option<&Fence>) -> (Option<Fence>, bool) {
        let mut wanted = wanted.cloned();
        let can = self.exists(kind) && (kind == Kind::Gridengine || !self.drained_by_hand);
        match kind {
            Kind::Oar if self.removed => return (self.fence.clone(), self.fence_works),
            Kind::Slurm => wanted.iter_mut().for_each(|fence| fence.gpus.clear()),
            _ => {}
        }
        let recorded = wanted.filter(|fence| can || (kind == Kind::Slurm && fence.kind == FenceKind::Retired));
        let works = can && recorded.is_some();
        (recorded, works)
    }

    pub fn fence_differs(&self, kind: Kind, wanted: Option<&Fence>) -> bool {
        let (fence, works) = self.fenced(kind, wanted);
        (&fence, works) != (&self.fence, self.fence_works)
    }

    pub fn drain_by_hand(&mut self, kind: Kind) {
        match kind {
            _ if !self.exists(kind) => {}
            Kind::Oar if self.fence.is_some() => self.fence_works = true,
            Kind::Slurm => {
                self.erase_fence(kind);
                self.drained_by_hand = true;
            }
            _ => self.drained_by_hand = true,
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
        self.fence_works &= kind == Kind::Oar && self.removed;
        self.fence.take_if(|fence| kind == Kind::Slurm && fence.kind != FenceKind::Retired);
    }

    /// Makes the change that [`Self::plan`] lists, or on Slurm its first stage.
    pub fn write(&mut self, kind: Kind, target: Option<Definition>, fence: Option<&Fence>) {
        if target == self.written {
            return;
        }
        let is_new = !self.exists(kind) || (self.written.is_none() && self.fence.is_none());
        self.written = target;
        if kind == Kind::Slurm {
            self.stage = Some(Stage::Controller(fence.cloned()));
            return;
        }
        (self.live, self.removed) = (self.written.clone(), self.written.is_none());
        self.is_down &= !self.removed;
        if self.removed && kind == Kind::Oar && !self.drained_by_hand {
            (self.fence, self.fence_works) = (fence.cloned(), true);
        } else if is_new {
            (self.fence, self.fence_works) = self.fenced(kind, fence);
        }
    }

    /// slurmctld reads the files, unless that would abort a job.
    pub fn load(&mut self) {
        let Some(Stage::Controller(fence)) = self.stage.clone() else { return };
        match (self.is_in_transit(), &self.written) {
            (true, _) if self.is_busy() => {}
            (true, Some(_)) => self.stage = Some(Stage::Slurmd),
            _ => {
                let is_new = self.live.is_none();
                (self.live, self.stage) = (self.written.clone(), None);
                if self.live.is_none() {
                    self.erase_fence(Kind::Slurm);
                    // A person's drain is kept in the journal.
                    self.drained_by_hand |= std::mem::take(&mut self.is_down);
                } else if is_new && fence.is_some() {
                    let trace = self.fence.take().filter(|it| it.kind == FenceKind::Retired);
                    (self.fence, self.fence_works) = (trace.or(fence), true);
                }
            }
        }
    }

    pub fn restart_slurmd(&mut self) {
        if self.stage == Some(Stage::Slurmd) {
            (self.live, self.stage) = (self.written.clone(), None);
        }
    }
}
