//! What the pages are made of. Each part has a bounded size, whatever the fleet and its nodes send.

use std::time::Duration;

use itertools::Itertools;

use super::{
    line::{Line, Lines},
    words,
};
use crate::{
    collector::overview::{self, Fold, Member, Overview, State, Topic},
    drift::Time,
    hardware::{Hostlist, counted},
};

const HOSTLIST_LETTERS: usize = 60;
/// The longest hostlist in a link.
const LINK_LETTERS: usize = 200;
const BAR_WIDTH: usize = 200;

pub fn clip(text: &str, letters: usize) -> String {
    text.char_indices().nth(letters).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// `20,000`
pub fn number(value: &usize) -> String {
    let digits = value.to_string().chars().collect_vec();
    digits.rchunks(3).rev().map(String::from_iter).join(",")
}

/// `2026-01-31 12:00:00 UTC`
pub fn clock(time: &impl ToString) -> String {
    time.to_string().replace('T', " ").replace('Z', " UTC")
}

/// `3 minutes ago`, of a time in the form of RFC 3339.
pub fn ago(then: &impl ToString, now: &Time) -> String {
    let [then, now] = [then.to_string(), now.to_string()].map(|time| humantime::parse_rfc3339(&time).ok());
    let age = then.zip(now).and_then(|(then, now)| now.duration_since(then).ok()).unwrap_or(Duration::ZERO);
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let unit = units.into_iter().find(|(seconds, _)| age.as_secs() >= 2 * seconds).unwrap_or((1, "second"));
    format!("{} ago", counted((age.as_secs() / unit.0) as usize, unit.1))
}

/// A state's class in the style sheet.
pub fn tone(state: &State) -> &'static str {
    match state {
        State::Braked | State::Failed | State::Faulty => "bad",
        State::Clash | State::Stale | State::Differs | State::Odd => "warn",
        State::Changing => "busy",
        State::Held | State::Retired => "idle",
        State::Ok => "good",
    }
}

/// The nodes of one state, and their stretch of a bar.
pub struct Share {
    pub state: State,
    pub count: usize,
    pub x: usize,
    pub width: usize,
}

/// One bad node among thousands still shows.
pub fn shares<'a>(nodes: impl Iterator<Item = &'a Member>) -> Vec<Share> {
    const LEAST: usize = 3;
    let counts = nodes.map(|node| node.state).counts().into_iter().sorted().collect_vec();
    let total: usize = counts.iter().map(|(_, count)| count).sum();
    let (room, mut passed, mut x) = (BAR_WIDTH - LEAST * counts.len(), 0, 0);
    let share = |(place, (state, count)): (usize, (State, usize))| {
        passed += count;
        let start = std::mem::replace(&mut x, LEAST * (place + 1) + room * passed / total);
        Share { state, count, x: start, width: x - start }
    };
    counts.into_iter().enumerate().map(share).collect()
}

/// Nodes of which the same is said.
pub struct Row {
    /// The hostlist, cut after each comma, where a line may break.
    pub hosts: Vec<String>,
    pub count: usize,
    /// From the root of the site.
    pub link: String,
    pub lines: Lines,
    /// Only for a group.
    pub shares: Vec<Share>,
}

/// What a topic says of a node. It may advise commands, which [`Line::about`] completes.
pub fn said(node: &Member, topic: Topic, now: Time) -> Vec<Line> {
    let Member { listing, state, .. } = node;
    match topic {
        Topic::Attention => {
            node.concerns().map(|it| Line::of_remark(it, now)).chain(node.planned_work().map(Line::of_plan)).collect()
        }
        Topic::Changes => {
            let changes = node.planned().filter(|line| line.kind.is_change()).map(Line::of_plan);
            [Line::tagged(state, tone(state), state.meaning())].into_iter().chain(changes).collect()
        }
        Topic::Groups => vec![Line::plain(&*listing.hardware)],
        Topic::Warnings => {
            overview::warnings(listing).map(|it| Line::tagged(&it.code, "warn", it.message.as_str())).collect()
        }
    }
}

impl Row {
    pub fn new(fold: &Fold, topic: Topic, overview: &Overview) -> Self {
        let nodes = || fold.nodes.iter().map(|&place| &overview.nodes[place]);
        let (names, example) = (nodes().map(|node| &node.listing.node).collect_vec(), &overview.nodes[fold.example]);
        let (name, route) = (&example.listing.node, words(topic).0);
        let line = |line: Line| match topic {
            // Only the codes are the same on all of them.
            Topic::Warnings if names.len() > 1 => Line { text: format!("On {name}: {}", line.text), ..line },
            Topic::Attention => line.about(&names),
            _ => line,
        };
        let own_page = format!("nodes/{name}{}", if topic == Topic::Warnings { "#findings" } else { "" });
        let mut hosts = Hostlist::fold(names.iter().copied());
        // What a row says, and with it its key, may change before it is clicked.
        let link = match topic {
            _ if names.len() == 1 => own_page.clone(),
            Topic::Groups => format!("nodes?set={}", fold.key),
            _ if hosts.len() <= LINK_LETTERS => format!("nodes?q={}&topic={route}", encoded(&hosts)),
            _ => format!("nodes?set={}&like={name}&topic={route}", fold.key),
        };
        if let Some((comma, _)) = hosts.match_indices(',').find(|&(place, _)| place >= HOSTLIST_LETTERS) {
            hosts.replace_range(comma + 1.., "…");
        }
        Self {
            hosts: hosts.split_inclusive(',').map(Into::into).collect(),
            count: names.len(),
            link,
            lines: Lines::few(said(example, topic, overview.time).into_iter().map(line), own_page),
            shares: if topic == Topic::Groups { shares(nodes()) } else { Vec::new() },
        }
    }
}

/// For the value of a parameter.
pub fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// Which part of a long list is shown.
pub struct Pager {
    /// From 1.
    pub page: usize,
    pub pages: usize,
    pub total: usize,
    /// A link to another page is this and its number.
    pub link: String,
    size: usize,
}

impl Pager {
    /// A list shrinks while it is read, so a page past its end gives the last.
    pub fn new(wanted: Option<usize>, total: usize, size: usize, link: String) -> Self {
        let pages = total.div_ceil(size).max(1);
        Self { page: wanted.unwrap_or(1).clamp(1, pages), pages, total, link, size }
    }

    pub fn range(&self) -> std::ops::Range<usize> {
        (self.page - 1) * self.size..self.total.min(self.page * self.size)
    }
}
