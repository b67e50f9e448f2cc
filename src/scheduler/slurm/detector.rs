//! The values of `AutoDetect`.

use super::{pairs::Pairs, version::Version};
use crate::hardware::{Hardware, Vendor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detector {
    Full,
    Nvml,
    Rsmi,
    Oneapi,
    Nrt,
    Nvidia,
}

/// In the order in which Slurm looks for their names in the value.
const DETECTORS: [(Detector, &str, Version); 6] = [
    (Detector::Full, "full", Version::of(26, 5)),
    (Detector::Nvml, "nvml", Version::AUTODETECT),
    (Detector::Rsmi, "rsmi", Version::of(20, 2)),
    (Detector::Oneapi, "oneapi", Version::of(22, 5)),
    (Detector::Nrt, "nrt", Version::of(23, 11)),
    (Detector::Nvidia, "nvidia", Version::of(24, 11)),
];

impl Detector {
    pub fn named(value: &str, version: Version) -> Option<Self> {
        let value = value.to_lowercase();
        DETECTORS.into_iter().find(|&(_, name, since)| version >= since && value.contains(name)).map(|it| it.0)
    }

    /// The value that finds this vendor's GPUs.
    pub fn value_for(vendor: Vendor, version: Version) -> Option<&'static str> {
        let finds = |&(it, _, since): &(Self, _, Version)| version >= since && it.vendor() == Some(vendor);
        DETECTORS.into_iter().find(finds).map(|it| it.1)
    }

    pub fn vendor(self) -> Option<Vendor> {
        match self {
            Self::Nvml | Self::Nvidia => Some(Vendor::Nvidia),
            Self::Rsmi => Some(Vendor::Amd),
            Self::Oneapi => Some(Vendor::Intel),
            Self::Full | Self::Nrt => None,
        }
    }

    /// `full` is the first of the others that finds a GPU.
    pub fn on(self, hardware: &Hardware) -> Self {
        let finds = |it: &Self| hardware.gpus.iter().any(|gpu| Some(gpu.vendor) == it.vendor());
        if self == Self::Full { DETECTORS.map(|it| it.0).into_iter().find(finds).unwrap_or(Self::Nrt) } else { self }
    }

    /// It asks the vendor's library, which gives links and lists in PCI order. The others read the kernel's files.
    pub fn has_library(self) -> bool {
        matches!(self, Self::Nvml | Self::Rsmi | Self::Oneapi)
    }
}

/// A line's `AutoDetect=`. After `Name=`, Slurm heeds it only on a line that names nodes.
pub fn setting(line: &Pairs, names_nodes: bool) -> Option<&str> {
    line.get("AutoDetect").filter(|_| names_nodes || line.head("Name").is_none())
}
