//! Matches a host's gpu ids to its real GPUs, and judges the cores that they are tied to. Pure.

use itertools::Itertools;

use super::{
    ids::{self, Owners},
    layout::{Unit, address_in},
    settings::Names,
    slots::Slot,
    state::Row,
};
use crate::{
    hardware::{CoreIndex, Gpu, Hardware, PciAddress, Vendor},
    scheduler::{DesiredNode, devices},
};

/// What OAR has for one unit.
#[derive(Debug)]
pub struct Known<'a> {
    /// The value that its rows have now, which may be another host's id too.
    pub label: Option<&'a str>,
    /// The id that it keeps.
    pub id: Option<&'a str>,
    pub device: Option<&'a str>,
    pub cores: Vec<CoreIndex>,
}

pub fn recognise<'a>(
    node: &DesiredNode,
    units: &[Unit],
    slots: &[Slot<'a>],
    names: &Names,
    owners: &Owners,
) -> Vec<Known<'a>> {
    let gpu = names.gpu.as_str();
    let (device, uses_devices) = (|row| device_of(row, names), has_devices(slots, names));
    let label = |row| label_of(row, uses_devices, names, owners);
    let labelled = slots.iter().filter_map(|slot| Some((slot, slot.row?, label(slot.row?)?))).collect_vec();
    let key = |row: &'a Row| row.get(names.gpu_pci.as_str());
    let is_local = |unit: &Unit, slot: &Slot| node.hardware.core(slot.core).cpus.intersects(&unit.gpu.local_cpus);
    let has_device = |unit: &Unit, row: &'a Row| device(row).is_some_and(|device| is_device_of(unit, device));
    // `weight` says how much a row speaks for its id being this unit's.
    let elect = |weight: &dyn Fn(&Unit, &Slot, &'a Row) -> usize| {
        let votes = units
            .iter()
            .map(|unit| labelled.iter().flat_map(|(slot, row, id)| vec![*id; weight(unit, slot, row)]).collect());
        // The id of a GPU that is gone is not passed on to another one.
        let spare = labelled.iter().filter(|(_, row, _)| key(row).is_none()).map(|(.., id)| *id);
        let known = ids::keep(&votes.collect_vec(), spare).into_iter().map(|label| {
            let rows = || labelled.iter().filter(|(.., id)| Some(*id) == label);
            Known {
                label,
                id: rows().find_map(|(_, row, _)| owners.own(row, gpu)),
                device: rows().map(|(_, row, _)| device(row)).all_equal_value().ok().flatten(),
                cores: rows().map(|(slot, ..)| slot.core).dedup().collect(),
            }
        });
        known.collect_vec()
    };
    let by_device = elect(&|unit, slot, row| match (key(row), device(row)) {
        (Some(key), _) => usize::from(key == unit.key),
        (None, Some(_)) => usize::from(has_device(unit, row)),
        (None, None) => usize::from(is_local(unit, slot)),
    });
    // Where a site's cores are grouped well and only its device numbers are wrong, as after a reboot, those change.
    let is_valid =
        |known: &[Known]| units.iter().zip(known).all(|(unit, known)| mistake(node, unit, &known.cores).is_none());
    let measured = units.iter().all(|unit| unit.gpu.vendor == Vendor::Nvidia && !unit.gpu.minor_assumed);
    if is_valid(&by_device) || !measured || labelled.iter().any(|(_, row, _)| key(row).is_some()) {
        return by_device;
    }
    let by_locality =
        elect(&|unit, slot, row| usize::from(is_local(unit, slot)) << (4 * u8::from(has_device(unit, row))));
    if is_valid(&by_locality) { by_locality } else { by_device }
}

pub fn device_of<'a>(row: &'a Row, names: &Names) -> Option<&'a str> {
    row.get(names.gpudevice.get()?).filter(|&device| device != "-1")
}

/// Sites write -1 or 0 for "no GPU". A 0 is that where it lacks the device that others have, or is on many hosts.
pub fn label_of<'a>(row: &'a Row, uses_devices: bool, names: &Names, owners: &Owners) -> Option<&'a str> {
    let gpu = names.gpu.as_str();
    let zero_is_none = || (uses_devices || owners.is_shared(gpu, "0")) && device_of(row, names).is_none();
    row.get(gpu).filter(|&id| !(id.starts_with('-') || id == "0" && zero_is_none()))
}

/// Whether the rows in service have more gpu ids than the node has devices, counted as GPUs or as their parts.
pub fn has_surplus(node: &DesiredNode, rows: &[&Row], names: &Names, owners: &Owners) -> bool {
    let uses_devices = rows.iter().any(|row| device_of(row, names).is_some());
    let ids = rows.iter().filter(|row| row.is_live()).filter_map(|row| label_of(row, uses_devices, names, owners));
    let count = ids.dedup().unique().count();
    count > node.hardware.gpus.len() && count > devices::of(node).len()
}

/// Where some cores are, as seen from a GPU that they are not local to.
pub fn elsewhere(hardware: &Hardware, gpu: &Gpu, far: &[CoreIndex]) -> &'static str {
    let sockets = hardware.cores_in(&gpu.local_cpus).map(|core| hardware.core(core).package).collect_vec();
    match far.iter().any(|&core| !sockets.contains(&hardware.core(core).package)) {
        true if hardware.package_count() == 2 => "on the other socket",
        true => "on another socket",
        false => "of another NUMA node or cache",
    }
}

/// Whether the host uses `gpudevice` at all. Without device isolation, a site can do without.
pub fn has_devices(slots: &[Slot], names: &Names) -> bool {
    names
        .gpudevice
        .get()
        .is_some_and(|column| slots.iter().any(|slot| slot.row.is_some_and(|row| row.get(column).is_some())))
}

/// In either form, so that a GPU keeps its id when `gpudevice_form` changes.
pub fn is_device_of(unit: &Unit, device: &str) -> bool {
    let as_minor = unit.gpu.minor.is_some_and(|minor| minor.to_string() == device);
    let as_path =
        unit.gpu.device.as_ref().is_some_and(|path| device.split([',', '+', ' ']).contains(&path.to_string().as_str()));
    unit.device.as_deref() == Some(device) || (!unit.gpu.is_split() && (as_minor || as_path))
}

/// Why the cores that somebody tied to a GPU will not do, if they will not.
pub fn mistake(node: &DesiredNode, unit: &Unit, cores: &[CoreIndex]) -> Option<String> {
    let hardware = &node.hardware;
    if cores.is_empty() {
        return Some("is missing".into());
    }
    let is_local = |core: &CoreIndex, to: &Gpu| hardware.core(*core).cpus.intersects(&to.local_cpus);
    let has_own = cores.iter().any(|core| is_local(core, unit.gpu));
    // Cores that are near no GPU may be given to any, beside its own.
    let is_fair = |core: &CoreIndex| {
        is_local(core, unit.gpu)
            || unit.share.contains(core)
            || (has_own && !hardware.gpus.iter().any(|gpu| is_local(core, gpu)))
    };
    let far = cores.iter().copied().filter(|core| !is_fair(core)).collect_vec();
    if !far.is_empty() {
        let location = elsewhere(hardware, unit.gpu, &far);
        return Some(format!("is tied to cores {location} (CPUs {})", hardware.cpus_of(&far)));
    }
    let counted = node.policy.cores_per_gpu.is_some() || node.policy.spread_far_cores;
    (counted && cores.len() != unit.share.len())
        .then(|| format!("has {} cores where the policy gives {}", cores.len(), unit.share.len()))
}

/// Whether a row belongs to the GPU at this address, or to one of its parts.
pub fn is_row_of(row: &Row, pci: PciAddress, units: &[Unit], known: &[Known], names: &Names) -> bool {
    match row.get(names.gpu_pci.as_str()) {
        Some(key) => address_in(key) == Some(pci),
        None => units.iter().zip(known).any(|(unit, known)| {
            unit.gpu.pci == pci && known.label.is_some() && known.label == row.get(names.gpu.as_str())
        }),
    }
}

/// Whether a row of ours names a GPU that the node does not have, or opens another device than its GPU's.
pub fn has_stale_devices(node: &DesiredNode, rows: &[&Row], names: &Names) -> bool {
    let offered = devices::of(node);
    let named = rows.iter().filter(|row| row.is_live()).filter_map(|row| {
        Some((row.get(names.gpu_pci.as_str())?, names.gpudevice.get().and_then(|column| row.get(column))))
    });
    named.dedup().any(|(key, written)| {
        let assumed = node.hardware.gpus.iter().any(|gpu| gpu.minor_assumed && address_in(key) == Some(gpu.pci));
        let opens_another = |device: &devices::Device| match written {
            Some(paths) if paths.starts_with('/') => !device.files.is_empty() && paths != device.files.iter().join(","),
            // Another vendor's number opens nothing.
            Some(number) if device.gpu.vendor == Vendor::Nvidia => {
                device.gpu.minor.is_some_and(|minor| minor.to_string() != number)
            }
            _ => false,
        };
        !assumed && offered.iter().find(|device| device.key() == key).is_none_or(opens_another)
    })
}

/// Whether no row names one of the whole GPUs or partitions. Whether MIG instances are offered depends on the settings too.
pub fn has_missing_devices(units: &[Unit], rows: &[&Row], names: &Names) -> bool {
    let keys = rows.iter().filter(|row| !row.is_out()).filter_map(|row| row.get(names.gpu_pci.as_str()));
    let keys = keys.dedup().collect_vec();
    units.iter().any(|unit| unit.gpu.mig.is_none() && !keys.contains(&&*unit.key))
}
