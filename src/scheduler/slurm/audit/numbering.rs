//! Which GPU each of Slurm's indexes on a node stands for.

use itertools::Itertools;

use super::{judge::Judge, lines::Lines, probed::Probed};
use crate::{
    hardware::{PciAddress, Vendor},
    scheduler::{
        DesiredNode,
        slurm::{definition::Dialect, finding::Verdict, pairs::Pairs, site::Site},
    },
};

/// For a node with this `line` in slurm.conf and these in gres.conf. `None` at any doubt.
pub fn gpu_list(
    node: &DesiredNode,
    line: &Pairs,
    gres: &[Pairs],
    site: &Site,
    dialect: Dialect,
) -> Option<Vec<PciAddress>> {
    let lines = Lines::of(site, line, &gres.iter().collect_vec());
    let probed = Probed::of(node, false, line, dialect).ok()?;
    let mut judge = Judge::new(site, dialect.version, &lines, Some(&probed));
    let records = judge.read_records()?;
    let entries = judge.list_gpus(&records);
    let is_sure = site.gres.is_whole()
        && !judge.findings.iter().any(|it| it.is_wrong() || it.verdict == Verdict::Unchecked)
        // The order of the other vendors' libraries has changed between their releases.
        && judge.detector().is_none_or(|detector| detector.vendor() == Some(Vendor::Nvidia));
    let devices = entries.iter().map(|entry| Some(&probed.devices[entry.device()?]).filter(|device| !device.assumed));
    devices.map(|device| Some(device?.gpu.pci)).collect::<Option<_>>().filter(|_| is_sure)
}
