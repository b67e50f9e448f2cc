//! One line of a plan, and those lines that a node's reports give without any scheduler.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use itertools::Itertools;

use super::status::{self, Status};
use crate::{
    drift::{Fault, IN_A_ROW, Time, Watch},
    hardware::counted,
    scheduler::{Change, Sign},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlanLine {
    pub kind: LineKind,
    /// The same for like nodes; see [`crate::advice`].
    pub text: String,
    /// When a fault began. It is no part of `text`, so that nodes which failed seconds apart still fold.
    pub since: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LineKind {
    Change(Sign),
    /// A change that the node is right without.
    Optional(Sign),
    /// In fence mode, a change that write mode would make.
    ForWriteMode(Sign),
    /// Our fence is to be put up or lifted.
    Fence(Sign),
    /// In what the administrator owns, or in the store.
    Mistake,
    Remedy,
    /// Some jobs cannot run, now or after the changes.
    Warning,
    /// Hardware that waits for `accept`.
    Difference,
    Fault,
    /// What is wrong, but within its grace period.
    Doubt,
    Note,
}

impl LineKind {
    pub fn with(self, text: impl Into<String>) -> PlanLine {
        PlanLine { kind: self, text: text.into(), since: None }
    }

    /// It makes `plan` exit with 3.
    pub fn needs_attention(self) -> bool {
        !matches!(self, Self::Optional(_) | Self::ForWriteMode(_) | Self::Note)
    }

    pub fn is_change(self) -> bool {
        matches!(self, Self::Change(_) | Self::Optional(_) | Self::ForWriteMode(_))
    }

    /// It is one of [`PlanLine::of_reports`].
    pub fn is_from_reports(self) -> bool {
        matches!(self, Self::Difference | Self::Fault | Self::Doubt)
    }
}

impl PlanLine {
    pub(super) fn of_change(kind: fn(Sign) -> LineKind, change: &Change) -> Self {
        let (sign, text) = change.line();
        kind(sign).with(text)
    }

    /// What the node's reports add to its status.
    pub fn of_reports(watch: &Watch, status: &Status) -> Vec<Self> {
        let differences = (watch.differences.iter())
            .map(|what| LineKind::Difference.with(format!("waits for `hwmuster accept HOSTLIST`: {what}")));
        let faults = watch.faults.iter().map(|fault| Self::of_fault(fault, status.names_trouble));
        let doubt = watch.doubt().filter(|_| !status.names_trouble);
        differences.chain(faults).chain(doubt.map(|reason| LineKind::Doubt.with(status::in_doubt(reason)))).collect()
    }

    /// Where the status gives the reason, the code stands for it.
    fn of_fault(fault: &Fault, is_named: bool) -> Self {
        let subject = match fault.gpu {
            _ if !is_named => status::reason_of(fault),
            Some(pci) => format!("{} on GPU {pci}", fault.code()),
            None => fault.code().into(),
        };
        let next_step = match IN_A_ROW.saturating_sub(fault.absent_reports) {
            IN_A_ROW => fault.next_step().filter(|_| !(is_named && fault.is_provisional())).map(String::from),
            left => Some(format!("The fault ends after {} without it", counted(left as usize, "more report"))),
        };
        let kind = if fault.is_provisional() { LineKind::Doubt } else { LineKind::Fault };
        Self { kind, text: [subject].into_iter().chain(next_step).join(". "), since: fault.since }
    }

    /// When the oldest of these faults began. Of nodes that fold, the one with the oldest stands for all.
    pub fn first_seen(lines: &[Self]) -> Option<Time> {
        lines.iter().filter_map(|line| line.since).min()
    }

    /// What like nodes have in common.
    pub fn wording(&self) -> (LineKind, &str) {
        (self.kind, &self.text)
    }
}

impl Hash for PlanLine {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.wording(), self.since.map(|time| time.0)).hash(hasher);
    }
}

/// As `plan` prints it.
impl fmt::Display for PlanLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = |sign| match sign {
            Sign::Add => '+',
            Sign::Alter => '~',
            Sign::Remove => '-',
        };
        let text = &self.text;
        match self.kind {
            LineKind::Change(sign) | LineKind::Optional(sign) | LineKind::Fence(sign) => {
                write!(f, "{} {text}", mark(sign))
            }
            LineKind::ForWriteMode(sign) => write!(f, "# write mode would write: {} {text}", mark(sign)),
            LineKind::Difference => write!(f, "? {text}"),
            LineKind::Note => write!(f, "# {text}"),
            LineKind::Mistake | LineKind::Remedy | LineKind::Warning | LineKind::Fault | LineKind::Doubt => {
                write!(f, "! {text}")
            }
        }?;
        self.since.iter().try_for_each(|time| write!(f, ". First seen {time}"))
    }
}
