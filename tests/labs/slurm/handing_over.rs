//! A node goes from the site's lines to ours.

use super::rig::{CONF, GPU_NODE, NODES_FILE, RESTARTS, Slurm, lab};
use crate::common::wait_until;

/// Two models, of which one has a name for each socket.
pub fn typed_jobs_still_run(release: &str) {
    let host = lab(release, &[]);
    let mut slurm = Slurm::init(&host, RESTARTS);
    let line = "NodeName=n1 Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 Gres=gpu:left:2,gpu:right:1,gpu:t4:1";
    let gres = [("left", "[0-1]", "0-7"), ("right", "2", "8-15"), ("t4", "3", "8-15")].map(|(kind, minors, cores)| {
        format!("NodeName=n1 Name=gpu Type={kind} File=/dev/nvidia{minors} Cores={cores}")
    });
    host.ok(&format!("echo '{line}' >>{CONF}; echo '{}' >>/etc/slurm/gres.conf", gres.join("\n")));
    host.ok(&format!("cp {GPU_NODE} /etc/slurm-lab/n1.xml"));
    slurm.daemons("restart", "controller");
    slurm.daemons("start", "n1");
    wait_until("slurmd has registered", || slurm.node("n1", "Gres").contains("(S:"));

    host.ok(&format!("sed -i /^NodeName=n1/d {CONF} /etc/slurm/gres.conf"));
    slurm.site.start();
    let mut report = slurm.report("n1", [0, 1, 2, 3]);
    report["gpus"][3]["model"] = "Tesla T4".into();
    slurm.send(&report);
    wait_until("the node is ours", || host.read(NODES_FILE).contains("NodeName=n1"));
    slurm.site.wait_synced(&["n1"]);

    let jobs = ["left:2", "right:1", "t4:1"].map(|gpus| slurm.submit(&format!("--gres=gpu:{gpus} --mem=1")));
    assert_eq!(jobs.map(|job| Vec::from_iter(slurm.given(job).gpus)), [vec![0, 1], vec![2], vec![3]]);
    slurm.site.admin("plan").exits(0);
}
