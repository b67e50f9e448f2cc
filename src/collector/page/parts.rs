//! What the pages are made of. Each part has a bounded size, whatever the fleet and its nodes send.

use std::time::Duration;

use itertools::Itertools;

use crate::{
    advice,
    collector::overview::{self, Fold, Member, Overview, State, Topic},
    drift::Time,
    hardware::{Hostlist, NodeName, counted},
    scheduler::{Change, Sign},
};

const HOSTLIST_LETTERS: usize = 60;
/// The longest hostlist in a command.
const ADVICE_LETTERS: usize = 120;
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

/// A sentence, in which backticks mark a command.
pub struct Line {
    /// A word that goes before it, and that word's class in the style sheet.
    pub tag: Option<(String, &'static str)>,
    pub text: String,
}

impl Line {
    pub fn plain(text: impl Into<String>) -> Self {
        Self { tag: None, text: text.into() }
    }

    pub fn tagged(tag: impl ToString, tone: &'static str, text: impl Into<String>) -> Self {
        Self { tag: Some((clip(&tag.to_string(), 40), tone)), text: text.into() }
    }

    pub fn of_change(change: &Change) -> Self {
        match change.line() {
            (Sign::Add, text) => Self::tagged("add", "good", text),
            (Sign::Alter, text) => Self::tagged("alter", "busy", text),
            (Sign::Remove, text) => Self::tagged("remove", "warn", text),
        }
    }

    pub fn of_remark(remark: overview::Remark) -> Self {
        match remark.state {
            // It says only that the scheduler is content, which may stand beside a fault.
            State::Ok => Self::tagged("status", "idle", remark.text),
            state => Self::tagged(state, tone(&state), remark.text),
        }
    }

    /// Names the nodes in its advice. If that would take too long a list, the first stands for all.
    pub fn about(self, nodes: &[&NodeName]) -> Self {
        let hosts = Hostlist::fold(nodes.iter().copied());
        let Some(first) = nodes.first().filter(|_| hosts.len() > ADVICE_LETTERS) else {
            return Self { text: advice::for_hosts(&self.text, &hosts), ..self };
        };
        let text = advice::for_hosts(&self.text, first.as_str());
        Self { text: if text == self.text { text } else { format!("On {first}, for one: {text}") }, ..self }
    }

    /// Each piece, and whether it is a command.
    pub fn pieces(&self) -> impl Iterator<Item = (&str, bool)> {
        self.text.split('`').zip([false, true].into_iter().cycle())
    }
}

pub struct Lines {
    pub shown: Vec<Line>,
    pub more: usize,
}

impl Lines {
    /// For a list of many nodes.
    pub fn few(lines: impl IntoIterator<Item = Line>) -> Self {
        Self::new(lines, 4, 400)
    }

    /// For what is said once on a page.
    pub fn many(lines: impl IntoIterator<Item = Line>) -> Self {
        Self::new(lines, 50, 2000)
    }

    fn new(lines: impl IntoIterator<Item = Line>, most: usize, letters: usize) -> Self {
        let mut lines = lines.into_iter();
        let finish = |line: Line| Line { text: advice::with_config(&clip(&line.text, letters)), ..line };
        let shown = lines.by_ref().take(most).map(finish).collect();
        Self { shown, more: lines.count() }
    }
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

impl Row {
    pub fn new(fold: &Fold, topic: Topic, overview: &Overview) -> Self {
        let nodes = || fold.nodes.iter().map(|&place| &overview.nodes[place]);
        let Member { listing, state } = &overview.nodes[fold.nodes[0]];
        let lines = match topic {
            Topic::Attention => {
                let names = nodes().map(|node| &node.listing.node).collect_vec();
                Lines::few(overview::concerns(listing).into_iter().map(|it| Line::of_remark(it).about(&names)))
            }
            Topic::Changes => {
                let why = Line::tagged(state, tone(state), state.meaning());
                Lines::few([why].into_iter().chain(listing.changes.iter().map(Line::of_change)))
            }
            Topic::Groups => Lines::few([Line::plain(&*listing.hardware)]),
            Topic::Warnings => Lines::few(overview::warnings(listing).map(|finding| {
                let example = if fold.nodes.len() > 1 { format!("On {}: ", listing.node) } else { String::new() };
                Line::tagged(&finding.code, "warn", example + finding.message.as_str())
            })),
        };
        let mut hosts = Hostlist::fold(nodes().map(|node| &node.listing.node));
        if let Some((comma, _)) = hosts.match_indices(',').find(|&(place, _)| place >= HOSTLIST_LETTERS) {
            hosts.replace_range(comma + 1.., "…");
        }
        Self {
            hosts: hosts.split_inclusive(',').map(Into::into).collect(),
            count: fold.nodes.len(),
            link: if fold.nodes.len() == 1 {
                format!("nodes/{}", listing.node)
            } else {
                format!("nodes?set={}", fold.key)
            },
            lines,
            shares: if topic == Topic::Groups { shares(nodes()) } else { Vec::new() },
        }
    }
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
