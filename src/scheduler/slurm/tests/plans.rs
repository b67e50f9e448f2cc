//! Changes to the nodes that are ours.

use insta::assert_snapshot;

use super::*;
use crate::scheduler::{Fence, FenceKind, Intent, Presence, Scheduler, command::stand_in};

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
    let stale = |plan: Plan| plan.nodes.into_iter().filter(|(_, it)| it.stale_devices).map(|(name, _)| name).join(" ");
    assert_eq!(stale(folder.read("24.11", "gpu_types = { nvidia_a100 = 'a' }").compare(&fleet)), "renumbered");
    let refused = folder.read("24.11", "").compare(&[with_minors("silent", [0, 1, 2, 5], false)]);
    assert!(refused.nodes.values().all(|node| node.refusal.is_some() && node.stale_devices));
}

#[test]
fn a_narrow_reading_agrees_with_a_full_one_and_outlasts_damage() {
    let folder =
        Folder::ready("MaxNodeCount=9").with("hwmuster-state.json", r#"{"fences": {"n1": "hwmuster fault: x"}}"#);
    folder.write("24.11", "", &["n1", "n2", "other"].map(gpu_node)).unwrap();
    let script = r#"case $* in ping) echo Slurmctld UP;; *config) printf 'SLURM_VERSION=24.11.5\nBOOT_TIME=1';;
        *'show node'*) for n in $(echo ${5:-n1,n2,other,dyn.a} | sed 's/n.1-2./n1,n2/; s/,/ /g'); do case $n in
            n?) printf 'NodeName=%s State=IDLE+DRAIN\nReason=Low CPUs\n' $n;;
            other | dyn.a) echo NodeName=$n State=IDLE+DYNAMIC_NORM;;
            *) echo Node $n not found; code=1;;
        esac; done; exit ${code:-0};; esac"#;
    ["scontrol", "squeue"].iter().for_each(|program| stand_in(&folder.0.path().join(program), script));
    let full = folder.read("24.11", "");
    let narrow = |node: &DesiredNode| {
        Cluster::read(&full.settings, Mode::Write, Scope::Nodes(std::slice::from_ref(&node.name))).unwrap()
    };
    let plan = |node: &DesiredNode| narrow(node).plan(std::slice::from_ref(node)).nodes.remove(&node.name).unwrap();
    let fleet = [with_minors("n1", [1, 0, 2, 3], false), gpu_node("n2"), gpu_node("dyn"), gpu_node("gone")];
    assert_eq!(full.plan(&fleet).nodes, fleet.iter().map(|node| (node.name.clone(), plan(node))).collect());
    let [n1, n2, _, gone] = &fleet;
    assert!(plan(n1).fence == Some(FenceKind::Fault) && plan(n2).closed_by_others);

    let retired = Some(Fence::of_node(FenceKind::Retired, "x"));
    for file in ["hwmuster-fences.json", "hwmuster-state.json", NODES_FILE] {
        fs::write(folder.0.path().join(file), "?").unwrap();
        for (node, presence) in [(n2, Presence::Described), (gone, Presence::Retired)] {
            assert!(narrow(node).fence_differs(node, retired.as_ref()));
            assert!(narrow(node).set_fences(&[(node, retired.clone())]).unwrap().failed.is_empty());
            assert_eq!((plan(node).presence, plan(node).fence), (presence, Some(FenceKind::Retired)));
            assert_eq!(plan(node).refusal.is_some(), file != "hwmuster-fences.json");
            narrow(node).set_fences(&[(node, None)]).unwrap();
            assert!(plan(node).fence.is_none() && !narrow(node).fence_differs(node, None));
        }
    }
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
    let error = Files { nodes: "# ours\nSlurmdDebug=3\n".into(), ..Files::default() }.parse().unwrap_err();
    assert!(error.to_string().starts_with("hwmuster-nodes.conf:2 is not a line that hwmuster writes"));
}
