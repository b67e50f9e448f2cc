//! Compares the `switch` property with the cables, and works out the values that follow them. Pure.

use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;

use super::{
    edit::{Edits, put},
    plan::Planner,
    state::{Row, is_buried},
};
use crate::{
    fabric::{SwitchName, misplaced},
    hardware::{Hostlist, NodeName, Text},
    scheduler::{Cabled, Change, ClusterChange, DesiredNode, Move, Topology, TopologyPlan},
};

const OPT_IN: &str = "or set write = true under [fabric]";

#[derive(Default)]
pub struct Switches<'a> {
    pub plan: TopologyPlan,
    column: &'a str,
    /// The values that nodes get when they are defined.
    with_node: HashMap<NodeName, String>,
    /// The values that wait for `apply`.
    pub waiting: BTreeMap<NodeName, String>,
}

struct Host<'a> {
    cabled: Cabled<'a>,
    /// What its live rows have. It has none if it is yet to be defined.
    values: Vec<Option<&'a str>>,
}

impl<'a> Host<'a> {
    /// The value on which all its rows agree.
    fn value(&self) -> Option<&'a str> {
        self.values.iter().copied().exactly_one().ok()?
    }
}

impl<'a> Switches<'a> {
    pub fn of(planner: &'a Planner, fleet: &'a [DesiredNode], topology: &'a Topology) -> Self {
        let column = planner.settings.properties.switch.get().filter(|_| !topology.tree.leaves.is_empty());
        let is_used = |column| planner.state.rows.iter().any(|row| row.is_compute() && row.get(column).is_some());
        let Some(column) = column.filter(|column| topology.is_ours || is_used(column)) else { return Self::default() };
        let hosts = topology.cabled(fleet, |name| planner.address(name)).into_iter().filter_map(|cabled| {
            let rows = cabled.host.map_or(&[][..], |address| &planner.by_address[address]);
            let values = live_values(rows, column);
            (!values.is_empty() || (cabled.node.is_some() && !is_buried(rows))).then_some(Host { cabled, values })
        });
        let (hosts, mut switches) = (hosts.collect_vec(), Self { column, ..Self::default() });
        if topology.is_ours {
            switches.place(&hosts, planner);
            switches.advise(&hosts, planner);
        } else {
            switches.compare(&hosts);
        }
        switches
    }

    fn compare(&mut self, hosts: &[Host]) {
        let column = self.column;
        let written =
            hosts.iter().filter_map(|host| Some((host, host.value()?, (host.cabled.leaf, host.cabled.other_leaves))));
        for group in misplaced(written) {
            let (names, written, leaf) = (fold(group.nodes), Text::excerpt(group.written), group.measured);
            let right = group.belongs.map_or("a value of its own for that leaf".into(), |it| {
                format!("{}, as on the other hosts of that leaf,", Text::excerpt(it))
            });
            self.plan.problems.push(format!(
                "{names}: {column} is {written}, but the cables lead to another leaf, {leaf}, so a request for \
                 /{column}=1 can span leaves. Set {right} with oarnodesetting, {OPT_IN}"
            ));
        }
        let unset = hosts.iter().filter(|host| !host.values.is_empty() && host.value().is_none());
        for (leaf, hosts) in unset.into_group_map_by(|host| host.cabled.leaf).into_iter().sorted_by_key(|it| it.0) {
            self.plan.problems.push(format!(
                "{}: {column} is not set, or not the same on all resources, so a request for /{column}=1 does not \
                 follow the cables to {leaf}. Set it with oarnodesetting, {OPT_IN}",
                fold(hosts)
            ));
        }
    }

    fn place(&mut self, hosts: &[Host], planner: &Planner) {
        let (column, names) = (self.column, names_of_leaves(hosts));
        let mut refused = BTreeMap::<_, Vec<_>>::new();
        for host in hosts.iter().filter(|host| !host.cabled.keeps_its_place()) {
            let Cabled { name, node, leaf, .. } = host.cabled;
            let value = names.get(&leaf).map_or_else(|| leaf.to_string(), |&name| name.into());
            // The value of its old name comes first, and may be corrected once it has followed the machine.
            let former = node.and_then(|node| planner.rows(node.predecessor.as_ref()?).ok()).unwrap_or_default();
            if host.value() == Some(&value) || former.iter().any(|row| row.get(column).is_some()) {
                continue;
            }
            let fits = if node.is_some_and(|node| node.policy.properties.keys().any(|key| key.as_str() == column)) {
                Err(format!("the policy sets {column}. Take it out of the policy's properties"))
            } else {
                planner.check(column, &value.as_str().into())
            };
            if let Err(cause) = fits {
                refused.entry(cause).or_default().push(host);
                continue;
            }
            let mut old = host.values.iter().map(|value| value.map_or("NULL".into(), Text::from));
            self.plan.moves.push(Move {
                node: host.cabled.schedulers_name(),
                from: host.values.iter().any(Option::is_some).then(|| format!("{column} {}", old.join(" and "))),
                to: Some(format!("{column} {}", Text::from(value.as_str()))),
                comes_with_node: host.values.is_empty(),
            });
            if host.values.is_empty() {
                self.with_node.insert(name.clone(), value);
            } else {
                self.waiting.insert(name.clone(), value);
            }
        }
        let problem = |(cause, hosts)| format!("{}: {column} cannot follow the cables: {cause}", fold(hosts));
        self.plan.problems.extend(refused.into_iter().map(problem));
        if !self.plan.moves.is_empty() && !planner.state.columns.contains_key(column) {
            let change = Change::Add(format!("property {column}"));
            self.plan.changes.push(ClusterChange { change, prerequisite: !self.with_node.is_empty() });
        }
    }

    /// What keeps a request for one switch from working although the values are right.
    fn advise(&mut self, hosts: &[Host], planner: &Planner) {
        let column = self.column;
        if planner.state.oar3_levels.as_ref().is_some_and(|levels| !levels.iter().any(|level| level == column)) {
            let problem = format!("OAR 3 takes only the levels in HIERARCHY_LABELS. Add {column} to it in oar.conf");
            self.plan.problems.push(problem);
        }
        let placed = hosts.iter().filter(|host| !host.cabled.keeps_its_place());
        let placed: HashSet<_> = placed.filter_map(|host| host.cabled.host).collect();
        let others = planner.by_address.iter().filter(|(address, _)| !placed.contains(*address));
        let unset = others.filter(|(_, rows)| live_values(rows, column).contains(&None));
        let unset = unset.filter_map(|(address, _)| address.parse::<NodeName>().ok()).collect_vec();
        if !unset.is_empty() {
            self.plan.notes.push(format!(
                "{}: {column} is not set, and no leaf is known. OAR 2.5 and 3 take all such hosts for one switch, \
                 unless a request has -p \"{column} IS NOT NULL\"",
                Hostlist::fold(&unset)
            ));
        }
    }

    /// Adds its place to the edits that define a node.
    pub fn with_place(&self, locked: &Planner, node: &NodeName, mut edits: Edits) -> Result<Edits, String> {
        if let Some(value) = self.with_node.get(node).filter(|_| !edits.is_empty()) {
            self.set(locked.rows(node)?, value, &mut edits);
        }
        Ok(edits)
    }

    /// The edits for one of [`Self::waiting`].
    pub fn moved(&self, locked: &Planner, node: &NodeName) -> Result<Edits, String> {
        let mut edits = Edits { optional: true, ..Edits::default() };
        self.set(locked.rows(node)?, &self.waiting[node], &mut edits);
        Ok(edits)
    }

    /// Dead rows get it too, since they may come back.
    fn set(&self, rows: &[&Row], value: &str, edits: &mut Edits) {
        edits.inserts.iter_mut().for_each(|values| put(values, self.column, value.into()));
        for row in rows.iter().filter(|row| row.get(self.column) != Some(value)) {
            match edits.updates.iter_mut().find(|(id, _)| *id == row.id) {
                Some((_, values)) => put(values, self.column, value.into()),
                None => edits.updates.push((row.id, vec![(self.column.into(), value.into())])),
            }
        }
    }
}

fn live_values<'a>(rows: &[&'a Row], column: &str) -> Vec<Option<&'a str>> {
    rows.iter().filter(|row| row.is_live()).map(|row| row.get(column)).dedup().sorted().dedup().collect()
}

/// The value that stands for each leaf. A name of ours stands for no other leaf, which could need it for itself.
fn names_of_leaves<'a>(hosts: &[Host<'a>]) -> HashMap<SwitchName, &'a str> {
    let written = hosts.iter().filter_map(|host| Some((host.value()?, host.cabled.leaf)));
    let written = written.filter(|(value, leaf)| value.parse::<SwitchName>().ok().is_none_or(|name| name == *leaf));
    let wrong = misplaced(written.clone().map(|(value, leaf)| ((), value, (leaf, &[][..]))));
    let wrong: HashSet<_> = wrong.into_iter().map(|group| (group.written, group.measured)).collect();
    written.filter(|pair| !wrong.contains(pair)).map(|(value, leaf)| (leaf, value)).collect()
}

fn fold(hosts: Vec<&Host>) -> String {
    Hostlist::fold(&hosts.iter().map(|host| host.cabled.schedulers_name()).collect_vec())
}
