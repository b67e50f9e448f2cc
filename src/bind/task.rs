//! Finds a task's CPUs where Slurm has chosen its GPUs, and does not tell it which ones the other tasks have.

use itertools::Itertools;

use super::{
    Job, Launcher, Rank, Trouble, Variables,
    devices::{Device, slurm_gpus},
    map,
};
use crate::hardware::{CpuSet, Gpu};

/// `--gpus-per-task`, `--gpu-bind` or `--tres-bind`
pub struct TaskBinding {
    /// Among srun's tasks on this node.
    pub rank: Rank,
    /// The step's devices on this node.
    devices: usize,
    /// No two tasks have the same device. Otherwise Slurm or the user has matched devices to the tasks' masks.
    is_exclusive: bool,
}

/// This process's task, whatever launcher it has started.
pub fn srun_rank(variables: &Variables) -> Option<Rank> {
    let srun = Some(Launcher::Srun);
    Rank::find(None, Rank::count(None, None, srun, variables).ok()?, srun, variables).ok()
}

impl TaskBinding {
    /// `None` if every task has all of the step's devices. It goes by what is the same for all tasks.
    pub fn of(variables: &Variables) -> Option<Self> {
        let binding = variables.get("SLURMD_TRES_BIND").or(variables.get("SLURM_TRES_BIND"))?;
        // `gres/gpu:verbose,per_task:1+gres/nic:closest`
        let (_, options) = binding.split('+').find_map(|tres| tres.split_once("gpu:"))?;
        let has = |wanted: fn(&str) -> bool| options.split(',').any(wanted);
        let (rank, devices) = (srun_rank(variables)?, slurm_gpus(variables)?);
        let is_exclusive = rank.count <= devices && has(|it| it.starts_with("per_task:") || it == "single:1");
        (rank.count > 1 && devices > 1 && !has(|it| it == "none")).then_some(Self { rank, devices, is_exclusive })
    }

    /// The task's part of the step's `cpus`, which no other task's overlaps. `None` if it must keep its mask.
    pub fn share(&self, job: &Job, cpus: &CpuSet, own: &[Device], troubles: &mut Vec<Trouble>) -> Option<CpuSet> {
        let hardware = job.hardware();
        let by_rank =
            || map::deal_cpus(hardware, cpus, &vec![Vec::new(); self.rank.count], false).swap_remove(self.rank.index);
        let is_alike = |gpu: &Gpu| cpus.is_subset(&gpu.local_cpus) || !cpus.intersects(&gpu.local_cpus);
        if hardware.gpus.iter().all(is_alike) {
            return Some(by_rank());
        }
        let vendor = own.first().filter(|_| self.is_exclusive)?.gpu.vendor;
        // With `allow-task-sharing`, a task can open exactly the step's devices.
        let open =
            Some(job.node.open(vendor).into_iter().flatten().collect_vec()).filter(|it| it.len() == self.devices);
        let all = open.or_else(|| job.node.all(vendor))?;
        let (is_whole, has_cores) = (all.len() == self.devices, hardware.cores_in(cpus).count() >= all.len());
        // Any of them may be another task's and must get its part, which leaves less than Slurm's own mask holds.
        if !is_whole && !cpus.is_subset(&job.masks.own) {
            return None;
        }
        // Without a core for each device, tasks are taken to have neighbouring ones, as Slurm gives them out.
        let size = match (has_cores, self.rank.count * own.len() == all.len()) {
            (true, _) => 1,
            (false, true) => own.len(),
            (false, false) => return Some(by_rank()),
        };
        if !is_whole {
            let text = "Slurm hides from each task which GPUs the others have, so some of the job's CPUs stay unused. \
                        Give srun --gpu-bind=none.";
            troubles.push(Trouble::Common(text.into()));
        }
        let hands = all.chunks(size).map(<[_]>::to_vec).collect_vec();
        let parts = map::deal_cpus(hardware, cpus, &hands, job.wishes.spread_far_cores);
        let keys = own.iter().map(Device::key).collect_vec();
        let parts = hands.iter().zip(&parts).filter(|(hand, _)| hand.iter().all(|it| keys.contains(&it.key())));
        Some(CpuSet::union_of(parts.map(|(_, part)| part))).filter(|cpus| !cpus.is_empty())
    }
}
