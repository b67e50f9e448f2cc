//! `hwmuster bind`, through the real binary. It needs CPUs 0 and 1. The real launchers are in the Slurm lab.

#[path = "../common/mod.rs"]
mod common;
mod plan;
mod run;
mod snapshot;

use common::{
    data,
    host::{Host, Run},
    nvml::{Nvml, Scenario},
    ranks::{SHOW, TWO_GPUS, shown},
};

/// Keeps ranks from an agent of this machine, and from other tests' files.
const APART: &str = "export HWMUSTER_RUN_DIR=$PWD/run TMPDIR=$PWD; unset CUDA_VISIBLE_DEVICES OMP_NUM_THREADS";

/// Runs a script on CPUs 0 and 1.
fn run(host: &Host, script: &str) -> Run {
    host.run(&format!("{APART}; taskset -pc 0,1 $$ >/dev/null; {script}"))
}

/// Starts `count` ranks at once, as MPICH does.
fn launch(host: &Host, count: usize, arguments: &str) -> Run {
    let rank = format!("MPI_LOCALRANKID=$rank MPI_LOCALNRANKS={count} hwmuster bind {arguments}");
    let wait = "for pid in $pids; do wait $pid || status=$?; done; exit $status";
    run(host, &format!("for rank in $(seq 0 {}); do {rank} & pids+=\" $!\"; done; {wait}", count - 1))
}

fn two_gpus(host: &Host) -> (Nvml<'_>, String) {
    let nvml = Nvml::install(host, "n", &Scenario::of_topology(&data(TWO_GPUS)));
    let options = format!("--topology {} {}", data(TWO_GPUS), nvml.option());
    (nvml, options)
}
