//! The oracle, where a node opens or closes without us: at the boot gate, and by a health check.

use super::{
    machine::GPUS,
    promises::{DEADLINE, stored},
    world::World,
};
use crate::{collector::store::Store, scheduler::Mode};

/// Only the next pass finds a node that the fence lane has ceased to look at.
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
        let is_judged = self.is_overdue(self.oracle.nodes[node].last_touched) && self.may_act(node, store);
        if let Some(danger) = (0..GPUS).find_map(open_to).filter(|_| is_judged) {
            self.breaks("P1", node, format!("passes the gate, and a queued job starts with {danger}"));
        }
    }

    /// P4. The health checker keeps an old reason when it drains, and nothing tells that drain from ours.
    pub fn check_reason(&mut self, node: usize, store: &Store) {
        let left = self.hosts[node].slurm.left_reason.as_ref();
        let since = left.map(|_| self.oracle.nodes[node].reason_left_since.unwrap_or(self.now));
        self.oracle.nodes[node].reason_left_since = since;
        if since.is_some() && !self.may_act(node, store) {
            self.oracle.nodes[node].reason_left_since = Some(self.now + RESYNC);
        } else if since.is_some_and(|since| self.is_overdue(since)) {
            self.breaks("P4", node, "is open and keeps our reason, which the health checker would take over");
        }
    }

    fn is_overdue(&self, since: u64) -> bool {
        let after_audit = self.oracle.last_audit.map_or(0, |it| it + RESYNC);
        self.now > since.max(self.oracle.excused_until).max(after_audit) + DEADLINE
    }

    fn may_act(&self, node: usize, store: &Store) -> bool {
        let is_held = || stored(store, node).is_none_or(|it| it.watch.hold.is_some());
        !self.oracle.nodes[node].past_is_lost && !self.is_disk_full && !is_held()
    }
}
