//! Gives each rank the network cards that belong with its GPUs, or with its CPUs.

use itertools::Itertools;

use super::{devices::Device, map::ranks_on};
use crate::{
    affinity::cards::{self, Position},
    hardware::{Card, CpuSet, Link, NicKind},
    probe::Survey,
};

/// The cards of the node's main fabric: ranks on two fabrics could not reach each other.
pub fn fabric(survey: &Survey, is_live: bool) -> Vec<&Card> {
    let is_usable = |card: &&Card| {
        // A file's links are those of the day on which it was saved.
        card.is_fabric() && !(is_live && card.link == Link::Down)
    };
    let mut cards = cards::fast(survey.wiring.cards.iter().filter(is_usable));
    let size = |kind: &NicKind| {
        let of_kind = cards.iter().filter(|card| card.nic.kind == *kind);
        let slots = of_kind.clone().map(|card| card.nic.pci.slot()).dedup().count();
        (of_kind.clone().any(|card| card.rdma.is_some()), slots, *kind != NicKind::Ethernet)
    };
    let main = cards.iter().map(|card| card.nic.kind).max_by_key(size);
    cards.retain(|card| Some(card.nic.kind) == main);
    cards
}

/// `hands` and `cpus` are each rank's.
pub fn deal_cards<'a>(
    survey: &Survey,
    fabric: &[&'a Card],
    hands: &[Vec<Device>],
    cpus: &[CpuSet],
) -> Vec<Vec<&'a Card>> {
    let (hardware, wiring) = (&survey.report.hardware, &survey.wiring);
    if hands.iter().all(Vec::is_empty) {
        let ranks = cpus.iter().map(|cpus| Position { cpus, bridges: &[] }).collect_vec();
        return cards::deal(&hardware.cores, wiring, fabric, &ranks);
    }
    // All of the node's GPUs take part, so that two jobs on it get different cards.
    let gpus = hardware.gpus.iter().chain(&survey.ignored).collect_vec();
    let of_gpus =
        cards::deal(&hardware.cores, wiring, fabric, &gpus.iter().map(|gpu| Position::of(gpu, wiring)).collect_vec());
    let mut dealt = vec![Vec::new(); hands.len()];
    for (gpu, cards) in gpus.iter().zip(of_gpus).filter(|(_, cards)| !cards.is_empty()) {
        let ranks = ranks_on(gpu, hands);
        for (nth, &rank) in ranks.iter().enumerate() {
            let [start, end] = [nth, nth + 1].map(|nth| nth * cards.len() / ranks.len());
            dealt[rank].extend(&cards[start..end.max(start + 1)]);
        }
    }
    dealt.into_iter().map(|cards: Vec<&Card>| cards.into_iter().unique_by(|card| card.nic.pci).collect()).collect()
}
