//! Which nodes are close, as Slurm is told it: switches or blocks, in topology.conf or topology.yaml. Pure.
//!
//! - The site's files: `network` and `yaml` read them, `lint` finds what stops slurmctld, and `compare` what is untrue.
//! - Our file: `placer` decides what it holds, and `layout` writes that.
//! - `plan` puts these together for the collector, with the controller's word.

mod compare;
mod layout;
mod lint;
mod network;
mod placer;
mod plan;
mod yaml;

pub use compare::{Cables, NodeFinding};
pub use layout::{topology_conf, topology_yaml};
pub use network::{Kind, Networks};
