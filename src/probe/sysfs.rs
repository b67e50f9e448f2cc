//! Adds what the kernel knows and hwloc does not: drivers, device files, links, and the devices that hwloc drops.

use std::{
    cell::LazyCell,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    str::FromStr,
};

use super::{
    machine::{Device, KernelView, Labels, Machine, PciId, is_infiniband, render_minor},
    mig::Capabilities,
    pcie::{self, Slots},
    ports,
    ras::Ras,
    rocm,
};
use crate::hardware::{Link, PciAddress, Text};

/// `root` is `/`, or a saved tree.
pub fn add(machine: &mut Machine, root: &Path) {
    let bus = root.join("sys/bus/pci/devices");
    let slots = LazyCell::new(|| Slots::read(root));
    for name in entries(&bus) {
        let folder = bus.join(&name);
        let Ok(pci) = name.parse::<PciAddress>() else { continue };
        let known = machine.devices.iter().position(|device| device.pci == pci);
        let Some(id) = known.map(|at| machine.devices[at].id).or_else(|| pci_id(&folder)) else { continue };
        if id.is_display_or_accelerator() || id.is_network() {
            let at = known.unwrap_or_else(|| {
                machine.devices.push(Device::new(pci, id));
                machine.devices.len() - 1
            });
            complete(&mut machine.devices[at], &folder, |path| slots.name(path));
        }
    }
    machine.ports = Some(ports::read(machine, root));
    rocm::add(machine, root);
    let table = fs::read_to_string(root.join("proc/driver/nvidia-caps/mig-minors"));
    machine.capabilities = Capabilities::Table(table.unwrap_or_default());
}

/// In order. A folder that is missing is empty.
pub fn entries(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

pub fn text(folder: &Path, file: &str) -> Option<Text> {
    Some(Text::from(fs::read_to_string(folder.join(file)).ok()?)).filter(|text| !text.as_str().is_empty())
}

/// The first word of a file.
pub fn value<T: FromStr>(folder: &Path, file: &str) -> Option<T> {
    fs::read_to_string(folder.join(file)).ok()?.split_whitespace().next()?.parse().ok()
}

fn pci_id(folder: &Path) -> Option<PciId> {
    let hex = |file| u32::from_str_radix(value::<String>(folder, file)?.strip_prefix("0x")?, 16).ok();
    Some(PciId { class: (hex("class")? >> 8) as u16, vendor: hex("vendor")? as u16, device: hex("device")? as u16 })
}

fn complete(device: &mut Device, folder: &Path, slot: impl Fn(&[PathBuf]) -> Option<Text>) {
    let interfaces = entries(&folder.join("net"));
    let mut addresses = interfaces.iter().filter_map(|name| text(folder, &format!("net/{name}/address")));
    device.has_infiniband_address = addresses.any(|address| is_infiniband(&address));
    device.interface_name = interfaces.into_iter().next().map(Text::from);
    device.rdma_name = entries(&folder.join("infiniband")).into_iter().next().map(Text::from);
    device.cxi_name = entries(&folder.join("cxi")).into_iter().next().map(Text::from);
    device.network_link = network_link(device, folder);
    device.render_minor = entries(&folder.join("drm")).iter().filter_map(|name| render_minor(name)).min();
    // These three are amdgpu's.
    device.model = text(folder, "product_name");
    device.uuid = text(folder, "unique_id");
    device.memory_mib = value::<u64>(folder, "mem_info_vram_total").map(|bytes| bytes >> 20);

    let driver = fs::read_link(folder.join("driver")).ok();
    let has_node = value::<i32>(folder, "numa_node").is_some_and(|node| node >= 0);
    let mut vendor = [0; 2];
    let config = File::open(folder.join("config")).and_then(|mut file| file.read_exact(&mut vendor));
    let is_gpu = device.id.is_display_or_accelerator();
    let path = if is_gpu { pcie::path_to_root(folder) } else { vec![folder.into()] };
    // All but the slot are amdgpu's.
    let labels = is_gpu.then(|| Labels {
        serial: text(folder, "serial_number"),
        part_number: text(folder, "product_number"),
        vbios: text(folder, "vbios_version"),
        slot: slot(&path),
        module: value(folder, "xgmi_physical_id"),
    });
    device.kernel = Some(KernelView {
        driver: driver.and_then(|path| Some(path.file_name()?.to_str()?.into())),
        driver_version: text(folder, "driver/module/version"),
        cpus: value(folder, "local_cpulist").filter(|_| has_node).unwrap_or_default(),
        pcie: pcie::link(&path),
        labels: labels.unwrap_or_default(),
        ras: if is_gpu { Ras::read(folder) } else { Ras::default() },
        is_virtual_function: folder.join("physfn").is_symlink(),
        is_off_the_bus: config.is_ok() && vendor == [0xff; 2],
    });
}

fn network_link(device: &Device, folder: &Path) -> Link {
    let Some(name) = &device.rdma_name else {
        let state = device.interface_name.as_ref().and_then(|name| text(folder, &format!("net/{name}/operstate")));
        return if state == Some("down".into()) { Link::Down } else { Link::Unknown };
    };
    let folder = folder.join(format!("infiniband/{name}/ports"));
    let port = |name: &String| name.parse().ok().zip(ports::state_number(&folder.join(name)));
    Link::of_ports(entries(&folder).iter().filter_map(port))
}
