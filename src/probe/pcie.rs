//! A device's PCIe link and slot, from sysfs.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::sysfs::{entries, text, value};
use crate::hardware::{PciAddress, PcieLink, Text};

/// Gigatransfers per second of PCIe 1, 2, 3...
const GENERATIONS: [f32; 7] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0];

fn address(folder: &Path) -> Option<PciAddress> {
    folder.file_name()?.to_str()?.parse().ok()
}

/// The device's own folder, then those of the ports above it.
pub fn path_to_root(folder: &Path) -> Vec<PathBuf> {
    let folder = folder.canonicalize().unwrap_or_else(|_| folder.into());
    let ports = folder.ancestors().skip(1).take_while(|above| address(above).is_some());
    [&*folder].into_iter().chain(ports).map(PathBuf::from).collect()
}

/// The device's own link, with the widths of the first one on `path` that is narrower than both its ends allow. AMD's
/// GPUs have a switch of their own, so the link that can be narrow is two ports up.
pub fn link(path: &[PathBuf]) -> Option<PcieLink> {
    let generation = |file| {
        let speed: f32 = value(&path[0], file)?;
        GENERATIONS.iter().zip(1..).find_map(|(&known, generation)| (known == speed).then_some(generation))
    };
    // A link that is down reads 0, and a device that is gone 63 or 255.
    let lanes = |folder: &PathBuf, file| value::<u32>(folder, file).filter(|lanes| (1..=32).contains(lanes));
    let widths = |ends: &[PathBuf]| {
        (lanes(&ends[0], "current_link_width"), ends.iter().filter_map(|end| lanes(end, "max_link_width")).min())
    };
    let (width, max_width) = path.chunks(2).map(widths).find_or_first(|(width, max)| width.is_some() && width < max)?;
    let (generation, max_generation) = (generation("current_link_speed"), generation("max_link_speed"));
    let link = PcieLink { generation, max_generation, width, max_width };
    (link != PcieLink::default()).then_some(link)
}

/// The firmware's slots, each with the address of the device in it.
pub struct Slots(Vec<(PciAddress, Text)>);

impl Slots {
    pub fn read(root: &Path) -> Self {
        let folder = root.join("sys/bus/pci/slots");
        // Firmware that has no name for a slot calls it 0, and the kernel then 0-1, 0-2...
        let named = entries(&folder).into_iter().filter(|name| name.split('-').next() != Some("0"));
        let slot =
            |name: String| Some((format!("{}.0", text(&folder.join(&name), "address")?).parse().ok()?, name.into()));
        Self(named.filter_map(slot).collect())
    }

    /// The nearest on the way to the root.
    pub fn name(&self, path: &[PathBuf]) -> Option<Text> {
        let of = |pci: PciAddress| self.0.iter().find(|(slot, _)| *slot == pci.slot()).map(|(_, name)| name.clone());
        path.iter().filter_map(|folder| address(folder)).find_map(of).or_else(|| text(&path[0], "label"))
    }
}
