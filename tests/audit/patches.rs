//! What a patch changes, and what it leaves.

use super::{GPUS, NODE, Site, with_minors};

#[test]
fn a_line_is_split_only_where_its_nodes_differ() {
    let nodes = "NodeName=DEFAULT Sockets=2 CoresPerSocket=8 \\\n  ThreadsPerCore=2 RealMemory=65536 # 64 GB\n\
                 NodeName=n[1-3] NodeAddr=10.0.0.[11-13]  Gres=gpu:4   # rack 1\nNodeName=cpu1";
    let gres = "# GPUs\nName=gpu  file=/dev/nvidia[0-1]  cores=0-7    # left\nName=gpu  file=/dev/nvidia[2-3]  cores=16-31  # right\n";
    let site = || {
        let less = |name, mib: u64| move |site: Site| site.report(name, |report| report["memory_mib"] = mib.into());
        let site = less("n2", 64_200)(less("n3", 64_210)(Site::new(nodes, gres).confined()));
        site.report("cpu1", |report| report["gpus"] = serde_json::json!([]))
    };
    let alike = site().cure("");
    let renumbered = site().report("n2", |report| with_minors(report, [2, 3, 0, 1])).cure("");
    let smaller = site().report("n2", |report| drop(report["gpus"].as_array_mut().unwrap().pop())).cure("");
    let unreported = site();
    unreported.0.ok("rm n3.json");
    let unreported = unreported.with("gres.conf", GPUS.replace("8-15", "0-7")).cure("--partial");
    insta::assert_snapshot!([alike, renumbered, smaller, unreported].join("\n"));
}

#[test]
fn bytes_that_are_not_wrong_stay() {
    let gres = b"# caf\xe9\r\nName=gpu File=/dev/nvidia[0-1] Cores=0-7\r\ninclude more files.conf\r\n";
    let site = Site::new(&format!("NodeName=n1 {NODE} Gres=gpu:4"), "").with("gres.conf", gres);
    let site = site.with("more files.conf", "\u{feff}Name=gpu\u{a0}File=/dev/nvidia[2-3] Cores=0-7");
    site.cure("");
    assert_eq!(site.0.read("more files.conf"), "Name=gpu File=/dev/nvidia[2-3] Cores=8-15");

    let site = site.with("gres.conf", b"# caf\xe9\r\nName=gpu File=/dev/nvidia[0-3] Cores=0-7\r\n");
    site.cure("");
    let right =
        b"# caf\xe9\r\nName=gpu File=/dev/nvidia[0-1] Cores=0-7\r\nName=gpu File=/dev/nvidia[2-3] Cores=8-15\r\n";
    assert_eq!(std::fs::read(site.0.file("gres.conf")).unwrap(), right);
}

#[test]
fn a_default_that_is_included_twice_changes_only_for_those_that_need_it() {
    let site = Site::new("Include d.conf\nNodeName=n1\nInclude d.conf\nNodeName=n2", "");
    let patch = site.with("d.conf", "NodeName=DEFAULT RealMemory=250000\n").cure("--partial");
    assert!(patch.contains("+NodeName=n1 RealMemory=62259") && !patch.contains("a/d.conf"), "{patch}");
}

#[test]
fn what_is_missing_is_added() {
    let site = Site::new("", "").with("slurm.conf", format!("NodeName=n1 {NODE} Gres=gpu:ampere:4"));
    site.0.ok("rm gres.conf");
    site.cure("");
    assert!(site.0.read("slurm.conf").ends_with("Gres=gpu:ampere:4\nGresTypes=gpu\n"));
    assert_eq!(site.0.read("gres.conf"), GPUS.replace("Name=gpu", "NodeName=n1 Name=gpu Type=ampere"));
}

#[test]
fn without_a_safe_patch_there_is_none() {
    let nodes = format!("NodeName=n1 {NODE} Gres=gpu:4");
    let far = GPUS.replace("8-15", "0-7");
    let linked = Site::new(&nodes, &far);
    linked.0.ok("mv gres.conf real; ln -s real gres.conf");
    for (site, cause) in [
        (Site::new(&format!("{nodes}\nNodeName=n2 {NODE} Gres=gpu:4\nMaxNodeCount=9"), &far), "dynamic nodes"),
        (linked, "gres.conf is a symbolic link"),
        (Site::new(&format!("{nodes} Wieght=1"), &far), "Slurm has no key Wieght"),
        (Site::new(&nodes.replace("gpu:4", "gpu:3"), "Name=gpu File=/dev/nvidia[1-3]"), "Set ConstrainDevices=yes"),
        (Site::new(&format!("{nodes}\nInclude /nowhere/nodes.conf"), &far), "is not on this machine"),
    ] {
        assert_eq!(site.audit("--format patch").exits(3).says("no safe patch").says(cause).stdout, "");
    }
}
