//! AMD's GPUs, of which KFD has told the order and the partitions.

use super::{
    NODE, Site,
    common::kfd::{self, AmdGpu},
};

/// KFD has the two GPUs of socket 1 first, and each GPU in this many partitions.
fn site(partitions: u8, gres: &str, lines: &str) -> Site {
    const TOPOLOGY: &str = "32-threads-4-gpus.xml";
    let site = Site::new(&format!("NodeName=n1 {} Gres={gres}", NODE.replace("62000", "30000")), lines);
    let [a, b, c, d] = kfd::addresses(&site.0, TOPOLOGY).map(|pci| AmdGpu::at(pci).divided(partitions));
    let options = kfd::install(&site.0, "n1", TOPOLOGY, &[c, d, a, b]);
    site.0.ok(&format!("hwmuster --probe --format json {options} >n1.json"));
    site
}

const NEAR_1: &str = "Name=gpu File=/dev/dri/renderD[128-131] Cores=8-15\n";
const NEAR_0: &str = "Name=gpu File=/dev/dri/renderD[132-135] Cores=0-7\n";

#[test]
fn partitions_are_checked_like_gpus() {
    let lines = format!("{NEAR_1}{NEAR_0}");
    site(2, "gpu:8", &lines).audit("").exits(0).says("0 wrong, 0 unchecked, 0 advice");
    site(2, "gpu:8", "AutoDetect=rsmi\n").confined().audit("").exits(0);
    site(2, "gpu:32", "AutoDetect=rsmi\n").audit("").exits(3).says("it declares 32 GPUs, and slurmd detects 8");
    site(1, "gpu:8", &lines).confined().audit("").exits(3).says("/dev/dri/renderD132 is no GPU of the node");

    let far = site(2, "gpu:8", "Name=gpu File=/dev/dri/renderD[128-135] Cores=0-7\n").confined();
    assert!(far.cure("").contains("File=/dev/dri/renderD[128-131] Cores=8-15"));
    let typed = |kind: &str| site(2, &format!("gpu:{kind}:8"), &lines.replace("gpu ", &format!("gpu Type={kind} ")));
    typed("mi300x_dpx").audit("").exits(0);
    assert!(typed("mi300x_cpx").cure("").contains("Gres=gpu:amd_instinct_mi300x_dpx_nps1:8"));
}

#[test]
fn without_a_cgroup_the_list_must_be_in_rocms_order() {
    let in_pci_order = || site(2, "gpu:8", &format!("{NEAR_0}{NEAR_1}"));
    in_pci_order().confined().audit("").exits(0);
    let site = in_pci_order();
    site.audit("").exits(3).says("is not in ROCm's order");
    site.cure("");
    assert!(site.0.read("gres.conf").ends_with(&format!("{NEAR_1}{NEAR_0}")), "{}", site.0.read("gres.conf"));
}
