//! What hwloc and sysfs saw of a machine, before anything is judged.

use serde::{Deserialize, Serialize};

use super::{mig::Capabilities, ras::Ras, rocm::RocmView};
use crate::hardware::{
    Core, CpuSet, Gpu, Link, Minor, NicKind, NumaNode, PciAddress, PcieLink, Port, Rdma, Text, Vendor,
};
use crate::health::trends::Sample;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Machine {
    pub host_name: Option<String>,
    pub architecture: Option<Text>,
    pub cpu_model: Option<Text>,
    /// The kernel's total, which counts GPU memory that shows as NUMA nodes. Only a live probe has it.
    pub total_memory_mib: Option<u64>,
    pub offline_cpus: CpuSet,
    pub cores: Vec<Core>,
    pub memories: Vec<Memory>,
    /// Every PCI device but the bridges between buses.
    pub devices: Vec<Device>,
    pub capabilities: Capabilities,
    /// Only sysfs has them.
    #[serde(default)]
    pub ports: Option<Vec<Port>>,
    #[serde(default)]
    pub counters: Vec<Sample>,
    #[serde(default)]
    pub hidden_kfd_nodes: usize,
}

/// A NUMA node, which need not be the host's memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Memory {
    pub node: NumaNode,
    /// hwloc's word for it: `MCDRAM`, `GPUMemory`.
    pub subtype: Option<Text>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub pci: PciAddress,
    pub id: PciId,
    pub model: Option<Text>,
    /// Empty where hwloc does not have the device.
    pub hwloc_cpus: CpuSet,
    /// The bridges above it, from the host bridge down, by hwloc's ids.
    pub bridges: Vec<u64>,
    pub link_gigabytes_per_second: f32,
    pub uuid: Option<Text>,
    pub memory_mib: Option<u64>,
    /// CUDA, OpenCL or the like knew it when the topology was saved.
    pub computes: bool,
    pub render_minor: Option<Minor>,
    pub rdma_name: Option<Text>,
    pub cxi_name: Option<Text>,
    pub interface_name: Option<Text>,
    pub network_link: Link,
    pub has_infiniband_address: bool,
    /// Only a live probe has it.
    pub kernel: Option<KernelView>,
    pub rocm: Option<RocmView>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PciId {
    /// Base class and subclass.
    pub class: u16,
    pub vendor: u16,
    pub device: u16,
}

/// What only sysfs tells of a device.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KernelView {
    pub driver: Option<Text>,
    pub driver_version: Option<Text>,
    /// Empty if the firmware names no NUMA node.
    pub cpus: CpuSet,
    pub pcie: Option<PcieLink>,
    pub is_virtual_function: bool,
    /// Its configuration space reads as all ones.
    pub is_off_the_bus: bool,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub ras: Ras,
}

/// What names a GPU as a part.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Labels {
    pub serial: Option<Text>,
    pub part_number: Option<Text>,
    pub vbios: Option<Text>,
    pub slot: Option<Text>,
    pub module: Option<u32>,
}

impl Labels {
    /// What firmware writes where it has nothing to say.
    pub const PLACEHOLDERS: [&str; 3] = ["0", "N/A", "Unknown"];

    /// Fills in those that the GPU lacks.
    pub fn put_on(&self, gpu: &mut Gpu) {
        let is_meant = |text: &&Text| !Self::PLACEHOLDERS.contains(&text.as_str());
        for (label, own) in [
            (&mut gpu.serial, &self.serial),
            (&mut gpu.part_number, &self.part_number),
            (&mut gpu.vbios, &self.vbios),
            (&mut gpu.slot, &self.slot),
        ] {
            *label = label.take().or_else(|| own.as_ref().filter(is_meant).cloned());
        }
        gpu.module = gpu.module.or(self.module);
    }
}

const NVIDIA: u16 = 0x10de;
pub const AMD: u16 = 0x1002;
const INTEL: u16 = 0x8086;
const MELLANOX: u16 = 0x15b3;
const CRAY: u16 = 0x17db;
const AMAZON: u16 = 0x1d0f;

const VGA: u16 = 0x0300;
pub const ACCELERATOR: u16 = 0x1200;
const OTHER_BRIDGE: u16 = 0x0680;

/// Eight lanes of PCIe 3, which is what cards for 25 Gb/s and more have.
const FAST_GIGABYTES_PER_SECOND: f32 = 7.5;

impl PciId {
    pub fn is_display_or_accelerator(self) -> bool {
        self.class >> 8 == 0x03 || self.class == ACCELERATOR
    }

    pub fn is_network(self) -> bool {
        self.class >> 8 == 0x02 || self.class == 0x0c06
    }

    pub fn is_nvswitch(self) -> bool {
        (self.vendor, self.class) == (NVIDIA, OTHER_BRIDGE)
    }
}

impl std::fmt::Display for PciId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:04x}:{:04x}", self.vendor, self.device)
    }
}

impl Device {
    pub fn new(pci: PciAddress, id: PciId) -> Self {
        Self {
            pci,
            id,
            model: None,
            hwloc_cpus: CpuSet::default(),
            bridges: Vec::new(),
            link_gigabytes_per_second: 0.0,
            uuid: None,
            memory_mib: None,
            computes: false,
            render_minor: None,
            rdma_name: None,
            cxi_name: None,
            interface_name: None,
            network_link: Link::Unknown,
            has_infiniband_address: false,
            kernel: None,
            rocm: None,
        }
    }

    /// The functions that a host splits off for its guests are no further cards.
    fn is_virtual_function(&self) -> bool {
        self.kernel.as_ref().is_some_and(|kernel| kernel.is_virtual_function)
    }

    /// The maker, if this is a GPU that jobs can compute on.
    pub fn gpu_vendor(&self) -> Option<Vendor> {
        let PciId { class, vendor, device } = self.id;
        if !self.id.is_display_or_accelerator() || self.is_virtual_function() {
            return None;
        }
        match vendor {
            NVIDIA => Some(Vendor::Nvidia),
            AMD => {
                // Rage and early Radeon chips, the ES1000 of server boards among them, predate GPU computing.
                let ancient = (0x3000..0x6000).contains(&device);
                let integrated = class == VGA && matches!(device, ..0x3000 | 0x9000..0xa000);
                (self.computes || !(ancient || integrated)).then_some(Vendor::Amd)
            }
            // Intel's integrated graphics are always device 2 of bus 0, and its accelerators are not GPUs.
            INTEL => (class != ACCELERATOR && (self.pci.bus, self.pci.device) != (0, 2)).then_some(Vendor::Intel),
            _ => None,
        }
    }

    /// The kind, if this is a card for a fast network.
    pub fn nic_kind(&self) -> Option<NicKind> {
        if !self.id.is_network() || self.is_virtual_function() {
            return None;
        }
        let fast = self.rdma_name.is_some()
            || self.id.vendor == MELLANOX
            || self.link_gigabytes_per_second >= FAST_GIGABYTES_PER_SECOND;
        match self.id.class {
            0x0208 => Some(NicKind::Omnipath),
            0x0207 | 0x0c06 => Some(NicKind::Infiniband),
            _ if self.id.vendor == CRAY => Some(NicKind::Slingshot),
            _ if self.has_infiniband_address => Some(NicKind::Infiniband),
            0x0200 => fast.then_some(NicKind::Ethernet),
            _ => fast.then_some(NicKind::Other),
        }
    }

    pub fn rdma(&self) -> Option<Rdma> {
        let verbs = if self.id.vendor == AMAZON { Rdma::Efa } else { Rdma::Verbs };
        self.cxi_name.clone().map(Rdma::Cxi).or_else(|| self.rdma_name.clone().map(verbs))
    }
}

/// The 128 of `renderD128`.
pub fn render_minor(name: &str) -> Option<Minor> {
    name.strip_prefix("renderD")?.parse().ok().map(Minor)
}

/// Whether an interface's address has InfiniBand's 20 bytes and not Ethernet's 6.
pub fn is_infiniband(address: &Text) -> bool {
    address.as_str().split(':').count() == 20
}

impl Machine {
    pub fn cpus(&self) -> CpuSet {
        CpuSet::union_of(self.cores.iter().map(|core| &core.cpus))
    }

    pub fn device(&self, pci: PciAddress) -> Option<&Device> {
        self.devices.iter().find(|device| device.pci == pci)
    }

    /// The NUMA nodes without those that are a GPU's memory.
    pub fn host_numa_nodes(&self) -> Vec<NumaNode> {
        // POWER9 and Grace show the memory of NVIDIA's GPUs as nodes without CPUs, and hwloc does not always mark them.
        let is_coherent = |name: &Text| name.as_str().starts_with("ppc64") || name.as_str() == "aarch64";
        let has_nvidia = self.devices.iter().any(|device| device.gpu_vendor() == Some(Vendor::Nvidia));
        let may_be_gpus =
            self.architecture.as_ref().is_some_and(is_coherent) && (has_nvidia || self.devices.is_empty());
        // hwloc lends such a node the CPUs of its neighbours.
        let lacks_cpus = |node: &NumaNode| {
            let mut others = self.memories.iter().map(|memory| &memory.node);
            node.cpus.is_empty() || others.any(|other| other.id < node.id && other.cpus.intersects(&node.cpus))
        };
        let is_hosts = |memory: &&Memory| match &memory.subtype {
            Some(subtype) => subtype.as_str() != "GPUMemory",
            None => !(may_be_gpus && lacks_cpus(&memory.node)),
        };
        let mut nodes: Vec<_> = self.memories.iter().filter(is_hosts).map(|memory| memory.node.clone()).collect();
        nodes.sort_by_key(|node| node.id);
        nodes
    }
}
