//! A fabric whose cables move and whose dumps fail, and what must hold of the nodes' places.

use std::rc::Rc;

use anyhow::Result;
use itertools::Itertools;

use super::{
    machine::NODES,
    model::Host,
    process::{Process, Server},
    run::{Failure, Run},
    site::Fault,
    world::{NAMES, World, index},
};
use crate::{
    collector::store::{Depth, Store},
    fabric::{Dump, Tree, Trust, tests::dumps::Fabric},
    hardware::Hostlist,
    scheduler::{DesiredNode, Intent, Move, Topology, WriteOrder},
};

const LEAVES: [&str; 3] = ["a", "b", "c"];

#[derive(Default)]
pub struct Cables {
    leaves: [usize; NODES],
    is_hidden: [bool; NODES],
    is_cut_short: bool,
    /// The next write of places cannot be read back.
    stalls_scheduler: bool,
    /// A plain `apply` has been started, and has not written yet.
    pub is_approved: bool,
    /// The leaf that each node was last put under, until the log has that.
    pub unlogged: [Option<String>; NODES],
}

impl Cables {
    pub fn dump(&self) -> Result<Dump> {
        let (mut fabric, mut dump) = (Fabric::of(&LEAVES.map(|leaf| (leaf, ""))), Dump::default());
        for node in (0..NODES).filter(|&node| !self.is_hidden[node]) {
            fabric.plug(NAMES[node], 0, LEAVES[self.leaves[node]]);
        }
        let text = fabric.port_list();
        dump.add(&text.as_bytes()[..text.len() - if self.is_cut_short { 60 } else { 0 }]).map(|()| dump)
    }

    /// `line` is about a cluster-wide write: `...: + n[1-2] in LEAF`.
    pub fn note_logged(&mut self, line: &str) {
        let words = line.rsplit(": ").next().and_then(|change| change.split(' ').next_tuple());
        let Some((_, hosts, "in", leaf)) = words else { return };
        let hosts: Hostlist = hosts.parse().unwrap();
        for (name, unlogged) in NAMES.iter().zip(&mut self.unlogged) {
            unlogged.take_if(|it| it == leaf && hosts.contains(&name.parse().unwrap()));
        }
    }
}

/// The rule of every backend.
pub fn moves(hosts: &[Host], fleet: &[DesiredNode], topology: &Topology) -> Vec<Move> {
    let wanted = topology.tree.hosts().filter(|_| topology.is_ours).filter_map(|(name, leaf)| {
        let (host, intent) = (&hosts[index(name)], fleet.iter().find(|it| it.name == *name).map(|it| it.intent));
        let is_due = if host.written.is_some() { intent != Some(Intent::Keep) } else { intent == Some(Intent::Define) };
        let (from, to) = (host.leaf.clone(), Some(leaf.to_string()));
        (is_due && from != to).then(|| Move { node: name.clone(), from, to, comes_with_node: host.written.is_none() })
    });
    wanted.collect()
}

impl World {
    /// `moves` were planned before the order's nodes were written.
    pub fn place(&mut self, moves: Vec<Move>, order: &WriteOrder) {
        for Move { node, to, comes_with_node, .. } in moves {
            let node = index(&node);
            if self.hosts[node].written.is_some() && (order.cluster || comes_with_node) {
                self.note(|| format!("{} is put under {to:?}", NAMES[node]));
                if std::mem::replace(&mut self.cables.unlogged[node], to.clone()).is_some() {
                    self.breaks("P5", node, "has no line for its earlier move");
                }
                self.hosts[node].leaf = to;
                if !comes_with_node && !self.cables.is_approved {
                    self.breaks("P5", node, "is moved to another leaf without `apply`");
                }
            }
        }
        self.cables.is_approved &= !order.cluster;
        if std::mem::take(&mut self.cables.stalls_scheduler) {
            self.down_until = self.now + 3000;
        }
    }

    /// A dump that shows less takes no place away, and one that moves more nodes than the brake allows is not taken.
    fn check_dump(&mut self, before: &Tree, after: &Tree, store: &Store) {
        let moved = before.hosts().filter(|place| !after.hosts().contains(place));
        let is_retired = |name| store.head(name).unwrap().is_some_and(|it| it.watch.is_retired());
        let moved = moved.filter(|(name, _)| !is_retired(name)).map(|(name, _)| index(name)).collect_vec();
        let safety = &self.config.safety;
        let limit = safety.brake_minimum.max(NODES * usize::from(safety.brake_percent) / 100);
        for &node in &moved {
            if self.cables.is_cut_short || self.cables.is_hidden[node] || moved.len() > limit {
                self.breaks("P3", node, "loses its place by a dump that lacks it, or that moves too many");
            }
        }
    }
}

impl Process {
    /// As `daemon::surveyor`.
    pub fn surveyor(server: &Rc<Server>) -> Self {
        Self::start(server, Rc::default(), None, |lanes, env| {
            let tree = || lanes.store.fabric(Depth::Places).unwrap().cabling.tree;
            loop {
                env.pause(3000);
                let (before, changes) = (tree(), env.server.world.get().cable_faults);
                lanes.take_dump(Trust::Wary).ok();
                let (after, world) = (tree(), &mut *env.server.world.get());
                if world.cable_faults == changes {
                    world.check_dump(&before, &after, lanes.store);
                }
            }
        })
    }
}

impl Run {
    pub fn strike_cables(&mut self, fault: Fault, node: usize) {
        let world = &mut *self.world();
        match fault {
            Fault::Recable => world.cables.leaves[node] = world.random.usize(..LEAVES.len()),
            Fault::HideHost => world.cables.is_hidden[node] ^= true,
            Fault::StallAfterMove => world.cables.stalls_scheduler = true,
            Fault::CutDump => world.cables.is_cut_short ^= true,
            Fault::DamageDump if !world.is_disk_full => {
                self.server.store.db.execute_batch("UPDATE fabric SET tree = '{'").unwrap();
            }
            _ => return,
        }
        world.cable_faults += 1;
    }

    /// Once all else has come right: two nodes share a leaf in the scheduler if their cables do.
    pub fn converge_places(&mut self) -> Result<(), Failure> {
        {
            let world = &mut *self.world();
            (world.cables.is_hidden, world.cables.is_cut_short) = Default::default();
            world.cable_faults += 1;
        }
        self.run_for(30_000)?;
        self.world().cable_faults += 1;
        self.start(Process::command(&self.server, |admin| admin.0.take_dump(Trust::Accepted).map(drop)));
        self.run_for(5000)?;
        self.apply(None);
        self.run_for(30_000)?;
        {
            let world = &mut *self.world();
            for [a, b] in (0..NODES).filter(|&it| world.hosts[it].written.is_some()).array_combinations().collect_vec()
            {
                let (written, cabled) =
                    ([a, b].map(|it| &world.hosts[it].leaf), [a, b].map(|it| world.cables.leaves[it]));
                if written.contains(&&None) || (written[0] == written[1]) != (cabled[0] == cabled[1]) {
                    world.breaks("P6", a, format!("is not placed as its cable and that of {} say", NAMES[b]));
                }
            }
            if let Some(node) = world.cables.unlogged.iter().position(Option::is_some) {
                world.breaks("P5", node, "has no line for its move");
            }
        }
        self.run_for(1)
    }
}
