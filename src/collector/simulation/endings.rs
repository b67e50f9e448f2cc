//! The two orders that change who is in a run: `rename`, and `leave`. Each meets faults of its own.

use std::sync::Arc;

use super::{
    faults::COMMAND,
    machine::{GPUS, NODES},
    process::Process,
    promises,
    run::{Failure, Run},
    site::Fault,
    slurm::Power,
    world::{NAMES, World},
};
use crate::collector::store::Departure;

/// What can befall an order, besides trouble with the hardware.
const MISHAPS: [Fault; 6] = {
    use Fault::*;
    [SchedulerDown, SchedulerSlow, SchedulerFlaky, StopCommand, KillCommand, KillCollector]
};
const ATTEMPTS: usize = 200;

impl Run {
    /// On a cluster that is all right, a machine takes a name that nobody knows, and may go back to its own.
    pub fn rename(&mut self) -> Result<(), Failure> {
        let is_in_service = |node: &usize| self.world().hosts[*node].live.is_some();
        let Some(mut old) = (1..NODES).find(is_in_service) else { return Ok(()) };
        let mut new = 0;
        self.processes[COMMAND] = None;
        self.run_for(30_000)?;
        self.sql("DELETE FROM nodes WHERE key = 'n0'; DELETE FROM machines WHERE key = 'n0'");
        let moves = {
            let world = &mut *self.server.world.get();
            (world.hosts[new], world.oracle.nodes[new]) = Default::default();
            world.hosts[old].drained_by_hand = world.random.bool();
            world.oracle.renamed = Some(([old, new], world.hosts[old].drained_by_hand));
            world.random.usize(1..4)
        };
        (self.is_calm, self.clones) = (false, Default::default());
        self.late.clear();
        for _ in 0..moves {
            self.move_machine(old, new)?;
            (old, new) = (new, old);
        }
        self.strike(Fault::Repair, old);
        self.run_for(60_000)?;
        self.world().oracle.renamed = None;
        self.converge()?;
        let live = self.world().hosts.each_ref().map(|host| host.live.is_some());
        if !live[old] || live[new] {
            self.world().breaks("P6", old, "is not the name under which its machine serves");
        }
        self.run_for(1)
    }

    fn move_machine(&mut self, old: usize, new: usize) -> Result<(), Failure> {
        {
            let world = &mut *self.server.world.get();
            world.note(|| format!("{} becomes", NAMES[old]));
            world.machines[new] = world.machines[old].clone();
            (self.next_report[old], self.next_report[new]) = (u64::MAX, world.now + world.random.u64(..6000));
            let policy = self.site.policy();
            let memory = &mut world.oracle.nodes[new];
            (memory.retired, memory.recalled, memory.said) = (false, true, None);
            (memory.boot, memory.owes_burn_in) = (None, false);
            memory.approved.push(policy);
        }
        let is_retired = |run: &Self, node| promises::stored(&run.server.store, node).map(|it| it.watch.is_retired());
        for attempt in 0..ATTEMPTS {
            // A fence for the last retirement that lands after its end retires the node again: a stated limit.
            let is_quiet = self.world().in_flight.is_empty();
            if is_retired(self, old) == Some(true) && is_retired(self, new) == Some(false) {
                return Ok(());
            } else if is_quiet && self.is_terminal_free() && is_retired(self, old) == Some(false) {
                let names = [old, new].map(|node| NAMES[node].parse().unwrap());
                self.start(Process::command(&self.server, move |admin| admin.rename(&names[0], &names[1]).map(drop)));
            }
            // With no GPU that answers, nothing shows that the two names are one machine.
            if attempt == ATTEMPTS / 2 {
                self.strike(Fault::Repair, new);
            }
            self.meet_mishap(attempt, &[Fault::RemoveGpu, Fault::LoseGpu, Fault::Repair], new)?;
        }
        self.world().breaks("P6", old, "is never renamed");
        self.run_for(1)
    }

    /// Only the first few attempts do.
    fn meet_mishap(&mut self, attempt: usize, others: &[Fault], node: usize) -> Result<(), Failure> {
        let faults = [&MISHAPS, others].concat();
        let (fault, pause) = {
            let random = &mut self.server.world.get().random;
            (random.choice(faults).unwrap(), random.u64(..if attempt < 6 { 1000 } else { 4000 }))
        };
        if attempt < 6 {
            self.strike(fault, node);
        }
        self.run_for(pause)
    }

    /// In the middle of the faults, the site leaves. What was known to be bad by then has to stay closed.
    pub fn leave(&mut self) -> Result<(), Failure> {
        self.site.mend();
        self.world().config = Arc::new(self.site.config().unwrap());
        // Nothing closes a node after we have left, so no reboot or health check may be left to open one.
        self.world().hosts.iter_mut().for_each(|host| host.slurm.is_ailing = false);
        while let Some(node) = (0..NODES).find(|&node| self.world().hosts[node].slurm.power != Power::On) {
            self.strike(Fault::CancelReboot, node);
            self.strike(Fault::PowerUp, node);
            self.run_for(2000)?;
        }
        self.run_for(20_000)?;
        self.world().oracle.excuse_until(u64::MAX / 2);
        for attempt in 0..ATTEMPTS {
            if self.server.store.departure().unwrap() == Some(Departure::Complete) {
                break;
            } else if self.is_terminal_free() {
                // A change that is half made has to be finished first.
                self.world().load_files();
                self.world().restart_due_slurmds();
                self.start(Process::command(&self.server, |admin| admin.leave(|_| Ok(()))));
            }
            self.meet_mishap(attempt, &[], 0)?;
        }
        let is_complete = self.server.store.departure().unwrap() == Some(Departure::Complete);
        self.run_for(10_000)?;
        (0..NODES).for_each(|node| self.world().check_departure(node, is_complete));
        self.run_for(1)
    }
}

impl World {
    /// P2 and P4, and that a GPU which is gone is not lost without `accept`.
    pub fn check_renamed(&mut self) {
        let Some((names, is_drained)) = self.oracle.renamed else { return };
        let [a, b] = names.map(|node| &self.hosts[node]);
        let [is_open_a, is_open_b] = [a, b].map(|host| (0..GPUS).any(|slot| host.takes_job(slot)));
        if (is_open_a || a.is_busy()) && (is_open_b || b.is_busy()) {
            self.breaks("P2", names[1], "takes jobs for a machine that has others under its other name");
        } else if is_drained && (is_open_a || is_open_b) {
            self.breaks("P4", names[1], "has lost a person's drain with its old name");
        } else if [a, b].iter().any(|host| host.live.is_some() && (0..GPUS).any(|slot| host.offers(slot).is_none())) {
            self.breaks("P1", names[1], "is defined without a GPU that its old name had");
        }
    }

    fn check_departure(&mut self, node: usize, is_complete: bool) {
        let (host, memory) = (&self.hosts[node], &self.oracle.nodes[node]);
        let open_to = |slot| self.danger(node, slot, !memory.past_is_lost).filter(|_| host.takes_job(slot));
        if !is_complete {
            self.breaks("P6", node, "is never handed over");
        } else if host.fence.is_some() {
            self.breaks("P4", node, "has a fence of ours after the handover");
        } else if let Some(danger) = (0..GPUS).find_map(open_to) {
            self.breaks("P1", node, format!("is left open with {danger}"));
        } else if memory.retired && (0..GPUS).any(|slot| host.takes_job(slot)) {
            self.breaks("P7", node, "is left open although it is retired");
        }
    }
}
