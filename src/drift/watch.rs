//! Follows a node from report to report.

use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    Event, EventKind, IN_A_ROW, Node, Terms, Time,
    boots::{Boots, Sender, share_a_gpu},
    faults::{self, Doubt, Fault},
    judge::{Judgement, judge},
};
use crate::{
    hardware::{Finding, NodeName, Report, Text},
    health::{Cause, Ratings, links},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    /// As first reported.
    pub name: NodeName,
    /// With its domain, once a report had one.
    pub full_name: NodeName,
    pub first_seen: Time,
    /// Rises with each change that may call for something in the scheduler.
    pub revision: u64,
    /// It has had a healthy report or an `accept`, so it may be defined.
    pub admitted: bool,
    pub faults: Vec<Fault>,
    #[serde(default, alias = "doubt", deserialize_with = "faults::stored_doubts")]
    pub(super) doubts: Vec<Doubt>,
    pub(super) healthy_reports: u32,
    pub(super) onsets: Vec<Time>,
    pub flapping: bool,
    /// How many faults it has had. It tells one repair from the next.
    #[serde(default)]
    pub failures: u32,
    /// New or different hardware, which waits for `accept`.
    pub differences: Vec<String>,
    pub boots: Boots,
    /// Two boots disagree about its devices, and either may be the node.
    #[serde(default)]
    pub contested: bool,
    /// This boot has to pass a burn-in, and has not been released.
    #[serde(default)]
    pub awaits_burn_in: bool,
    pub hold: Option<Hold>,
    pub service: Service,
    /// The name that the machine had, until the scheduler has given this one what the site set for it.
    #[serde(default)]
    pub predecessor: Option<NodeName>,
    /// The name that it was retired for.
    #[serde(default)]
    pub successor: Option<NodeName>,
    /// `release` has ended this boot's events up to this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released_event: Option<u64>,
    /// `accept` has vouched for its links, so they need not be as good as their like.
    #[serde(default)]
    pub(super) links_accepted: bool,
    /// Its NVLinks lead to switches, and have not all been up since it booted or since none was.
    #[serde(default)]
    pub(super) links_are_training: bool,
    /// The [`Ratings::fingerprint`] that its findings were last judged by; `None` if they have to be again.
    #[serde(default)]
    pub(super) rated_by: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub until: Option<Time>,
}

/// What a person has said about the node's place in the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    Active,
    Retired,
    /// Brought back by `accept`, while the scheduler still has a trace of the retirement.
    Recalled,
}

/// What the reports say, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Faulty,
    Contested,
    /// Something is wrong that often passes.
    Doubtful,
    /// Nothing is wrong, but not for enough reports in a row.
    Unproven,
    Healthy,
}

impl Watch {
    pub fn is_held(&self, now: Time) -> bool {
        self.hold.is_some_and(|hold| hold.until.is_none_or(|until| now < until))
    }

    pub fn is_retired(&self) -> bool {
        self.service == Service::Retired
    }

    pub fn health(&self) -> Health {
        match self {
            _ if !self.faults.is_empty() => Health::Faulty,
            Self { contested: true, .. } => Health::Contested,
            _ if self.doubts.iter().any(|doubt| !doubt.only_warns) => Health::Doubtful,
            Self { healthy_reports: IN_A_ROW.., .. } => Health::Healthy,
            _ => Health::Unproven,
        }
    }

    pub fn is_faulty_or_flapping(&self) -> bool {
        self.health() == Health::Faulty || self.flapping
    }

    /// The reasons of its faults, if it has any.
    pub fn trouble(&self) -> Option<String> {
        (!self.faults.is_empty()).then(|| self.faults.iter().map(|fault| &fault.reason).join("; "))
    }

    /// What its faults count as for the brake.
    pub fn causes(&self) -> Vec<Cause> {
        self.faults.iter().map(Fault::cause).sorted().dedup().collect()
    }

    /// What is wrong that does not count as a fault yet.
    pub fn doubt(&self) -> Option<&str> {
        let doubt = self.doubts.iter().find(|doubt| !doubt.only_warns);
        doubt.filter(|_| self.health() == Health::Doubtful).map(|doubt| doubt.reason.as_str())
    }

    /// Whatever the scheduler shows, the node may need a fence.
    pub fn is_suspect(&self) -> bool {
        self.health() <= Health::Contested || self.flapping || self.awaits_burn_in || self.service != Service::Active
    }

    /// A node's first boot id tells of no reboot.
    pub fn has_rebooted_since(&self, before: &Self) -> bool {
        before.boots.present().is_some_and(|id| self.boots.present() != Some(id))
    }

    /// One more of the same report, from this boot, would change nothing.
    pub fn is_at_rest(&self, boot_id: Option<&Text>, ratings: &Ratings) -> bool {
        let same_boot = boot_id.is_none() || boot_id == self.boots.present();
        let is_judged = self.rated_by == Some(ratings.fingerprint()) && self.doubts.is_empty();
        self.health() == Health::Healthy && self.boots.twin.is_none() && same_boot && is_judged
    }

    pub(super) fn clear_faults(&mut self) {
        self.faults.clear();
        self.doubts.clear();
        (self.contested, self.healthy_reports, self.rated_by) = (false, IN_A_ROW, None);
    }

    pub(super) fn forget_flaps(&mut self) {
        self.onsets.clear();
        self.flapping = false;
    }

    /// What the scheduler's state depends on; counters that only tick are left out.
    fn bearing(&self) -> impl PartialEq + use<> {
        let faults = self.faults.iter().map(|fault| fault.reason.clone()).collect_vec();
        let health = (self.health(), self.flapping, self.admitted);
        (faults, health, self.differences.clone(), self.boots.present().cloned())
    }
}

impl Node {
    pub fn first<'a>(
        report: Report,
        boot_id: Option<Text>,
        now: Time,
        terms: impl Into<Terms<'a>>,
    ) -> (Self, Vec<Event>) {
        let watch = Watch {
            name: report.node.clone(),
            full_name: report.node.clone(),
            first_seen: now,
            revision: 1,
            admitted: false,
            faults: Vec::new(),
            doubts: Vec::new(),
            healthy_reports: 0,
            onsets: Vec::new(),
            flapping: false,
            failures: 0,
            differences: Vec::new(),
            boots: Boots::default(),
            hold: None,
            contested: false,
            awaits_burn_in: false,
            service: Service::Active,
            predecessor: None,
            successor: None,
            released_event: None,
            links_accepted: false,
            links_are_training: true,
            rated_by: None,
        };
        let mut events = vec![EventKind::Reported.with(format!("first report: {}", report.hardware.summary()))];
        let latest = Report { findings: Vec::new(), ..report.clone() };
        let accepted = Arc::new(report.hardware.clone());
        let mut node = Self { watch, accepted, latest, sent: Vec::new(), earlier: Vec::new() };
        events.extend(node.hear(Some(report), boot_id, (now, now), terms).1);
        (node, events)
    }

    /// Takes in a report, or with `None` a heartbeat, which repeats the latest one. That came at `last_seen`.
    pub fn hear<'a>(
        &mut self,
        report: Option<Report>,
        boot_id: Option<Text>,
        (last_seen, now): (Time, Time),
        terms: impl Into<Terms<'a>>,
    ) -> (Sender, Vec<Event>) {
        let (terms, boot) = (&terms.into(), self.watch.boots.present().cloned());
        let safety = terms.safety;
        let (before, mut events) = ((self.watch.bearing(), self.accepted.clone()), Vec::new());
        let said = report.as_ref().unwrap_or(&self.latest);
        // A GPU that is lost or gone may be the one that the two have in common.
        let gpus = [&said.hardware.gpus, &self.latest.hardware.gpus];
        let is_whole = gpus[0].len() == gpus[1].len() && gpus.into_iter().flatten().all(|gpu| gpu.uuid.is_some());
        let same_gpus = share_a_gpu(&said.hardware, &self.latest.hardware).filter(|&shared| shared || is_whole);
        let is_known = |hardware| share_a_gpu(hardware, &self.accepted);
        let is_stranger = is_known(&said.hardware) == Some(false) && is_known(&self.latest.hardware) != Some(false);
        let sender = self.watch.boots.follow(
            boot_id,
            (same_gpus, is_stranger && same_gpus != Some(true)),
            (last_seen, now),
            safety,
            &mut events,
        );
        match sender {
            Sender::Node | Sender::Reclaiming => {
                let is_new_boot = boot.as_ref() != self.watch.boots.present();
                if is_new_boot {
                    self.watch.renew_grace();
                }
                // A new boot can repeat the latest report, but not the events that we have added to it.
                let sent = report.as_ref().map_or(&self.sent, |report| &report.findings);
                let is_stale = |finding: &&Finding| is_new_boot && report.is_none() && finding.event.is_some();
                let sent = sent.iter().filter(|finding| !is_stale(finding)).cloned().collect();
                self.take_findings(sent, boot.is_some() && !is_new_boot);
                if let Some(Report { node, hardware, .. }) = report {
                    if node.domain().is_some() {
                        self.watch.full_name = node.clone();
                    }
                    (self.latest.node, self.latest.hardware) = (node, hardware);
                }
                self.observe(now, terms, &mut events);
                self.watch.contested |= sender == Sender::Reclaiming;
            }
            // We may have the order of the boots wrong, so bad news counts, and good news does not.
            Sender::EarlierBoot => {
                let mut said = said.clone();
                said.findings.retain(|finding| finding.event.is_none() && !links::is_about_links(finding));
                terms.ratings.rate(&mut said.findings);
                let judgement = judge(&self.accepted, &self.watch, &said, &terms.ratings);
                self.watch.contested |= !judgement.faults.is_empty() || judgement.renumbered.is_some();
                self.watch.add_faults(judgement.faults, self.watch.has_proven_fault(), now, safety, &mut events);
            }
            Sender::Twin => {}
        }
        self.watch.revision += u64::from(before != (self.watch.bearing(), self.accepted.clone()));
        (sender, events)
    }

    /// Judges the latest report.
    pub(super) fn observe(&mut self, now: Time, terms: &Terms, events: &mut Vec<Event>) {
        let (safety, before, first_event) = (terms.safety, self.review(&terms.ratings), events.len());
        let mut judgement = judge(&self.accepted, &self.watch, &self.latest, &terms.ratings);
        if judgement.is_healthy() && !self.watch.admitted {
            if self.watch.health() < Health::Unproven {
                events.push(EventKind::Recovered.with("is healthy now, so its hardware is accepted"));
            }
            self.watch.faults.clear();
            self.adopt(self.latest.hardware.clone());
            judgement = Judgement { doubts: judgement.doubts, ..Judgement::default() };
        }
        // A new boot with none of the known GPUs is what a second machine under this name looks like too.
        let shares = share_a_gpu(&self.accepted, &self.latest.hardware);
        let is_stranger = shares == Some(false) && self.watch.boots.may_have_rival(now, safety);
        // A driver that does not answer settles nothing.
        self.watch.contested = is_stranger || (self.watch.contested && judgement.doubts_driver());
        if is_stranger {
            let silence = humantime::format_duration(safety.stale_after);
            let doubt = format!("every GPU is another one, which counts once the earlier boot is silent for {silence}");
            judgement.differences.push(doubt);
        } else if let Some((hardware, changes)) = judgement.renumbered.take() {
            self.adopt(hardware);
            events.extend(changes);
        }
        if judgement.differences != self.watch.differences && !judgement.differences.is_empty() {
            let (name, what) = (&self.watch.name, judgement.differences.join("; "));
            let text = format!("has other hardware: {what}. `hwmuster accept {name}` adopts it");
            events.push(EventKind::Differs.with(text).awaiting_approval());
        }
        self.watch.differences = std::mem::take(&mut judgement.differences);
        self.follow_faults(judgement, now, terms, events);
        events.splice(first_event..first_event, self.new_warnings(&before));
        if !self.watch.contested {
            self.learn();
        }
    }
}
