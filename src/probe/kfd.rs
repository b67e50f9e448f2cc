//! AMD's GPUs as ROCm sees them: the nodes of the kernel's KFD, in the order that its indexes count.

use std::{fs, path::Path};

use itertools::Itertools;

use super::sysfs::entries;
use crate::hardware::{Minor, PciAddress};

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
    /// A partition has its number in place of the function.
    pub pci: PciAddress,
    pub render_minor: Minor,
    /// The partitions of a GPU share it.
    pub unique_id: Option<u64>,
}

impl Kfd {
    /// With the hidden ones.
    pub fn count(&self) -> usize {
        self.nodes.len() + self.hidden
    }

    /// `root` is `/` outside tests.
    pub fn read(root: &Path) -> Self {
        let folder = root.join("sys/class/kfd/kfd/topology/nodes");
        let mut kfd = Self::default();
        for number in entries(&folder).iter().filter_map(|name| name.parse::<u32>().ok()).sorted() {
            match fs::read_to_string(folder.join(format!("{number}/properties"))) {
                Ok(properties) => kfd.nodes.extend(gpu_node(&properties)),
                Err(_) => kfd.hidden += 1,
            }
        }
        kfd
    }
}

fn gpu_node(properties: &str) -> Option<KfdNode> {
    let value = |key: &str| {
        properties.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.trim().parse::<u64>().ok())
    };
    value("simd_count").filter(|&count| count > 0)?;
    let [bus, slot] = u16::try_from(value("location_id")?).ok()?.to_be_bytes();
    let domain = value("domain").unwrap_or(0).try_into().ok()?;
    Some(KfdNode {
        pci: PciAddress { domain, bus, device: slot >> 3, function: slot & 7 },
        render_minor: Minor(value("drm_render_minor")?.try_into().ok()?),
        unique_id: value("unique_id").filter(|&id| id != 0),
    })
}
