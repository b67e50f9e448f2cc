//! Activations that fail, are cut short, or must not happen.

use super::rig::{CONF, CPU_NODE, GPU_NODE, GRES_FILE, NODES_FILE, RESTARTS, Slurm, lab};
use crate::common::{site::CONFIG, wait_until};

pub fn a_rejected_change_leaves_a_working_cluster(release: &str) {
    let host = lab(release, &[]);
    let mut slurm = Slurm::start(&host);
    slurm.bring_up(&["n1"], CPU_NODE);
    let job = slurm.submit("-w n1");
    slurm.given(job);
    slurm.site.collector = None;
    let (config, files) = (host.read(CONFIG), || host.read(NODES_FILE) + &host.read(GRES_FILE));
    let before = files();

    // The parser rejects the first; only the controller finds that there is no such resource, and 22.05's dies of it.
    for (options, message) in [
        ("Colour=red", "Slurm's parser rejects"),
        ("TRESBillingWeights=none_such=1", "The earlier files are back, and it runs"),
    ] {
        host.write(CONFIG, format!("{config}\n[slurm.partitions]\ngpu_options = '{options}'\n"));
        // The controller saves its jobs only every few seconds.
        let fresh = slurm.submit("-w n1");
        slurm.given(fresh);
        slurm.site.admin("apply").says(message);
        assert_eq!(files(), before);
        assert!(slurm.is_running(job) && slurm.is_running(fresh));
    }

    host.write(CONFIG, config);
    slurm.site.start();
    slurm.site.push("n77", GPU_NODE);
    slurm.bring_up(&["n2"], GPU_NODE);
    slurm.site.wait_for_log("its name does not resolve");
    slurm.site.collector = None;
    let before = files();

    // The node never gets the new files, so its slurmd contradicts the controller.
    host.ok(
        "cp -r /etc/slurm /etc/slurm-lab/n2; slurm-lab restart n2; scontrol update nodename=n2 state=drain reason=mine",
    );
    slurm.site.set("slurm", "gpu_types = { tesla_m2090 = 'fermi' }");
    slurm.site.admin("apply n2").exits(1).says("Slurm finds it invalid").says("earlier lines were put back");
    assert_eq!(files(), before);
    assert_eq!((slurm.node("n2", "State"), slurm.node("n2", "Reason")), ("IDLE+DRAIN".into(), "mine".into()));
    assert!(slurm.is_running(job));
    slurm.given(slurm.submit("-w n1"));
}

pub fn a_killed_write_is_finished(release: &str) {
    let host = lab(release, &[]);
    let once = |step: &str| format!("if rm /scratch/kill 2>/dev/null; then {step} kill -9 $PPID; exit; fi");
    let restart = format!("{}; slurm-lab restart controller", once("slurm-lab stop controller;"));
    let keys = match release {
        "bookworm" => RESTARTS.replace("slurm-lab restart controller", &restart),
        _ => format!("{RESTARTS}\ndistribute = '{}'", once("")),
    };
    let mut slurm = Slurm::init(&host, &keys);
    slurm.site.start();
    slurm.bring_up_with_driver("n1");
    slurm.bring_up_with_driver("n2");
    let job = slurm.submit_gpu_job("n2");
    slurm.given(job);

    let old_gres = host.read(GRES_FILE);
    host.write("kill", "");
    slurm.site.send(&slurm.report("n1", [3, 2, 1, 0]));
    wait_until("the collector is killed", || !slurm.site.collector.as_mut().unwrap().is_running());
    // As if the kill had come between the two renames.
    host.write(GRES_FILE, old_gres);
    host.ok("sed -i 's/\"swapping\": false/\"swapping\": true/' /etc/slurm/hwmuster-state.json");
    slurm.site.start();
    slurm.wait_for_state("n1", "IDLE");
    assert!(host.read(GRES_FILE).contains("NodeName=n1 Name=gpu Type=tesla_m2090 File=/dev/nvidia3 Cores=0-7"));
    slurm.fill_gpus("n1", "--cpus-per-gpu=2");
    assert!(slurm.is_running(job));
    slurm.site.admin("plan").exits(0);
}

pub fn nothing_is_loaded_that_would_undo_a_persons_work(release: &str) {
    let host = lab(release, &[]);
    let mut slurm = Slurm::init(&host, RESTARTS);
    let line = "NodeName=n1 Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 Gres=gpu:4";
    host.ok(&format!(
        "echo '{line}' >>{CONF}; echo 'NodeName=n1 Name=gpu File=/dev/nvidia[0-3]' >>/etc/slurm/gres.conf"
    ));
    host.ok(&format!("cp {GPU_NODE} /etc/slurm-lab/n1.xml; slurm-lab restart controller n1"));
    let job = slurm.submit_gpu_job("n1");
    slurm.given(job);

    // An edit that the administrator has not loaded yet.
    let theirs = host.read(CONF);
    host.write(CONF, theirs.replace("Gres=gpu:4", "Gres=gpu:2"));
    slurm.site.start();
    slurm.plug_in("n2", GPU_NODE);
    slurm.site.wait_for_log("would abort the jobs on n1");
    slurm.site.collector = None;
    host.write(CONF, format!("{theirs}PartitionName=typo Nodes=n77\n"));
    slurm.site.admin("apply").says("no NodeName line defines n77");
    host.write(CONF, theirs);
    host.ok("scontrol update partition=all state=down");
    slurm.site.admin("apply").says("partition all was set DOWN");
    assert!(!host.read(NODES_FILE).contains("n2"));

    // A controller that a person stopped stays stopped.
    slurm.daemons("stop", "controller");
    slurm.site.admin("apply");
    assert!(host.read(NODES_FILE).contains("n2"));
    host.run("scontrol ping").exits(1);
    slurm.site.admin("plan").exits(3).says("no answer from slurmctld");
    slurm.daemons("start", "controller");
    slurm.daemons("start", "n2");
    slurm.given(slurm.submit_gpu_job("n2"));
    assert!(slurm.is_running(job));

    // Handing a node over: it is rewritten only once its job has ended.
    host.ok(&format!("sed -i '/^NodeName=n1/d' {CONF} /etc/slurm/gres.conf"));
    slurm.site.start();
    slurm.plug_in("n1", GPU_NODE);
    slurm.wait_for_drain("n1", "hwmuster change");
    assert!(slurm.is_running(job));
    slurm.cancel(job);
    slurm.wait_for_state("n1", "IDLE");
    slurm.fill_gpus("n1", "--cpus-per-gpu=2");
}

pub fn a_new_nodes_slurmd_is_started_after_a_kill(release: &str) {
    let host = lab(release, &[]);
    let once = "[ -e /scratch/killed ] || { touch /scratch/killed; kill -9 $PPID; exit; }; slurm-lab restart";
    let mut slurm = Slurm::init(&host, &RESTARTS.replace("'slurm-lab restart \"", &format!("'{once} \"")));
    slurm.site.start();
    slurm.plug_in("n1", GPU_NODE);
    wait_until("the collector is killed", || host.file("killed").exists());
    slurm.site.start();
    slurm.wait_for_state("n1", "IDLE");
    slurm.site.wait_synced(&["n1"]);
}
