//! The list of nodes: all of them, or those with a name, a state or a remark in common.

use anyhow::{Result, ensure};
use askama::{Template, filters::urlencode_strict};
use itertools::Itertools;

use super::{
    Answer, Context, Frame, Query, STYLE,
    parts::{Line, Lines, Pager, ago, clip, clock, number, tone},
};
use crate::{
    collector::overview::{self, Member, Overview, Topic},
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
    if let Some(node) = text.parse::<NodeName>().ok().and_then(|name| overview.find(name.as_str())) {
        return Ok(Answer::See(format!("nodes/{}", node.listing.node)));
    }
    let frame = Frame { search: clip(text, LONGEST_QUERY), ..Frame::new(context, "Nodes", "nodes") };
    let found = match select(overview, query, text) {
        Ok(found) => found,
        Err(error) => return frame.notice("Cannot search", &error.to_string()).map(Answer::Mistaken),
    };
    let terms = [
        (!text.is_empty()).then(|| urlencode_strict(text).map(|text| format!("q={text}&"))).transpose()?,
        query.state.map(|state| format!("state={state}&")),
        query.set.map(|key| format!("set={key}&")),
    ];
    let pager = Pager::new(query.page, found.len(), ROWS, format!("nodes?{}page=", terms.iter().flatten().join("")));
    let filter = [(!text.is_empty()).then(|| format!("“{text}”")), query.state.map(|state| state.meaning().into())];
    let hostlist = Hostlist::fold(found.iter().map(|node| &node.listing.node));
    let row = |&node: &&'_ Member| {
        let texts = overview::remarks(&node.listing)
            .into_iter()
            .map(|remark| Line::plain(remark.text).about(&[&node.listing.node]));
        Lines::few(texts.take(1))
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
            let fold = Topic::ALL.iter().flat_map(|&topic| overview.folds(topic)).find(|fold| fold.key == key);
            fold.iter().flat_map(|fold| &fold.nodes).map(|&place| &overview.nodes[place]).collect()
        }
    };
    found.retain(|node| query.state.is_none_or(|state| node.state == state));
    found.retain(|Member { listing, .. }| match &hosts {
        Some(hosts) => hosts.contains(&listing.node),
        None => listing.node.as_str().to_ascii_lowercase().contains(&word),
    });
    Ok(found)
}
