//! Finds the host of each adapter: by the GUIDs that agents report, and otherwise by its description.

use std::collections::HashMap;

use super::dump::{Adapter, Dump};
use crate::hardware::{Guid, Hardware, NodeIdentity, NodeName};

/// How the drivers' names for a card begin.
const DEVICES: [&str; 9] = ["hca", "mlx", "mthca", "qib", "ipath", "hfi", "ib", "ehca", "bnxt"];

/// A node whose report we have.
#[derive(Clone, Debug)]
pub struct Reporter {
    pub name: NodeName,
    /// Empty from an agent that is older than the field.
    pub guids: Vec<Guid>,
    /// How many ports it should have.
    pub ports: usize,
}

impl Reporter {
    /// A faulty node's `latest` has the cards that are in it now, and may lack some that `accepted` has.
    pub fn new(name: &NodeName, accepted: &Hardware, latest: &NodeIdentity) -> Self {
        let guids = latest.port_guids.iter().flatten().copied().collect();
        Self { name: name.clone(), guids, ports: accepted.ports.as_ref().map_or(0, Vec::len) }
    }
}

pub(super) struct Host<'a> {
    pub name: NodeName,
    pub reporter: Option<&'a Reporter>,
    pub adapters: Vec<&'a Adapter>,
}

/// The hosts that have a cable, in the natural order of names, and the adapters that are left, by GUID.
pub(super) fn join<'a>(dump: &'a Dump, reporters: &'a [Reporter]) -> (Vec<Host<'a>>, Vec<&'a Adapter>) {
    let host = |it: &'a Reporter| Host { name: it.name.clone(), reporter: Some(it), adapters: Vec::new() };
    let mut hosts: Vec<_> = reporters.iter().map(host).collect();
    let mut by_name: HashMap<_, _> = hosts.iter().enumerate().map(|(index, host)| (host.name.key(), index)).collect();
    // A GUID that two nodes report, as after a card has moved out of one that is off, decides nothing.
    let mut by_guid = HashMap::new();
    for (index, reporter) in reporters.iter().enumerate() {
        for &guid in &reporter.guids {
            by_guid.entry(guid).or_insert(Some(index)).take_if(|other| *other != index);
        }
    }
    let mut rest = Vec::new();
    for adapter in &dump.adapters {
        match by_guid.get(&adapter.guid) {
            Some(&Some(index)) => hosts[index].adapters.push(adapter),
            _ => rest.push(adapter),
        }
    }
    let is_found: Vec<_> = hosts.iter().map(|host| !host.adapters.is_empty()).collect();
    rest.sort_unstable_by_key(|adapter| adapter.guid);
    rest.retain(|&adapter| {
        let description = adapter.description.as_str();
        let key = NodeName::key_of(description.split(' ').next().unwrap_or_default());
        let index = match by_name.get(&key) {
            // The node knows its own ports better than a description that was cloned or left behind.
            Some(&index) if is_found.get(index) == Some(&true) && !reporters[index].guids.contains(&adapter.guid) => {
                return true;
            }
            Some(&index) => index,
            None => {
                let Some(name) = described_host(description) else { return true };
                hosts.push(Host { name, reporter: None, adapters: Vec::new() });
                *by_name.entry(key).or_insert(hosts.len() - 1)
            }
        };
        hosts[index].adapters.push(adapter);
        false
    });
    hosts.retain(|host| !host.adapters.is_empty());
    hosts.sort_by_cached_key(|host| host.name.natural_order());
    (hosts, rest)
}

/// A host sets `gpu01 mlx5_0` or `gpu01 HCA-1` as it boots. Until then a card has the factory's words, or `localhost`.
fn described_host(description: &str) -> Option<NodeName> {
    let mut words = description.split_ascii_whitespace();
    let name: NodeName = words.next()?.parse().ok()?;
    let is_device = |word: &str| {
        let word = word.to_ascii_lowercase();
        DEVICES.iter().any(|start| word.starts_with(start)) && word.contains(|c: char| c.is_ascii_digit())
    };
    let is_host = words.next().map_or(!is_device(name.as_str()), is_device) && name.key() != "localhost";
    name.short().parse().ok().filter(|_| is_host)
}
