//! The one word for a node that the page and the metrics share.

use std::fmt;

use serde::Serialize;

use crate::collector::{inventory::Listing, reconcile::Standing};

/// The most urgent first. A node is in the first that applies to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Braked,
    Failed,
    Faulty,
    Clash,
    Stale,
    Differs,
    Odd,
    Changing,
    Held,
    Retired,
    Ok,
}

impl State {
    pub const ALL: [Self; 11] = [
        Self::Braked,
        Self::Failed,
        Self::Faulty,
        Self::Clash,
        Self::Stale,
        Self::Differs,
        Self::Odd,
        Self::Changing,
        Self::Held,
        Self::Retired,
        Self::Ok,
    ];

    /// Whoever holds or retires a node knows what is wrong with it. Only a write that fails is still news.
    pub(super) fn of_node(listing: &Listing, worst: Self) -> Self {
        match worst {
            Self::Failed => Self::Failed,
            _ if listing.retired => Self::Retired,
            _ if listing.held => Self::Held,
            worst => worst,
        }
    }

    pub fn needs_attention(self) -> bool {
        self <= Self::Odd
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Braked => "Faulty, but not fenced: too many of its kind are",
            Self::Failed => "The scheduler cannot be written",
            Self::Faulty => "Broken or missing hardware",
            Self::Clash => "Its name or its GPUs are another machine's too",
            Self::Stale => "It has stopped reporting",
            Self::Differs => "A difference waits for an administrator",
            Self::Odd => "Unlike its siblings",
            Self::Changing => "An approved change is on its way, or a doubt has yet to pass",
            Self::Held => "On hold, or burning in",
            Self::Retired => "Taken out of service",
            Self::Ok => "Nothing to do",
        }
    }

    pub(super) fn of(standing: Standing) -> Self {
        match standing {
            Standing::Braked => Self::Braked,
            Standing::Failed | Standing::Refused => Self::Failed,
            Standing::Faulty | Standing::Fenced | Standing::NeverHealthy => Self::Faulty,
            Standing::Duplicate => Self::Clash,
            Standing::Mistaken | Standing::Unapproved => Self::Differs,
            Standing::Changing => Self::Changing,
            Standing::BurnIn | Standing::Held => Self::Held,
            Standing::Retired => Self::Retired,
            Standing::Reported | Standing::Listed | Standing::InSync => Self::Ok,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
