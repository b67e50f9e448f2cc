//! Merges the switches that serve the same members, and gives each member one home among them.
//!
//! The members are hosts on the leaves of their rails, and one level up those leaves on their spines.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use itertools::Itertools;

/// Switches that do one job, and the members that are at home on them. Both are indexes.
#[derive(Debug, Default)]
pub(super) struct Group {
    pub switches: Vec<usize>,
    pub members: Vec<usize>,
    /// Those that have as many cables to it as to their home.
    pub dual_homed: Vec<usize>,
}

/// What speaks for a switch as a member's home, where the number of cables does not decide.
#[derive(Default)]
pub(super) struct Pull {
    pub was_home: bool,
    pub throughput: Option<u32>,
}

/// `cables` has the switch of each cable of each member. A group has `least` members or more, so a member may be in
/// none. `pull` takes a member and a switch.
pub(super) fn group(
    cables: &[Vec<usize>],
    switches: usize,
    least: usize,
    pull: impl Fn(usize, usize) -> Pull,
) -> Vec<Group> {
    let members_of = members_of(cables, switches);
    let leaders = leaders(&members_of, cables, least);
    // A member is at home where most of its cables lead.
    let choices = |switches: &Vec<usize>| {
        let counts = switches.iter().filter_map(|&switch| leaders[switch]).sorted_unstable().dedup_with_count();
        counts.max_set_by_key(|&(count, _)| count).into_iter().map(|(_, leader)| leader).collect_vec()
    };
    let choices = cables.iter().map(choices).collect_vec();
    let sure = choices.iter().filter_map(|it| it.iter().exactly_one().ok()).counts();
    let mut groups = BTreeMap::<_, Group>::new();
    for (member, choices) in choices.iter().enumerate() {
        // Of equals, it is where it was, or on a leaf that is most of its members' only home, or on the faster. Else on
        // the smaller: that one lacks a member, or the larger is for storage.
        let rank = |leader: &&usize| {
            let members = &members_of[**leader];
            let is_home = sure.get(leader).is_some_and(|count| count * 2 >= members.len());
            let Pull { was_home, throughput } = pull(member, **leader);
            (!was_home, !is_home, Reverse(throughput), members.len(), members)
        };
        let home = if choices.len() > 1 { choices.iter().min_by_key(rank) } else { choices.first() };
        for choice in choices {
            let group = groups.entry(*choice).or_default();
            if home == Some(choice) { &mut group.members } else { &mut group.dual_homed }.push(member);
        }
    }
    for (switch, leader) in leaders.iter().enumerate() {
        leader.and_then(|leader| groups.get_mut(&leader)).into_iter().for_each(|group| group.switches.push(switch));
    }
    groups.into_values().filter(|group| group.members.len() >= least).collect()
}

/// Pairs of leaves that are rails of one group. `cables` has the leaves of each host.
pub fn rails(cables: &[Vec<usize>], leaves: usize) -> impl Iterator<Item = (usize, usize)> {
    let leaders = leaders(&members_of(cables, leaves), cables, 1);
    leaders.into_iter().enumerate().filter_map(|(leaf, leader)| Some((leaf, leader?)))
}

fn members_of(cables: &[Vec<usize>], switches: usize) -> Vec<Vec<usize>> {
    let mut members_of = vec![Vec::new(); switches];
    for (member, switches) in cables.iter().enumerate() {
        switches.iter().sorted_unstable().dedup().for_each(|&switch| members_of[switch].push(member));
    }
    members_of
}

/// For each switch, the one that stands for it: a switch that is no smaller, most of whose members it has too.
///
/// Sharing a few members is not enough, or one wrong cable would join two groups, and a storage leaf all of them.
/// Nor is a switch a rail if a third of its members have no other: the rest are servers with a foot on two leaves.
fn leaders(members_of: &[Vec<usize>], cables: &[Vec<usize>], least: usize) -> Vec<Option<usize>> {
    let (mut leaders, mut leaders_of) = (vec![None; members_of.len()], vec![Vec::new(); cables.len()]);
    // Ordered by their members, so that the order of a dump's lines decides nothing.
    let size = |switch: &usize| (Reverse(members_of[*switch].len()), &members_of[*switch]);
    for switch in (0..members_of.len()).filter(|&switch| members_of[switch].len() >= least).sorted_by_key(size) {
        let shared: HashMap<usize, _> = members_of[switch].iter().flat_map(|&it| &leaders_of[it]).copied().counts();
        let own = members_of[switch].iter().filter(|&&member| cables[member].iter().all_equal()).count();
        let is_rail = own < 2 || own * 3 < members_of[switch].len();
        let fitting = shared.into_iter().filter(|&(leader, count)| is_rail && count * 2 > members_of[leader].len());
        let leader = fitting.min_by_key(|(leader, count)| (Reverse(*count), size(leader))).map(|(leader, _)| leader);
        if leader.is_none() {
            members_of[switch].iter().for_each(|&member| leaders_of[member].push(switch));
        }
        leaders[switch] = leader.or(Some(switch));
    }
    leaders
}
