//! What a report tells of a node, in Slurm's terms. Nodes of one model share it.

use crate::{
    hardware::{CpuSet, Hardware, Vendor},
    scheduler::{
        DesiredNode,
        slurm::{
            definition::Dialect,
            devices::{self, Device},
            pairs::Pairs,
            settings::Settings,
            shape::{Grid, Shape, Socket},
        },
    },
};

pub struct Probed<'a> {
    pub hardware: &'a Hardware,
    /// The report says nothing of GPUs.
    pub is_blind: bool,
    pub shape: Shape,
    /// The other true ways to divide its cores into sockets.
    splits: Vec<Shape>,
    /// In PCI order, and with the types that Slurm's own detection gives.
    pub devices: Vec<Device<'a>>,
    /// One for each device.
    pub localities: Vec<Locality>,
    pub advice: Vec<String>,
}

/// In Slurm's numbers for cores.
#[derive(PartialEq, Eq)]
pub struct Locality {
    pub cores: CpuSet,
    /// All of the packages that those are in.
    pub packages: CpuSet,
}

/// What the files of one entry in gres.conf are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    Device(usize),
    /// Some GPU of this vendor. The report has no minors to tell which.
    AnyOf(Vendor),
    /// A GPU that is in MIG mode, by its position in the report.
    Sliced(usize),
    /// The file does not exist.
    Absent,
    /// It exists, and is no GPU or instance.
    NoGpu,
    Unmodelled,
}

impl<'a> Probed<'a> {
    /// `Err` says why Slurm cannot express the node.
    pub fn of(node: &'a DesiredNode, is_blind: bool, line: &Pairs, dialect: Dialect) -> Result<Self, String> {
        let (hardware, mut shape) = (&*node.hardware, dialect.shape(node, line)?);
        let advice = shape.better_binding(hardware, dialect.version).into_iter().chain(shape.notes.drain(..)).collect();
        let splits = [Socket::Numa, Socket::L3].iter().filter_map(|&socket| shape.split_by(socket, hardware)).collect();
        let devices = devices::of(node, &shape, &Settings::default(), dialect.version);
        let locality = |device: &Device| {
            let cores = || shape.cores(hardware).zip(0..);
            let local = || cores().filter(|(core, _)| core.cpus.intersects(&device.gpu.local_cpus));
            let near: CpuSet = local().map(|(core, _)| core.package).collect();
            let all = || cores().map(|it| it.1).collect();
            let packages =
                cores().filter(|(core, _)| near.iter().any(|it| it == core.package)).map(|it| it.1).collect();
            if near.is_empty() {
                Locality { cores: all(), packages: all() }
            } else {
                Locality { cores: local().map(|it| it.1).collect(), packages }
            }
        };
        let localities = devices.iter().map(locality).collect();
        Ok(Self { hardware, is_blind, shape, splits, devices, localities, advice })
    }

    /// The shape with the sockets of this grid, if the hardware has such.
    pub fn shape_like(&self, grid: Grid) -> Option<&Shape> {
        let is_like = |it: &&Shape| (it.grid.sockets, it.grid.cores()) == (grid.sockets, grid.cores());
        [&self.shape].into_iter().chain(&self.splits).find(is_like)
    }

    pub fn of_vendor(&self, vendor: Vendor) -> impl Iterator<Item = usize> + Clone + '_ {
        (0..self.devices.len()).filter(move |&index| self.devices[index].gpu.vendor == vendor)
    }

    /// One GPU can show as several devices, and a report that is not from KFD has only the first.
    pub fn may_have_partitions(&self, vendor: Vendor) -> bool {
        let is_whole = |model: &str| ["MI25", "MI5", "MI6", "MI1", "MI2", "Radeon"].iter().any(|it| model.contains(it));
        let may = |it: &Device| vendor != Vendor::Amd || !(it.rocm_index.is_some() || is_whole(it.gpu.model.as_str()));
        vendor != Vendor::Nvidia && self.of_vendor(vendor).any(|index| may(&self.devices[index]))
    }

    /// The device that the vendor's runtime gives for this number. All but ROCm count in PCI order.
    pub fn numbered(&self, vendor: Vendor, number: usize) -> Option<usize> {
        let index = |device: usize| self.devices[device].rocm_index.map(|index| usize::from(index.0));
        if self.of_vendor(vendor).all(|device| index(device).is_some()) {
            self.of_vendor(vendor).find(|&device| index(device) == Some(number))
        } else {
            self.of_vendor(vendor).nth(number)
        }
    }

    pub fn identify(&self, files: &[String]) -> Identity {
        if self.is_blind {
            return Identity::Unmodelled;
        }
        let numbered =
            |stem| files.iter().find(|file| file.strip_prefix(stem).is_some_and(|it: &str| it.parse::<u16>().is_ok()));
        let has = |device: &Device, file: &String| device.files.contains(file);
        if let Some(file) = numbered("/dev/nvidia") {
            let caps = || files.iter().filter(|file| file.starts_with("/dev/nvidia-caps/"));
            let nvidia = || self.hardware.gpus.iter().enumerate().filter(|(_, gpu)| gpu.vendor == Vendor::Nvidia);
            if nvidia().any(|(_, gpu)| gpu.minor_assumed || gpu.minor.is_none()) {
                return if caps().next().is_none() { Identity::AnyOf(Vendor::Nvidia) } else { Identity::Unmodelled };
            }
            let is_file = |minor: u16| file.strip_prefix("/dev/nvidia") == Some(&minor.to_string());
            let Some((index, gpu)) = nvidia().find(|(_, gpu)| gpu.minor.is_some_and(|minor| is_file(minor.0))) else {
                return Identity::Absent;
            };
            let is_it =
                |it: &Device| has(it, file) && it.files.len() == 1 + caps().count() && caps().all(|cap| has(it, cap));
            return match self.devices.iter().position(is_it) {
                Some(device) => Identity::Device(device),
                None if caps().next().is_none() => Identity::Sliced(index),
                None if gpu.mig.iter().flatten().any(|instance| instance.devices.is_empty()) => Identity::Unmodelled,
                None => Identity::NoGpu,
            };
        }
        if let Some(file) = numbered("/dev/dri/renderD") {
            let others = || self.devices.iter().filter(|it| it.gpu.vendor != Vendor::Nvidia);
            return match (self.devices.iter().position(|it| !it.assumed && has(it, file)), others().next()) {
                (Some(device), _) => Identity::Device(device),
                (None, Some(first)) if !self.may_have_partitions(first.gpu.vendor) => {
                    let are_known = others().all(|it| !it.assumed && !it.files.is_empty());
                    if are_known { Identity::NoGpu } else { Identity::AnyOf(first.gpu.vendor) }
                }
                _ => Identity::Unmodelled,
            };
        }
        match files {
            [file] if file.starts_with("/dev/nvidia") && file.contains(['*', '?', '{']) => Identity::Absent,
            [file] if ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/kfd"].contains(&file.as_str()) => Identity::NoGpu,
            _ => Identity::Unmodelled,
        }
    }
}
