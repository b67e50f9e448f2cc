//! What else looks after a site's Slurm: a health check, a topology, and configuration management.

use super::rig::{Slurm, lab_with};
use crate::{
    changes::{
        cluster::{Cluster, broken, healthy},
        rigs::Rig,
    },
    common::{site::CONFIG, wait_until},
};

pub fn a_node_in_no_switch_is_named(release: &str) {
    let lab = lab_with(release, "TopologyPlugin=topology/tree");
    let host = lab.host();
    host.write("/etc/slurm/topology.conf", "SwitchName=leaf Nodes=spare\n");
    let (cluster, slurm) = (Cluster::init(&lab, "").with(&[]), Slurm::beside(host));
    cluster.report("n1", &healthy("n1"));
    slurm.wait_for_state("n1", "IDLE");
    host.run("sbatch -w n1 --wrap true").exits(1);
    cluster.site.wait_for_log("it is in no switch");
    assert_eq!(cluster.listing("n1")["in_sync"], false);

    host.write("/etc/slurm/topology.conf", "SwitchName=leaf Nodes=spare,n1\n");
    cluster.site.admin("plan").exits(3).says("it is in no switch").says("topology.conf");
    host.ok("scontrol reconfigure");
    wait_until("the plan is empty", || cluster.site.admin("plan").code == Some(0));
    cluster.gpu_of("n1", lab.submit("n1"));
}

pub fn a_health_checks_drain_never_passes_for_ours(release: &str) {
    let lab = lab_with(release, "");
    let nodes = ["n1", "n2"];
    let (mut cluster, slurm) = (Cluster::init(&lab, "").with(&nodes), Slurm::beside(lab.host()));
    let reason = |node| slurm.host.ok(&format!("sinfo -h -n {node} -o %E")).trim().to_owned();
    nodes.iter().for_each(|node| cluster.report(node, &broken(node)));
    nodes.iter().for_each(|node| cluster.wait_fenced(node, "fault"));
    cluster.heal("n1");
    cluster.wait_open("n1");

    // A person opens the other, which is repaired, before we do.
    cluster.site.admin("hold n2").exits(0);
    cluster.heal("n2");
    lab.erase_fence("n2");
    cluster.site.admin("release n2").exits(0);

    // As NHC does, which keeps any reason that is there.
    for node in nodes {
        let kept = Some(reason(node)).filter(|reason| reason != "none").unwrap_or("NHC: disk is full".into());
        slurm.host.ok(&format!("scontrol update nodename={node} state=drain reason='{kept}'"));
    }
    cluster.site.start();
    nodes.iter().for_each(|node| cluster.heal(node));
    cluster.site.admin("apply");
    for node in nodes {
        assert_eq!(reason(node), "NHC: disk is full");
        lab.assert_waits(lab.submit(node));
    }
}

/// Slurm overwrites the reason of a node that it finds invalid, so our drains have to be recorded somewhere.
pub fn fence_mode_leaves_slurms_folder_alone(release: &str) {
    let lab = lab_with(release, "");
    let (cluster, slurm) = (Cluster::init(&lab, "").with(&["n1", "n2"]), Slurm::beside(lab.host()));
    let (host, nodes) = (slurm.host, ["n1", "n2"]);
    cluster.report("n1", &broken("n1"));
    cluster.site.wait_for_log("n1: fenced");
    host.ok(&format!("sed -i 's/^mode = .*/mode = \"fence\"/' {CONFIG}"));
    cluster.site.wait_for_log("in fence mode");
    let folder = || host.ok("stat -c '%n %y' /etc/slurm /etc/slurm/*");
    let before = folder();
    cluster.site.admin("doctor").says("Slurm lets root drain");
    cluster.report("n2", &broken("n2"));
    cluster.wait_fenced("n2", "fault");

    // Each slurmd finds too few GPUs, and then all again.
    host.ok("cd /etc/slurm-lab; cp -r /etc/slurm n1; sed -i '$d' n1/hwmuster-gres.conf; cp -r n1 n2; slurm-lab restart n[1-2]");
    nodes.iter().for_each(|node| slurm.wait_for_flag(node, "INVALID_REG"));
    host.ok("rm -r /etc/slurm-lab/n[12]; slurm-lab restart n[1-2]");
    nodes.iter().for_each(|node| cluster.heal(node));
    nodes.iter().for_each(|node| _ = cluster.gpu_of(node, lab.submit(node)));
    assert_eq!(folder(), before);

    let init = "hwmuster init --dir site --listen 127.0.0.1:7 --scheduler slurm --mode fence";
    host.run_as_user(init).exits(0).says("AdminLevel=Admin");
    let doctor = host.run_as_user("hwmuster doctor --config site/collector.toml");
    doctor.exits(3).says("Slurm does not let jobuser drain nodes").says("AdminLevel=Admin");
    assert_eq!(folder(), before);
}
