//! Which nodes are close, from the cables of an InfiniBand fabric. Nothing here sends on the fabric or opens a file.
#![allow(dead_code, unused_imports)]

mod compare;
mod tree;

pub use compare::{Misplaced, misplaced};
pub use tree::{SwitchName, Tree};

/// The tree of these dumps, whose adapters are matched by description.
pub fn tree_of(_dumps: &[std::path::PathBuf]) -> anyhow::Result<Tree> {
    anyhow::bail!("not yet")
}
