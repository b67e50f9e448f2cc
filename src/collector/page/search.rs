//! The list of nodes: all of them, or those with a name, a state or a remark in common.

use anyhow::{Context as _, Result, ensure};
use askama::Template;
use itertools::Itertools;

use super::{
    Answer, Context, Frame, Query, STYLE,
    line::{Line, Lines},
    parts::{Pager, ago, clip, clock, encoded, number, said, tone},
    words,
};
use crate::{
    collector::overview::{Fold, Member, Overview, Topic},
    hardware::{Hostlist, NodeName},
};

const ROWS: usize = 100;
const LONGEST_QUERY: usize = 1000;

#[derive(Template)]
#[template(path = "nodes.html", whitespace = "minimize")]
struct Nodes<'a> {
    frame: Frame<'a>,
    /// What the nodes have in common.
    filter: String,
    /// All that were found, to paste into a command.
    hostlist: Option<String>,
    rows: Vec<(&'a Member, Lines)>,
    pager: Pager,
}

pub fn list(context: &Context, query: &Query) -> Result<Answer> {
    let (overview, text) = (context.overview, query.q.as_deref().unwrap_or_default().trim());
    let frame = Frame { search: clip(text, LONGEST_QUERY), ..Frame::new(context, "Nodes", "nodes") };
    let found = match select(overview, query, text) {
        Ok(found) => found,
        Err(error) => return frame.notice("Cannot search", &error.to_string()).map(Answer::Mistaken),
    };
    // A whole name may be a part of others too.
    let named = text.parse::<NodeName>().ok().and_then(|name| overview.find(name.as_str())).map(|it| &it.listing.node);
    if let Some(name) = named.filter(|&name| found.iter().all(|node| node.listing.node == *name)) {
        return Ok(Answer::See(format!("nodes/{name}")));
    }
    let terms = [
        (!text.is_empty()).then(|| format!("q={}&", encoded(text))),
        query.state.map(|state| format!("state={state}&")),
        query.set.map(|key| format!("set={key}&")),
        query.like.as_ref().map(|name| format!("like={}&", encoded(name))),
        query.topic.map(|topic| format!("topic={}&", words(topic).0)),
    ];
    let pager = Pager::new(query.page, found.len(), ROWS, format!("nodes?{}page=", terms.iter().flatten().join("")));
    let filter = [(!text.is_empty()).then(|| format!("“{text}”")), query.state.map(|state| state.meaning().into())];
    let hostlist = Hostlist::fold(found.iter().map(|node| &node.listing.node));
    let row = |&node: &&'_ Member| {
        let lines = query.topic.map(|topic| said(node, topic, overview.time)).filter(|lines| !lines.is_empty());
        // The state has a column of its own.
        let first =
            || node.remarks().into_iter().take(1).map(|it| Line { tag: None, ..Line::of_remark(it, overview.time) });
        let lines = lines.unwrap_or_else(|| first().collect()).into_iter();
        Lines::few(lines.map(|line| line.about(&[&node.listing.node])), format!("nodes/{}", node.listing.node))
    };
    let page = Nodes {
        frame,
        filter: filter.into_iter().flatten().join(". "),
        hostlist: (1..=4000).contains(&hostlist.len()).then_some(hostlist),
        rows: found[pager.range()].iter().map(|node| (*node, row(node))).collect(),
        pager,
    };
    Ok(Answer::Page(page.render()?))
}

/// A plain word finds the names that hold it. Anything else must be a hostlist.
fn select<'a>(overview: &'a Overview, query: &Query, text: &str) -> Result<Vec<&'a Member>> {
    ensure!(text.len() <= LONGEST_QUERY, "a search takes up to {LONGEST_QUERY} characters");
    let is_word = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
    let (word, hosts) = (text.to_ascii_lowercase(), (!is_word).then(|| text.parse::<Hostlist>()).transpose()?);
    let mut found = match query.set {
        None => overview.nodes.iter().collect_vec(),
        Some(key) => {
            let gone = "the row that this link came from is gone, since its nodes have changed";
            row(overview, key, query).context(gone)?.nodes.iter().map(|&place| &overview.nodes[place]).collect()
        }
    };
    found.retain(|node| query.state.is_none_or(|state| node.state == state));
    found.retain(|Member { listing, .. }| match &hosts {
        Some(hosts) => hosts.contains(&listing.node),
        None => listing.node.as_str().to_ascii_lowercase().contains(&word),
    });
    Ok(found)
}

/// The row that has this key, or else the one that its node is in now.
fn row<'a>(overview: &'a Overview, key: u64, query: &Query) -> Option<&'a Fold> {
    Topic::ALL.iter().flat_map(|&topic| overview.folds(topic)).find(|fold| fold.key == key).or_else(|| {
        let place = overview.nodes.iter().position(|node| Some(node.listing.node.as_str()) == query.like.as_deref())?;
        overview.folds(query.topic?).iter().find(|fold| fold.nodes.contains(&place))
    })
}
