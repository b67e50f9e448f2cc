//! A node's hardware in two parts: what identical nodes have in common, and what is each one's own.
//!
//! A fleet has many nodes and few makes, so a make is stored, parsed and worked on once.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Hardware, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    /// It has `None` for each value that is in `marks`.
    pub make: Arc<Hardware>,
    pub marks: Arc<Marks>,
}

/// The values that tell a machine from others of its make.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    pub memory_mib: Option<u64>,
    /// One for each GPU.
    pub uuids: Box<[Option<Text>]>,
    pcie_generations: Box<[Option<u32>]>,
    numa_memory_mib: Box<[Option<u64>]>,
}

/// Names one copy of a make in memory, for as long as that lives: a cheap key for what was worked out from it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MakeKey(*const Hardware);

impl MakeKey {
    pub fn of(make: &Arc<Hardware>) -> Self {
        Self(Arc::as_ptr(make))
    }
}

impl From<Hardware> for Machine {
    fn from(mut make: Hardware) -> Self {
        let marks = Marks {
            memory_mib: make.memory_mib.take(),
            uuids: make.gpus.iter_mut().map(|gpu| gpu.uuid.take()).collect(),
            pcie_generations: make.gpus.iter_mut().map(|gpu| gpu.pcie.as_mut()?.generation.take()).collect(),
            numa_memory_mib: make.numa_nodes.iter_mut().map(|numa| numa.memory_mib.take()).collect(),
        };
        Self { make: Arc::new(make), marks: Arc::new(marks) }
    }
}

impl Machine {
    /// The two parts as one again.
    pub fn hardware(&self) -> Hardware {
        let marks = &self.marks;
        let mut hardware = Hardware { memory_mib: marks.memory_mib, ..Hardware::clone(&self.make) };
        for (gpu, uuid, &generation) in itertools::izip!(&mut hardware.gpus, &marks.uuids, &marks.pcie_generations) {
            gpu.uuid.clone_from(uuid);
            gpu.pcie.iter_mut().for_each(|link| link.generation = generation);
        }
        hardware.numa_nodes.iter_mut().zip(&marks.numa_memory_mib).for_each(|(numa, &mib)| numa.memory_mib = mib);
        hardware
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::{NumaNode, PcieLink, sample};

    #[test]
    fn identical_nodes_have_one_make_and_lose_nothing() {
        let hardware = |number: u32| {
            let mut hardware = sample::report("n1", 4, &[1, 1]).hardware;
            hardware.memory_mib = Some(1000 + u64::from(number));
            hardware.numa_nodes = vec![NumaNode { id: 0, cpus: hardware.cpus(), memory_mib: Some(number.into()) }];
            hardware.gpus[1].uuid = Some(format!("GPU-{number}").into());
            hardware.gpus[1].pcie = Some(PcieLink { generation: Some(number), ..PcieLink::default() });
            hardware
        };
        let [one, two] = [1, 2].map(|number| Machine::from(hardware(number)));
        assert_eq!(one.make, two.make);
        assert_eq!([one.hardware(), two.hardware()], [hardware(1), hardware(2)]);
    }
}
