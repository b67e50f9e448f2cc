//! What the administrator's commands do to a node's record.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::{Event, EventKind, Hold, Node, Service, boots::share_a_gpu, fabric};
use crate::{
    hardware::{Gpu, GpuState, Hardware},
    health::{Check, links},
};

impl Node {
    /// Adopts the latest hardware, without its faulty GPUs and with its links as they are, and brings back a retired node.
    pub fn accept(&mut self) -> Result<Event> {
        let latest = &self.latest;
        let is_newcomer = share_a_gpu(&self.accepted, &latest.hardware) == Some(false);
        ensure!(
            !self.watch.contested || (is_newcomer && self.watch.boots.returned.is_none()),
            "its last reports are from different boots and disagree. Wait for the next one"
        );
        ensure!(
            latest.hardware.gpus.iter().all(|gpu| gpu.state != GpuState::Unknown),
            "its driver gave no answer, so nobody knows which GPUs work. Repair the driver, or start the agent \
             with --ignore-gpu"
        );
        ensure!(
            latest.faults().all(|fault| fault.code.as_str() != Check::FABRIC_REGISTERING),
            "its GPUs have not registered with their fabric, so nobody knows which links work. Start \
             nvidia-fabricmanager, or set the finding {} to \"warn\"",
            Check::FABRIC_REGISTERING
        );
        let is_faulty = |gpu: &Gpu| {
            // A defect that the site tolerates is no fault.
            let has_defect = !gpu.defects.is_empty() && self.watch.faults.iter().any(|it| it.is_of_gpu(gpu.pci));
            has_defect || latest.faults().any(|fault| fault.gpu == Some(gpu.pci) && !links::is_about_links(fault))
        };
        let (mut gpus, dead): (Vec<_>, Vec<_>) =
            latest.hardware.gpus.iter().cloned().partition(|gpu| gpu.state == GpuState::Ok && !is_faulty(gpu));
        for gpu in &mut gpus {
            let stays = |peer| dead.iter().all(|dead| dead.pci != peer);
            gpu.nvlinks_up = links::nvlinks_among(gpu, stays);
            gpu.nvlinks.retain(|link| stays(link.peer));
            let measured = self.accepted.gpu(gpu.pci).is_some_and(|old| !old.minor_assumed && old.minor.is_some());
            ensure!(
                !(gpu.minor_assumed && measured),
                "its latest report only assumes the device numbers, and measured ones are accepted. Let its agent report"
            );
        }
        let last_domain = self.accepted.nvlink_domain.filter(|_| self.sent.iter().any(fabric::hides_domain));
        let nvlink_domain = latest.hardware.nvlink_domain.or(last_domain);
        let hardware = Hardware { gpus, nvlink_domain, ..latest.hardware.clone() };
        let without = dead.iter().map(|gpu| format!(", without GPU {}", gpu.pci)).join("");
        let event = EventKind::Ordered.with(format!("accepted as {}{without}", hardware.summary()));
        if !self.watch.admitted && !dead.is_empty() {
            // Otherwise a definition that still offers them would pass for one that was wrong at first sight.
            self.earlier = vec![latest.hardware.clone().into()];
        }
        self.adopt(hardware);
        self.latest.findings.retain(|finding| !links::is_about_links(finding));
        self.watch.links_accepted = true;
        self.watch.clear_faults();
        self.watch.differences.clear();
        self.recall();
        Ok(event)
    }

    pub fn retire(&mut self) -> Event {
        self.watch.service = Service::Retired;
        self.watch.hold = None;
        EventKind::Ordered.with("retired; `hwmuster accept HOSTLIST` brings it back")
    }

    pub fn hold(&mut self, hold: Hold) -> Event {
        self.watch.hold = Some(hold);
        let until = hold.until.map_or("`hwmuster release HOSTLIST`".into(), |time| time.to_string());
        EventKind::Ordered.with(format!("held: the scheduler is left alone until {until}"))
    }

    pub fn end_burn_in(&mut self) -> Event {
        self.watch.awaits_burn_in = false;
        EventKind::Ordered.with("released from its burn-in, if it had one")
    }

    /// Ends a hold, a burn-in and the faults that were events, and forgives flapping. A fault that lasts stays.
    pub fn release(&mut self) -> Event {
        (self.watch.hold, self.watch.awaits_burn_in) = (None, false);
        self.watch.forget_flaps();
        self.release_events();
        EventKind::Ordered.with(if self.watch.faults.is_empty() {
            "released"
        } else {
            "released, but it still has a fault"
        })
    }
}
