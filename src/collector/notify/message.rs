//! The JSON that a channel gets. Pure.

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use super::{Notice, Subject, text};
use crate::{
    advice,
    collector::outages::{Card, Outage},
    drift::Time,
    hardware::{Hostlist, NodeName, Text},
    scheduler::Job,
};

/// Of the events of one message. Receivers commonly refuse a body of 1 MiB.
const SIZE_LIMIT: usize = 500_000;

/// Mattermost gives a meaning to `type`, `channel`, `username`, `priority` and `props`, so those are not used.
#[derive(Serialize)]
struct Message<'a> {
    id: String,
    time: String,
    /// The most urgent.
    event: Option<Subject>,
    nodes: String,
    text: String,
    events: &'a [Item],
}

/// One element of `events`.
#[derive(Debug, Serialize)]
pub struct Item {
    pub event: Subject,
    time: String,
    pub node: Option<NodeName>,
    findings: Vec<Text>,
    pub gpus: Vec<Card>,
    pub jobs: Option<Vec<Job>>,
    /// One of its outages has had a fence of ours.
    fenced: bool,
    message: String,
    next_step: Option<String>,
    /// The same two with `HOSTLIST` for the node, so that like nodes fold.
    #[serde(skip)]
    pub words: (String, Option<String>),
    /// Its fault lasts, and we have not fenced it.
    #[serde(skip)]
    pub is_exposed: bool,
}

impl Item {
    pub fn new(Notice { subject, time, node, message, next_step, .. }: Notice, outages: &[Outage]) -> Self {
        let name = node.as_ref().map_or("", NodeName::as_str);
        let (complete, own) = (|text: &str| advice::with_config(&advice::for_hosts(text, name)), format!(" {name}`"));
        let known = outages.iter().filter_map(|outage| outage.jobs.as_ref()).collect_vec();
        let jobs = known.iter().copied().flatten().unique_by(|job| &job.id).cloned().collect();
        let fenced = outages.iter().any(|outage| outage.fence.is_some());
        Self {
            event: subject,
            time: time.to_string(),
            findings: outages.iter().flat_map(Outage::findings).unique().cloned().collect(),
            gpus: outages.iter().filter_map(|outage| outage.card.clone()).collect(),
            jobs: (!known.is_empty()).then_some(jobs),
            fenced,
            is_exposed: subject == Subject::Fault && !fenced && outages.iter().any(|outage| outage.end.is_none()),
            message: complete(&message),
            next_step: next_step.as_deref().map(complete),
            words: (message.replace(&own, " HOSTLIST`"), next_step),
            node,
        }
    }
}

/// One message, or several if the events are too many for one.
pub fn compose(items: &[Item], now: Time, mut new_id: impl FnMut() -> u128) -> Result<Vec<String>> {
    let (mut messages, mut rest) = (Vec::new(), items);
    while !rest.is_empty() {
        let (mut count, mut size) = (0, 0);
        while count < rest.len() && size < SIZE_LIMIT {
            size += serde_json::to_vec(&rest[count])?.len();
            count += 1;
        }
        let events;
        (events, rest) = rest.split_at(count);
        let message = Message {
            id: format!("{:032x}", new_id()),
            time: now.to_string(),
            event: events.iter().map(|item| item.event).min(),
            nodes: Hostlist::fold(events.iter().filter_map(|item| item.node.as_ref()).unique()),
            text: text::of(events),
            events,
        };
        messages.push(serde_json::to_string(&message)? + "\n");
    }
    Ok(messages)
}
