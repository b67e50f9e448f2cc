//! Tasks whose GPUs Slurm has chosen.

use super::*;

impl Scene {
    /// The process of task `index`, where the tasks have these GPUs.
    pub(super) fn task(&self, binding: &str, gpus: &[usize], index: usize) -> Self {
        let (tasks, count, cpus) = ((0..gpus.len()).join(","), gpus.iter().unique().count(), self.masks.cpuset.len());
        self.confined_to(&[gpus[index]]).with(&format!(
            "SLURM_LOCALID={index} SLURM_GTIDS={tasks} SLURM_CPUS_ON_NODE={cpus} SLURM_GPUS_ON_NODE={count} \
             CUDA_VISIBLE_DEVICES=0 SLURM_STEP_GPUS=0 SLURMD_TRES_BIND=gres/gpu:{binding}"
        ))
    }
}

fn tasks(node: &Scene, gpus: &[usize]) -> String {
    let cpus = |index| node.task("per_task:1", gpus, index).rank(index, gpus.len()).cpus.intersection(&set("0-15"));
    (0..gpus.len()).map(cpus).join(" ")
}

#[test]
fn a_task_keeps_its_gpu_and_moves_beside_it() {
    let node = Scene::four_gpus().bound_to("0-3");
    assert_eq!(tasks(&node, &[3, 0, 2, 1]), "12-15 0-3 8-11 4-7");
    let task = node.task("per_task:1", &[3, 0, 2, 1], 0);
    assert_eq!((task.values("CUDA_VISIBLE_DEVICES", 1), task.trouble(4)), ("GPU-n1-3".into(), String::new()));
    let torchrun = task.with("LOCAL_RANK=0 LOCAL_WORLD_SIZE=2");
    assert_eq!(torchrun.cores(2), "12-13 14-15");
}

#[test]
fn a_step_with_some_of_the_gpus_loses_no_core_that_slurm_gave_a_task() {
    let socket = Scene::four_gpus().in_cpuset("/step_0", "8-15");
    assert_eq!(
        (tasks(&socket, &[3, 2]), socket.task("per_task:1", &[3, 2], 0).trouble(2)),
        ("8-11 12-15".into(), String::new())
    );
    let bound = Scene::four_gpus().bound_to("0-7");
    let (near, far) =
        (bound.task("per_task:1", &[0, 2], 0).rank(0, 2), bound.task("per_task:1", &[2, 0], 0).rank(0, 2));
    assert_eq!((near.cpus, near.troubles, far.cpus), (set("0-7"), Vec::new(), set("0-7")));
    assert!(matches!(far.troubles[..], [Trouble::Own(_)]));
    // With allow-task-sharing, the step's GPUs can be told.
    let sharing = bound.task("per_task:1", &[2, 0], 0).confined_to(&[0, 2]).with("CUDA_VISIBLE_DEVICES=1");
    assert_eq!(sharing.rank(0, 2).cpus, set("8-15,24-31"));
    let unbound = Scene::four_gpus();
    assert_eq!(tasks(&unbound, &[2, 0]), "8-11 0-3");
    assert!(unbound.task("per_task:1", &[2, 0], 0).trouble(2).contains("stay unused"));
}

#[test]
fn tasks_with_two_gpus_and_one_cpu_swap_places() {
    let step = Scene::four_gpus().in_cpuset("/step_0", "0,8").bound_to("0").task("per_task:2", &[2, 0], 0);
    assert_eq!(
        step.confined_to(&[2, 3]).with("SLURM_GPUS_ON_NODE=4 CUDA_VISIBLE_DEVICES=0,1").rank(0, 2).cpus,
        set("8")
    );
}

#[test]
fn what_cannot_be_mended_is_said() {
    let crowded = Scene::four_gpus().in_cpuset("/step_0", "0,8").task("per_task:1", &[0, 1, 2, 3], 0);
    assert!(crowded.trouble(4).contains("4 ranks share 2 CPUs"));
    assert!(crowded.changed(|it| it.wishes.gpu = GpuMode::All).trouble(4).contains("--gpu all cannot undo"));
    let nested = Scene::four_gpus().with("SLURM_STEP_ID=0 SLURM_GTIDS=0,1 LOCAL_RANK=0 LOCAL_WORLD_SIZE=2");
    assert!(nested.with("SLURM_LOCALID=1").trouble(2).contains("--ntasks-per-node=1"));
    assert_eq!(nested.with("SLURM_LOCALID=0").trouble(2), "");
}

#[test]
fn tasks_that_may_share_a_gpu_stay_in_slurms_masks() {
    for binding in ["single:2", "closest", "verbose,map_gpu:0,3"] {
        let task = Scene::four_gpus().bound_to("6-9").task(binding, &[0, 0, 3, 3], 2);
        assert_eq!(task.rank(2, 4).cpus, set("8-9"));
    }
    let sees_all = Scene::four_gpus().bound_to("0-3").task("mask_gpu:0xf,0x1", &[0, 1], 0).confined_to(&[0, 1]);
    let sees_all = sees_all.with("CUDA_VISIBLE_DEVICES=0,1").rank(0, 2);
    assert_eq!((sees_all.cpus, sees_all.gpus.len()), (set("0-3"), 2));
    // OpenMP would put both tasks' first threads on one core.
    let places = |scene: Scene| scene.task("map_gpu:0,1", &[0, 1], 0).values("OMP_PLACES", 1);
    assert_eq!([Scene::four_gpus(), Scene::four_gpus().bound_to("0-3")].map(places), ["-", "cores"]);
}
