//! Each time that a node or a GPU was out. No I/O: the store applies [`follow`] in the transaction of each change.

mod card;
mod follow;
mod record;
mod selection;
#[cfg(test)]
mod tests;

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{
    drift::Time,
    hardware::{NodeName, PciAddress, Text},
    scheduler::{FenceKind, Job},
};
pub use card::Card;
pub use follow::{Condition, follow};
pub use record::{Failures, Row};
pub use selection::{Selection, Since};

/// Jobs kept with one outage.
const JOBS_KEPT: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outage {
    /// `None` until it is stored.
    #[serde(skip)]
    pub id: Option<i64>,
    pub node: NodeName,
    pub cause: Cause,
    /// `None` if no single GPU is at fault.
    pub gpu: Option<PciAddress>,
    /// `None` too if that GPU had left the bus before the node's first report.
    pub card: Option<Card>,
    /// The node's report before the first bad one.
    pub last_well: Option<Time>,
    pub start: Time,
    /// When the reports had ceased to show its faults. A fence may keep the node out for longer.
    pub recovered: Option<Time>,
    pub end: Option<Time>,
    pub evidence: Vec<Evidence>,
    /// `None` until the scheduler has said.
    pub jobs: Option<Vec<Job>>,
    /// Our latest fence, if there has been one.
    pub fence: Option<FenceKind>,
    /// Somebody has been told of it, and so is told of its end.
    is_told: bool,
    loss: Loss,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Fault,
    Change,
    BurnIn,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    pub time: Time,
    pub code: Text,
    pub message: Text,
    pub next_step: Option<String>,
    /// It has been more than a doubt, and outside a hold.
    counts: bool,
}

/// GPU time. No GPU is in two outages of one node at once, so these add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Loss {
    /// Up to `since`.
    seconds: u64,
    since: Time,
    gpus: u64,
}

impl Loss {
    fn seconds_until(self, time: Time) -> u64 {
        self.seconds + self.gpus * u64::try_from(time.0 - self.since.0).unwrap_or(0)
    }

    fn go_on_with(&mut self, gpus: u64, now: Time) {
        if gpus != self.gpus {
            *self = Self { seconds: self.seconds_until(now), since: now, gpus };
        }
    }
}

impl Outage {
    pub fn gpu_hours(&self, now: Time) -> f64 {
        self.loss.seconds_until(now) as f64 / 3600.0
    }

    /// The card, if this goes on its record. One that people have moved or replaced has not failed.
    pub fn failed_card(&self) -> Option<&Card> {
        let is_failure = |it: &Evidence| it.counts && !["gpu-moved", "gpu-replaced"].contains(&it.code.as_str());
        self.card.as_ref().filter(|_| self.evidence.iter().any(is_failure))
    }

    pub fn findings(&self) -> impl Iterator<Item = &Text> {
        self.evidence.iter().map(|evidence| &evidence.code).unique()
    }

    /// The first thing that was seen.
    pub fn reason(&self) -> &str {
        self.evidence.first().map(|evidence| evidence.message.as_str()).unwrap_or(match self.cause {
            Cause::Fault => "fenced for a fault that the store does not know",
            Cause::Change => "fenced for a change of its definition",
            Cause::BurnIn => "fenced for its burn-in",
        })
    }

    /// Whether the job had its card; `None` if the scheduler cannot tell, or no card is at fault.
    pub fn has_hit(&self, job: &Job) -> Option<bool> {
        Some(job.gpus.as_ref()?.contains(&self.gpu?))
    }

    /// Where there are too many, those that had the card are kept.
    pub fn note_jobs(&mut self, mut jobs: Vec<Job>) {
        jobs.sort_by_key(|job| self.has_hit(job) != Some(true));
        jobs.truncate(JOBS_KEPT);
        self.jobs = Some(jobs);
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
