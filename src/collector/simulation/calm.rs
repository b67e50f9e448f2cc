//! The end of the faults: an administrator does what the statuses ask, and every node has to come right.

use std::sync::Arc;

use super::{
    machine::{CardState, Driver, NODES},
    run::{Failure, Run},
    site::Fault,
    slurm::Power,
    world::NAMES,
};
use crate::{
    collector::{
        admin::Order,
        inventory::{self, Listing},
        reconcile::Standing,
    },
    scheduler::FenceKind,
};

/// Times are in milliseconds.
const CONVERGENCE: u64 = 900_000;
/// How long a status may go on waiting for something that has happened.
const STALE_WAIT: u64 = 60_000;

impl Run {
    pub fn converge(&mut self) -> Result<(), Failure> {
        self.calm_down();
        let mut time = self.world().now;
        let calm_since = time;
        while let Some((node, listing)) = self.tend(calm_since) {
            time += 4000;
            if time > calm_since + CONVERGENCE {
                self.world().breaks("P6", node, format!("does not come right: {:?}", listing.map(|it| it.status)));
            }
            self.run_until(time)?;
        }
        for node in 0..NODES {
            self.check_outages_have_ended(node);
            let unlogged = self.world().oracle.nodes[node].unlogged.pop();
            unlogged
                .into_iter()
                .for_each(|change| self.world().breaks("P5", node, format!("has no line for its write {change}")));
        }
        self.run_until(time + 1)
    }

    fn calm_down(&mut self) {
        self.is_calm = true;
        self.site.mend();
        let world = &mut *self.server.world.get();
        world.note(|| "the faults stop".into());
        world.config = Arc::new(self.site.config().unwrap());
        for (machine, host) in world.machines.iter_mut().zip(&mut world.hosts) {
            (machine.driver, machine.is_port_down) = (Driver::Works, false);
            machine.gpus.iter_mut().for_each(|card| card.state = CardState::Works);
            (host.drained_by_hand, host.is_down, host.slurm.is_ailing) = (false, false, false);
        }
    }

    /// Does what `hwmuster nodes` asks of an administrator, and no more. Gives a node that is not as it should be.
    fn tend(&mut self, calm_since: u64) -> Option<(usize, Option<Listing>)> {
        let (mut listings, _) = inventory::list(&self.server.store, self.world().time()).unwrap();
        let (mut wrong, now) = (None, self.world().now);
        let first = self.world().random.usize(..NODES);
        for (node, name) in NAMES.iter().enumerate().cycle().skip(first).take(NODES) {
            let listing = listings.iter().position(|it| it.node.as_str() == *name).map(|at| listings.swap_remove(at));
            let host = self.world().hosts[node].clone();
            let fits = self.world().fits(node);
            let has_policy = self.site.keeps_files
                || host.live.as_ref().is_some_and(|it| self.site.policy().iter().all(|(key, value)| it[key] == *value));
            let said = self.world().oracle.nodes[node].said.clone();
            let is_said = said.is_some_and(|(said, _)| said == self.world().machines[node]);
            let is_right = match &listing {
                Some(it) if it.retired => host.live.is_none() && it.standing == Standing::Retired && it.reviewed,
                Some(it) => {
                    fits && is_said
                        && has_policy
                        && host.fence.is_none()
                        && it.in_sync
                        && it.standing == Standing::InSync
                }
                None => false,
            };
            let is_loaded = self.world().oracle.nodes[node].last_staged.max(calm_since) + STALE_WAIT < now;
            if is_loaded && listing.as_ref().is_some_and(|it| it.status.contains("slurmctld")) {
                self.world().breaks("P6", node, "waits for slurmctld, which has long since read the files");
            }
            // Nothing wakes a node that is closed, and nobody does to restart its slurmd.
            if host.slurm.power == Power::Down && !listing.as_ref().is_some_and(|it| it.status.contains("slurmd")) {
                self.strike(Fault::PowerUp, node);
            }
            match &listing {
                _ if is_right && host.slurm.power == Power::On => continue,
                None => {}
                Some(it) if !it.differences.is_empty() && !it.retired => self.order(node, Order::Accept),
                Some(it) if it.status.contains("release --burn-in") => self.strike(Fault::EndBurnIn, node),
                Some(it)
                    if it.held
                        || it.findings.iter().any(|finding| finding.event.is_some())
                        || matches!(it.fence, Some(FenceKind::BurnIn | FenceKind::Flapping))
                        || it.status.contains("until hwmuster release")
                        || it.status.contains("for a bad link")
                        || self
                            .server
                            .store
                            .head(&it.node)
                            .unwrap()
                            .is_some_and(|it| it.fencing.failed_repair().is_some())
                        || (it.standing == Standing::Braked && it.faults.is_empty()) =>
                {
                    self.order(node, Order::Release);
                }
                Some(it) if it.status.contains("slurmd") => self.strike(Fault::RestartSlurmd, node),
                Some(it) if it.status.contains("hwmuster apply") => self.apply(Some(node)),
                Some(_) => self.correct(node),
            }
            wrong = Some((node, listing));
        }
        wrong
    }
}
