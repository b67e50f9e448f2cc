//! The one word for a node that the page and the metrics share, and the reasons behind it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::collector::{inventory::Listing, reconcile::Standing};

/// The most urgent first. A node is in the first that applies to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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
            Self::Changing => "An approved change is on its way",
            Self::Held => "On hold, or burning in",
            Self::Retired => "Taken out of service",
            Self::Ok => "Nothing to do",
        }
    }

    fn of(standing: Standing) -> Self {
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Remark {
    pub state: State,
    /// Goes before the text where the state is not shown.
    pub lead: &'static str,
    pub text: String,
}

/// All that there is to say about a node besides its hardware, the most urgent first. It is never empty.
pub fn remarks(listing: &Listing) -> Vec<Remark> {
    const FAULTY: &str = "faulty: ";
    let remark = |state, lead, text: &str| Remark { state, lead, text: text.to_owned() };
    let (lead, status) = listing.status.strip_prefix(FAULTY).map_or(("", &*listing.status), |rest| (FAULTY, rest));
    let mut remarks = vec![remark(State::of(listing.standing), lead, status)];
    let unsaid = listing.faults.iter().filter(|fault| !listing.status.contains(*fault));
    remarks.extend(unsaid.map(|fault| remark(State::Faulty, "fault: ", fault)));
    remarks.extend(listing.name_clash.then(|| remark(State::Clash, "", "two machines report under this name")));
    remarks.extend(listing.stale.then(|| remark(State::Stale, "stale: ", "it has stopped reporting")));
    let waiting =
        listing.differences.iter().map(|difference| format!("waits for `hwmuster accept HOSTLIST`: {difference}"));
    remarks.extend(waiting.map(|text| remark(State::Differs, "", &text)));
    remarks.extend(listing.odd.iter().map(|oddity| remark(State::Odd, "odd one out: ", oddity)));
    remarks.sort_by_key(|remark| remark.state);
    remarks
}

/// Whoever holds or retires a node knows what is wrong with it. Only a write that fails is still news.
pub fn state(listing: &Listing, remarks: &[Remark]) -> State {
    match remarks[0].state {
        State::Failed => State::Failed,
        _ if listing.retired => State::Retired,
        _ if listing.held => State::Held,
        worst => worst,
    }
}
