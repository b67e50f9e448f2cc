//! Follows a node's faults as they come and go, and its doubts as they last.

use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize};

use super::{
    Event, EventKind, Node, Safety, Terms, Time, Watch,
    judge::{Judgement, is_offered},
};
use crate::{
    advice,
    hardware::{Finding, GpuState, PciAddress},
    health::{Cause, Check, Occasion, links},
};

/// Reports in a row that end a fault, or that turn a doubt into one.
pub const IN_A_ROW: u32 = 3;
const FLAPS: usize = 3;
pub(super) const DRIVER: &str = "driver";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// With `gpu`, tells one fault from another. For a health check it is the code, and then the port.
    pub(super) subject: String,
    /// `None` if the whole node is affected.
    pub gpu: Option<PciAddress>,
    pub(super) kind: EventKind,
    pub reason: String,
    /// The reports in a row without it. [`IN_A_ROW`] of them end it.
    pub absent_reports: u32,
    /// `None` in the record of an earlier release.
    #[serde(default)]
    pub since: Option<Time>,
    /// The finding's code, where `subject` does not tell it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) finding: Option<String>,
}

/// Something wrong that often passes by itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Doubt {
    #[serde(default = "driver")]
    subject: String,
    since: Time,
    reports: u32,
    #[serde(default)]
    pub reason: String,
    /// It becomes no more than a warning.
    #[serde(default)]
    pub only_warns: bool,
    #[serde(default)]
    has_lasted: bool,
}

fn driver() -> String {
    DRIVER.into()
}

/// Earlier releases stored at most one, the driver's.
pub(super) fn stored_doubts<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Doubt>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Several(Vec<Doubt>),
        One(Option<Doubt>),
    }
    Ok(match Stored::deserialize(from)? {
        Stored::Several(doubts) => doubts,
        Stored::One(doubt) => doubt.into_iter().collect(),
    })
}

fn subject_of(finding: &Finding) -> String {
    [&finding.code].into_iter().chain(&finding.port).join(" ")
}

fn code(subject: &str) -> &str {
    subject.split_once(' ').map_or(subject, |(code, _)| code)
}

fn cause(subject: &str) -> Cause {
    match subject {
        DRIVER => Cause::Driver,
        "cpus" | "memory" => Cause::Host,
        _ => Check::of(code(subject)).map_or(Cause::Gpu, |check| check.cause),
    }
}

impl Fault {
    pub(super) fn new(subject: &str, gpu: Option<PciAddress>, kind: EventKind, reason: String) -> Self {
        Self { subject: subject.into(), gpu, kind, reason, absent_reports: 0, since: None, finding: None }
    }

    pub(super) fn coded(self, code: &str) -> Self {
        Self { finding: Some(code.into()), ..self }
    }

    /// One of docs/findings.md or docs/health.md, unless a node has made it up.
    pub fn code(&self) -> &str {
        self.finding.as_deref().unwrap_or(code(&self.subject))
    }

    /// What a person can do besides what `reason` says, as a sentence without its full stop.
    pub fn next_step(&self) -> Option<&'static str> {
        let code = code(&self.subject);
        Some(match code {
            _ if self.is_provisional() => "The boot gate cannot wait for that, so the node is fenced meanwhile",
            DRIVER | "numbering" | Check::FABRIC_REGISTERING => return None,
            _ if self.is_event() => "A new boot ends this fault; after a reset, run `hwmuster release HOSTLIST`",
            _ if links::CODES.contains(&code) => {
                "Repair it, or run `hwmuster accept HOSTLIST` to go on with its links as they are"
            }
            _ if Check::of(code).is_some() => "Repair it, or run `hwmuster accept HOSTLIST` to go on without that GPU",
            _ => "Repair it, or run `hwmuster accept HOSTLIST` to go on as it is",
        })
    }

    /// The reason and the next step.
    pub fn in_full(&self) -> String {
        [self.reason.as_str()].into_iter().chain(self.next_step()).join(". ")
    }

    pub(super) fn of_check(finding: &Finding) -> Self {
        let reason = finding.message.as_str().trim_end_matches('.').into();
        Self::new(&subject_of(finding), finding.gpu, EventKind::Fault, reason)
    }

    fn is(&self, other: &Self) -> bool {
        (&self.subject, self.gpu) == (&other.subject, other.gpu)
    }

    pub fn cause(&self) -> Cause {
        cause(&self.subject)
    }

    /// It is about the GPU's presence or its defects, and not of a health check.
    pub(super) fn is_of_gpu(&self, pci: PciAddress) -> bool {
        self.subject == "gpu" && self.gpu == Some(pci)
    }

    pub(super) fn is_event(&self) -> bool {
        self.cause() == Cause::Xid
    }

    /// It is a doubt within its grace period, for which the boot gate could not wait.
    pub fn is_provisional(&self) -> bool {
        self.kind == EventKind::Doubt
    }
}

impl Node {
    pub(super) fn follow_faults(&mut self, judgement: Judgement, now: Time, terms: &Terms, events: &mut Vec<Event>) {
        let (Self { watch, accepted, latest, sent, .. }, Judgement { faults: mut present, doubts, .. }) =
            (self, judgement);
        // That a failed query is ignored does not make it an answer.
        let mut hidden = sent.iter().filter(|finding| is_offered(finding, accepted)).flat_map(|finding| &finding.hides);
        let (is_blind, hardware) = (hidden.any(|code| terms.ratings.fences(code.as_str())), &latest.hardware);
        let step = u32::from(terms.occasion == Occasion::Timer);
        let doubted = doubts.iter().filter(|(_, only_warns)| !only_warns).map(|(it, _)| it.cause()).collect_vec();
        // A driver that does not answer says nothing good about a GPU, and neither does another machine.
        let is_blind = is_blind || watch.contested || doubted.contains(&Cause::Driver);
        let is_healthy = present.is_empty() && doubted.is_empty() && !is_blind;
        watch.healthy_reports = if is_healthy { IN_A_ROW.min(watch.healthy_reports + step) } else { 0 };
        present.extend(watch.follow_doubts(doubts, now, terms, events));

        let was_faulty = watch.has_proven_fault();
        watch.faults.retain_mut(|fault| {
            let code = code(&fault.subject);
            let gpu = fault.gpu.and_then(|pci| hardware.gpu(pci));
            let is_unproven = is_blind
                || gpu.is_some_and(|gpu| gpu.state == GpuState::Unknown)
                || doubted.contains(&fault.cause())
                || (terms.ratings.fences(code) && links::is_unmeasured(hardware, sent, code, fault.gpu));
            let cleared = !is_unproven && !present.iter().any(|other| other.is(fault) || other.subject == DRIVER);
            fault.absent_reports = if cleared { fault.absent_reports + step } else { 0 };
            if fault.absent_reports == IN_A_ROW {
                let text = format!("{IN_A_ROW} reports in a row without the fault: {}", fault.reason);
                events.push(EventKind::Recovered.with(text));
            }
            fault.absent_reports < IN_A_ROW
        });
        watch.add_faults(present, was_faulty, now, terms.safety, events);
    }
}

impl Watch {
    /// Whether it has a fault that is more than provisional.
    pub fn has_proven_fault(&self) -> bool {
        self.faults.iter().any(|fault| !fault.is_provisional())
    }

    /// Whether it has a fault that only its past shows.
    pub fn has_bad_link(&self) -> bool {
        self.faults.iter().any(|fault| links::CODES.contains(&code(&fault.subject)))
    }

    pub(super) fn has_lasted(&self, finding: &Finding) -> bool {
        self.doubts.iter().any(|doubt| doubt.has_lasted && doubt.subject == subject_of(finding))
    }

    /// Links take a while to come up after each boot.
    pub(super) fn renew_grace(&mut self) {
        self.doubts.retain(|doubt| doubt.subject == DRIVER);
        self.links_are_training = true;
    }

    /// Whether a health check's finding gets the grace period.
    pub(super) fn may_pass(&self, code: &str) -> bool {
        Check::may_pass(code) && (code != Check::NVLINK_DOWN || self.links_are_training)
    }

    pub(super) fn add_faults(
        &mut self,
        present: Vec<Fault>,
        was_faulty: bool,
        now: Time,
        safety: &Safety,
        events: &mut Vec<Event>,
    ) {
        for mut fault in present {
            let known = self.faults.iter().position(|known| known.is(&fault));
            let old = known.map(|known| &self.faults[known]);
            if fault.is_provisional() && old.is_some_and(|old| !old.is_provisional()) {
                continue;
            }
            if old.is_none_or(|old| old.reason != fault.reason || old.is_provisional() != fault.is_provisional()) {
                events.push(fault.kind.with(advice::for_hosts(&fault.in_full(), self.name.as_str())));
            }
            let is_new = !fault.is_provisional() && old.is_none_or(Fault::is_provisional);
            self.failures = self.failures.wrapping_add(is_new.into());
            fault.since = old.map_or(Some(now), |old| old.since);
            match known {
                Some(known) => self.faults[known] = fault,
                None => self.faults.push(fault),
            }
        }
        if !was_faulty && self.has_proven_fault() && !self.is_held(now) && !self.flapping {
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

    /// Gives a doubt back as a fault once it has lasted, or when the boot gate gives up.
    fn follow_doubts(
        &mut self,
        found: Vec<(Fault, bool)>,
        now: Time,
        terms: &Terms,
        events: &mut Vec<Event>,
    ) -> Vec<Fault> {
        let (known, grace, mut faults) = (std::mem::take(&mut self.doubts), terms.safety.grace, Vec::new());
        for (fault, only_warns) in found {
            let old = known.iter().find(|doubt| doubt.subject == fault.subject);
            if !only_warns && old.is_none_or(|old| old.only_warns) {
                let grace = humantime::format_duration(grace);
                let text = format!("{}. It counts as a fault if it lasts for {grace}", fault.reason);
                events.push(EventKind::Doubt.with(text));
            }
            let (since, reports) = old.map_or((now, 1), |old| (old.since, IN_A_ROW.min(old.reports + 1)));
            let has_lasted = reports == IN_A_ROW && now >= since.after(grace);
            let (subject, reason) = (fault.subject.clone(), fault.reason.clone());
            self.doubts.push(Doubt { subject, since, reports, reason, only_warns, has_lasted });
            if !only_warns && (has_lasted || terms.occasion == Occasion::GateClosing) {
                faults.push(Fault { kind: if has_lasted { fault.kind } else { EventKind::Doubt }, ..fault });
            }
        }
        faults
    }
}
