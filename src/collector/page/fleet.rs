//! The pages about the whole fleet: the first page, and each of its topics in full.

use anyhow::Result;
use askama::Template;
use itertools::Itertools;

use super::{
    Answer, Context, Frame, Query, STYLE,
    line::{Line, Lines},
    parts::{Pager, Row, Share, ago, clock, number, shares, tone},
    words,
};
use crate::collector::{
    overview::{Fold, State, Topic},
    reconcile::{LineKind, PlanLine},
};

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
    attention: Count,
    pending: Count,
    gpus: usize,
    gpus_ok: usize,
    shares: Vec<Share>,
}

/// Nodes, and lines about the whole cluster.
struct Count {
    all: usize,
    of_cluster: usize,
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

/// The plan's lines about the whole cluster. Each belongs to one topic.
fn cluster_lines<'a>(context: &'a Context, topic: Topic) -> Vec<&'a PlanLine> {
    let topic_of = |kind: LineKind| match kind {
        _ if kind.is_change() => Topic::Changes,
        _ if kind.needs_attention() => Topic::Attention,
        _ => Topic::Warnings,
    };
    context.vitals.plan.cluster.iter().filter(|line| topic_of(line.kind) == topic).collect()
}

impl Section {
    /// For the first page: a few of the cluster's lines, and the first rows.
    fn excerpt(context: &Context, topic: Topic) -> Self {
        let (folds, route) = (context.overview.folds(topic), words(topic).0);
        let cluster = Lines::few(cluster_lines(context, topic).into_iter().map(Line::of_plan), route.into());
        let pager = Pager::new(None, folds.len(), ROWS_AT_FIRST, String::new());
        Self::new(context, topic, cluster, &folds[pager.range()], pager)
    }

    /// The cluster's lines count as rows, so that a page stays small and all are within reach.
    fn page(context: &Context, topic: Topic, page: Option<usize>) -> Self {
        let (folds, cluster) = (context.overview.folds(topic), cluster_lines(context, topic));
        let pager = Pager::new(page, cluster.len() + folds.len(), ROWS, format!("{}?page=", words(topic).0));
        let (range, count) = (pager.range(), cluster.len());
        let cluster = Lines::all(cluster.into_iter().skip(range.start).take(ROWS).map(Line::of_plan));
        let folds = &folds[range.start.saturating_sub(count)..range.end.saturating_sub(count)];
        Self::new(context, topic, cluster, folds, pager)
    }

    fn new(context: &Context, topic: Topic, cluster: Lines, folds: &[Fold], pager: Pager) -> Self {
        let (route, title, if_empty) = words(topic);
        let rows = folds.iter().map(|fold| Row::new(fold, topic, context.overview)).collect_vec();
        Self { route, title, if_empty, cluster, rows, pager }
    }
}

pub fn first(context: &Context, query: &Query) -> Result<Answer> {
    let overview = context.overview;
    let gpus = overview.gpus().map(|(_, count)| count);
    let count = |topic, nodes| {
        let of_cluster = cluster_lines(context, topic).len();
        Count { all: nodes + of_cluster, of_cluster }
    };
    let totals = Totals {
        nodes: overview.nodes.len(),
        attention: count(Topic::Attention, overview.count(|node| State::needs_attention(node.state))),
        pending: count(Topic::Changes, overview.count(|node| !node.listing.changes.is_empty())),
        gpus: gpus.iter().sum(),
        gpus_ok: gpus[0],
        shares: shares(overview.nodes.iter()),
    };
    // Without a scheduler, nothing is ever pending.
    let topics = Topic::ALL.into_iter().filter(|&topic| topic != Topic::Changes || context.config.scheduler.is_some());
    let sections = topics.map(|topic| Section::excerpt(context, topic)).collect();
    let frame = Frame { live: query.live, ..Frame::new(context, "Fleet", "") };
    Ok(Answer::Page(Fleet { frame, totals: Some(totals), sections }.render()?))
}

pub fn topic(context: &Context, topic: Topic, query: &Query) -> Result<Answer> {
    let section = Section::page(context, topic, query.page);
    let frame = Frame::new(context, section.title, section.route);
    Ok(Answer::Page(Fleet { frame, totals: None, sections: vec![section] }.render()?))
}
