//! One node's page: where it stands, its picture, its findings and its history.

use std::cmp::Reverse;

use anyhow::Result;
use askama::Template;
use itertools::Itertools;

use super::{
    Answer, Context, Frame, Query, STYLE,
    line::{Line, Lines},
    parts::{Pager, ago, clip, clock, number, tone},
};
use crate::{
    advice,
    collector::{
        Entry,
        config::Config,
        inventory,
        overview::{Member, Topic},
        store::Store,
    },
    drift::{EventKind, Fault, IN_A_ROW, Node, Time},
    hardware::{Finding, Gpu, Severity, Text},
    picture::{self, Subject},
};

const HISTORY_ROWS: usize = 50;

#[derive(Template)]
#[template(path = "node.html", whitespace = "minimize")]
struct NodePage<'a> {
    frame: Frame<'a>,
    node: &'a Member,
    /// The key and the size of its hardware group.
    group: Option<(u64, usize)>,
    remarks: Lines,
    plan: Lines,
    /// Markup from a template of ours.
    picture: String,
    findings: Lines,
    history: Vec<(Time, Line)>,
    pager: Pager,
}

pub fn page(context: &Context, store: &Store, name: &str, query: &Query) -> Result<Answer> {
    let overview = context.overview;
    let Some(node) = overview.find(name) else { return unknown(context, name) };
    let (listing, own) = (&node.listing, [&node.listing.node]);
    let (picture, findings) = draw(store.node(&listing.node)?, context.config)?;
    let findings = findings.into_iter().sorted_by_key(|finding| Reverse(finding.severity)).map(|finding| {
        let tone = match finding.severity {
            Severity::Fault => "bad",
            Severity::Warning => "warn",
            Severity::Info => "idle",
        };
        Line::tagged(finding.severity, tone, format!("`{}` {}", finding.code.word(), finding.message))
    });
    let mut history = store.history_of(&listing.node)?;
    history.reverse();
    let pager = Pager::new(query.page, history.len(), HISTORY_ROWS, format!("nodes/{}?page=", listing.node));
    let group = (overview.folds(Topic::Groups).iter())
        .find(|fold| overview.nodes[fold.nodes[0]].listing.hardware == listing.hardware);
    let page = NodePage {
        frame: Frame { root: "../".into(), ..Frame::new(context, listing.node.as_str(), "nodes") },
        node,
        group: group.map(|fold| (fold.key, fold.nodes.len())),
        remarks: Lines::all(node.remarks().into_iter().map(|it| Line::of_remark(it, overview.time).about(&own))),
        plan: Lines::all(node.planned().map(|line| Line::of_plan(line).about(&own))),
        picture,
        findings: Lines::all(findings),
        history: history[pager.range()].iter().map(|entry| (entry.time, history_line(entry))).collect(),
        pager,
    };
    Ok(Answer::Page(page.render()?))
}

fn unknown(context: &Context, name: &str) -> Result<Answer> {
    let frame = Frame { root: "../".into(), ..Frame::new(context, "Unknown node", "nodes") };
    frame
        .notice("Unknown node", &format!("{} has never reported. Search for a part of its name", Text::excerpt(name)))
        .map(Answer::Missing)
}

fn history_line(entry: &Entry) -> Line {
    let tone = match entry.level() {
        _ if matches!(entry.event.kind, EventKind::Lost | EventKind::Moved | EventKind::Fault) => "bad",
        tracing::Level::ERROR => "bad",
        tracing::Level::WARN => "warn",
        _ => "idle",
    };
    Line::tagged(entry.event.kind, tone, advice::with_config(&clip(&entry.event.to_string(), 2100)))
}

/// The latest report, with the accepted GPUs that it lacks put back in their places: they keep their shares.
fn draw(mut node: Node, config: &Config) -> Result<(String, Vec<Finding>)> {
    let gone = node.accepted.gpus.iter().filter(|gpu| node.latest.hardware.gpu(gpu.pci).is_none());
    let gone = gone.map(|gpu| Gpu { nvlinks: Vec::new(), ..gpu.clone() }).collect_vec();
    let addresses = gone.iter().map(|gpu| gpu.pci).collect_vec();
    node.latest.hardware.gpus.extend(gone);
    node.latest.hardware.gpus.sort_by_key(|gpu| gpu.pci);
    let words = |fault: &Fault| match fault.absent_reports {
        0 => fault.code().to_owned(),
        count => format!("recovering, {count} of {IN_A_ROW}"),
    };
    let faults = node.watch.faults.iter().sorted_by_key(|fault| fault.absent_reports);
    let faulty = faults.filter_map(|fault| Some((fault.gpu?, words(fault)))).collect_vec();
    let report = inventory::with_dealt_shares(node, config);
    Ok((picture::draw(&Subject { report: &report, gone: &addresses, faulty: &faulty })?, report.findings))
}
