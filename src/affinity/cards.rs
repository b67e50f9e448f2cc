//! Deals a node's network cards to its GPUs, or to ranks that have none.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::hardware::{Card, Core, CpuSet, Gpu, Link, NicKind, Wiring};

/// A card with less than this part of the best one's bandwidth is for management, however near it is.
const SLOW: f32 = 1.0 / 3.0;
/// Equal links differ a little, by how they were measured.
const EQUAL: f32 = 0.9;

/// Where a GPU or a rank is.
pub struct Position<'a> {
    pub cpus: &'a CpuSet,
    pub bridges: &'a [u64],
}

impl<'a> Position<'a> {
    pub fn of(gpu: &'a Gpu, wiring: &'a Wiring) -> Self {
        Self { cpus: &gpu.local_cpus, bridges: wiring.bridges_above(gpu.pci) }
    }
}

/// Those of `cards` that are not much slower than the best. One that offers only sockets is no measure.
pub fn fast<'a>(cards: impl Iterator<Item = &'a Card> + Clone) -> Vec<&'a Card> {
    let fabric = cards.clone().filter(|card| card.is_fabric());
    let best = fabric.map(|card| card.gigabytes_per_second).fold(0.0, f32::max);
    cards.filter(|card| card.gigabytes_per_second == 0.0 || card.gigabytes_per_second >= best * SLOW).collect()
}

/// Gives each position at least one of the `cards` that are nearest to it, and shares a card only for lack of another.
pub fn deal<'a>(cores: &[Core], wiring: &Wiring, cards: &[&'a Card], takers: &[Position]) -> Vec<Vec<&'a Card>> {
    let mut dealt = vec![Vec::new(); takers.len()];
    if cards.is_empty() {
        return dealt;
    }
    let domains = cards.iter().map(|card| Domains::of(cores, &card.nic.local_cpus)).collect_vec();
    let nearest = |taker: &Position| {
        let home = Domains::of(cores, taker.cpus);
        (0..cards.len()).min_set_by_key(|&at| {
            let (card, nic) = (cards[at], &cards[at].nic);
            let shared = taker.bridges.iter().zip(wiring.bridges_above(nic.pci)).take_while(|(a, b)| a == b).count();
            let distance = (Reverse(shared), home.distance(&domains[at]));
            (distance, card.link == Link::Down, nic.kind == NicKind::Ethernet, card.rdma.is_none())
        })
    };
    // Those with few candidates choose first, which leaves the others to even things out.
    let groups = (0..takers.len()).into_group_map_by(|&taker| nearest(&takers[taker]));
    let groups = groups.into_iter().sorted_by_key(|(candidates, _)| (candidates.len(), candidates.clone()));

    let best = cards.iter().map(|card| card.gigabytes_per_second).fold(1.0, f32::max);
    let speed = |at: usize| Some(cards[at].gigabytes_per_second).filter(|&speed| speed > 0.0).unwrap_or(best);
    let mut load = vec![0_u32; cards.len()];
    let mut hands = Vec::new();
    for (candidates, takers) in groups {
        let mut take = |_| {
            let busy = |at: usize| (load[at] + 1) as f32 / speed(at);
            let least = candidates.iter().map(|&at| busy(at)).fold(f32::MAX, f32::min);
            let at = candidates.iter().copied().filter(|&at| busy(at) * EQUAL <= least).min_by_key(|&at| load[at])?;
            load[at] += 1;
            Some(at)
        };
        let hand = takers.iter().filter_map(&mut take).collect_vec();
        hands.push((candidates, takers, hand));
    }
    // Cards that are left over go to those whose own are no better.
    for (candidates, takers, mut hand) in hands {
        let own = hand.iter().map(|&at| speed(at)).fold(0.0, f32::max);
        hand.extend(candidates.into_iter().filter(|&at| load[at] == 0 && speed(at) >= own * EQUAL));
        hand.iter().for_each(|&at| load[at] += 1);
        hand.sort_unstable();
        for (nth, &taker) in takers.iter().enumerate() {
            let run = &hand[nth * hand.len() / takers.len()..(nth + 1) * hand.len() / takers.len()];
            dealt[taker] = run.iter().dedup().map(|&at| cards[at]).collect();
        }
    }
    dealt
}

/// Some CPUs, with their NUMA nodes and sockets.
struct Domains<'a> {
    cpus: &'a CpuSet,
    numa_nodes: Vec<Option<u32>>,
    packages: Vec<u32>,
}

impl<'a> Domains<'a> {
    fn of(cores: &[Core], cpus: &'a CpuSet) -> Self {
        let cores = cores.iter().filter(|core| core.cpus.intersects(cpus));
        let numa_nodes = cores.clone().map(|core| core.numa).dedup().collect();
        Self { cpus, numa_nodes, packages: cores.map(|core| core.package).dedup().collect() }
    }

    /// A card of unknown locality has all CPUs, and so comes after one that is known to be on the same socket.
    fn distance(&self, card: &Self) -> [bool; 3] {
        let is_on_socket = card.packages.iter().all(|package| self.packages.contains(package));
        let is_in_numa = card.numa_nodes.iter().all(|node| self.numa_nodes.contains(node));
        [!is_on_socket, !is_in_numa, !card.cpus.intersects(self.cpus)]
    }
}
