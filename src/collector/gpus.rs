//! Each GPU of the fleet, with what a vendor asks for and how it is. Pure.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::{
    outages::{Card, Failures},
    store::Record,
};
use crate::{
    drift::siblings,
    hardware::{Gpu, GpuState, Hardware, Hostlist, NodeName, Severity, Text},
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

/// In PCI order. One that has failed is shown as it was accepted, since it may say nothing now.
pub fn of_node(Record { head, accepted, latest }: &Record, failures: &Failures) -> Vec<Row> {
    let (accepted, latest, node) = (accepted.hardware(), latest.hardware(), &head.watch.name);
    let places = accepted.gpus.iter().chain(&latest.gpus).map(|gpu| gpu.pci).sorted().dedup();
    let row = |pci| {
        let (old, new) = (accepted.gpu(pci), latest.gpu(pci));
        let card = Card::of(new.filter(|gpu| gpu.state == GpuState::Ok).or(old).or(new)?, &latest);
        let faults = head.watch.faults.iter().filter(|fault| fault.gpu == Some(pci));
        let found = head.findings.iter().filter(|it| it.gpu == Some(pci) && it.severity > Severity::Info);
        let is_faulty = faults.clone().next().is_some() || found.clone().any(|it| it.severity == Severity::Fault);
        let state = match new.map(|gpu| gpu.state) {
            _ if head.watch.is_retired() => State::Retired,
            _ if old.is_none() => State::NotAccepted,
            None | Some(GpuState::Lost) => State::Lost,
            Some(GpuState::Ok) if is_faulty => State::Unhealthy,
            Some(GpuState::Ok) if !head.stale => State::Ok,
            Some(GpuState::Ok | GpuState::Unknown) => State::Unknown,
        };
        let findings =
            faults.map(|fault| fault.code().into()).chain(found.map(|it| it.code.clone())).unique().collect();
        let record = failures.of(&card, node);
        let failed_in = record.iter().map(|outage| outage.node.clone()).unique().collect();
        Some(Row { node: node.clone(), card, state, findings, failures: record.len(), failed_in })
    };
    places.filter_map(row).collect()
}

type Version = fn(&Gpu) -> Option<&Text>;

/// A sentence for each model whose drivers or firmware differ among like nodes, if that concerns a `wanted` node.
pub fn version_differences(records: &[Record], wanted: impl Fn(&Record) -> bool) -> Vec<String> {
    let versions: [(&str, Version); 2] =
        [("driver", |gpu| gpu.driver_version.as_ref()), ("VBIOS", |gpu| gpu.vbios.as_ref())];
    let mut found = BTreeMap::<_, BTreeMap<&Text, Vec<&Record>>>::new();
    for record in records.iter().filter(|record| !record.head.watch.is_retired()) {
        let hardware: &Hardware = &record.latest.model;
        let family = siblings::family(&record.accepted.model);
        let all = hardware.gpus.iter().cartesian_product(versions);
        for (model, what, version) in all.filter_map(|(gpu, (what, of))| Some((&gpu.model, what, of(gpu)?))).unique() {
            found.entry((model, family.clone(), what)).or_default().entry(version).or_default().push(record);
        }
    }
    found.retain(|_, versions| versions.len() > 1 && versions.values().flatten().any(|record| wanted(record)));
    let sentence = |((model, _, what), versions): (_, BTreeMap<_, Vec<&Record>>)| {
        let most_common_first = versions.into_iter().sorted_by_key(|(_, nodes)| usize::MAX - nodes.len());
        let mut uses = most_common_first.map(|(version, nodes)| {
            format!("{version} on {}", Hostlist::fold(nodes.iter().map(|record| &record.head.watch.name)))
        });
        format!("The {what} differs among like nodes with {model}: {}", uses.join("; "))
    };
    found.into_iter().map(sentence).collect()
}
