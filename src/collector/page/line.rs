//! A page's sentences, each with the word that goes before it.

use super::parts::{ago, clip, clock, tone};
use crate::{
    advice,
    collector::{
        overview::{Remark, State},
        reconcile::{LineKind, PlanLine},
    },
    drift::Time,
    hardware::{Hostlist, NodeName},
    scheduler::Sign,
};

/// The longest hostlist in a command.
const ADVICE_LETTERS: usize = 120;
const FEW_LINES: usize = 5;
const FEW_LETTERS: usize = 400;

/// A sentence, in which backticks mark a command.
pub struct Line {
    /// A word that goes before it, and that word's class in the style sheet.
    pub tag: Option<(String, &'static str)>,
    pub text: String,
    /// Follows it, faintly.
    pub aside: Option<String>,
}

impl Line {
    pub fn plain(text: impl Into<String>) -> Self {
        Self { tag: None, text: text.into(), aside: None }
    }

    /// The tag is read as the first word, so a text that begins with the same one loses it.
    pub fn tagged(tag: impl ToString, tone: &'static str, text: impl Into<String>) -> Self {
        let (tag, text) = (clip(&tag.to_string(), 40), text.into());
        let rest = text.strip_prefix("is ").unwrap_or(&text).strip_prefix(&tag);
        let rest = rest.filter(|rest| rest.is_empty() || rest.starts_with([' ', ':', ',', ';']));
        let text = rest.map_or(&*text, |rest| rest.trim_start_matches([' ', ':', ',', ';']));
        Self { tag: Some((tag.clone(), tone)), ..Self::plain(text) }
    }

    pub fn of_plan(line: &PlanLine) -> Self {
        let (tag, tone) = match line.kind {
            LineKind::Change(sign) | LineKind::Optional(sign) | LineKind::Fence(sign) => match sign {
                Sign::Add => ("add", "good"),
                Sign::Alter => ("alter", "busy"),
                Sign::Remove => ("remove", "warn"),
            },
            LineKind::ForWriteMode(_) => {
                return Self::tagged("note", "idle", line.to_string().trim_start_matches("# "));
            }
            LineKind::Mistake => ("mistake", "warn"),
            LineKind::Remedy => ("remedy", "busy"),
            LineKind::Warning | LineKind::Difference | LineKind::Doubt => ("warning", "warn"),
            LineKind::Fault => ("fault", "bad"),
            LineKind::Note => ("note", "idle"),
        };
        Self::tagged(tag, tone, &line.text)
    }

    pub fn of_remark(remark: Remark, now: Time) -> Self {
        let line = match remark.state {
            // It says only that the scheduler is content, which may stand beside a fault.
            State::Ok => Self::tagged("status", "idle", remark.text),
            State::Faulty if remark.since.is_some() => Self::tagged("fault", "bad", remark.text),
            state => Self::tagged(state, tone(&state), remark.text),
        };
        let text = if line.text.is_empty() { remark.state.meaning().into() } else { line.text };
        let aside = remark.since.map(|time| format!("First seen {}, {}", clock(&time), ago(&time, &now)));
        Self { text, aside, ..line }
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

    fn finished(self) -> Self {
        Self { text: advice::with_config(&self.text), ..self }
    }
}

pub struct Lines {
    pub shown: Vec<Line>,
    /// If anything is left out: the link to all of it, and how many lines that adds.
    pub rest: Option<(String, usize)>,
}

impl Lines {
    /// For a list of many nodes. `link` leads to [`Self::all`] of them.
    pub fn few(lines: impl IntoIterator<Item = Line>, link: String) -> Self {
        let (mut lines, mut is_cut) = (lines.into_iter(), false);
        let shorten = |line: Line| {
            let text = clip(&line.text, FEW_LETTERS);
            is_cut |= text != line.text;
            Line { text, ..line }.finished()
        };
        let (shown, more) = (lines.by_ref().take(FEW_LINES).map(shorten).collect(), lines.count());
        Self { shown, rest: (is_cut || more > 0).then_some((link, more)) }
    }

    pub fn all(lines: impl IntoIterator<Item = Line>) -> Self {
        Self { shown: lines.into_iter().map(Line::finished).collect(), rest: None }
    }
}
