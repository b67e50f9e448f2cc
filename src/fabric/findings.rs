//! Names the hosts that are not cabled like the others of their kind in their group.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    dump::{Adapter, Dump, Rate, Switch},
    grouping::Group,
    join::Host,
};
use crate::hardware::{NodeName, counted};

/// Its message does not name the host, so that like ones fold.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finding {
    pub host: NodeName,
    pub code: Code,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    RailMissing,
    WrongGroup,
    CableSlow,
}

/// In the order of `hosts`.
pub(super) fn find(dump: &Dump, hosts: &[Host], groups: &[Group]) -> Vec<Finding> {
    let mut owners = vec![None; dump.switches.len()];
    for (index, group) in groups.iter().enumerate() {
        group.switches.iter().for_each(|&switch| owners[switch] = Some(index));
    }
    let kinds = hosts.iter().map(kind).collect_vec();
    let homes =
        groups.iter().enumerate().flat_map(|(index, group)| group.members.iter().map(move |&host| (index, host)));
    let mut found = BTreeMap::new();
    for members in homes.into_group_map_by(|&(_, host)| &kinds[host]).into_values() {
        let straddles = |&&(group, host): &&(usize, usize)| {
            hosts[host].adapters.iter().any(|it| owners[it.switch].is_some_and(|owner| owner != group))
        };
        let habit = Habit {
            links: median(members.iter().map(|&(_, host)| hosts[host].adapters.len())),
            straddles: members.iter().filter(straddles).count() * 2 > members.len(),
        };
        for (group, members) in members.into_iter().into_group_map() {
            let like = members.iter().map(|&host| &hosts[host]).collect_vec();
            let usual = Usual::of(&like, habit, group, &owners, dump);
            found.extend(members.into_iter().map(|host| (host, usual.judge(&hosts[host]))));
        }
    }
    found.into_values().flatten().collect()
}

/// What at least half of the values reach. There is at least one.
fn median<T: Ord>(values: impl Iterator<Item = T>) -> T {
    let mut values = values.sorted().collect_vec();
    values.swap_remove(values.len() / 2)
}

/// Sites name hosts after their kind: `gpu01` is like `gpu02`, and not like `login1`.
fn kind(host: &Host) -> (String, Option<usize>) {
    let name = host.name.key();
    let is_numbered = name.contains(|c: char| c.is_ascii_digit());
    let letters = name.chars().filter(|c| is_numbered && !c.is_ascii_digit());
    (letters.collect(), host.reporter.map(|it| it.ports))
}

/// How a kind of host is cabled in the whole fabric.
#[derive(Clone, Copy)]
struct Habit {
    /// It tells of a leaf that is down.
    links: usize,
    /// Most have a cable to another group than their own, as servers do.
    straddles: bool,
}

/// How like hosts of one group are cabled.
struct Usual<'a> {
    dump: &'a Dump,
    /// The group of each switch. One for storage may have none.
    owners: &'a [Option<usize>],
    group: usize,
    habit: Habit,
    links: usize,
    /// The switches that are no other group's, with the links that at least half of the hosts have to each.
    rails: Vec<(usize, usize)>,
    /// The groups to which most of them have a cable.
    neighbours: Vec<usize>,
    rates: HashMap<usize, Rate>,
}

impl<'a> Usual<'a> {
    fn of(hosts: &[&Host], habit: Habit, group: usize, owners: &'a [Option<usize>], dump: &'a Dump) -> Self {
        let switches = |host: &&Host| host.adapters.iter().map(|it| it.switch).sorted();
        let counts = hosts.iter().flat_map(|host| switches(host).dedup_with_count()).map(|(count, it)| (it, count));
        let own = counts.filter(|it| owners[it.0].is_none_or(|owner| owner == group)).into_group_map();
        let rails =
            own.into_iter().map(|(switch, counts)| (switch, median(counts.into_iter().pad_using(hosts.len(), |_| 0))));

        let reached =
            hosts.iter().flat_map(|host| switches(host).filter_map(|it| owners[it]).sorted().dedup()).counts();
        let neighbours = reached.into_iter().filter(|(_, count)| count * 2 > hosts.len()).map(|it| it.0).collect();

        let rated = hosts.iter().flat_map(|host| &host.adapters).filter_map(|it| Some((it.switch, it.rate?)));
        let usual = |rates: Vec<Rate>| median(rates.into_iter().map(|rate| (rate.throughput(), rate))).1;
        let rates = rated.into_group_map().into_iter().map(|(switch, rates)| (switch, usual(rates))).collect();
        let links = median(hosts.iter().map(|host| host.adapters.len()));
        Self { dump, owners, group, habit, links, rails: rails.collect(), neighbours, rates }
    }

    fn judge(&self, host: &Host) -> Vec<Finding> {
        let links_to = |switch: usize| host.adapters.iter().filter(|it| it.switch == switch).count();
        // One storage leaf is as good as another.
        let counts = |switch: usize| self.owners[switch].is_some() || host.adapters.len() < self.links;
        let missing = self.rails.iter().filter(|&&(switch, usual)| counts(switch) && links_to(switch) < usual);
        let missing = missing.map(|it| &self.dump.switches[it.0]).sorted_by_key(|it| it.guid).collect_vec();
        let cables = host.adapters.iter().sorted_by_key(|it| it.guid);
        let of_cables = cables.flat_map(|it| [self.wrong_group(it, &missing), self.cable_slow(it)]);
        let found = [self.rail_missing(host, &missing)].into_iter().chain(of_cables).flatten();
        found.map(|(code, message)| Finding { host: host.name.clone(), code, message }).collect()
    }

    fn is_astray(&self, adapter: &Adapter) -> bool {
        let is_odd = |group| group != self.group && !self.neighbours.contains(&group);
        !self.habit.straddles && self.owners[adapter.switch].is_some_and(is_odd)
    }

    fn place(&self, adapter: &Adapter) -> String {
        format!("port {} of {}", adapter.port, self.dump.switches[adapter.switch])
    }

    /// A cable that is astray explains one.
    fn rail_missing(&self, host: &Host, missing: &[&Switch]) -> Option<(Code, String)> {
        let cause = if missing.len() > host.adapters.iter().filter(|it| self.is_astray(it)).count() {
            format!("unlike its group, it has no link to {}. Check the cable and the card", missing.iter().join(" or "))
        } else if host.adapters.len() < self.habit.links {
            let (has, usual) = (counted(host.adapters.len(), "link"), self.habit.links);
            format!("it has {has}, and others of its kind {usual}. Check whether a leaf of its group is down")
        } else {
            return None;
        };
        Some((Code::RailMissing, format!("a rail is missing: {cause}")))
    }

    fn wrong_group(&self, adapter: &Adapter, missing: &[&Switch]) -> Option<(Code, String)> {
        let place = self.is_astray(adapter).then(|| self.place(adapter))?;
        let right = missing.iter().exactly_one().map_or("a leaf of its own group".into(), ToString::to_string);
        Some((Code::WrongGroup, format!("a cable leads to {place}, in another group. Move it to {right}")))
    }

    fn cable_slow(&self, adapter: &Adapter) -> Option<(Code, String)> {
        let (rate, usual) = (adapter.rate?, self.rates.get(&adapter.switch)?);
        let place = (rate.throughput() < usual.throughput()).then(|| self.place(adapter))?;
        let message = format!("its cable to {place} runs at {rate}, and its like at {usual}. Reseat or replace it");
        Some((Code::CableSlow, message))
    }
}
