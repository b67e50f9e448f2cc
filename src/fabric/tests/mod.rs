//! Made-up fabrics, from the text of their dumps to the tree.

#[allow(dead_code, reason = "the tests of the real binary use the rest")]
#[path = "../../../tests/common/dumps.rs"]
pub mod dumps;
mod following;
mod reading;
mod shapes;

use anyhow::Result;
use itertools::Itertools;

use super::{Cabling, Dump, Reporter, SwitchName, Tree, Trust};
use crate::hardware::Hostlist;
use dumps::Fabric;

fn read(text: &str) -> Result<Dump> {
    let mut dump = Dump::default();
    dump.add(text.as_bytes()).map(|()| dump)
}

/// Both forms must tell the same.
fn cabling_after(fabric: &Fabric, reporters: &[Reporter], earlier: &Cabling) -> Cabling {
    let [one, two] =
        [fabric.dump(), fabric.port_list()].map(|it| Cabling::of(&read(&it).unwrap(), reporters, earlier, Trust::Wary));
    assert_eq!(one, two);
    one
}

pub fn cabling(fabric: &Fabric) -> Cabling {
    cabling_after(fabric, &[], &Cabling::default())
}

/// The tree without its names: `((a[1-2] b1) c1) d1`.
fn shape(tree: &Tree) -> String {
    fn of(tree: &Tree, switches: impl Iterator<Item = SwitchName>) -> String {
        let one = |switch| match tree.children().remove(&switch) {
            Some(children) => format!("({})", of(tree, children.into_iter())),
            None => Hostlist::fold(&tree.leaves[&switch]),
        };
        switches.map(one).sorted().join(" ")
    }
    of(tree, tree.leaves.keys().filter_map(|&leaf| tree.path(leaf).last()).unique())
}

fn findings(cabling: &Cabling) -> String {
    cabling.findings.iter().map(|it| format!("{} {:?}", it.host, it.code)).join(", ")
}

/// Three groups of four hosts with four rails, on two levels.
fn railed() -> Fabric {
    Fabric::rail_optimised([3, 4, 4], 3, 2)
}

const RAILED: &str = "(gpu[00000-00003] gpu[00004-00007] gpu[00008-00011])";
