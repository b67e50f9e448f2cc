//! The site's check of a repaired node, and what must hold of it.

use super::{
    machine::GPUS,
    promises,
    run::Run,
    world::{NAMES, World},
};
use crate::scheduler::FenceKind;

impl Run {
    /// After each report that was stored.
    pub fn note_repair_owed(&self, node: usize) {
        let is_faulty = || promises::stored(&self.server.store, node).is_some_and(|it| it.watch.has_proven_fault());
        let world = &mut *self.world();
        if self.site.checks_repairs && world.hosts[node].fence_kind() == Some(FenceKind::Fault) && is_faulty() {
            let is_waived = world.oracle.nodes[node].skips_check || !world.in_flight.is_empty();
            world.oracle.nodes[node].owes_check = (!is_waived).then_some(world.now);
        }
    }

    /// Once all has come right.
    pub fn check_outages_have_ended(&self, node: usize) {
        let open = self.server.store.open_outages(&NAMES[node].parse().unwrap()).unwrap();
        if !open.is_empty() {
            self.world().breaks("P6", node, format!("has an outage that never ends: {open:?}"));
        }
    }
}

impl World {
    /// P2: diagnostics would disturb a job. `asked` is when the scheduler was asked whether it has none.
    pub fn begin_repair_check(&mut self, node: usize, asked: u64) {
        self.note(|| format!("{} begins its repair check", NAMES[node]));
        let (host, memory) = (&self.hosts[node], &self.oracle.nodes[node]);
        let is_in_use = host.is_busy() || (0..GPUS).any(|slot| host.takes_job(slot));
        if is_in_use && memory.last_opened < asked {
            self.breaks("P2", node, "is checked while it has or takes jobs");
        }
    }

    /// Says whether it has passed.
    pub fn end_repair_check(&mut self, node: usize, began: u64) -> bool {
        let passes = self.random.u8(..4) > 0;
        self.oracle.nodes[node].owes_check.take_if(|since| passes && *since <= began);
        passes
    }

    /// After each step. Who has erased our fence, or has retired the node, has taken it over.
    pub fn follow_repair(&mut self, node: usize) {
        let (host, memory) = (&self.hosts[node], &mut self.oracle.nodes[node]);
        let is_closed = (0..GPUS).all(|slot| !host.takes_job(slot));
        if std::mem::replace(&mut memory.was_closed, is_closed) && !is_closed {
            memory.last_opened = self.now;
        }
        memory.owes_check.take_if(|_| !host.fence_works || host.fence_kind().is_none_or(|it| it == FenceKind::Retired));
    }
}
