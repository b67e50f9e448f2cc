//! The lists of GPUs and of outages.

use anyhow::Result;
use askama::Template;
use itertools::Itertools;

use super::{
    Answer, Context, Frame, Query, STYLE,
    line::{Line, Lines},
    parts::{Pager, ago, clip, clock, encoded, number},
};
use crate::{
    collector::{
        gpus::{self, State},
        outages::{self, Failures, Selection},
        store::Store,
    },
    hardware::Text,
};

const ROWS: usize = 100;
/// Of the notes above a table. The command prints all.
const NOTES: usize = 20;

#[derive(Template)]
#[template(path = "gpus.html", whitespace = "minimize")]
struct Gpus<'a> {
    frame: Frame<'a>,
    list: List,
    rows: Vec<gpus::Row>,
}

#[derive(Template)]
#[template(path = "outages.html", whitespace = "minimize")]
struct Outages<'a> {
    frame: Frame<'a>,
    list: List,
    rows: Vec<outages::Row>,
}

/// What is around either table.
struct List {
    hosts: String,
    since: String,
    csv: String,
    notes: Lines,
    pager: Pager,
}

impl List {
    fn new(route: &str, query: &Query, total: usize, notes: Vec<String>) -> Self {
        let Selection { hosts, since } = &query.selection;
        let (hosts, since) = (hosts.iter().join(""), since.iter().join(""));
        let terms = format!("hosts={}&since={}", encoded(&hosts), encoded(&since));
        let rest = (notes.len() > NOTES)
            .then(|| format!("And {} more, which the command `{route}` prints", notes.len() - NOTES));
        Self {
            csv: format!("v1/{route}?{terms}&format=csv"),
            notes: Lines::all(notes.iter().take(NOTES).chain(&rest).map(|note| Line::plain(clip(note, 1000)))),
            pager: Pager::new(query.page, total, ROWS, format!("{route}?{terms}&page=")),
            hosts,
            since,
        }
    }
}

pub fn gpus(context: &Context, store: &Store, query: &Query) -> Result<Answer> {
    let ((records, _), faults) = (store.records()?, store.fault_outages()?);
    let all = gpus::List::new(&records, &faults, query.selection.hosts.as_ref());
    let list = List::new("gpus", query, all.count(), all.version_differences());
    let rows = all.rows_from(list.pager.range().start).take(ROWS).collect();
    Ok(Answer::Page(Gpus { frame: Frame::new(context, "GPUs", "gpus"), list, rows }.render()?))
}

/// The newest first.
pub fn outages(context: &Context, store: &Store, query: &Query) -> Result<Answer> {
    let (all, now) = (store.outages()?, context.overview.time);
    let (failures, chosen) =
        (Failures::new(&all), all.iter().rev().filter(|it| query.selection.has(it, now)).collect_vec());
    let list = List::new("outages", query, chosen.len(), failures.summary(&chosen, now));
    let rows = chosen[list.pager.range()].iter().map(|outage| outages::Row::of(outage, &failures, now)).collect();
    Ok(Answer::Page(Outages { frame: Frame::new(context, "Outages", "outages"), list, rows }.render()?))
}

fn tone(state: &State) -> &'static str {
    match state {
        State::Ok => "good",
        State::Unhealthy | State::Lost => "bad",
        State::Unknown | State::NotAccepted => "warn",
        State::Retired => "idle",
    }
}

fn short(text: &Option<Text>) -> String {
    text.as_ref().map_or("–".into(), |text| clip(text.as_str(), 80))
}
