//! Finds the pending jobs whose requests the planned changes would make impossible.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use itertools::Itertools;

use super::{
    client::Client,
    complex::{Complex, SLOTS, Values, number},
    edit::Edit,
    jobs::{self, Job},
    state::{State, show},
};
use crate::{hardware::NodeName, scheduler::pattern};

/// Start the names of the complexes that a host has without any value of its own: limits and load values.
const BUILT_IN: [&str; 6] = ["h_", "s_", "mem_", "virtual_", "swap_", "num_proc"];

pub struct Pending {
    job: Job,
    /// `-q all.q@n1`
    queues: Vec<String>,
    /// Its PE may give it slots on several hosts.
    spans_hosts: bool,
}

pub fn read(client: &Client) -> Result<Vec<Pending>> {
    let list = jobs::xml(client, "qstat", ["-u", "*", "-s", "p", "-r"])?;
    let (document, pes) = (jobs::parse(&list)?, show(client, "-sp", "pe_name", &client.names("-spl")?)?);
    let pending = document.descendants().filter(|node| node.has_tag_name("job_list")).filter_map(|node| {
        let children = |tag| node.children().filter(move |child| child.has_tag_name(tag));
        let asked = children("requested_pe").find_map(|pe| pe.attribute("name"));
        let mut pes = pes.iter().filter(|(name, _)| asked.is_some_and(|asked| is_met(asked, name)));
        Some(Pending {
            job: jobs::job(node)?,
            queues: children("hard_req_queue").filter_map(|queue| Some(queue.text()?.to_owned())).collect(),
            spans_hosts: pes.any(|(_, pe)| pe.get("allocation_rule").is_none_or(|rule| rule != "$pe_slots")),
        })
    });
    Ok(pending.collect())
}

pub fn stranded<'a>(pending: &[Pending], state: &State, edits: impl Iterator<Item = &'a Edit>) -> Vec<String> {
    let before: BTreeMap<_, _> =
        state.hosts.iter().map(|(name, host)| (name.clone(), host.values.clone().unwrap_or_default())).collect();
    let mut after = before.clone();
    for edit in edits {
        let values = after.entry(edit.host.clone()).or_default();
        values.retain(|key, _| !edit.unset.contains(key));
        values.extend(edit.set.clone());
    }
    // A host that lacks one of these cannot serve a request for it.
    let in_queues =
        |key: &str| state.queues.values().any(|it| it.get("complex_values").is_some_and(|it| it.contains(key)));
    let mut needed: BTreeSet<_> = before.values().chain(after.values()).flat_map(Values::keys).collect();
    needed.retain(|key| *key != SLOTS && !BUILT_IN.iter().any(|start| key.starts_with(start)) && !in_queues(key));

    let fits = |pending: &Pending, hosts: &BTreeMap<String, Values>| {
        let room = hosts.iter().filter(|(name, _)| pending.may_use(name, state));
        let room = room.map(|(_, values)| pending.room(values, &needed, state));
        let mut totals = room.scan(0.0, |total, room| {
            *total = if pending.spans_hosts { *total + room } else { room };
            Some(*total)
        });
        totals.any(|total| total >= f64::from(pending.job.slots))
    };
    let stranded = pending.iter().filter(|job| !fits(job, &after) && fits(job, &before));
    stranded.map(|it| it.job.number).sorted().dedup().map(|number| number.to_string()).collect()
}

impl Pending {
    fn may_use(&self, host: &str, state: &State) -> bool {
        let is_host = |asked: &str| match asked.starts_with('@') {
            true => asked.contains(['*', '?']) || state.is_member(host, asked),
            false => [host, &NodeName::key_of(host)].iter().any(|name| is_met(&asked.to_lowercase(), name)),
        };
        let in_queue = |asked: &String| {
            let (queue, hosts) = asked.split_once('@').unwrap_or((asked, "*"));
            let mut instances = state.hosts.get(host).into_iter().flat_map(|host| &host.activity.instances);
            is_host(hosts) && instances.any(|instance| is_met(queue, &instance.queue))
        };
        self.job.requests.get("hostname").is_none_or(|asked| is_host(asked))
            && (self.queues.is_empty() || self.queues.iter().any(in_queue))
    }

    /// How many of the job's slots an empty host with these values can take.
    fn room(&self, values: &Values, needed: &BTreeSet<&String>, state: &State) -> f64 {
        let all_or_none = |fits| if fits { f64::INFINITY } else { 0.0 };
        let of = |complex: &Complex, asked: &str, value: &str| match number(asked).zip(number(value)) {
            Some((asked, _)) if complex.is_consumable() && asked == 0.0 => f64::INFINITY,
            Some((asked, value)) if complex.consumable == "YES" => (value / asked).floor(),
            Some((asked, value)) if complex.is_numeric() || complex.is_map() => all_or_none(asked <= value),
            _ if complex.kind == "CSTRING" => all_or_none(is_met(&asked.to_lowercase(), &value.to_lowercase())),
            _ => all_or_none(!complex.kind.ends_with("STRING") || is_met(asked, value)),
        };
        let rooms = self.job.requests.iter().map(|(key, asked)| match values.get(key).zip(state.complexes.find(key)) {
            Some((value, complex)) => of(complex, asked, value),
            None => all_or_none(!needed.contains(key) || number(asked) == Some(0.0)),
        });
        rooms.chain(values.get(SLOTS).and_then(|slots| number(slots))).fold(f64::INFINITY, f64::min)
    }
}

/// Of Grid Engine's expressions, only alternatives and wildcards are understood.
fn is_met(expression: &str, value: &str) -> bool {
    expression.contains(['&', '!', '(', '[']) || expression.split('|').any(|it| pattern::matches(it, value, ['*', '?']))
}
