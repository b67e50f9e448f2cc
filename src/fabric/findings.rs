//! Names the hosts that are not cabled like the others of their kind in their group.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    dump::{Adapter, Dump},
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
    let cables = kinds.iter().zip(hosts).map(|(kind, host)| (kind, host.adapters.len())).into_group_map();
    // More than half of a kind have so many, so that a group whose leaf is down is named too.
    let least = |(kind, all): (_, Vec<_>)| (kind, all.iter().copied().sorted().nth((all.len() - 1) / 2).unwrap_or(0));
    let (least, mut found): (HashMap<_, _>, _) = (cables.into_iter().map(least).collect(), BTreeMap::new());
    for (index, group) in groups.iter().enumerate() {
        for (kind, members) in group.members.iter().into_group_map_by(|&&host| &kinds[host]) {
            let foreign = |switch: usize| owners[switch].filter(|&owner| owner != index);
            let usual = Usual::of(members.iter().map(|&&host| &hosts[host]), &foreign);
            found.extend(
                members.into_iter().map(|&host| (host, usual.judge(&hosts[host], least[kind], dump, &foreign))),
            );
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

/// How at least half of some like hosts are cabled.
struct Usual<'a> {
    /// The switches that are no other group's, with the cables that a host has to each.
    rails: Vec<(usize, usize)>,
    /// The other groups to which most of them have a cable.
    neighbours: Vec<usize>,
    /// For each switch, a cable of the usual speed.
    speeds: HashMap<usize, &'a Adapter>,
}

impl<'a> Usual<'a> {
    fn of(
        hosts: impl ExactSizeIterator<Item = &'a Host<'a>> + Clone,
        foreign: &impl Fn(usize) -> Option<usize>,
    ) -> Self {
        let size = hosts.len();
        let counts =
            hosts.clone().flat_map(|host| host.adapters.iter().map(|it| it.switch).sorted().dedup_with_count());
        let counts =
            counts.filter(|it| foreign(it.1).is_none()).map(|(count, switch)| (switch, count)).into_group_map();
        let rail =
            |(switch, counts): (_, Vec<usize>)| Some((switch, counts.into_iter().sorted().nth_back((size - 1) / 2)?));
        let reached = |host: &Host| host.adapters.iter().filter_map(|it| foreign(it.switch)).sorted().dedup();
        let reached = hosts.clone().flat_map(reached).counts();
        let rated = hosts.flat_map(|host| &host.adapters).filter(|it| it.rate.is_some()).map(|&it| (it.switch, it));
        let median = |(switch, mut all): (usize, Vec<&'a Adapter>)| {
            all.sort_by_key(|it| (throughput(it), it.guid));
            (switch, all[all.len() / 2])
        };
        Self {
            rails: counts.into_iter().filter_map(rail).collect(),
            neighbours: reached.into_iter().filter(|(_, count)| count * 2 > size).map(|(group, _)| group).collect(),
            speeds: rated.into_group_map().into_iter().map(median).collect(),
        }
    }

    /// `least` is how many cables its kind has in the whole fabric.
    fn judge(&self, host: &Host, least: usize, dump: &Dump, foreign: &impl Fn(usize) -> Option<usize>) -> Vec<Finding> {
        let mut found = Vec::new();
        let mut say = |code, message| found.push(Finding { host: host.name.clone(), code, message });
        let lacks =
            |&&(switch, count): &&(usize, usize)| host.adapters.iter().filter(|it| it.switch == switch).count() < count;
        let missing =
            self.rails.iter().filter(lacks).map(|(switch, _)| &dump.switches[*switch]).sorted_by_key(|it| it.guid);
        let missing = missing.collect_vec();
        let is_astray = |it: &Adapter| foreign(it.switch).is_some_and(|group| !self.neighbours.contains(&group));
        if missing.len() > host.adapters.iter().filter(|it| is_astray(it)).count() {
            let switches = missing.iter().join(" or ");
            say(
                Code::RailMissing,
                format!(
                    "a rail is missing: unlike its group, it has no link to {switches}. Check the cable and the card"
                ),
            );
        } else if host.adapters.len() < least {
            let has = counted(host.adapters.len(), "link");
            say(
                Code::RailMissing,
                format!(
                    "a rail is missing: it has {has}, and most of its kind {least}. Check whether a leaf of its group is down"
                ),
            );
        }
        for adapter in host.adapters.iter().sorted_by_key(|it| it.guid) {
            let place = || format!("port {} of {}", adapter.port, dump.switches[adapter.switch]);
            if is_astray(adapter) {
                let right = missing.iter().exactly_one().map_or("a leaf of its own group".into(), ToString::to_string);
                say(Code::WrongGroup, format!("a cable leads to {}, in another group. Move it to {right}", place()));
            }
            let usual = self.speeds.get(&adapter.switch).filter(|usual| throughput(adapter) < throughput(usual));
            if let Some((rate, usual)) = adapter.rate.zip(usual.and_then(|it| it.rate)) {
                say(
                    Code::CableSlow,
                    format!("its cable to {} runs at {rate}, and its like at {usual}. Reseat or replace it", place()),
                );
            }
        }
        found
    }
}

fn throughput(adapter: &Adapter) -> Option<u32> {
    adapter.rate.map(|rate| rate.throughput())
}
