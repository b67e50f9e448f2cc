//! A message's `text`, which Slack and Mattermost show as it is: a headline of ours, and the rest in a code block.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Item, Subject};
use crate::{
    advice,
    hardware::{Hostlist, Text, counted},
    scheduler::Job,
};

/// Slack cuts a text in two at 4,000 bytes, and the second half would be outside the code block.
const SIZE_LIMIT: usize = 3000;
const LINE_LIMIT: usize = 900;
const HOSTLIST_LIMIT: usize = 80;
const JOBS_NAMED: usize = 8;

pub fn of(items: &[Item]) -> String {
    // Each event's round: how often its node has recovered before. Only events of one round fold, so that a node's last
    // line is how it stands.
    let mut recoveries = HashMap::<_, usize>::new();
    let rounds = items.iter().map(|item| {
        let count = recoveries.entry(&item.node).or_default();
        std::mem::replace(count, *count + usize::from(item.event == Subject::BackInService))
    });
    let rounds = rounds.collect_vec();
    let last: HashMap<_, _> = items.iter().map(|item| (&item.node, item.event)).collect();
    let lasting = items.iter().filter(|item| item.event != Subject::BackInService || last[&item.node] == item.event);
    let by_subject = lasting.into_group_map_by(|item| item.event).into_iter().sorted_by_key(|(it, _)| *it);
    let headline = by_subject.map(|(subject, items)| headline(subject, &items)).join("; ");
    let words = |&(place, item): &(usize, &'_ Item)| (rounds[place], item.event, item.words.clone(), remarks(item));
    let mut like = items.iter().enumerate().into_group_map_by(words).into_values().collect_vec();
    like.sort_by_key(|like| (rounds[like[0].0], like[0].1.event, like[0].0));
    let (mut block, mut left_out) = (String::new(), 0);
    for items in like.into_iter().map(|like| like.into_iter().map(|(_, item)| item).collect_vec()) {
        let paragraph = inert(&paragraph(&items));
        if block.is_empty() || (left_out == 0 && block.len() + paragraph.len() <= SIZE_LIMIT) {
            block += &paragraph;
        } else {
            left_out += items.len();
        }
    }
    if left_out > 0 {
        block += &inert(&advice::with_config(&format!("And {left_out} more; `hwmuster history` has them all.\n")));
    }
    format!("hwmuster: {headline}\n```\n{block}```")
}

fn hosts(items: &[&Item]) -> Option<String> {
    let names = items.iter().filter_map(|item| item.node.as_ref()).unique().collect_vec();
    (!names.is_empty()).then(|| Hostlist::fold(names))
}

/// A node's name has only letters, digits and `._-`.
fn headline(subject: Subject, items: &[&Item]) -> String {
    let hosts = hosts(items).map_or("the cluster".into(), |hosts| match hosts.len() {
        ..=HOSTLIST_LIMIT => format!("`{hosts}`"),
        _ => counted(items.iter().map(|item| &item.node).unique().count(), "node"),
    });
    match subject {
        Subject::Brake => format!("BRAKE leaves {hosts} open"),
        Subject::Fault => format!("fault on {hosts}"),
        Subject::Fence => format!("{hosts} fenced"),
        Subject::Silent => format!("{hosts} silent"),
        Subject::Approval => format!("{hosts} waiting for approval"),
        Subject::BackInService => format!("{hosts} recovered"),
        Subject::Test => "a test".into(),
    }
}

/// `items` have the same words.
fn paragraph(items: &[&Item]) -> String {
    let (first, hosts) = (items[0], hosts(items));
    let name = hosts.as_deref().unwrap_or("cluster");
    let (message, next_step) = &first.words;
    let details = remarks(first).into_iter().chain(next_step.as_ref().map(|step| format!("{step}.")));
    let lines = [format!("{name}: {message}.")].into_iter().chain(details);
    let whole = |line: String| Text::line(&advice::with_config(&advice::for_hosts(&line, name)), LINE_LIMIT);
    let mut text = lines.map(whole).join("\n  ");
    text.truncate((0..=SIZE_LIMIT / 3).rev().find(|&end| text.is_char_boundary(end)).unwrap_or(0));
    text + "\n"
}

fn remarks(item: &Item) -> Vec<String> {
    item.is_exposed.then(|| "It has no fence of ours.".into()).into_iter().chain(jobs(item)).collect()
}

fn jobs(item: &Item) -> Option<String> {
    let jobs = item.jobs.as_ref().filter(|_| item.event == Subject::Fault)?;
    let is_hit = |job: &Job| job.gpus.iter().flatten().any(|pci| item.gpus.iter().any(|card| card.pci == *pci));
    let name = |job: &Job| format!("{} ({}{})", job.id, job.user, if is_hit(job) { ", on that GPU" } else { "" });
    let more = if jobs.len() > JOBS_NAMED { "; `hwmuster ticket HOSTLIST` has the others" } else { "" };
    Some(match jobs.len() {
        0 => "No job was there.".into(),
        _ => format!("Jobs that were there: {}{more}.", jobs.iter().take(JOBS_NAMED).map(name).join(", ")),
    })
}

/// A backquote could end the block. Slack follows `<!channel>` even within one, and other receivers `@all`.
fn inert(text: &str) -> String {
    text.replace('`', "\"").replace('<', "‹").replace('>', "›").replace('@', "＠")
}
