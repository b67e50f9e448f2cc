//! From the cables of a simulated fabric, through the real `ibnetdiscover`, to the nodes that a job gets.

use itertools::Itertools;

use super::rig::{CONF, CPU_NODE, RESTARTS, Slurm, lab};
use crate::common::{
    dumps::Fabric,
    host::{Daemon, Host},
    site::CONFIG,
    wait_until,
};

const THEIRS: &str = "/etc/slurm/topology.conf";
const OURS: &str = "/etc/slurm/hwmuster-topology.conf";
const INCLUDE: &str = "Include hwmuster-topology.conf\n";
const DISCOVER: &str = "ibsim-run ibnetdiscover";

/// Neighbours by name are on different leaves, so a job gets one leaf only if Slurm knows the cables.
fn two_leaves() -> Fabric {
    Fabric::of(&[("a", "n1 n3 spare"), ("b", "n2 n4")])
}

/// It runs until the result is dropped.
fn simulate<'a>(host: &'a Host, fabric: &Fabric) -> Daemon<'a> {
    // The simulator knows no NDR, and gives out the addresses itself.
    host.write("fabric.net", fabric.dump().replace("NDR", "QDR").replace("lid 7", "lid 0"));
    host.write("ibsim.log", "");
    let simulator = host.start("ibsim", "stdbuf -oL ibsim -s -n fabric.net");
    simulator.wait_for_log("Network simulator ready");
    simulator
}

/// Runs a job, and gives its nodes.
#[track_caller]
fn nodes_of(slurm: &Slurm, options: &str) -> String {
    let names = slurm.host.run_as_user(&format!("timeout 60 srun {options} printenv SLURMD_NODENAME")).exits(0);
    names.stdout.lines().sorted().join(" ")
}

#[track_caller]
fn wait_until_all_is_done(slurm: &Slurm) {
    wait_until("the plan is empty", || slurm.site.admin("plan").code == Some(0));
}

pub fn jobs_follow_the_cables(release: &str) {
    let (host, mut fabric) = (lab(release, &[]), two_leaves());
    let simulator = simulate(&host, &fabric);
    host.write(THEIRS, "SwitchName=all Nodes=spare,n[1-4]\n");
    host.ok(&format!("echo TopologyPlugin=topology/tree >>{CONF}; echo '{DISCOVER}' >discover"));
    let mut slurm = Slurm::init(
        &host,
        &format!("{RESTARTS}\ndistribute = 'test ! -e /scratch/cut-off || kill -9 $PPID; test ! -e /scratch/no-route'"),
    );
    slurm.site.configure("[fabric]\ncommand = 'sh /scratch/discover'\nwrite = true");
    slurm.site.start();
    slurm.bring_up(&["n1", "n2", "n3", "n4"], CPU_NODE);
    let job = slurm.submit("-w n4");
    slurm.given(job);

    // The site's file is wrong, and ours takes its place.
    slurm.site.admin("topology --refresh");
    let plan = slurm.site.admin("plan").exits(3).says("topology.conf:1: n[2,4]: it is in switch \"all\"");
    plan.says("replace your switches and blocks with the line `Include hwmuster-topology.conf`");
    assert!(!host.file(OURS).exists());
    host.write("no-route", "");
    slurm.site.admin("apply").exits(1).says("written but not loaded").says("until it has distributed the file");
    host.ok("rm no-route");
    slurm.site.admin("apply").says("distributed the files");
    host.write(THEIRS, INCLUDE);
    slurm.site.admin("plan").exits(3).says("To change that, run `scontrol reconfigure`");
    host.ok("scontrol reconfigure");
    wait_until_all_is_done(&slurm);
    assert_eq!(nodes_of(&slurm, "-N2 --switches=1 -x n4"), "n1 n3");
    assert_eq!(nodes_of(&slurm, "-N4"), "n1 n2 n3 n4");

    // A cable is moved, and two nodes come, of which one is on no switch. The move waits.
    drop(simulator);
    fabric.plug("n3", 0, "b").plug("n5", 0, "a");
    let _simulator = simulate(&host, &fabric);
    host.write("discover", format!("{DISCOVER} -p"));
    slurm.site.admin("topology --refresh");
    slurm.bring_up(&["n5", "n6"], CPU_NODE);
    assert_eq!(nodes_of(&slurm, "-N2 --switches=1 -x n[3-4]"), "n1 n5");
    assert_eq!(nodes_of(&slurm, "-w n6"), "n6");
    slurm.site.admin("plan").exits(3).says("n3 in switch leaf-").says("n6: no dump has shown it");
    let audit = host.run(&format!("{DISCOVER} >dump; hwmuster audit --fabric dump")).exits(3);
    audit.says(": wrong: n3: it is in switch").says(": 1 wrong");

    // A dump that is cut short changes nothing, and a line that would kill slurmctld holds up the move.
    let written = host.read(OURS);
    host.write("discover", "head -c 900 /scratch/dump");
    slurm.site.admin("topology --refresh").says("it is cut short");
    host.write(THEIRS, format!("{INCLUDE}SwitchName=top Switches=uncabled,gone\n"));
    slurm.site.admin("apply").says("has the child \"gone\"");
    assert_eq!(host.read(OURS), written);

    // A write that is killed before the files are loaded is finished by the collector.
    host.write(THEIRS, INCLUDE);
    slurm.site.collector = None;
    host.ok(&format!("touch cut-off; hwmuster apply --config {CONFIG} || true; rm cut-off"));
    slurm.site.admin("plan").exits(3).says("has not loaded its place");
    slurm.site.start();
    slurm.site.wait_synced(&["n3"]);
    slurm.site.wait_for_log("may have been written to Slurm: ~ n3 in switch leaf-");
    wait_until("the move is loaded", || host.ok("scontrol show topology").contains("Nodes=n[2-4]"));
    assert_eq!(nodes_of(&slurm, "-N2 --switches=1 -x n[4-5]"), "n2 n3");

    slurm.site.admin("retire n6");
    wait_until("n6 is gone", || slurm.node("n6", "State").is_empty());
    assert!(!host.read(OURS).contains("uncabled") && slurm.is_running(job));
}

pub fn nvlink_domains_become_blocks(release: &str) {
    let host = lab(release, &[]);
    let mut slurm = Slurm::init(&host, RESTARTS);
    host.write(THEIRS, "BlockName=mine Nodes=spare\n");
    host.ok(&format!("echo TopologyPlugin=topology/block >>{CONF}; slurm-lab restart controller"));
    host.write("dump", two_leaves().dump());
    slurm.site.configure("[fabric]\ndumps = ['/scratch/dump']\nwrite = true");
    slurm.site.start();
    let report = |node: &str, clique: Option<u32>| {
        host.ok(&format!("cp {CPU_NODE} /etc/slurm-lab/{node}.xml"));
        let mut report = slurm.site.report(node, CPU_NODE);
        report["nvlink_domain"] = clique.map(|it| format!("7f3a0c11-2b44-4c55-8d66-0e77f8899aab.{it}")).into();
        slurm.send(&report);
    };
    let nodes = [("n1", Some(1)), ("n2", Some(2)), ("n3", Some(1)), ("n4", Some(2)), ("n5", None)];
    nodes.iter().for_each(|&(node, clique)| report(node, clique));
    nodes.iter().for_each(|(node, _)| slurm.wait_for_state(node, "IDLE"));
    slurm.site.admin("plan").says("n5,spare: it is in no NVLink domain");
    slurm.site.admin("apply");
    host.write(THEIRS, format!("{INCLUDE}BlockName=mine Nodes=spare,n5\n"));
    host.ok("scontrol reconfigure");
    wait_until_all_is_done(&slurm);
    assert_eq!(nodes_of(&slurm, "-N2 -x n[4-5]"), "n1 n3");

    // The first node of a further rack is a block below the size that there was.
    report("n6", Some(3));
    slurm.wait_for_state("n6", "IDLE");
    assert_eq!(nodes_of(&slurm, "-w n6"), "n6");
    wait_until_all_is_done(&slurm);

    // The site goes over to switches.
    host.write(THEIRS, INCLUDE);
    host.ok(&format!("sed -i s,topology/block,topology/tree, {CONF}"));
    slurm.site.admin("apply").says("reconfigured Slurm");
    assert_eq!(nodes_of(&slurm, "-N2 --switches=1 -x n[4-6]"), "n1 n3");
}

pub fn topology_yaml_is_printed_and_audited(release: &str) {
    let (host, mut fabric) = (lab(release, &[]), two_leaves());
    let simulator = simulate(&host, &fabric);
    let slurm = Slurm::start(&host);
    slurm.bring_up(&["n1", "n2", "n3", "n4"], CPU_NODE);
    host.ok(&format!(
        "{DISCOVER} >dump; hwmuster topology --fabric dump --format slurm-yaml >/etc/slurm/topology.yaml"
    ));
    host.ok("scontrol reconfigure");
    assert_eq!(nodes_of(&slurm, "-N2 --switches=1 -x n4"), "n1 n3");
    host.run("hwmuster audit --fabric dump").exits(0).says("5 nodes compared");

    drop(simulator);
    let _simulator = simulate(&host, fabric.plug("n3", 0, "b"));
    let audit = host.run(&format!("{DISCOVER} -p >dump; hwmuster audit --fabric dump")).exits(3);
    audit.says("topology.yaml:6: wrong: n3: it is in switch");

    slurm.plug_in("n5", CPU_NODE);
    slurm.wait_for_state("n5", "IDLE");
    host.run("sbatch -w n5 --wrap true").exits(1);
    slurm.site.admin("plan").exits(3).says("topology.yaml:2: it is in no switch");
}
