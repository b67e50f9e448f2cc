//! The one status of a node, which `nodes`, `plan`, the page, the metrics and the log all show.

use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use super::{
    repair,
    state::{BadLink, Closure, Fencing, Latch, Ledger, Progress},
};
use crate::{
    advice,
    drift::{Event, EventKind, Fault, Health, IN_A_ROW, Service, Time, Watch},
    scheduler::{Change, FenceKind},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub standing: Standing,
    pub headline: String,
    /// What `plan` prints as lines of their own.
    detail: Option<String>,
    /// How the log announces it; `None` where the event that led here says it all.
    kind: Option<EventKind>,
    /// It is not fine, but `apply` has done all that it could.
    pub in_hand: bool,
    /// The headline gives the reasons of the node's faults, or its doubt.
    pub(super) names_trouble: bool,
    awaits_approval: bool,
}

/// The word by which nodes are counted and served. The most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Braked,
    Failed,
    Refused,
    Faulty,
    Fenced,
    NeverHealthy,
    Duplicate,
    Mistaken,
    Unapproved,
    Changing,
    BurnIn,
    Held,
    Retired,
    Reported,
    Listed,
    InSync,
}

pub(super) const UNTIL_RELEASE: &str = "until hwmuster release";

impl Status {
    pub fn of(watch: &Watch, ledger: &Ledger, fencing: &Fencing, now: Time) -> Self {
        use Progress::{Held, InSync, KnownAs, Listed, NeverHealthy, Refused, Succeeds, Unseen};
        let trouble = (!watch.faults.is_empty()).then(|| watch.faults.iter().map(reason_of).join("; "));
        let progress = &ledger.progress;
        match (&fencing.closure, progress, trouble) {
            _ if watch.is_held(now) => Self::new(Standing::Held, None, "held"),
            (Closure::Failed(cause), _, Some(_)) if fencing.shown.is_none() => {
                Self::failed(&format!("{}. The node is faulty and has no fence yet", cause.trim_end_matches('.')))
            }
            (Closure::Failed(cause), ..) => Self::failed(cause),
            (_, Unseen | Listed | InSync | Held, _) if watch.is_retired() => {
                Self::new(Standing::Retired, None, "retired")
            }
            _ if watch.is_retired() => Self::of_progress(progress, &ledger.changes),
            (Closure::Braked, ..) => Self::new(
                Standing::Braked,
                Some(EventKind::Braked),
                "BRAKE: it has a fault but is NOT fenced, because too many nodes of its kind are for such faults. Look \
                 for a common cause; `hwmuster apply HOSTLIST` fences it",
            ),
            (Closure::Exposed, Progress::Unfinished(cause), _) => {
                let text = format!(
                    "NOT fenced, since as many nodes as rolling_nodes allows are. Its change is not in effect yet: {cause}"
                );
                Self::new(Standing::Unapproved, Some(EventKind::Differs), text)
            }
            (Closure::Exposed, ..) => Self::new(
                Standing::Unapproved,
                Some(EventKind::Differs),
                "its definition does not fit its hardware, but it is NOT fenced: as many nodes as rolling_nodes \
                 allows are. It is next when one of them is done; `hwmuster plan` says what they wait for",
            ),
            (Closure::UntilBoot, _, reason) => {
                let names_trouble = reason.is_some();
                let (standing, cause) = match reason {
                    Some(reason) => (Standing::Faulty, format!("faulty: {reason}")),
                    None if watch.flapping => (Standing::Faulty, "faulty: it is flapping".into()),
                    None => (Standing::Unapproved, "its definition does not fit its hardware".into()),
                };
                let text = format!(
                    "{cause}. It is NOT fenced, because too many nodes are, and it opens by itself when it boots. \
                     Drain it before it passes the boot gate"
                );
                Self { names_trouble, ..Self::new(standing, Some(EventKind::Fault), text) }
            }
            (_, KnownAs(_), _) => {
                // `rename` takes one name, so this must not fold.
                let status = Self::of_progress(progress, &[]);
                Self { headline: advice::for_hosts(&status.headline, watch.name.as_str()), ..status }
            }
            (_, NeverHealthy | Succeeds(_) | Refused(_), _) => Self::of_progress(progress, &ledger.changes),
            (_, Progress::Deferred, Some(reason))
                if watch.predecessor.is_some() || watch.service == Service::Recalled =>
            {
                let text =
                    format!("faulty: {reason}. It is defined once the fault ends, or by `hwmuster accept HOSTLIST`");
                Self::new(Standing::Faulty, Some(EventKind::Waits), text).naming_trouble()
            }
            (Closure::Closed | Closure::Kept, _, Some(reason)) if !watch.has_proven_fault() && !watch.flapping => {
                let text = format!("fenced while it starts, since the boot gate could not wait: {reason}");
                Self { in_hand: true, ..Self::new(Standing::Changing, None, text) }.naming_trouble()
            }
            (Closure::Closed | Closure::Kept, _, Some(reason)) => Self::fenced(fencing, &reason).naming_trouble(),
            (Closure::ByOthers, _, Some(reason)) => {
                let text = format!("faulty: {reason}. Somebody else has closed it; we fence it if they open it");
                Self { in_hand: true, ..Self::new(Standing::Faulty, Some(EventKind::Waits), text) }.naming_trouble()
            }
            (.., Some(reason)) => Self::new(Standing::Faulty, None, format!("faulty: {reason}")).naming_trouble(),
            _ if fencing.failed_repair().is_some() && fencing.shown == Some(FenceKind::Fault) => {
                let cause = fencing.failed_repair().unwrap_or_default();
                Self::fenced(fencing, &format!("{cause}. {}", repair::NEXT_STEP))
            }
            (Closure::Queued, Progress::Draining, _) => Self::waiting(QUEUED),
            (closure, Progress::Outdated(detail), _) => Self::outdated(closure, detail.clone()),
            (Closure::Closed, Progress::Mistaken(how), _) if fencing.shown == Some(FenceKind::Change) => {
                Self { in_hand: false, ..Self::outdated(&fencing.closure, Some(how.clone())) }
            }
            _ if progress.lets_jobs_in() => Self::of_defined(watch, ledger, fencing),
            _ => Self::of_progress(progress, &ledger.changes),
        }
    }

    /// Of a node without a fault, whose definition is no reason for a fence.
    fn of_defined(watch: &Watch, ledger: &Ledger, fencing: &Fencing) -> Self {
        let until_release = |how| Self::fenced(fencing, &format!("{UNTIL_RELEASE}. {how}"));
        let flapping = "When it is repaired, run `hwmuster release HOSTLIST`";
        let passing = |text| Self { in_hand: true, ..Self::new(Standing::Changing, None, text) };
        match fencing.closure {
            Closure::Kept if watch.flapping => until_release(flapping),
            Closure::Closed if fencing.shown == Some(FenceKind::Flapping) => until_release(flapping),
            Closure::Closed if fencing.shown == Some(FenceKind::BurnIn) => {
                until_release("When it has passed, run `hwmuster release --burn-in HOSTLIST`")
            }
            Closure::ByOthers if fencing.latch == Some(Latch::BurnIn) => Self::new(
                Standing::BurnIn,
                None,
                "awaits its burn-in. Somebody else has closed it; we fence it if they open it",
            ),
            Closure::Closed | Closure::Kept if watch.contested => {
                Self::fenced(fencing, "two boots disagree about its GPUs; further reports settle that")
            }
            Closure::Closed | Closure::Kept
                if watch.service == Service::Recalled && ledger.progress == Progress::Undefined =>
            {
                Self::of_progress(&ledger.progress, &[])
            }
            Closure::Kept if watch.service == Service::Recalled => passing("is coming back from retirement"),
            Closure::Closed | Closure::Kept if fencing.bad_link == Some(BadLink::Inherited) => Self::new(
                Standing::Fenced,
                Some(EventKind::Waits),
                "keeps our earlier fence for a bad link, since the store does not know how good its links and ports \
                 were. When they are as they should be, run `hwmuster release HOSTLIST`",
            ),
            _ if fencing.awaits_repair_check() && fencing.shown == Some(FenceKind::Fault) => Self::fenced(
                fencing,
                "it opens when it has passed its repair check, which the collector runs once it is \
                 idle. `hwmuster release --skip-check HOSTLIST` opens it unchecked",
            ),
            Closure::Kept => Self::new(
                Standing::Fenced,
                Some(EventKind::Waits),
                "keeps our earlier fence until it has three healthy reports and matches the scheduler, or until \
                 `hwmuster release HOSTLIST`",
            ),
            _ if fencing.fence(ledger).is_none() => Self::of_open(watch, ledger),
            _ if ledger.progress == Progress::InSync => {
                passing("its definition is right, and our fence has yet to be lifted")
            }
            _ => passing("our fence has yet to be lifted"),
        }
    }

    fn of_open(watch: &Watch, ledger: &Ledger) -> Self {
        match (watch.doubt(), &ledger.warning) {
            (Some(reason), _) => {
                Self { in_hand: true, ..Self::new(Standing::Changing, None, in_doubt(reason)) }.naming_trouble()
            }
            (None, detail @ Some(_)) if ledger.progress == Progress::InSync => Self {
                detail: detail.clone(),
                in_hand: true,
                ..Self::new(Standing::Mistaken, Some(EventKind::Differs), "is defined, but not all jobs can use it")
            },
            (None, _) => Self::of_progress(&ledger.progress, &[]),
        }
    }

    pub fn of_progress(progress: &Progress, changes: &[Change]) -> Self {
        use EventKind::{Clash, Differs, Failed, Matches, Waits};
        let differs = |standing, headline, detail| Self { detail, ..Self::new(standing, Some(Differs), headline) };
        let only_named = |headline, detail| Self { in_hand: true, ..differs(Standing::Mistaken, headline, detail) };
        let changes = || in_brief(changes);
        match progress {
            Progress::Unseen | Progress::Held => Self::new(Standing::Reported, None, "reported"),
            Progress::Listed => Self::new(Standing::Listed, None, "in the inventory"),
            Progress::InSync => Self::new(Standing::InSync, Some(Matches), "matches the scheduler"),
            Progress::NeverHealthy => {
                let text = "waits: it has had no report without a fault, so it is not defined";
                Self::new(Standing::NeverHealthy, Some(Waits), text)
            }
            Progress::KnownAs(other) => {
                let text = format!(
                    "waits: its GPUs are known as those of {other}, so it is not defined twice. Run `hwmuster rename \
                     {other} HOSTLIST` or `hwmuster retire {other}`"
                );
                Self::new(Standing::Duplicate, Some(Clash), text)
            }
            Progress::Succeeds(other) => Self::waiting(&format!(
                "waits: it takes the place of {other}, once that is idle and out of the scheduler"
            )),
            Progress::Refused(why) => Self::new(Standing::Refused, Some(Failed), format!("cannot be written: {why}")),
            Progress::Mistaken(how) => {
                differs(Standing::Mistaken, "the scheduler's own configuration is wrong", Some(how.clone()))
            }
            Progress::Audited => {
                differs(Standing::Unapproved, "differs from the scheduler; audit mode writes nothing", changes())
            }
            Progress::Unapproved => {
                let text = "differs from the scheduler and waits for `hwmuster apply HOSTLIST`";
                Self { awaits_approval: true, ..differs(Standing::Unapproved, text, changes()) }
            }
            Progress::Unconfirmed => differs(
                Standing::Unapproved,
                "has other GPUs in the scheduler than in the store, which may be a backup. Nothing is written before \
                 its next report",
                changes(),
            ),
            Progress::Deferred => Self::waiting("its change waits until its reports are healthy again"),
            Progress::Queued => Self::waiting(QUEUED),
            Progress::Draining => Self::waiting("its change waits until it is fenced and idle"),
            Progress::Due(cause) => Self::new(Standing::Changing, None, format!("will be written ({cause})")),
            Progress::Unfinished(cause) => {
                Self::new(Standing::Changing, Some(Waits), format!("written, but not in effect yet: {cause}"))
            }
            Progress::Failed(cause) => Self::failed(cause),
            Progress::Dropped => Self::new(
                Standing::Listed,
                Some(Matches),
                "is gone from the scheduler, as a cloud or dynamic node may be. In write mode, `hwmuster apply \
                 HOSTLIST` would define it",
            ),
            Progress::Outdated(how) => Self::outdated(&Closure::Open, how.clone()),
            Progress::Tolerated(how) => only_named(
                "its definition is wrong, and no change of hardware has made it so. Fence mode only reports that",
                Some(how.clone()),
            ),
            Progress::Unchecked(why) => only_named("its definition is not checked", Some(why.clone())),
            Progress::Undefined => only_named("is not defined in the scheduler, and fence mode only names it", None),
            Progress::Leaving => Self::new(
                Standing::Retired,
                None,
                "retired, so it is kept closed. Fence mode leaves it to you to take it out of the scheduler",
            ),
        }
    }

    fn outdated(closure: &Closure, detail: Option<String>) -> Self {
        let text = match closure {
            Closure::Closed | Closure::Kept => {
                "fenced, because a change of hardware has made its definition false. The fence is lifted once you \
                 correct the definition, or the hardware is as before"
            }
            Closure::ByOthers => {
                "a change of hardware has made its definition false. Somebody else has closed it; we fence it if they \
                 open it"
            }
            _ => "a change of hardware has made its definition false, so it is to be fenced",
        };
        Self { detail, in_hand: true, ..Self::new(Standing::Mistaken, Some(EventKind::Differs), text) }
    }

    fn new(standing: Standing, kind: Option<EventKind>, headline: impl Into<String>) -> Self {
        Self {
            standing,
            headline: headline.into(),
            detail: None,
            kind,
            in_hand: false,
            names_trouble: false,
            awaits_approval: false,
        }
    }

    fn naming_trouble(self) -> Self {
        Self { names_trouble: true, ..self }
    }

    fn waiting(headline: &str) -> Self {
        Self { in_hand: true, ..Self::new(Standing::Changing, Some(EventKind::Waits), headline) }
    }

    fn failed(cause: &str) -> Self {
        let text =
            format!("the write failed: {}. `hwmuster apply HOSTLIST` tries again now", cause.trim_end_matches('.'));
        Self::new(Standing::Failed, Some(EventKind::Failed), text)
    }

    fn fenced(fencing: &Fencing, reason: &str) -> Self {
        let kind = fencing.shown.unwrap_or(FenceKind::Fault);
        let standing = if kind == FenceKind::BurnIn { Standing::BurnIn } else { Standing::Fenced };
        let mut status = Self { in_hand: true, ..Self::new(standing, None, format!("fenced ({kind}): {reason}")) };
        if !fencing.at_risk.is_empty() {
            status.headline +=
                &format!(". The fence does not stop {} on this faulty hardware", fencing.at_risk.join(", "));
            status.kind = Some(EventKind::Fault);
        }
        status
    }

    /// Nothing is asked of the administrator, and nothing is left to do.
    pub fn is_fine(&self) -> bool {
        self.standing >= Standing::BurnIn
    }

    /// The line for the log, if a node that had the status `before` has this one now.
    pub(super) fn news(&self, before: &Self) -> Option<Event> {
        let event = self.kind.filter(|_| self != before)?.with(self.to_string());
        Some(Event { awaits_approval: self.awaits_approval, ..event })
    }

    /// Whether a job may be let onto the node or cannot get there, which is what the boot gate waits for.
    pub fn is_settled(watch: &Watch, ledger: &Ledger, fencing: &Fencing) -> bool {
        let closed = matches!(fencing.closure, Closure::Closed | Closure::Kept | Closure::ByOthers | Closure::Absent);
        let fits = ledger.progress.lets_jobs_in() && watch.health() >= Health::Unproven;
        let ready = fits && watch.differences.is_empty() && !watch.awaits_burn_in;
        (closed && fencing.revision == watch.revision) || (ready && ledger.revision == watch.revision)
    }

    /// Whether a change of its fence has been ordered and is not there yet.
    pub fn awaits_fence(fencing: &Fencing) -> bool {
        matches!(fencing.closure, Closure::Ordered | Closure::Failed(_))
    }

    /// Whether the scheduler has the node's definition and the fence that it should have, and no change is left.
    pub fn is_in_sync(watch: &Watch, ledger: &Ledger, fencing: &Fencing) -> bool {
        ledger.progress == Progress::InSync
            && !watch.is_retired()
            && !Self::awaits_fence(fencing)
            && fencing.slot.is_none()
            && watch.doubt().is_none()
    }
}

const QUEUED: &str = "its change waits for other nodes to finish theirs (rolling_nodes)";

/// A fault that the latest reports no longer show must not read as if they did.
pub(super) fn reason_of(fault: &Fault) -> String {
    match fault.absent_reports {
        0 => fault.reason.clone(),
        count => format!("recovering, {count} of {IN_A_ROW} reports without the fault: {}", fault.reason),
    }
}

pub(super) fn in_doubt(reason: &str) -> String {
    format!("in doubt: {reason}. That often passes, so the boot gate waits. It is a fault if it outlasts `grace`")
}

pub(super) fn in_brief(lines: &[impl ToString]) -> Option<String> {
    let first = lines.first()?.to_string();
    Some(if lines.len() > 1 { format!("{first} (and {} more; see `hwmuster plan`)", lines.len() - 1) } else { first })
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.headline)?;
        self.detail.iter().try_for_each(|detail| write!(f, ": {detail}"))
    }
}
