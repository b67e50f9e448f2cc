//! The devices that a host offers to jobs, and the one-word form in which its complexes tell the hooks about them.

use std::{collections::BTreeSet, fmt, str::FromStr};

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use crate::{
    hardware::{Core, CpuSet, Gpu, Hardware, PciAddress, RocmIndex, Text, Vendor},
    scheduler::{DesiredNode, devices},
};

/// What one unit of `gpu` stands for: a GPU, or a MIG instance or compute partition of the GPU at `pci`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub vendor: Vendor,
    pub pci: PciAddress,
    pub cpus: CpuSet,
    /// A UUID, or else the index in PCI order among that vendor's GPUs, with `.2` for partition 2. The prolog finds
    /// ROCm's names by itself, and gives this to the other runtimes.
    pub id: String,
}

impl Device {
    /// A UUID stays true when another GPU drops off the bus; an index in PCI order does not.
    pub fn has_uuid(&self) -> bool {
        self.id.parse::<u32>().is_err() && self.partition().is_none()
    }

    pub fn partition(&self) -> Option<u8> {
        self.id.split_once('.').filter(|_| self.vendor == Vendor::Amd)?.1.parse().ok()
    }
}

pub struct Offer {
    pub device: Device,
    pub model: String,
    pub memory_mib: Option<u64>,
    pub rocm_index: Option<RocmIndex>,
}

/// A node's devices, and notes on those left out. `named` says that each needs an id of its own.
pub fn offers(node: &DesiredNode, named: bool) -> (Vec<Offer>, Vec<String>) {
    let gpus = &node.hardware.gpus;
    let mut offered = devices::of(node);
    offered.retain(|device| device.gpu.mig.is_none() || !named || uuid(device).is_some());
    devices::split_cores(&mut offered, |cores, count, nth| {
        if cores < count { 0..cores } else { nth * cores / count..(nth + 1) * cores / count }
    });
    let notes = gpus.iter().filter_map(|gpu| match gpu.mig.as_ref()?.len() {
        0 => Some(format!("GPU {} is in MIG mode and has no instance, so it is not offered", gpu.pci)),
        count => (offered.iter().filter(|device| device.gpu.pci == gpu.pci).count() < count)
            .then(|| format!("GPU {} has MIG instances without a UUID, which no job could select", gpu.pci)),
    });
    let offer = |it: &devices::Device| {
        let Gpu { vendor, pci, ref local_cpus, ref model, .. } = *it.gpu;
        let index = gpus[..it.gpu_index].iter().filter(|other| other.vendor == vendor).count();
        let (slice, position) = match &it.part {
            None => (String::new(), index.to_string()),
            Some(part) if vendor == Vendor::Amd => {
                (format!("{}_", part.profile.word()), format!("{index}.{}", part.name))
            }
            Some(part) => (format!("MIG_{}_", part.profile.word()), index.to_string()),
        };
        let cpus = if it.cores.is_empty() { local_cpus.clone() } else { node.hardware.cpus_of(it.cores) };
        let device = Device { vendor, pci, cpus, id: uuid(it).unwrap_or(position) };
        Offer { device, model: slice + &model.word(), memory_mib: it.memory_mib, rocm_index: it.rocm_index }
    };
    (offered.iter().map(offer).collect(), notes.collect())
}

fn uuid(device: &devices::Device) -> Option<String> {
    let uuid = device.uuid.filter(|_| device.gpu.vendor == Vendor::Nvidia)?.as_str();
    (is_id(uuid) && (uuid.starts_with("GPU-") || uuid.starts_with("MIG-"))).then(|| uuid.to_owned())
}

/// Older drivers name a MIG instance `MIG-GPU-.../1/0`.
fn is_id(id: &str) -> bool {
    (1..100).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || "-./".contains(c))
}

/// `SCCccScccc`: an `S` for each socket, then `C` for each core that is in `cpus` and `c` for each that is not.
pub fn topology_mask(hardware: &Hardware, cpus: &CpuSet) -> String {
    let letter = |core: &Core| if core.cpus.intersects(cpus) { 'C' } else { 'c' };
    let sockets = hardware.cores.chunk_by(|a, b| a.package == b.package);
    sockets.flat_map(|cores| std::iter::once('S').chain(cores.iter().map(letter))).collect()
}

/// `nvidia/0000:04:00.0/0-3+16-19/GPU-5e1f_nvidia/...`. A comma would start a new key.
pub fn write_list<'a>(devices: impl IntoIterator<Item = &'a Device>) -> String {
    devices.into_iter().join("_")
}

pub fn read_list(value: &str) -> Result<Vec<Device>> {
    value.split('_').map(str::parse).collect()
}

pub fn write_addresses(addresses: &BTreeSet<PciAddress>) -> String {
    addresses.iter().join("+")
}

pub fn read_addresses(value: &str) -> BTreeSet<PciAddress> {
    value.split('+').filter_map(|address| address.parse().ok()).collect()
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}/{}", self.vendor, self.pci, self.cpus.to_string().replace(',', "+"), self.id)
    }
}

impl FromStr for Device {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || format!("{} is not VENDOR/ADDRESS/CPUS/ID", Text::excerpt(text));
        let [vendor, pci, cpus, id] = text.splitn(4, '/').collect_array().with_context(malformed)?;
        let vendor = [Vendor::Nvidia, Vendor::Amd, Vendor::Intel].into_iter().find(|known| known.to_string() == vendor);
        let Some(vendor) = vendor.filter(|_| is_id(id)) else { bail!(malformed()) };
        Ok(Self { vendor, pci: pci.parse()?, cpus: cpus.replace('+', ",").parse()?, id: id.to_owned() })
    }
}
