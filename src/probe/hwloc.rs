//! Turns hwloc's tree, of this machine or of a file, into plain data. It runs in a child process.

use std::{
    collections::HashMap,
    env,
    ffi::{CStr, OsString},
    ops::Deref,
    path::Path,
};

use anyhow::{Context, Result};
use hwlocality::{
    Topology,
    cpu::{cpuset::CpuSet as Bitmap, kind::CpuKind},
    object::{
        TopologyObject as Object,
        attributes::ObjectAttributes,
        types::{OSDeviceType, ObjectType},
    },
    topology::builder::{BuildFlags, TopologyBuilder, TypeFilter},
};
use itertools::Itertools;
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use super::{
    machine::{Device, Machine, Memory, PciId, is_infiniband, render_minor},
    xml,
};
use crate::hardware::{Core, CoreKind, CpuSet, Link, NumaNode, PciAddress, Text};

/// The first number that a [`CpuSet`] cannot hold. A bitmap of hwloc's can be endless.
const CPU_LIMIT: usize = 16_384;
/// Cores of one kind differ by a few percent in top speed; efficiency cores are about a quarter slower.
const EFFICIENCY_CORE_PERCENT: u64 = 85;

/// The plugins would start OpenCL, GL and NVML, and add no device. The x86 component visits each core, those of jobs
/// too, and what it learns depends on our cgroup.
pub const ENVIRONMENT: [(&str, &str); 2] = [("HWLOC_PLUGINS_PATH", ""), ("HWLOC_COMPONENTS", "-x86")];

/// The variables in our environment that would steer hwloc.
pub fn variables() -> impl Iterator<Item = OsString> {
    env::vars_os().map(|(name, _)| name).filter(|name| name.as_encoded_bytes().starts_with(b"HWLOC_"))
}

pub fn this_machine() -> Result<Machine> {
    // For root, hwloc reads four times as much of each device's configuration space, which is most of its time.
    if let Ok(mut sets) = capabilities(None) {
        sets.effective.remove(CapabilitySet::SYS_ADMIN);
        let _ = set_capabilities(None, sets);
    }
    // sysfs names our few devices, and hwloc would visit every disk.
    let topology = builder()?.with_type_filter(ObjectType::OSDevice, TypeFilter::KeepNone)?.build();
    Ok(describe(&topology.context("hwloc failed; check that /sys and /proc are mounted")?))
}

#[expect(unsafe_code, reason = "hwloc takes another root only from the environment")]
pub fn from_tree(root: &Path) -> Result<Machine> {
    // SAFETY: the child process has one thread, so nothing reads the environment meanwhile.
    unsafe { env::set_var("HWLOC_FSROOT", root) };
    let topology = builder()?.with_type_filter(ObjectType::OSDevice, TypeFilter::KeepNone)?.build();
    Ok(describe(&topology.context("hwloc cannot read its CPUs; give them with --topology")?))
}

pub fn from_xml(text: &str) -> Result<Machine> {
    let plain = xml::plain(text)?;
    let invalid = || plain.refusal();
    let topology = builder()?.from_xml(&plain.text).ok().and_then(|builder| builder.build().ok());
    let mut machine = describe(&topology.with_context(invalid)?);
    for device in &mut machine.devices {
        device.pci.domain = *plain.domains.get(device.pci.domain as usize).with_context(invalid)?;
    }
    Ok(machine)
}

fn builder() -> Result<TopologyBuilder> {
    Ok(Topology::builder().with_flags(BuildFlags::INCLUDE_DISALLOWED)?.with_io_type_filter(TypeFilter::KeepAll)?)
}

fn describe(topology: &Topology) -> Machine {
    let root = topology.root_object();
    let online = cpus(root.cpuset());
    let present = cpus(root.complete_cpuset().filter(|set| set.weight().is_some()));
    let memories = topology.objects_with_type(ObjectType::NUMANode).filter_map(memory).collect_vec();
    let mut packages_and_root = topology.objects_with_type(ObjectType::Package).chain([root]);
    Machine {
        host_name: root.info("HostName").map(|name| name.to_string_lossy().into_owned()),
        architecture: info(root, "Architecture"),
        cpu_model: packages_and_root.find_map(|object| info(object, "CPUModel")),
        offline_cpus: present.iter().filter(|&cpu| !online.intersects(&CpuSet::from_iter([cpu]))).collect(),
        cores: cores(topology, &memories),
        memories,
        devices: topology.objects_with_type(ObjectType::PCIDevice).filter_map(device).collect(),
        ..Machine::default()
    }
}

fn cpus(bitmap: Option<impl Deref<Target = Bitmap>>) -> CpuSet {
    let numbers = bitmap.iter().flat_map(|bitmap| bitmap.iter_set()).map(usize::from);
    numbers.take_while(|&cpu| cpu < CPU_LIMIT).map(|cpu| cpu as u32).collect()
}

fn text(value: &CStr) -> Option<Text> {
    Some(Text::from(&*value.to_string_lossy())).filter(|text| !text.as_str().is_empty())
}

fn info(object: &Object, key: &str) -> Option<Text> {
    text(object.info(key)?)
}

fn memory(object: &Object) -> Option<Memory> {
    let Some(ObjectAttributes::NUMANode(attributes)) = object.attributes() else { return None };
    let node = NumaNode {
        id: object.os_index()?.try_into().ok()?,
        cpus: cpus(object.cpuset()),
        memory_mib: attributes.local_memory().map(|bytes| bytes.get() >> 20),
    };
    // Format 1 has no subtypes.
    Some(Memory { node, subtype: object.subtype().and_then(text).or_else(|| info(object, "Type")) })
}

/// Numbers objects from 0 in the order in which they are met.
#[derive(Default)]
struct Numbering(HashMap<Option<u64>, u32>);

impl Numbering {
    fn of(&mut self, object: Option<&Object>) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(object.map(Object::global_persistent_index)).or_insert(next)
    }
}

fn cores(topology: &Topology, memories: &[Memory]) -> Vec<Core> {
    let efficient = efficiency_cpus(topology);
    let (mut packages, mut caches, mut boards) = <(Numbering, Numbering, Numbering)>::default();
    let all_boards = topology.objects_with_type(ObjectType::Package).map(board);
    let has_boards = !all_boards.map(Object::global_persistent_index).all_unique();
    // Some virtual machines have neither cores nor packages.
    let threads = topology.objects_with_type(ObjectType::PU);
    let cores = threads.map(|thread| thread.first_ancestor_with_type(ObjectType::Core).unwrap_or(thread));
    let describe = |core: &Object| {
        let cpus = cpus(core.cpuset());
        let package = core.first_ancestor_with_type(ObjectType::Package);
        let nodes = memories.iter().map(|memory| &memory.node).filter(|node| cpus.is_subset(&node.cpus));
        let kind = if cpus.intersects(&efficient) { CoreKind::Efficiency } else { CoreKind::Performance };
        Core {
            package: packages.of(package),
            numa: nodes.min_by_key(|node| (node.cpus.len(), node.id)).map(|node| node.id),
            l3: core.first_ancestor_with_type(ObjectType::L3Cache).map(|cache| caches.of(Some(cache))),
            kind: (!efficient.is_empty()).then_some(kind),
            board: has_boards.then(|| boards.of(package.map(board))),
            cpus,
        }
    };
    cores.dedup_by(|a, b| std::ptr::eq(*a, *b)).map(describe).collect()
}

/// A package outside any group is a board by itself.
fn board(package: &Object) -> &Object {
    package.first_ancestor_with_type(ObjectType::Group).unwrap_or(package)
}

/// hwloc makes a kind of each top frequency, and those differ between like cores, so its kinds are not taken as is.
fn efficiency_cpus(topology: &Topology) -> CpuSet {
    let kinds = topology.cpu_kinds().into_iter().flatten().collect_vec();
    let value = |kind: &CpuKind, key: &str| {
        text(kind.infos.iter().find(|info| info.name().to_bytes() == key.as_bytes())?.value())
    };
    let number = |kind: &CpuKind, key| value(kind, key)?.as_str().parse::<u32>().ok().map(u64::from);
    let is_slow = |kind: &CpuKind, key| {
        let best = kinds.iter().filter_map(|kind| number(kind, key)).max();
        number(kind, key).zip(best).is_some_and(|(own, best)| own * 100 < best * EFFICIENCY_CORE_PERCENT)
    };
    let is_efficient = |kind: &&CpuKind| match value(kind, "CoreType") {
        Some(name) => name.as_str() != "IntelCore",
        None => is_slow(kind, "LinuxCapacity") || is_slow(kind, "FrequencyMaxMHz"),
    };
    let efficient = kinds.iter().filter(is_efficient).map(|kind| cpus(Some(&kind.cpuset))).collect_vec();
    if efficient.len() == kinds.len() { CpuSet::default() } else { CpuSet::union_of(&efficient) }
}

fn device(object: &Object) -> Option<Device> {
    let Some(ObjectAttributes::PCIDevice(at)) = object.attributes() else { return None };
    let pci =
        PciAddress { domain: at.domain().into(), bus: at.bus_id(), device: at.bus_device(), function: at.function() };
    let id = PciId { class: at.class_id(), vendor: at.vendor_id(), device: at.device_id() };
    let bridges = object.ancestors().filter(|above| above.object_type() == ObjectType::Bridge);
    let of_type = |wanted| {
        object.io_children().filter(move |child| {
            matches!(child.attributes(), Some(ObjectAttributes::OSDevice(os)) if os.device_type() == wanted)
        })
    };
    let names = |wanted| of_type(wanted).filter_map(|child| text(child.name()?));
    let infos = |key| object.io_children().filter_map(move |child| info(child, key));
    // A partitioned GPU has one OS device for each part, and none of them speaks for the whole.
    let only = |key| infos(key).exactly_one().ok();
    let ports = [(1, "Port1State"), (2, "Port2State")].into_iter();
    let ports = ports.filter_map(|(port, key)| Some((port, infos(key).next()?.as_str().parse().ok()?)));
    let kib = ["RSMIVRAMSize", "CUDAGlobalMemorySize", "LevelZeroHBMSize", "OpenCLGlobalMemorySize"].into_iter();
    Some(Device {
        model: infos("GPUModel")
            .next()
            .or_else(|| infos("LevelZeroModel").next())
            .or_else(|| info(object, "PCIDevice")),
        // A device can hang off a NUMA node that has no CPUs.
        hwloc_cpus: object
            .ancestors()
            .map(|above| cpus(above.cpuset()))
            .find(|set| !set.is_empty())
            .unwrap_or_default(),
        bridges: bridges.map(Object::global_persistent_index).collect_vec().into_iter().rev().collect(),
        link_gigabytes_per_second: Some(at.link_speed()).filter(|speed| speed.is_finite()).unwrap_or_default(),
        uuid: ["NVIDIAUUID", "AMDUUID", "LevelZeroUUID"].into_iter().find_map(only),
        memory_mib: kib
            .filter_map(only)
            .find_map(|kib| kib.as_str().trim_end_matches("KiB").parse::<u64>().ok())
            .map(|kib| kib >> 10),
        computes: of_type(OSDeviceType::CoProcessor).next().is_some() || infos("AMDUUID").next().is_some(),
        render_minor: names(OSDeviceType::GPU).filter_map(|name| render_minor(name.as_str())).min(),
        rdma_name: names(OSDeviceType::OpenFabrics).min(),
        interface_name: names(OSDeviceType::Network).min(),
        network_link: Link::of_ports(ports),
        has_infiniband_address: infos("Address").any(|address| is_infiniband(&address)),
        ..Device::new(pci, id)
    })
}
