//! A socket's box: its NUMA nodes with their cores, then the GPUs and network cards that hang on it.

use itertools::Itertools;

use super::{
    gpu::{Badge, Card},
    layout::{Block, Flow, GAP, Placed, fit, legal},
    subject::Subject,
    words,
};
use crate::hardware::{Core, CoreKind, CpuSet, Hardware, Nic, counted, size};

const CELL: usize = 28;
const CELL_STEP: usize = CELL + 2;
const NARROWEST_NUMA: usize = 240;
const NARROWEST_CARD: usize = 240;
const NARROWEST_NIC: usize = 240;

pub struct Socket {
    pub name: String,
    pub facts: String,
    pub numas: Vec<Placed<Numa>>,
    pub cards: Vec<Placed<Card>>,
    pub nics: Vec<Placed<Port>>,
    height: usize,
}

pub struct Numa {
    /// Empty where the report knows no NUMA nodes.
    pub label: String,
    pub cells: Vec<Cell>,
}

pub struct Cell {
    pub x: usize,
    pub y: usize,
    pub first_cpu: u32,
    pub owner: Option<Badge>,
    pub radius: usize,
    pub tip: String,
}

/// A network card.
pub struct Port {
    pub label: String,
    pub tip: String,
}

/// What hangs on one socket, or is near several.
#[derive(Default)]
pub struct Parts<'a> {
    pub cores: Vec<&'a Core>,
    /// Positions in the report.
    pub gpus: Vec<usize>,
    pub nics: Vec<&'a Nic>,
}

impl Socket {
    pub fn new(package: Option<u32>, parts: &Parts, subject: &Subject, badges: &[Badge], width: usize) -> Self {
        let hardware = &subject.report.hardware;
        let mut flow = Flow::inside(width, GAP, 32);
        let numas = parts.cores.chunk_by(|a, b| a.numa == b.numa).collect_vec();
        let columns = flow.columns(numas.len(), NARROWEST_NUMA, GAP);
        let numas = flow.grid(numas, columns, GAP, |cores, width| Numa::new(cores, subject, badges, width));
        let columns = flow.columns(parts.gpus.len(), NARROWEST_CARD, GAP);
        let card = |&index: &usize, width| Card::new(&hardware.gpus[index], &badges[index], subject, width);
        let cards =
            flow.grid(by_place(&parts.gpus, hardware, |&index| &hardware.gpus[index].local_cpus), columns, GAP, card);
        let columns = flow.columns(parts.nics.len(), NARROWEST_NIC, GAP);
        let nics = flow.grid(by_place(&parts.nics, hardware, |nic| &nic.local_cpus), columns, GAP, |nic, width| {
            Port::new(nic, hardware, width)
        });
        let cpus = CpuSet::union_of(parts.cores.iter().map(|core| &core.cpus));
        let facts = package.map(|_| counted(parts.cores.len(), "core"));
        let listed = package.map(|_| words::cores(hardware, &cpus)).filter(|all| fit(all, width - 80, 11) == *all);
        Self {
            name: package.map_or("Near several sockets".into(), |package| format!("Socket {package}")),
            facts: listed.or(facts).unwrap_or_default(),
            numas,
            cards,
            nics,
            height: flow.y,
        }
    }
}

/// Takes one device of each NUMA node in turn, so that each tends to come under its own.
fn by_place<'a, T>(devices: &'a [T], hardware: &'a Hardware, local: impl Fn(&'a T) -> &'a CpuSet) -> Vec<&'a T> {
    let numa = |device| hardware.cores_in(local(device)).next().map(|core| hardware.core(core).numa);
    let numas = devices.iter().map(numa).collect_vec();
    let rank = |index: usize| (numas[..index].iter().filter(|other| **other == numas[index]).count(), numas[index]);
    (0..devices.len()).sorted_by_key(|&index| rank(index)).map(|index| &devices[index]).collect()
}

impl Numa {
    fn new(cores: &[&Core], subject: &Subject, badges: &[Badge], width: usize) -> Self {
        let hardware = &subject.report.hardware;
        let label = cores[0].numa.map(|id| {
            let memory = hardware.numa_nodes.iter().find(|numa| numa.id == id).and_then(|numa| numa.memory_mib);
            words::listed([Some(format!("NUMA {id}")), memory.map(size)])
        });
        let top = if label.is_some() { 23 } else { 6 };
        let columns = Flow::inside(width, 5, top).columns(cores.len(), CELL, CELL_STEP - CELL);
        let cells = cores.iter().enumerate().map(|(index, core)| {
            let owner = hardware.gpus.iter().zip(badges).find(|(gpu, _)| gpu.assigned_cpus.intersects(&core.cpus));
            let efficient = core.kind == Some(CoreKind::Efficiency);
            let tip = words::listed([
                Some(fit(&format!("CPUs {}", core.cpus), 400, 11)),
                core.l3.map(|l3| format!("L3 cache {l3}")),
                efficient.then(|| "efficiency core".into()),
                owner.map(|(gpu, _)| format!("GPU {}", gpu.pci)),
            ]);
            Cell {
                x: 6 + index % columns * CELL_STEP,
                y: top + index / columns * CELL_STEP,
                first_cpu: core.cpus.iter().next().unwrap_or(0),
                owner: owner.map(|(_, badge)| badge.clone()),
                radius: if efficient { CELL / 2 } else { 4 },
                tip,
            }
        });
        Self { label: label.unwrap_or_default(), cells: cells.collect() }
    }
}

impl Port {
    fn new(nic: &Nic, hardware: &Hardware, width: usize) -> Self {
        let label =
            words::listed([Some(nic.name.to_string()), words::fabric(nic), words::numa_of(hardware, &nic.local_cpus)]);
        let tip = [Some(label.clone()), Some(nic.pci.to_string()), nic.model.as_ref().map(ToString::to_string)];
        Self { label: fit(&label, width - 50, 11), tip: legal(&words::listed(tip)) }
    }
}

impl Block for Socket {
    fn height(&self) -> usize {
        self.height
    }
}

impl Block for Numa {
    fn height(&self) -> usize {
        self.cells.last().map_or(0, |cell| cell.y) + CELL + 6
    }
}

impl Block for Port {
    fn height(&self) -> usize {
        24
    }
}
