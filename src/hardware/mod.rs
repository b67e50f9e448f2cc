//! The report and the types it is made of. Everything here is checked when it is parsed, and does no I/O.

mod check;
mod cpuset;
mod domain;
mod finding;
mod gpu;
mod guid;
mod hostlist;
mod machine;
mod name;
mod part;
mod pci;
mod port;
mod report;
#[cfg(test)]
pub mod sample;
mod text;
mod wiring;

pub use cpuset::CpuSet;
pub use domain::NvlinkDomain;
pub use finding::{Cure, Finding, Severity};
pub use gpu::{Defect, DevicePath, Gpu, GpuState, LocalitySource, MigInstance, Minor, NvLink, PcieLink, Vendor};
pub use guid::Guid;
pub use hostlist::Hostlist;
pub use machine::{Machine, ModelKey, NodeIdentity};
pub use name::{NameMatch, NodeName};
pub use part::{Part, Partition, RocmIndex};
pub use pci::PciAddress;
pub use port::{Port, PortState};
pub use report::{Core, CoreIndex, CoreKind, Hardware, Nic, NicKind, NumaNode, Report, SCHEMA};
pub use text::{Text, counted, size};
pub use wiring::{Card, Link, Rdma, Wiring};

/// Makes serde write a type with `Display` and read it with `FromStr`, so that no input skips the type's checks.
macro_rules! serde_as_string {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(from)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_string;
