//! `hwmuster topology`, on its own and with a collector.

mod collector;
#[path = "../common/mod.rs"]
mod common;
mod offline;

use common::dumps::Fabric;

fn two_leaves() -> Fabric {
    Fabric::of(&[("left", "n1 n2"), ("right", "n3 n4")])
}

/// The hostlist of each `Nodes=`.
fn leaves(conf: &str) -> Vec<&str> {
    let mut lists: Vec<_> = conf.split_whitespace().filter_map(|word| word.strip_prefix("Nodes=")).collect();
    lists.sort_unstable();
    lists
}
