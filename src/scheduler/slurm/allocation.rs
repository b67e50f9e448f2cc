//! Reads what each job was given from `scontrol --details show job`. Pure.
//!
//! Job names and comments are printed as they are, so a user can forge any line of that. But no user knows the random
//! `mark` with which we have each time begin, and no free text stands between a job's `SubmitTime` and its resources.

use std::collections::HashMap;

use itertools::Itertools;

use super::pairs::{gpu_count, gpus_in, hosts, items, resources_in};
use crate::hardware::CpuSet;

#[derive(Debug)]
pub struct Allocation {
    /// `JOB_GRES`, which stays when the job ends.
    total: String,
    /// Each node's `GRES`, which is empty once the job has ended.
    pub nodes: HashMap<String, String>,
}

/// By job id, of the jobs whose id is beyond doubt.
pub fn of_all(listing: &str, mark: &str) -> HashMap<u64, Allocation> {
    let entry = |(before, after): (&str, &str)| {
        // A second one is forged, by this job's name or by the comment of the job before.
        let id = before.lines().filter_map(|line| line.strip_prefix("JobId=")).exactly_one().ok()?;
        Some((id.split(' ').next()?.parse().ok()?, Allocation::parse(after)?))
    };
    listing.split(&format!("SubmitTime={mark}")).tuple_windows().filter_map(entry).collect()
}

/// Of the one job that was asked for.
pub fn of_one(listing: &str, mark: &str) -> Option<Allocation> {
    Allocation::parse(listing.split(&format!("SubmitTime={mark}")).skip(1).exactly_one().ok()?)
}

impl Allocation {
    /// From what follows a job's `SubmitTime`.
    fn parse(text: &str) -> Option<Self> {
        let mut lines = text.lines().map(str::trim).take_while(|line| !line.starts_with("MinCPUsNode="));
        let total = lines.find_map(|line| line.strip_prefix("JOB_GRES="))?.to_owned();
        let mut nodes = HashMap::new();
        for line in lines.map_while(|line| line.strip_prefix("Nodes=")) {
            let ((list, _), (_, gres)) = line.split_once(' ').zip(line.split_once(" GRES="))?;
            nodes.extend(hosts(list).ok()?.into_iter().map(|name| (name, gres.to_owned())));
        }
        Some(Self { total, nodes })
    }

    /// The number of GPUs on all its nodes. `None` with parts of GPUs, whose indexes count something else.
    pub fn gpu_count(&self) -> Option<usize> {
        let is_shared = ["shard", "mps"].iter().any(|name| !resources_in(&self.total, name).is_empty());
        (!is_shared).then(|| gpu_count(Some(&self.total)))
    }

    /// The positions of its GPUs in this node's list, for as long as Slurm has them.
    pub fn indexes(&self, node: &str) -> Option<Vec<usize>> {
        let gres = self.nodes.get(node).filter(|gres| !gres.is_empty())?;
        let mut indexes = Vec::new();
        for item in items(gres).filter(|item| !gpus_in(item).is_empty()) {
            let listed: CpuSet = item.split_once("(IDX:")?.1.strip_suffix(')')?.parse().ok()?;
            indexes.extend(listed.iter().map(|index| index as usize));
        }
        (indexes.len() == gpu_count(Some(gres))).then_some(indexes)
    }
}
