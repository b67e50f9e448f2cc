//! AMD's GPUs as ROCm sees them: the nodes of the kernel's KFD, in the order that its indexes count.

use std::{
    fs,
    path::{Path, PathBuf},
};

use itertools::Itertools;

use super::sysfs::entries;
use crate::hardware::{Minor, PciAddress};

const XGMI: u64 = 11;

/// The GPU nodes. There are none without the driver.
#[derive(Clone, Debug, Default)]
pub struct Kfd {
    pub nodes: Vec<KfdNode>,
    /// How many more a device cgroup hides from this process.
    pub hidden: usize,
}

/// A whole GPU, or one partition of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KfdNode {
    /// Its folder's. The CPUs have nodes too.
    pub number: u32,
    /// A partition has its number in place of the function.
    pub pci: PciAddress,
    pub device_id: u16,
    pub render_minor: Minor,
    /// The partitions of a GPU share it.
    pub unique_id: Option<u64>,
    pub compute_units: u64,
}

impl Kfd {
    /// With the hidden ones.
    pub fn count(&self) -> usize {
        self.nodes.len() + self.hidden
    }

    /// `root` is `/`, or a saved tree.
    pub fn read(root: &Path) -> Self {
        let mut kfd = Self::default();
        for number in entries(&nodes(root)).iter().filter_map(|name| name.parse::<u32>().ok()).sorted() {
            match Properties::of(&nodes(root).join(number.to_string())) {
                Some(properties) => kfd.nodes.extend(KfdNode::new(number, &properties)),
                None => kfd.hidden += 1,
            }
        }
        kfd
    }

    /// As `ROCR_VISIBLE_DEVICES` takes it. One that two nodes have selects neither.
    pub fn uuid(&self, node: &KfdNode) -> Option<String> {
        let is_shared = self.nodes.iter().any(|other| other != node && other.unique_id == node.unique_id);
        node.unique_id.filter(|_| !is_shared).map(|id| format!("GPU-{id:016x}"))
    }
}

impl KfdNode {
    fn new(number: u32, properties: &Properties) -> Option<Self> {
        let simds = properties.get("simd_count").filter(|&count| count > 0)?;
        let [bus, slot] = u16::try_from(properties.get("location_id")?).ok()?.to_be_bytes();
        let domain = properties.get("domain").unwrap_or(0).try_into().ok()?;
        Some(Self {
            number,
            pci: PciAddress { domain, bus, device: slot >> 3, function: slot & 7 },
            device_id: properties.get("device_id").unwrap_or(0).try_into().ok()?,
            render_minor: Minor(properties.get("drm_render_minor")?.try_into().ok()?),
            unique_id: properties.get("unique_id").filter(|&id| id != 0),
            compute_units: simds / properties.get("simd_per_cu").unwrap_or(4).max(1),
        })
    }

    /// Which of these GPUs it is, or is a partition of. A guest can have whole GPUs as the functions of one slot.
    pub fn owner(&self, gpus: impl IntoIterator<Item = PciAddress>) -> Option<PciAddress> {
        gpus.into_iter().filter(|gpu| gpu.slot() == self.pci.slot()).min_by_key(|&gpu| (gpu != self.pci, gpu))
    }

    pub fn memory_mib(&self, root: &Path) -> Option<u64> {
        let bytes = self.list(root, "mem_banks").filter_map(|bank| bank.get("size_in_bytes"));
        Some(bytes.map(|bytes| bytes >> 20).fold(0, u64::saturating_add)).filter(|&mib| mib > 0)
    }

    /// The numbers of the nodes that it reaches by XGMI.
    pub fn xgmi_links(&self, root: &Path) -> Vec<u32> {
        let links = self.list(root, "io_links").filter(|link| link.get("type") == Some(XGMI));
        links.filter_map(|link| link.get("node_to")?.try_into().ok()).collect()
    }

    fn list(&self, root: &Path, name: &str) -> impl Iterator<Item = Properties> {
        let folder = nodes(root).join(format!("{}/{name}", self.number));
        entries(&folder).into_iter().filter_map(move |entry| Properties::of(&folder.join(entry)))
    }
}

fn nodes(root: &Path) -> PathBuf {
    root.join("sys/class/kfd/kfd/topology/nodes")
}

/// Lines of a name and a number.
struct Properties(String);

impl Properties {
    fn of(folder: &Path) -> Option<Self> {
        fs::read_to_string(folder.join("properties")).ok().map(Self)
    }

    fn get(&self, key: &str) -> Option<u64> {
        self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.trim().parse().ok())
    }
}
