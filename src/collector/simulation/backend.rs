//! The rules of our backends, stated for the models: what they make of a host, and by what means they fence it.

use super::{
    machine::GPUS,
    model::{Definition, Host, Stage, differences, is_deep, slot_of},
    slurm::{Controllers, Means, Power},
    world::index,
};
use crate::scheduler::{Change, DesiredNode, Fence, FenceKind, Intent, Kind, NodePlan, Presence};

pub struct Backend<'a> {
    pub kind: Kind,
    pub hosts: &'a [Host],
    pub controller_started: i64,
}

/// The start times of Slurm's daemons, each by its own clock.
#[derive(Clone, Copy, Debug)]
pub struct Starts {
    controller: i64,
    slurmd: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Daemon {
    Controller,
    Slurmd,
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

/// On Slurm, the site's own lines are never changed. Their mistakes are named.
fn audited(plan: NodePlan, node: &DesiredNode) -> NodePlan {
    let is_hardware =
        |change: &&Change| !matches!(change, Change::Value { key, .. } if ["rack", "reserved"].contains(&&**key));
    let mistakes = plan.changes.iter().filter(is_hardware).filter(|_| node.intent == Intent::Define);
    NodePlan {
        problems: mistakes.map(ToString::to_string).collect(),
        refusal: (node.intent == Intent::Retire).then(|| "the site defines it".into()),
        changes: Vec::new(),
        needs_idle: false,
        ..plan
    }
}

impl Backend<'_> {
    /// It talks only to the first controller that answers.
    pub fn delay(controllers: &Controllers, now: u64) -> u64 {
        controllers.delays(now).into_iter().min().unwrap()
    }

    /// Which daemon has yet to read the files. Slurm shows no device files, so only another start time tells.
    pub fn awaited(&self, host: &Host) -> Option<Daemon> {
        let is_off = host.slurm.power == Power::Down;
        match host.delivered_to {
            _ if matches!(host.stage, Some(Stage::Controller(_))) => Some(Daemon::Controller),
            Some(noted) if self.controller_started == noted.controller => Some(Daemon::Controller),
            Some(noted) if host.slurm.slurmd_started == noted.slurmd && !is_off => Some(Daemon::Slurmd),
            _ => None,
        }
    }

    /// The journal has a harmful change until that is in effect.
    fn is_in_transit(&self, host: &Host) -> bool {
        let is_harmful = host.delivered_to.is_some() || is_deep(host.live.as_ref(), host.written.as_ref());
        self.awaited(host).is_some() && host.live.is_some() && is_harmful
    }

    /// Whether slurmctld is to read the files: a change waits for that, and it would abort no job.
    pub fn loads(&self) -> bool {
        let due = || self.hosts.iter().filter(|host| self.awaited(host) == Some(Daemon::Controller));
        due().next().is_some() && !due().any(|host| self.is_in_transit(host) && host.is_busy())
    }

    pub fn inherits_drain(&self, node: &DesiredNode) -> bool {
        let old = node.predecessor.as_ref().filter(|_| node.intent == Intent::Define);
        old.is_some_and(|old| self.hosts[index(old)].drained_by_hand) && !self.hosts[index(&node.name)].drained_by_hand
    }

    pub fn plan(&self, node: &DesiredNode) -> NodePlan {
        let (kind, host) = (self.kind, &self.hosts[index(&node.name)]);
        let drain = self.inherits_drain(node).then(|| Change::Alter("drained".into()));
        let target = host.target(kind, node);
        let (old, new) = (host.written.as_ref(), target.as_ref());
        let devices =
            |it: &Definition| (0..GPUS).map(|slot| it.get(&format!("gpu{slot}")).cloned()).collect::<Vec<_>>();
        let is_out = host.removed || (kind == Kind::Slurm && host.fence_kind() == Some(FenceKind::Retired));
        let lasts = host.slurm.means != Means::Drain || matches!(host.slurm.power, Power::On | Power::Down);
        let whole = host.fence_works && lasts && host.fence.as_ref().is_some_and(|fence| fence.gpus.is_empty());
        let is_reserved = host.reserved_until.is_some() && kind != Kind::Slurm;
        // A reboot is nobody's fence, and nor is a drain that it will erase.
        let is_theirs = host.has_lasting_drain() || host.is_down;
        let plan = NodePlan {
            presence: if old.is_some() {
                Presence::Described
            } else if is_out {
                Presence::Retired
            } else {
                Presence::New
            },
            changes: differences(old, new).into_iter().chain(drain).collect(),
            needs_idle: (host.exists(kind) && is_deep(old, new)) || self.is_in_transit(host),
            unfinished: self.awaited(host).map(|it| if it == Daemon::Slurmd { "slurmd" } else { "slurmctld" }.into()),
            busy: host.is_busy().then_some("a job").or(is_reserved.then_some("a reservation")).map(String::from),
            reservations: host.reserved_until.iter().map(|_| "a reservation".into()).collect(),
            fence: host.fence_kind(),
            shows_bad_link: host.fence.as_ref().is_some_and(|fence| Fence::is_for_bad_link(&fence.text())),
            closed: host.exists(kind) && (whole || is_theirs || (kind == Kind::Oar && host.removed)),
            closed_by_others: host.exists(kind) && is_theirs,
            opens_at_boot: host.is_down && !host.drained_by_hand,
            stale_devices: !host.is_hand_written && old.zip(new).is_some_and(|(old, new)| devices(old) != devices(new)),
            surplus_gpus: old.is_some_and(|old| devices(old).iter().flatten().count() > node.hardware.gpus.len()),
            ..NodePlan::default()
        };
        if kind == Kind::Slurm && host.is_hand_written && old.is_some() { audited(plan, node) } else { plan }
    }
}

impl Host {
    pub fn target(&self, kind: Kind, node: &DesiredNode) -> Option<Definition> {
        match node.intent {
            Intent::Define => Some(definition(kind, node)),
            Intent::Keep => self.written.clone(),
            Intent::Retire => None,
        }
    }

    /// The record after an order for this fence, and the means by which it works, if it does.
    fn fenced(&self, kind: Kind, wanted: Option<&Fence>) -> (Option<Fence>, Option<Means>) {
        let mut wanted = wanted.cloned();
        let can = self.exists(kind) && (kind == Kind::Gridengine || !self.has_lasting_drain());
        match kind {
            Kind::Oar if self.removed => return (self.fence.clone(), self.means()),
            Kind::Slurm => wanted.iter_mut().for_each(|fence| fence.gpus.clear()),
            _ => {}
        }
        let recorded = wanted.filter(|fence| can || (kind == Kind::Slurm && fence.kind == FenceKind::Retired));
        let means = recorded.as_ref().filter(|_| can).map(|fence| match self.slurm.power {
            Power::On | Power::Down => Means::Drain,
            Power::PoweringUp if !matches!(fence.kind, FenceKind::Fault | FenceKind::Flapping) => Means::Reservation,
            _ => Means::Fail,
        });
        (recorded, means)
    }

    fn means(&self) -> Option<Means> {
        self.fence_works.then_some(self.slurm.means)
    }

    pub fn fence_differs(&self, kind: Kind, wanted: Option<&Fence>) -> bool {
        let (fence, means) = self.fenced(kind, wanted);
        (&fence, means) != (&self.fence, self.means()) || self.slurm.left_reason.is_some()
    }

    pub fn set_fence(&mut self, kind: Kind, wanted: Option<&Fence>) {
        let (fence, means) = self.fenced(kind, wanted);
        if kind == Kind::Slurm && means.is_some_and(|means| means != Means::Reservation) {
            self.change_state();
        } else {
            self.leave_reason();
            // `Reason=none`
            self.slurm.left_reason = None;
        }
        (self.fence, self.fence_works, self.slurm.means) = (fence, means.is_some(), means.unwrap_or_default());
    }

    /// Makes the change that [`Backend::plan`] lists, or on Slurm its first stage.
    pub fn write(&mut self, kind: Kind, target: Option<Definition>, fence: Option<&Fence>, controller: i64) {
        if target == self.written {
            return;
        }
        let is_new = !self.exists(kind) || (self.written.is_none() && self.fence.is_none());
        let old = std::mem::replace(&mut self.written, target);
        if kind == Kind::Slurm {
            if is_deep(old.as_ref(), self.written.as_ref()) {
                let starts = Starts { controller, slurmd: self.slurm.slurmd_started };
                self.delivered_to = (self.live.is_some() && self.written.is_some()).then_some(starts);
                self.slurm.slurmd_is_stale = self.slurm.power.has_slurmd();
            }
            return self.stage = Some(Stage::Controller(fence.cloned()));
        }
        (self.live, self.removed) = (self.written.clone(), self.written.is_none());
        self.is_down &= !self.removed;
        if self.removed && kind == Kind::Oar && !self.drained_by_hand {
            (self.fence, self.fence_works) = (fence.cloned(), true);
        } else if is_new {
            self.set_fence(kind, fence);
        }
    }
}
