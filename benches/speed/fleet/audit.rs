//! `hwmuster audit` on a large fleet's files and reports.

use itertools::Itertools;

use super::machine::{RACK, Reports, make_of};
use crate::{
    common::host::Host,
    measure::median_cost,
    table::{Figure, Row, Target},
};

const NODES: usize = 20_000;

/// Slurm's files with a line for each `per_line` nodes, of which every fourth has its sockets swapped.
fn write_files(host: &Host, nodes: usize, per_line: usize) {
    let list = |first: usize| format!("NodeName=gpu[{first:06}-{:06}]", first + per_line - 1);
    let shape = "Sockets=2 CoresPerSocket=56 ThreadsPerCore=2 RealMemory=2000000 Gres=gpu:h100:8";
    let node_lines = (0..nodes).step_by(per_line).map(|first| format!("{} {shape}\n", list(first))).join("");
    host.write("slurm.conf", format!("GresTypes=gpu\n{node_lines}PartitionName=all Nodes=ALL\n"));
    let line = |(first, socket): (usize, usize)| {
        let minors = (0..4).map(|index| (socket * 4 + index) ^ make_of(first)).join(",");
        let cores = ["0-55", "56-111"][socket ^ usize::from(first / per_line % 4 == 3)];
        format!("{} Name=gpu Type=h100 File=/dev/nvidia[{minors}] Cores={cores}\n", list(first))
    };
    host.write("gres.conf", (0..nodes).step_by(per_line).cartesian_product(0..2).map(line).join(""));
}

pub fn offline() -> Vec<Row> {
    let audit = |format| {
        format!("hwmuster audit --slurm-conf slurm.conf --slurm-version 24.11 --format {format} *.json || [ $? = 3 ]")
    };
    let [(full, peer), (tenth, _)] = [NODES, NODES / 10].map(|nodes| {
        let (host, reports) = (Host::local(), Reports::new());
        (0..nodes).for_each(|number| host.write(&format!("{number}.json"), reports.report(number)));
        let cases = [(RACK, "text"), (RACK, "patch"), (1, "text"), (1, "patch")];
        let costs = cases.map(|(per_line, format)| {
            write_files(&host, nodes, per_line);
            median_cost(&host, &audit(format))
        });
        (costs, median_cost(&host, "sha256sum *.json").0)
    });
    let names =
        ["a line for 500 nodes", "a line for 500 nodes, patch", "a line for each node", "a line for each node, patch"];
    let rows = |(name, ((time, memory), (small_time, small_memory)))| {
        let what = |figure| format!("Audit of {NODES} nodes, {name}: {figure}");
        [
            Row::new(what("time"), time)
                .beside("`sha256sum` of the reports", peer)
                .target(Target::AtMost(Figure::Time(std::time::Duration::from_secs(2)))),
            Row::new(what("memory"), memory)
                .beside("a tenth of the nodes", small_memory)
                .target(Target::AtMost(Figure::mib(200))),
            Row::new(what("growth"), time).beside("a tenth of the nodes", small_time).target(Target::RatioAtMost(10.0)),
        ]
    };
    names.into_iter().zip(full.into_iter().zip(tenth)).flat_map(rows).collect()
}
