//! Switches and blocks: the site's, and those that we write.

use std::collections::BTreeMap;

use insta::assert_snapshot;

use super::{
    super::{
        journal::{JOURNAL_FILE, Journal},
        source::{TOPOLOGY_CONF, TOPOLOGY_FILE, TOPOLOGY_YAML},
        topology_conf, topology_yaml,
    },
    *,
};
use crate::{
    fabric::{SwitchName, Tree},
    fuzz::{parts, target},
    hardware::{Guid, NodeName, NvlinkDomain},
    scheduler::{Intent, Topology, WriteOrder},
};

const TREE: &str = "TopologyPlugin=topology/tree\nNodeName=n[1-6]\n";
const BLOCKS: &str = "TopologyPlugin=topology/block\nNodeName=n[1-6]\n";
const INCLUDE: &str = "Include hwmuster-topology.conf\n";
const RIGHT: &str = "SwitchName=a Nodes=n[1-3]\nSwitchName=b Nodes=n[4-6]\nSwitchName=top Switches=a,b\n";
const YAML: &str = "---\n- topology: flat\n  flat: true\n- topology: ib\n  cluster_default: true\n  tree:\n    switches:\n      \
    - switch: top\n        children: a,b\n      - switch: a\n        nodes: n[1-3]\n      - {switch: b, nodes: 'n[4-5]'}\n\
    - topology: nvl\n  block:\n    block_sizes: [2, 4]\n    blocks:\n      - block: 1\n        nodes: n[1-2]\n";

fn names(list: &str) -> Vec<NodeName> {
    list.split(' ').map(|name| name.parse().unwrap()).collect()
}

/// Each leaf's hosts, all under one spine.
fn tree(leaves: &[&str]) -> Tree {
    let leaves: BTreeMap<_, _> =
        leaves.iter().zip(1..).map(|(hosts, guid)| (SwitchName::new(0, Guid(guid)), names(hosts))).collect();
    Tree {
        parents: leaves.keys().map(|&leaf| (leaf, SwitchName::new(1, Guid(9)))).collect(),
        leaves,
        ..Tree::default()
    }
}

fn cabled(is_ours: bool) -> Topology {
    Topology { tree: tree(&["n1 n2 n3", "n4 n5 n6"]), is_ours }
}

fn domain(clique: u32) -> NvlinkDomain {
    NvlinkDomain { cluster: 0xab.try_into().unwrap(), clique }
}

fn in_domains(cliques: &[u32]) -> Vec<DesiredNode> {
    let node =
        |(&clique, number)| node_with(&format!("n{number}"), &[0, 0], |it| it.nvlink_domain = Some(domain(clique)));
    cliques.iter().zip(1..).map(node).collect()
}

impl Folder {
    fn writer(&self, version: &str) -> Cluster {
        Cluster { mode: Mode::Write, ..self.read(version, "") }
    }

    /// The mistakes in the files, and the topology's plan.
    fn topology_plan(&self, version: &str, fleet: &[DesiredNode], topology: &Topology) -> String {
        let cluster = self.writer(version);
        let found = cluster.compare_topology(fleet, topology);
        let mut problems = cluster.lint(&cluster.managed).fatal(cluster.dialect().version);
        problems.extend(found.problems.clone());
        let plan = Plan { cluster: found.cluster_changes().collect(), problems, notes: found.notes, ..Plan::default() };
        text(&plan)
            .replace(self.0.path().to_str().unwrap(), "DIR")
            .replace("000000000000000", "")
            .replace("cluster ", "")
    }

    /// Writes the fleet and its topology, and gives the lines of that.
    fn write_topology(&self, version: &str, fleet: &[DesiredNode], topology: &Topology, approved: bool) -> String {
        let cluster = self.writer(version);
        self.write(version, "", fleet).unwrap();
        let order = WriteOrder { fleet, nodes: Vec::new(), cluster: approved, topology };
        let Some(text) = cluster.next_topology(&order, &self.writer(version).managed) else { return "no file".into() };
        fs::write(self.0.path().join(TOPOLOGY_FILE), &text).unwrap();
        text.lines().skip(1).join("\n").replace("000000000000000", "")
    }
}

#[test]
fn both_formats_by_version() {
    let domains = [(domain(1), names("n1 n2")), (domain(2), names("n3.example n4")), (domain(3), names("n5"))].into();
    let (tree, mut text) = (cabled(false).tree, String::new());
    for (blocks, version) in [(false, "22.05"), (true, "22.05"), (true, "23.11"), (true, "24.11"), (true, "25.05")] {
        let lines = topology_conf(&tree, &domains, blocks, version.parse().ok());
        text += &format!("## {version}\n{}", lines.unwrap_or_else(|cause| format!("{cause}\n")));
    }
    let yaml = topology_yaml(&tree, &domains);
    assert_snapshot!(text + &yaml);
    let folder = Folder::ready(TREE).with(TOPOLOGY_YAML, &yaml);
    assert_eq!(folder.topology_plan("26.05", &in_domains(&[1, 1, 2, 2, 3]), &cabled(false)), "");
}

#[test]
fn a_right_tree_passes_however_it_is_written() {
    let rails = "SwitchName=a0 Nodes=n[1-3]\nSwitchName=b1 Nodes=n[4-6]\nSwitchName=a1 Nodes=n1\n\
                 SwitchName=b0 Nodes=n[4-6],storage\nSwitchName=s0 Switches=a0,b0\nSwitchName=s1 Switches=a1,b1\n";
    let typed =
        "switchname = b \\\r\n NODES=n4,n5,n6 LinkSpeed=9 # rack 2\r\ninclude more\r\nSwitchName=t Switches=a,b";
    for conf in [RIGHT, rails, typed] {
        let folder = Folder::ready(TREE).with(TOPOLOGY_CONF, conf).with("more", "SwitchName=a Nodes=n[1-3]");
        assert_eq!(folder.topology_plan("22.05", &[], &cabled(false)), "", "{conf}");
    }
    let loose = YAML.replace("[2, 4]", "2").replace("nodes: 'n[4-5]'", "nodes: x, nodes: 'n[4-6]', rack: 2");
    let folder = Folder::ready(TREE).with(TOPOLOGY_YAML, &loose.replace('\n', "\r\n"));
    assert_eq!(folder.topology_plan("26.05", &[], &cabled(false)), "");
    assert_eq!(Folder::ready("").with(TOPOLOGY_CONF, "?").topology_plan("22.05", &[], &Topology::default()), "");
}

#[test]
fn a_node_with_a_cable_to_each_of_two_leaves_is_right_in_either_or_both() {
    for both in ["n5", "n5 n6", "n5 n6 n7 n8"] {
        let topology = Topology::of_cables(&[&format!("n1 n2 {both}"), &format!("n3 n4 {both}"), "n9"]);
        let (both, folder) = (both.replace(' ', ","), Folder::ready(&TREE.replace("1-6", "1-9")));
        let plan = |[a, b, c]: [&str; 3]| {
            let lines =
                format!("SwitchName=a Nodes=n1,n2,{a}\nSwitchName=b Nodes=n3,n4,{b}\nSwitchName=c Nodes=n9,{c}");
            fs::write(folder.0.path().join(TOPOLOGY_CONF), lines + "\nSwitchName=top Switches=a,b,c").unwrap();
            folder.topology_plan("24.11", &[], &topology)
        };
        for lists in [[&*both, "x", "x"], ["x", &both, "x"], [&both, &both, "x"]] {
            assert!(!plan(lists).contains("cables lead"), "{lists:?}: {}", plan(lists));
        }
        assert!(plan(["x", "x", &both]).contains("cables lead"));
    }
}

#[test]
fn each_mistake_is_named() {
    let (mut text, fleet) = (String::new(), in_domains(&[1, 1, 2, 2, 2]));
    let mut case = |title: &str, version, nodes: &str, file, lines: &str| {
        let plan = Folder::ready(nodes).with(file, lines).topology_plan(version, &fleet, &cabled(false));
        text += &format!("## {title}\n{plan}");
    };
    for (title, lines) in [
        ("swapped", RIGHT.replace("n[1-3]", "n[1-2,4]").replace("n[4-6]", "n[3,5-6]")),
        ("in two groups", RIGHT.replace("n[1-3]", "n[1-4]")),
        ("all in one", "SwitchName=a Nodes=n[1-6]".into()),
        ("a leaf for all besides", format!("{RIGHT}SwitchName=eth Nodes=n[1-6]")),
        ("left out", RIGHT.replace("n[4-6]", "n[4-5]")),
        ("no parent", RIGHT.replace("a,b", "a")),
        ("twice", format!("{RIGHT}SwitchName=top Switches=a")),
        ("missing child", RIGHT.replace("a,b", "a,b,c")),
        ("cycle", RIGHT.replace("a,b", "a,b,up\nSwitchName=up Switches=top")),
        ("both, and neither", format!("{RIGHT}SwitchName=c Nodes=x Switches=a\nSwitchName=d")),
        ("other lines", format!("{RIGHT}BlockName=x Nodes=n1\nBlockName=y Nodes=n2\nNodes=n3\nSwitchName=c Node=x")),
        ("lists", format!("{RIGHT}SwitchName=c Switches=s[1-\nSwitchName=d Switches=s[0-9999][0-9999]")),
        ("our file is missing", INCLUDE.into()),
    ] {
        case(title, "24.11", TREE, TOPOLOGY_CONF, &lines);
    }
    case("no file", "24.11", TREE, TOPOLOGY_YAML, YAML);
    case("no plugin", "24.11", "NodeName=n[1-6]", TOPOLOGY_CONF, RIGHT);
    case("not in the dump", "24.11", &TREE.replace('6', "7"), TOPOLOGY_CONF, &RIGHT.replace('6', "7"));
    let blocks = "BlockName=a Nodes=n[1-3]\nBlockName=b Nodes=n[4-6]\nBlockSizes=";
    case("blocks", "24.11", BLOCKS, TOPOLOGY_CONF, &format!("{blocks}4"));
    case("block sizes", "26.05", BLOCKS, TOPOLOGY_CONF, &format!("{blocks}4,12"));
    case("yaml", "26.05", TREE, TOPOLOGY_YAML, YAML);
    let partitions = "PartitionName=p Nodes=n[1-5]\nNodeSet=s Nodes=n[1-2,6]\nPartitionName=q Nodes=s Topology=nvl";
    case("by partition", "26.05", &format!("{TREE}{partitions}"), TOPOLOGY_YAML, YAML);
    case("node lines", "26.05", "NodeName=n[1-5]\nNodeName=n6 Topology=ib:top:c", TOPOLOGY_YAML, YAML);
    case("a node line with another's leaf", "26.05", "NodeName=n[1-5]\nNodeName=n6 Topology=ib:a", TOPOLOGY_YAML, YAML);
    let fatal = "NodeName=n[1-4]\nNodeName=n5 Topology=ib:top\nNodeName=n6 Topology=none:a,ib:b";
    case("node lines that stop slurmctld", "26.05", fatal, TOPOLOGY_YAML, YAML);
    case("bad yaml", "26.05", TREE, TOPOLOGY_YAML, &YAML.replace("- switch: a", "- swich: a"));
    assert_snapshot!(text);
}

#[test]
fn a_node_in_no_switch_is_named_once() {
    let (folder, fleet) = (Folder::ready(TREE).with(TOPOLOGY_YAML, YAML), [cpu_node("n6")]);
    assert_eq!(folder.plan("26.05", &fleet).matches("n6 problem: topology.yaml:4: it is in no switch").count(), 1);
    assert_eq!(folder.topology_plan("26.05", &fleet, &Topology::default()), "");
    assert!(folder.topology_plan("26.05", &fleet, &cabled(true)).contains("cannot include a file of ours"));
    assert_eq!(folder.write_topology("26.05", &[], &cabled(true), true), "no file");
}

#[test]
fn what_is_planned_is_written() {
    let (mut text, mut fleet) = (String::new(), Vec::new());
    let mut step = |title: &str, folder: &Folder, fleet: &[DesiredNode], leaves: &[&str], approved| {
        let topology = Topology { tree: tree(leaves), is_ours: true };
        let plan = folder.topology_plan("24.11", fleet, &topology);
        text += &format!("## {title}\n{plan}{}\n", folder.write_topology("24.11", fleet, &topology, approved));
    };
    let (before, after) = (["n1 n2 n3", "n4 n5"], ["n1 n2", "n3 n4 n5", "n7"]);
    let folder = Folder::ready("NodeName=n[1-6]");
    step("no dump", &folder, &fleet, &[], true);
    step("not approved", &folder, &fleet, &before, false);
    step("approved", &folder, &fleet, &before, true);
    let folder = folder.with("slurm.conf", &format!("{READY}{TREE}")).with(TOPOLOGY_CONF, INCLUDE);
    fleet.push(cpu_node("n7"));
    step("a node comes, and a move waits", &folder, &fleet, &after, false);
    step("the store is lost", &folder, &[], &[], true);
    fleet.push(DesiredNode { intent: Intent::Keep, ..cpu_node("n3") });
    step("n3 is to be kept", &folder, &fleet, &after, true);
    fleet = vec![DesiredNode { intent: Intent::Retire, ..cpu_node("n7") }];
    step("a node goes, and a move waits", &folder, &fleet, &after, false);
    let folder = folder.with(TOPOLOGY_CONF, &format!("{INCLUDE}SwitchName=top Switches=uncabled"));
    step("the site names a switch that would go", &folder, &[], &["n1 n2", "n3 n4 n5 n6"], true);
    let folder = folder.with(TOPOLOGY_CONF, &format!("{INCLUDE}SwitchName=leaf-0000000000000003 Nodes=n6"));
    step("the site has a name of ours", &folder, &[], &["n1 n2", "n3 n4", "n5"], true);
    step("the site places n6", &folder, &[], &after, true);

    let folder = folder.with("slurm.conf", &format!("{READY}{BLOCKS}")).with(TOPOLOGY_CONF, INCLUDE);
    step("blocks", &folder, &in_domains(&[1, 1, 1, 2, 2]), &[], true);
    let folder = folder.with(TOPOLOGY_CONF, &format!("{INCLUDE}BlockSizes=2"));
    step("a block below the site's size", &folder, &in_domains(&[1, 1, 1, 2, 2, 3]), &[], true);
    assert_snapshot!(text);
}

#[test]
fn the_lower_modes_show_what_write_mode_would_write() {
    let folder = Folder::ready(TREE).with(TOPOLOGY_CONF, &RIGHT.replace("n[4-6]", "n[4-5]"));
    let plan = |mode, is_ours| Cluster { mode, ..folder.read("24.11", "") }.compare_topology(&[], &cabled(is_ours));
    for mode in [Mode::Audit, Mode::Fence] {
        let shown = plan(mode, true);
        assert!(shown.cluster_changes().eq(plan(Mode::Write, true).cluster_changes()) && shown.moves.len() == 6);
        assert_eq!(shown.problems, plan(mode, false).problems);
    }
}

#[test]
fn a_node_that_the_dump_lacks_is_not_cut_off() {
    let seen = |leaves| Topology { tree: tree(leaves), is_ours: true };
    let folder = Folder::ready(TREE).with(TOPOLOGY_CONF, RIGHT);
    let one_leaf = Topology { tree: Tree { parents: BTreeMap::new(), ..tree(&["n1 n2"]) }, is_ours: true };
    assert!(folder.topology_plan("24.11", &[], &one_leaf).contains("problem: n[4-6]: no dump shows any node of its"));
    let whole =
        "SwitchName=leaf-1 Nodes=n[1-3]\nSwitchName=leaf-2 Nodes=n[4-6]\nSwitchName=spine-9 Switches=leaf-1,leaf-2";
    assert_eq!(folder.write_topology("24.11", &[], &seen(&["n1 n2", "n4"]), true), whole);

    // The store is lost, and the next dump shows one leaf, or another spine.
    let folder = folder.with(TOPOLOGY_CONF, INCLUDE);
    assert_eq!(folder.write_topology("24.11", &[], &one_leaf, true), whole);
    let mut other = seen(&["n1"]);
    other.tree.parents.values_mut().for_each(|spine| spine.guid = Guid(8));
    assert_eq!(folder.write_topology("24.11", &[], &other, true), whole.replace("spine-9", "spine-8"));

    let renamed = [DesiredNode { predecessor: "n9".parse().ok(), ..cpu_node("n7") }];
    assert!(folder.write_topology("24.11", &renamed, &seen(&["n1", "n4 n9"]), false).contains("Nodes=n[4-7]"));
}

#[test]
fn a_parent_over_two_subnets_and_lines_that_leave_us_no_node_are_told_of() {
    let apart = Topology { tree: Tree { parents: BTreeMap::new(), ..cabled(false).tree }, is_ours: false };
    let folder = Folder::ready(TREE).with(TOPOLOGY_CONF, RIGHT);
    assert!(folder.topology_plan("24.11", &[], &apart).contains("n[4-6]: no cable connects it"));
    folder.write_topology("24.11", &[], &cabled(true), true);
    let folder = folder.with(TOPOLOGY_CONF, &format!("{RIGHT}{INCLUDE}"));
    assert!(folder.topology_plan("24.11", &[], &cabled(true)).contains("n[1-6]: a line of yours places it"));
}

#[test]
fn a_reverted_file_is_put_back_and_without_the_setting_left_alone() {
    let folder = Folder::ready(TREE).with(TOPOLOGY_CONF, INCLUDE);
    let lines = folder.write_topology("22.05", &[], &cabled(true), true);
    let journal = Journal { written: Some(folder.writer("22.05").managed.render()), ..Journal::default() };
    let folder = folder.with(JOURNAL_FILE, &serde_json::to_string(&journal).unwrap()).with(TOPOLOGY_FILE, "# other");
    let lost = Topology { is_ours: true, ..Topology::default() };
    assert!(folder.topology_plan("22.05", &[], &lost).contains("hwmuster-topology.conf as we wrote it\n"));
    assert_eq!(folder.write_topology("22.05", &[], &cabled(false), true), "");
    assert_eq!(folder.write_topology("22.05", &[], &lost, false), lines);
}

target!(
    fuzz_slurm_topology,
    format!("{TREE}NodeName=n7 Topology=ib:top:c,nvl:1\n\n{INCLUDE}SwitchName=up Switches=top\n\n{RIGHT}\n{YAML}"),
    |text| {
        let [nodes, theirs, ours, yaml] = parts(text);
        let folder =
            Folder::ready(nodes).with(TOPOLOGY_CONF, theirs).with(TOPOLOGY_FILE, ours).with(TOPOLOGY_YAML, yaml);
        let fleet = in_domains(&[1, 1, 2, 2, 2, 2, 2, 3]);
        let plans = ["24.11", "26.05"].map(|version| {
            let cluster = Cluster { mode: Mode::Write, ..folder.try_read(version, "").ok()? };
            cluster.lint(&cluster.managed);
            Some(cluster.compare_topology(&fleet, &cabled(true)))
        });
        plans.iter().all(|plan| plan.as_ref().is_some_and(|plan| !plan.problems.is_empty()))
    }
);
