//! Finds a task's CPUs where Slurm has chosen its GPUs, and does not tell it which ones the other tasks have.

use itertools::Itertools;

use super::{
    Launcher, Node, Rank, Trouble, Variables, Wishes,
    devices::{Device, slurm_gpus},
    map,
};
use crate::hardware::CpuSet;

/// `--gpus-per-task`, `--gpu-bind` or `--tres-bind`
pub struct TaskBinding {
    /// Among srun's tasks on this node.
    pub rank: Rank,
    /// The step's devices on this node.
    devices: usize,
    /// No two tasks have the same device. Otherwise Slurm or the user has matched devices to the tasks' masks.
    is_exclusive: bool,
}

impl TaskBinding {
    /// `None` if the task has all of the step's devices.
    pub fn of(variables: &Variables, own: &[Device]) -> Option<Self> {
        let binding = variables.get("SLURMD_TRES_BIND").or(variables.get("SLURM_TRES_BIND"))?;
        // `gres/gpu:verbose,per_task:1+gres/nic:closest`
        let (_, options) = binding.split('+').find_map(|tres| tres.split_once("gpu:"))?;
        let srun = Some(Launcher::Srun);
        let rank = Rank::find(None, Rank::count(None, None, srun, variables).ok()?, srun, variables).ok()?;
        let devices = slurm_gpus(variables).filter(|&count| rank.count > 1 && (1..count).contains(&own.len()))?;
        let is_exclusive = options.split(',').any(|option| option.starts_with("per_task:") || option == "single:1");
        Some(Self { rank, devices, is_exclusive: is_exclusive && rank.count * own.len() <= devices })
    }

    /// The task's part of the step's `cpus`, such that no other task's overlaps it. `None` if it must keep its mask.
    pub fn share(
        &self,
        node: &Node,
        cpus: &CpuSet,
        own: &[Device],
        wishes: &Wishes,
        troubles: &mut Vec<Trouble>,
    ) -> Option<CpuSet> {
        let hardware = &node.survey.report.hardware;
        let all = node.all(own.first()?.gpu.vendor).filter(|_| self.is_exclusive)?;
        let is_alike = |it: &Device| cpus.is_subset(&it.gpu.local_cpus) || !cpus.intersects(&it.gpu.local_cpus);
        let lacks_cores = hardware.cores_in(cpus).count() < all.len() && self.rank.count < all.len();
        if all.iter().all(is_alike) || lacks_cores {
            return Some(
                map::deal_cpus(hardware, cpus, &vec![Vec::new(); self.rank.count], false).swap_remove(self.rank.index),
            );
        }
        // Any device of the node may be another task's, so each gets its part.
        let hands = all.iter().map(|device| vec![device.clone()]).collect_vec();
        let parts = map::deal_cpus(hardware, cpus, &hands, wishes.spread_far_cores);
        if self.devices < all.len() {
            troubles.push(Trouble::Common(
                "Slurm hides from each task which GPUs the others have, so some of the job's CPUs stay unused. Give \
                 srun --gpu-bind=none."
                    .into(),
            ));
        }
        let keys = own.iter().map(Device::key).collect_vec();
        let parts = all.iter().zip(&parts).filter(|(device, _)| keys.contains(&device.key()));
        Some(CpuSet::union_of(parts.map(|(_, part)| part))).filter(|cpus| !cpus.is_empty())
    }
}
