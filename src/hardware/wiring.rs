//! How GPUs and network cards are connected, which dealing the cards needs and a report does not say.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Nic, NicKind, PciAddress, Text};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wiring {
    /// In PCI order.
    pub cards: Vec<Card>,
    /// For each GPU and card, the bridges above it, from the host bridge down.
    pub bridges: BTreeMap<PciAddress, Vec<u64>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub nic: Nic,
    /// Of its PCIe link; 0 if unknown.
    pub gigabytes_per_second: f32,
    pub link: Link,
    /// `None` if it offers only sockets.
    pub rdma: Option<Rdma>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Link {
    #[default]
    Unknown,
    Down,
    /// With the number of the first port that is.
    Active(u8),
}

/// A card as communication libraries name it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rdma {
    /// `mlx5_0`
    Verbs(Text),
    /// Amazon's, which libfabric drives with a provider of its own.
    Efa(Text),
    /// Slingshot's `cxi0`.
    Cxi(Text),
}

impl Wiring {
    pub fn bridges_above(&self, device: PciAddress) -> &[u64] {
        self.bridges.get(&device).map_or(&[], Vec::as_slice)
    }
}

impl Card {
    /// Anything but Ethernet that offers only sockets.
    pub fn is_fabric(&self) -> bool {
        self.rdma.is_some() || self.nic.kind != NicKind::Ethernet
    }
}

impl Link {
    /// From the numbers of a card's ports, each with its state in InfiniBand's numbering.
    pub fn of_ports(ports: impl IntoIterator<Item = (u8, u8)>) -> Self {
        const ACTIVE: u8 = 4;
        match ports.into_iter().map(|(port, state)| (state != ACTIVE, port)).min() {
            None => Self::Unknown,
            Some((true, _)) => Self::Down,
            Some((false, port)) => Self::Active(port),
        }
    }
}
