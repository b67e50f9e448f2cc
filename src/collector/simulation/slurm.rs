//! What Slurm itself does at reboots, with power saving and to the reasons of drains. None of it is our backend's doing.

use super::model::{Host, Stage, is_deep};
use crate::scheduler::{Fence, FenceKind, Kind};

/// The `scontrol` state or object that carries our fence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Means {
    #[default]
    Drain,
    Fail,
    /// With `IGNORE_JOBS`.
    Reservation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reboot {
    Plain,
    Asap,
    /// `nextstate=resume`
    Resume,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Power {
    #[default]
    On,
    /// These two wait until the node is idle.
    RebootRequested(Reboot),
    DownRequested,
    Rebooting(Reboot),
    Down,
    PoweringUp,
}

/// All that Slurm has of a node beyond what the other schedulers have.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub power: Power,
    pub means: Means,
    /// From 23.11, a resume leaves the reason until a job starts.
    pub keeps_reasons: bool,
    /// A reason of ours on a node that is not drained.
    pub left_reason: Option<Fence>,
    /// The health check fails.
    pub is_ailing: bool,
    /// The drain has the health checker's own reason, so that it resumes the node.
    pub is_checkers: bool,
    /// Of the node's clock, in seconds.
    pub skew: i64,
    /// By that clock.
    pub slurmd_started: i64,
    /// It runs on with other devices than the files have.
    pub slurmd_is_stale: bool,
}

/// The one in charge comes first.
#[derive(Clone, Copy, Debug, Default)]
pub struct Controllers {
    pub skews: [i64; 2],
    /// By the clock of the one in charge.
    pub started: i64,
    pub backup_hangs_until: u64,
}

pub fn clock(now: u64, skew: i64) -> i64 {
    (now / 1000).cast_signed() + skew
}

impl Controllers {
    /// How much longer than usual each takes to answer.
    pub fn delays(&self, now: u64) -> [u64; 2] {
        [0, self.backup_hangs_until.saturating_sub(now)]
    }

    /// A restart, a reconfigure or a takeover. It aborts the jobs on a node whose GPUs are others now.
    pub fn load(&mut self, hosts: &mut [Host], now: u64) {
        self.started = clock(now, self.skews[0]);
        hosts.iter_mut().for_each(Host::load);
    }
}

impl Power {
    pub fn has_slurmd(self) -> bool {
        matches!(self, Self::On | Self::RebootRequested(_) | Self::DownRequested)
    }

    pub fn keeps_jobs_off(self) -> bool {
        matches!(self, Self::RebootRequested(Reboot::Asap) | Self::Rebooting(_))
    }

    /// The registration that comes next erases any drain.
    pub fn dooms_drain(self) -> bool {
        matches!(self, Self::Rebooting(Reboot::Asap | Reboot::Resume))
    }
}

impl Host {
    fn load(&mut self) {
        let Some(Stage::Controller(fence)) = self.stage.clone() else { return };
        if is_deep(self.live.as_ref(), self.written.as_ref()) {
            self.jobs = Default::default();
        }
        if self.slurm.slurmd_is_stale && self.live.is_some() && self.written.is_some() {
            return self.stage = Some(Stage::Slurmd);
        }
        let is_new = self.live.is_none();
        (self.live, self.stage, self.slurm.slurmd_is_stale) = (self.written.clone(), None, false);
        if self.live.is_none() {
            self.erase_fence(Kind::Slurm);
            self.slurm.left_reason = None;
            // A person's drain is kept in the journal.
            self.drained_by_hand |= std::mem::take(&mut self.is_down);
        } else if is_new && fence.is_some() {
            let trace = self.fence.take().filter(|it| it.kind == FenceKind::Retired);
            (self.fence, self.fence_works, self.slurm.means) = (trace.or(fence), true, Means::Drain);
        }
    }

    fn stop_slurmd(&mut self, power: Power) {
        (self.slurm.power, self.slurm.slurmd_is_stale) = (power, false);
        if self.stage == Some(Stage::Slurmd) {
            (self.live, self.stage) = (self.written.clone(), None);
        }
    }

    pub fn restart_slurmd(&mut self, now: u64) {
        if self.slurm.power.has_slurmd() {
            self.stop_slurmd(self.slurm.power);
            self.slurm.slurmd_started = clock(now, self.slurm.skew);
        }
    }

    /// The first start of slurmd after a reboot or after powering up.
    pub fn register(&mut self, now: u64) {
        if self.slurm.power.dooms_drain() {
            self.erase_drain();
        }
        self.slurm.power = Power::On;
        self.restart_slurmd(now);
    }

    /// Whoever's it is. FAIL and a reservation stay.
    pub fn erase_drain(&mut self) {
        (self.drained_by_hand, self.slurm.is_checkers) = (false, false);
        if self.slurm.means == Means::Drain {
            self.erase_fence(Kind::Slurm);
        }
    }

    /// Carries out a request once the node is idle, and powers up one that has been given a job.
    pub fn follow_power(&mut self) {
        match (self.slurm.power, self.is_busy()) {
            (Power::RebootRequested(reboot), false) => {
                self.is_down = false;
                self.stop_slurmd(Power::Rebooting(reboot));
            }
            (Power::DownRequested, false) => self.stop_slurmd(Power::Down),
            (Power::Down, true) => self.slurm.power = Power::PoweringUp,
            _ => {}
        }
    }

    /// What DRAIN and FAIL do besides closing the node: they replace a drain, and end a job that waits for the boot.
    pub fn change_state(&mut self) {
        (self.drained_by_hand, self.slurm.is_checkers, self.slurm.left_reason) = (false, false, None);
        if self.slurm.power == Power::PoweringUp {
            self.jobs = Default::default();
        }
    }

    /// Our drain or FAIL, if the node has one.
    pub fn our_state(&self) -> Option<&Fence> {
        self.fence.as_ref().filter(|_| self.fence_works && self.slurm.means != Means::Reservation)
    }

    /// RESUME or UNDRAIN, with no reason given.
    pub fn leave_reason(&mut self) {
        if let Some(fence) = self.our_state().filter(|_| self.slurm.keeps_reasons) {
            self.slurm.left_reason = Some(fence.clone());
        }
    }

    /// One run of NHC. It keeps a reason that is not its own, and resumes only under its own.
    pub fn check_health(&mut self) {
        if !self.slurm.is_ailing {
            self.drained_by_hand &= !std::mem::take(&mut self.slurm.is_checkers);
        } else if let Some(reason) = self.our_state().cloned().or(self.slurm.left_reason.take()) {
            (self.fence, self.fence_works, self.slurm.means) = (Some(reason), true, Means::Drain);
        } else if !self.drained_by_hand {
            (self.drained_by_hand, self.slurm.is_checkers) = (true, true);
        }
    }
}
