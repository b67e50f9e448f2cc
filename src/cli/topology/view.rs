//! The topology as text and as JSON.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use super::Known;
use crate::{
    cli::fold_by,
    fabric::{Cabling, Switch, SwitchName},
    hardware::{Hostlist, NodeName, counted},
};

/// A line for each switch of the tree, and so about forty for a thousand hosts.
pub fn text(known: &Known, lists_unmatched: bool) -> String {
    let (cabling, mut text) = (&known.fabric.cabling, String::new());
    let (tree, children) = (&cabling.tree, cabling.tree.children());
    let roots = tree.leaves.keys().filter_map(|&leaf| tree.path(leaf).last()).unique();
    let outline = Outline { cabling, children };
    outline.in_order(roots).for_each(|root| outline.add(&mut text, root, 0));
    for (domain, hosts) in &known.domains {
        text += &format!("NVLink domain {domain}: {}: {}\n", counted(hosts.len(), "host"), Hostlist::fold(hosts));
    }
    text + &remarks(known, lists_unmatched)
}

/// All but the tree.
pub fn remarks(known: &Known, lists_unmatched: bool) -> String {
    let Cabling { tree, findings, details } = &known.fabric.cabling;
    let findings = fold_by(findings.iter().map(|it| (&it.host, &it.message)));
    let mut lines = findings.iter().map(|(hosts, message)| format!("{hosts}: {message}")).collect_vec();
    if !details.unseen.is_empty() {
        lines.push(format!("{}: not in the last dump, and kept in place", Hostlist::fold(&details.unseen)));
    }
    let unmatched = details.unmatched.iter().filter(|_| lists_unmatched);
    lines.extend(
        unmatched.map(|it| format!("adapter {} \"{}\": port {} of {}", it.guid, it.description, it.port, it.switch)),
    );
    if !tree.leaves.is_empty() || !details.unmatched.is_empty() {
        let listing = if lists_unmatched || details.unmatched.is_empty() { "" } else { " (listed with --unmatched)" };
        let taken = known.fabric.taken.map(|time| format!(". The dump is of {time}")).unwrap_or_default();
        let (findings, unmatched) =
            (counted(known.fabric.cabling.findings.len(), "finding"), counted(details.unmatched.len(), "adapter"));
        lines.push(format!("{}; {findings}; {unmatched} of no known host{listing}{taken}", tree.summary()));
    }
    lines.iter().chain(&known.remarks).map(|line| format!("{line}.\n")).collect()
}

struct Outline<'a> {
    cabling: &'a Cabling,
    children: BTreeMap<SwitchName, Vec<SwitchName>>,
}

impl Outline<'_> {
    fn hosts(&self, switch: SwitchName) -> Vec<&NodeName> {
        let below = self.children.get(&switch).into_iter().flatten().flat_map(|&child| self.hosts(child));
        self.cabling.tree.leaves.get(&switch).into_iter().flatten().chain(below).collect()
    }

    /// People look for a host, and not for a GUID.
    fn in_order(&self, switches: impl Iterator<Item = SwitchName>) -> impl Iterator<Item = SwitchName> {
        switches.sorted_by_cached_key(|&switch| self.hosts(switch).into_iter().map(NodeName::natural_order).min())
    }

    fn add(&self, text: &mut String, switch: SwitchName, depth: usize) {
        let hosts = self.hosts(switch);
        let real = match self.cabling.details.switches.get(&switch).map(Vec::as_slice) {
            Some([one]) => format!(" on \"{}\"", one.description),
            Some(all) => {
                let first = all.iter().map(|it| it.description.as_str()).min().unwrap_or_default();
                format!(" on {} switches, such as \"{first}\"", all.len())
            }
            None => String::new(),
        };
        let list = if switch.level() == 0 { format!(": {}", Hostlist::fold(hosts.clone())) } else { String::new() };
        *text += &format!("{}{switch}: {}{real}{list}\n", "  ".repeat(depth), counted(hosts.len(), "host"));
        let children = self.children.get(&switch).into_iter().flatten().copied();
        self.in_order(children).for_each(|child| self.add(text, child, depth + 1));
    }
}

pub fn json(known: &Known) -> impl serde::Serialize {
    #[derive(serde::Serialize)]
    struct Whole<'a, Findings, Unmatched> {
        taken: Option<String>,
        switches: Vec<Value>,
        domains: Vec<Value>,
        findings: Findings,
        unmatched: Unmatched,
        unseen: &'a [NodeName],
        remarks: &'a [String],
    }
    let Cabling { tree, findings, details } = &known.fabric.cabling;
    let children = tree.children();
    let switch = |name: &SwitchName| {
        json!({
            "name": name,
            "level": name.level(),
            "parent": tree.parents.get(name),
            "children": children.get(name).map_or(&[][..], Vec::as_slice),
            "nodes": tree.leaves.get(name).map_or(&[][..], Vec::as_slice),
            "devices": details.switches.get(name).map_or(&[][..], Vec::<Switch>::as_slice),
        })
    };
    Whole {
        taken: known.fabric.taken.map(|time| time.to_string()),
        switches: tree.leaves.keys().chain(children.keys()).map(switch).collect(),
        domains: known.domains.iter().map(|(domain, hosts)| json!({ "domain": domain, "nodes": hosts })).collect(),
        findings,
        unmatched: &details.unmatched,
        unseen: &details.unseen,
        remarks: &known.remarks,
    }
}
