//! Faults and kills while a write, or a person's command, stands still.

use std::fs;

use crate::{
    changes::{
        cluster::{Cluster, broken, healthy, renumbered},
        rigs::Rig,
    },
    common::{
        host::{Daemon, Host},
        nvml::Gpu,
        site::{CONFIG, Site},
        wait_until,
    },
    slurm::rig::{GPU_NODE, RESTARTS, Slurm},
};

/// Slurm's `distribute` command, which blocks for as long as the test likes.
struct Distribution<'a>(&'a Host);

impl<'a> Distribution<'a> {
    /// Call this before the collector starts.
    fn configure(site: &Site<'a>) -> Self {
        let command = "while [ -e /scratch/block ]; do touch /scratch/blocked; sleep 0.1; done";
        site.set("slurm", &format!("distribute = '{command}'\ntimeout = '10m'"));
        Self(site.host)
    }

    /// Returns once the write that `cause` leads to is blocked.
    fn block<T>(&self, cause: impl FnOnce() -> T) -> T {
        self.0.write("block", "");
        let result = cause();
        wait_until("`distribute` runs", || self.0.file("blocked").exists());
        result
    }

    fn unblock(&self) {
        fs::remove_file(self.0.file("block")).ok();
    }
}

/// A failing test prints a `plan`, which may wait for the write.
impl Drop for Distribution<'_> {
    fn drop(&mut self) {
        self.unblock();
    }
}

/// Runs one of the administrator's commands under a shell, since nsenter would stop together with its own child.
fn in_background<'a>(host: &'a Host, command: &str) -> Daemon<'a> {
    host.start("command", &format!("sh -c 'hwmuster {command} --config {CONFIG}; exit'"))
}

pub fn a_fault_during_the_nodes_own_change_stays_fenced(rig: &dyn Rig) {
    let cluster = Cluster::init(rig, "");
    let distribution = Distribution::configure(&cluster.site);
    let cluster = cluster.with(&["n1"]);
    let swapped = renumbered(&healthy("n1"));
    distribution.block(|| cluster.report("n1", &swapped));
    cluster.report("n1", &swapped.with(0, Gpu::lose));
    cluster.wait_fenced("n1", "fault");
    let job = rig.submit("n1");

    distribution.unblock();
    // It waits for the write to end, and is a whole pass itself.
    cluster.site.admin("apply");
    cluster.settle("n1");
    assert!(rig.fence("n1").is_some_and(|fence| fence.contains("fault")));
    rig.assert_waits(job);
    (0..3).for_each(|_| cluster.report("n1", &swapped));
    cluster.gpu_of("n1", job);
}

pub fn a_rollout_holds_up_no_fence(host: &Host) {
    let mut slurm = Slurm::init(host, RESTARTS);
    let distribution = Distribution::configure(&slurm.site);
    slurm.site.set("safety", "rolling_nodes = 1");
    slurm.site.start();
    slurm.bring_up(&["n1", "n2", "n3"], GPU_NODE);
    slurm.site.configure("[[policy]]\nhosts = 'n[1-2]'\nreserved_cores = 2");
    let mut apply = distribution.block(|| in_background(host, "apply"));

    let mut report = slurm.site.report("n3", GPU_NODE);
    report["gpus"].as_array_mut().unwrap().pop();
    slurm.send(&report);
    slurm.wait_for_drain("n3", "hwmuster fault");
    let job = slurm.submit_gpu_job("n3");

    distribution.unblock();
    wait_until("`apply` has ended", || !apply.is_running());
    slurm.site.wait_synced(&["n1", "n2"]);
    slurm.given(slurm.submit("-w 'n[1-2]' --gres=gpu:1"));
    assert!(slurm.drained("n3").is_some_and(|reason| reason.starts_with("hwmuster fault")));
    assert_eq!(slurm.job_state(job), "PENDING");
}

/// Stops the command that the file `suspend` names, once. It has read the nodes by then, so it wakes up outdated.
const SUSPENDING_SCONTROL: &str = r#"#!/bin/sh
/usr/bin/scontrol "$@"
status=$?
case "$*" in *show*node*)
  if grep -qszxf /scratch/suspend /proc/$PPID/cmdline; then
    rm /scratch/suspend
    kill -STOP $PPID
    echo $PPID >/scratch/suspended
  fi
esac
exit $status
"#;

pub fn a_suspended_command_holds_up_no_fence(rig: &dyn Rig) {
    let (cluster, host) = (Cluster::init(rig, ""), rig.host());
    host.write("scontrol", SUSPENDING_SCONTROL);
    host.ok(&format!("chmod +x scontrol; sed -i 's|^bin = .*|bin = \"/scratch\"|' {CONFIG}"));
    let cluster = cluster.with(&["n1", "n2"]);
    for (command, node) in [("plan", "n1"), ("apply", "n2")] {
        host.write("suspend", command);
        let mut process = in_background(host, command);
        wait_until(&format!("`{command}` is suspended"), || host.read("suspended").ends_with('\n'));
        cluster.report(node, &broken(node));
        cluster.wait_fenced(node, "fault");
        let job = cluster.assert_closed_for_fault(node);

        host.ok("kill -CONT $(cat suspended)");
        wait_until(&format!("`{command}` has ended"), || !process.is_running());
        cluster.settle(node);
        assert!(rig.fence(node).is_some_and(|fence| fence.contains("fault")));
        rig.assert_waits(job);
        host.ok("rm suspended");
    }
    // A fence that was lifted and put back would have let no job in only by luck.
    assert!(!cluster.site.admin("history").stdout.contains("unfenced"));
}

pub fn a_write_cut_off_by_a_kill_is_logged_after_the_restart(rig: &dyn Rig) {
    let cluster = Cluster::init(rig, "");
    let distribution = Distribution::configure(&cluster.site);
    let mut cluster = cluster.with(&["n1"]);
    let writes = |cluster: &Cluster| cluster.site.log().matches("n1: written to").count();
    let before = writes(&cluster);
    distribution.block(|| cluster.report("n1", &renumbered(&healthy("n1"))));
    cluster.site.collector = None;
    distribution.unblock();

    cluster.site.start();
    cluster.site.wait_synced(&["n1"]);
    cluster.gpu_of("n1", rig.submit("n1"));
    assert_eq!(writes(&cluster), before + 1);
}
