//! Xids and the boot gate's last stretch, from a real agent to what a job gets.

use super::rig::{CONF, GPU_NODE, Slurm, lab};
use crate::common::{
    data,
    kernel::KernelLog,
    nvml::{Error, Nvml, Scenario, Start},
    wait_until,
};

pub fn an_xid_keeps_jobs_off_until_its_release(release: &str) {
    let host = lab(release, &[]);
    let healthy = Scenario::of_topology(&data(GPU_NODE));
    let (nvml, log, gpu) = (Nvml::install(&host, "n1", &healthy), KernelLog::file(&host, "kmsg"), &healthy.gpus[1].pci);
    let node = format!("--node n1 --topology /scratch/{GPU_NODE} --kernel-log /scratch/kmsg {}", nvml.option());
    // The shipped examples, for this node.
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/examples");
    let [prolog, nhc] = ["slurm-prolog", "nhc.conf"].map(|name| {
        let text = std::fs::read_to_string(format!("{examples}/{name}")).unwrap();
        text.replace("/usr/bin/hwmuster --probe", &format!("/usr/local/bin/hwmuster --probe {node}"))
    });
    let nhc_check = || host.run(nhc.split_once(" -r 0 ").unwrap().1);
    host.write("prolog", prolog);
    host.ok(&format!("chmod +x prolog; echo Prolog=/scratch/prolog >>{CONF}; mkdir /run/hwmuster"));
    let mut slurm = Slurm::start(&host);
    host.ok(&format!("cp {GPU_NODE} /etc/slurm-lab/n1.xml"));
    let start_agent = || {
        host.write("agent.log", "");
        let agent = host.start("agent", &format!("hwmuster agent --credential credential --interval 1day {node}"));
        agent.wait_for_log("the collector has the report");
        agent
    };
    let gate = |options: &str| slurm.site.agent(&format!("{node} --wait-synced {options}"));

    [45, 13, 31, 94].into_iter().for_each(|xid| log.xid(gpu, xid));
    let agent = start_agent();
    slurm.wait_for_state("n1", "IDLE");
    let running = slurm.submit_gpu_job("n1");
    slurm.given(running);
    nhc_check().exits(0);

    log.xid(gpu, 79);
    slurm.wait_for_drain("n1", "hwmuster fault");
    assert!(slurm.node("n1", "Reason").contains("Xid 79"));
    let waiting = slurm.submit_gpu_job("n1");
    drop(agent);
    let agent = start_agent();
    (0..3).for_each(|_| drop(gate("").exits(0)));
    assert!(slurm.drained("n1").is_some() && slurm.is_running(running));
    assert_eq!(slurm.job_state(waiting), "PENDING");

    // The prolog finds the released Xid in the log, and lets the job start.
    // The manual's order keeps the node closed until the agent has heard of the release.
    host.ok("scontrol update nodename=n1 state=drain reason=reset");
    slurm.site.admin("release n1").exits(0);
    agent.signal("USR1");
    wait_until("the node's own check passes", || nhc_check().code == Some(0));
    host.ok("scontrol update nodename=n1 state=resume");
    slurm.given(waiting);
    drop(agent);
    drop(start_agent());
    gate("").exits(0);
    assert_eq!(slurm.drained("n1"), None);

    // The grace period is far longer than the gate's time. A busy machine may need a second try to hear of the fence.
    nvml.set(&healthy.starting(Start::Fails(Error::DriverNotLoaded)));
    wait_until("the gate lets the node pass", || gate("4s").code == Some(0));
    assert!(slurm.drained("n1").is_some_and(|reason| reason.contains("driver")));
    nvml.set(&healthy);
    wait_until("the node is open", || gate("").code == Some(0) && slurm.drained("n1").is_none());

    slurm.site.collector = None;
    log.xid(gpu, 79);
    nhc_check().exits(3);
    let refused = slurm.submit_gpu_job("n1");
    slurm.wait_for_drain("n1", "Prolog error");
    assert!(!slurm.is_running(refused));
}
