//! Which CPUs are the job's, and how they are dealt.

use super::*;

const STEP: &str = "/slurm/uid_1/job_7/step_0";

#[test]
fn any_count_of_ranks() {
    let node = Scene::four_gpus();
    assert_eq!(node.cores(4), "0-3 4-7 8-11 12-15");
    assert_eq!(node.cores(8), "0-1 2-3 4-5 6-7 8-9 10-11 12-13 14-15");
    assert_eq!(node.cores(2), "0-7 8-15");
    assert_eq!(node.values("CUDA_VISIBLE_DEVICES", 2), "GPU-n1-0,GPU-n1-1 GPU-n1-2,GPU-n1-3");
    assert_eq!(Scene::new(8, &[1, 2]).values("CUDA_VISIBLE_DEVICES", 2), "GPU-n1-0 GPU-n1-1,GPU-n1-2");
    assert_eq!(Scene::new(8, &[0, 0]).cores(3), "0-3 4-7 8-15");
    assert_eq!((node.rank(31, 32).cpus, node.trouble(32)), (set("31"), String::new()));
    assert!(node.trouble(33).contains("33 ranks share 32 CPUs"));
}

#[test]
fn a_share_is_split_at_caches_unless_that_starves_a_rank() {
    let caches = |sizes: &[u32]| {
        Scene::new(sizes.iter().sum(), &[1]).changed(|scene| {
            let caches = sizes.iter().zip(0..).flat_map(|(&size, cache)| (0..size).map(move |_| cache));
            scene.hardware().cores.iter_mut().zip(caches).for_each(|(core, cache)| core.l3 = Some(cache));
        })
    };
    assert_eq!(caches(&[6, 8]).cores(2), "0-5 6-13");
    assert_eq!(caches(&[3; 8]).cores(3), "0-8 9-17 18-23");
    assert_eq!(caches(&[8, 8]).cores(4), "0-3 4-7 8-11 12-15");
    assert_eq!(caches(&[2, 14]).cores(2), "0-7 8-15");
}

#[test]
fn cores_far_from_every_gpu_are_dealt_only_if_asked_for_or_needed() {
    let node = Scene::new(8, &[2, 0]);
    assert_eq!((node.cores(2), node.trouble(2)), ("0-3 4-7".into(), String::new()));
    assert_eq!(node.changed(|it| it.wishes.spread_far_cores = true).cores(2), "0-3,8-11 4-7,12-15");
    assert!(node.with("OMP_NUM_THREADS=16").trouble(2).contains("--spread-far-cores"));
    assert!(node.trouble(16).contains("far from the GPU"));
}

#[test]
fn a_job_whose_cores_are_far_from_its_gpu_still_gets_them() {
    let socket_0 = Scene::four_gpus().in_cpuset("/job", "0-7,16-23");
    assert_eq!(socket_0.confined_to(&[3]).cores(1), "0-7");
    assert_eq!(socket_0.confined_to(&[0, 3]).cores(2), "4-7 0-3");
    assert!(socket_0.confined_to(&[0, 3]).trouble(2).starts_with("rank 1 runs far from the GPU"));
    assert_eq!(Scene::four_gpus().in_cpuset("/job", "0-8").confined_to(&[3]).cores(1), "0-8");
    // The GPU's own socket is nearer than the other.
    let narrow = Scene::new(8, &[1, 1]).changed(|it| it.hardware().gpus[1].local_cpus = set("14-15,30-31"));
    assert_eq!(narrow.in_cpuset("/job", "0-11").confined_to(&[1]).cores(1), "8-11");
}

#[test]
fn a_cpuset_outranks_the_launchers_mask() {
    let job = Scene::four_gpus().in_cpuset("/job", "2-13");
    assert_eq!(job.bound_to("2").cores(4), "2-4 5-7 8-10 11-13");
    let whole = Scene::four_gpus().in_cpuset("/oar/alice_77", "0-31").bound_to("0");
    assert_eq!(whole.with("OAR_JOB_ID=77").cores(2), "0-7 8-15");
    // A container's, for all that we know.
    assert_eq!(whole.cores(2), "0 0");
}

#[test]
fn where_nothing_tells_a_rank_stays_in_its_mask() {
    let mpirun = Scene::four_gpus().with("OMPI_COMM_WORLD_LOCAL_RANK=0");
    assert_eq!(mpirun.changed(|it| it.masks.own = set("4-11")).bound_to("4-11").cores(2), "4-7 8-11");
    let bound = mpirun.bound_to("6-9");
    assert_eq!(bound.cores(2), "6-7 8-9");
    assert_eq!(bound.values("OMP_PROC_BIND", 2), "- -");
    assert!(bound.trouble(2).ends_with("Give mpirun --bind-to none."));
    // The cpuset is that of the allocation in which Flux or Grid Engine runs many jobs.
    let shared = Scene::four_gpus().in_cpuset(STEP, "0-15").changed(|it| it.masks.own = set("4-7")).confined_to(&[1]);
    for job in ["FLUX_JOB_ID=f1 SLURM_CPUS_ON_NODE=16 SLURM_GPUS_ON_NODE=1", "SGE_JOB_SPOOL_DIR=/spool"] {
        assert_eq!(shared.with(job).cores(2), "4-5 6-7");
    }
}

#[test]
fn slurms_count_tells_which_set_is_the_steps() {
    let node = Scene::new(8, &[0, 0]);
    assert_eq!(node.with("SLURM_CPUS_ON_NODE=32").bound_to("0").cores(2), "0-7 8-15");
    // It counts cores here.
    assert_eq!(node.with("SLURM_CPUS_ON_NODE=4").in_cpuset(STEP, "0-3,16-19").bound_to("0").cores(2), "0-1 2-3");
    // Half of the threads are as many as all cores, and the cpuset confines nothing.
    let half = node.with("SLURM_CPUS_ON_NODE=16 SLURM_CPU_BIND_TYPE=mask_cpu: SLURM_CPU_BIND_LIST=0x0F000F,0xF000F0");
    assert_eq!(half.in_cpuset(STEP, "0-31").bound_to("0-3,16-19").cores(2), "0-3 4-7");
    assert_eq!(half.in_cpuset("/slurmd", "0-14,16-30").bound_to("0-3,16-19").cores(2), "0-3 4-7");
    // mpirun in a batch script that has only a mask.
    let batch = node.with("SLURM_CPUS_ON_NODE=4").changed(|it| it.masks.own = set("8-9,24-25"));
    assert_eq!(batch.bound_to("8,24").cores(2), "8 9");
}
