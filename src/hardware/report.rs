//! The report: one node's hardware and the findings of the probe that measured it.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{CpuSet, Finding, Gpu, NodeName, NvlinkDomain, PciAddress, Port, Severity, Text, counted};

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Flat")]
pub struct Report {
    pub schema: u32,
    pub node: NodeName,
    #[serde(flatten)]
    pub hardware: Hardware,
    pub findings: Vec<Finding>,
}

/// A report as it is read. `flatten` would buffer all of it first, which is slow and puts each error at the last line.
#[derive(Deserialize)]
#[serde(expecting = "a report")]
struct Flat {
    schema: u32,
    node: NodeName,
    architecture: Option<Text>,
    cpu_model: Option<Text>,
    memory_mib: Option<u64>,
    #[serde(default)]
    offline_cpus: CpuSet,
    cores: Vec<Core>,
    #[serde(default)]
    numa_nodes: Vec<NumaNode>,
    gpus: Vec<Gpu>,
    #[serde(default)]
    nics: Vec<Nic>,
    ports: Option<Vec<Port>>,
    nvlink_domain: Option<NvlinkDomain>,
    #[serde(default)]
    findings: Vec<Finding>,
}

impl From<Flat> for Report {
    fn from(flat: Flat) -> Self {
        let hardware = Hardware {
            architecture: flat.architecture,
            cpu_model: flat.cpu_model,
            memory_mib: flat.memory_mib,
            offline_cpus: flat.offline_cpus,
            cores: flat.cores,
            numa_nodes: flat.numa_nodes,
            gpus: flat.gpus,
            nics: flat.nics,
            ports: flat.ports,
            nvlink_domain: flat.nvlink_domain,
        };
        Self { schema: flat.schema, node: flat.node, hardware, findings: flat.findings }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hardware {
    pub architecture: Option<Text>,
    pub cpu_model: Option<Text>,
    /// The host's memory, without GPU memory that shows as NUMA nodes. It wobbles between boots.
    pub memory_mib: Option<u64>,
    /// Processors that exist but are not online.
    #[serde(default)]
    pub offline_cpus: CpuSet,
    /// In hwloc's logical order, so cores that share a cache, a NUMA node or a package are neighbours.
    pub cores: Vec<Core>,
    #[serde(default)]
    pub numa_nodes: Vec<NumaNode>,
    /// In PCI order.
    pub gpus: Vec<Gpu>,
    #[serde(default)]
    pub nics: Vec<Nic>,
    /// `None` if they were not looked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ports: Option<Vec<Port>>,
    /// The one with which its GPUs have registered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nvlink_domain: Option<NvlinkDomain>,
}

/// A position in [`Hardware::cores`]. It is not an OS processor number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CoreIndex(pub usize);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Core {
    /// The core's threads.
    pub cpus: CpuSet,
    /// Logical package number: from 0, without gaps.
    pub package: u32,
    /// OS number of the narrowest NUMA node that holds the core.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub numa: Option<u32>,
    /// Logical number of its L3 cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub l3: Option<u32>,
    /// Given only where the machine has more than one kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<CoreKind>,
    /// Logical number of the group of packages that it is in, where hwloc has such groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub board: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CoreKind {
    Performance,
    Efficiency,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NumaNode {
    /// The OS number.
    pub id: u32,
    pub cpus: CpuSet,
    pub memory_mib: Option<u64>,
}

/// InfiniBand or another fast network card.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Nic {
    pub pci: PciAddress,
    /// `mlx5_0`, `hsn0`, or the PCI address if the OS has no name for it.
    pub name: Text,
    pub kind: NicKind,
    pub model: Option<Text>,
    pub local_cpus: CpuSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NicKind {
    Infiniband,
    Omnipath,
    Slingshot,
    Ethernet,
    #[serde(other)]
    Other,
}

impl Report {
    pub fn faults(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity == Severity::Fault)
    }
}

impl Hardware {
    pub fn core(&self, index: CoreIndex) -> &Core {
        &self.cores[index.0]
    }

    pub fn core_indexes(&self) -> impl DoubleEndedIterator<Item = CoreIndex> + use<> {
        (0..self.cores.len()).map(CoreIndex)
    }

    /// The cores that have a thread in `cpus`.
    pub fn cores_in<'a>(&'a self, cpus: &'a CpuSet) -> impl Iterator<Item = CoreIndex> + 'a {
        self.core_indexes().filter(|&index| self.core(index).cpus.intersects(cpus))
    }

    pub fn cpus_of(&self, cores: &[CoreIndex]) -> CpuSet {
        CpuSet::union_of(cores.iter().map(|&index| &self.core(index).cpus))
    }

    pub fn cpus(&self) -> CpuSet {
        CpuSet::union_of(self.cores.iter().map(|core| &core.cpus))
    }

    pub fn package_count(&self) -> usize {
        self.cores.iter().map(|core| core.package).dedup().count()
    }

    pub fn gpu(&self, pci: PciAddress) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.pci == pci)
    }

    /// `2 sockets, 24 cores, 48 threads, 8 x Tesla M2075`
    pub fn summary(&self) -> String {
        let models = self.gpus.iter().map(|gpu| &gpu.model).sorted().dedup_with_count();
        let gpus = models.map(|(count, model)| format!("{count} x {model}")).join(", ");
        format!(
            "{}, {}, {}, {}",
            counted(self.package_count(), "socket"),
            counted(self.cores.len(), "core"),
            counted(self.cpus().len(), "thread"),
            if gpus.is_empty() { "no GPU" } else { &gpus },
        )
    }
}
