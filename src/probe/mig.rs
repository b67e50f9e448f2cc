//! Finds the capability devices through which a job reaches a MIG instance.

use serde::{Deserialize, Serialize};

use crate::hardware::{DevicePath, MigInstance, Minor, Vendor};

const GPU_INSTANCES: u32 = 15;
const COMPUTE_INSTANCES: u32 = 8;
/// Minors 1 and 2 are `config` and `monitor`.
const FIRST_MINOR: u32 = 3;

/// Where the minors of `/dev/nvidia-caps` come from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Capabilities {
    /// A topology file has no table, so the driver's numbering is followed.
    #[default]
    Computed,
    /// The text of `mig-minors`, with lines like `gpu0/gi1/ci0/access 13`. Empty if it cannot be read.
    Table(String),
}

impl Capabilities {
    /// The parent's device file, the GPU instance's and the compute instance's.
    pub fn devices(&self, parent: Minor, instance: &MigInstance) -> Option<Vec<DevicePath>> {
        let (gi, ci) = (instance.gpu_instance, instance.compute_instance);
        let minors = match self {
            Self::Computed if gi >= GPU_INSTANCES || ci >= COMPUTE_INSTANCES => return None,
            Self::Computed => {
                let first = FIRST_MINOR + (u32::from(parent.0) * GPU_INSTANCES + gi) * (1 + COMPUTE_INSTANCES);
                [first, first + 1 + ci]
            }
            Self::Table(table) => {
                let minor = |key: String| table.lines().find_map(|line| line.strip_prefix(&key)?.trim().parse().ok());
                [minor(format!("gpu{parent}/gi{gi}/access "))?, minor(format!("gpu{parent}/gi{gi}/ci{ci}/access "))?]
            }
        };
        let [of_gpu_instance, of_compute_instance] = minors.map(DevicePath::of_capability);
        Some(vec![DevicePath::of_gpu(Vendor::Nvidia, parent), of_gpu_instance, of_compute_instance])
    }
}
