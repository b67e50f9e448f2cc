//! Events, links, ports and failed queries over a node's life.

use super::*;
use crate::{
    hardware::{NvLink, Port, PortState},
    health::{Cause, Check, xid::Xid},
};

/// Each GPU has 4 links to each other one, and there is one port.
fn linked() -> Report {
    changed(|hardware| {
        let all = hardware.gpus.iter().map(|gpu| gpu.pci).collect_vec();
        for gpu in &mut hardware.gpus {
            let peers = all.iter().filter(|&&peer| peer != gpu.pci);
            gpu.nvlinks = peers.clone().map(|&peer| NvLink { peer, links: 4, via_switch: false }).collect();
            (gpu.nvlinks_up, gpu.xgmi_peers) = (Some(12), Some(peers.copied().collect()));
        }
        let (pci, state) = ("41:00.0".parse().ok(), PortState::Active);
        hardware.ports =
            Some(vec![Port { card: "mlx5_0".into(), number: 1, pci, state, rate_gbps: Some(400), guid: None }]);
    })
}

fn linked_but(change: impl FnOnce(&mut Hardware)) -> Report {
    let mut report = linked();
    change(&mut report.hardware);
    report
}

fn port(state: PortState) -> Report {
    linked_but(|hardware| hardware.ports.as_mut().unwrap()[0].state = state)
}

fn finding(code: &str) -> Report {
    let mut report = linked();
    report.findings.push(Check::finding(code, code));
    report
}

fn xid(number: u32, sequence: u64) -> Report {
    let mut report = linked();
    report.findings.extend(Xid(number).finding(&report.hardware.gpus[1], sequence));
    report
}

impl Life {
    fn linked() -> Self {
        let mut life = Self::from(linked());
        life.repeat(2, &linked());
        life
    }

    fn rate(&mut self, code: &str, action: Action) {
        self.ratings.by_code.insert(code.parse().unwrap(), action);
    }

    fn findings(&self) -> Vec<String> {
        self.node.latest.findings.iter().map(|it| format!("{} {}", it.severity, it.code)).collect()
    }
}

#[test]
fn an_xid_lasts_until_a_new_boot() {
    let mut life = Life::linked();
    life.report(xid(119, 70));
    life.repeat(5, &linked());
    assert_eq!((life.faults(), life.node.watch.causes()), (vec![Some(0x11)], vec![Cause::Xid]));
    life.boot = "b";
    life.repeat(3, &linked());
    assert_eq!(life.node.watch.health(), Health::Healthy);
}

#[test]
fn a_first_report_with_an_xid_of_a_gpu_that_is_gone_is_not_accepted() {
    let mut report = xid(79, 70);
    report.hardware.gpus.remove(1);
    let life = Life::from(report);
    assert_eq!((life.faults(), life.node.watch.admitted), (vec![Some(0x11)], false));
}

#[test]
fn a_released_xid_is_not_revived_and_a_later_one_counts() {
    let mut life = Life::linked();
    life.report(xid(119, 70));
    life.node.release();
    [70, 65].into_iter().for_each(|sequence| drop(life.report(xid(119, sequence))));
    assert_eq!((life.faults(), life.findings()), (vec![], vec![]));
    life.report(xid(119, 71));
    assert_eq!(life.faults().len(), 1);
    life.node.release();
    life.boot = "b";
    life.report(xid(119, 3));
    assert_eq!(life.faults().len(), 1);
}

#[test]
fn no_xid_of_an_application_is_a_finding_and_a_contained_error_only_warns() {
    let mut life = Life::linked();
    [8, 13, 31, 43, 45, 68, 94].into_iter().for_each(|number| drop(life.report(xid(number, number.into()))));
    assert_eq!((life.faults(), life.findings()), (vec![], vec!["warning xid-94".into()]));
}

#[test]
fn reports_that_events_set_off_prove_no_recovery() {
    let mut life = Life::linked();
    life.report(lost(0));
    life.occasion = Occasion::Event;
    life.repeat(9, &linked());
    life.occasion = Occasion::Timer;
    life.repeat(2, &linked());
    assert_eq!(life.faults().len(), 1);
    life.report(linked());
    assert_eq!(life.node.watch.health(), Health::Healthy);
}

#[test]
fn a_failed_query_lifts_no_fence_unless_it_could_only_have_warned() {
    for (hidden, remaining) in [(Check::REMAPPING_PENDING, 1), (Check::SLOWDOWN, 0)] {
        for action in [Action::Warn, Action::Ignore] {
            let (mut life, mut blind) = (Life::linked(), finding(Check::QUERY_FAILED));
            life.rate(Check::QUERY_FAILED, action);
            blind.findings[0].hides = vec![hidden.into()];
            life.report(finding(Check::REMAPPING_PENDING));
            life.repeat(5, &blind);
            assert_eq!(life.faults().len(), remaining, "{action:?}");
        }
    }
}

#[test]
fn a_link_that_was_up_is_missed_after_a_reboot_too_and_accept_takes_it_as_it_is() {
    let cut = linked_but(|hardware| hardware.gpus[..2].iter_mut().for_each(|gpu| gpu.nvlinks_up = Some(11)));
    let mut life = Life::linked();
    life.boot = "b";
    life.report(cut.clone());
    assert_eq!(life.faults(), [Some(0x10), Some(0x11)]);
    life.repeat(5, &linked_but(|hardware| hardware.gpus.iter_mut().for_each(|gpu| gpu.nvlinks_up = None)));
    assert_eq!(life.faults().len(), 2);
    life.report(cut.clone());
    life.node.accept().unwrap();
    life.report(cut.clone());
    assert_eq!((life.faults(), life.node.accepted.gpus.len()), (vec![], 4));
    life.report(linked());
    life.report(cut);
    assert_eq!(life.faults().len(), 2);
}

#[test]
fn a_record_from_before_the_checks_learns_links_ports_and_serials_without_a_change() {
    let mut life = Life::from(healthy());
    life.report(linked_but(|hardware| hardware.gpus[2].serial = Some("1562821083903".into())));
    assert_eq!((life.node.earlier.len(), life.faults()), (0, vec![]));
    life.report(linked_but(|hardware| {
        hardware.gpus[0].xgmi_peers.as_mut().unwrap().pop();
        hardware.gpus.remove(2);
    }));
    let trouble = life.node.watch.trouble().unwrap();
    assert!(
        trouble.contains("serial 1562821083903") && trouble.contains("no longer reaches 0000:13:00.0"),
        "{trouble}"
    );
}

#[test]
fn links_to_a_lost_gpu_are_no_fault_of_its_peers_even_if_they_came_up_after_the_first_report() {
    let unlinked = |hardware: &mut Hardware| {
        let last = hardware.gpus[3].pci;
        for gpu in &mut hardware.gpus {
            gpu.nvlinks.retain(|link| link.peer != last && gpu.pci != last);
            gpu.nvlinks_up = Some(8).filter(|_| gpu.pci != last);
        }
    };
    for first in [linked(), linked_but(unlinked)] {
        let mut life = Life::from(first);
        life.report(linked());
        life.report(linked_but(|hardware| {
            unlinked(hardware);
            hardware.gpus.pop();
            hardware.gpus.iter_mut().for_each(|gpu| gpu.xgmi_peers.as_mut().unwrap().truncate(2));
        }));
        assert_eq!(life.faults(), [Some(0x13)]);
    }
}

#[test]
fn links_to_switches_get_the_grace_period_until_a_boot_has_had_them_all() {
    let switched = |up: [u32; 4]| {
        linked_but(|hardware| {
            for (gpu, up) in hardware.gpus.iter_mut().zip(up) {
                gpu.nvlinks_up = Some(up);
                gpu.nvlinks.iter_mut().for_each(|link| link.via_switch = true);
            }
        })
    };
    let (whole, partly) = (switched([12; 4]), switched([12, 12, 7, 0]));
    let mut life = Life::from(whole.clone());
    life.boot = "b";
    life.report(partly.clone());
    assert_eq!(life.node.watch.health(), Health::Doubtful);
    // The Fabric Manager is restarted.
    for report in [whole.clone(), switched([0; 4]), partly.clone(), whole.clone()] {
        life.report(report);
        assert_eq!(life.faults(), []);
    }
    life.report(partly.clone());
    assert_eq!(life.faults(), [Some(0x12), Some(0x13)]);

    life.repeat(3, &whole);
    life.boot = "c";
    life.repeat(6, &partly);
    assert_eq!(life.faults(), [Some(0x12), Some(0x13)]);
}

#[test]
fn a_fabric_whose_registering_is_tolerated_clears_no_link() {
    let mut cut = linked_but(|hardware| hardware.gpus[0].nvlinks_up = Some(11));
    let mut life = Life::linked();
    life.rate(Check::FABRIC_REGISTERING, Action::Ignore);
    life.report(cut.clone());
    cut.findings = finding(Check::FABRIC_REGISTERING).findings;
    life.repeat(5, &cut);
    assert_eq!(life.faults(), [Some(0x10)]);
}

#[test]
fn an_xid_keeps_the_serial_when_the_driver_stops_answering() {
    let mut named = linked_but(|hardware| hardware.gpus[1].serial = Some("1562821083903".into()));
    named.findings.extend(Xid(119).finding(&named.hardware.gpus[1], 70));
    let mut life = Life::linked();
    life.report(named);
    assert_eq!(life.report(xid(119, 70)), []);
    assert!(life.node.watch.trouble().unwrap().contains("serial 1562821083903"));
}

#[test]
fn what_takes_time_after_a_boot_gets_the_grace_period_and_then_the_sites_action() {
    let untrained = linked_but(|hardware| hardware.gpus.iter_mut().for_each(|gpu| gpu.nvlinks_up = Some(0)));
    for report in [port(PortState::Down), finding(Check::FABRIC_REGISTERING), untrained] {
        let mut life = Life::linked();
        life.repeat(5, &report);
        assert_eq!(life.node.watch.health(), Health::Doubtful);
        life.report(report.clone());
        assert_eq!(life.faults(), [None]);

        let mut life = Life::linked();
        life.ratings = Ratings::new(Action::Warn);
        assert_eq!((0..5).flat_map(|_| life.report(report.clone())).collect_vec(), []);
        assert_eq!(life.report(report), [EventKind::Finding]);
        assert_eq!(life.node.watch.health(), Health::Healthy);
    }
}

#[test]
fn a_port_gets_its_grace_anew_at_each_boot_and_may_be_renamed() {
    let mut life = Life::linked();
    life.repeat(5, &port(PortState::Down));
    life.boot = "b";
    life.repeat(2, &port(PortState::Initializing));
    life.repeat(9, &linked_but(|hardware| hardware.ports.as_mut().unwrap()[0].card = "ibp65s0".into()));
    assert_eq!((life.node.watch.health(), life.node.watch.onsets.len()), (Health::Healthy, 0));
}

#[test]
fn a_gate_that_gives_up_makes_a_fault_of_a_doubt_and_that_is_no_flap() {
    let mut life = Life::linked();
    for doubt in [driverless(Finding::DRIVER_NOT_READY), finding(Check::FABRIC_REGISTERING), port(PortState::Down)] {
        life.occasion = Occasion::GateClosing;
        assert_eq!(life.report(doubt.clone()), [EventKind::Doubt; 2]);
        life.occasion = Occasion::Timer;
        life.repeat(3, &doubt);
        assert_eq!((life.faults(), life.node.watch.has_proven_fault()), (vec![None], false));
        life.repeat(3, &linked());
    }
    assert_eq!((life.node.watch.health(), life.node.watch.flapping), (Health::Healthy, false));
}

#[test]
fn a_site_may_tolerate_any_fault_but_not_wrong_device_numbers() {
    let mut life = Life::from(healthy());
    ["gpu-memory-errors", "gpu-lost", "driver-mismatch"].into_iter().for_each(|code| life.rate(code, Action::Warn));
    let defective = changed(|hardware| hardware.gpus[0].defects.push(Defect::UncorrectableMemory));
    for report in [defective, lost(0), driverless("driver-mismatch")] {
        life.report(report);
        assert_eq!(life.faults(), []);
    }
    life.report(changed(|hardware| {
        renumber(hardware, [3, 0, 1, 2]);
        hardware.gpus.remove(0);
    }));
    assert_eq!((life.faults(), life.node.earlier.len()), (vec![None], 0));
}

#[test]
fn a_driver_whose_silence_is_tolerated_still_clears_no_gpu() {
    let mut life = Life::from(healthy());
    life.rate("driver-mismatch", Action::Ignore);
    life.report(lost(0));
    life.repeat(5, &driverless("driver-mismatch"));
    assert_eq!(life.faults(), [Some(0x10)]);
}

#[test]
fn a_released_record_keeps_its_doubt() {
    let mut stored = serde_json::to_value(Life::linked().node.watch).unwrap();
    stored.as_object_mut().unwrap().remove("doubts");
    for (doubt, expected) in [("null", None), (r#"{"since":5,"reports":2,"reason":"slow"}"#, Some("slow"))] {
        stored["doubt"] = serde_json::from_str(doubt).unwrap();
        assert_eq!(serde_json::from_value::<Watch>(stored.clone()).unwrap().doubt(), expected);
    }
}
