//! The fleet page: HTML from the templates in `templates/`, with no script and nothing to fetch.

mod fleet;
mod line;
mod lists;
mod node;
mod parts;
mod query;
mod search;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use anyhow::Result;
use askama::Template;
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{
    config::Config,
    monitor::Vitals,
    overview::{Overview, State, Topic},
};
use crate::advice;
pub use fleet::{first, topic};
use line::{Line, Lines};
pub use lists::{gpus, outages};
pub use node::page as node;
use parts::{ago, clock, number};
pub use query::Query;
pub use search::list;

/// Each entry's route and title.
const MENU: &[(&str, &str)] = &[
    ("", "Fleet"),
    ("attention", "Attention"),
    ("changes", "Changes"),
    ("groups", "Groups"),
    ("warnings", "Warnings"),
    ("nodes", "Nodes"),
    ("gpus", "GPUs"),
    ("outages", "Outages"),
];
const STYLE: &str = include_str!("../../../templates/page.css");

/// The Content-Security-Policy: our own style sheet and icon, and nothing else.
pub static POLICY: LazyLock<String> = LazyLock::new(|| {
    let style = BASE64_STANDARD.encode(digest(&SHA256, STYLE.as_bytes()));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; img-src data:; form-action 'self'; base-uri 'none'; \
         frame-ancestors 'none'"
    )
});

pub struct Context<'a> {
    pub overview: &'a Overview,
    pub config: &'a Config,
    pub vitals: Vitals,
}

pub enum Answer {
    Page(String),
    /// A page that says what is wrong with the request.
    Mistaken(String),
    Missing(String),
    /// The way to another page.
    See(String),
}

/// A topic's route, its title, and what it says when it is empty.
pub fn words(topic: Topic) -> (&'static str, &'static str, &'static str) {
    match topic {
        Topic::Attention => ("attention", "Needs attention", "Nothing needs attention."),
        Topic::Changes => ("changes", "Pending changes", "No change is pending."),
        Topic::Groups => ("groups", "Hardware groups", "No node has reported."),
        Topic::Warnings => ("warnings", "Warnings", "There is no warning."),
    }
}

/// What is around every page.
struct Frame<'a> {
    context: &'a Context<'a>,
    title: &'a str,
    /// The entry of the menu that it belongs to.
    route: &'static str,
    /// Links are relative, so that a proxy can serve the site under any path.
    root: String,
    search: String,
    /// It loads itself anew.
    live: bool,
    alarms: Lines,
}

#[derive(Template)]
#[template(path = "notice.html", whitespace = "minimize")]
struct Notice<'a> {
    frame: Frame<'a>,
    heading: &'a str,
    text: Line,
}

/// It is shown to anybody, so it has nothing of the fleet.
#[derive(Template)]
#[template(path = "refusal.html", whitespace = "minimize")]
struct Refusal<'a> {
    root: String,
    heading: &'a str,
    text: Line,
}

/// For a request to `path` that gets no page of the site.
pub fn refusal(heading: &str, text: &str, path: &str) -> Result<String> {
    Ok(Refusal { root: root_of(path), heading, text: sentence(text) }.render()?)
}

/// For a request to `path` whose parameters are wrong.
pub fn mistaken(context: &Context, path: &str, mistake: &str) -> Result<Answer> {
    const HEADING: &str = "The address has a mistake";
    Frame { root: root_of(path), ..Frame::new(context, HEADING, "none") }.notice(HEADING, mistake).map(Answer::Mistaken)
}

/// The way from this path to the first page.
fn root_of(path: &str) -> String {
    format!("./{}", "../".repeat(path.matches('/').count().saturating_sub(1)))
}

fn sentence(text: &str) -> Line {
    Line::plain(format!("{}.", advice::with_config(text.trim_end_matches('.'))))
}

impl<'a> Frame<'a> {
    fn new(context: &'a Context, title: &'a str, route: &'static str) -> Self {
        Self { context, title, route, root: "./".into(), search: String::new(), live: false, alarms: alarms(context) }
    }

    fn menu(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        MENU.iter().copied()
    }

    fn notice(self, heading: &'a str, text: &str) -> Result<String> {
        Ok(Notice { frame: self, heading, text: sentence(text) }.render()?)
    }
}

/// What makes all the rest doubtful or urgent.
fn alarms(Context { overview, vitals, .. }: &Context) -> Lines {
    let braked = overview.nodes.iter().filter(|node| node.state == State::Braked);
    let braked: Vec<_> = braked.map(|node| &node.listing.node).collect();
    let brake = (!braked.is_empty()).then(|| {
        let advice = Line::plain("`hwmuster apply HOSTLIST` passes the brake").about(&braked).text;
        let text = "Faulty nodes that still take jobs, because too many of their kind are fenced already";
        format!("{text}: {}. Look for a common cause. {advice}.", number(&braked.len()))
    });
    let failures = [
        ("brake", &brake, ""),
        ("store", &vitals.store_failure, "No report is acknowledged: "),
        ("scheduler", &vitals.pass_failure, "The last pass failed, so what follows may be out of date: "),
        ("scheduler", &vitals.plan.outage, "No fence can be set or lifted: "),
    ];
    let alerts = vitals.notify_failures.iter().map(|cause| ("alerts", cause, "They are kept back: "));
    let config = ("configuration", &vitals.config_failure, "The last good configuration stays in force: ");
    let failures = failures.into_iter().chain(alerts).chain([config]);
    let failures = failures.filter_map(|(tag, cause, lead)| Some((tag, format!("{lead}{}", cause.as_ref()?))));
    let ending = vitals.certificates.iter().filter_map(|it| Some(("certificate", it.warning(overview.time)?)));
    Lines::all(failures.chain(ending).map(|(tag, text)| Line::tagged(tag, "bad", text)))
}
