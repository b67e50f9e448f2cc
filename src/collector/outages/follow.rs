//! Opens, keeps up and ends a node's outages, and says what people are to be told.

use itertools::Itertools;

use super::{Card, Cause, Evidence, Loss, Outage};
use crate::{
    collector::{
        notify::{Notice, Subject},
        reconcile::{Fencing, repair},
    },
    drift::{Fault, Node, Time},
    hardware::PciAddress,
    scheduler::FenceKind,
};

/// For one outage, so that a node whose findings keep changing cannot fill the store.
const EVIDENCE_KEPT: usize = 16;

/// A node just after a report, an order or a change of its fence.
pub struct Condition<'a> {
    pub node: &'a Node,
    pub fencing: &'a Fencing,
    /// Its report before this one.
    pub last_heard: Option<Time>,
    pub now: Time,
}

/// `outages` are the node's open ones, oldest first. Those that end stay in the list, and new ones are added.
pub fn follow(outages: &mut Vec<Outage>, condition: &Condition) -> Vec<Notice> {
    let Condition { node: Node { watch, .. }, fencing, now, .. } = *condition;
    if watch.is_retired() {
        outages.iter_mut().for_each(|outage| outage.close(now));
        return Vec::new();
    }
    let faults = watch.faults.iter().into_group_map_by(|fault| fault.gpu.filter(|_| !fault.is_provisional()));
    let mut news = Vec::new();
    for (gpu, faults) in faults.iter().sorted_by_key(|(gpu, _)| **gpu) {
        let outage = outage_for(outages, *gpu, faults, condition);
        for fault in faults {
            let counts = !fault.is_provisional() && !watch.is_held(now);
            news.extend(outage.note(evidence(fault, counts, now)));
        }
    }
    for outage in open(outages).filter(|outage| !faults.contains_key(&outage.gpu)) {
        outage.recovered.get_or_insert(now);
        let is_for_another_fence =
            outage.cause != Cause::Fault && fencing.shown.map(cause_of).is_some_and(|it| it != outage.cause);
        if !faults.is_empty() || !fencing.keeps_out() || is_for_another_fence {
            outage.close(now);
        }
    }
    if let Some(kind) = fencing.shown.filter(|kind| *kind != FenceKind::Retired && open(outages).next().is_none()) {
        outages.push(Outage { recovered: Some(now), ..Outage::new(cause_of(kind), None, now, condition) });
    }
    for (outage, message) in open(outages).zip(fencing.failed_repair()) {
        // Its verdict has been told, and is no failure of the card.
        let (code, message) = (repair::FAILED.into(), message.into());
        outage.note(Evidence { time: now, code, message, next_step: None, counts: false });
    }
    share_loss(outages, condition);
    tell(outages, &news, condition)
}

fn open(outages: &mut [Outage]) -> impl Iterator<Item = &mut Outage> {
    outages.iter_mut().filter(|outage| outage.end.is_none())
}

fn cause_of(fence: FenceKind) -> Cause {
    match fence {
        FenceKind::Change => Cause::Change,
        FenceKind::BurnIn => Cause::BurnIn,
        FenceKind::Fault | FenceKind::Flapping | FenceKind::Retired => Cause::Fault,
    }
}

fn evidence(fault: &Fault, counts: bool, now: Time) -> Evidence {
    let (code, message, next_step) = (fault.code().into(), fault.reason.as_str().into(), fault.next_step());
    Evidence { time: now, code, message, next_step: next_step.map(String::from), counts }
}

/// A fault that returns, or that is another card's, begins a new outage although the node has stayed closed.
fn outage_for<'a>(
    outages: &'a mut Vec<Outage>,
    gpu: Option<PciAddress>,
    faults: &[&Fault],
    condition: &Condition,
) -> &'a mut Outage {
    let Node { accepted, latest, .. } = condition.node;
    // A fault outlasts the exchange of its card by some reports, which must not go on the new card's record.
    let accused = gpu.filter(|&pci| latest.faults().any(|finding| finding.gpu == Some(pci)));
    let accused = accused.and_then(|pci| latest.hardware.gpu(pci)).filter(|gpu| gpu.uuid.is_some());
    let goes_on = |outage: &Outage| {
        let uuids = accused.and_then(|gpu| gpu.uuid.as_ref()).zip(outage.card.as_ref().and_then(|it| it.uuid.as_ref()));
        outage.recovered.is_none() && uuids.is_none_or(|(new, old)| new == old)
    };
    let known = outages.iter().position(|outage| outage.end.is_none() && outage.gpu == gpu);
    if let Some(place) = known.filter(|&place| goes_on(&outages[place])) {
        return &mut outages[place];
    }
    known.into_iter().for_each(|place| outages[place].close(condition.now));
    let accepted = gpu.and_then(|pci| accepted.gpu(pci));
    // One that is failing may tell less of itself than it did.
    let card = accused.filter(|new| accepted.is_none_or(|old| old.uuid != new.uuid)).or(accepted);
    let card = card.or(gpu.and_then(|pci| latest.hardware.gpu(pci))).map(|gpu| Card::of(gpu, &latest.hardware));
    let since = faults.iter().filter_map(|fault| fault.since).min().filter(|_| known.is_none());
    let outage = Outage::new(Cause::Fault, card, since.unwrap_or(condition.now), condition);
    outages.push(Outage { gpu, ..outage });
    outages.last_mut().expect("one was just added")
}

/// Each faulty GPU counts for its own outage, and the other GPUs of a closed node for the oldest.
fn share_loss(outages: &mut [Outage], Condition { node, fencing, now, .. }: &Condition) {
    let mut outages = open(outages).collect_vec();
    let own = |outage: &Outage| u64::from(outage.card.is_some());
    let is_whole = fencing.is_closed || outages.iter().any(|outage| outage.gpu.is_none());
    let all = if is_whole { node.accepted.gpus.len() as u64 } else { 0 };
    let mut others = all.saturating_sub(outages.iter().map(|outage| own(outage)).sum());
    for outage in &mut outages {
        outage.loss.go_on_with(own(outage) + std::mem::take(&mut others), *now);
    }
}

fn tell(outages: &mut [Outage], news: &[Evidence], condition: &Condition) -> Vec<Notice> {
    let Condition { node: Node { watch, .. }, fencing, now, .. } = *condition;
    let notice = |subject, message: &str| Notice::new(subject, now, Some(&watch.name), message);
    let mut notices = Vec::new();
    if !news.is_empty() {
        let next_step = news.iter().find_map(|evidence| evidence.next_step.clone());
        let message = news.iter().map(|evidence| &evidence.message).join("; ");
        notices.push(Notice { next_step, ..notice(Subject::Fault, &message) });
    }
    let before = outages.iter().filter_map(|outage| outage.fence).next_back();
    // Who has asked for a change or a burn-in expects its fence.
    let (message, next_step) = match fencing.shown.filter(|kind| Some(*kind) != before) {
        Some(FenceKind::Fault) if !matches!(before, Some(FenceKind::Flapping)) => {
            let what = if fencing.is_closed { "is fenced: it takes" } else { "has its faulty GPUs fenced: they take" };
            (Some(format!("{what} no new job")), None)
        }
        Some(FenceKind::Flapping) => (
            Some("keeps failing and recovering, so it stays fenced".into()),
            Some("When it is repaired, run `hwmuster release HOSTLIST`"),
        ),
        Some(FenceKind::Change) if before.is_none() && fencing.is_closed_for_hardware() => (
            Some("is fenced, because its hardware no longer fits its definition".into()),
            Some("`hwmuster plan HOSTLIST` says what it waits for"),
        ),
        _ => (None, None),
    };
    notices.extend(message.map(|it| Notice { next_step: next_step.map(String::from), ..notice(Subject::Fence, &it) }));

    let is_told = !notices.is_empty() || outages.iter().any(|outage| outage.is_told);
    for outage in open(outages) {
        (outage.fence, outage.is_told) = (fencing.shown.or(outage.fence), is_told);
    }
    if is_told && open(outages).next().is_none() {
        // Whether jobs really start there again is more than a look at the fence can tell.
        let message = match before {
            _ if fencing.is_closed => "has no fault and no fence of ours any more, but somebody else keeps it closed",
            Some(_) => "has no fault any more, and our fence is lifted",
            None => "has no fault any more",
        };
        notices.push(notice(Subject::BackInService, message));
    }
    notices
}

impl Outage {
    fn new(cause: Cause, card: Option<Card>, start: Time, condition: &Condition) -> Self {
        Self {
            id: None,
            node: condition.node.watch.name.clone(),
            cause,
            gpu: None,
            card,
            last_well: condition.last_heard.filter(|_| start == condition.now),
            start,
            recovered: None,
            end: None,
            evidence: Vec::new(),
            jobs: None,
            fence: None,
            is_told: false,
            loss: Loss::default(),
        }
    }

    pub fn close(&mut self, now: Time) {
        self.loss.go_on_with(0, now);
        self.end = Some(now.max(self.start));
    }

    /// Gives it back if it is news: the first of its code that counts.
    fn note(&mut self, new: Evidence) -> Option<Evidence> {
        let was_told = self.evidence.iter().any(|old| old.code == new.code && old.counts);
        let is_full = self.evidence.len() >= EVIDENCE_KEPT;
        match self.evidence.iter_mut().find(|old| (&old.code, &old.message) == (&new.code, &new.message)) {
            Some(old) => *old = Evidence { time: old.time, counts: old.counts || new.counts, ..new.clone() },
            None if is_full => return None,
            None => self.evidence.push(new.clone()),
        }
        (new.counts && !was_told).then_some(new)
    }
}
