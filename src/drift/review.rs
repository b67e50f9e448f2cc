//! Makes the findings that count of those that a node has sent: with this boot's earlier events, with its links held
//! against their past, and rated as the site says.

use std::sync::Arc;

use itertools::Itertools;

use super::{Event, EventKind, Node, fabric};
use crate::{
    hardware::{Finding, Gpu, GpuState, Hardware, Severity},
    health::{
        Ratings,
        links::{self, Baseline},
    },
};

/// More than all the GPUs of a node have kinds of events, and a bound on what a wrong agent can pile up.
const EVENTS_KEPT: usize = 256;

impl Node {
    /// An event cannot be measured again, so a report of the same boot that lacks it says nothing against it.
    pub(super) fn take_findings(&mut self, mut sent: Vec<Finding>, is_same_boot: bool) {
        if !is_same_boot && (self.watch.boots.present().is_some() || sent.iter().all(|it| it.event.is_none())) {
            self.watch.released_event = None;
        }
        sent.retain(|finding| finding.event.is_none() || finding.event > self.watch.released_event);
        let earlier = std::mem::replace(&mut self.sent, sent);
        for old in earlier.into_iter().filter(|it| is_same_boot && it.event.is_some()).take(EVENTS_KEPT) {
            match self.sent.iter_mut().find(|new| (&new.code, new.gpu) == (&old.code, old.gpu)) {
                Some(new) => {
                    new.event = new.event.max(old.event);
                    // Without its driver's answer, a GPU is named with fewer labels.
                    if old.message.as_str().len() > new.message.as_str().len() {
                        new.message = old.message;
                    }
                }
                None => self.sent.push(old),
            }
        }
    }

    /// Gives the findings as they were.
    pub(super) fn review(&mut self, ratings: &Ratings) -> Vec<Finding> {
        let before = std::mem::replace(&mut self.latest.findings, self.sent.clone());
        let baseline = if self.watch.links_accepted { Baseline::Accepted } else { Baseline::PastAndLike };
        links::judge(&mut self.latest, baseline(&self.accepted));
        let is_training = links::are_trained(&self.latest).map_or(self.watch.links_are_training, |trained| !trained);
        self.watch.links_are_training = is_training && !links::are_direct([&self.accepted, &self.latest.hardware]);
        ratings.rate(&mut self.latest.findings);
        self.watch.rated_by = Some(ratings.fingerprint());
        before
    }

    /// What often passes is no warning until it has lasted.
    pub(super) fn new_warnings(&mut self, before: &[Finding]) -> Vec<Event> {
        for finding in self.latest.findings.iter_mut().filter(|finding| finding.severity == Severity::Warning) {
            if self.watch.may_pass(finding.code.as_str()) && !self.watch.has_lasted(finding) {
                finding.severity = Severity::Info;
            }
        }
        let is_known =
            |new: &Finding| before.iter().any(|old| (old.severity, &old.message) == (new.severity, &new.message));
        let news = self.latest.findings.iter().filter(|it| it.severity == Severity::Warning && !is_known(it));
        // Each kind is told, and like GPUs do not fill the log.
        let kinds = news.into_group_map_by(|finding| &finding.code).into_values().sorted_by_key(|like| &like[0].code);
        let event = |like: Vec<&Finding>| {
            let (first, name) = (like[0], &self.watch.name);
            EventKind::Finding.with(match like.len() - 1 {
                0 => first.to_string(),
                more => format!("{first} (and {more} more; see `hwmuster show {name}`)"),
            })
        };
        kinds.map(event).collect()
    }

    /// Keeps what no definition holds up to date in the accepted hardware: the best of each link, the node's place in its
    /// fabrics, and the labels by which a GPU that is gone is named.
    pub(super) fn learn(&mut self) {
        let (mut accepted, latest) = (Hardware::clone(&self.accepted), &self.latest.hardware);
        links::learn(&mut accepted, latest);
        fabric::learn(&mut accepted, latest);
        for old in &mut accepted.gpus {
            if let Some(new) = latest.gpu(old.pci).filter(|new| new.state == GpuState::Ok && new.uuid == old.uuid) {
                let Gpu { serial, part_number, vbios, slot, module, .. } = new.clone();
                (old.serial, old.part_number) = (serial.or(old.serial.take()), part_number.or(old.part_number.take()));
                (old.vbios, old.slot) = (vbios.or(old.vbios.take()), slot.or(old.slot.take()));
                old.module = module.or(old.module);
            }
        }
        if accepted != *self.accepted {
            self.accepted = Arc::new(accepted);
        }
    }

    /// Ends this boot's events. A later one has a higher number.
    pub(super) fn release_events(&mut self) {
        let last = self.sent.iter().filter_map(|finding| finding.event).max();
        self.watch.released_event = self.watch.released_event.max(last);
        for findings in [&mut self.sent, &mut self.latest.findings] {
            findings.retain(|finding| finding.event.is_none());
        }
        self.watch.faults.retain(|fault| !fault.is_event());
        // A GPU that `accept` left out for its event is new hardware now.
        self.watch.rated_by = None;
    }
}
