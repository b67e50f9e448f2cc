//! The devices that a job may use, in the order in which its programs count them, and the names that select them.

use itertools::Itertools;

use super::{GpuMode, Variables};
use crate::{
    hardware::{DevicePath, Gpu, GpuState, PciAddress, Text, Vendor},
    probe::{Access, Kfd, KfdNode, Survey, View},
};

/// The variables by which HIP and OpenCL choose among ROCr's devices.
pub const HIP_LISTS: [&str; 3] = ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

/// A whole GPU, a MIG instance or an AMD partition.
#[derive(Clone, Debug)]
pub struct Device<'a> {
    pub gpu: &'a Gpu,
    /// `1.0` for a MIG instance, `2` for a partition.
    pub part: Option<String>,
    /// As CUDA or ROCm takes it.
    pub uuid: Option<String>,
    /// Its place among the devices that this process can open.
    pub index: usize,
}

impl Device<'_> {
    /// `0000:3b:00.0`, or `0000:3b:00.0/1.0`
    pub fn key(&self) -> String {
        format!("{}{}", self.gpu.pci, self.part.as_ref().map(|part| format!("/{part}")).unwrap_or_default())
    }

    /// A UUID is right whatever the order of enumeration.
    pub fn name(&self) -> String {
        self.uuid.clone().unwrap_or_else(|| self.index.to_string())
    }
}

/// Where to look for devices.
pub struct Node<'a> {
    pub survey: &'a Survey,
    pub kfd: &'a Kfd,
    pub access: &'a dyn Fn(&DevicePath) -> Access,
}

/// What a runtime would enumerate, were it allowed to open `files`. An iGPU that we do not model is `None`.
struct Candidate<'a> {
    device: Option<Device<'a>>,
    files: Vec<DevicePath>,
}

impl<'a> Node<'a> {
    fn gpus(&self, vendor: Vendor) -> impl Iterator<Item = &'a Gpu> + use<'a> {
        let all = self.survey.report.hardware.gpus.iter().chain(&self.survey.ignored);
        all.filter(move |gpu| gpu.vendor == vendor).sorted_by_key(|gpu| gpu.pci)
    }

    fn is_ignored(&self, pci: PciAddress) -> bool {
        self.survey.ignored.iter().any(|gpu| gpu.pci == pci)
    }

    /// Every device of the vendor, other jobs' too, in PCI order. `None` if not all of them can be told from here.
    pub fn all(&self, vendor: Vendor) -> Option<Vec<Device<'a>>> {
        let lacks_partitions =
            vendor == Vendor::Amd && self.kfd.count() > self.gpus(vendor).flat_map(of_report).count();
        let devices = self.gpus(vendor).filter(|gpu| !self.is_ignored(gpu.pci)).flat_map(of_report);
        (!lacks_partitions && self.survey.view != View::JobAmongInstances)
            .then(|| devices.filter_map(|it| it.device).collect())
    }

    /// The job's devices, of the first vendor that it has any of. Unless it `may_use` GPUs, it has only those that a
    /// list names. `trouble` is told why it cannot have others.
    pub fn usable(
        &self,
        variables: &Variables,
        may_use: bool,
        mode: GpuMode,
        trouble: &mut impl FnMut(String),
    ) -> Vec<Device<'a>> {
        for vendor in [Vendor::Nvidia, Vendor::Amd, Vendor::Intel] {
            let open = self.open(vendor);
            if open.is_empty() {
                continue;
            }
            let (mut devices, is_named) = visible(open, vendor, variables, trouble);
            // Where nothing is hidden, programs count an ignored GPU too.
            let is_counted = |device: &Device| mode == GpuMode::All || !self.is_ignored(device.gpu.pci);
            devices.retain(|device| is_named || (may_use && is_counted(device)));
            // So the map is the same as for the node's topology file, unless the user has chosen an order.
            if mode == GpuMode::One && devices.is_sorted_by_key(|device| device.index) {
                devices.sort_by_key(|device| device.gpu.pci);
            }
            if !devices.is_empty() {
                let lost = self.survey.report.hardware.gpus.iter().filter(|gpu| gpu.state == GpuState::Lost);
                for gpu in lost.filter(|_| !is_named && self.survey.view == View::Node) {
                    trouble(format!("the driver has lost GPU {}, so the ranks go without it. Tell the site.", gpu.pci));
                }
                return devices;
            }
        }
        let unknown = self.survey.report.hardware.gpus.iter().any(|gpu| gpu.state == GpuState::Unknown);
        if let Some(fault) = self.survey.report.faults().next().filter(|_| unknown && may_use) {
            trouble(format!("the ranks are bound without regard to GPUs. {}", fault.message));
        }
        Vec::new()
    }

    /// The devices that this process may open, as its runtime counts them.
    pub fn open(&self, vendor: Vendor) -> Vec<Option<Device<'a>>> {
        let candidates = if vendor == Vendor::Amd && self.kfd.count() > 0 {
            self.kfd.nodes.iter().map(|node| self.of_kfd(node)).collect_vec()
        } else {
            self.gpus(vendor).filter(|gpu| gpu.state == GpuState::Ok).flat_map(of_report).collect()
        };
        let access = candidates.iter().map(|it| it.files.iter().map(self.access).collect_vec()).collect_vec();
        // A container has the files of only its own GPUs. With no file at all, the driver makes them at first use.
        let has_files = access.iter().any(|files| files.first().is_some_and(|&first| first != Access::Missing));
        let is_open = |files: &[Access]| {
            let is_absent = has_files && files.first() == Some(&Access::Missing);
            !is_absent && !files.contains(&Access::Denied)
        };
        let open = candidates.into_iter().zip(&access).filter(|(_, files)| is_open(files));
        open.enumerate().map(|(index, (it, _))| it.device.map(|device| Device { index, ..device })).collect()
    }

    fn of_kfd(&self, node: &KfdNode) -> Candidate<'a> {
        let owner = node.owner(self.gpus(Vendor::Amd).map(|gpu| gpu.pci));
        let gpu = self.gpus(Vendor::Amd).find(|gpu| Some(gpu.pci) == owner);
        let has_siblings = self.kfd.nodes.iter().any(|other| other != node && other.pci.slot() == node.pci.slot());
        let device = gpu.map(|gpu| {
            let part = (gpu.is_split() || gpu.pci != node.pci || has_siblings).then(|| node.pci.function.to_string());
            let uuid = self.kfd.uuid(node).filter(|_| part.is_none());
            Device { gpu, part, uuid, index: 0 }
        });
        Candidate { device, files: vec![DevicePath::of_gpu(Vendor::Amd, node.render_minor)] }
    }
}

fn of_report(gpu: &Gpu) -> Vec<Candidate<'_>> {
    let candidate = |part, uuid: Option<&Text>, files: &[DevicePath]| {
        let uuid =
            uuid.map(|uuid| if gpu.vendor == Vendor::Amd { format!("GPU-{uuid:0>16}") } else { uuid.to_string() });
        let files = if files.is_empty() { gpu.device.as_slice() } else { files };
        Candidate { device: Some(Device { gpu, part, uuid, index: 0 }), files: files.to_vec() }
    };
    if !gpu.is_split() {
        return vec![candidate(None, gpu.uuid.as_ref(), &[])];
    }
    gpu.parts().map(|part| candidate(Some(part.name), part.uuid, part.files)).collect()
}

/// Slurm's count of the step's GPUs on this node.
pub fn slurm_gpus(variables: &Variables) -> Option<usize> {
    variables.parsed("SLURM_GPUS_ON_NODE")
}

/// What the job's variables leave of the devices that are `open`, and whether a list names them.
fn visible<'a>(
    open: Vec<Option<Device<'a>>>,
    vendor: Vendor,
    variables: &Variables,
    trouble: &mut impl FnMut(String),
) -> (Vec<Device<'a>>, bool) {
    let set = |name: &'static str| Some(name).zip(variables.get(name));
    let mut lists = match vendor {
        Vendor::Nvidia => vec![set("CUDA_VISIBLE_DEVICES")],
        // HIP filters what ROCr shows it. Slurm gives both the same list, and means it once.
        Vendor::Amd => vec![set("ROCR_VISIBLE_DEVICES"), HIP_LISTS.into_iter().find_map(set)],
        Vendor::Intel => vec![set("ZE_AFFINITY_MASK")],
    };
    if lists.iter().all(Option::is_none) && slurm_gpus(variables).is_some_and(|count| count < open.len()) {
        // Nothing confines the job, so these count the node's GPUs.
        lists = vec![set("SLURM_STEP_GPUS").or(set("SLURM_JOB_GPUS"))];
        if lists[0].is_none() {
            trouble(
                "Slurm does not say which GPUs are the job's, so the ranks are bound without regard to them.".into(),
            );
            return (Vec::new(), false);
        }
    }
    let lists = lists.into_iter().flatten().dedup_by(|a, b| a.1 == b.1).collect_vec();
    let selected = lists.iter().fold(open, |devices, &(name, list)| select(&devices, name, list, trouble));
    (selected.into_iter().flatten().collect(), !lists.is_empty())
}

/// As CUDA and ROCm do, it ends at the first entry that names nothing.
fn select<'a>(
    devices: &[Option<Device<'a>>],
    variable: &str,
    list: &str,
    trouble: &mut impl FnMut(String),
) -> Vec<Option<Device<'a>>> {
    let mut selected = Vec::new();
    for entry in list.split(',').map(str::trim) {
        // The usual ways to say "no more".
        if ["", "-1", "NoDevFiles", "none"].contains(&entry) {
            break;
        }
        let is_named = |device: &Option<Device>| {
            let uuids = device
                .iter()
                .flat_map(|it| it.uuid.as_deref().into_iter().chain(it.gpu.uuid.as_ref().map(Text::as_str)));
            uuids.into_iter().any(|uuid| uuid.get(..entry.len()).is_some_and(|start| start.eq_ignore_ascii_case(entry)))
        };
        let named = match entry.parse::<usize>() {
            Ok(index) => (index..devices.len()).take(1).collect_vec(),
            Err(_) => devices.iter().positions(is_named).collect(),
        };
        if named.is_empty() {
            let entry = Text::excerpt(entry);
            trouble(format!("{variable} names {entry}, which is no GPU that the job can open. The list ends there."));
            break;
        }
        selected.extend(named);
    }
    selected.into_iter().unique().map(|at| devices[at].clone()).collect()
}
