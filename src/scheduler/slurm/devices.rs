//! A node's GPUs as Slurm lists them: their order, types and device files, and the lines of gres.conf.

mod types;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{pairs::Pairs, settings::Settings, shape::Shape, version::Version};
use crate::{
    hardware::{CpuSet, DevicePath, Gpu, Hardware, Minor, RocmIndex, Text, Vendor},
    scheduler::{DesiredNode, devices},
};
pub use types::{PARTITION_MODES, SiteTypes, is_true_of, names_another_mode, parts_of};

pub const MINORS_OUT_OF_ORDER: &str = "its minors are not in PCI order, and this Slurm tells a job the minor";
const FIRST_RENDER_NODE: u16 = 128;

/// What one job can be given: a GPU, a MIG instance or a compute partition.
#[derive(Clone, Debug)]
pub struct Device<'a> {
    pub gpu: &'a Gpu,
    /// An instance's or a partition's.
    pub profile: Option<&'a Text>,
    pub kind: Option<String>,
    /// `gpu_types` gave it that type.
    has_alias: bool,
    /// Three for a MIG instance, else one; none if they are not known.
    pub files: Vec<String>,
    /// No driver has confirmed the files.
    pub assumed: bool,
    pub sockets: BTreeSet<usize>,
    pub rocm_index: Option<RocmIndex>,
}

/// In PCI order, with parts in place of their GPU.
pub fn of<'a>(node: &'a DesiredNode, shape: &Shape, settings: &Settings, version: Version) -> Vec<Device<'a>> {
    let hardware = &node.hardware;
    let name = |kind: String| {
        let alias = settings.gpu_types.iter().find(|(long, _)| long.as_str().eq_ignore_ascii_case(&kind));
        ((version >= Version::GRES_TYPE).then(|| alias.map_or(kind, |(_, short)| short.to_string())), alias.is_some())
    };
    // A saved topology often has no render nodes.
    let others = || hardware.gpus.iter().filter(|gpu| gpu.vendor != Vendor::Nvidia);
    let mut guesses = others().all(|gpu| gpu.minor.is_none()).then_some(FIRST_RENDER_NODE..).into_iter().flatten();
    let mut by_locality = BTreeMap::new();
    let device = |devices::Device { gpu, part, files, rocm_index, .. }: devices::Device<'a>| {
        let sockets =
            by_locality.entry(&gpu.local_cpus).or_insert_with(|| shape.sockets_for(gpu, hardware, version)).clone();
        let model = type_of(gpu);
        if let Some(part) = part {
            let (kind, has_alias) =
                name(format!("{}_{}", model.split('-').next().unwrap_or_default(), part.profile.word()));
            return Device {
                gpu,
                profile: Some(part.profile),
                kind,
                has_alias,
                files: files.iter().map(DevicePath::to_string).collect(),
                assumed: false,
                sockets,
                rocm_index,
            };
        }
        let guess = (gpu.vendor != Vendor::Nvidia).then(|| guesses.next().map(Minor)).flatten();
        let files =
            gpu.minor.or(guess).iter().map(|&minor| DevicePath::of_gpu(gpu.vendor, minor).to_string()).collect();
        let (kind, has_alias) = name(model);
        let assumed = gpu.minor_assumed || guess.is_some();
        Device { gpu, profile: None, kind, has_alias, files, assumed, sockets, rocm_index }
    };
    devices::of(node).into_iter().map(device).collect()
}

/// The name that Slurm's own detection gives, so that a site can switch to it and back.
fn type_of(gpu: &Gpu) -> String {
    let model = gpu.model.word().to_lowercase();
    // In `Gres=`, a field that starts with a digit can be taken for the count.
    if model.starts_with(|c: char| c.is_ascii_digit()) { format!("{}_{model}", gpu.vendor) } else { model }
}

/// Whether all are AMD's, and KFD has told their order.
fn have_rocm_indexes(devices: &[Device]) -> bool {
    devices.iter().all(|device| device.rocm_index.is_some())
}

/// Without a device cgroup, the position in Slurm's list is what selects a job's GPU.
pub fn sort_as_rocm(devices: &mut [Device]) {
    if have_rocm_indexes(devices) {
        devices.sort_by_key(|device| device.rocm_index);
    }
}

/// Puts the devices in Slurm's order, which keeps each type together.
pub fn group_by_type(devices: &mut [Device]) {
    let kinds = devices.iter().map(|device| device.kind.clone()).unique().collect_vec();
    devices.sort_by_key(|device| kinds.iter().position(|kind| *kind == device.kind));
}

/// Why a device's index in this list is not its number in the driver. Slurm tells a job only that index.
pub fn misnumbering(devices: &[Device], hardware: &Hardware, version: Version) -> Option<String> {
    let nvidia = devices.iter().filter(|device| device.gpu.vendor == Vendor::Nvidia).collect_vec();
    let files: BTreeSet<_> = nvidia.iter().filter_map(|device| device.files.first().cloned()).collect();
    let expected = (0..files.len() as u16).map(|minor| DevicePath::of_gpu(Vendor::Nvidia, Minor(minor)).to_string());
    let gap = expected.into_iter().find(|file| !files.contains(file));
    if devices.iter().any(|device| device.gpu.mig.is_some()) {
        Some("it has MIG instances, whose UUIDs Slurm cannot tell a job".into())
    } else if let Some(file) = gap {
        Some(format!("its GPU list has a gap at {file}"))
    } else if !devices.iter().map(|device| device.gpu.vendor).all_equal() {
        Some("it has GPUs of several vendors, which each number theirs from 0".into())
    } else if have_rocm_indexes(devices) {
        let (device, position) = devices.iter().zip(0..).find(|(it, at)| it.rocm_index != Some(RocmIndex(*at)))?;
        let (file, index) = (device.files.concat(), device.rocm_index?);
        Some(format!("{file} is number {position} in Slurm's list of its GPUs, and number {index} to ROCm"))
    } else if devices.iter().zip(&hardware.gpus).any(|(device, gpu)| device.gpu.pci != gpu.pci) {
        Some("Slurm's list of its GPUs is not in PCI order".into())
    } else if version < Version::INDEX_IN_LIST && !nvidia.iter().map(|device| device.gpu.minor).is_sorted() {
        Some(MINORS_OUT_OF_ORDER.into())
    } else {
        None
    }
}

/// The value of `Gres=`, for devices in Slurm's order.
pub fn summary(devices: &[Device]) -> Option<String> {
    let counts = devices.iter().map(|device| &device.kind).dedup_with_count();
    let mut items =
        counts.map(|(count, kind)| format!("gpu:{}{count}", kind.iter().map(|kind| format!("{kind}:")).join("")));
    Some(items.join(",")).filter(|summary| !summary.is_empty())
}

/// The lines of gres.conf, without `NodeName=`.
pub fn lines(devices: &[Device], shape: &Shape, version: Version) -> Vec<Pairs> {
    let linked = version >= Version::LINKS
        && devices.iter().all(|device| device.gpu.mig.is_none())
        && devices.iter().any(|device| !device.gpu.nvlinks.is_empty());
    let flags = flags(devices, version);
    let joins = |a: &Device, b: &Device| !linked && a.kind == b.kind && a.sockets == b.sockets && follows(a, b);
    let line = |run: &[Device]| {
        let device = &run[0];
        let mut line = Pairs::of("Name", "gpu");
        if let Some(kind) = &device.kind {
            line.set("Type", kind);
        }
        match (numbered(device), run.len()) {
            (Some((stem, first)), 2..) => line.set("File", format!("{stem}[{first}-{}]", first + run.len() - 1)),
            _ => line.set(if device.files.len() > 1 { "MultipleFiles" } else { "File" }, device.files.join(",")),
        }
        let cores = shape.grid.cores_of(&device.sockets);
        if version >= Version::GRES_CORES {
            line.set("Cores", cores.map(|core| core as u32).collect::<CpuSet>());
        } else {
            line.set("CPUs", shape.grid.cpus_of(cores));
        }
        if linked {
            line.set("Links", devices.iter().map(|peer| links(device.gpu, peer.gpu)).join(","));
        }
        if !flags.is_empty() {
            line.set("Flags", &flags);
        }
        line
    };
    devices.chunk_by(joins).map(line).collect()
}

/// The stem and the number of a whole GPU's file.
fn numbered<'a>(device: &'a Device) -> Option<(&'a str, usize)> {
    let [file] = &device.files[..] else { return None };
    let stem = file.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((stem, file[stem.len()..].parse().ok()?))
}

fn follows(a: &Device, b: &Device) -> bool {
    numbered(a).zip(numbered(b)).is_some_and(|(a, b)| a.0 == b.0 && a.1 + 1 == b.1)
}

pub fn links(gpu: &Gpu, peer: &Gpu) -> i64 {
    // Slurm takes no higher number.
    const LIMIT: u32 = 1023;
    let link = gpu.nvlinks.iter().find(|link| link.peer == peer.pci);
    if gpu.pci == peer.pci { -1 } else { link.map_or(0, |link| link.links.min(LIMIT).into()) }
}

/// Without them, jobs get every vendor's variables. Slurm demands the same flags on all lines of a node.
fn flags(devices: &[Device], version: Version) -> String {
    let flag = |vendor| {
        let since = if vendor == Vendor::Intel { Version::INTEL_FLAG } else { Version::VENDOR_FLAGS };
        (version >= since).then(|| format!("{vendor}_gpu_env"))
    };
    let flags: Option<Vec<_>> = devices.iter().map(|device| device.gpu.vendor).unique().map(flag).collect();
    flags.unwrap_or_default().join(",")
}
