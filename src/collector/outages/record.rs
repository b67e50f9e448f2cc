//! Outages as lines of a list, and each card's record of failures wherever it sat.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::{Card, Cause, Outage};
use crate::{
    drift::Time,
    hardware::{Hostlist, NodeName, PciAddress, Text, counted},
};

/// One element of `hwmuster outages --format json`.
#[derive(Debug, Serialize)]
pub struct Row {
    pub node: NodeName,
    pub start: String,
    pub end: Option<String>,
    pub cause: Cause,
    pub findings: Vec<Text>,
    pub reason: Text,
    pub pci: Option<PciAddress>,
    pub uuid: Option<Text>,
    pub serial: Option<Text>,
    pub model: Option<Text>,
    pub fenced: bool,
    pub hours: f64,
    pub gpu_hours: f64,
    /// Of this card, in any node.
    pub failures: usize,
    pub jobs: Option<Vec<Text>>,
}

impl Row {
    pub const COLUMNS: &[&str] = &[
        "node",
        "start",
        "end",
        "cause",
        "findings",
        "reason",
        "pci",
        "uuid",
        "serial",
        "model",
        "fenced",
        "hours",
        "gpu_hours",
        "failures",
        "jobs",
    ];

    /// In a few words.
    pub fn why(&self) -> String {
        if self.findings.is_empty() { self.cause.to_string() } else { self.findings.iter().join(", ") }
    }

    pub fn of(outage: &Outage, failures: &Failures, now: Time) -> Self {
        let (card, rounded) = (outage.card.as_ref(), |hours: f64| (hours * 1e4).round() / 1e4);
        Self {
            node: outage.node.clone(),
            start: outage.start.to_string(),
            end: outage.end.map(|time| time.to_string()),
            cause: outage.cause,
            findings: outage.findings().cloned().collect(),
            reason: outage.reason().into(),
            pci: outage.gpu,
            uuid: card.and_then(|card| card.uuid.clone()),
            serial: card.and_then(|card| card.serial.clone()),
            model: card.map(|card| card.model.clone()),
            fenced: outage.fence.is_some(),
            hours: rounded((outage.end.unwrap_or(now).0 - outage.start.0).max(0) as f64 / 3600.0),
            gpu_hours: rounded(outage.gpu_hours(now)),
            failures: card.map_or(0, |card| failures.of(card, &outage.node).len()),
            jobs: outage.jobs.as_ref().map(|jobs| jobs.iter().map(|job| job.id.clone()).collect()),
        }
    }
}

/// By card, oldest first.
pub struct Failures<'a>(BTreeMap<CardKey, Vec<&'a Outage>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum CardKey {
    Known(Text),
    /// A card without a UUID or a serial is known only by its place.
    At(String, PciAddress),
}

impl CardKey {
    fn of(card: &Card, node: &NodeName) -> Self {
        card.identity().cloned().map_or_else(|| Self::At(node.key(), card.pci), Self::Known)
    }
}

impl<'a> Failures<'a> {
    pub fn new(outages: &'a [Outage]) -> Self {
        let mut cards = BTreeMap::<_, Vec<&Outage>>::new();
        for (card, outage) in outages.iter().filter_map(|outage| Some((outage.failed_card()?, outage))) {
            let known = cards.entry(CardKey::of(card, &outage.node)).or_default();
            // A fault follows a machine to its new name, and is still the one failure.
            if !known.iter().any(|old| old.start == outage.start && old.node != outage.node && outage.is_carried_over())
            {
                known.push(outage);
            }
        }
        Self(cards)
    }

    pub fn of(&self, card: &Card, node: &NodeName) -> &[&'a Outage] {
        self.0.get(&CardKey::of(card, node)).map_or(&[], Vec::as_slice)
    }

    /// The card that has failed last in this place.
    pub fn last_at(&self, node: &NodeName, pci: PciAddress) -> Option<&'a Card> {
        let there = self.0.values().flatten().filter(|outage| outage.gpu == Some(pci) && outage.node == *node);
        there.max_by_key(|outage| outage.id)?.card.as_ref()
    }

    /// What these outages have cost, and which of their cards keep failing.
    pub fn summary(&self, outages: &[&Outage], now: Time) -> Vec<String> {
        let lost = outages.iter().fold(0.0, |sum, outage| sum + outage.gpu_hours(now));
        let total = format!("{}, {lost:.2} GPU-hours lost", counted(outages.len(), "outage"));
        [vec![total], self.repeated(outages.iter().filter_map(|it| Some((it.card.as_ref()?, &it.node))))].concat()
    }

    /// A sentence for each of these cards that has failed more than once, the worst first.
    pub fn repeated<'c>(&self, cards: impl Iterator<Item = (&'c Card, &'c NodeName)>) -> Vec<String> {
        let records = cards.map(|(card, node)| self.of(card, node)).filter(|record| record.len() > 1);
        let records = records.unique_by(|record| record[0].id).sorted_by_key(|record| usize::MAX - record.len());
        let sentence = |record: &[&Outage]| {
            let (last, nodes) = (record.last()?, Hostlist::fold(record.iter().map(|outage| &outage.node).unique()));
            let name = last.card.as_ref()?.name();
            Some(format!("{name} keeps failing: {} times in {nodes}, last at {}", record.len(), last.start))
        };
        records.filter_map(sentence).collect()
    }
}

impl Outage {
    /// Its fault was there before this node's record had it.
    fn is_carried_over(&self) -> bool {
        self.evidence.first().is_some_and(|first| first.time > self.start)
    }
}
