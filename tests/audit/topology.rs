//! `audit --fabric`: the site's switches and blocks beside the cables.

use super::{GPUS, NODE, Site, common::dumps::Fabric};

const RIGHT: &str = "SwitchName=s1 Nodes=n[1-3]\nSwitchName=s2 Nodes=n[4-6]\nSwitchName=top Switches=s[1-2]\n";

fn site(topology: &str) -> Site {
    let nodes = format!("NodeName=n[1-6] {NODE} Gres=gpu:4\nTopologyPlugin=topology/tree");
    let dump = Fabric::of(&[("a", "n1 n2 n3"), ("b", "n4 n5 n6 storage")]).dump();
    Site::new(&nodes, GPUS).with("topology.conf", topology).with("dump", dump)
}

#[test]
fn a_dump_needs_no_report() {
    let audit = |site: Site| site.0.run("hwmuster audit --slurm-conf . --slurm-version 24.11 --fabric dump");
    audit(site(RIGHT)).exits(0).says("6 nodes compared for Slurm 24.11: 0 wrong, 0 unchecked");
    let moved = RIGHT.replace("n[1-3]", "n[1-2]").replace("n[4-6]", "n[3-6]");
    audit(site(&moved)).exits(3).says("topology.conf:2: wrong: n3: ").says("Move it to \"s1\" at topology.conf:1");
    let other_cluster = Fabric::of(&[("a", "x1 x2")]).dump();
    audit(site(RIGHT).with("dump", other_cluster)).exits(3).says("0 nodes compared").says("the fabric's dump lacks it");
    audit(site(RIGHT).with("dump", "Switch")).exits(1);
    site(RIGHT).0.run("hwmuster audit --slurm-conf .").exits(2);
}

#[test]
fn the_patch_leaves_the_topology_to_the_site() {
    let site = site(&RIGHT.replace("n[1-3]", "n[2-3]"));
    let found = site.audit("--partial --format json").exits(3).json();
    assert_eq!((&found["findings"][0]["effect"], &found["nodes"]["wrong"]), (&"no-jobs".into(), &"n1".into()));
    let patch = site.audit("--partial --format patch").exits(3).says("No patch changes the topology");
    assert_eq!(patch.stdout, "");
    let fatal = site.with("topology.conf", RIGHT.replace("s[1-2]", "s[1-3]")).audit("--partial").exits(3);
    assert!(fatal.stdout.contains("has the child") && !fatal.stdout.contains("patch"), "{}", fatal.stdout);
}

#[test]
fn blocks_are_compared_with_the_reports() {
    let site = site("BlockName=b1 Nodes=n[1-3]\nBlockName=b2 Nodes=n[4-6]\n");
    let conf = site.0.read("slurm.conf").replace("topology/tree", "topology/block");
    let site = [1, 1, 2, 2, 2].into_iter().zip(1..).fold(site.with("slurm.conf", conf), |site, (clique, node)| {
        let domain = format!("7f3a0c11-2b44-4c55-8d66-0e77f8899aab.{clique}");
        site.report(&format!("n{node}"), |report| report["nvlink_domain"] = domain.into())
    });
    site.audit("--partial")
        .exits(3)
        .says("topology.conf:1: wrong: n3: it is in block")
        .says("unchecked: n6: no report");
}
