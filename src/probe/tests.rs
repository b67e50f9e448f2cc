//! What only a live probe sees, on made-up sysfs trees.

use std::{fs, os::unix::fs::symlink, path::Path};

use itertools::Itertools;
use tempfile::TempDir;

use super::{
    Kfd,
    driver::{Answer, Details, Failure, Listed, Listing, Mig},
    join, locality,
    machine::{Machine, Memory},
    procfs, sysfs,
};
use crate::hardware::{
    CpuSet, Finding, Gpu, GpuState, Hardware, Link, LocalitySource, MigInstance, Minor, NicKind, NumaNode, PciAddress,
    PcieLink, Rdma, Report, sample,
};

const NVIDIA: &str = "vendor=0x10de device=0x20b0 class=0x030200";
const AMD: &str = "vendor=0x1002 device=0x74a1 class=0x120000";
const INTEL: &str = "vendor=0x8086 device=0x0bda class=0x038000";
const SOCKET_1: &str = "numa_node=1 local_cpulist=4-7,12-15";

fn join(machine: &Machine, nvml: Option<&Answer>, ignored: &[PciAddress]) -> (Hardware, Vec<Finding>) {
    join::join(machine, &join::wiring(machine), nvml, ignored)
}

/// A root folder with no devices, on a machine of two sockets with four cores each.
struct Root(TempDir);

impl Root {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// `files` holds words like `file=contents` and `link>target`; a `~` stands for a space.
    fn with(self, pci: &str, files: &[&str]) -> Self {
        let folder = self.0.path().join("sys/bus/pci/devices").join(pci);
        for word in files.iter().flat_map(|files| files.split(' ')) {
            if let Some((file, contents)) = word.split_once('=') {
                self.write(folder.join(file), format!("{}\n", contents.replace('~', " ")));
            } else {
                let (link, target) = word.split_once('>').unwrap();
                symlink(Path::new("../..").join(target), folder.join(link)).unwrap();
            }
        }
        self
    }

    fn machine(&self) -> Machine {
        let mut machine = Machine { cores: sample::report("n", 4, &[0, 0]).hardware.cores, ..Machine::default() };
        sysfs::add(&mut machine, self.0.path());
        machine
    }

    fn report(&self, nvml: Answer) -> Report {
        let (hardware, findings) = join(&self.machine(), Some(&nvml), &[]);
        let report = Report { hardware, findings, ..sample::report("n", 1, &[0]) };
        report.check().unwrap();
        report
    }
}

fn no_library() -> Answer {
    Err(Failure::NoLibrary { named: false, exists: false, cause: "no such file".into() })
}

fn listing(pci: &str, details: Details) -> Answer {
    let details = Ok(Details { minor: Some(Minor(2)), ..details });
    Ok(Listing { gpus: vec![Listed { pci: pci.parse().unwrap(), device_id: None, details }], ..Listing::default() })
}

fn codes(report: &Report) -> Vec<&str> {
    report.findings.iter().map(|finding| finding.code.as_str()).collect()
}

fn states(report: &Report) -> Vec<GpuState> {
    report.hardware.gpus.iter().map(|gpu| gpu.state).collect()
}

fn set(list: &str) -> CpuSet {
    list.parse().unwrap()
}

#[test]
fn no_gpu_and_no_library_is_a_healthy_node() {
    let report = Root::new().with("0000:02:00.0", &["vendor=0x1a03 device=0x2000 class=0x030000"]).report(no_library());
    assert_eq!((states(&report), codes(&report)), (vec![], vec![]));
}

#[test]
fn gpus_without_their_library_are_unknown_for_now() {
    let report = Root::new().with("0000:10:00.0", &[NVIDIA, SOCKET_1]).report(no_library());
    assert_eq!(states(&report), [GpuState::Unknown]);
    assert_eq!(report.hardware.gpus[0].minor, None);
    assert!(report.faults().exactly_one().ok().unwrap().may_pass());
}

#[test]
fn a_silent_driver_is_a_fault_where_the_bus_cannot_be_seen() {
    assert_eq!(Root::new().report(Err(Failure::StillStuck)).faults().count(), 1);
}

#[test]
fn amd_and_intel_gpus_are_described() {
    let amdgpu = "driver>drivers/amdgpu drm/card1/dev= drm/renderD129/dev= product_name=AMD~Instinct~MI300X \
                  unique_id=5d0c7e1a9b3f2468 mem_info_vram_total=206158430208";
    let link = "current_link_speed=2.5~GT/s~PCIe max_link_speed=32.0~GT/s~PCIe current_link_width=8 max_link_width=16";
    let root = Root::new()
        .with("0000:00:02.0", &["vendor=0x8086 device=0x4680 class=0x030000"])
        .with("0000:81:00.0", &[AMD, SOCKET_1, amdgpu, link])
        .with("0000:82:00.0", &[INTEL, SOCKET_1, "driver>drivers/xe drm/renderD128/dev= max_link_speed=Unknown"])
        .with("0000:82:00.1", &[INTEL, "physfn>devices/0000:82:00.0"]);
    root.write("sys/bus/pci/drivers/amdgpu/module/version", "6.8.5\n");
    let report = root.report(no_library());
    assert_eq!((states(&report), codes(&report)), (vec![GpuState::Ok; 2], vec![]));
    let (amd, intel) = (&report.hardware.gpus[0], &report.hardware.gpus[1]);
    assert_eq!((amd.model.as_str(), amd.memory_mib), ("AMD Instinct MI300X", Some(196_608)));
    assert_eq!((&amd.uuid, &amd.driver_version), (&Some("5d0c7e1a9b3f2468".into()), &Some("6.8.5".into())));
    let link = PcieLink { generation: Some(1), max_generation: Some(5), width: Some(8), max_width: Some(16) };
    assert_eq!((&amd.pcie, &intel.pcie), (&Some(link), &None));
    assert_eq!(amd.device, "/dev/dri/renderD129".parse().ok());
    assert_eq!(intel.device, "/dev/dri/renderD128".parse().ok());
}

#[test]
fn a_gpu_without_a_driver_is_lost_only_if_its_siblings_have_one() {
    let root = Root::new().with("0000:81:00.0", &[AMD, SOCKET_1]);
    let report = root.report(no_library());
    assert_eq!((states(&report), codes(&report)), (vec![GpuState::Unknown], vec!["driver-not-ready"]));
    let root = root.with("0000:82:00.0", &[AMD, SOCKET_1, "driver>drivers/amdgpu drm/renderD128/dev="]);
    let report = root.report(no_library());
    assert_eq!((states(&report), codes(&report)), (vec![GpuState::Lost, GpuState::Ok], vec!["gpu-lost"]));
}

#[test]
fn a_gpu_that_no_longer_answers_on_the_bus_is_lost() {
    let root = Root::new().with("0000:81:00.0", &[AMD, SOCKET_1, "driver>drivers/amdgpu drm/renderD128/dev="]);
    root.write("sys/bus/pci/devices/0000:81:00.0/config", [0xff; 64]);
    assert_eq!(states(&root.report(no_library())), [GpuState::Lost]);
}

#[test]
fn a_gpu_kept_for_a_guest_is_named_and_can_be_ignored() {
    let root = Root::new().with("0000:10:00.0", &[NVIDIA, SOCKET_1, "driver>drivers/vfio-pci"]);
    for nvml in [no_library(), Ok(Listing::default())] {
        let report = root.report(nvml.clone());
        assert_eq!((states(&report), codes(&report)), (vec![GpuState::Lost], vec!["gpu-other-driver"]));
        assert!(report.findings[0].message.as_str().contains("vfio-pci"));
        let (hardware, findings) = join(&root.machine(), Some(&nvml), &[report.hardware.gpus[0].pci]);
        let report = Report { hardware, findings, ..report };
        assert_eq!((states(&report), codes(&report)), (vec![], vec!["gpu-ignored"]));
    }
}

#[test]
fn devices_in_a_wide_domain_come_from_sysfs() {
    let address = ["00"; 20].join(":");
    let card =
        &format!("vendor=0x15b3 device=0x1003 class=0x028000 infiniband/mlx4_3/fw_ver= net/ib0/address={address}");
    let root = Root::new().with("10000:01:00.0", &[NVIDIA, SOCKET_1]).with("10000:02:00.0", &[card, SOCKET_1]);
    let report = root.report(listing("00010000:01:00.0", Details::default()));
    assert_eq!((states(&report), codes(&report)), (vec![GpuState::Ok], vec![]));
    let gpu = &report.hardware.gpus[0];
    assert_eq!((&gpu.local_cpus, gpu.locality_source), (&set("4-7,12-15"), LocalitySource::Sysfs));
    assert_eq!(gpu.nearest_nic, Some("mlx4_3".into()));
    assert_eq!(report.hardware.nics[0].kind, NicKind::Infiniband);
}

#[test]
fn no_numa_node_is_never_node_0() {
    let root = Root::new().with("0000:10:00.0", &[NVIDIA, "numa_node=-1 local_cpulist=0-3,8-11"]);
    let report = root.report(listing("10:00.0", Details::default()));
    assert_eq!((&report.hardware.gpus[0].local_cpus, codes(&report)), (&set("0-15"), vec!["locality-unknown"]));
    let report = root.report(listing("10:00.0", Details { mask: set("4-7"), ..Details::default() }));
    assert_eq!((&report.hardware.gpus[0].local_cpus, codes(&report)), (&set("4-7,12-15"), vec![]));
}

#[test]
fn a_mask_that_a_cgroup_has_cut_is_widened_or_distrusted() {
    let machine = Root::new().machine();
    let of_mask = |mask, allowed| locality::of_mask(&machine, &set(mask), Some(&set(allowed)));
    assert_eq!(of_mask("4", "0,4"), Some(set("4-7,12-15")));
    assert_eq!(of_mask("0-1", "0-1"), None);
    assert_eq!(of_mask("", "0-1"), None);
}

#[test]
fn mig_devices_come_from_the_drivers_table_by_minor() {
    let root = Root::new().with("0000:10:00.0", &[NVIDIA, SOCKET_1]);
    let instance = MigInstance {
        profile: "1c.2g.10gb".into(),
        uuid: None,
        gpu_instance: 1,
        compute_instance: 1,
        memory_mib: None,
        devices: Vec::new(),
    };
    let nvml = listing("10:00.0", Details { mig: Mig::On(vec![instance]), ..Details::default() });
    assert_eq!(codes(&root.report(nvml.clone())), ["mig-devices-unknown"]);
    let table = "config 1\ngpu0/gi1/access 12\ngpu2/gi10/access 9\ngpu2/gi1/access 50\ngpu2/gi1/ci1/access 52\n";
    root.write("proc/driver/nvidia-caps/mig-minors", table);
    let devices = root.report(nvml).hardware.gpus[0].mig.as_ref().unwrap()[0].devices.iter().join(" ");
    assert_eq!(devices, "/dev/nvidia2 /dev/nvidia-caps/nvidia-cap50 /dev/nvidia-caps/nvidia-cap52");
}

#[test]
fn gpu_memory_is_not_the_hosts_but_an_expanders_is() {
    let memory_mib = |architecture: &str, cpus, subtype: Option<&str>| {
        let node = |id, cpus, mib| NumaNode { id, cpus: set(cpus), memory_mib: Some(mib) };
        let machine = Machine {
            architecture: Some(architecture.into()),
            total_memory_mib: Some(576),
            memories: vec![
                Memory { node: node(0, "0-15", 480), subtype: None },
                Memory { node: node(1, cpus, 96), subtype: subtype.map(Into::into) },
            ],
            ..Root::new().with("0009:01:00.0", &[NVIDIA]).machine()
        };
        join(&machine, None, &[]).0.memory_mib.unwrap()
    };
    assert_eq!(memory_mib("aarch64", "", None), 480);
    assert_eq!(memory_mib("aarch64", "0-15", None), 480);
    assert_eq!(memory_mib("x86_64", "0-15", Some("GPUMemory")), 480);
    assert_eq!(memory_mib("x86_64", "", None), 576);
}

#[test]
fn ports_and_slingshots_names_come_from_sysfs() {
    let card = "vendor=0x15b3 device=0x1003 class=0x020700";
    let root = Root::new()
        .with(
            "0000:01:00.0",
            &[card, "infiniband/mlx4_0/ports/1/state=1:~DOWN infiniband/mlx4_0/ports/2/state=4:~ACTIVE"],
        )
        .with("0000:02:00.0", &[card, "infiniband/mlx5_0/ports/1/state=2:~INIT"])
        .with("0000:03:00.0", &["vendor=0x17db device=0x0501 class=0x020000 cxi/cxi3/uevent= net/hsn0/operstate=up"])
        .with("0000:04:00.0", &["vendor=0x17db device=0x0501 class=0x020000 net/hsn1/operstate=down"]);
    let cards = join::wiring(&root.machine()).cards.into_iter().map(|card| (card.rdma, card.link)).collect_vec();
    let verbs = |name: &str| Some(Rdma::Verbs(name.into()));
    let cxi = Some(Rdma::Cxi("cxi3".into()));
    assert_eq!(
        cards,
        [(verbs("mlx4_0"), Link::Active(2)), (verbs("mlx5_0"), Link::Down), (cxi, Link::Unknown), (None, Link::Down)]
    );
}

#[test]
fn kfd_nodes_are_in_numerical_order_without_the_cpus() {
    let root = Root::new();
    let node = |number, text: &str| root.write(format!("sys/class/kfd/kfd/topology/nodes/{number}/properties"), text);
    node(0, "cpu_cores_count 64\nsimd_count 0\nlocation_id 0\ndrm_render_minor 0\n");
    node(10, "simd_count 4\nlocation_id 1282\ndomain 1\ndrm_render_minor 130\nunique_id 0\n");
    node(2, "simd_count 4\nsimd_count_x 0\nlocation_id 25344\ndomain 0\ndrm_render_minor 128\nunique_id 255\n");
    root.write("sys/class/kfd/kfd/topology/nodes/3/name", "unreadable");
    let kfd = Kfd::read(root.0.path());
    let nodes = kfd.nodes.iter().map(|node| (node.pci.to_string(), node.render_minor.0, node.unique_id)).collect_vec();
    assert_eq!(nodes, [("0000:63:00.0".into(), 128, Some(255)), ("0001:05:00.2".into(), 130, None)]);
    assert_eq!(kfd.hidden, 1);
}

#[test]
fn procfs_names_a_whole_gpu_that_a_cgroup_hides() {
    let root = Root::new();
    root.write("proc/driver/nvidia/gpus/0000:10:00.0/information", "GPU UUID: \t GPU-a\nDevice Minor: \t 3\n");
    let completed = |is_denied| {
        let mut gpu = Gpu {
            state: GpuState::Lost,
            uuid: None,
            minor: None,
            device: None,
            ..sample::report("n", 1, &[1]).hardware.gpus.remove(0)
        };
        procfs::complete(root.0.path(), &mut gpu, &procfs::mig_instances(root.0.path()), |_| is_denied);
        (gpu.state, gpu.minor, gpu.uuid)
    };
    assert_eq!(completed(true), (GpuState::Ok, Some(Minor(3)), Some("GPU-a".into())));
    assert_eq!(completed(false), (GpuState::Lost, None, None));
    root.write("proc/driver/nvidia/capabilities/gpu3/mig/gi1/ci0/access", "");
    assert_eq!(procfs::mig_instances(root.0.path()), ["gpu3/mig/gi1/ci0"]);
    assert_eq!(completed(true), (GpuState::Lost, None, None));
}

crate::fuzz::target!(fuzz_hwloc_xml, include_str!("../../tests/data/2-cores-2-gpus.xml"), |text| {
    super::xml::plain(text).map(|plain| plain.refusal()).is_ok()
});

/// The files of a GPU at 0000:10:00.0 and a network card at 0000:11:00.0, each with a good text.
const DEVICE_FILES: [(&str, &str); 19] = [
    ("10:00.0/vendor", "0x1002"),
    ("10:00.0/device", "0x74a1"),
    ("10:00.0/class", "0x120000"),
    ("10:00.0/numa_node", "1"),
    ("10:00.0/local_cpulist", "4-7,12-15"),
    ("10:00.0/product_name", "AMD Instinct MI300X"),
    ("10:00.0/unique_id", "5d0c"),
    ("10:00.0/mem_info_vram_total", "206158430208"),
    ("10:00.0/current_link_speed", "2.5 GT/s PCIe"),
    ("10:00.0/max_link_speed", "32.0 GT/s PCIe"),
    ("10:00.0/current_link_width", "8"),
    ("10:00.0/max_link_width", "16"),
    ("10:00.0/config", "ab"),
    ("11:00.0/vendor", "0x15b3"),
    ("11:00.0/device", "0x101b"),
    ("11:00.0/class", "0x020700"),
    ("11:00.0/net/ib0/address", "00:11:22"),
    ("11:00.0/net/ib0/operstate", "down"),
    ("11:00.0/infiniband/mlx5_0/ports/1/state", "4: ACTIVE"),
];

crate::fuzz::target!(fuzz_sysfs, DEVICE_FILES.map(|(_, text)| text).join("\n"), |text| {
    let root = Root::new().with("0000:10:00.0", &["drm/renderD128/dev= driver>drivers/amdgpu"]);
    for ((file, _), contents) in DEVICE_FILES.iter().zip(text.lines()) {
        root.write(format!("sys/bus/pci/devices/0000:{file}"), contents);
    }
    let machine = root.machine();
    let (hardware, findings) = join(&machine, Some(&no_library()), &[]);
    !hardware.gpus.is_empty() & Report { hardware, findings, ..sample::report("n", 1, &[0]) }.check().is_ok()
});

const DRIVER_FILES: &str = "simd_count 4\nlocation_id 1282\ndomain 1\ndrm_render_minor 130\nunique_id 255\n\n\
    GPU UUID: \t GPU-a\nDevice Minor: \t 3\n\ngpu3/gi1/access 12\ngpu3/gi1/ci0/access 13";

crate::fuzz::target!(fuzz_kfd_and_procfs, DRIVER_FILES, |text| {
    let ([properties, information, minors], root) = (crate::fuzz::parts(text), Root::new());
    let mut gpu = Gpu { state: GpuState::Lost, minor: None, ..sample::report("n", 1, &[1]).hardware.gpus.remove(0) };
    root.write("sys/class/kfd/kfd/topology/nodes/1/properties", properties);
    root.write(format!("proc/driver/nvidia/gpus/{}/information", gpu.pci), information);
    procfs::complete(root.0.path(), &mut gpu, &[], |_| true);
    let instance = MigInstance {
        profile: "1g.5gb".into(),
        uuid: None,
        gpu_instance: 1,
        compute_instance: 0,
        memory_mib: None,
        devices: Vec::new(),
    };
    let devices = gpu.minor.and_then(|minor| super::mig::Capabilities::Table(minors.into()).devices(minor, &instance));
    for list in ["io_links", "mem_banks"] {
        root.write(format!("sys/class/kfd/kfd/topology/nodes/1/{list}/0/properties"), properties);
    }
    devices.is_some() & (root.machine().devices.len() == 1)
});
