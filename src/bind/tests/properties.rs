//! What holds for any job on any node, with each rank working by itself.

use proptest::{collection::vec, prelude::*};

use super::*;
use crate::hardware::sample::seeded;

/// A job with some of a node's CPUs, and the node's GPUs that it may open.
fn jobs() -> impl Strategy<Value = (Scene, Vec<usize>)> {
    let nodes = (1..10u32, vec(0..4u8, 1..4), 1..5u32, 1..3u32);
    let parts = (vec(0..4u8, 54), vec(0..3u8, 9), vec(0..3u8, 9), any::<(bool, bool, bool)>());
    (nodes, parts).prop_map(|((cores, gpus, per_cache, numa), (cpus, allowed, reach, (all, spread, whole)))| {
        let mut scene = Scene::new(cores, &gpus);
        let hardware = scene.hardware();
        for (core, at) in hardware.cores.iter_mut().zip(0..) {
            (core.numa, core.l3) = (Some(core.package * 2 + at % cores * numa / cores), Some(at / per_cache));
        }
        // Localities of a NUMA node, a socket and the machine.
        for (at, reach) in (0..hardware.gpus.len()).zip(reach) {
            let home = hardware.core(hardware.cores_in(&hardware.gpus[at].local_cpus).last().unwrap());
            let near = hardware
                .cores
                .iter()
                .filter(|it| [it.numa == home.numa, it.package == home.package, true][usize::from(reach)]);
            hardware.gpus[at].local_cpus = CpuSet::union_of(near.map(|core| &core.cpus));
        }
        let cpus: CpuSet = hardware.cpus().iter().filter(|&cpu| whole || cpu == 1 || cpus[cpu as usize] > 0).collect();
        let allowed = (0..hardware.gpus.len()).filter(|&gpu| allowed[gpu] > 0).collect_vec();
        scene.wishes =
            Wishes { gpu: if all { GpuMode::All } else { GpuMode::One }, spread_far_cores: spread, ..scene.wishes };
        (scene.in_cpuset("/job_1/step_0", &cpus.to_string()).with("OAR_JOB_ID=1").confined_to(&allowed), allowed)
    })
}

fn check_cpus(scene: &Scene, ranks: &[Outcome]) -> Result<(), TestCaseError> {
    let (hardware, job) = (&scene.survey.report.hardware, &scene.masks.cpuset);
    for rank in ranks {
        prop_assert!(!rank.cpus.is_empty() && rank.cpus.is_subset(job), "{rank:?}");
    }
    if ranks.len() <= job.len() {
        prop_assert!(ranks.iter().flat_map(|rank| rank.cpus.iter()).all_unique(), "{ranks:?}");
    }
    if ranks.len() <= hardware.cores_in(job).count() {
        prop_assert!(ranks.iter().flat_map(|rank| hardware.cores_in(&rank.cpus)).all_unique(), "{ranks:?}");
    }
    Ok(())
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn ranks_neither_overlap_nor_leave_the_job((scene, allowed) in jobs(), count in 1..24usize) {
        // The launcher has put each rank on some CPU.
        let cpus = scene.masks.cpuset.iter().collect_vec();
        let rank = |index: usize| scene.bound_to(&cpus[index % cpus.len()].to_string()).rank(index, count);
        let ranks = (0..count).map(rank).collect_vec();
        check_cpus(&scene, &ranks)?;
        prop_assert!(ranks.iter().map(|rank| &rank.troubles).all_equal());

        let keys = allowed.iter().map(|&gpu| scene.survey.report.hardware.gpus[gpu].pci.to_string()).collect_vec();
        let users = ranks.iter().flat_map(|rank| &rank.gpus).counts();
        prop_assert!(users.keys().all(|key| keys.contains(key)));
        prop_assert!(ranks.iter().all(|rank| rank.gpus.is_empty() == keys.is_empty()));
        prop_assert!(users.values().max().zip(users.values().min()).is_none_or(|(most, least)| most - least <= 1));
        prop_assert!(scene.wishes.gpu == GpuMode::All || users.len() == keys.len());
    }

    #[test]
    fn nor_do_tasks_that_see_only_their_own_gpu((scene, allowed) in jobs(), turn in 0..9usize) {
        let mut gpus = allowed;
        let count = gpus.len();
        gpus.rotate_left(turn % count.max(1));
        let ranks = (0..count).map(|index| scene.task("per_task:1", &gpus, index).rank(index, count)).collect_vec();
        check_cpus(&scene, &ranks)?;
        for (rank, gpu) in ranks.iter().zip(gpus) {
            prop_assert_eq!(&rank.gpus, &[scene.survey.report.hardware.gpus[gpu].pci.to_string()]);
        }
    }

    #[test]
    fn with_a_rank_for_each_gpu_the_shares_are_the_collectors(cores in 4..12u32, gpus in vec(0..4u8, 1..4)) {
        let scene = Scene::new(cores, &gpus);
        let hardware = &scene.survey.report.hardware;
        let shares = crate::affinity::deal(hardware, &crate::policy::Policy::default()).of_gpu;
        for (index, share) in shares.iter().enumerate() {
            prop_assert_eq!(scene.rank(index, shares.len()).cpus, hardware.cpus_of(share));
        }
    }
}
