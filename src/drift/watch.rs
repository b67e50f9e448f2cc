//! Follows a node from report to report: faults that come and go, doubts that last, and boots.

use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    Event, EventKind, Node, Safety, Time,
    judge::{Judgement, judge},
};
use crate::hardware::{NodeName, PciAddress, Report, Severity, Text};

/// Reports in a row that end a fault, or that turn a doubt into one.
pub const IN_A_ROW: u32 = 3;
const FLAPS: usize = 3;
const BOOTS_KEPT: usize = 4;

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
    doubt: Option<Doubt>,
    healthy_reports: u32,
    onsets: Vec<Time>,
    pub flapping: bool,
    /// New or different hardware, which waits for `accept`.
    pub differences: Vec<String>,
    pub boots: Boots,
    pub hold: Option<Hold>,
    pub retired: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// With `gpu`, tells one fault from another.
    subject: String,
    /// `None` if the whole node is affected.
    pub gpu: Option<PciAddress>,
    kind: EventKind,
    pub reason: String,
    absent_reports: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Doubt {
    since: Time,
    reports: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub until: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boots {
    /// Newest first.
    ids: Vec<Text>,
    /// The newest boot has reported more than once.
    confirmed: bool,
    /// The boot id of a second machine that uses this name, and when it last tried.
    pub twin: Option<(Text, Time)>,
}

impl Fault {
    pub(super) fn new(subject: &str, gpu: Option<PciAddress>, kind: EventKind, reason: String) -> Self {
        Self { subject: subject.into(), gpu, kind, reason, absent_reports: 0 }
    }

    fn is(&self, other: &Self) -> bool {
        (&self.subject, self.gpu) == (&other.subject, other.gpu)
    }
}

impl Watch {
    pub fn is_held(&self, now: Time) -> bool {
        self.hold.is_some_and(|hold| hold.until.is_none_or(|until| now < until))
    }

    /// The latest reports show nothing wrong, not even something that may pass.
    pub fn is_sound(&self) -> bool {
        self.faults.is_empty() && self.doubt.is_none()
    }

    pub fn is_proven_healthy(&self) -> bool {
        self.faults.is_empty() && self.healthy_reports >= IN_A_ROW
    }

    /// One more of the same report, from this boot, would change nothing.
    pub fn is_at_rest(&self, boot_id: Option<&Text>) -> bool {
        let same_boot = boot_id.is_none_or(|id| self.boots.confirmed && self.boots.ids.first() == Some(id));
        self.is_proven_healthy() && self.doubt.is_none() && self.boots.twin.is_none() && same_boot
    }

    pub(super) fn clear_faults(&mut self) {
        self.faults.clear();
        self.doubt = None;
        self.healthy_reports = IN_A_ROW;
    }

    pub(super) fn forget_flaps(&mut self) {
        self.onsets.clear();
        self.flapping = false;
    }

    /// What the scheduler's state depends on; counters that only tick are left out.
    fn bearing(&self) -> impl PartialEq + use<> {
        let faults = self.faults.iter().map(|fault| fault.reason.clone()).collect_vec();
        let health = (self.doubt.is_some(), self.is_proven_healthy(), self.flapping, self.admitted);
        (faults, health, self.differences.clone(), self.boots.ids.first().cloned())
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
            retired: false,
        };
        let mut events = vec![EventKind::Reported.with(format!("first report: {}", report.hardware.summary()))];
        let latest = Report { findings: Vec::new(), ..report.clone() };
        let mut node = Self { watch, accepted: Arc::new(report.hardware.clone()), latest, earlier: Vec::new() };
        events.extend(node.observe(Some(report), boot_id, now, safety));
        (node, events)
    }

    /// Whether a report is from the second machine under this name, and must be refused. The first machine keeps
    /// the name until it has been silent for as long as makes a node stale.
    pub fn turns_away(&mut self, boot_id: Option<&Text>, last_seen: Time, now: Time, safety: &Safety) -> bool {
        let boots = &mut self.watch.boots;
        let Some((twin, tried)) = boots.twin.as_mut().filter(|(twin, _)| Some(twin) == boot_id) else { return false };
        if now <= last_seen.after(safety.stale_after) {
            *tried = now;
            return true;
        }
        *boots = Boots { ids: vec![twin.clone()], ..Boots::default() };
        false
    }

    /// Takes in a report, or with `None` a heartbeat, which repeats the latest one.
    pub fn observe(&mut self, report: Option<Report>, boot_id: Option<Text>, now: Time, safety: &Safety) -> Vec<Event> {
        let before = (self.watch.bearing(), self.accepted.clone());
        let mut events = Vec::new();
        self.follow_boot(boot_id, now, safety, &mut events);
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
            if !self.watch.is_sound() {
                events.push(EventKind::Recovered.with("is healthy now, so its hardware is accepted"));
            }
            self.watch.faults.clear();
            self.adopt(self.latest.hardware.clone());
            judgement = Judgement::default();
        }
        if let Some((hardware, changes)) = judgement.renumbered.take() {
            if self.may_be_another_machine() {
                judgement.differences.push("every GPU is another one; a second report of this boot settles it".into());
            } else {
                self.adopt(hardware);
                events.extend(changes);
            }
        }
        if judgement.differences != self.watch.differences && !judgement.differences.is_empty() {
            let (name, what) = (&self.watch.name, judgement.differences.join("; "));
            events.push(
                EventKind::Differs.with(format!("has other hardware: {what}. `hwmuster accept {name}` adopts it")),
            );
        }
        self.watch.differences = std::mem::take(&mut judgement.differences);
        self.watch.follow_faults(judgement, now, safety, &mut events);
        self.watch.revision += u64::from(before != (self.watch.bearing(), self.accepted.clone()));
        events
    }

    /// A new boot with none of the known GPUs is what a second machine under this name looks like at first.
    fn may_be_another_machine(&self) -> bool {
        let known = self.accepted.gpus.iter().filter_map(|gpu| gpu.uuid.as_ref()).collect_vec();
        let mut present = self.latest.hardware.gpus.iter().filter_map(|gpu| gpu.uuid.as_ref());
        let new_boot = self.watch.boots.ids.len() > 1 && !self.watch.boots.confirmed;
        new_boot && !known.is_empty() && !present.any(|uuid| known.contains(&uuid))
    }

    fn follow_boot(&mut self, boot_id: Option<Text>, now: Time, safety: &Safety, events: &mut Vec<Event>) {
        let boots = &mut self.watch.boots;
        if boots.twin.take_if(|(_, tried)| now > tried.after(safety.stale_after)).is_some() {
            events.push(EventKind::Recovered.with("the second machine under this name has gone quiet"));
        }
        let Some(id) = boot_id else {
            boots.confirmed = true;
            return;
        };
        let place = boots.ids.iter().position(|known| *known == id);
        boots.confirmed = place.is_some();
        match place {
            Some(0) => {}
            None => {
                boots.ids.insert(0, id);
                boots.ids.truncate(BOOTS_KEPT);
            }
            // A machine never returns to an earlier boot.
            Some(place) => {
                let other = boots.ids[0].clone();
                events.push(EventKind::Clash.with(format!(
                    "two machines report under this name (boot ids {id} and {other}). The first keeps it and the \
                     second is refused; give that one its own name"
                )));
                boots.ids.swap(0, place);
                boots.twin = Some((other, now));
                // What was held against the node may have been the other machine's hardware.
                self.watch.clear_faults();
            }
        }
    }
}

impl Watch {
    fn follow_faults(&mut self, judgement: Judgement, now: Time, safety: &Safety, events: &mut Vec<Event>) {
        let Judgement { faults: mut present, doubt, .. } = judgement;
        let in_doubt = doubt.is_some();
        self.healthy_reports = if present.is_empty() && !in_doubt { IN_A_ROW.min(self.healthy_reports + 1) } else { 0 };
        present.extend(self.follow_doubt(doubt, now, safety, events));

        let was_faulty = !self.faults.is_empty();
        self.faults.retain_mut(|fault| {
            // A driver that does not answer says nothing good about a GPU.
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
            Doubt { since: now, reports: 0 }
        });
        doubt.reports = IN_A_ROW.min(doubt.reports + 1);
        (doubt.reports == IN_A_ROW && now >= doubt.since.after(safety.grace)).then_some(fault)
    }
}
