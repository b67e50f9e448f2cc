//! A node's hardware in two parts: what identical nodes have in common, and what is each one's own.
//!
//! A fleet has many nodes and few hardware models, so a model is stored, parsed and worked on once.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Guid, Hardware, NvlinkDomain, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    /// It has `None` for each value that is in `identity`.
    pub model: Arc<Hardware>,
    pub identity: Arc<NodeIdentity>,
}

/// The values that tell a machine from others of its model.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeIdentity {
    pub memory_mib: Option<u64>,
    /// One for each GPU.
    pub uuids: Box<[Option<Text>]>,
    /// The same, or empty if no GPU has one.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    serials: Box<[Option<Text>]>,
    pcie_generations: Box<[Option<u32>]>,
    numa_memory_mib: Box<[Option<u64>]>,
    /// One for each InfiniBand port, or empty if no port has one.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub port_guids: Box<[Option<Guid>]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nvlink_domain: Option<NvlinkDomain>,
}

/// Names one copy of a model in memory, for as long as that lives: a cheap key for what was worked out from it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ModelKey(*const Hardware);

impl ModelKey {
    pub fn of(model: &Arc<Hardware>) -> Self {
        Self(Arc::as_ptr(model))
    }
}

impl From<Hardware> for Machine {
    fn from(mut model: Hardware) -> Self {
        let has_serials = model.gpus.iter().any(|gpu| gpu.serial.is_some());
        let has_guids = model.ports.iter().flatten().any(|port| port.guid.is_some());
        let identity = NodeIdentity {
            port_guids: model.ports.iter_mut().flatten().filter(|_| has_guids).map(|port| port.guid.take()).collect(),
            nvlink_domain: model.nvlink_domain.take(),
            serials: model.gpus.iter_mut().filter(|_| has_serials).map(|gpu| gpu.serial.take()).collect(),
            memory_mib: model.memory_mib.take(),
            uuids: model.gpus.iter_mut().map(|gpu| gpu.uuid.take()).collect(),
            pcie_generations: model.gpus.iter_mut().map(|gpu| gpu.pcie.as_mut()?.generation.take()).collect(),
            numa_memory_mib: model.numa_nodes.iter_mut().map(|numa| numa.memory_mib.take()).collect(),
        };
        Self { model: Arc::new(model), identity: Arc::new(identity) }
    }
}

impl Machine {
    /// The two parts as one again.
    pub fn hardware(&self) -> Hardware {
        let identity = &self.identity;
        let (memory_mib, nvlink_domain) = (identity.memory_mib, identity.nvlink_domain);
        let mut hardware = Hardware { memory_mib, nvlink_domain, ..Hardware::clone(&self.model) };
        hardware.ports.iter_mut().flatten().zip(&identity.port_guids).for_each(|(port, &guid)| port.guid = guid);
        for (gpu, uuid, &generation) in
            itertools::izip!(&mut hardware.gpus, &identity.uuids, &identity.pcie_generations)
        {
            gpu.uuid.clone_from(uuid);
            gpu.pcie.iter_mut().for_each(|link| link.generation = generation);
        }
        hardware.gpus.iter_mut().zip(&identity.serials).for_each(|(gpu, serial)| gpu.serial.clone_from(serial));
        hardware.numa_nodes.iter_mut().zip(&identity.numa_memory_mib).for_each(|(numa, &mib)| numa.memory_mib = mib);
        hardware
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::{NumaNode, PcieLink, sample};

    #[test]
    fn identical_nodes_have_one_model_and_lose_nothing() {
        let hardware = |number: u32| {
            let mut hardware = sample::report("n1", 4, &[1, 1]).hardware;
            hardware.memory_mib = Some(1000 + u64::from(number));
            hardware.numa_nodes = vec![NumaNode { id: 0, cpus: hardware.cpus(), memory_mib: Some(number.into()) }];
            hardware.gpus[1].uuid = Some(format!("GPU-{number}").into());
            hardware.gpus[1].serial = Some(number.to_string().into());
            hardware.gpus[1].pcie = Some(PcieLink { generation: Some(number), ..PcieLink::default() });
            hardware
        };
        let [one, two] = [1, 2].map(|number| Machine::from(hardware(number)));
        assert_eq!(one.model, two.model);
        assert_eq!([one.hardware(), two.hardware()], [hardware(1), hardware(2)]);
    }
}
