//! Everything outside hwmuster: the clock, the machines, the scheduler, and what the oracle remembers of them.

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Result, bail, ensure};

use super::{
    machine::{Machine, NODES},
    model::Host,
    oracle::Oracle,
};
use crate::{
    collector::{config::Config, store::Store},
    drift::Time,
    hardware::NodeName,
    scheduler::{Change, DesiredNode, Fence, Handover, Kind, Outcome, Plan, Scheduler, WriteOrder},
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
        latency
    }

    /// Whether a command fails although the scheduler is up. It may have worked all the same.
    fn fails(&mut self) -> bool {
        self.now < self.flaky_until && self.random.bool()
    }

    /// What the scheduler does by itself: orders take effect, jobs end, and queued ones take whatever is open.
    pub fn schedule(&mut self, queue_is_full: bool, store: &Store) {
        let now = self.now;
        for (_, node, fence) in self.in_flight.extract_if(.., |(time, ..)| *time <= now).collect::<Vec<_>>() {
            let before = self.hosts[node].clone();
            (self.hosts[node].fence, self.hosts[node].fence_works) = before.fenced(self.kind, fence.as_ref());
            self.note(|| format!("{} in the scheduler: {fence:?}", NAMES[node]));
            self.check_fence_effect(node, &before, store);
        }
        for host in &mut self.hosts {
            host.reserved_until.take_if(|end| *end <= now);
            for slot in 0..host.jobs.len() {
                host.jobs[slot].take_if(|end| *end <= now);
                if queue_is_full && host.jobs[slot].is_none() && host.takes_job(slot) && self.random.u8(..20) == 0 {
                    host.jobs[slot] = Some(now + self.random.u64(200..6000));
                }
            }
        }
    }
}

/// The scheduler as it was read at one moment.
pub struct Reading {
    pub world: Shared,
    pub kind: Kind,
    pub hosts: [Host; NODES],
}

impl Scheduler for Reading {
    fn plan(&self, fleet: &[DesiredNode]) -> Plan {
        let plans = fleet
            .iter()
            .map(|node| (node.name.clone(), self.hosts[index(&node.name)].plan(self.kind, node, &self.hosts)));
        Plan { nodes: plans.collect(), ..Plan::default() }
    }

    fn fence_differs(&self, node: &DesiredNode, wanted: Option<&Fence>) -> bool {
        self.hosts[index(&node.name)].fence_differs(self.kind, wanted)
    }

    fn set_fences(&self, orders: &[(&DesiredNode, Option<Fence>)]) -> Result<Outcome> {
        let world = &mut *self.world.get();
        let (latency, fails) = (world.latency(), world.fails());
        world.call = Some(Call::Wait(latency));
        ensure!(world.now >= world.down_until, "the scheduler is down");
        for (node, fence) in orders {
            let node = index(&node.name);
            world.note(|| format!("{} is ordered: {fence:?}", NAMES[node]));
            world.check_fence_order(node, fence.as_ref());
            if !fails || world.random.bool() {
                world.in_flight.push((world.now + latency, node, fence.clone()));
            }
        }
        if fails { bail!("the command failed") } else { Ok(Outcome::default()) }
    }

    fn write(&self, order: &WriteOrder) -> Result<Outcome> {
        let (world, mut outcome) = (&mut *self.world.get(), Outcome::default());
        let (latency, fails) = (world.latency(), world.fails());
        world.call = Some(if self.kind == Kind::Slurm && !fails { Call::Activate } else { Call::Wait(latency) });
        ensure!(world.now >= world.down_until, "the scheduler is down");
        for ordered in &order.nodes {
            let node = index(&ordered.node.name);
            world.check_write_order(
                node,
                &self.hosts[node].plan(self.kind, ordered.node, &self.hosts),
                ordered.changes,
            );
            let before = world.hosts[node].clone();
            if let Err(cause) = before.plan(self.kind, ordered.node, &world.hosts).check_before_write(ordered.changes) {
                outcome.failed.insert(ordered.node.name.clone(), cause);
            } else if !fails || world.random.bool() {
                world.hosts[node].drained_by_hand |= before.inherits_drain(ordered.node, &world.hosts);
                world.hosts[node].write(self.kind, before.target(self.kind, ordered.node), ordered.fence);
                world.note(|| {
                    format!(
                        "{} is written: {:?}",
                        NAMES[node],
                        ordered.changes.iter().map(ToString::to_string).collect::<Vec<_>>()
                    )
                });
                world.check_write_effect(node, &before);
            }
        }
        if fails { bail!("the command failed") } else { Ok(outcome) }
    }

    /// The model has no queue of requests.
    fn stranded_jobs(&self, _: &[DesiredNode]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn handover(&self) -> Result<Handover> {
        ensure!(self.hosts.iter().all(|host| host.stage.is_none()), "a change is not in effect yet");
        let fences = self.hosts.iter().filter_map(|host| Some(Change::Remove(host.fence.as_ref()?.text())));
        Ok(Handover { changes: fences.collect(), notes: Vec::new() })
    }

    fn hand_over(&self) -> Result<()> {
        let world = &mut *self.world.get();
        let (latency, fails, kind) = (world.latency(), world.fails(), world.kind);
        world.call = Some(Call::Wait(latency));
        ensure!(world.now >= world.down_until, "the scheduler is down");
        let done = if fails { world.random.usize(..NODES) } else { NODES };
        world.hosts[..done].iter_mut().for_each(|host| host.hand_over(kind));
        if fails { bail!("the command failed") } else { Ok(()) }
    }
}
