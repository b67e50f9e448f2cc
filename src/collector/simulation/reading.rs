//! The models behind the interface of a scheduler, with commands that take time and fail.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::{
    backend::Backend,
    cables,
    machine::NODES,
    model::Host,
    world::{Call, NAMES, Shared, index},
};
use crate::{
    hardware::NodeName,
    scheduler::{
        Change, DesiredNode, Fence, Handover, Job, Kind, Mode, Outcome, Plan, Scheduler, Topology, TopologyPlan,
        WriteOrder,
    },
};

/// The scheduler as it was read at one moment.
pub struct Reading {
    pub world: Shared,
    pub kind: Kind,
    pub mode: Mode,
    pub hosts: [Host; NODES],
    pub controller_started: i64,
}

impl Reading {
    fn backend(&self) -> Backend<'_> {
        Backend { kind: self.kind, hosts: &self.hosts, controller_started: self.controller_started }
    }
}

impl Scheduler for Reading {
    fn plan(&self, fleet: &[DesiredNode]) -> Plan {
        let plans = fleet.iter().map(|node| (node.name.clone(), self.backend().plan(node)));
        Plan { nodes: plans.collect(), ..Plan::default() }
    }

    fn plan_topology(&self, fleet: &[DesiredNode], topology: &Topology) -> TopologyPlan {
        TopologyPlan { moves: cables::moves(&self.hosts, fleet, topology), ..TopologyPlan::default() }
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
            assert_ne!(self.mode, Mode::Audit, "audit mode closes and opens nothing");
            world.check_fence_order(node, fence.as_ref());
            if !fails || world.random.bool() {
                world.in_flight.push((world.now + latency, node, fence.clone()));
            }
        }
        if fails { bail!("the command failed") } else { Ok(Outcome::default()) }
    }

    fn write(&self, order: &WriteOrder) -> Result<Outcome> {
        assert_eq!(self.mode, Mode::Write, "no other mode defines anything");
        let (world, mut outcome) = (&mut *self.world.get(), Outcome::default());
        let (latency, fails) = (world.latency(), world.fails());
        world.call = Some(if self.kind == Kind::Slurm && !fails { Call::Activate } else { Call::Wait(latency) });
        ensure!(world.now >= world.down_until, "the scheduler is down");
        for node in 0..NODES {
            let is_done = world.backend().awaited(&world.hosts[node]).is_none();
            world.hosts[node].delivered_to.take_if(|_| is_done);
        }
        let moves = cables::moves(&world.hosts, order.fleet, order.topology);
        for ordered in &order.nodes {
            let node = index(&ordered.node.name);
            world.check_write_order(node, &self.backend().plan(ordered.node), ordered.changes);
            let before = world.hosts[node].clone();
            if let Err(cause) = world.backend().plan(ordered.node).check_before_write(ordered.changes) {
                outcome.failed.insert(ordered.node.name.clone(), cause);
            } else if !fails || world.random.bool() {
                let (target, started) = (before.target(self.kind, ordered.node), world.controllers.started);
                world.hosts[node].drained_by_hand |= world.backend().inherits_drain(ordered.node);
                world.hosts[node].write(self.kind, target, ordered.fence, started);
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
        if !moves.is_empty() && (!fails || world.random.bool()) {
            world.place(moves, order);
        }
        if fails { bail!("the command failed") } else { Ok(outcome) }
    }

    /// The model has no queue of requests.
    fn stranded_jobs(&self, _: &[DesiredNode]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The model's jobs have no names.
    fn jobs(&self, _: &[DesiredNode], _: i64) -> Result<BTreeMap<NodeName, Vec<Job>>> {
        Ok(BTreeMap::new())
    }

    fn handover(&self) -> Result<Handover> {
        ensure!(self.hosts.iter().all(|host| self.backend().awaited(host).is_none()), "a change is not in effect yet");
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
