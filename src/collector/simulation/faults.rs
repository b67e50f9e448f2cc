//! All that goes wrong: in the hardware, in the scheduler, by people's hands, and on the collector's host.

use std::sync::Arc;

use super::{
    machine::{CardState, Driver, GPUS, Machine, NODES},
    process::Process,
    promises,
    run::Run,
    site::Fault,
    slurm::Power,
    world::NAMES,
};
use crate::{
    collector::{admin::Order, lanes::Lock},
    drift::Hold,
    hardware::Hostlist,
    scheduler::{FenceKind, Kind},
};

/// The command's place among the processes.
pub const COMMAND: usize = 2;
pub const INSPECTOR: usize = 3;
pub const SURVEYOR: usize = 4;
const TABLES: [&str; 7] = ["nodes", "machines", "makes", "renames", "outages", "fabric", "cluster_write"];

impl Run {
    pub fn inject(&mut self) {
        let (fault, node) = {
            let random = &mut self.server.world.get().random;
            (*random.choice(&self.site.faults).unwrap(), random.usize(..NODES))
        };
        self.strike(fault, node);
    }

    pub fn strike(&mut self, fault: Fault, node: usize) {
        let is_local = (fault as u8) <= Fault::RestartSlurmd as u8
            || (Fault::Accept as u8..=Fault::Correct as u8).contains(&(fault as u8));
        self.world().note(|| format!("FAULT {fault:?} {}", if is_local { NAMES[node] } else { "" }));
        self.strike_machine(fault, node);
        self.strike_scheduler(fault, node);
        self.strike_slurm(fault, node);
        self.strike_as_administrator(fault, node);
        self.strike_server(fault, node);
        self.strike_cables(fault, node);
    }

    fn strike_machine(&mut self, fault: Fault, node: usize) {
        let world = &mut *self.server.world.get();
        let (boot, slot, number) = (world.machines[node].boot, world.random.usize(..GPUS), self.site.fresh_number());
        let machine = &mut world.machines[node];
        match fault {
            Fault::LoseGpu => machine.gpus[slot].state = CardState::Lost,
            // With no GPU left, a driver has nothing to say.
            Fault::RemoveGpu => machine.gpus[0].state = CardState::Gone,
            Fault::BreakDriver => machine.driver = Driver::Broken,
            Fault::Xid => machine.xid = Some((machine.xid.map_or(slot, |(first, _)| first), number)),
            Fault::CutCable => machine.is_port_down = true,
            Fault::Repair => {
                (machine.driver, machine.is_port_down) = (Driver::Works, false);
                machine.gpus.iter_mut().for_each(|card| card.state = CardState::Works);
            }
            Fault::Reboot => machine.driver = if world.random.bool() { Driver::Starting } else { Driver::Works },
            Fault::Renumber => machine.gpus.iter_mut().for_each(|card| card.minor ^= 1),
            Fault::Swap | Fault::SwapKind => {
                let card = &mut machine.gpus[slot];
                (card.serial, card.state) = (number + 1, CardState::Works);
                card.other_kind ^= matches!(fault, Fault::SwapKind);
            }
            // Nothing could tell these new GPUs from those of a clone.
            Fault::SwapAll if self.clones[node].is_some() => return,
            Fault::SwapAll => *machine = Machine::new(number),
            Fault::Clone
                if self.processes[COMMAND].is_none()
                    && world.fits(node)
                    && !world.oracle.nodes[node].past_is_lost
                    && world.hosts[node].slurm.power == Power::On =>
            {
                return self.clones[node] = Some((Machine::new(number), world.random.u32(1..4)));
            }
            _ => return,
        }
        let reboots = match fault {
            Fault::Reboot | Fault::SwapAll | Fault::SwapKind => true,
            Fault::Xid => false,
            _ => world.random.u8(..3) == 0,
        };
        if reboots {
            (machine.boot, machine.xid) = (number, None);
            let host = &mut world.hosts[node];
            if host.slurm.power.has_slurmd() {
                host.jobs = Default::default();
            }
            host.restart_slurmd(world.now);
            // No report outlasts the exchange of all GPUs.
            self.late.retain(|(_, other, _)| *other != node);
            let memory = &world.oracle.nodes[node];
            let last = memory.said.clone().filter(|(said, _)| said.boot == boot && !memory.past_is_lost);
            if let Some((last, _)) = last.filter(|_| world.random.u8(..3) == 0 && !matches!(fault, Fault::SwapAll)) {
                self.late.push((world.now + world.random.u64(..3000), node, last));
            }
        }
        self.next_report[node] = self.next_report[node].min(world.now + world.random.u64(..500));
    }

    fn strike_scheduler(&mut self, fault: Fault, node: usize) {
        let world = &mut *self.server.world.get();
        if matches!(fault, Fault::Drain | Fault::Resume | Fault::SetDown) {
            world.oracle.nodes[node].last_touched = world.now;
        }
        let (until, host) = (world.now + world.random.u64(..8000), &mut world.hosts[node]);
        match fault {
            Fault::Reserve if world.kind == Kind::Slurm && world.random.bool() => host.reserved_until = Some(u64::MAX),
            Fault::Reserve => host.reserved_until = host.reserved_until.max(Some(until)),
            Fault::Drain => host.drain_by_hand(world.kind),
            Fault::SetDown if world.kind == Kind::Gridengine || host.slurm.power != Power::On => {}
            Fault::SetDown if host.live.is_some() && !host.drained_by_hand => {
                (host.is_down, host.jobs) = (true, Default::default());
                world.oracle.nodes[node].down_in_boot = world.machines[node].boot;
            }
            Fault::Resume => host.resume_by_hand(world.kind),
            Fault::RestartSlurmd => host.restart_slurmd(world.now),
            Fault::SchedulerDown => world.down_until = until,
            Fault::SchedulerSlow => world.slow_until = until,
            Fault::SchedulerFlaky => world.flaky_until = until,
            _ => {}
        }
    }

    fn strike_as_administrator(&mut self, fault: Fault, node: usize) {
        let chance = self.world().random.u8(..);
        let until = self.world().time().after(std::time::Duration::from_secs(u64::from(chance % 16)));
        let site = &mut self.site;
        match fault {
            Fault::Apply => return self.apply((chance < 64).then_some(node)),
            Fault::Accept => return self.order(node, Order::Accept),
            Fault::Retire => return self.order(node, Order::Retire),
            Fault::Release if site.checks_repairs && chance < 32 => return self.order(node, Order::ReleaseUnchecked),
            Fault::Release => return self.order(node, Order::Release),
            Fault::EndBurnIn => return self.end_burn_in(node),
            Fault::Hold => return self.order(node, Order::Hold(Hold { until: (chance < 200).then_some(until) })),
            Fault::EditPolicy => {
                site.mend();
                match chance % 4 {
                    0 => site.rack = site.rack.wrapping_add(1),
                    1 => site.whole_node ^= true,
                    _ => site.reserved ^= 1,
                }
            }
            Fault::EditMode => site.mode = site.modes()[usize::from(chance) % site.modes().len()],
            Fault::Correct => return self.correct(node),
            Fault::EditBadly => site.is_broken ^= true,
            _ => return,
        }
        site.config().into_iter().for_each(|config| self.server.world.get().config = Arc::new(config));
        self.server.news[Lock::Definition as usize].set(true);
    }

    /// Says whether a command can start.
    pub fn is_terminal_free(&self) -> bool {
        self.processes[COMMAND].is_none() && !self.site.is_broken
    }

    pub fn apply(&mut self, only: Option<usize>) {
        if !self.is_terminal_free() {
            return;
        }
        self.world().note(|| format!("hwmuster apply {}", only.map_or("", |node| NAMES[node])));
        for memory in &mut self.world().oracle.nodes[only.map_or(0..NODES, |node| node..node + 1)] {
            memory.approved.push(self.site.policy());
            memory.brake_waived = true;
        }
        self.world().cables.is_approved |= only.is_none();
        let hosts = only.map(|node| NAMES[node].parse::<Hostlist>().unwrap());
        self.start(Process::command(&self.server, move |admin| admin.apply(hosts.as_ref()).map(drop)));
    }

    pub fn order(&mut self, node: usize, order: Order) {
        // Nobody accepts a clone's hardware.
        let is_unclear = self.clones[node].is_some();
        if !self.is_terminal_free() || (matches!(order, Order::Accept) && is_unclear) {
            return;
        }
        self.world().note(|| format!("hwmuster {order:?} {}", NAMES[node]));
        {
            let watch = promises::stored(&self.server.store, node).map(|it| it.watch);
            let was_faulty = watch.as_ref().is_some_and(|it| !it.faults.is_empty());
            let world = &mut *self.world();
            let memory = &mut world.oracle.nodes[node];
            // A report that comes in before the order is stored is covered by it too.
            memory.is_releasing = matches!(order, Order::Release | Order::ReleaseUnchecked);
            memory.skips_check |= matches!(order, Order::ReleaseUnchecked);
            memory.owes_check.take_if(|_| memory.skips_check || matches!(order, Order::Retire));
            let xid = memory.said.as_ref().and_then(|(said, _)| said.xid).or(world.machines[node].xid);
            memory.released_xid = if memory.is_releasing { xid } else { memory.released_xid };
            match order {
                Order::Accept => {
                    (memory.retired, memory.recalled, memory.has_changed) = (false, true, true);
                    memory.fence_waived |= watch.is_some_and(|it| it.is_suspect() || !it.differences.is_empty());
                    // A round that is under way still counts it for the brake.
                    memory.last_fenced[0] = was_faulty.then_some(world.now).or(memory.last_fenced[0]);
                }
                Order::Release | Order::ReleaseUnchecked => {
                    (memory.fence_waived, memory.owes_burn_in, memory.last_touched) = (true, false, world.now)
                }
                Order::Retire | Order::Hold(_) => {}
            }
        }
        let hosts = NAMES[node].parse::<Hostlist>().unwrap();
        self.start(Process::command(&self.server, move |admin| admin.order(order, &hosts).map(drop)));
    }

    fn end_burn_in(&mut self, node: usize) {
        if self.is_terminal_free() {
            self.world().note(|| format!("hwmuster release --burn-in {}", NAMES[node]));
            self.world().oracle.nodes[node].owes_burn_in = false;
            let hosts = NAMES[node].parse::<Hostlist>().unwrap();
            self.start(Process::command(&self.server, move |admin| admin.end_burn_in(&hosts).map(drop)));
        }
    }

    pub fn start(&mut self, command: Process) {
        self.processes[COMMAND] = Some(command);
        self.server.news[Lock::Definition as usize].set(true);
    }

    fn strike_server(&mut self, fault: Fault, node: usize) {
        let now = self.world().now;
        let until = now + self.world().random.u64(..12_000);
        let copy = |from: &str, to: &str| {
            TABLES.map(|it| format!("DELETE FROM {to}{it}; INSERT INTO {to}{it} SELECT * FROM {from}{it};")).concat()
        };
        match fault {
            Fault::StopCommand => self.processes[COMMAND].iter_mut().for_each(|command| command.wakes_at = until),
            Fault::KillCommand => self.processes[COMMAND] = None,
            Fault::KillCollector => self.kill_collector(now + (until - now) / 4),
            Fault::FillDisk => {
                self.fill_disk(true);
                self.full_until = Some(until);
            }
            _ if self.full_until.is_some() => {}
            Fault::DamageRow => {
                let values = [
                    ("nodes", "watch"),
                    ("nodes", "ledger"),
                    ("nodes", "fencing"),
                    ("nodes", "reported"),
                    ("machines", "marks"),
                ];
                let (table, column) = self.world().random.choice(values).unwrap();
                self.world().note(|| format!("{} has its {column} damaged", NAMES[node]));
                self.sql(&format!("UPDATE {table} SET {column} = '{{' WHERE key = '{}'", NAMES[node]));
                self.forget(node);
            }
            Fault::Backup => {
                self.sql(
                    &TABLES.map(|it| format!("CREATE TABLE IF NOT EXISTS old_{it} AS SELECT * FROM {it};")).concat(),
                );
                self.sql(&copy("", "old_"));
                self.site.has_backup = true;
            }
            Fault::Restore | Fault::LoseStore => {
                self.kill_collector(now + (until - now) / 4);
                self.processes[COMMAND] = None;
                let restores = matches!(fault, Fault::Restore) && self.site.has_backup;
                self.sql(&if restores {
                    copy("old_", "")
                } else {
                    TABLES.map(|it| format!("DELETE FROM {it};")).concat()
                });
                (0..NODES).for_each(|node| self.forget(node));
                // An `accept` that the backup was taken in the middle of is carried out again.
                for head in self
                    .server
                    .store
                    .heads()
                    .unwrap()
                    .iter()
                    .filter(|it| it.watch.service == crate::drift::Service::Recalled)
                {
                    let memory = &mut self.world().oracle.nodes[super::world::index(&head.watch.name)];
                    (memory.retired, memory.recalled) = (false, true);
                }
            }
            _ => {}
        }
    }

    fn kill_collector(&mut self, restart_at: u64) {
        (self.processes[Lock::Definition as usize], self.processes[Lock::Fence as usize]) = (None, None);
        (self.processes[INSPECTOR], self.processes[SURVEYOR], self.restart_at) = (None, None, Some(restart_at));
    }

    /// Without the past, nothing tells a clone or a late report from the node.
    fn forget(&mut self, node: usize) {
        self.clones[node] = None;
        self.late.retain(|(_, other, _)| *other != node);
        let world = &mut *self.server.world.get();
        let memory = &mut world.oracle.nodes[node];
        // Only a fence for a fault tells a new store that a check is owed. A backup may hold an earlier verdict.
        memory.owes_check.take_if(|_| self.site.has_backup || world.hosts[node].fence_kind() != Some(FenceKind::Fault));
        (memory.forgotten, memory.past_is_lost, memory.gpus) = (true, true, Default::default());
        (memory.boot, memory.owes_burn_in) = (None, false);
        memory.fence_is_inherited = true;
        memory.unlogged.clear();
        world.cables.unlogged[node] = None;
    }
}
