//! Damaged variables of launchers and schedulers, through to a rank's placement.

use super::*;
use crate::fuzz::target;

const SRUN: &str = "SLURM_LOCALID=1 SLURM_NODEID=1 SLURM_STEP_ID=0 SLURM_STEP_TASKS_PER_NODE=2(x3),4 \
    SLURM_CPU_BIND_TYPE=mask_cpu: SLURM_CPU_BIND_LIST=0x0F,0xF0 SLURM_CPUS_ON_NODE=8 SLURM_GPUS_ON_NODE=2 \
    SLURM_STEP_GPUS=0,2 SLURM_TRES_BIND=gres/gpu:verbose,per_task:1+gres/nic:closest CUDA_VISIBLE_DEVICES=0";
const OTHERS: &str = "OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=3 LOCAL_RANK=0 FLUX_TASK_LOCAL_ID=0 \
    FLUX_JOB_SIZE=4 FLUX_JOB_NNODES=2 SLURM_LOCALID=0 SLURM_GTIDS=0,1 CUDA_VISIBLE_DEVICES=1,GPU-n1-0 \
    CUDA_DEVICE_ORDER=PCI_BUS_ID ROCR_VISIBLE_DEVICES=1,GPU-ff HIP_VISIBLE_DEVICES=0 ZE_AFFINITY_MASK=0.1 OMP_PLACES=cores";

fn place(scene: &Scene, text: &str) -> bool {
    let variables: Variables = text.split(' ').filter_map(|word| word.split_once('=')).collect();
    let (launcher, Scene { survey, kfd, masks, wishes, .. }) = (Launcher::innermost(&variables), scene);
    let node = Node { survey, kfd, access: &|_| Access::Granted };
    let job = Job { node, is_live: true, variables: &variables, masks, launcher, wishes };
    let rank = Rank::count(None, None, launcher, &variables).and_then(|it| Rank::find(None, it, launcher, &variables));
    let placement = rank.and_then(|rank| job.place(rank, &mut Vec::new()));
    placement.map(|it| settings(job.hardware(), &it, wishes.gpu, launcher, &variables)).is_ok()
}

target!(fuzz_bind_srun, SRUN, |text| place(&Scene::new(2, &[2, 2]).bound_to("4-7"), text));

target!(fuzz_bind_launchers, OTHERS, |text| {
    [Vendor::Nvidia, Vendor::Amd, Vendor::Intel].into_iter().all(|vendor| {
        let mut scene = Scene::new(2, &[1, 1]);
        for gpu in &mut scene.survey.report.hardware.gpus {
            gpu.vendor = vendor;
            let node = kfd_node(gpu.pci, gpu.minor.unwrap(), 255);
            scene.kfd.nodes.extend((vendor == Vendor::Amd).then_some(node));
        }
        place(&scene, text)
    })
});
