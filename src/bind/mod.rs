//! Places the ranks of a job on one node: their CPUs, memory, GPUs and network cards.
//!
//! Only [`process`] does I/O.

mod allocation;
mod devices;
mod environment;
mod launcher;
mod map;
mod network;
pub mod process;
mod split;
mod task;
#[cfg(test)]
mod tests;
mod trouble;
mod variables;

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::hardware::{Card, CpuSet, Hardware, Vendor};
use allocation::Allocation;
pub use allocation::Masks;
use devices::Device;
pub use devices::Node;
pub use environment::{Setting, settings};
pub use launcher::{Launcher, RANK_LIMIT, Rank};
pub use map::GpuMode;
use task::TaskBinding;
pub use trouble::Trouble;
use trouble::{crowded, shortcomings};
pub use variables::Variables;

/// What the user asked for.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    pub gpu: GpuMode,
    /// No CPU outside these.
    pub cpus: Option<CpuSet>,
    pub spread_far_cores: bool,
    pub no_nic: bool,
}

/// A job on one node, as one of its processes finds it.
pub struct Job<'a> {
    pub node: Node<'a>,
    /// False for a topology file's machine.
    pub is_live: bool,
    pub variables: &'a Variables,
    pub masks: &'a Masks,
    /// The one that gave the rank.
    pub launcher: Option<Launcher>,
    pub wishes: &'a Wishes,
}

/// What one rank gets.
#[derive(Clone, Debug)]
pub struct Placement<'a> {
    pub devices: Vec<Device<'a>>,
    pub cpus: CpuSet,
    /// Other ranks may have the same CPUs.
    pub is_shared: bool,
    pub cards: Vec<&'a Card>,
}

impl Placement<'_> {
    pub fn gpus(&self) -> Vec<String> {
        self.devices.iter().map(Device::key).collect()
    }

    pub fn nics(&self) -> Vec<&str> {
        self.cards.iter().map(|card| card.nic.name.as_str()).collect()
    }

    pub fn numa_nodes(&self, hardware: &Hardware) -> Vec<u32> {
        hardware.cores_in(&self.cpus).filter_map(|core| hardware.core(core).numa).sorted().dedup().collect()
    }

    fn is_far(&self) -> bool {
        !self.devices.is_empty() && !self.cpus.intersects(&map::locality(&self.devices))
    }
}

impl<'a> Job<'a> {
    fn hardware(&self) -> &'a Hardware {
        &self.node.survey.report.hardware
    }

    /// The whole map, for `count` ranks that are yet to be started.
    pub fn plan(&self, count: usize, troubles: &mut Vec<Trouble>) -> Result<Vec<Placement<'a>>> {
        let cpus = match Allocation::of(self.variables, self.masks, self.hardware()) {
            Allocation::Common(cpus) => cpus,
            Allocation::Unknown => self.masks.own.clone(),
        };
        let devices = self.devices(&mut |text| troubles.push(Trouble::Common(text)));
        self.deal(&cpus, &devices, count, troubles)
    }

    /// What this process gets.
    pub fn place(&self, rank: Rank, troubles: &mut Vec<Trouble>) -> Result<Placement<'a>> {
        let task = TaskBinding::of(self.variables);
        let kind = if task.is_some() { Trouble::Own } else { Trouble::Common };
        let devices = self.devices(&mut |text| troubles.push(kind(text)));
        let allocation = Allocation::of(self.variables, self.masks, self.hardware());
        let is_nested = self.launcher.is_some_and(|launcher| launcher != Launcher::Srun);
        if let Some(task) = task {
            // A launcher within the task divides what the task has.
            return self.within_task(&task, &allocation, &devices, if is_nested { rank } else { Rank::ONLY }, troubles);
        }
        // Task 0 may be a shell with idle siblings, and a script may have copied srun's numbers.
        let is_second = task::srun_rank(self.variables).is_some_and(|task| task.index > 0 && task != rank);
        if is_nested && is_second && self.variables.has("SLURM_STEP_ID") {
            let text = "several of srun's tasks on this node start ranks of their own, which overlap. Give srun \
                        --ntasks-per-node=1, or --gpus-per-task.";
            troubles.push(Trouble::Own(text.into()));
        }
        match allocation {
            Allocation::Common(cpus) => Ok(self.deal(&cpus, &devices, rank.count, troubles)?.swap_remove(rank.index)),
            Allocation::Unknown => self.within_own_mask(&devices, rank, troubles),
        }
    }

    /// `rank` is among the task's own processes.
    fn within_task(
        &self,
        task: &TaskBinding,
        allocation: &Allocation,
        devices: &[Device<'a>],
        rank: Rank,
        troubles: &mut Vec<Trouble>,
    ) -> Result<Placement<'a>> {
        let (own, tasks) = (&self.masks.own, task.rank.count);
        let (cpus, is_shared) = match allocation {
            Allocation::Common(step) => {
                let step = self.allowed(step)?;
                troubles.extend(crowded(&step, tasks * rank.count).map(Trouble::Common));
                let kept = || (own.clone(), own.intersection(&step).len() * tasks > step.len());
                task.share(self, &step, devices, troubles).map_or_else(kept, |share| (share, false))
            }
            Allocation::Unknown => (own.clone(), true),
        };
        if self.wishes.gpu == GpuMode::All && self.launcher == Some(Launcher::Srun) {
            let text =
                "Slurm shows each task only its own GPUs, which --gpu all cannot undo. Give srun --gpu-bind=none.";
            troubles.push(Trouble::Common(text.into()));
        }
        // The only process of a task keeps all of its GPUs.
        let mode = if rank == Rank::ONLY { GpuMode::One } else { self.wishes.gpu };
        let hands = map::deal_devices(self.hardware(), devices, rank.count, mode);
        let dealt = map::deal_cpus(self.hardware(), &self.allowed(&cpus)?, &hands, self.wishes.spread_far_cores);
        let placement = Placement { is_shared, ..self.with_cards(hands, dealt).swap_remove(rank.index) };
        if placement.is_far() {
            troubles.push(Trouble::Own(format!(
                "task {} runs on CPUs {}, far from the GPU that Slurm gave it ({}), and so may others. Give srun \
                 --gpu-bind=none.",
                task.rank.index,
                placement.cpus,
                placement.gpus().join(", ")
            )));
        }
        Ok(placement)
    }

    fn devices(&self, trouble: &mut impl FnMut(String)) -> Vec<Device<'a>> {
        let may_use = allocation::may_use_gpus(self.variables, self.masks);
        let devices = self.node.usable(self.variables, may_use, self.wishes.gpu, trouble);
        for gpu in devices.iter().map(|device| device.gpu).unique_by(|gpu| gpu.pci) {
            gpu.defects.iter().for_each(|defect| trouble(format!("GPU {} has {defect}. Tell the site.", gpu.pci)));
        }
        if self.wishes.gpu == GpuMode::One && self.is_live && devices.iter().any(|it| it.gpu.vendor == Vendor::Intel) {
            trouble("Intel's GPUs cannot be hidden from a rank. Give --gpu all, and choose by local rank.".into());
        }
        devices
    }

    /// Those of `cpus` that the hardware has and the user wants.
    fn allowed(&self, cpus: &CpuSet) -> Result<CpuSet> {
        let node = self.hardware().cpus();
        let known = cpus.intersection(&node);
        ensure!(!known.is_empty(), "the job has CPUs {cpus}, and the topology has {node}");
        let Some(wanted) = &self.wishes.cpus else { return Ok(known) };
        ensure!(known.intersects(wanted), "the job has CPUs {known}, and --cpus names none of them");
        Ok(known.intersection(wanted))
    }

    fn deal(
        &self,
        cpus: &CpuSet,
        devices: &[Device<'a>],
        count: usize,
        troubles: &mut Vec<Trouble>,
    ) -> Result<Vec<Placement<'a>>> {
        let cpus = self.allowed(cpus)?;
        let hands = map::deal_devices(self.hardware(), devices, count, self.wishes.gpu);
        let dealt = map::deal_cpus(self.hardware(), &cpus, &hands, self.wishes.spread_far_cores);
        let placements = self.with_cards(hands, dealt);
        troubles.extend(shortcomings(&cpus, &placements, self.variables).into_iter().map(Trouble::Common));
        Ok(placements)
    }

    fn with_cards(&self, hands: Vec<Vec<Device<'a>>>, cpus: Vec<CpuSet>) -> Vec<Placement<'a>> {
        let fabric = if self.wishes.no_nic { Vec::new() } else { network::fabric(self.node.survey, self.is_live) };
        let cards = network::deal_cards(self.node.survey, &fabric, &hands, &cpus);
        itertools::izip!(hands, cpus, cards)
            .map(|(devices, cpus, cards)| Placement { devices, cpus, is_shared: false, cards })
            .collect()
    }

    /// The ranks' masks differ, so only their devices can be dealt.
    fn within_own_mask(
        &self,
        devices: &[Device<'a>],
        rank: Rank,
        troubles: &mut Vec<Trouble>,
    ) -> Result<Placement<'a>> {
        let hands = map::deal_devices(self.hardware(), devices, rank.count, self.wishes.gpu);
        let own = self.allowed(&self.masks.own)?;
        let near = Some(own.intersection(&map::locality(&hands[rank.index]))).filter(|cpus| !cpus.is_empty());
        troubles.push(Trouble::Common(format!(
            "the launcher has bound the ranks, and neither a cpuset nor the scheduler tells which other CPUs are the \
             job's, so each stays where it is. {}.",
            self.launcher.map_or("Tell it not to", Launcher::not_binding)
        )));
        let placement = self.with_cards(hands, vec![near.unwrap_or(own); rank.count]).swap_remove(rank.index);
        Ok(Placement { is_shared: true, ..placement })
    }
}
