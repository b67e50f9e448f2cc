//! Drains: ours, a person's and Slurm's own.

use super::rig::{CONF, GPU_NODE, GRES_FILE, NODES_FILE, RESTARTS, Slurm, lab};
use crate::common::{site::CONFIG, wait_until};

pub fn only_our_own_drains_are_lifted(release: &str) {
    let host = lab(release, &[]);
    let slurm = Slurm::start(&host);
    let healthy = ["n1", "n2", "n3", "n4"].map(|node| slurm.bring_up_with_driver(node));
    let job = slurm.submit_gpu_job("n1");
    slurm.given(job);
    host.ok("scontrol update nodename=n2 state=drain reason='ticket 7'");
    host.ok("slurm-lab stop n4; scontrol update nodename=n4 state=down reason='Not responding'");
    host.ok(
        "scontrol create reservation=course starttime=now+86400 duration=60 flags=ignore_jobs users=jobuser nodes=n1",
    );
    for mut report in healthy.clone() {
        report["gpus"][1]["state"] = "lost".into();
        slurm.send(&report);
    }
    slurm.wait_for_drain("n1", "hwmuster fault");
    slurm.wait_for_drain("n3", "hwmuster fault");
    slurm.wait_for_drain("n4", "hwmuster fault");
    assert!(slurm.node("n1", "Reason").contains("0000:05:00.0"));
    slurm.wait_for_plan("reservation course");
    let waiting = slurm.submit("-w n1 -t 5");

    host.ok("scontrol update nodename=n1 state=resume");
    slurm.site.admin("apply");
    slurm.wait_for_drain("n1", "hwmuster fault");

    // A slurmd that finds too few GPUs makes Slurm 24.11 overwrite the reason.
    host.ok(
        "cp -r /etc/slurm /etc/slurm-lab/n3; sed -i '$d' /etc/slurm-lab/n3/hwmuster-gres.conf; slurm-lab restart n3",
    );
    wait_until("n3 is invalid", || slurm.node("n3", "State").contains("INVALID_REG"));
    assert_eq!(slurm.node("n3", "Reason").starts_with("gres/gpu"), release != "bookworm");
    slurm.site.admin("apply");
    host.ok("rm -r /etc/slurm-lab/n3; slurm-lab restart n3");

    for _ in 0..3 {
        healthy.iter().for_each(|report| slurm.send(report));
    }
    slurm.wait_for_state("n3", "IDLE");
    assert_eq!(host.ok("sinfo -h -n n3 -p all -o %E").trim(), "none", "our reason must not outlast our drain");
    wait_until("n1 is open", || slurm.drained("n1").is_none());
    slurm.given(waiting);
    wait_until("n4 is not drained", || slurm.drained("n4").is_none());
    assert!(slurm.node("n4", "State").starts_with("DOWN") && !slurm.node("n4", "Reason").contains("hwmuster"));
    assert_eq!(slurm.drained("n2").as_deref(), Some("ticket 7"));
    assert!(slurm.is_running(job));
}

/// From 24.11 each of these takes the place of our reason.
pub fn any_verdict_of_slurms_leaves_our_drain_ours(release: &str) {
    let host = lab(release, &[]);
    let mut slurm = Slurm::init(&host, RESTARTS);
    host.ok(&format!("sed -i s/GresTypes=gpu/GresTypes=gpu,scratch/ {CONF}; slurm-lab restart controller"));
    slurm.site.configure("[[slurm.nodes]]\noptions = 'Gres=scratch:8'\n[[policy]]\nreserved_cores = 2");
    slurm.site.start();
    let healthy = ["n1", "n2"].map(|node| slurm.bring_up_with_driver(node));
    for mut report in healthy.clone() {
        report["gpus"][1]["state"] = "lost".into();
        slurm.send(&report);
    }
    ["n1", "n2"].iter().for_each(|node| slurm.wait_for_drain(node, "hwmuster fault"));
    host.ok("cd /etc/slurm-lab; cp -r /etc/slurm n1; cp -r /etc/slurm n2
             sed -i s/scratch:8/scratch:4/ n1/hwmuster-nodes.conf
             sed -i 's/CpuSpecList=[^ ]*/CpuSpecList=4-5/' n2/hwmuster-nodes.conf; slurm-lab restart 'n[1-2]'");
    slurm.wait_for_flag("n1", "INVALID_REG");
    if release != "bookworm" {
        slurm.wait_for_drain("n1", "gres/scratch");
        slurm.wait_for_drain("n2", "CoreSpec differ");
    }
    slurm.site.admin("apply");
    host.ok("rm -r /etc/slurm-lab/n[12]; slurm-lab restart 'n[1-2]'");
    // The controller compares the reserved cores with those of the registration before.
    wait_until("n2 has registered", || slurm.node("n2", "CPUSpecList") == "0-1,16-17");
    slurm.daemons("restart", "n2");
    (0..3).for_each(|_| healthy.iter().for_each(|report| slurm.send(report)));
    ["n1", "n2"].iter().for_each(|node| drop(slurm.given(slurm.submit_gpu_job(node))));
}

pub fn faults_with_their_own_reasons_share_a_command(release: &str) {
    let host = lab(release, &[]);
    let mut slurm = Slurm::init(&host, RESTARTS);
    host.write("scontrol", "#!/bin/sh\necho \"$*\" >>/scratch/calls\nexec /usr/bin/scontrol \"$@\"\n");
    host.ok(&format!("chmod +x scontrol; sed -i 's|^bin = .*|bin = \"/scratch\"|' {CONFIG}"));
    slurm.site.set("safety", "brake_minimum = 3");
    slurm.site.start();
    let nodes = ["n1", "n2", "n3"];
    let healthy = nodes.map(|node| slurm.bring_up_with_driver(node));

    // So that one round finds all the faults.
    let set_mode = |mode| host.ok(&format!("sed -i 's/^mode = .*/mode = \"{mode}\"/' {CONFIG}"));
    set_mode("audit");
    slurm.site.wait_for_log("reloaded");
    for mut report in healthy {
        report["gpus"][1]["state"] = "lost".into();
        slurm.send(&report);
    }
    host.write("calls", "");
    set_mode("write");
    for node in nodes {
        slurm.wait_for_drain(node, "hwmuster fault");
        let reason = slurm.node(node, "Reason");
        assert!(reason.contains(&format!("GPU-{node}-1")) && !reason.contains('"'), "{reason}");
    }
    let calls = host.read("calls");
    // A pass has a round of its own, which the fence lane does not wait for if the machine is slow.
    let orders = calls.lines().filter(|call| !call.contains("show") && *call != "ping").count();
    assert!((1..=2).contains(&orders), "{calls}");
}

pub fn burn_in_and_retirement(release: &str) {
    let host = lab(release, &[]);
    let slurm = Slurm::start(&host);
    slurm.bring_up(&["n1"], GPU_NODE);
    let first = slurm.submit("--exclusive");
    slurm.given(first);
    let queued = slurm.submit("--exclusive");

    slurm.site.configure("[[policy]]\nhosts = 'n2'\nburn_in = true");
    slurm.site.admin("apply").exits(0);
    slurm.plug_in("n2", GPU_NODE);
    slurm.wait_for_state("n2", "IDLE+DRAIN");
    slurm.site.wait_synced(&["n2"]);
    assert!(slurm.node("n2", "Reason").starts_with("hwmuster burn-in"));
    assert!(!host.read(NODES_FILE).contains("State="));
    assert_eq!(slurm.job_state(queued), "PENDING");
    slurm.site.admin("release n2").exits(0);
    slurm.given(queued);

    let theirs = host.read(CONF);
    host.write(CONF, format!("{theirs}PartitionName=mine Nodes=n[1-2]\n"));
    slurm.site.admin("retire n2").says("slurm.conf:21 names it");
    assert!(host.read(NODES_FILE).contains("n[1-2]"));
    host.write(CONF, theirs);
    slurm.site.admin("retire n2");
    slurm.wait_for_drain("n2", "hwmuster");
    assert!(slurm.is_running(queued));
    slurm.cancel(queued);
    wait_until("Slurm has forgotten n2", || {
        host.run("scontrol ping && sinfo -h -o %N").stdout.ends_with("\nn1,spare\n")
    });
    assert!(!host.read(GRES_FILE).contains("n[1-2]") && slurm.is_running(first));
    assert!(host.read("/etc/slurm/hwmuster-fences.json").contains("\"n2\""));

    slurm.site.admin("accept n2");
    wait_until("n2 is back", || host.read(NODES_FILE).contains("n[1-2]") && !slurm.node("n2", "State").is_empty());
    slurm.site.admin("release n2");
    slurm.given(slurm.submit_gpu_job("n2"));
}
