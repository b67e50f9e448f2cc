//! Which devices are the job's, and the variables that name them and the cards.

use super::*;
use crate::hardware::{Card, GpuState, Link, MigInstance, Minor, Nic, NicKind, PciAddress, Rdma};

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";

#[test]
fn indexes_count_what_the_job_can_open() {
    let node = Scene::four_gpus();
    assert_eq!(node.confined_to(&[1, 3]).with("CUDA_VISIBLE_DEVICES=0,1").values(CUDA, 2), "GPU-n1-1 GPU-n1-3");
    assert_eq!(node.confined_to(&[1, 3]).with("CUDA_VISIBLE_DEVICES=1").values(CUDA, 2), "GPU-n1-3 GPU-n1-3");
    assert_eq!(node.with("CUDA_VISIBLE_DEVICES=3,gpu-N1-0").cores(2), "8-15 0-7");
    let lost = node.changed(|it| it.hardware().gpus[0].state = GpuState::Lost);
    assert_eq!(lost.with("CUDA_VISIBLE_DEVICES=0").values(CUDA, 1), "GPU-n1-1");
    assert!(lost.trouble(3).contains("has lost GPU 0000:10:00.0"));
    let nameless =
        node.changed(|it| it.hardware().gpus.iter_mut().for_each(|gpu| gpu.uuid = None)).confined_to(&[2, 3]);
    assert_eq!(
        (nameless.values(CUDA, 2), nameless.values("CUDA_DEVICE_ORDER", 1)),
        ("0 1".into(), "PCI_BUS_ID".into())
    );
}

#[test]
fn a_job_without_gpus_gets_none() {
    let node = Scene::four_gpus();
    for words in ["CUDA_VISIBLE_DEVICES=", "CUDA_VISIBLE_DEVICES=NoDevFiles", "SLURM_CPUS_ON_NODE=4"] {
        assert_eq!((node.with(words).values(CUDA, 2), node.with(words).trouble(2)), ("- -".into(), String::new()));
    }
    assert_eq!(node.with("CUDA_VISIBLE_DEVICES=2,9,1").values(CUDA, 2), "GPU-n1-2 GPU-n1-2");
    assert!(node.with("CUDA_VISIBLE_DEVICES=9").trouble(1).contains("names \"9\""));
    let unconfined = node.with("SLURM_CPUS_ON_NODE=32 SLURM_GPUS_ON_NODE=1");
    assert_eq!(unconfined.with("SLURM_STEP_GPUS=2").values(CUDA, 1), "GPU-n1-2");
    assert!(unconfined.trouble(1).contains("does not say which GPUs"));
}

#[test]
fn an_ignored_gpu_is_counted_but_not_dealt() {
    let node = Scene::four_gpus().changed(|it| it.survey.ignored = vec![it.hardware().gpus.remove(0)]);
    assert_eq!(node.values(CUDA, 3), "GPU-n1-1 GPU-n1-2 GPU-n1-3");
    assert_eq!(node.with("CUDA_VISIBLE_DEVICES=1").values(CUDA, 1), "GPU-n1-1");
}

#[test]
fn with_all_gpus_shown_rank_n_is_beside_device_n() {
    let node = Scene::four_gpus().changed(|it| it.wishes.gpu = GpuMode::All);
    assert_eq!(node.cores(2), "0-3 4-7");
    assert_eq!(node.cores(8), "0-1 4-5 8-9 12-13 2-3 6-7 10-11 14-15");
    assert_eq!(node.with("CUDA_VISIBLE_DEVICES=2,0").cores(2), "8-15 0-7");
    assert_eq!((node.values(CUDA, 1), node.values("CUDA_DEVICE_ORDER", 1)), ("-".into(), "PCI_BUS_ID".into()));
}

#[test]
fn a_mig_instance_is_a_device() {
    let node = Scene::new(8, &[1, 1]).changed(|it| {
        let gpu = &mut it.hardware().gpus[1];
        let instance = |id| MigInstance {
            profile: "1g.5gb".into(),
            uuid: Some(format!("MIG-{id}").into()),
            gpu_instance: id,
            compute_instance: 0,
            memory_mib: None,
            devices: vec![
                gpu.device.clone().unwrap(),
                DevicePath::of_capability(id),
                DevicePath::of_capability(id + 9),
            ],
        };
        gpu.mig = Some(vec![instance(1), instance(2)]);
    });
    assert_eq!((node.values(CUDA, 3), node.cores(3)), ("GPU-n1-0 MIG-1 MIG-2".into(), "0-7 8-11 12-15".into()));
    let confined = node.confined_to(&[1]).changed(|it| it.denied.push(DevicePath::of_capability(1)));
    assert_eq!(confined.rank(0, 1).gpus, ["0000:11:00.0/2.0"]);
}

/// KFD has the GPUs in reverse, each in this many partitions.
fn amd(partitions: u8) -> Scene {
    Scene::new(8, &[1, 1]).changed(|it| {
        it.hardware().gpus.iter_mut().for_each(|gpu| (gpu.vendor, gpu.uuid, gpu.device) = (Vendor::Amd, None, None));
        let nodes = it.survey.report.hardware.gpus.iter().rev().cartesian_product(0..partitions).zip(128..);
        let nodes = nodes.map(|((gpu, function), minor)| {
            kfd_node(PciAddress { function, ..gpu.pci }, Minor(minor), gpu.pci.bus.into())
        });
        it.kfd.nodes = nodes.collect();
    })
}

#[test]
fn amds_indexes_follow_kfd_and_only_rocr_is_told() {
    assert_eq!(amd(1).values(ROCR, 2), "GPU-0000000000000010 GPU-0000000000000011");
    assert_eq!(amd(1).changed(|it| it.wishes.gpu = GpuMode::All).cores(2), "8-15 0-7");
    assert_eq!(amd(1).with("GPU_DEVICE_ORDINAL=0").values(ROCR, 1), "GPU-0000000000000011");
    assert_eq!((amd(2).values(ROCR, 4), amd(2).cores(4)), ("2 3 0 1".into(), "0-3 4-7 8-11 12-15".into()));
    let by_slurm = amd(2).with("ROCR_VISIBLE_DEVICES=1,2 CUDA_VISIBLE_DEVICES=1,2 GPU_DEVICE_ORDINAL=1,2");
    assert_eq!((by_slurm.values(ROCR, 2), by_slurm.values(CUDA, 1)), ("2 1".into(), "removed".into()));
    assert_eq!(amd(2).with("ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=1").values(ROCR, 1), "3");
    let denied = amd(2).changed(|it| it.denied = vec![DevicePath::of_gpu(Vendor::Amd, Minor(128))]);
    assert_eq!((denied.values(ROCR, 3), denied.cores(3)), ("1 2 0".into(), "0-3 4-7 8-15".into()));
}

#[test]
fn openmp_is_told_unless_the_user_did() {
    let node = Scene::four_gpus();
    let omp =
        |scene: Scene| ["OMP_NUM_THREADS", "OMP_PLACES", "OMP_PROC_BIND"].map(|name| scene.values(name, 1)).join(" ");
    assert_eq!(omp(node.clone()), "16 cores spread");
    assert_eq!(omp(node.with("OMP_NUM_THREADS=2 OMP_PROC_BIND=false")), "- cores -");
    assert_eq!(omp(node.with("KMP_AFFINITY=compact")), "16 - -");
    assert_eq!(omp(node.with("LOCAL_RANK=0 LOCAL_WORLD_SIZE=1")), "16 - -");
}

/// Each card by its socket, kind and link.
fn with_cards(scene: &Scene, cards: &[(usize, NicKind, Link)]) -> Scene {
    let cards = cards.iter().zip(0..).map(|(&(socket, kind, link), number)| {
        let pci = PciAddress { domain: 0, bus: 0x80 + number, device: 0, function: 0 };
        let name = crate::hardware::Text::from(format!("card{number}"));
        let rdma = Some(if kind == NicKind::Slingshot { Rdma::Cxi } else { Rdma::Verbs }(name.clone()));
        let local_cpus = set(["0-7,16-23", "8-15,24-31"][socket]);
        Card { nic: Nic { pci, name, kind, model: None, local_cpus }, gigabytes_per_second: 31.5, link, rdma }
    });
    scene.changed(|it| it.survey.wiring.cards = cards.collect())
}

#[test]
fn ranks_get_near_cards_that_are_up_and_on_one_fabric() {
    const UCX: &str = "UCX_NET_DEVICES";
    let up = |socket| (socket, NicKind::Infiniband, Link::Active(1));
    let node = with_cards(&Scene::four_gpus(), &[up(0), up(0), up(1), (1, NicKind::Infiniband, Link::Active(2))]);
    assert_eq!(node.values(UCX, 4), "card0:1 card1:1 card2:1 card3:2");
    assert_eq!(node.confined_to(&[1]).values(UCX, 1), "card1:1");
    assert_eq!(
        (node.values(UCX, 2), node.values("FI_VERBS_DEVICE_NAME", 2)),
        ("card0:1,card1:1 card2:1,card3:2".into(), "card0 card2".into())
    );
    assert_eq!(node.with("UCX_NET_DEVICES=all").values("FI_VERBS_DEVICE_NAME", 1), "-");
    assert_eq!(node.changed(|it| it.wishes.no_nic = true).values(UCX, 1), "-");
    assert_eq!(node.confined_to(&[]).values(UCX, 4), "card0:1 card1:1 card2:1 card3:2");
    assert_eq!(with_cards(&Scene::new(8, &[1, 0]), &[up(0), up(0)]).values(UCX, 2), "card0:1 card1:1");

    let odd = [up(0), (1, NicKind::Infiniband, Link::Down), (1, NicKind::Ethernet, Link::Active(1))];
    assert_eq!(with_cards(&Scene::four_gpus(), &odd).values(UCX, 2), "card0:1 card0:1");
    let cray = with_cards(&Scene::four_gpus(), &[0, 1].map(|socket| (socket, NicKind::Slingshot, Link::Unknown)));
    assert_eq!((cray.values("FI_CXI_DEVICE_NAME", 2), cray.values(UCX, 1)), ("card0 card1".into(), "-".into()));
}
