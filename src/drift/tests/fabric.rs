//! Port GUIDs and NVLink domains over a node's life.

use super::*;
use crate::{
    hardware::{Guid, Machine, NvlinkDomain, Port, PortState},
    health::Check,
};

/// The first port is cabled and the second is not. Zero stands for a value that the report lacks.
fn placed(guids: [u64; 2], cluster: u128) -> Report {
    let port = |(number, state, guid)| {
        let guid = (guid != 0).then_some(Guid(guid));
        Port { card: "mlx5_0".into(), number, pci: None, state, rate_gbps: None, guid }
    };
    changed(|hardware| {
        hardware.ports = Some([(1, PortState::Active, guids[0]), (2, PortState::Down, guids[1])].map(port).into());
        hardware.nvlink_domain = cluster.try_into().ok().map(|cluster| NvlinkDomain { cluster, clique: 7 });
    })
}

fn unregistered(code: &str) -> Report {
    Report { findings: vec![Check::finding(code, code)], ..placed([1, 2], 0) }
}

#[test]
fn both_are_learnt_in_silence_and_a_change_calls_for_a_pass() {
    let mut life = Life::from(placed([0, 0], 0));
    life.repeat(2, &placed([0, 0], 0));
    for (report, accepted, passes) in [
        (placed([1, 2], 5), placed([1, 2], 5), 1),
        (placed([0, 0], 0), placed([1, 2], 5), 0),
        (placed([3, 4], 5), placed([3, 4], 5), 1),
        (placed([3, 4], 6), placed([3, 4], 6), 1),
    ] {
        let revision = life.node.watch.revision;
        assert_eq!(life.report(report), []);
        let Node { watch, earlier, .. } = &life.node;
        assert_eq!((&*life.node.accepted, watch.revision), (&accepted.hardware, revision + passes));
        assert_eq!((watch.health(), watch.differences.len(), earlier.len()), (Health::Healthy, 0, 0));
    }
}

#[test]
fn the_domain_outlasts_a_registration_that_fails_and_only_accept_drops_it() {
    let good = placed([1, 2], 5);
    let mut life = Life::from(good.clone());
    for report in [driverless(Finding::NVML_TIMEOUT), unregistered(Check::FABRIC_REGISTERING)] {
        life.repeat(10, &report);
        assert_eq!(*life.node.accepted, good.hardware);
    }
    life.report(unregistered(Check::FABRIC_FAILED));
    life.node.accept().unwrap();
    assert_eq!(*life.node.accepted, good.hardware);

    life.report(placed([1, 2], 0));
    life.node.accept().unwrap();
    assert_eq!((life.node.accepted.nvlink_domain, life.node.earlier.len()), (None, 0));
}

#[test]
fn neither_sets_a_node_apart_from_its_siblings() {
    let reports = [placed([1, 2], 5), placed([3, 4], 5), placed([5, 0], 6), placed([0, 0], 0)];
    let machines = reports.each_ref().map(|report| Machine::from(report.hardware.clone()));
    assert!(machines.iter().map(|machine| &machine.model).all_equal());
    assert!(machines.iter().map(Machine::hardware).eq(reports.iter().map(|report| report.hardware.clone())));
    assert!(siblings::odd_ones(reports.iter().map(|report| &report.node).zip(&machines)).is_empty());
    assert!(siblings::differences(&reports[0].hardware, &reports[2].hardware).is_empty());
}
