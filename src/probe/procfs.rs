//! What NVIDIA's driver shows in `/proc`. Reading it starts nothing, and no device cgroup hides a GPU there.

use std::{fs, path::Path};

use super::sysfs::entries;
use crate::hardware::{DevicePath, Gpu, GpuState, Minor, Text, Vendor};

const DRIVER: &str = "proc/driver/nvidia";

/// The addresses of the driver's GPUs. `root` is `/` outside tests.
pub fn gpus(root: &Path) -> Vec<String> {
    entries(&root.join(DRIVER).join("gpus"))
}

/// Each MIG instance, as `gpu0/mig/gi1/ci0`.
pub fn mig_instances(root: &Path) -> Vec<String> {
    let below = |parent: String, prefix: &'static str| {
        let names = entries(&root.join(DRIVER).join("capabilities").join(&parent)).into_iter();
        names.filter(move |name| name.starts_with(prefix)).map(move |name| format!("{parent}{name}"))
    };
    let instances = below(String::new(), "gpu").flat_map(|gpu| below(gpu + "/mig/", "gi"));
    instances.flat_map(|instance| below(instance + "/", "ci")).collect()
}

/// Names a whole GPU that NVML left out only because this process may not open it. `instances` are those of
/// [`mig_instances`].
pub fn complete(root: &Path, gpu: &mut Gpu, instances: &[String], is_denied: impl Fn(&DevicePath) -> bool) {
    if gpu.vendor != Vendor::Nvidia || gpu.state == GpuState::Ok {
        return;
    }
    let information = root.join(format!("{DRIVER}/gpus/{}/information", gpu.pci));
    let text = fs::read_to_string(information).unwrap_or_default();
    let value = |key| text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
    let Some(minor) = value("Device Minor:").and_then(|minor| minor.parse().ok()).map(Minor) else { return };
    let device = DevicePath::of_gpu(Vendor::Nvidia, minor);
    let is_split = instances.iter().any(|instance| instance.starts_with(&format!("gpu{minor}/")));
    if is_denied(&device) && !is_split {
        // The driver shows question marks for a GPU that it has not started yet.
        gpu.uuid = value("GPU UUID:").filter(|uuid| !uuid.contains('?')).map(Text::from);
        (gpu.state, gpu.minor, gpu.device) = (GpuState::Ok, Some(minor), Some(device));
    }
}
