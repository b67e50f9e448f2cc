//! A site that stays in fence mode: its people write the definitions, some wrongly, and correct them when told.

use super::{
    machine::{CardState, Driver, Machine},
    model::{self, Definition, Host},
    oracle::Sighting,
    promises,
    run::Run,
    site::Site,
    world::{NAMES, World},
};
use crate::{collector::reconcile::Standing, drift::Node, scheduler::Kind};

fn definition(site: &Site, machine: &Machine) -> Definition {
    let mut values = site.policy();
    for (slot, card) in machine.gpus.into_iter().enumerate() {
        values.insert(format!("gpu{slot}"), model::device(site.kind, card));
        values.insert(format!("chip{slot}"), card.chip().into());
    }
    values
}

impl Host {
    fn define_by_hand(&mut self, kind: Kind, definition: Option<Definition>) {
        (self.is_hand_written, self.removed) = (true, definition.is_none() && kind == Kind::Oar);
        (self.written, self.live) = (definition.clone(), definition);
        if self.live.is_none() {
            (self.jobs, self.is_down, self.slurm.left_reason) = (Default::default(), false, None);
            if kind == Kind::Slurm {
                self.erase_fence(kind);
            }
        }
    }
}

impl World {
    /// One in three has its GPUs the wrong way round.
    pub fn define_all_by_hand(&mut self, site: &Site) {
        for (host, mut machine) in self.hosts.iter_mut().zip(self.machines.clone()) {
            machine.gpus.rotate_left(usize::from(self.random.u8(..3) == 0));
            host.define_by_hand(self.kind, Some(definition(site, &machine)));
        }
    }

    /// After a report.
    pub fn note_sightings(&mut self, node: usize, Node { watch, accepted, .. }: &Node) {
        let fits = self.fits(node) && watch.faults.is_empty() && watch.differences.is_empty();
        for (slot, known) in self.oracle.nodes[node].gpus.iter_mut().enumerate() {
            let is_there = accepted.gpus.iter().any(|gpu| model::slot_of(gpu.pci) == slot);
            let sighting = if fits {
                Sighting::Fitted
            } else if is_there {
                Sighting::Seen
            } else {
                Sighting::Missing
            };
            *known = Some(sighting).max(known.filter(|_| watch.admitted));
        }
    }
}

impl Run {
    /// Does what the node's status asks, if that is for the site to do.
    pub fn correct(&mut self, node: usize) {
        let stored = promises::stored(&self.server.store, node).filter(|_| self.site.keeps_files);
        let world = &mut *self.server.world.get();
        let (Some(stored), Some((status, _))) = (stored, promises::status(&self.server.store, node, world)) else {
            return;
        };
        let machine = &world.machines[node];
        let is_reported = world.oracle.nodes[node].said.as_ref().is_some_and(|(said, _)| said == machine);
        let works = machine.driver == Driver::Works && machine.gpus.iter().all(|it| it.state == CardState::Works);
        let is_told = status.standing == Standing::Mistaken || status.headline.contains("and matches the scheduler");
        let definition = match status.standing {
            Standing::Retired => None,
            _ if is_told && is_reported && works && stored.watch.differences.is_empty() => {
                Some(definition(&self.site, machine))
            }
            _ => return,
        };
        world.note(|| format!("{} is defined by hand: {definition:?}", NAMES[node]));
        world.hosts[node].define_by_hand(self.site.kind, definition);
        let memory = &mut world.oracle.nodes[node];
        (memory.gpus, memory.last_touched) = (memory.gpus.map(|it| it.min(Some(Sighting::Seen))), world.now);
    }
}
