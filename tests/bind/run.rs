//! The process that the command becomes.

use std::os::unix::process::ExitStatusExt;

use super::*;
use crate::common::nvml::Error;

#[test]
fn each_rank_gets_its_cpus_and_its_gpu() {
    let host = Host::local();
    let (_nvml, options) = two_gpus(&host);
    let options = format!("{options} --memory none --strict");
    assert_eq!(shown(&launch(&host, 2, &format!("{options} -- {SHOW}")).exits(0).stdout), "0 0 A; 1 1 B");
    assert_eq!(shown(&launch(&host, 2, &format!("{options} --gpu all {SHOW}")).exits(0).stdout), "0 0 none; 1 1 none");
    let by_flags = format!("MPI_LOCALRANKID=0 MPI_LOCALNRANKS=9 hwmuster bind {options} --rank 1 --ranks 2 {SHOW}");
    assert_eq!(shown(&run(&host, &by_flags).exits(0).stdout), "0 1 B");
}

#[test]
fn libraries_are_told_the_card_and_the_threads() {
    let command = format!("hwmuster bind --topology {} --rank 1 --ranks 2 -- env", data("two-gpus-two-cards.xml"));
    let run = run(&Host::local(), &command).exits(0).says("\nUCX_NET_DEVICES=rdma1:1\n").says("\nFI_EFA_IFACE=rdma1\n");
    assert!(!run.says("\nOMP_NUM_THREADS=1\n").stdout.contains("NCCL_IB_HCA"));
}

#[test]
fn the_kernel_has_the_memory_policy() {
    let policy = |mode| run(&Host::local(), &format!("hwmuster bind {mode} -- head -1 /proc/self/numa_maps")).exits(0);
    policy("").says(" bind:");
    policy("--memory prefer").says(" prefer");
    policy("--memory none").says(" default");
}

#[test]
fn status_signals_and_arguments_are_the_commands_own() {
    let host = Host::local();
    run(&host, "hwmuster bind -- sh -c 'exit 42'").exits(42);
    let killed = host.command(&format!("{APART}; exec hwmuster bind -- sh -c 'kill -USR1 $$'")).status().unwrap();
    assert_eq!(killed.signal(), Some(10));
    let ignored = "grep -E '^Sig(Ign|Blk)' /proc/self/status";
    assert_eq!(run(&host, &format!("hwmuster bind {ignored}")).stdout, run(&host, ignored).stdout);
    assert_eq!(run(&host, r"hwmuster bind printf %s $'\xff' --gpu '' | od -An -tx1").stdout, " ff 2d 2d 67 70 75\n");
    run(&host, "hwmuster bind -- no-such-program").exits(127).says("cannot run no-such-program");
    run(&host, "hwmuster bind -- /dev/null").exits(126);
    run(&host, "hwmuster bind --rank 2 --ranks 2 -- true").exits(2).says("no rank 2 among 2");
}

#[test]
fn a_trouble_is_said_once_and_the_command_runs() {
    let host = Host::local();
    let (nvml, options) = two_gpus(&host);
    nvml.set(&Scenario::of_topology(&data(TWO_GPUS)).starting(common::nvml::Start::Fails(Error::DriverNotLoaded)));
    for (count, options, cause) in [
        (6, format!("--topology {} --memory none", data(TWO_GPUS)), "6 ranks share 2 CPUs"),
        (2, "--topology missing.xml".into(), "the ranks are not bound: cannot use the topology file"),
        (2, format!("{options} --memory none"), "without regard to GPUs"),
    ] {
        let run = launch(&host, count, &format!("{options} -- echo ran")).exits(0).says(cause);
        assert_eq!((run.stdout.lines().count(), run.stderr.lines().count()), (count, 1), "{run:?}");
        assert_eq!(launch(&host, count, &format!("{options} --strict -- echo ran")).exits(1).says(cause).stdout, "");
    }
    // Rank 0 knows nothing of this one.
    let excess = "for rank in 2 3 4; do MPI_LOCALRANKID=$rank MPI_LOCALNRANKS=2 hwmuster bind true & done; wait";
    assert_eq!(run(&host, excess).exits(0).says("among 2").stderr.lines().count(), 1);
    run(&host, "MPI_LOCALRANKID=x MPI_LOCALNRANKS=2 hwmuster bind echo ran").exits(0).says("ran").says("no number");
}
