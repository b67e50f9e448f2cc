//! Turns the cures of all nodes into changes of the lines that they share.

use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;

use super::{Audit, Subject};
use crate::scheduler::slurm::{
    finding::{Location, Rewrite},
    managed::POSITIONAL_KEYS,
    pairs::{Pairs, fold, hosts, positional},
    site::{NodeLine, Site},
};

/// `subjects` are all the nodes that the site defines, and each has its entry in `audits`.
/// `Err` says why the cures cannot be made.
pub fn rewrites(site: &Site, subjects: &[Subject], audits: &[Audit]) -> Result<Vec<Rewrite>, String> {
    let audits: HashMap<_, _> = subjects.iter().map(|subject| subject.name).zip(audits).collect();
    let rewrites = [node_lines(site, &audits), gres_lines(site, &audits)?].concat();
    if rewrites.is_empty() { Err("no line can take the cure".into()) } else { Ok(rewrites) }
}

/// The names that have each value, in order of first appearance.
fn grouped<'a, T: Eq + std::hash::Hash>(values: impl Iterator<Item = (&'a str, T)>) -> Vec<(T, Vec<&'a str>)> {
    let groups = values.enumerate().map(|(place, (name, value))| (value, (place, name))).into_group_map();
    let groups = groups.into_iter().sorted_by_key(|(_, names)| names[0].0);
    groups.map(|(value, names)| (value, names.into_iter().map(|it| it.1).collect())).collect()
}

fn node_lines(site: &Site, audits: &HashMap<&str, &Audit>) -> Vec<Rewrite> {
    let changes_of =
        |line: &'_ NodeLine| line.names.iter().map(|name| audits[name.as_str()].node_changes()).collect_vec();
    let changes = site.node_lines.iter().map(changes_of).collect_vec();

    // A default changes where it stands, if all nodes that take it need the same.
    let places: HashMap<_, _> =
        site.slurm.lines.iter().enumerate().map(|(position, line)| (&line.at, position)).collect();
    // A file may be included twice.
    let source = |line: &NodeLine, key: &str| Some(places[&site.slurm.lines[line.inherits(key)?].at]);
    let mut wishes: BTreeMap<(usize, String), HashSet<Option<&str>>> = BTreeMap::new();
    for (line, changes) in site.node_lines.iter().zip(&changes) {
        for (position, key) in line.effective.keys().filter_map(|key| Some((source(line, key)?, key))) {
            wishes
                .entry((position, key.to_lowercase()))
                .or_default()
                .extend(changes.iter().map(|changes| changes.get(key)));
        }
    }
    let mut defaults: BTreeMap<usize, Pairs> = BTreeMap::new();
    for ((position, key), values) in &wishes {
        if let Ok(Some(value)) = values.iter().exactly_one() {
            defaults.entry(*position).or_default().set(key, value);
        }
    }

    let mut rewrites = Vec::new();
    for (line, changes) in site.node_lines.iter().zip(&changes) {
        let has_memory_mistake = line.names.iter().any(|name| audits[name.as_str()].has_memory_mistake());
        let is_own = |&(key, _): &(&str, &str)| {
            let is_by_default = source(line, key).and_then(|it| defaults.get(&it)?.get(key)).is_some();
            !is_by_default && (key != "RealMemory" || has_memory_mistake)
        };
        let own = changes.iter().map(|changes| changes.iter().filter(is_own).collect::<Pairs>());
        let groups = grouped(line.names.iter().map(String::as_str).zip(own));
        let written = &site.slurm.lines[line.position].pairs;
        let right = |(changes, names): &(Pairs, Vec<&str>)| {
            let pairs = if groups.len() == 1 { written.clone() } else { narrowed(written, line, names) }.with(changes);
            let is_needless = pairs.get("Gres") == Some("") && !line.has_default("Gres");
            if is_needless { pairs.without(&["Gres"]) } else { pairs }
        };
        if groups.iter().any(|(changes, _)| *changes != Pairs::default()) {
            rewrites.push(Rewrite::Lines(line.at.clone(), groups.iter().map(right).collect()));
        }
    }
    let default = |(position, changes): (usize, Pairs)| {
        let line = &site.slurm.lines[position];
        Rewrite::Lines(line.at.clone(), vec![line.pairs.clone().with(&changes)])
    };
    rewrites.into_iter().chain(defaults.into_iter().map(default)).collect()
}

/// The line for only some of its nodes, each with its own host, address and port.
fn narrowed(written: &Pairs, line: &NodeLine, names: &[&str]) -> Pairs {
    let (mut pairs, kept) =
        (written.and("NodeName", fold(names.iter().copied())), names.iter().collect::<HashSet<_>>());
    for key in POSITIONAL_KEYS.into_iter().chain(["Port"]) {
        let list = line.effective.get(key).and_then(|list| positional(key, list).ok());
        let Some(list) = list.filter(|list| list.size() == line.names.len() as u64) else { continue };
        let values = list.words().collect_vec();
        let own = line.names.iter().zip(&values).filter(|(name, _)| kept.contains(&name.as_str()));
        // Folding would sort them.
        pairs.set("NodeName", in_order(names));
        pairs.set(key, in_order(&own.map(|it| it.1.as_str()).collect_vec()));
    }
    pairs
}

fn in_order(names: &[&str]) -> String {
    let folded = fold(names.iter().copied());
    if hosts(&folded).is_ok_and(|again| again == names) { folded } else { names.join(",") }
}

fn gres_lines(site: &Site, audits: &HashMap<&str, &Audit>) -> Result<Vec<Rewrite>, String> {
    // For each place, what each node that reads it wants there. `None` is the end of the file.
    let mut wishes: BTreeMap<Option<usize>, Vec<(&str, Vec<Pairs>)>> = BTreeMap::new();
    for name in site.node_lines.iter().flat_map(|line| &line.names).map(String::as_str) {
        let (old, new) = audits[name].lines();
        for origin in old.gres.iter().map(|line| line.origin).chain([None]) {
            let wanted = new.gres.iter().filter(|line| line.origin == origin).map(|line| line.pairs.clone());
            let position = origin.map(|origin| audits[name].alike.positions[origin]);
            wishes.entry(position).or_default().push((name, wanted.collect()));
        }
    }
    let added = grouped(wishes.remove(&None).unwrap_or_default().into_iter());
    let mut groups = BTreeMap::new();
    for (position, mut wishes) in wishes.into_iter().filter_map(|(origin, wishes)| Some((origin?, wishes))) {
        // A line may also name nodes that no file defines.
        let written = &site.gres.lines[position].pairs;
        let names = written.get("NodeName").and_then(|list| hosts(list).ok()).unwrap_or_default();
        let strangers = names.iter().filter_map(|name| site.gres_name(name)).filter(|name| !audits.contains_key(name));
        wishes.extend(strangers.map(|name| (name, vec![written.without(&["NodeName"])])));
        groups.insert(position, grouped(wishes.into_iter()));
    }

    // slurmd takes the lines that name no node first. So those of one resource get names together, and keep their order.
    let name_of = |position: usize| site.gres.lines[position].pairs.get("Name");
    let is_common = |position: usize| site.gres.lines[position].pairs.get("NodeName").is_none();
    let parted: HashSet<_> =
        groups.iter().filter(|it| is_common(*it.0) && it.1.len() > 1).map(|it| name_of(*it.0)).collect();
    if !parted.is_empty() && site.settings.get("MaxNodeCount").is_some() {
        return Err(
            "the nodes need different lines in gres.conf, and dynamic nodes may need those that name none".into()
        );
    }
    let named = |(lines, names): &(Vec<Pairs>, Vec<&str>)| {
        let list = Pairs::of("NodeName", fold(names.iter().copied()));
        lines.iter().map(|pairs| list.clone().with(pairs)).collect_vec()
    };
    let mut rewrites = Vec::new();
    for (&position, groups) in &groups {
        let line = &site.gres.lines[position];
        let right = match &groups[..] {
            [(lines, _)] if !(is_common(position) && parted.contains(&name_of(position))) => {
                lines.iter().map(|pairs| line.pairs.only(&["NodeName"]).with(pairs)).collect()
            }
            _ => groups.iter().flat_map(named).collect_vec(),
        };
        if right != [line.pairs.clone()] {
            rewrites.push(Rewrite::Lines(line.at.clone(), right));
        }
    }
    let added = added.iter().flat_map(named).collect_vec();
    rewrites.extend((!added.is_empty()).then(|| Rewrite::Lines(Location::of_file("gres.conf"), added)));
    Ok(rewrites)
}
