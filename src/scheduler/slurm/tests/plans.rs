//! Changes to the nodes that are ours.

use insta::assert_snapshot;

use super::*;
use crate::scheduler::{Intent, Presence};

fn intending(intent: Intent, name: &str) -> DesiredNode {
    DesiredNode { intent, ..gpu_node(name) }
}

#[test]
fn what_changes_and_what_stays() {
    let folder = Folder::ready("PartitionName=mine Nodes=named\nNodeName=taken CPUs=32");
    let before = ["assumed", "kept", "named", "renumbered", "retired", "silent", "wobbly"];
    folder.write("24.11", "", &before.map(|name| with_minors(name, [1, 0, 2, 3], false))).unwrap();
    let ours = fs::read_to_string(folder.0.path().join(NODES_FILE)).unwrap();
    let folder = folder.with(NODES_FILE, &format!("{ours}NodeName=taken CPUs=2\n"));

    let mut wobbly = with_minors("wobbly", [1, 0, 2, 3], false);
    std::sync::Arc::get_mut(&mut wobbly.identity).unwrap().memory_mib = Some(128_509);
    let fleet = [
        with_minors("assumed", [0, 1, 2, 3], true),
        intending(Intent::Keep, "kept"),
        intending(Intent::Retire, "named"),
        gpu_node("renumbered"),
        intending(Intent::Retire, "retired"),
        intending(Intent::Retire, "unheard"),
        cpu_node("taken"),
        cpu_node("new.example.org"),
        wobbly,
    ];
    assert_snapshot!(folder.plan("24.11", &fleet));
    let plan = folder.read("24.11", "").compare(&fleet);
    assert!(plan.nodes.values().all(|node| node.busy.is_some()), "without a controller, no node is known to be idle");
    let new = plan.nodes.iter().filter(|(_, node)| node.presence == Presence::New).map(|(name, _)| name.as_str());
    assert_eq!(new.collect_vec(), ["new.example.org", "unheard"]);
}

#[test]
fn missing_lines_are_reported_and_stop_only_the_nodes_that_need_them() {
    let fleet = [cpu_node("c1"), gpu_node("g1")];
    let folder = Folder::new("GresTypes=mps\nSlurmctldParameters=enable_configless\nInclude ./hwmuster-nodes.conf", "");
    let mut cluster = folder.with(NODES_FILE, "").with(GRES_FILE, "").read("24.11", "");
    cluster.mode = Mode::Write;
    assert_snapshot!(text(&cluster.compare(&fleet)));
}

#[test]
fn the_administrators_lines_are_not_contradicted() {
    let fleet = [gpu_node("n1")];
    let inheriting = Folder::ready("").with("slurm.conf", &format!("NodeName=DEFAULT SocketsPerBoard=4\n{READY}"));
    assert!(inheriting.write("24.11", "", &fleet).unwrap_err().contains("inherit SocketsPerBoard"));
    assert!(Folder::ready("NodeName=DEFAULT SocketsPerBoard=4").write("24.11", "", &fleet).is_ok());
    let listed = Folder::ready("").with("gres.conf", "Name=gpu File=/dev/nvidia0");
    assert!(listed.write("24.11", "", &fleet).unwrap_err().contains("gres.conf:1 already lists GPUs"));
    let files = Folder::ready("PartitionName=gpu Default=YES").write("24.11", "[partitions]", &fleet).unwrap();
    assert!(!files.contains("PartitionName=gpu") && files.contains("PartitionName=cpu Nodes=n1\n"), "{files}");
}

#[test]
fn partitions_follow_new_nodes_but_new_settings_wait() {
    let folder = Folder::ready("");
    folder.write("24.11", "[partitions]", &[gpu_node("n1")]).unwrap();
    let plan = |settings| text(&folder.read("24.11", settings).compare(&[gpu_node("n2")]));
    assert!(plan("[partitions]").contains("cluster + PartitionName=gpu Nodes=n[1-2] DefCpuPerGPU=2\n"));
    assert!(plan("[partitions]\ngpu = 'fast'").contains("PartitionName=fast Nodes=n[1-2] DefCpuPerGPU=2 (on apply)"));

    let cluster = folder.read("24.11", "[partitions]\ngpu = 'fast'");
    let mut next = cluster.managed.clone();
    cluster.repartition(&mut next, false);
    assert_eq!(next, cluster.managed);
}

#[test]
fn a_stray_line_in_our_file_is_not_dropped() {
    let error = Files { nodes: "# ours\nSlurmdDebug=3\n".into(), gres: String::new() }.parse().unwrap_err();
    assert!(error.to_string().starts_with("hwmuster-nodes.conf:2 is not a line that hwmuster writes"));
}
