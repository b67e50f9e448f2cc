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
    let mut links = kinds.iter().zip(hosts).map(|(kind, host)| (kind, host.adapters.len())).into_group_map();
    links.values_mut().for_each(|counts| counts.sort_unstable());
    let mut found = BTreeMap::new();
    for (index, group) in groups.iter().enumerate() {
        let foreign = |switch: usize| owners[switch].filter(|&owner| owner != index);
        for (kind, members) in group.members.iter().copied().into_group_map_by(|&host| &kinds[host]) {
            let like = members.iter().map(|&host| &hosts[host]).collect_vec();
            let usual = Usual::of(&like, links[kind][(links[kind].len() - 1) / 2], &foreign, dump);
            found.extend(members.into_iter().map(|host| (host, usual.judge(&hosts[host]))));
        }
    }
    found.into_values().flatten().collect()
}

/// Sites name hosts after their kind: `gpu01` is like `gpu02`, and not like `login1`.
fn kind(host: &Host) -> (String, Option<usize>) {
    let name = host.name.key();
    let is_numbered = name.contains(|c: char| c.is_ascii_digit());
    let letters = name.chars().filter(|c| is_numbered && !c.is_ascii_digit());
    (letters.collect(), host.reporter.map(|it| it.ports))
}

/// How like hosts of one group are cabled.
struct Usual<'a> {
    dump: &'a Dump,
    /// The other group that a switch belongs to.
    foreign: &'a dyn Fn(usize) -> Option<usize>,
    /// The switches that are no other group's, with the links that at least half of the hosts have to each.
    rails: Vec<(usize, usize)>,
    /// What more than half of their kind have in the whole fabric. It tells of a leaf that is down.
    links: usize,
    /// The other groups to which most of them have a cable.
    neighbours: Vec<usize>,
    /// For each switch, what at least half of their cables to it reach.
    rates: HashMap<usize, Rate>,
}

impl<'a> Usual<'a> {
    fn of(hosts: &[&Host], links: usize, foreign: &'a dyn Fn(usize) -> Option<usize>, dump: &'a Dump) -> Self {
        let switches = |host: &&Host| host.adapters.iter().map(|it| it.switch).sorted();
        let own = hosts.iter().flat_map(|host| switches(host).dedup_with_count()).filter(|it| foreign(it.1).is_none());
        let rail = |(switch, counts): (_, Vec<_>)| {
            Some((switch, counts.into_iter().sorted().nth_back((hosts.len() - 1) / 2)?))
        };
        let rails = own.map(|(count, switch)| (switch, count)).into_group_map().into_iter().filter_map(rail).collect();

        let reached = hosts.iter().flat_map(|host| switches(host).filter_map(foreign).sorted().dedup()).counts();
        let neighbours = reached.into_iter().filter(|(_, count)| count * 2 > hosts.len()).map(|it| it.0).collect();

        let rated = hosts.iter().flat_map(|host| &host.adapters).filter_map(|it| Some((it.switch, it.rate?)));
        let median = |(switch, mut rates): (_, Vec<Rate>)| {
            rates.sort_unstable_by_key(|&rate| (rate.throughput(), rate));
            (switch, rates[rates.len() / 2])
        };
        Self {
            dump,
            foreign,
            rails,
            links,
            neighbours,
            rates: rated.into_group_map().into_iter().map(median).collect(),
        }
    }

    fn judge(&self, host: &Host) -> Vec<Finding> {
        let links_to = |switch: usize| host.adapters.iter().filter(|it| it.switch == switch).count();
        let missing = self.rails.iter().filter(|&&(switch, usual)| links_to(switch) < usual);
        let missing = missing.map(|it| &self.dump.switches[it.0]).sorted_by_key(|it| it.guid).collect_vec();
        let cables = host.adapters.iter().sorted_by_key(|it| it.guid);
        let of_cables = cables.flat_map(|it| [self.wrong_group(it, &missing), self.cable_slow(it)]);
        let found = [self.rail_missing(host, &missing)].into_iter().chain(of_cables).flatten();
        found.map(|(code, message)| Finding { host: host.name.clone(), code, message }).collect()
    }

    fn is_astray(&self, adapter: &Adapter) -> bool {
        (self.foreign)(adapter.switch).is_some_and(|group| !self.neighbours.contains(&group))
    }

    fn place(&self, adapter: &Adapter) -> String {
        format!("port {} of {}", adapter.port, self.dump.switches[adapter.switch])
    }

    /// A cable that is astray explains one.
    fn rail_missing(&self, host: &Host, missing: &[&Switch]) -> Option<(Code, String)> {
        let cause = if missing.len() > host.adapters.iter().filter(|it| self.is_astray(it)).count() {
            format!("unlike its group, it has no link to {}. Check the cable and the card", missing.iter().join(" or "))
        } else if host.adapters.len() < self.links {
            let has = counted(host.adapters.len(), "link");
            format!("it has {has}, and most of its kind {}. Check whether a leaf of its group is down", self.links)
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
