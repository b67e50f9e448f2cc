//! The oracle, where a node opens or closes without us: at the boot gate, and by a health check.

use super::{
    machine::GPUS,
    promises::{DEADLINE, stored},
    world::World,
};
use crate::{collector::store::Store, scheduler::Mode};

/// After audit mode, only the next pass finds a node that the fence lane has forgotten.
const RESYNC: u64 = 30_000;

impl World {
    /// P1 with no delay: a node that is down opens as soon as it passes the gate, and a queued job starts.
    pub fn pass_gate(&mut self, node: usize) {
        let memory = &self.oracle.nodes[node];
        if !self.hosts[node].is_down || memory.down_in_boot == self.machines[node].boot {
            return;
        }
        // The gate cannot know what people have done since our last look.
        let is_known =
            !self.is_recent(Some(memory.last_not_theirs.max(memory.last_touched).max(self.oracle.excused_until)));
        let is_judged = is_known && !memory.past_is_lost && self.config.mode != Mode::Audit && !self.is_disk_full;
        self.hosts[node].is_down = false;
        let open_to = |slot| self.danger(node, slot, true).filter(|_| self.hosts[node].takes_job(slot));
        if let Some(danger) = (0..GPUS).find_map(open_to).filter(|_| is_judged) {
            self.breaks("P1", node, format!("passes the gate and opens by itself with {danger}"));
        }
    }

    /// The same for a node that Slurm has rebooted or powered up.
    pub fn check_registration(&mut self, node: usize, store: &Store) {
        let open_to = |slot| self.danger(node, slot, true).filter(|_| self.hosts[node].takes_job(slot));
        let last_touched = self.oracle.nodes[node].last_touched;
        if let Some(danger) = (0..GPUS).find_map(open_to).filter(|_| self.has_had_time(node, last_touched, store)) {
            self.breaks("P1", node, format!("passes the gate, and a queued job starts with {danger}"));
        }
    }

    /// P4. Nothing tells a drain under our reason from our own, so the reason must not be there for long.
    pub fn note_health_check(&mut self, node: usize, had_our_reason: bool, store: &Store) {
        let memory = &self.oracle.nodes[node];
        let since = memory.reason_left_since.filter(|_| had_our_reason).map(|it| it.max(memory.last_touched));
        let is_late = since.is_some_and(|since| self.has_had_time(node, since, store));
        let memory = &mut self.oracle.nodes[node];
        (memory.hides_checker, memory.last_touched) = (memory.hides_checker || is_late, self.now);
    }

    /// Whether we have been free to act on the node for as long as a fence may take.
    fn has_had_time(&self, node: usize, since: u64, store: &Store) -> bool {
        let since = since.max(self.oracle.excused_until).max(self.oracle.last_audit.map_or(0, |it| it + RESYNC));
        let is_held = || stored(store, node).is_none_or(|it| it.watch.hold.is_some());
        self.now > since + DEADLINE && !self.oracle.nodes[node].past_is_lost && !self.is_disk_full && !is_held()
    }
}
