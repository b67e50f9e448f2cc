//! What can be said of a host from its rows alone. Pure.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{
    cells::cpus_of_rows,
    rule,
    settings::Settings,
    state::{Row, State, Use, is_buried, marker},
};
use crate::scheduler::{Fence, FenceKind, NodePlan, Presence};

pub fn of(rows: &[&Row], state: &State, settings: &Settings) -> NodePlan {
    // Surplus rows are out too, also on a host that a person has made Dead.
    let text = Fence::retired().text();
    let is_marked =
        rows.iter().all(|row| row.is_out()) || rows.iter().any(|row| row.is_out() && row.fence() == Some(&text));
    let retired = is_marked && !rows.is_empty() && !rows.iter().any(|row| row.is_live());
    let uses: BTreeSet<_> = rows.iter().filter_map(|row| state.uses.get(&row.id)).flatten().collect();
    let imminent = state.now.saturating_add_unsigned(settings.reservation_margin.as_secs());
    let name = |used: &Use| match used {
        Use::Job(job) => format!("job {job}"),
        Use::Reservation { job, .. } => format!("reservation {job}"),
    };
    let busy = uses
        .iter()
        .filter(|used| !matches!(used, Use::Reservation { start, .. } if *start > imminent))
        .map(|used| name(used))
        .join(", ");
    let pending = rows.iter().any(|row| row.is_marked(marker::OUT) && row.next_state() == Some("Dead"));
    let drain_works = rule::drain_works(&state.rules);
    let holds = |row: &Row| row.is_drained() && drain_works;
    let mut live = rows.iter().filter(|row| row.is_live()).peekable();
    // A surplus row that somebody has revived says "retired" too, which must not be taken for the host's.
    let kind = |row: &&Row| FenceKind::of_text(row.fence()?);
    let retiring = live.clone().all(|row| kind(row).map_or(row.is_drained(), |kind| kind == FenceKind::Retired));
    NodePlan {
        presence: if rows.is_empty() {
            Presence::New
        } else if retired {
            Presence::Retired
        } else {
            Presence::Described
        },
        unfinished: pending.then(|| "OAR's server has not made its resources Dead yet. Is it running?".into()),
        busy: Some(busy).filter(|busy| !busy.is_empty()).or_else(|| unsettled(rows, state, settings)),
        reservations: uses
            .iter()
            .filter(|used| matches!(used, Use::Reservation { .. }))
            .map(|used| name(used))
            .collect(),
        fence: rows
            .iter()
            .filter(|row| retired || !row.is_out())
            .filter_map(kind)
            .map(|kind| if kind == FenceKind::Retired && !retiring { FenceKind::Change } else { kind })
            .max(),
        shows_bad_link: rows
            .iter()
            .filter(|row| !row.is_out())
            .filter_map(|row| row.fence())
            .any(Fence::is_for_bad_link),
        closed: !rows.is_empty() && live.clone().all(|row| holds(row)),
        closed_by_others: is_buried(rows)
            || live.peek().is_some() && live.all(|row| holds(row) && row.fence().is_none()),
        opens_at_boot: is_buried(rows) && !rows.iter().all(|row| row.is_drained_by_hand()),
        notes: resting(rows).into_iter().collect(),
        ..NodePlan::default()
    }
}

/// OAR's scheduler takes no lock, so a round that saw the rows undrained can still place a job that was waiting.
fn unsettled(rows: &[&Row], state: &State, settings: &Settings) -> Option<String> {
    let drained = rows.iter().filter(|row| row.is_live()).filter_map(|row| state.drained_at.get(&row.id)).max()?;
    let recent = state.now < drained.saturating_add_unsigned(settings.settle_time.as_secs());
    (recent && state.waiting_since? <= *drained)
        .then(|| "a scheduling round from before the fence may still start a job".into())
}

/// Names the rows that get no job, although we do not keep any off them.
fn resting(rows: &[&Row]) -> Option<String> {
    let why = |row: &&Row| match row.state() {
        _ if row.is_out() => None,
        "Alive" => row.is_drained_by_hand().then(|| "drained by hand".to_owned()),
        state => Some(state.to_owned()),
    };
    let (causes, resting): (Vec<_>, Vec<_>) = rows.iter().filter_map(|row| Some((why(row)?, *row))).unzip();
    let is_whole = resting.len() == rows.iter().filter(|row| !row.is_out()).count();
    let which = if is_whole { String::new() } else { format!(" for CPUs {}", cpus_of_rows(&resting)) };
    (!causes.is_empty()).then(|| format!("its resources{which} are {}", causes.iter().unique().join(" or ")))
}
