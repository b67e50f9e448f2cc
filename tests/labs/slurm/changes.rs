//! Changes to nodes that are in service.

use super::rig::{GPU_NODE, GRES_FILE, NODES_FILE, Slurm, lab};
use crate::common::wait_until;

/// A new type name aborts the jobs of the old one if it is loaded under them.
pub fn a_change_waits_for_jobs_and_keeps_a_drain(release: &str) {
    let host = lab(release, &[]);
    let slurm = Slurm::start(&host);
    slurm.bring_up(&["n1", "n2"], GPU_NODE);
    let job = slurm.submit_gpu_job("n1");
    slurm.given(job);

    slurm.site.configure("[[policy]]\nproperties = { rack = 'a' }");
    slurm.site.admin("plan").exits(3).says("Features=rack_a");
    assert_eq!(slurm.node("n1", "AvailableFeatures"), "(null)");
    slurm.site.admin("apply").exits(0);
    assert_eq!(slurm.node("n1", "AvailableFeatures"), "rack_a");
    assert!(slurm.is_running(job) && slurm.drained("n1").is_none());

    // With its job suspended, Slurm shows the node as idle.
    host.ok(&format!("scontrol suspend {job}; scontrol update nodename=n2 state=drain reason='fan is loud'"));
    slurm.site.set("slurm", "gpu_types = { tesla_m2090 = 'fermi' }");
    slurm.site.configure("[[policy]]\nreserved_cores = 2");
    slurm.site.admin("apply");
    slurm.wait_for_drain("n1", "hwmuster change");
    slurm.site.wait_synced(&["n2"]);
    assert!(slurm.node("n2", "Gres").starts_with("gpu:fermi:4"));
    assert_eq!(slurm.drained("n2").as_deref(), Some("fan is loud"));
    assert!(host.read(GRES_FILE).contains("NodeName=n1 Name=gpu Type=tesla_m2090"));
    host.ok(&format!("scontrol resume {job}"));
    assert!(slurm.is_running(job));

    slurm.cancel(job);
    slurm.wait_for_state("n1", "IDLE");
    let job = slurm.submit("-w n1 --gres=gpu:fermi:4 --exclusive -C rack_a");
    assert!(slurm.given(job).cpus.into_iter().eq((2..16).chain(18..32)), "the first core of each socket is reserved");
    assert_eq!(slurm.drained("n2").as_deref(), Some("fan is loud"));
}

pub fn without_commands_restarts_are_asked_for(release: &str) {
    let host = lab(release, &[]);
    let mut slurm = Slurm::init(&host, "");
    slurm.site.start();
    let is_old = release == "bookworm";
    host.ok(&format!("cp {GPU_NODE} /etc/slurm-lab/n1.xml"));
    slurm.send(&slurm.report("n1", [0, 1, 2, 3]));
    if is_old {
        slurm.site.wait_for_log("a restart of slurmctld is due");
        slurm.site.admin("plan").exits(3).says("a restart of slurmctld is due");
        assert!(host.read(NODES_FILE).contains("NodeName=n1"));
        host.ok("scontrol ping; slurm-lab restart controller");
    }
    slurm.site.wait_synced(&["n1"]);
    slurm.daemons("start", "n1");
    slurm.wait_for_state("n1", "IDLE");

    // As at a boot, when the agent reports before slurmd starts.
    if !is_old {
        slurm.daemons("stop", "n1");
    }
    slurm.send(&slurm.report("n1", [2, 3, 0, 1]));
    wait_until("the new minors are written", || host.read(GRES_FILE).contains("File=/dev/nvidia[2-3] Cores=0-7"));
    if is_old {
        slurm.wait_for_plan("a restart of slurmctld is due");
        slurm.daemons("restart", "controller");
    }
    slurm.wait_for_plan("slurmd must be restarted");
    // Somebody erases the fence. On a node that has not registered, this works although it exits with 1.
    assert!(slurm.drained("n1").is_some());
    host.run("scontrol update nodename=n1 state=undrain");
    slurm.site.admin("apply");
    slurm.wait_for_drain("n1", "hwmuster change");
    slurm.daemons("restart", "n1");
    slurm.wait_for_state("n1", "IDLE");
    slurm.fill_gpus("n1", "--cpus-per-gpu=2");
    slurm.site.admin("plan").exits(0);
}
