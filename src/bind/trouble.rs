//! Says why a binding is not as good as it could be.

use itertools::Itertools;

use super::{Placement, Variables};
use crate::hardware::{CpuSet, counted};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// Every rank of the node finds it, so one says it.
    Common(String),
    /// Other ranks may not, so the first that does says it.
    Own(String),
}

impl std::fmt::Display for Trouble {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Common(text) | Self::Own(text)) = self;
        f.write_str(text)
    }
}

pub fn crowded(cpus: &CpuSet, ranks: usize) -> Option<String> {
    let advice = "Ask for more CPUs, or start fewer ranks";
    (cpus.len() < ranks).then(|| format!("{ranks} ranks share {}. {advice}.", counted(cpus.len(), "CPU")))
}

/// Of a whole map, which was dealt from `cpus`.
pub fn shortcomings(cpus: &CpuSet, placements: &[Placement], variables: &Variables) -> Vec<String> {
    let mut found = Vec::from_iter(crowded(cpus, placements.len()));
    let far: CpuSet = placements.iter().positions(Placement::is_far).map(|rank| rank as u32).collect();
    if !far.is_empty() {
        let who = if far.len() == 1 { format!("rank {far} runs") } else { format!("ranks {far} run") };
        found.push(format!(
            "{who} far from the GPU, since too few of the job's CPUs ({cpus}) are beside it. Start fewer \
             ranks, or ask for more of the node."
        ));
    }
    let fewest = placements.iter().map(|placement| placement.cpus.len()).min().unwrap_or(0);
    let is_all_used = *cpus == CpuSet::union_of(placements.iter().map(|placement| &placement.cpus));
    if let Some(threads) = variables.parsed::<usize>("OMP_NUM_THREADS").filter(|&it| it > fewest && !is_all_used) {
        let fewest = counted(fewest, "CPU");
        found.push(format!(
            "OMP_NUM_THREADS is {threads}, but a rank has only {fewest} beside its GPU. Unset it, or give \
             --spread-far-cores."
        ));
    }
    found
}
