//! Which CPUs a job has on this node. A rank's own mask may be only the part that its launcher gave it.

use super::Variables;
use crate::hardware::{CpuSet, Hardware};

/// What the kernel says of a rank's CPUs.
#[derive(Clone, Debug, Default)]
pub struct Masks {
    pub own: CpuSet,
    /// The mask of the process that started the ranks, if that is known.
    pub launcher: Option<CpuSet>,
    /// What the rank's cpuset allows, which is `online` if it is in none.
    pub cpuset: CpuSet,
    pub cpuset_path: String,
    pub online: CpuSet,
}

impl Masks {
    /// Of a process that has a whole machine.
    pub fn unconfined(cpus: CpuSet) -> Self {
        Self { own: cpus.clone(), cpuset: cpus.clone(), online: cpus, ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Allocation {
    /// Every rank finds these same CPUs.
    Common(CpuSet),
    /// The launcher has bound this rank, and nothing tells what else the job has.
    Unknown,
}

impl Allocation {
    pub fn of(variables: &Variables, masks: &Masks, hardware: &Hardware) -> Self {
        match told(variables, masks, hardware) {
            Some(cpus) => Self::Common(cpus),
            None if masks.launcher.as_ref().is_some_and(|mask| *mask != masks.own) => Self::Unknown,
            None => Self::Common(masks.own.clone()),
        }
    }
}

/// Slurm's count of the step's CPUs on this node. It counts threads, or on some sites cores.
fn slurm_cpus(variables: &Variables) -> Option<usize> {
    variables.parsed("SLURM_CPUS_ON_NODE")
}

/// Under Slurm, a GPU that was not asked for may be another job's, unless this one has the whole node.
pub fn may_use_gpus(variables: &Variables, masks: &Masks) -> bool {
    slurm_cpus(variables).is_none_or(|count| count >= masks.online.len()) || variables.has("SLURM_GPUS_ON_NODE")
}

fn told(variables: &Variables, masks: &Masks, hardware: &Hardware) -> Option<CpuSet> {
    // These two part their jobs by masks, within a cpuset that is not the job's.
    if variables.has("FLUX_JOB_ID") || variables.has("FLUX_TASK_LOCAL_ID") || variables.has("SGE_JOB_SPOOL_DIR") {
        return None;
    }
    if let Some(count) = slurm_cpus(variables) {
        return by_slurm(variables, masks, hardware, count);
    }
    // A cpuset of all CPUs says nothing, unless a scheduler made it for this job.
    let ids = ["OAR_JOB_ID", "PBS_JOBID", "LSB_JOBID"].into_iter().filter_map(|name| variables.get(name));
    let is_jobs = ids.filter(|id| !id.is_empty()).any(|id| masks.cpuset_path.contains(id));
    (masks.cpuset != masks.online || is_jobs).then(|| masks.cpuset.clone())
}

/// Slurm need not confine cores, and a cpuset may be slurmd's own. Its count tells whether a set is the step's.
fn by_slurm(variables: &Variables, masks: &Masks, hardware: &Hardware, count: usize) -> Option<CpuSet> {
    let is_confined = masks.cpuset != masks.online && masks.cpuset_path.contains("/step_");
    if masks.cpuset.len() <= count || (is_confined && hardware.cores_in(&masks.cpuset).count() <= count) {
        return Some(masks.cpuset.clone());
    }
    // The launcher is mpirun in a batch script, whose mask is the job's.
    let launchers = masks.launcher.clone().filter(|mask| mask.len() == count);
    // srun lists the masks of all the node's tasks.
    let listed =
        variables.get("SLURM_CPU_BIND_LIST").filter(|_| variables.get("SLURM_CPU_BIND_TYPE") == Some("mask_cpu:"));
    let tasks: Option<Vec<_>> = listed.and_then(|list| list.split(',').map(CpuSet::from_mask).collect());
    let steps = tasks.map(|masks| CpuSet::union_of(&masks)).filter(|cpus| hardware.cores_in(cpus).count() <= count);
    let own = Some(masks.own.clone()).filter(|mask| mask.len() == count);
    let found = [steps, launchers, own].into_iter().flatten().find(|cpus| masks.own.is_subset(cpus));
    found.map(|cpus| cpus.intersection(&masks.cpuset))
}
