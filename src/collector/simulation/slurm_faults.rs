//! What a Slurm site's people and daemons do to its nodes and controllers, and the boots that follow.

use super::{
    machine::CardState,
    run::Run,
    site::Fault,
    slurm::{Power, Reboot},
    world::NAMES,
};

/// How long the boot gate holds slurmd back at most.
const GATE_TIME: u64 = 15_000;

/// Where a machine is between Slurm's order to boot and the start of its slurmd.
#[derive(Clone, Copy)]
pub enum Boot {
    DueAt(u64),
    GateUntil(u64),
}

impl Run {
    pub fn strike_slurm(&mut self, fault: Fault, node: usize) {
        let world = &mut *self.server.world.get();
        let (now, host) = (world.now, &mut world.hosts[node]);
        // Nothing could tell a node that falls silent from its clone.
        let is_on = host.slurm.power == Power::On && host.live.is_some() && self.clones[node].is_none();
        match (fault, host.slurm.power) {
            (Fault::OrderReboot, _) if is_on => {
                let reboot = world.random.choice([Reboot::Plain, Reboot::Asap, Reboot::Resume]).unwrap();
                host.slurm.power = Power::RebootRequested(reboot);
            }
            (Fault::CancelReboot, Power::RebootRequested(reboot)) => {
                host.slurm.power = Power::On;
                if reboot == Reboot::Asap {
                    host.erase_drain();
                }
            }
            (Fault::Suspend, _) if is_on && !host.is_down => host.slurm.power = Power::DownRequested,
            (Fault::PowerDown, _) if is_on && !host.is_down => {
                host.slurm.power = Power::DownRequested;
                host.erase_drain();
            }
            (Fault::PowerUp, Power::Down) => host.slurm.power = Power::PoweringUp,
            (Fault::Ail, _) => return host.slurm.is_ailing ^= true,
            (Fault::HangBackup, _) => return world.controllers.backup_hangs_until = now + world.random.u64(..30_000),
            (Fault::Takeover, _) => {
                world.down_until = world.down_until.max(now + world.random.u64(..3000));
                world.controllers.skews.reverse();
                return world.controllers.load(&mut world.hosts, now);
            }
            _ => return,
        }
        let power = host.slurm.power;
        world.note(|| format!("{} is {power:?}", NAMES[node]));
        world.oracle.nodes[node].last_touched = now;
    }

    /// Says whether the machine runs, and boots it when that is due. Boots are when devices move and GPUs die.
    pub fn follow_boot(&mut self, node: usize) -> bool {
        let world = &mut *self.server.world.get();
        let (now, power) = (world.now, world.hosts[node].slurm.power);
        match self.boots[node] {
            _ if power.has_slurmd() || power == Power::Down => return power != Power::Down,
            None => self.boots[node] = Some(Boot::DueAt(now + world.random.u64(..4000))),
            Some(Boot::DueAt(time)) if time <= now => {
                let machine = &mut world.machines[node];
                (machine.boot, machine.xid) = (self.site.fresh_number(), None);
                match world.random.u8(..if self.is_calm { 1 } else { 6 }) {
                    1 => machine.gpus.iter_mut().for_each(|card| card.minor ^= 1),
                    2 if machine.gpus[1].state == CardState::Works => machine.gpus[1].state = CardState::Lost,
                    _ => {}
                }
                self.late.retain(|(_, other, _)| *other != node);
                self.boots[node] = Some(Boot::GateUntil(now + GATE_TIME));
                world.note(|| format!("{} boots, {power:?}", NAMES[node]));
            }
            Some(_) => {}
        }
        self.next_report[node] = now + 1000;
        matches!(self.boots[node], Some(Boot::GateUntil(_)))
    }

    /// After a report: slurmd starts once the gate lets it, and runs the health check.
    pub fn follow_report(&mut self, node: usize, is_synced: bool) {
        let (world, store) = (&mut *self.server.world.get(), &self.server.store);
        let now = world.now;
        if self.boots[node].take_if(|it| matches!(*it, Boot::GateUntil(end) if is_synced || end <= now)).is_some() {
            world.note(|| format!("{} registers; the gate is passed: {is_synced}", NAMES[node]));
            world.hosts[node].register(now);
            if is_synced {
                world.check_registration(node, store);
            }
        }
        let host = &mut world.hosts[node];
        if host.slurm.power.has_slurmd() && host.live.is_some() && !host.is_down {
            let before = (host.drained_by_hand, host.slurm.means, host.slurm.left_reason.is_some());
            host.check_health();
            if before != (host.drained_by_hand, host.slurm.means, host.slurm.left_reason.is_some()) {
                world.note(|| format!("{} is drained or resumed by its health check", NAMES[node]));
                world.oracle.nodes[node].last_touched = now;
            }
        }
    }
}
