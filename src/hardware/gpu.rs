//! One GPU as a report describes it.

use std::{fmt, str::FromStr};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{CpuSet, Partition, PciAddress, RocmIndex, Text, serde_as_string};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gpu {
    pub pci: PciAddress,
    pub vendor: Vendor,
    /// PCI vendor and device id, `10de:20b0`. Unlike `model`, it does not change with the driver.
    pub pci_id: Option<Text>,
    pub model: Text,
    pub uuid: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_number: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vbios: Option<Text>,
    /// The firmware's name for its PCIe slot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<Text>,
    /// Its place on a baseboard.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<u32>,
    pub minor: Option<Minor>,
    /// No driver was asked: `minor` and `device` follow from PCI order.
    #[serde(default)]
    pub minor_assumed: bool,
    /// `/dev/nvidia2`, or the render node of another vendor's GPU.
    pub device: Option<DevicePath>,
    pub state: GpuState,
    #[serde(default)]
    pub defects: Vec<Defect>,
    pub memory_mib: Option<u64>,
    pub compute_capability: Option<Text>,
    pub driver_version: Option<Text>,
    pub pcie: Option<PcieLink>,
    #[serde(default)]
    pub nvlinks: Vec<NvLink>,
    /// Those that are up or asleep, wherever they lead. `None` where that cannot be told, as in MIG mode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nvlinks_up: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xgmi_peers: Option<Vec<PciAddress>>,
    /// The name of an entry in the report's `nics`.
    pub nearest_nic: Option<Text>,
    /// Present in MIG mode, where jobs can use only these instances, and empty if none is configured.
    pub mig: Option<Vec<MigInstance>>,
    /// Its own, or its first partition's. `None` if KFD was not read, and then its partitions are not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rocm_index: Option<RocmIndex>,
    /// Empty for a whole GPU. Otherwise jobs can use only these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<Partition>,
    #[serde(default)]
    pub locality_source: LocalitySource,
    pub local_cpus: CpuSet,
    /// The agent's preview of this GPU's share. The collector deals its own.
    pub assigned_cpus: CpuSet,
}

impl Gpu {
    /// A working GPU of which nothing more is known.
    pub fn new(pci: PciAddress, vendor: Vendor, model: Text, local_cpus: CpuSet) -> Self {
        Self {
            pci,
            vendor,
            pci_id: None,
            model,
            uuid: None,
            serial: None,
            part_number: None,
            vbios: None,
            slot: None,
            module: None,
            minor: None,
            minor_assumed: false,
            device: None,
            state: GpuState::Ok,
            defects: Vec::new(),
            memory_mib: None,
            compute_capability: None,
            driver_version: None,
            pcie: None,
            nvlinks: Vec::new(),
            nvlinks_up: None,
            xgmi_peers: None,
            nearest_nic: None,
            mig: None,
            rocm_index: None,
            partitions: Vec::new(),
            locality_source: LocalitySource::Hwloc,
            local_cpus,
            assigned_cpus: CpuSet::default(),
        }
    }

    /// `GPU 0000:3b:00.0 (NVIDIA A100, slot 5, serial 1562821083903)`
    pub fn name(&self) -> String {
        format!("GPU {} ({})", self.pci, self.labels().join(", "))
    }

    /// What a person at the rack can tell it by.
    pub fn labels(&self) -> Vec<String> {
        let slot = self.slot.as_ref().map(|slot| format!("slot {slot}"));
        let module = self.module.map(|module| format!("module {module}"));
        let serial = self.serial.as_ref().map(|serial| format!("serial {serial}"));
        [Some(self.model.to_string()), slot, module, serial].into_iter().flatten().collect()
    }

    pub fn is_healthy(&self) -> bool {
        self.state == GpuState::Ok && self.defects.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Nvidia,
    Amd,
    Intel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuState {
    Ok,
    /// On the bus, but the driver does not have it.
    Lost,
    /// The driver gave no answer at all.
    Unknown,
}

/// Why a GPU that still answers must not be trusted with a job. A released collector refuses any other value, so all
/// further faults are findings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Defect {
    UncorrectableMemory,
    RowRemappingFailed,
}

impl Defect {
    /// Of the finding that goes with it.
    pub fn code(self) -> &'static str {
        match self {
            Self::UncorrectableMemory => "gpu-memory-errors",
            Self::RowRemappingFailed => "gpu-remapping-failed",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LocalitySource {
    #[default]
    Hwloc,
    Sysfs,
    Nvml,
    /// Nothing narrower than the whole machine is known.
    Machine,
}

/// The N of `/dev/nvidiaN` or `/dev/dri/renderDN`. It is not NVML's index, and can change at boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Minor(pub u16);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PcieLink {
    /// Drops while the GPU idles, so it is outside the digest.
    pub generation: Option<u32>,
    pub max_generation: Option<u32>,
    pub width: Option<u32>,
    pub max_width: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NvLink {
    /// Another GPU of this node.
    pub peer: PciAddress,
    pub links: u32,
    pub via_switch: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MigInstance {
    /// `1g.5gb`
    pub profile: Text,
    pub uuid: Option<Text>,
    pub gpu_instance: u32,
    pub compute_instance: u32,
    pub memory_mib: Option<u64>,
    /// The parent's device, then the capability devices of the GPU instance and of the compute instance.
    /// Empty if they could not be read.
    #[serde(default)]
    pub devices: Vec<DevicePath>,
}

/// The device file of a GPU. No other path parses, since schedulers give jobs access to what is named here.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DevicePath(String);

impl DevicePath {
    const NVIDIA: &str = "/dev/nvidia";
    const CAPABILITY: &str = "/dev/nvidia-caps/nvidia-cap";
    const RENDER: &str = "/dev/dri/renderD";

    pub fn of_gpu(vendor: Vendor, minor: Minor) -> Self {
        Self(format!("{}{minor}", if vendor == Vendor::Nvidia { Self::NVIDIA } else { Self::RENDER }))
    }

    pub fn of_capability(minor: u32) -> Self {
        Self(format!("{}{minor}", Self::CAPABILITY))
    }

    pub fn is_render_node(&self) -> bool {
        self.0.starts_with(Self::RENDER)
    }

    pub fn is_capability(&self) -> bool {
        self.0.starts_with(Self::CAPABILITY)
    }
}

impl FromStr for DevicePath {
    type Err = anyhow::Error;

    fn from_str(path: &str) -> Result<Self> {
        let stem = path.trim_end_matches(|c: char| c.is_ascii_digit());
        ensure!(
            [Self::NVIDIA, Self::CAPABILITY, Self::RENDER].contains(&stem) && path[stem.len()..].parse::<u32>().is_ok(),
            "{} is not the device file of a GPU",
            Text::excerpt(path)
        );
        Ok(Self(path.to_owned()))
    }
}

serde_as_string!(DevicePath);

impl fmt::Display for DevicePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nvidia => "nvidia",
            Self::Amd => "amd",
            Self::Intel => "intel",
        })
    }
}

impl fmt::Display for GpuState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::Lost => "lost",
            Self::Unknown => "unknown",
        })
    }
}

impl fmt::Display for Defect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::UncorrectableMemory => "uncorrectable memory errors",
            Self::RowRemappingFailed => "failed row remapping",
        })
    }
}
