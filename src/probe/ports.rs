//! InfiniBand's ports, from sysfs.

use std::{
    fs,
    net::Ipv6Addr,
    path::{Path, PathBuf},
};

use itertools::Itertools;

use super::{
    machine::Machine,
    sysfs::{entries, text, value},
};
use crate::{
    hardware::{Finding, Guid, PciAddress, Port, PortState},
    health::Check,
};

/// Each with its folder. Ethernet ports, virtual functions and subfunctions are left out: they come and go by design.
pub fn folders(machine: &Machine, root: &Path) -> Vec<(Port, PathBuf)> {
    let on_bus = machine.devices.iter().filter_map(|device| {
        let name = device.rdma_name.as_ref()?.to_string();
        let folder = root.join(format!("sys/bus/pci/devices/{}/infiniband/{name}", device.pci));
        folder.join("ports").is_dir().then_some((name, folder, Some(device.pci)))
    });
    // A saved tree may have only the class.
    let class = root.join("sys/class/infiniband");
    let in_class = entries(&class).into_iter().filter_map(|name| {
        let folder = class.join(&name);
        let pci = match fs::read_link(folder.join("device")) {
            // A subfunction's device is not on the PCI bus.
            Ok(device) => Some(device.file_name()?.to_str()?.parse::<PciAddress>().ok()?),
            Err(_) => None,
        };
        Some((name, folder, pci))
    });
    let is_virtual = |pci: &PciAddress| root.join(format!("sys/bus/pci/devices/{pci}/physfn")).is_symlink();
    let cards = on_bus.chain(in_class).unique_by(|(name, ..)| name.clone()).sorted();
    let mut ports = Vec::new();
    for (card, folder, pci) in cards.filter(|(.., pci)| !pci.as_ref().is_some_and(is_virtual)) {
        for number in entries(&folder.join("ports")).iter().filter_map(|number| number.parse().ok()) {
            let folder = folder.join(format!("ports/{number}"));
            if text(&folder, "link_layer").is_none_or(|layer| layer.as_str() == "InfiniBand") {
                let (card, state) = (card.as_str().into(), PortState::Unknown);
                ports.push((Port { card, number, pci, state, rate_gbps: None, guid: None }, folder));
            }
        }
    }
    ports
}

/// The number of a port's state, which reads `4: ACTIVE`.
pub fn state_number(port: &Path) -> Option<u8> {
    text(port, "state")?.as_str().split(':').next()?.parse().ok()
}

/// The low half of the first GID. The kernel has that whatever the port's state, and gives zeros for an empty entry.
fn guid(port: &Path) -> Option<Guid> {
    Some(Guid(value::<Ipv6Addr>(port, "gids/0")?.to_bits() as u64)).filter(|guid| guid.0 != 0)
}

pub fn read(machine: &Machine, root: &Path) -> Vec<Port> {
    let read = |(port, folder): (Port, PathBuf)| {
        let state = match state_number(&folder) {
            Some(4 | 5) => PortState::Active,
            Some(2 | 3) => PortState::Initializing,
            Some(0 | 1) => PortState::Down,
            _ => PortState::Unknown,
        };
        // A rate reads `400 Gb/sec (4X NDR)`.
        let rate = (state == PortState::Active).then(|| value::<f32>(&folder, "rate")).flatten();
        Port { state, rate_gbps: rate.map(|rate| rate as u32), guid: guid(&folder), ..port }
    };
    folders(machine, root).into_iter().take(Port::LIMIT).map(read).collect()
}

pub fn unanswered(ports: &[Port]) -> Option<Finding> {
    let port = ports.iter().find(|port| port.state == PortState::Unknown)?.name();
    let message = format!("InfiniBand port {port} gives no state, so a fault could be missed. Read the kernel's log.");
    Some(Finding { hides: vec![Check::PORT_DOWN.into()], ..Check::finding(Check::QUERY_FAILED, message) })
}
