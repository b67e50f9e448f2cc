//! Deals a job's devices and CPUs to its ranks on one node. Each rank works out the whole map, and so they agree.

use std::num::NonZeroUsize;

use itertools::Itertools;

use super::{
    devices::Device,
    split::{domain, split},
};
use crate::{
    affinity,
    hardware::{Core, CoreIndex, CpuSet, Gpu, Hardware},
    policy::Policy,
};

/// Which of the job's GPUs a rank is shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum GpuMode {
    /// Show each rank only its own
    #[default]
    One,
    /// Hide none, and pair local rank N with device N
    All,
}

/// Each rank's devices.
pub fn deal_devices<'a>(
    hardware: &Hardware,
    devices: &[Device<'a>],
    ranks: usize,
    mode: GpuMode,
) -> Vec<Vec<Device<'a>>> {
    let one = |at: usize| vec![devices[at].clone()];
    match mode {
        _ if devices.is_empty() => vec![Vec::new(); ranks],
        // As a program does that takes its local rank modulo the number of devices.
        GpuMode::All => (0..ranks).map(|rank| one(rank % devices.len())).collect(),
        GpuMode::One if ranks >= devices.len() => (0..ranks).map(|rank| one(rank * devices.len() / ranks)).collect(),
        GpuMode::One => {
            let first_core = |at: &usize| hardware.cores_in(&devices[*at].gpu.local_cpus).next();
            let row = (0..devices.len()).sorted_by_cached_key(first_core).collect_vec();
            let place = |at: &usize| first_core(at).map_or([None; 3], |core| domain(hardware.core(core)));
            let runs = split(&row.iter().map(place).collect_vec(), ranks);
            let hands = runs.into_iter().map(|run| row[run].iter().copied().sorted().collect_vec()).sorted();
            hands.map(|hand| hand.into_iter().flat_map(one).collect()).collect()
        }
    }
}

/// The ranks that have the GPU, or a part of it.
pub fn ranks_on(gpu: &Gpu, hands: &[Vec<Device>]) -> Vec<usize> {
    hands.iter().positions(|hand| hand.iter().any(|it| it.gpu.pci == gpu.pci)).collect()
}

/// The CPUs near any of the devices.
pub fn locality(devices: &[Device]) -> CpuSet {
    CpuSet::union_of(devices.iter().map(|device| &device.gpu.local_cpus))
}

/// Each rank's CPUs, out of `cpus`, which must hold one of the hardware's. `hands` are the ranks' devices.
pub fn deal_cpus(hardware: &Hardware, cpus: &CpuSet, hands: &[Vec<Device>], spread_far_cores: bool) -> Vec<CpuSet> {
    let job = within(hardware, cpus, hands.len());
    let cores = if hands.iter().all(Vec::is_empty) {
        divide(&job, &job.core_indexes().collect_vec(), hands.len())
    } else {
        let policy = Policy { spread_far_cores, ..Policy::default() };
        let near = by_shares(hardware, &job, hands, &policy);
        // The scheduler may have given the job hardly a core beside one of its GPUs. A share that is small on the
        // whole node too is as the node was built.
        let even = job.cores.len() / hands.len();
        let mut on_node = None;
        let mut is_starved = |(rank, cores): (usize, &Vec<CoreIndex>)| {
            let mut due = || on_node.get_or_insert_with(|| by_shares(hardware, hardware, hands, &policy))[rank].len();
            cores.is_empty() || (cores.len() * 2 < even && cores.len() * 2 < due())
        };
        if near.iter().enumerate().any(&mut is_starved) { evenly(hardware, &job, hands, even) } else { near }
    };
    cores.iter().map(|cores| job.cpus_of(cores)).collect()
}

/// The job's part of the hardware, with no fewer cores than ranks: if need be each thread counts as one, or as several.
fn within(hardware: &Hardware, cpus: &CpuSet, ranks: usize) -> Hardware {
    let narrowed = hardware.cores.iter().map(|core| Core { cpus: core.cpus.intersection(cpus), ..core.clone() });
    let mut cores = narrowed.filter(|core| !core.cpus.is_empty()).collect_vec();
    if cores.len() < ranks {
        let threads = cores.iter().flat_map(|core| core.cpus.iter().map(move |cpu| (core, cpu))).collect_vec();
        let slots = threads.iter().flat_map(|&thread| std::iter::repeat_n(thread, ranks.div_ceil(threads.len())));
        cores = slots.map(|(core, cpu)| Core { cpus: [cpu].into_iter().collect(), ..core.clone() }).collect();
    }
    Hardware { cores, ..Hardware::default() }
}

/// A locality of which the job has nothing is widened to its NUMA node or its socket.
fn reach(node: &Hardware, job: &Hardware, local: CpuSet) -> CpuSet {
    if job.cores_in(&local).next().is_some() {
        return local;
    }
    let home = node.cores_in(&local).map(|core| domain(node.core(core))).dedup().collect_vec();
    let widened = |levels: usize| {
        let near = job.cores.iter().filter(|core| home.iter().any(|it| it[..levels] == domain(core)[..levels]));
        CpuSet::union_of(near.map(|core| &core.cpus))
    };
    [2, 1].into_iter().map(widened).find(|cpus| !cpus.is_empty()).unwrap_or(local)
}

/// Deals cores to the GPUs as the collector does, and splits each share among the GPU's ranks, if it has enough.
fn by_shares(node: &Hardware, job: &Hardware, hands: &[Vec<Device>], policy: &Policy) -> Vec<Vec<CoreIndex>> {
    let gpus = hands.iter().flatten().map(|it| it.gpu).sorted_by_key(|gpu| gpu.pci).dedup_by(|a, b| a.pci == b.pci);
    let gpus = gpus.collect_vec();
    let localities = gpus.iter().map(|gpu| reach(node, job, gpu.local_cpus.clone())).collect_vec();
    let shares = affinity::deal_near(job, &localities.iter().collect_vec(), policy);
    let mut dealt = vec![Vec::new(); hands.len()];
    for (gpu, share) in gpus.iter().zip(shares) {
        let ranks = ranks_on(gpu, hands);
        if share.len() >= ranks.len() {
            ranks.iter().zip(divide(job, &share, ranks.len())).for_each(|(&rank, cores)| dealt[rank].extend(cores));
        }
    }
    dealt
}

/// Gives each rank `count` cores: near ones as far as they go, then the nearest others.
fn evenly(node: &Hardware, job: &Hardware, hands: &[Vec<Device>], count: usize) -> Vec<Vec<CoreIndex>> {
    let localities = hands.iter().map(|hand| reach(node, job, locality(hand))).collect_vec();
    let policy = Policy { cores_per_gpu: NonZeroUsize::new(count), ..Policy::default() };
    let mut dealt = affinity::deal_near(job, &localities.iter().collect_vec(), &policy);
    // Borrowing in turns scatters each rank's cores.
    for equals in (0..hands.len()).into_group_map_by(|&rank| &localities[rank]).into_values() {
        let pool = equals.iter().flat_map(|&rank| dealt[rank].clone()).sorted().collect_vec();
        equals.iter().zip(divide(job, &pool, equals.len())).for_each(|(&rank, cores)| dealt[rank] = cores);
    }
    dealt
}

fn divide(job: &Hardware, cores: &[CoreIndex], count: usize) -> Vec<Vec<CoreIndex>> {
    let domains = cores.iter().map(|&core| domain(job.core(core))).collect_vec();
    split(&domains, count).into_iter().map(|run| cores[run].to_vec()).collect()
}
