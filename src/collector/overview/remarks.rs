//! What the store has to say about a node: in sentences for people, and in fixed words for the metrics.

use itertools::Itertools;

use super::State;
use crate::{
    collector::{
        inventory::Listing,
        reconcile::{LineKind, Standing},
    },
    drift::Time,
    hardware::{Finding, Severity},
    health::Check,
    scheduler::FenceKind,
};

#[derive(Clone, Debug)]
pub struct Remark {
    pub state: State,
    /// Goes before the text where the state is not shown.
    pub lead: &'static str,
    pub text: String,
    /// As [`crate::collector::reconcile::PlanLine::since`].
    pub since: Option<Time>,
}

/// All besides its hardware and its warnings, the most urgent first. `status` is the listing's, or its headline.
pub fn remarks(listing: &Listing, status: &str) -> Vec<Remark> {
    const CLASH: &str = "two machines report under this name. Give one of them another with its agent's `--node`";
    const STALE: &str = "it has stopped reporting. Check the node and its agent";
    let remark = |state, lead, text: &str| Remark { state, lead, text: text.to_owned(), since: None };
    let mut remarks = vec![remark(State::of(listing.standing), "", status)];
    if listing.standing == Standing::Held {
        let until = listing.held_until.map(|time| format!("{time}, or ")).unwrap_or_default();
        remarks[0].text += &format!(": the scheduler is left alone until {until}`hwmuster release HOSTLIST`");
    }
    remarks.extend(listing.reported.iter().map(|line| {
        let (state, lead) = match line.kind {
            LineKind::Fault => (State::Faulty, "fault: "),
            LineKind::Doubt => (State::Changing, ""),
            _ => (State::Differs, ""),
        };
        Remark { since: line.since, ..remark(state, lead, &line.text) }
    }));
    remarks.extend(listing.name_clash.then(|| remark(State::Clash, "", CLASH)));
    remarks.extend(listing.stale.then(|| remark(State::Stale, "stale: ", STALE)));
    remarks.extend(listing.odd.iter().map(|oddity| remark(State::Odd, "odd one out: ", oddity)));
    remarks.sort_by_key(|remark| remark.state);
    remarks
}

/// The [`remarks`] that need attention, each as a word from a fixed set: none is a node's own text.
pub fn findings(listing: &Listing) -> Vec<(State, String)> {
    let status = match State::of(listing.standing) {
        State::Faulty if listing.fence == Some(FenceKind::Flapping) => Some((State::Faulty, "flapping".into())),
        State::Faulty if !listing.fault_codes.is_empty() => None,
        state => Some((state, listing.standing.to_string())),
    };
    let faults = listing.fault_codes.iter().map(|code| (State::Faulty, code.clone().unwrap_or("other".into())));
    let others = [
        (listing.name_clash, State::Clash, "name-clash"),
        (listing.stale, State::Stale, "stale"),
        (!listing.differences.is_empty(), State::Differs, "other-hardware"),
        (!listing.odd.is_empty(), State::Odd, "odd"),
    ];
    let others = others.into_iter().filter(|(applies, ..)| *applies).map(|(_, state, word)| (state, word.into()));
    status.into_iter().chain(faults).chain(others).filter(|(state, _)| state.needs_attention()).collect()
}

/// The probe's and the policy's, one for each code. A fault that may pass is no more than a warning until it has lasted.
pub fn warnings(listing: &Listing) -> impl Iterator<Item = &Finding> {
    let may_pass =
        |it: &Finding| it.may_pass() || (it.severity == Severity::Fault && Check::may_pass(it.code.as_str()));
    let is_warning =
        move |it: &&Finding| it.severity == Severity::Warning || (may_pass(it) && listing.faults.is_empty());
    let of_policy = listing.policy_warnings.as_deref().unwrap_or_default();
    of_policy.iter().chain(&listing.findings).filter(is_warning).unique_by(|finding| &finding.code)
}
