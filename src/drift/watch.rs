//! Follows a node from report to report: faults that come and go, and doubts that last.

use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    Event, EventKind, Node, Safety, Time,
    boots::{Boots, Sender, share_a_gpu},
    judge::{Fault, Judgement, judge},
};
use crate::hardware::{NodeName, Report, Severity, Text};

/// Reports in a row that end a fault, or that turn a doubt into one.
pub const IN_A_ROW: u32 = 3;
const FLAPS: usize = 3;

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
    pub(super) doubt: Option<Doubt>,
    pub(super) healthy_reports: u32,
    pub(super) onsets: Vec<Time>,
    pub flapping: bool,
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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Doubt {
    since: Time,
    reports: u32,
    #[serde(default)]
    reason: String,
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
            Self { doubt: Some(_), .. } => Health::Doubtful,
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

    /// What is wrong that does not count as a fault yet.
    pub fn doubt(&self) -> Option<&str> {
        self.doubt.as_ref().filter(|_| self.health() == Health::Doubtful).map(|doubt| doubt.reason.as_str())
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
    pub fn is_at_rest(&self, boot_id: Option<&Text>) -> bool {
        let same_boot = boot_id.is_none() || boot_id == self.boots.present();
        self.health() == Health::Healthy && self.boots.twin.is_none() && same_boot
    }

    pub(super) fn clear_faults(&mut self) {
        self.faults.clear();
        (self.doubt, self.contested, self.healthy_reports) = (None, false, IN_A_ROW);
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
    pub fn first(report: Report, boot_id: Option<Text>, now: Time, safety: &Safety) -> (Self, Vec<Event>) {
        let watch = Watch {
            name: report.node.clone(),
            full_name: report.node.clone(),
            first_seen: now,
            revision: 1,
            admitted: false,
            faults: Vec::new(),
            doubt: None,
            healthy_reports: 0,
            onsets: Vec::new(),
            flapping: false,
            differences: Vec::new(),
            boots: Boots::default(),
            hold: None,
            contested: false,
            awaits_burn_in: false,
            service: Service::Active,
            predecessor: None,
            successor: None,
        };
        let mut events = vec![EventKind::Reported.with(format!("first report: {}", report.hardware.summary()))];
        let latest = Report { findings: Vec::new(), ..report.clone() };
        let mut node = Self { watch, accepted: Arc::new(report.hardware.clone()), latest, earlier: Vec::new() };
        events.extend(node.hear(Some(report), boot_id, (now, now), safety).1);
        (node, events)
    }

    /// Takes in a report, or with `None` a heartbeat, which repeats the latest one. That came at `last_seen`.
    pub fn hear(
        &mut self,
        report: Option<Report>,
        boot_id: Option<Text>,
        (last_seen, now): (Time, Time),
        safety: &Safety,
    ) -> (Sender, Vec<Event>) {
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
                self.observe(report, now, safety, &mut events);
                self.watch.contested |= sender == Sender::Reclaiming;
            }
            // We may have the order of the boots wrong, so bad news counts, and good news does not.
            Sender::EarlierBoot => {
                let judgement = judge(&self.accepted, self.watch.admitted, said);
                self.watch.contested |= !judgement.faults.is_empty() || judgement.renumbered.is_some();
                self.watch.add_faults(judgement.faults, !self.watch.faults.is_empty(), now, safety, &mut events);
            }
            Sender::Twin => {}
        }
        self.watch.revision += u64::from(before != (self.watch.bearing(), self.accepted.clone()));
        (sender, events)
    }

    pub(super) fn observe(&mut self, report: Option<Report>, now: Time, safety: &Safety, events: &mut Vec<Event>) {
        if let Some(report) = report {
            let warnings = report.findings.iter().filter(|finding| finding.severity == Severity::Warning);
            let news = warnings.filter(|finding| !self.latest.findings.contains(finding)).collect_vec();
            if let Some(first) = news.first() {
                let more = if news.len() > 1 { format!(" (and {} more)", news.len() - 1) } else { String::new() };
                events.push(EventKind::Finding.with(format!("{first}{more}")));
            }
            if report.node.domain().is_some() {
                self.watch.full_name = report.node.clone();
            }
            self.latest = report;
        }
        let mut judgement = judge(&self.accepted, self.watch.admitted, &self.latest);
        let healthy = judgement.faults.is_empty() && judgement.doubt.is_none();
        if healthy && !self.watch.admitted {
            if self.watch.health() < Health::Unproven {
                events.push(EventKind::Recovered.with("is healthy now, so its hardware is accepted"));
            }
            self.watch.faults.clear();
            self.adopt(self.latest.hardware.clone());
            judgement = Judgement::default();
        }
        // A new boot with none of the known GPUs is what a second machine under this name looks like too.
        let shares = share_a_gpu(&self.accepted, &self.latest.hardware);
        let is_stranger = shares == Some(false) && self.watch.boots.may_have_rival(now, safety);
        // A driver that does not answer settles nothing.
        self.watch.contested = is_stranger || (self.watch.contested && judgement.doubt.is_some());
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
            events.push(
                EventKind::Differs.with(format!("has other hardware: {what}. `hwmuster accept {name}` adopts it")),
            );
        }
        self.watch.differences = std::mem::take(&mut judgement.differences);
        self.watch.follow_faults(judgement, now, safety, events);
    }
}

impl Watch {
    fn follow_faults(&mut self, judgement: Judgement, now: Time, safety: &Safety, events: &mut Vec<Event>) {
        let Judgement { faults: mut present, doubt, .. } = judgement;
        let in_doubt = doubt.is_some() || self.contested;
        self.healthy_reports = if present.is_empty() && !in_doubt { IN_A_ROW.min(self.healthy_reports + 1) } else { 0 };
        present.extend(self.follow_doubt(doubt, now, safety, events));

        let was_faulty = !self.faults.is_empty();
        self.faults.retain_mut(|fault| {
            // A driver that does not answer says nothing good about a GPU, and neither does another machine.
            let cleared = !in_doubt && !present.iter().any(|other| other.is(fault) || other.subject == "driver");
            fault.absent_reports = if cleared { fault.absent_reports + 1 } else { 0 };
            if fault.absent_reports == IN_A_ROW {
                events.push(
                    EventKind::Recovered
                        .with(format!("{IN_A_ROW} reports in a row without the fault: {}", fault.reason)),
                );
            }
            fault.absent_reports < IN_A_ROW
        });
        self.add_faults(present, was_faulty, now, safety, events);
    }

    fn add_faults(
        &mut self,
        present: Vec<Fault>,
        was_faulty: bool,
        now: Time,
        safety: &Safety,
        events: &mut Vec<Event>,
    ) {
        for fault in present {
            let known = self.faults.iter().position(|known| known.is(&fault));
            if known.is_none_or(|known| self.faults[known].reason != fault.reason) {
                let next = match fault.subject.as_str() {
                    "driver" | "numbering" => String::new(),
                    _ => format!(". Repair it, or run `hwmuster accept {}` to go on as it is", self.name),
                };
                events.push(fault.kind.with(format!("{}{next}", fault.reason)));
            }
            match known {
                Some(known) => self.faults[known] = fault,
                None => self.faults.push(fault),
            }
        }
        if !was_faulty && !self.faults.is_empty() && !self.is_held(now) && !self.flapping {
            self.onsets.retain(|onset| now < onset.after(safety.flap_window));
            self.onsets.push(now);
            self.flapping = self.onsets.len() >= FLAPS;
            if self.flapping {
                let (window, name) = (humantime::format_duration(safety.flap_window), &self.name);
                events.push(EventKind::Fault.with(format!(
                    "is flapping: {FLAPS} faults within {window}. It stays fenced until `hwmuster release {name}`"
                )));
            }
        }
    }

    /// Gives the doubt back as a fault once it has lasted.
    fn follow_doubt(
        &mut self,
        doubt: Option<Fault>,
        now: Time,
        safety: &Safety,
        events: &mut Vec<Event>,
    ) -> Option<Fault> {
        let Some(fault) = doubt else {
            self.doubt = None;
            return None;
        };
        let doubt = self.doubt.get_or_insert_with(|| {
            let grace = humantime::format_duration(safety.grace);
            events
                .push(EventKind::Doubt.with(format!("{}. It counts as a fault if it lasts for {grace}", fault.reason)));
            Doubt { since: now, reports: 0, reason: String::new() }
        });
        doubt.reason.clone_from(&fault.reason);
        doubt.reports = IN_A_ROW.min(doubt.reports + 1);
        (doubt.reports == IN_A_ROW && now >= doubt.since.after(safety.grace)).then_some(fault)
    }
}
