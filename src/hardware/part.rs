//! The parts that a GPU is divided into: NVIDIA's MIG instances and AMD's compute partitions.

use serde::{Deserialize, Serialize};

use super::{DevicePath, Gpu, MigInstance, Text};

/// The N that selects a GPU or a partition in `ROCR_VISIBLE_DEVICES`, for a process that can open all of them. It
/// follows neither PCI order nor the minors, and can change at boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RocmIndex(pub u16);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Partition {
    /// From 0 within its GPU.
    pub number: u8,
    /// The compute and memory modes, `cpx_nps4`, or where they are not known its compute units, `38cu`.
    pub profile: Text,
    pub rocm_index: RocmIndex,
    pub device: DevicePath,
    pub memory_mib: Option<u64>,
}

/// What the two kinds have in common.
#[derive(Clone, Debug)]
pub struct Part<'a> {
    /// Within its GPU: `1.0` for a MIG instance, `2` for a partition.
    pub name: String,
    pub profile: &'a Text,
    /// The partitions of a GPU share its UUID, and have none here.
    pub uuid: Option<&'a Text>,
    /// Empty if they are not known.
    pub files: &'a [DevicePath],
    pub memory_mib: Option<u64>,
    pub rocm_index: Option<RocmIndex>,
}

impl Gpu {
    /// Whether jobs can use only its parts, of which a GPU in MIG mode may have none.
    pub fn is_split(&self) -> bool {
        self.mig.is_some() || !self.partitions.is_empty()
    }

    pub fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        self.mig.iter().flatten().map(Part::from).chain(self.partitions.iter().map(Part::from))
    }
}

impl<'a> From<&'a MigInstance> for Part<'a> {
    fn from(instance: &'a MigInstance) -> Self {
        Self {
            name: format!("{}.{}", instance.gpu_instance, instance.compute_instance),
            profile: &instance.profile,
            uuid: instance.uuid.as_ref(),
            files: &instance.devices,
            memory_mib: instance.memory_mib,
            rocm_index: None,
        }
    }
}

impl<'a> From<&'a Partition> for Part<'a> {
    fn from(partition: &'a Partition) -> Self {
        Self {
            name: partition.number.to_string(),
            profile: &partition.profile,
            uuid: None,
            files: std::slice::from_ref(&partition.device),
            memory_mib: partition.memory_mib,
            rocm_index: Some(partition.rocm_index),
        }
    }
}

impl std::fmt::Display for RocmIndex {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
