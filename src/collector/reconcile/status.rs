//! Where a node stands with the scheduler, in the words of the log, `nodes` and `plan`.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Cause;
use crate::{drift::EventKind, hardware::NodeName, scheduler::FenceKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// There is no scheduler to compare with.
    Listed,
    InSync,
    Held,
    Retired,
    NeverHealthy,
    KnownAs(NodeName),
    Braked,
    /// With the reservations that the fence will not stop.
    Fenced(FenceKind, String, Vec<String>),
    /// The scheduler has a fence of ours for a fault that is not known to be over.
    StillFenced,
    Faulty(String),
    Refused(String),
    Failed(String),
    Mistaken(String),
    Unfinished(String),
    /// Audit mode: how it differs.
    Audited(String),
    Unapproved(String),
    Queued,
    Draining,
    Due(Cause),
}

/// The kind of a [`Status`], by which nodes are counted. The most urgent first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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
    /// It differs from the scheduler, in audit mode or for want of `apply`.
    Unapproved,
    /// An approved change is on its way.
    Changing,
    BurnIn,
    Held,
    Retired,
    /// No pass has seen it yet.
    #[default]
    Reported,
    Listed,
    InSync,
}

impl Standing {
    /// Nothing is asked of the administrator, and nothing is left to do.
    pub fn is_fine(self) -> bool {
        self >= Self::BurnIn
    }
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Status {
    pub fn standing(&self) -> Standing {
        match self {
            Self::Listed => Standing::Listed,
            Self::InSync => Standing::InSync,
            Self::Held => Standing::Held,
            Self::Retired => Standing::Retired,
            Self::NeverHealthy => Standing::NeverHealthy,
            Self::KnownAs(_) => Standing::Duplicate,
            Self::Braked => Standing::Braked,
            Self::Fenced(FenceKind::BurnIn, ..) => Standing::BurnIn,
            Self::Fenced(..) | Self::StillFenced => Standing::Fenced,
            Self::Faulty(_) => Standing::Faulty,
            Self::Refused(_) => Standing::Refused,
            Self::Failed(_) => Standing::Failed,
            Self::Mistaken(_) => Standing::Mistaken,
            Self::Audited(_) | Self::Unapproved(_) => Standing::Unapproved,
            Self::Unfinished(_) | Self::Queued | Self::Draining | Self::Due(_) => Standing::Changing,
        }
    }

    /// Something may become possible, or be undone, without any report or command.
    pub fn is_in_motion(&self) -> bool {
        matches!(
            self,
            Self::Fenced(..)
                | Self::Failed(_)
                | Self::Unfinished(_)
                | Self::Queued
                | Self::Draining
                | Self::Due(_)
                | Self::Held
        )
    }

    pub fn is_fine(&self) -> bool {
        self.standing().is_fine()
    }

    /// How the log announces it; `None` where the event that led here says it all.
    pub fn event_kind(&self) -> Option<EventKind> {
        match self {
            Self::Fenced(_, _, reservations) if !reservations.is_empty() => Some(EventKind::Fault),
            Self::Listed | Self::Held | Self::Retired | Self::Fenced(..) | Self::Faulty(_) | Self::Due(_) => None,
            Self::InSync => Some(EventKind::Matches),
            Self::Braked => Some(EventKind::Braked),
            Self::Refused(_) | Self::Failed(_) => Some(EventKind::Failed),
            Self::KnownAs(_) => Some(EventKind::Clash),
            Self::Mistaken(_) | Self::Audited(_) | Self::Unapproved(_) => Some(EventKind::Differs),
            Self::NeverHealthy | Self::StillFenced | Self::Unfinished(_) | Self::Queued | Self::Draining => {
                Some(EventKind::Waits)
            }
        }
    }

    /// Without what `plan` prints as lines of their own.
    pub fn headline(&self) -> String {
        match self {
            Self::Mistaken(_) => "the scheduler's own configuration is wrong".into(),
            Self::Audited(_) => "differs from the scheduler; audit mode writes nothing".into(),
            Self::Unapproved(_) => "differs from the scheduler and waits for `hwmuster apply`".into(),
            other => other.to_string(),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Listed => f.write_str("in the inventory"),
            Self::InSync => f.write_str("matches the scheduler"),
            Self::Held => f.write_str("held"),
            Self::Retired => f.write_str("retired"),
            Self::NeverHealthy => f.write_str("waits: it has had no report without a fault, so it is not defined"),
            Self::KnownAs(other) => write!(
                f,
                "waits: its GPUs are known as those of {other}, so it is not defined twice. Run `hwmuster rename \
                 {other} NEW` or `hwmuster retire {other}`"
            ),
            Self::Braked => f.write_str(
                "BRAKE: it has a fault but is NOT fenced, because too many nodes of its kind are. Look for a common \
                 cause; `hwmuster apply` fences it",
            ),
            Self::Fenced(kind, reason, reservations) => {
                write!(f, "fenced ({kind}): {reason}")?;
                if !reservations.is_empty() {
                    write!(f, ". The fence does not stop {} on this faulty hardware", reservations.join(", "))?;
                }
                Ok(())
            }
            Self::StillFenced => f.write_str(
                "keeps our earlier fence until it has three healthy reports and matches the scheduler, or until \
                 `hwmuster release`",
            ),
            Self::Faulty(reason) => write!(f, "faulty: {reason}"),
            Self::Refused(cause) => write!(f, "cannot be written: {cause}"),
            Self::Failed(cause) => {
                write!(f, "the write failed: {}. `hwmuster apply` tries again now", cause.trim_end_matches('.'))
            }
            Self::Unfinished(cause) => write!(f, "written, but not in effect yet: {cause}"),
            Self::Mistaken(how) | Self::Audited(how) | Self::Unapproved(how) => write!(f, "{}: {how}", self.headline()),
            Self::Queued => f.write_str("its change waits for other nodes to finish theirs (rolling_nodes)"),
            Self::Draining => f.write_str("its change waits until it is fenced and idle"),
            Self::Due(cause) => write!(f, "will be written ({cause})"),
        }
    }
}
