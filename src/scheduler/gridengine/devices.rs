//! The devices that a host offers to jobs, and the one-word form in which its complexes tell the hooks about them.

use std::{collections::BTreeSet, fmt, str::FromStr};

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use crate::{
    hardware::{Core, CoreIndex, CpuSet, Hardware, PciAddress, Text, Vendor},
    scheduler::DesiredNode,
};

/// What one unit of `gpu` stands for: a GPU, or a MIG instance of the GPU at `pci`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub vendor: Vendor,
    pub pci: PciAddress,
    pub cpus: CpuSet,
    /// What the vendor's runtime takes: a UUID, or else the place in PCI order among that vendor's GPUs.
    pub id: String,
}

impl Device {
    /// A UUID stays true when another GPU drops off the bus; a place in PCI order does not.
    pub fn has_uuid(&self) -> bool {
        self.id.parse::<u32>().is_err()
    }
}

pub struct Offer {
    pub device: Device,
    pub model: String,
    pub memory_mib: Option<u64>,
}

/// A node's devices, and notes on those left out. `named` says that each needs an id of its own.
pub fn offers(node: &DesiredNode, named: bool) -> (Vec<Offer>, Vec<String>) {
    let hardware = &node.hardware;
    let (mut offers, mut notes) = (Vec::new(), Vec::new());
    for (at, (gpu, share)) in hardware.gpus.iter().zip(&node.shares.of_gpu).enumerate() {
        let place = hardware.gpus[..at].iter().filter(|other| other.vendor == gpu.vendor).count();
        let device = |cores: &[CoreIndex], uuid: Option<String>| Device {
            vendor: gpu.vendor,
            pci: gpu.pci,
            cpus: if cores.is_empty() { gpu.local_cpus.clone() } else { hardware.cpus_of(cores) },
            id: uuid.unwrap_or_else(|| place.to_string()),
        };
        let Some(instances) = &gpu.mig else {
            let device = device(share, uuid(&node.identity.uuids[at]).filter(|_| gpu.vendor == Vendor::Nvidia));
            offers.push(Offer { device, model: gpu.model.word(), memory_mib: gpu.memory_mib });
            continue;
        };
        let usable = instances.iter().filter(|mig| !named || uuid(&mig.uuid).is_some()).collect_vec();
        if instances.is_empty() {
            notes.push(format!("GPU {} is in MIG mode and has no instance, so it is not offered", gpu.pci));
        } else if usable.len() < instances.len() {
            notes.push(format!("GPU {} has MIG instances without a UUID, which no job could select", gpu.pci));
        }
        for (n, mig) in usable.iter().enumerate() {
            let part = &share[n * share.len() / usable.len()..(n + 1) * share.len() / usable.len()];
            let device = device(if share.len() < usable.len() { share } else { part }, uuid(&mig.uuid));
            let model = format!("MIG_{}_{}", mig.profile.word(), gpu.model.word());
            offers.push(Offer { device, model, memory_mib: mig.memory_mib });
        }
    }
    (offers, notes)
}

fn uuid(text: &Option<Text>) -> Option<String> {
    let uuid = text.as_ref()?.as_str();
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
