//! The next step to a fence, from states that the labs cannot hold still.

use std::net::TcpListener;

use super::Folder;
use crate::scheduler::{
    Fence, FenceKind,
    slurm::{
        cluster::Cluster,
        fence::Step,
        live::{Live, nodes},
    },
};

/// With `ReturnToService=2`, and one node as `scontrol` shows it.
fn cluster(state: &str, reason: &str) -> Cluster {
    let mut cluster = Folder::ready("").read("24.11", "");
    let mut live = Live::of_config("SLURM_VERSION = 24.11.5\nBOOT_TIME = 1\nReturnToService = 2").unwrap();
    live.nodes = nodes(&format!("NodeName=n1\n State={state}\n Reason={reason}\n"));
    cluster.live = Ok(live);
    cluster
}

#[test]
fn what_slurm_would_undo_is_no_fence() {
    let fence = Fence::of_node(FenceKind::Fault, "x");
    let fail = |rest: &str| Some(Step::Fail(format!("hwmuster fault: x{rest}")));
    for (state, reason, step) in [
        ("DOWN+DRAIN", "Reboot ASAP : reboot issued : reboot timed out", fail("")),
        ("DOWN", "bios : reboot timed out", fail(" | down for: bios : reboot timed out")),
        ("DOWN+DRAIN+REBOOT_ISSUED NextState=RESUME", "fan", fail(" | drained for: fan")),
        ("IDLE+DRAIN+POWER_DOWN", "hwmuster fault: x", fail("")),
        ("MIXED+POWERING_UP", "", fail("")),
        ("DOWN+DRAIN+REBOOT_ISSUED", "fan", None),
        ("DOWN+FAIL+REBOOT_ISSUED NextState=RESUME", "fan", None),
    ] {
        assert_eq!(cluster(state, reason).next_step("n1", Some(&fence)), step, "{state}");
    }
}

#[test]
fn a_node_that_is_off_is_reserved_before_it_is_closed_for_a_change() {
    let fence = Fence::of_node(FenceKind::Change, "x");
    assert_eq!(cluster("IDLE+POWERED_DOWN", "").next_step("n1", Some(&fence)), Some(Step::Reserve(FenceKind::Change)));
}

#[test]
fn a_persons_down_stays_closed_while_slurmd_runs() {
    let slurmd = TcpListener::bind("127.0.0.1:0").unwrap();
    let lifting = |state: &str, port: u16| {
        let cluster = cluster(&format!("{state} NodeAddr=127.0.0.1 Port={port}"), "hwmuster fault: x | down for: psu");
        cluster.keeping_down("n1", cluster.next_step("n1", None).unwrap())
    };
    let (port, undrain) = (slurmd.local_addr().unwrap().port(), Step::Undrain(Some("psu".into())));
    assert_eq!(lifting("DOWN+DRAIN", port), Step::Drain("psu".into()));
    assert_eq!(lifting("DOWN+DRAIN+NOT_RESPONDING", port), undrain);
    // Nothing can listen on this one.
    assert_eq!(lifting("DOWN+DRAIN", 0), undrain);
}
