//! The ways in which our files reach the nodes.

use super::rig::{CONF, GPU_NODE, GRES_FILE, NODES_FILE, RESTARTS, Slurm, lab};
use crate::common::wait_until;

/// Brings up n1, which has no folder in common with the controller, and has it take a change while n2 runs a job.
fn follows_a_change(slurm: &Slurm) {
    slurm.bring_up(&["n1", "n2"], GPU_NODE);
    let job = slurm.submit_gpu_job("n2");
    slurm.given(job);
    slurm.site.set("slurm", "gpu_types = { tesla_m2090 = 'fermi' }");
    slurm.site.admin("apply n1");
    slurm.site.wait_synced(&["n1"]);
    slurm.wait_for_state("n1", "IDLE");
    assert_eq!(slurm.node("n1", "Gres"), "gpu:fermi:4(S:0-1)");
    slurm.fill_gpus("n1", "--cpus-per-gpu=2");
    assert!(slurm.is_running(job));
}

pub fn configless_nodes(release: &str) {
    let host = lab(release, &[]);
    host.ok(&format!("echo SlurmctldParameters=enable_configless >>{CONF}; mkdir /etc/slurm-lab/n{{1,2}}"));
    follows_a_change(&Slurm::start(&host));
    assert_eq!(host.read("/var/spool/slurm/n2/conf-cache/hwmuster-gres.conf"), host.read(GRES_FILE));
}

pub fn by_command(release: &str) {
    let host = lab(release, &[]);
    let copy = "for n in $(scontrol show hostnames \"$HWMUSTER_NODES\"); do \
                test $n = spare || cp $HWMUSTER_FILES /etc/slurm-lab/$n/; done";
    let mut slurm = Slurm::init(&host, &format!("{RESTARTS}\ndistribute = '{copy}'"));
    host.ok("cp -r /etc/slurm /etc/slurm-lab/n1; cp -r /etc/slurm /etc/slurm-lab/n2");
    slurm.site.start();
    follows_a_change(&slurm);

    slurm.plug_in("n3", GPU_NODE);
    slurm.site.wait_for_log("the command in `distribute`");
    assert_eq!(slurm.node("n3", "State"), "");
    host.ok("cp -r /etc/slurm /etc/slurm-lab/n3");
    slurm.site.admin("apply n3");
    slurm.wait_for_state("n3", "IDLE");
}

pub fn rendered_only(release: &str) {
    let host = lab(release, &[]);
    let mut slurm = Slurm::init(&host, &format!("{RESTARTS}\nrender_to = '/scratch/repository'"));
    host.ok(&format!("mkdir repository; cp {GPU_NODE} /etc/slurm-lab/n1.xml"));
    let untouched = || host.ok("stat -c '%n %y' /etc/slurm/*; cat /var/log/slurm/control.log");
    let deploy = || host.ok("cp repository/*.conf /etc/slurm/; sleep 1.1; slurm-lab restart controller n1");
    let before = untouched();
    slurm.site.start();
    slurm.send(&slurm.report("n1", [0, 1, 2, 3]));
    slurm.site.wait_for_log("Deploy the files in /scratch/repository");
    assert_eq!(untouched(), before);
    deploy();
    slurm.site.wait_synced(&["n1"]);
    slurm.wait_for_state("n1", "IDLE");

    slurm.send(&slurm.report("n1", [2, 3, 0, 1]));
    slurm.wait_for_plan("Deploy the files");
    host.ok("sleep 1.1; slurm-lab restart controller n1");
    slurm.site.admin("apply").says("Deploy the files");
    slurm.wait_for_drain("n1", "hwmuster change");
    deploy();
    slurm.wait_for_state("n1", "IDLE");
    slurm.fill_gpus("n1", "--cpus-per-gpu=2");
}

pub fn reverted_files(release: &str) {
    let host = lab(release, &[]);
    let mut slurm = Slurm::start(&host);
    slurm.bring_up(&["n1"], GPU_NODE);
    let job = slurm.submit_gpu_job("n1");
    slurm.given(job);
    let written = host.read(NODES_FILE);
    for round in 0..3 {
        slurm.site.collector = None;
        host.ok(&format!("echo '# Managed elsewhere' | tee {NODES_FILE} >{GRES_FILE}"));
        slurm.site.start();
        if round < 2 {
            wait_until("the files are back", || host.read(NODES_FILE) == written);
            wait_until("they are loaded", || slurm.site.admin("plan").code == Some(0));
        }
    }
    slurm.site.wait_for_log("something keeps reverting our files");
    slurm.site.admin("plan").exits(3).says("something keeps reverting our files");
    assert!(!host.read(NODES_FILE).contains("n1"));
    slurm.site.admin("apply");
    wait_until("the files are back", || host.read(NODES_FILE) == written);
    slurm.site.wait_synced(&["n1"]);
    assert!(slurm.is_running(job) && slurm.drained("n1").is_none());
}
