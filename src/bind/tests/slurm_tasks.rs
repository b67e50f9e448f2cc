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
fn a_step_with_some_of_the_gpus_says_if_it_wastes_cores() {
    let socket = Scene::four_gpus().in_cpuset("/step_0", "8-15");
    assert_eq!(
        (tasks(&socket, &[3, 2]), socket.task("per_task:1", &[3, 2], 0).trouble(2)),
        ("8-11 12-15".into(), String::new())
    );
    assert!(matches!(socket.task("per_task:1", &[3, 0], 1).rank(1, 2).troubles[..], [Trouble::Own(_)]));
    let node = Scene::four_gpus();
    assert_eq!(tasks(&node, &[2, 0]), "8-11 0-3");
    assert!(node.task("per_task:1", &[2, 0], 0).trouble(2).contains("stay unused"));
}

#[test]
fn tasks_that_may_share_a_gpu_stay_in_slurms_masks() {
    for binding in ["single:2", "closest", "verbose,map_gpu:0,3"] {
        let task = Scene::four_gpus().bound_to("6-9").task(binding, &[0, 0, 3, 3], 2);
        assert_eq!(task.rank(2, 4).cpus, set("8-9"));
    }
}
