//! Takes reports and heartbeats into the store.

use anyhow::Result;

use super::{Entry, store::Store};
use crate::{
    drift::{Event, EventKind, Node, Safety, Time},
    hardware::{Hostlist, NameMatch, NodeName, Report, Text},
    protocol::Receipt,
};

pub struct Submission {
    pub node: NodeName,
    pub digest: Text,
    pub boot_id: Option<Text>,
    /// A checked report, or `None` for a heartbeat.
    pub report: Option<Report>,
    /// The nodes that the sender speaks for; `None` for the administrator.
    pub allowed: Option<Hostlist>,
}

#[derive(Debug)]
pub enum Rejection {
    UnknownDigest,
    Forbidden(String),
    Clash(String),
}

/// What a batch of submissions leaves to do once it is on disk.
#[derive(Default)]
pub struct Aftermath {
    pub entries: Vec<Entry>,
    /// The scheduler may need attention.
    pub changed: bool,
}

/// Takes in one submission, within the caller's transaction.
pub fn take(
    store: &Store,
    submission: Submission,
    now: Time,
    safety: &Safety,
    aftermath: &mut Aftermath,
) -> Result<Result<Receipt, Rejection>> {
    let Submission { node: name, digest, boot_id, report, allowed } = submission;
    let head = store.head(&name)?;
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
    let Some(head) = head else {
        let Some(report) = report else { return Ok(Err(Rejection::UnknownDigest)) };
        let (node, events) = Node::first(report, boot_id, now, safety);
        store.save_report(&node, &digest, now)?;
        note(&name, events)?;
        aftermath.changed = true;
        return Ok(Ok(Receipt { synced: false }));
    };
    let name = &head.watch.name;
    if report.is_none() && digest != head.digest {
        return Ok(Err(Rejection::UnknownDigest));
    }
    let mut revision = head.watch.revision;
    if report.is_none() && head.watch.is_at_rest(boot_id.as_ref()) {
        store.touch(name, now)?;
    } else {
        let mut node = store.node(name)?;
        if node.turns_away(boot_id.as_ref(), head.last_seen, now, safety) {
            store.save(&node)?;
            let message = format!("another machine reports as {name} and keeps the name. Give this one its own");
            return Ok(Err(Rejection::Clash(message)));
        }
        note(name, node.observe(report, boot_id, now, safety))?;
        store.save_report(&node, &digest, now)?;
        revision = node.watch.revision;
    }
    if head.stale {
        note(name, vec![EventKind::Reported.with(format!("reports again; it was silent since {}", head.last_seen))])?;
    }
    aftermath.changed |= revision != head.watch.revision;
    Ok(Ok(Receipt { synced: head.ledger.settled && head.ledger.revision == revision }))
}
