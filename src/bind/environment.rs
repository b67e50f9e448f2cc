//! The variables that tell a rank's libraries what it has.

use itertools::Itertools;

use super::{GpuMode, Launcher, Placement, Variables, devices::HIP_LISTS};
use crate::hardware::{Card, Hardware, Link, Rdma, Vendor};

/// A variable, and its new value or `None` to remove it.
pub type Setting = (&'static str, Option<String>);

pub fn settings(
    hardware: &Hardware,
    placement: &Placement,
    mode: GpuMode,
    launcher: Option<Launcher>,
    variables: &Variables,
) -> Vec<Setting> {
    let cores = hardware.cores_in(&placement.cpus).count();
    let mut defaults = vec![("OMP_NUM_THREADS", cores.to_string())];
    // OpenMP pins a process's first thread to its first core. Ranks with one mask would all meet there, and PyTorch's
    // data loaders would inherit that core.
    let may_pin = (!placement.is_shared || cores == 1) && launcher != Some(Launcher::Torchrun);
    if may_pin && !variables.has("GOMP_CPU_AFFINITY") && !variables.has("KMP_AFFINITY") {
        defaults.extend([("OMP_PLACES", "cores".into()), ("OMP_PROC_BIND", "spread".into())]);
    }
    // A user who chose a card for one library has a reason that holds for the others.
    if !CARD_VARIABLES.iter().any(|name| variables.has(name)) {
        defaults.extend(cards(&placement.cards));
    }
    let defaults = defaults.into_iter().filter(|(name, _)| !variables.has(name));
    defaults.map(|(name, value)| (name, Some(value))).chain(gpus(placement, mode, variables)).collect()
}

fn gpus(placement: &Placement, mode: GpuMode, variables: &Variables) -> Vec<Setting> {
    let Some(first) = placement.devices.first() else { return Vec::new() };
    let names = Some(placement.devices.iter().map(|device| device.name()).join(","));
    // CUDA counts from the fastest GPU otherwise.
    let pci_order = ("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID".into()));
    match (first.gpu.vendor, mode) {
        (Vendor::Nvidia, GpuMode::One) if placement.devices.iter().all(|device| device.uuid.is_some()) => {
            vec![("CUDA_VISIBLE_DEVICES", names)]
        }
        (Vendor::Nvidia, GpuMode::One) => vec![("CUDA_VISIBLE_DEVICES", names), pci_order],
        (Vendor::Nvidia, GpuMode::All) if !variables.has("CUDA_DEVICE_ORDER") => vec![pci_order],
        (Vendor::Amd, GpuMode::One) => {
            // HIP and OpenCL would filter the one device again, by indexes that no longer hold. Slurm sets these.
            let filters = HIP_LISTS.map(|name| (name, None));
            [("ROCR_VISIBLE_DEVICES", names)].into_iter().chain(filters).collect()
        }
        _ => Vec::new(),
    }
}

const CARD_VARIABLES: [&str; 5] =
    ["UCX_NET_DEVICES", "FI_VERBS_DEVICE_NAME", "FI_VERBS_IFACE", "FI_EFA_IFACE", "FI_CXI_DEVICE_NAME"];

/// Never `NCCL_IB_HCA`: NCCL finds the near card itself, and cannot build its rings if ranks differ in it.
fn cards(cards: &[&Card]) -> Vec<(&'static str, String)> {
    let mut entries = Vec::new();
    for (nth, card) in cards.iter().enumerate() {
        let port = if let Link::Active(port) = card.link { port } else { 1 };
        let ucx = |name| ("UCX_NET_DEVICES", format!("{name}:{port}"));
        match &card.rdma {
            // Older versions of libfabric take only one name here.
            Some(Rdma::Verbs(name)) if nth > 0 => entries.push(ucx(name)),
            Some(Rdma::Verbs(name)) => entries.extend([ucx(name), ("FI_VERBS_DEVICE_NAME", name.to_string())]),
            Some(Rdma::Efa(name)) => entries.extend([ucx(name), ("FI_EFA_IFACE", name.to_string())]),
            Some(Rdma::Cxi(name)) => entries.push(("FI_CXI_DEVICE_NAME", name.to_string())),
            None => {}
        }
    }
    entries.into_iter().into_group_map().into_iter().map(|(name, cards)| (name, cards.join(","))).sorted().collect()
}
