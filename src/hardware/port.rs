//! An InfiniBand port.

use serde::{Deserialize, Serialize};

use super::{Guid, PciAddress, Text};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Port {
    /// `mlx5_0`
    pub card: Text,
    pub number: u8,
    pub pci: Option<PciAddress>,
    pub state: PortState,
    /// Only an active port has one.
    pub rate_gbps: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guid: Option<Guid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PortState {
    Active,
    /// It has a link, and waits for the subnet manager.
    Initializing,
    Down,
    #[serde(other)]
    Unknown,
}

impl Port {
    pub const LIMIT: usize = 256;

    /// `mlx5_0/1`
    pub fn name(&self) -> String {
        format!("{}/{}", self.card, self.number)
    }

    /// By address where both have one, since an upgrade or a lost card renames the cards.
    pub fn is(&self, other: &Self) -> bool {
        self.number == other.number && self.pci.zip(other.pci).map_or(self.card == other.card, |(a, b)| a == b)
    }
}
