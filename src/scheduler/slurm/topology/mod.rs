//! Which nodes are close, as Slurm is told it: switches or blocks, in topology.conf or topology.yaml.

mod layout;

pub use layout::{topology_conf, topology_yaml};
