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
mod variables;

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::hardware::{Card, CpuSet, Hardware, Vendor, counted};
use allocation::Allocation;
pub use allocation::Masks;
use devices::Device;
pub use devices::Node;
pub use environment::{Setting, settings};
pub use launcher::{Launcher, RANK_LIMIT, Rank};
pub use map::GpuMode;
use task::TaskBinding;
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
    pub cards: Vec<&'a Card>,
}

/// Why the binding is not as good as it could be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// Every rank of the node finds it, so one says it.
    Common(String),
    /// Only this rank knows.
    Own(String),
}

impl std::fmt::Display for Trouble {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Common(text) | Self::Own(text)) = self;
        f.write_str(text)
    }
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
        let mut about_devices = Vec::new();
        let devices = self.devices(&mut |text| about_devices.push(text));
        let task = TaskBinding::of(self.variables, &devices);
        troubles.extend(about_devices.into_iter().map(if task.is_some() { Trouble::Own } else { Trouble::Common }));
        let allocation = Allocation::of(self.variables, self.masks, self.hardware());
        let Some(task) = task else {
            return match allocation {
                Allocation::Common(cpus) => {
                    Ok(self.deal(&cpus, &devices, rank.count, troubles)?.swap_remove(rank.index))
                }
                Allocation::Unknown => self.within_own_mask(&devices, rank, troubles),
            };
        };

        let share = match &allocation {
            Allocation::Common(cpus) => task.share(&self.node, &self.allowed(cpus)?, &devices, self.wishes, troubles),
            Allocation::Unknown => None,
        };
        let cpus = share.unwrap_or_else(|| self.masks.own.clone());
        // A launcher within the task divides what the task has.
        let rank = if self.launcher.is_none_or(|launcher| launcher == Launcher::Srun) { Rank::ONLY } else { rank };
        let placement = self.deal(&cpus, &devices, rank.count, &mut Vec::new())?.swap_remove(rank.index);
        if placement.is_far() {
            troubles.push(Trouble::Own(format!(
                "task {} runs on CPUs {}, far from the GPU that Slurm gave it ({}). Give srun --gpu-bind=none.",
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
        troubles.extend(self.shortcomings(&cpus, &placements).into_iter().map(Trouble::Common));
        Ok(placements)
    }

    fn with_cards(&self, hands: Vec<Vec<Device<'a>>>, cpus: Vec<CpuSet>) -> Vec<Placement<'a>> {
        let fabric = if self.wishes.no_nic { Vec::new() } else { network::fabric(self.node.survey, self.is_live) };
        let cards = network::deal_cards(self.node.survey, &fabric, &hands, &cpus);
        itertools::izip!(hands, cpus, cards).map(|(devices, cpus, cards)| Placement { devices, cpus, cards }).collect()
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
        Ok(self.with_cards(hands, vec![near.unwrap_or(own); rank.count]).swap_remove(rank.index))
    }

    fn shortcomings(&self, cpus: &CpuSet, placements: &[Placement]) -> Vec<String> {
        let mut found = Vec::new();
        if cpus.len() < placements.len() {
            let (ranks, cpus) = (placements.len(), counted(cpus.len(), "CPU"));
            found.push(format!("{ranks} ranks share {cpus}. Ask for more CPUs, or start fewer ranks."));
        }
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
        if let Some(threads) =
            self.variables.parsed::<usize>("OMP_NUM_THREADS").filter(|&it| it > fewest && !is_all_used)
        {
            let fewest = counted(fewest, "CPU");
            found.push(format!(
                "OMP_NUM_THREADS is {threads}, but a rank has only {fewest} beside its GPU. Unset it, or give \
                 --spread-far-cores."
            ));
        }
        found
    }
}
