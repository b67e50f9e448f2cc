//! Takes reports and heartbeats into the store.

use anyhow::Result;

use super::{
    Entry,
    config::Config,
    outages::Condition,
    reconcile::{Fencing, Status, burn_in},
    store::{Head, Store},
};
use crate::{
    drift::{Event, EventKind, Node, Sender, Time},
    hardware::{Hostlist, NameMatch, NodeName, Report, Text},
    health::Occasion,
    protocol::Receipt,
};

pub struct Submission {
    pub node: NodeName,
    pub digest: Text,
    pub boot_id: Option<Text>,
    pub occasion: Occasion,
    /// A checked report, or `None` for a heartbeat.
    pub report: Option<Report>,
    /// The nodes that the sender speaks for; `None` for the administrator.
    pub allowed: Option<Hostlist>,
    /// When a file with the report was saved; `None` for a fresh probe.
    pub saved: Option<Time>,
}

#[derive(Debug)]
pub enum Rejection {
    UnknownDigest,
    Forbidden(String),
    /// Two machines, or two reports, contend for the name.
    Clash(String),
}

/// What a batch of submissions leaves to do once it is on disk.
#[derive(Default)]
pub struct Aftermath {
    pub entries: Vec<Entry>,
    /// The scheduler may need attention.
    pub changed: bool,
    /// A node may need a fence.
    pub urgent: bool,
    /// The nodes whose report counts.
    pub heard: Vec<NodeName>,
}

/// Takes in one submission, within the caller's transaction.
pub fn take(
    store: &Store,
    submission: Submission,
    now: Time,
    config: &Config,
    aftermath: &mut Aftermath,
) -> Result<Result<Receipt, Rejection>> {
    let Submission { node: name, digest, boot_id, occasion, report, allowed, saved } = submission;
    let (head, safety) = (store.head(&name)?, &config.safety);
    let known = head.as_ref().map(|head| &head.watch.full_name);
    if let Some(known) = known.filter(|known| known.compare(name.as_str()) == NameMatch::Clash) {
        let allowed = allowed.as_ref().is_none_or(|hosts| hosts.contains(&name));
        if allowed {
            return Ok(Err(Rejection::Clash(format!(
                "name clash: {name} and the known node {known} differ only in their domain. Give one agent --node, \
                 or run `hwmuster rename {known} {name}` if they are one machine"
            ))));
        }
    }
    // A token for n1.a may say "n1", but not where that means n1.b.
    if let Some(hosts) = allowed.filter(|hosts| !known.into_iter().chain([&name]).all(|name| hosts.contains(name))) {
        let hosts = Text::excerpt(&hosts.to_string());
        return Ok(Err(Rejection::Forbidden(format!(
            "the token is for the hostlist {hosts}, and {name} is not in it"
        ))));
    }
    let mut note = |name: &NodeName, events: Vec<Event>| {
        let entries: Vec<_> = events.into_iter().map(|event| Entry::new(now, Some(name), event)).collect();
        store.remember(&entries, true).map(|()| aftermath.entries.extend(entries))
    };
    let time = saved.map_or(now, |saved| saved.min(now));
    if let Some(head) = head.as_ref().filter(|_| saved.is_some()) {
        let is_repeat = digest == head.digest;
        // Times are in seconds, and within one the agent's word counts.
        let is_older =
            time < head.last_seen || (time == head.last_seen && (is_repeat || head.watch.boots.present().is_some()));
        if is_older && !is_repeat {
            return Ok(Err(Rejection::Clash(format!(
                "{name} is passed over: its file, saved at {time}, is older than its latest report of {}",
                head.last_seen
            ))));
        } else if is_older {
            return Ok(Ok(Receipt { synced: false, released_event: None }));
        }
    }
    let terms = config.terms(known.filter(|known| known.domain().is_some()).unwrap_or(&name), occasion);
    let at_rest = match (&report, &head) {
        (None, Some(head)) if digest == head.digest => head.watch.is_at_rest(boot_id.as_ref(), &terms.ratings),
        (None, _) => return Ok(Err(Rejection::UnknownDigest)),
        _ => false,
    };
    let node = if at_rest || head.is_none() { None } else { store.sound_node(&name)? };
    let (mut head, mut counts) = (head, true);
    match (head.as_mut(), node, report) {
        _ if at_rest => {}
        (Some(head), Some(mut node), report) => {
            let (sender, mut events) = node.hear(report, boot_id, (head.last_seen, now), terms);
            if sender == Sender::Node && node.watch.has_rebooted_since(&head.watch) {
                events.extend(burn_in::follow_reboot(&mut node.watch, config, store.departure()?.is_some()));
            }
            if !(node.watch.faults.is_empty() && head.watch.faults.is_empty()) {
                let last_heard = Some(head.last_seen);
                store.follow_outages(&Condition { node: &node, fencing: &head.fencing, last_heard, now })?;
            }
            note(&head.watch.name, events)?;
            store.save(&node)?;
            if sender == Sender::Twin {
                let message =
                    format!("another machine reports as {} and keeps the name. Give this one its own", head.watch.name);
                return Ok(Err(Rejection::Clash(message)));
            }
            let changed = node.watch.revision != head.watch.revision;
            aftermath.urgent |= changed && (head.watched || node.is_suspect());
            aftermath.changed |= changed;
            (head.watch, counts) = (node.watch, sender != Sender::EarlierBoot);
        }
        (.., None) => return Ok(Err(Rejection::UnknownDigest)),
        (.., Some(report)) => {
            let (mut node, mut events) = Node::first(report, boot_id, now, terms.clone());
            let old = store.take_old_name(&name)?.map(|old| store.sound_node(&old)).transpose()?.flatten();
            if let Some(old) = old.filter(|old| old.watch.is_retired() && node.may_succeed(old)) {
                events.extend(node.succeed(&old, true, now, &terms));
            }
            if head.as_ref().is_some_and(|damaged| node.watch.has_rebooted_since(&damaged.watch)) {
                events.extend(burn_in::follow_reboot(&mut node.watch, config, store.departure()?.is_some()));
            }
            let renewed = "its record in the store was damaged and is renewed, without any hold or approval";
            let renewed = store.admit(&name)?.then(|| EventKind::Failed.with(renewed));
            store.save(&node)?;
            if node.watch.faults.is_empty() {
                store.end_outages(&name, now)?;
            } else {
                store.follow_outages(&Condition {
                    node: &node,
                    fencing: &Fencing::default(),
                    last_heard: None,
                    now,
                })?;
            }
            note(&name, renewed.into_iter().chain(events).collect())?;
            (aftermath.urgent, aftermath.changed, head) = (aftermath.urgent || node.is_suspect(), true, None);
        }
    }
    let name = head.as_ref().map_or(&name, |head| &head.watch.name);
    if counts {
        let silent_since = head.as_ref().filter(|head| head.stale).map(|head| head.last_seen);
        let stale = silent_since.is_some() && time < now.before(safety.stale_after);
        store.touch(name, &digest, time, stale)?;
        let back = silent_since.filter(|_| !stale).map(|time| format!("reports again; it was silent since {time}"));
        note(name, back.into_iter().map(|text| EventKind::Reported.with(text)).collect())?;
        aftermath.heard.push(name.clone());
    }
    let released_event = head.as_ref().filter(|_| counts).and_then(|head| head.watch.released_event);
    let is_settled = |it: Head| config.scheduler.is_none() || Status::is_settled(&it.watch, &it.ledger, &it.fencing);
    Ok(Ok(Receipt { synced: counts && (head.is_some_and(is_settled) || store.departure()?.is_some()), released_event }))
}
