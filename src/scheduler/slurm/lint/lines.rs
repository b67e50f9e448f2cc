//! Checks each line of a node, of gres.conf or of a setting by itself.

use std::collections::HashSet;

use itertools::Itertools;

use super::{Linter, STOPS};
use crate::{
    hardware::{Text, counted},
    scheduler::slurm::{
        finding::{At, Effect, Verdict},
        keys::{GRES_KEYS, NODE_KEYS, PARTITION_KEYS},
        managed::POSITIONAL_KEYS,
        pairs::{Pairs, count, fold, is_among, items, number, positional},
        shape::{GRID_KEYS, Grid},
        site::NodeLine,
        source::{Line, NODES_FILE},
        version::Version,
    },
};

impl<'a> Linter<'a> {
    /// A line that is about no one thing has one setting.
    pub fn setting_line(&mut self, line: &Line) {
        let is_orphan = |key: &&str| {
            !is_among(key, &["SuspendTime"]) && NODE_KEYS.iter().chain(PARTITION_KEYS).any(|it| is_among(key, it.1))
        };
        if let Some(key) = line.pairs.keys().find(is_orphan) {
            let finding = line
                .at
                .wrong(STOPS, format!("{key}= is on a line that does not start with NodeName= or PartitionName="));
            self.add(finding.then("Join it to the line before, or end that with a backslash"));
        } else if line.pairs.keys().count() > 1 {
            let lines = line.pairs.iter().map(|(key, value)| Pairs::of(key, value));
            self.cure(line.at.wrong(STOPS, "the line has several settings").then("Give each a line"), lines.collect());
        }
    }

    pub fn gres_line(&mut self, line: &Line) {
        self.unknown_keys(line, &line.pairs, GRES_KEYS, Effect::SlurmdStops);
        if line.pairs.head("Name").is_some() && line.pairs.get("NodeName").is_some() {
            let right = line.pairs.only(&["NodeName"]).with(&line.pairs);
            self.cure(
                line.at.wrong(Effect::SlurmdStops, "NodeName= is not first on its line").then("Move it"),
                vec![right],
            );
        } else if line.is_setting() && line.pairs.without(&["AutoDetect"]) != Pairs::default() {
            let finding = line.at.wrong(Effect::SlurmdStops, "the line starts with neither Name= nor NodeName=");
            let (first, rest) = (line.pairs.only(&["AutoDetect"]), line.pairs.without(&["AutoDetect"]));
            match rest.any_of(&["NodeName", "Name"]) {
                Some((key, _)) if key == "NodeName" || first == Pairs::default() => {
                    self.cure(
                        finding.then(format!("Move {key}= to the front")),
                        vec![rest.only(&[key]).with(&line.pairs)],
                    );
                }
                Some(_) => self.cure(finding.then("Give AutoDetect= a line of its own"), vec![first, rest]),
                None => self.add(finding.then("Join it to the line before, or end that with a backslash")),
            }
        }
    }

    pub fn node_values(&mut self, list: &str, line: &Line) {
        self.unknown_keys(line, &line.pairs.without(&["NodeName"]), NODE_KEYS, STOPS);
        let small = GRID_KEYS.into_iter().chain(["CoreSpecCount", "RestrictedCoresPerGPU"]).map(|key| (key, 0xffff));
        for (key, limit) in
            small.chain(["RealMemory", "MemSpecLimit", "TmpDisk", "Weight"].map(|key| (key, usize::MAX)))
        {
            let Some(value) = line.pairs.get(key).filter(|value| number(value).is_none_or(|it| it > limit)) else {
                continue;
            };
            let finding = line.at.wrong(STOPS, format!("{key} is {}", Text::excerpt(value)));
            match count(value).filter(|bytes| key == "RealMemory" && bytes >> 20 > 0) {
                Some(bytes) => {
                    self.cure(finding.then("Write MiB, without a unit"), vec![line.pairs.and(key, bytes >> 20)])
                }
                None => self.add(finding.then("Write a whole number, without a unit")),
            }
        }
        let is_state = |state: &&str| {
            is_among(state, &["UNKNOWN", "IDLE", "DOWN", "FUTURE", "ALLOCATED", "ERROR", "MIXED", "EXTERNAL"])
                || ["CLOUD", "DRAIN", "FAIL"].iter().any(|start| state.to_ascii_uppercase().starts_with(start))
        };
        if let Some(state) = line.pairs.get("State").filter(|state| !is_state(state)) {
            let finding = line.at.wrong(STOPS, format!("{} is no state of a node", Text::excerpt(state)));
            self.add(finding.then("Write UNKNOWN, or leave it out"));
        }
        if let Some((key, _)) = line.pairs.any_of(&POSITIONAL_KEYS).filter(|_| list.eq_ignore_ascii_case("DEFAULT")) {
            self.add(line.at.wrong(STOPS, format!("{key} can have no default")).then("Give it on each node's line"));
        }
        if self.version <= Version::of(22, 5) && items(list).any(|it| it.contains('[') && !it.ends_with(']')) {
            self.add(line.at.wrong(STOPS, "a name goes on after its brackets").then("List each such name"));
        }
    }

    pub fn node_line(&mut self, index: usize, line: &NodeLine) {
        let (site, managed) = (self.site, self.managed);
        let mut seen = HashSet::new();
        let is_twice = |&name: &&'_ String| site.nodes[name] != index || managed.nodes.contains_key(name);
        let twice = line.names.iter().filter(|name| is_twice(name) || !seen.insert(*name)).collect_vec();
        if let Some(&name) = twice.first() {
            let first = site.line_of(name).filter(|_| !managed.nodes.contains_key(name));
            let first = first.map_or(NODES_FILE.to_owned(), |first| first.at.to_string());
            let list = Text::from(fold(twice.into_iter().map(String::as_str)));
            self.add(line.at.wrong(STOPS, format!("{list} is also defined in {first}")).then("Keep one definition"));
        }
        for key in POSITIONAL_KEYS.into_iter().chain(["Port"]) {
            let size = line.effective.get(key).and_then(|list| Some(positional(key, list).ok()?.size() as usize));
            if let Some(size) = size.filter(|&size| size > 1 && size != line.names.len() && !line.names.is_empty()) {
                let text = format!("it has {} and {size} in {key}", counted(line.names.len(), "name"));
                self.add(line.at.wrong(STOPS, text).then("Give each node one"));
            }
        }
        let Some((_, cpus)) = line.effective.any_of(&["CPUs", "Procs"]) else { return };
        let is_product = || cpus == Grid::of_line(&line.effective.without(&["CPUs", "Procs"])).cpus.to_string();
        let is_tolerated = self.version >= Version::ANY_CPUS_BESIDE_BOARDS
            || (self.version >= Version::CPUS_BESIDE_BOARDS && is_product());
        if line.effective.get("Boards").is_some() && !is_tolerated {
            let finding = line.at.says(Verdict::Advice, "CPUs= beside Boards= is ignored, with an error in the log");
            self.add(finding.then("Leave one of them out"));
        }
    }
}
