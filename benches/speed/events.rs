//! From an Xid in the kernel's log to a drained node, through the real agent, collector and Slurm.

use std::{thread::sleep, time::Duration};

use itertools::Itertools;

use crate::{
    common::{
        data,
        host::Host,
        kernel::KernelLog,
        nvml::{Nvml, Scenario, Start},
    },
    fence::{TOPOLOGY, slurm_site},
    measure::{Process, median, race},
    table::{Figure, NO_LAB, Row, Target},
};

/// Each Xid has a node of its own.
const EACH: usize = 7;
const CASES: [&str; 3] = ["NVML answering", "NVML hanging", "NVML hanging since the agent's start"];
/// A node that is still open after this long counts as drained then.
const LIMIT: Duration = Duration::from_secs(8);
const TARGET: Duration = Duration::from_secs(3);
const STORM: usize = 200_000;

pub fn slurm() -> Vec<Row> {
    if !Host::has_lab("slurm", "trixie") {
        return vec![Row::skipped("Xid to drained node", NO_LAB)];
    }
    let nodes = (1..=EACH * CASES.len()).map(|node| format!("n{node}")).collect_vec();
    let lab = Host::lab("slurm", "trixie", &[("LAB_HOSTS", &nodes.join(" "))]);
    let mut site = slurm_site(&lab, &nodes.join(" "));
    site.set("safety", &format!("brake_minimum = {}", nodes.len()));
    site.start();
    let healthy = |node: &str| Scenario::of_topology(&data(TOPOLOGY)).on_node(node);
    let nvml = Nvml::install(&lab, "all", &healthy(""));
    let options = |node: &str| format!("--node {node} --topology {TOPOLOGY} {}", nvml.option());
    for node in &nodes {
        nvml.set(&healthy(node));
        site.agent(&options(node)).exits(0);
    }
    site.wait_synced(&nodes.iter().map(String::as_str).collect_vec());

    let gpu = &healthy("").gpus[0].pci;
    let mut memory = 0;
    let mut one_xid = |case: usize, node: &String| {
        let (working, hanging) = (healthy(node), healthy(node).starting(Start::Hangs));
        nvml.set(if case == 2 { &hanging } else { &working });
        let log = KernelLog::pipe(&lab, &format!("{node}.kmsg"));
        let agent = format!("hwmuster agent --credential credential --kernel-log {node}.kmsg {}", options(node));
        let agent = lab.start(node, &format!("env HWMUSTER_RUN_DIR=$(mktemp -d) {agent}"));
        if case == 2 {
            agent.wait_for_log("reporting to");
        } else {
            agent.wait_for_log("the collector has the report");
            // So that the Xids fall on any phase of the collector's timers.
            sleep(Duration::from_millis(fastrand::u64(200..1200)));
        }
        nvml.set(if case == 0 { &working } else { &hanging });
        let time = until_drained(&lab, node, gpu);
        if *node == nodes[0] {
            (0..STORM).for_each(|_| log.xid(gpu, 119));
            sleep(crate::agent::SETTLING * 2);
            memory = Process::new(&lab, agent.pid).own_memory();
        }
        time
    };
    let [drain] = race(&lab, EACH, ["scontrol update nodename=n1 state=drain reason=peer"]);
    lab.ok("scontrol update nodename=n1 state=undrain");
    let mut rows = Vec::new();
    for (case, nodes) in nodes.chunks(EACH).enumerate() {
        let times = nodes.iter().map(|node| one_xid(case, node)).collect_vec();
        for (which, time) in [("median", median(times.clone())), ("worst", times.into_iter().max().unwrap())] {
            let what = format!("Xid to drained node in Slurm, {}: {which} of {EACH}", CASES[case]);
            let row = Row::new(what, time).beside("`scontrol update state=drain`", drain);
            rows.push(row.target(Target::AtMost(Figure::Time(TARGET))));
        }
    }
    let what = format!("Agent after a storm of {STORM} Xids: its own memory");
    rows.push(Row::new(what, Figure::Bytes(memory)).target(crate::agent::OWN_MEMORY));
    rows
}

/// One shell writes the record, polls and reads the clock, so entering the lab is not counted.
fn until_drained(lab: &Host, node: &str, gpu: &str) -> Duration {
    let micros = lab.ok(&format!(
        r#"drained() {{ scontrol show node {node} | grep State=.*DRAIN; }} >/dev/null 2>&1
        if drained; then exit 1; fi
        start=${{EPOCHREALTIME/./}}
        echo '4,0,1,-;NVRM: Xid (PCI:{}): 79, made up' >{node}.kmsg
        until drained || ((${{EPOCHREALTIME/./}} - start > {})); do sleep 0.02; done
        echo $((${{EPOCHREALTIME/./}} - start))"#,
        gpu.trim_end_matches(".0"),
        LIMIT.as_micros()
    ));
    Duration::from_micros(micros.trim().parse().unwrap())
}
