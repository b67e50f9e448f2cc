//! The pages about the whole fleet: the first page, and each of its topics in full.

use anyhow::Result;
use askama::Template;

use super::{
    Answer, Context, Frame, Query, STYLE,
    parts::{Line, Lines, Pager, Row, Share, ago, clock, number, shares, tone},
    words,
};
use crate::collector::overview::{State, Topic};

const ROWS_AT_FIRST: usize = 8;
const ROWS: usize = 50;

#[derive(Template)]
#[template(path = "fleet.html", whitespace = "minimize")]
struct Fleet<'a> {
    frame: Frame<'a>,
    /// Only on the first page.
    totals: Option<Totals>,
    sections: Vec<Section>,
}

struct Totals {
    nodes: usize,
    attention: usize,
    pending: usize,
    gpus: usize,
    gpus_ok: usize,
    shares: Vec<Share>,
}

struct Section {
    route: &'static str,
    title: &'static str,
    if_empty: &'static str,
    /// What concerns no one node.
    cluster: Lines,
    rows: Vec<Row>,
    pager: Pager,
}

impl Section {
    fn new(context: &Context, topic: Topic, page: Option<usize>, size: usize) -> Self {
        let (folds, (route, title, if_empty)) = (context.overview.folds(topic), words(topic));
        let pager = Pager::new(page, folds.len(), size, format!("{route}?page="));
        let cluster = match topic {
            Topic::Attention => context.vitals.mistakes.iter().map(|it| Line::tagged("mistake", "warn", it)).collect(),
            Topic::Changes => context.vitals.cluster_changes.iter().map(Line::of_change).collect(),
            Topic::Groups | Topic::Warnings => Vec::new(),
        };
        Self {
            route,
            title,
            if_empty,
            cluster: if size == ROWS_AT_FIRST { Lines::few(cluster) } else { Lines::many(cluster) },
            rows: folds[pager.range()].iter().map(|fold| Row::new(fold, topic, context.overview)).collect(),
            pager,
        }
    }
}

pub fn first(context: &Context, query: &Query) -> Result<Answer> {
    let overview = context.overview;
    let gpus = overview.gpus().map(|(_, count)| count);
    let totals = Totals {
        nodes: overview.nodes.len(),
        attention: overview.count(|node| State::needs_attention(node.state)),
        pending: overview.count(|node| !node.listing.changes.is_empty()),
        gpus: gpus.iter().sum(),
        gpus_ok: gpus[0],
        shares: shares(overview.nodes.iter()),
    };
    // Without a scheduler, nothing is ever pending.
    let topics = Topic::ALL.into_iter().filter(|&topic| topic != Topic::Changes || context.config.scheduler.is_some());
    let sections = topics.map(|topic| Section::new(context, topic, None, ROWS_AT_FIRST)).collect();
    let frame = Frame { live: query.live.is_some(), ..Frame::new(context, "Fleet", "") };
    Ok(Answer::Page(Fleet { frame, totals: Some(totals), sections }.render()?))
}

pub fn topic(context: &Context, topic: Topic, query: &Query) -> Result<Answer> {
    let section = Section::new(context, topic, query.page, ROWS);
    let frame = Frame::new(context, section.title, section.route);
    Ok(Answer::Page(Fleet { frame, totals: None, sections: vec![section] }.render()?))
}
