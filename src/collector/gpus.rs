//! Each GPU of the fleet, with what a vendor asks for and how it is. Pure.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::{
    outages::{Card, Failures, Outage},
    store::{Head, Record},
};
use crate::{
    drift::siblings,
    hardware::{Gpu, GpuState, Hardware, Hostlist, NodeName, PciAddress, Severity, Text},
    health::Cause,
};

/// One element of `hwmuster gpus --format json`.
#[derive(Debug, Serialize)]
pub struct Row {
    pub node: NodeName,
    #[serde(flatten)]
    pub card: Card,
    pub state: State,
    /// The codes of its faults and warnings.
    pub findings: Vec<Text>,
    /// Of this card, in any node.
    pub failures: usize,
    pub failed_in: Vec<NodeName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Ok,
    Unhealthy,
    Lost,
    Unknown,
    /// It is in the node, and no part of the accepted hardware.
    NotAccepted,
    Retired,
}

impl State {
    /// Of an accepted GPU, which the latest report has like this.
    pub fn of(latest: Option<&Gpu>, head: &Head) -> Self {
        let Some(gpu) = latest else { return Self::Lost };
        let faults = &head.watch.faults;
        let is_unsound = !gpu.is_healthy()
            || gpu.mig.as_ref().is_some_and(Vec::is_empty)
            || faults.iter().any(|fault| fault.gpu == Some(gpu.pci))
            || head.findings.iter().any(|it| it.severity == Severity::Fault && it.gpu == Some(gpu.pci));
        let is_blind = head.stale || faults.iter().any(|it| it.gpu.is_none() && it.cause() == Cause::Driver);
        match gpu.state {
            GpuState::Lost => Self::Lost,
            GpuState::Ok if is_unsound => Self::Unhealthy,
            GpuState::Ok if !is_blind => Self::Ok,
            GpuState::Ok | GpuState::Unknown => Self::Unknown,
        }
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Row {
    pub const COLUMNS: &[&str] = &[
        "node",
        "pci",
        "model",
        "uuid",
        "serial",
        "part_number",
        "slot",
        "module",
        "vbios",
        "driver",
        "state",
        "findings",
        "failures",
        "failed_in",
    ];
}

/// The GPUs of some nodes of the fleet.
pub struct List<'a> {
    records: &'a [Record],
    /// `None` for all.
    hosts: Option<&'a Hostlist>,
    pub failures: Failures<'a>,
}

type Version = fn(&Gpu) -> Option<&Text>;

impl<'a> List<'a> {
    pub fn new(records: &'a [Record], faults: &'a [Outage], hosts: Option<&'a Hostlist>) -> Self {
        Self { records, hosts, failures: Failures::new(faults) }
    }

    fn has(&self, record: &Record) -> bool {
        self.hosts.is_none_or(|hosts| hosts.contains(&record.head.watch.full_name))
    }

    pub fn count(&self) -> usize {
        self.records.iter().filter(|record| self.has(record)).flat_map(addresses).count()
    }

    /// A node's rows are made only when they are reached, since a fleet has very many.
    pub fn rows_from(&self, mut first: usize) -> impl Iterator<Item = Row> {
        self.records.iter().filter(|record| self.has(record)).flat_map(move |record| {
            let passed = addresses(record).take(first).count();
            first -= passed;
            (first == 0).then(|| of_node(record, &self.failures)).into_iter().flatten().skip(passed)
        })
    }

    /// A sentence for each model whose drivers or firmware differ among like nodes, if that concerns one of the list.
    pub fn version_differences(&self) -> Vec<String> {
        let versions: [(&str, Version); 2] =
            [("driver", |gpu| gpu.driver_version.as_ref()), ("VBIOS", |gpu| gpu.vbios.as_ref())];
        let mut found = BTreeMap::<_, BTreeMap<&Text, Vec<&Record>>>::new();
        for record in self.records.iter().filter(|record| !record.head.watch.is_retired()) {
            let hardware: &Hardware = &record.latest.model;
            let family = siblings::family(&record.accepted.model);
            let all = hardware.gpus.iter().cartesian_product(versions);
            for (model, what, version) in
                all.filter_map(|(gpu, (what, of))| Some((&gpu.model, what, of(gpu)?))).unique()
            {
                found.entry((model, family.clone(), what)).or_default().entry(version).or_default().push(record);
            }
        }
        found.retain(|_, versions| versions.len() > 1 && versions.values().flatten().any(|record| self.has(record)));
        let sentence = |((model, _, what), versions): (_, BTreeMap<_, Vec<&Record>>)| {
            let most_common_first = versions.into_iter().sorted_by_key(|(_, nodes)| usize::MAX - nodes.len());
            let mut uses = most_common_first.map(|(version, nodes)| {
                format!("{version} on {}", Hostlist::fold(nodes.iter().map(|record| &record.head.watch.name)))
            });
            format!("The {what} differs among like nodes with {model}: {}", uses.join("; "))
        };
        found.into_iter().map(sentence).collect()
    }
}

/// Of the GPUs that are accepted or present, in order.
fn addresses(record: &Record) -> impl Iterator<Item = PciAddress> + use<> {
    record.accepted.model.gpus.iter().chain(&record.latest.model.gpus).map(|gpu| gpu.pci).sorted().dedup()
}

/// One that has failed is shown as it was accepted, since it may say nothing now.
fn of_node(record: &Record, failures: &Failures) -> Vec<Row> {
    let (head, accepted, latest) = (&record.head, record.accepted.hardware(), record.latest.hardware());
    let node = &head.watch.name;
    let row = |pci| {
        let (old, new) = (accepted.gpu(pci), latest.gpu(pci));
        let card = match new.filter(|gpu| gpu.state == GpuState::Ok).or(old) {
            Some(gpu) => Card::of(gpu, &latest),
            // It is dead, and `accept` has left it out.
            None => failures.last_at(node, pci).cloned().or(new.map(|gpu| Card::of(gpu, &latest)))?,
        };
        let faults = head.watch.faults.iter().filter(|fault| fault.gpu == Some(pci));
        let found = head.findings.iter().filter(|it| it.gpu == Some(pci) && it.severity > Severity::Info);
        let state = match old {
            _ if head.watch.is_retired() => State::Retired,
            None => State::NotAccepted,
            Some(_) => State::of(new, head),
        };
        let findings =
            faults.map(|fault| fault.code().into()).chain(found.map(|it| it.code.clone())).unique().collect();
        let record = failures.of(&card, node);
        let failed_in = record.iter().map(|outage| outage.node.clone()).unique().collect();
        Some(Row { node: node.clone(), card, state, findings, failures: record.len(), failed_in })
    };
    addresses(record).filter_map(row).collect()
}
