//! Deals a node's cores to its GPUs. The agent's preview, the collector and `bind` use this one function.

pub mod cards;
mod quota;
#[cfg(test)]
mod tests;

use itertools::Itertools;

use crate::{
    hardware::{Core, CoreIndex, CpuSet, Finding, Hardware, Report, Severity, counted},
    policy::Policy,
};
use quota::Quotas;

/// Who gets each core of a node. A core that is in no list here is for CPU jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shares {
    /// One ordered list for each of the hardware's GPUs.
    pub of_gpu: Vec<Vec<CoreIndex>>,
    /// Kept for the system.
    pub reserved: Vec<CoreIndex>,
    pub findings: Vec<Finding>,
}

/// Fills in the `assigned_cpus` of a report, and adds what there is to say about them.
pub fn preview(report: &mut Report, policy: &Policy) {
    let shares = deal(&report.hardware, policy);
    for (gpu, share) in shares.of_gpu.iter().enumerate() {
        report.hardware.gpus[gpu].assigned_cpus = report.hardware.cpus_of(share);
    }
    report.findings.extend(shares.findings);
}

/// The result depends on cores and localities only, so a GPU's health moves no share.
pub fn deal(hardware: &Hardware, policy: &Policy) -> Shares {
    let reserved = reserve(hardware, policy.reserved_cores);
    let localities = hardware.gpus.iter().map(|gpu| &gpu.local_cpus).collect_vec();
    let (of_gpu, borrowed) = deal_beside(hardware, &localities, &reserved, policy);
    let needed = policy.cores_per_gpu.map_or(1, usize::from);
    let mut findings = shortages(hardware, &of_gpu, &borrowed, needed);
    if reserved.len() < policy.reserved_cores {
        let message = format!(
            "The policy reserves {} of a node that has {}; one is left for jobs. Lower reserved_cores.",
            counted(policy.reserved_cores, "core"),
            hardware.cores.len()
        );
        findings.push(Finding::new(Severity::Warning, "too-many-reserved-cores", message));
    }
    Shares { of_gpu, reserved, findings }
}

/// The shares of GPUs that are near these `localities`, whichever GPUs the hardware has.
pub fn deal_near(hardware: &Hardware, localities: &[&CpuSet], policy: &Policy) -> Vec<Vec<CoreIndex>> {
    deal_beside(hardware, localities, &[], policy).0
}

/// Gives the shares, and how many cores of each are borrowed.
fn deal_beside(
    hardware: &Hardware,
    localities: &[&CpuSet],
    reserved: &[CoreIndex],
    policy: &Policy,
) -> (Vec<Vec<CoreIndex>>, Vec<usize>) {
    let local = localities.iter().map(|cpus| hardware.cores_in(cpus).collect_vec()).collect_vec();
    let mut quotas = Quotas::new(hardware.core_indexes().filter(|core| !reserved.contains(core)), &local);
    let mut far = vec![Vec::new(); local.len()];
    let needed = policy.cores_per_gpu.map_or(1, usize::from);

    // Every GPU gets one core before any gets a second.
    for count in [1, needed] {
        quotas.raise_to(count);
        borrow(hardware, &mut quotas, &local, &mut far, count);
    }
    let borrowed = far.iter().map(Vec::len).collect_vec();
    if policy.cores_per_gpu.is_none() {
        quotas.raise_to(usize::MAX);
        if policy.spread_far_cores {
            spread(hardware, &quotas, &local, &mut far);
        }
    }

    let mut of_gpu = quotas.carve(hardware);
    for (share, far) in of_gpu.iter_mut().zip(far) {
        share.extend(far);
        share.sort_unstable();
    }
    (of_gpu, borrowed)
}

/// Takes the first cores of each socket in turn, since that is where the kernel does its housekeeping.
fn reserve(hardware: &Hardware, count: usize) -> Vec<CoreIndex> {
    let packages = hardware.core_indexes().chunk_by(|&core| hardware.core(core).package);
    let ranked = packages.into_iter().flat_map(|(_, cores)| cores.enumerate()).sorted();
    ranked.map(|(_, core)| core).take(count.min(hardware.cores.len().saturating_sub(1))).sorted().collect()
}

/// The number of levels of the tree that part two cores.
fn levels_between(a: &Core, b: &Core) -> usize {
    let same = [a.board == b.board, a.package == b.package, a.numa == b.numa, a.l3 == b.l3];
    same.into_iter().skip_while(|&same| same).count()
}

/// From a core to the nearest of the ordered cores `to`: levels of the tree, then places in logical order.
fn distance(hardware: &Hardware, core: CoreIndex, to: &[CoreIndex]) -> (usize, usize) {
    let after = to.partition_point(|&other| other < core);
    let neighbours = to.iter().skip(after.saturating_sub(1)).take(2);
    let distances =
        neighbours.map(|&other| (levels_between(hardware.core(core), hardware.core(other)), core.0.abs_diff(other.0)));
    distances.min().unwrap_or((usize::MAX, 0))
}

/// Lends the nearest free cores to GPUs that have fewer than `count`, poorest first so that a shortage is shared.
fn borrow(
    hardware: &Hardware,
    quotas: &mut Quotas,
    local: &[Vec<CoreIndex>],
    far: &mut [Vec<CoreIndex>],
    count: usize,
) {
    loop {
        let poorest = (0..local.len()).map(|gpu| (quotas.of(gpu) + far[gpu].len(), gpu)).min();
        let Some((_, gpu)) = poorest.filter(|&(has, _)| has < count) else { return };
        let nearest = quotas.free_cores().min_by_key(|&(core, wanted)| {
            let (levels, gap) = distance(hardware, core, &local[gpu]);
            (levels, wanted, gap, core)
        });
        let Some((core, _)) = nearest else { return };
        quotas.withdraw(core);
        far[gpu].push(core);
    }
}

/// Gives each core that is local to no GPU to the poorest of its nearest GPUs, in runs.
fn spread(hardware: &Hardware, quotas: &Quotas, local: &[Vec<CoreIndex>], far: &mut [Vec<CoreIndex>]) {
    let nearest = |core| (0..local.len()).min_set_by_key(|&gpu| distance(hardware, core, &local[gpu]).0);
    let by_nearest = quotas.free_cores().map(|(core, _)| (nearest(core), core)).into_group_map();
    // Cores with few candidates go first, which leaves the others to even things out.
    for (gpus, cores) in by_nearest.into_iter().sorted_by_key(|(gpus, _)| (gpus.len(), gpus.clone())) {
        let mut extra = vec![0; local.len()];
        for _ in &cores {
            if let Some(&gpu) = gpus.iter().min_by_key(|&&gpu| quotas.of(gpu) + far[gpu].len() + extra[gpu]) {
                extra[gpu] += 1;
            }
        }
        let mut cores = cores.into_iter();
        for gpu in gpus {
            far[gpu].extend(cores.by_ref().take(extra[gpu]));
        }
    }
}

fn shortages(hardware: &Hardware, shares: &[Vec<CoreIndex>], borrowed: &[usize], needed: usize) -> Vec<Finding> {
    let mut findings = Vec::new();
    for ((gpu, share), &borrowed) in hardware.gpus.iter().zip(shares).zip(borrowed) {
        let mut warn = |code, problem: &str| {
            findings.push(Finding::new(Severity::Warning, code, format!("GPU {} {problem}", gpu.pci)).about(gpu.pci));
        };
        if borrowed > 0 {
            let cores = counted(borrowed, "core");
            warn("cores-borrowed", &format!("has too few local cores and borrows {cores}. Expect slower transfers."));
        }
        if share.is_empty() {
            warn(
                "share-empty",
                "gets no core: the node has more GPUs than cores for jobs. Add cores or ignore the GPU.",
            );
        } else if share.len() < needed {
            let got = share.len();
            warn(
                "share-short",
                &format!("gets {got} of the {needed} cores that the policy asks for. Lower cores_per_gpu."),
            );
        }
    }
    findings
}
