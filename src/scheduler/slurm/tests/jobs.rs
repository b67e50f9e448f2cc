//! The jobs on a node and their GPUs, from what Slurm printed in the lab.

use super::{
    super::{allocation, jobs, live},
    *,
};
use crate::{
    fuzz::{commands, parts},
    hardware::MigInstance,
    scheduler::{Job, Scheduler},
};

/// Slurm 24.11's `squeue`, and its `scontrol` less the lines that do not matter. Jobs 21 and 23 forge lines.
pub const PRINTED: &str = include_str!("../../../fuzz/slurm-jobs.txt");
const MARK: &str = "0123456789abcdef";
const NODES: &str = "NodeName=n1 Gres=gpu:a:4\nNodeName=n2 Gres=gpu:a:2,gpu:b:2\nNodeName=n3 Gres=gpu:4,shard:8";
const GRES: &str = "NodeName=n1 Name=gpu Type=a File=/dev/nvidia[2-3]\nNodeName=n1 Name=gpu Type=a File=/dev/nvidia[0-1]\n\
    NodeName=n2 Name=gpu Type=b File=/dev/nvidia[0,2]\nNodeName=n2 Name=gpu Type=a File=/dev/nvidia[1,3]\n\
    NodeName=n3 Name=gpu File=/dev/nvidia[0-3]\nNodeName=n3 Name=shard Count=8";
const CONFIG: &str = "SLURM_VERSION = 24.11.5\nBOOT_TIME = 1";
/// Job 2 had ended by then, and the others had not.
const SINCE: i64 = 1_798_877_770;

/// With a controller that has these `nodes`.
fn running(folder: &Folder, nodes: &str) -> Cluster {
    let live = live::Live::of_config(CONFIG).map_err(|cause| cause.to_string());
    let mut cluster = Cluster { live, ..folder.read("24.11", "") };
    cluster.live.as_mut().unwrap().nodes = live::nodes(nodes);
    cluster
}

pub fn lab() -> Cluster {
    running(&Folder::ready(NODES).with("gres.conf", GRES), NODES)
}

/// `14:[2, 3]`, with each GPU's place in PCI order.
fn shown(jobs: &[Job]) -> String {
    let places = |job: &Job| Some(job.gpus.as_ref()?.iter().map(|pci| pci.bus.wrapping_sub(0x10)).collect_vec());
    jobs.iter().map(|job| format!("{}:{}", job.id, places(job).map_or("?".into(), |it| format!("{it:?}")))).join(" ")
}

pub fn named(cluster: &Cluster, node: &DesiredNode, printed: &str, since: i64) -> String {
    let [squeue, scontrol] = parts(printed);
    let (jobs, allocations) = (jobs::parse(squeue, since), allocation::of_all(scontrol, MARK));
    shown(&cluster.jobs_on(std::slice::from_ref(node), &jobs, &allocations)[&node.name])
}

/// What a running job of `n1` is said to have, if Slurm prints this for it.
fn given(cluster: &Cluster, node: &DesiredNode, gres: &str) -> String {
    let details = format!("JobId=1 \nSubmitTime={MARK}\nJOB_GRES=gpu:1\nNodes=n1 CPU_IDs=0 Mem=0 GRES={gres}");
    named(cluster, node, &format!("1|1|ann|RUNNING|NONE|n1\n\n{details}"), 0)
}

#[test]
fn indexes_count_the_devices_as_slurmd_lists_them() {
    let named = |name| named(&lab(), &gpu_node(name), PRINTED, SINCE);
    // 12 failed with all four GPUs, and 13 with none. 20 has failed and left n1, and is still completing on n2.
    assert_eq!(named("n1"), "12:[0, 1, 2, 3] 13:[] 14:[2, 3] 15_3:[0] 20:? 21:?");
    assert_eq!(named("n2"), "14:[1] 17+0:[0] 20:?");
    // 16 has a shard.
    assert_eq!(named("n3"), "16:? 17+1:[1] 19:[2] 22:?");
}

#[test]
fn a_job_that_ended_earlier_is_left_out() {
    assert_eq!(named(&lab(), &gpu_node("n2"), PRINTED, 1_798_877_764), "2:? 14:[1] 17+0:[0] 20:?");
}

#[test]
fn forged_lines_are_not_believed() {
    let [_, scontrol] = parts(PRINTED);
    let all = allocation::of_all(scontrol, MARK);
    assert_eq!(all.keys().copied().sorted().collect_vec(), [2, 12, 13, 14, 15, 16, 17, 18, 19, 20]);
    let forger = &scontrol[scontrol.find("JobId=21").unwrap()..scontrol.find("JobId=22").unwrap()];
    let alone = allocation::of_one(forger, MARK).unwrap();
    assert_eq!((alone.indexes("n1"), alone.nodes.len()), (Some(vec![3]), 1));
    assert!(allocation::of_one(scontrol, MARK).is_none());
}

#[test]
fn what_is_not_sure_names_no_gpu() {
    let (mut cluster, node) = (lab(), gpu_node("n1"));
    assert_eq!(given(&cluster, &node, "nic:1(IDX:3),gpu:a:1(IDX:0)"), "1:[2]");
    for gres in ["", "gpu(CNT:1)", "gpu:a:1(IDX:4)", "gpu:a:1(IDX:N/A)", "gpu:a:2(IDX:0)"] {
        assert_eq!(given(&cluster, &node, gres), "1:?", "{gres}");
    }
    assert_eq!(given(&cluster, &with_minors("n1", [0, 1, 2, 3], true), "gpu:a:1(IDX:0)"), "1:?");
    cluster.live.as_mut().unwrap().nodes = live::nodes("NodeName=n1 Gres=gpu:a:3");
    assert_eq!(given(&cluster, &node, "gpu:a:1(IDX:0)"), "1:?");
}

#[test]
fn each_detector_has_its_order() {
    let (nodes, node) = ("NodeName=n1 Gres=gpu:4", with_minors("n1", [3, 2, 1, 0], false));
    for (detector, expected) in [("nvml", "1:[0]"), ("nvidia", "1:[3]"), ("rsmi", "1:?")] {
        let folder = Folder::ready(nodes).with("gres.conf", &format!("AutoDetect={detector}"));
        assert_eq!(given(&running(&folder, nodes), &node, "gpu:1(IDX:0)"), expected, "{detector}");
    }
}

#[test]
fn instances_in_our_own_lines_count_as_their_gpu() {
    let instance = |number: u32| MigInstance {
        profile: "3g.20gb".into(),
        uuid: None,
        gpu_instance: number,
        compute_instance: 0,
        memory_mib: None,
        devices: ["/dev/nvidia0".parse().unwrap()]
            .into_iter()
            .chain([number * 9, number * 9 + 1].map(DevicePath::of_capability))
            .collect(),
    };
    let node = node_with("n1", &[1, 1], |hardware| hardware.gpus[0].mig = Some([1, 2].map(instance).into()));
    let folder = Folder::confined();
    folder.write("24.11", "", std::slice::from_ref(&node)).unwrap();
    let cluster = running(&folder, "NodeName=n1 Gres=gpu:3");
    assert_eq!(given(&cluster, &node, "gpu:x:2(IDX:0-1)"), "1:[0]");
    assert_eq!(given(&cluster, &node, "gpu:y:1(IDX:2)"), "1:[1]");
}

#[test]
fn jobs_are_named_without_scontrol_and_private_ones_are_not_taken_for_none() {
    let (mut cluster, fleet) = (lab(), [gpu_node("n1"), gpu_node("n9")]);
    commands::play("$ --states=all\n7|7|ann|RUNNING|NONE|n1");
    let job = Job { id: "7".into(), user: "ann".into(), gpus: None };
    assert_eq!(cluster.jobs(&fleet, 0).unwrap(), [(fleet[0].name.clone(), vec![job])].into());
    commands::play("$ --states=all\n");
    cluster.live = Ok(live::Live::of_config(&format!("{CONFIG}\nPrivateData = jobs,usage")).unwrap());
    assert!(cluster.jobs(&fleet, 0).unwrap_err().to_string().contains("AdminLevel=Operator"));
}
