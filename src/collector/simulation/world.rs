//! Everything outside hwmuster: the clock, the machines, the scheduler, and what the oracle remembers of them.

use std::sync::{Arc, Mutex, MutexGuard};

use super::{
    backend::{Backend, Daemon},
    cables::Cables,
    machine::{Machine, NODES},
    model::Host,
    oracle::Oracle,
    slurm::{Controllers, Power},
};
use crate::{
    collector::{config::Config, store::Store},
    drift::Time,
    hardware::NodeName,
    scheduler::{Fence, Kind},
};

pub const NAMES: [&str; NODES] = ["n0", "n1", "n2", "n3", "n4"];

pub fn index(name: &NodeName) -> usize {
    NAMES.iter().position(|known| *known == name.as_str()).unwrap()
}

/// Times are in milliseconds.
pub struct World {
    pub now: u64,
    pub random: fastrand::Rng,
    pub kind: Kind,
    /// The last one that was valid.
    pub config: Arc<Config>,
    pub machines: [Machine; NODES],
    pub hosts: [Host; NODES],
    pub controllers: Controllers,
    pub cables: Cables,
    /// How often something has happened to them, or to what is stored of them.
    pub cable_faults: u32,
    /// A free GPU gets a job at one step in so many.
    pub job_odds: u8,
    /// Whether a write restarts slurmd, or a person has to.
    pub restarts_slurmd: bool,
    pub is_disk_full: bool,
    pub down_until: u64,
    pub slow_until: u64,
    pub flaky_until: u64,
    /// Orders for fences take effect at their time, whatever has become of the process that gave them.
    pub in_flight: Vec<(u64, usize, Option<Fence>)>,
    /// What the caller of the scheduler has to sit through before it goes on.
    pub call: Option<Call>,
    pub oracle: Oracle,
    pub trace: Option<Vec<String>>,
}

pub enum Call {
    Wait(u64),
    /// Slurm's `distribute`, and the restarts after it.
    Activate,
}

#[derive(Clone)]
pub struct Shared(pub Arc<Mutex<World>>);

impl Shared {
    pub fn get(&self) -> MutexGuard<'_, World> {
        self.0.try_lock().expect("one thing happens at a time")
    }
}

impl World {
    pub fn time(&self) -> Time {
        Time(1_000_000 + (self.now / 1000).cast_signed())
    }

    pub fn note(&mut self, line: impl FnOnce() -> String) {
        let now = self.now;
        self.trace
            .iter_mut()
            .zip([line])
            .for_each(|(trace, line)| trace.push(format!("{:8.3} {}", now as f64 / 1e3, line())));
    }

    pub fn latency(&mut self) -> u64 {
        let latency = self.random.u64(if self.now < self.slow_until { 500..4000 } else { 5..150 });
        if self.now < self.slow_until {
            self.oracle.excuse_until(self.now + latency);
        }
        latency + Backend::delay(&self.controllers, self.now)
    }

    pub fn backend(&self) -> Backend<'_> {
        Backend { kind: self.kind, hosts: &self.hosts, controller_started: self.controllers.started }
    }

    /// Whether a command fails although the scheduler is up. It may have worked all the same.
    pub fn fails(&mut self) -> bool {
        self.now < self.flaky_until && self.random.bool()
    }

    /// The backend's step after the files are delivered.
    pub fn load_files(&mut self) {
        if self.backend().loads() {
            self.controllers.load(&mut self.hosts, self.now);
        }
    }

    /// And the one after that: `restart_slurmd`.
    pub fn restart_due_slurmds(&mut self) {
        for node in 0..NODES {
            if self.backend().awaited(&self.hosts[node]) == Some(Daemon::Slurmd) {
                self.hosts[node].restart_slurmd(self.now);
            }
        }
    }

    /// What the scheduler does by itself: orders take effect, jobs end, and queued ones take whatever is open.
    pub fn schedule(&mut self, queue_is_full: bool, store: &Store) {
        let now = self.now;
        for (_, node, fence) in self.in_flight.extract_if(.., |(time, ..)| *time <= now).collect::<Vec<_>>() {
            let before = self.hosts[node].clone();
            self.hosts[node].set_fence(self.kind, fence.as_ref());
            let means = self.hosts[node].slurm.means;
            self.note(|| format!("{} in the scheduler: {fence:?} by {means:?}", NAMES[node]));
            self.check_fence_effect(node, &before, store);
        }
        for host in &mut self.hosts {
            host.reserved_until.take_if(|end| *end <= now);
            for slot in 0..host.jobs.len() {
                host.jobs[slot].take_if(|end| *end <= now && host.slurm.power != Power::PoweringUp);
                let is_free = queue_is_full && host.jobs[slot].is_none() && host.takes_job(slot);
                if is_free && self.random.u8(..self.job_odds) == 0 {
                    (host.jobs[slot], host.slurm.left_reason) = (Some(now + self.random.u64(200..6000)), None);
                }
            }
            host.follow_power();
        }
    }
}
