//! A node's port GUIDs and NVLink domain. They tell where it is, not what it offers, so they are followed and not judged.

use crate::{
    hardware::{Finding, Hardware},
    health::Check,
};

/// A value that `now` lacks stays, so that a node keeps its place while a driver or a fabric is not up.
pub fn learn(past: &mut Hardware, now: &Hardware) {
    past.nvlink_domain = now.nvlink_domain.or(past.nvlink_domain);
    for old in past.ports.iter_mut().flatten() {
        old.guid = now.ports.iter().flatten().find(|new| new.is(old)).and_then(|new| new.guid).or(old.guid);
    }
}

/// Whether it explains why a report has no domain.
pub fn hides_domain(finding: &Finding) -> bool {
    let mut codes = finding.hides.iter().chain([&finding.code]);
    codes.any(|code| [Check::FABRIC_REGISTERING, Check::FABRIC_FAILED].contains(&code.as_str()))
}

pub fn left_out(hardware: &Hardware) -> Hardware {
    let mut hardware = Hardware { nvlink_domain: None, ..hardware.clone() };
    hardware.ports.iter_mut().flatten().for_each(|port| port.guid = None);
    hardware
}
