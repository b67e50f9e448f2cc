//! The fleet as people and scripts are shown it. It asks only the store, never the scheduler.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use super::{
    config::Config,
    now,
    reconcile::{Case, Standing, Status, Survey, Tenure},
    store::{Head, Record, Store},
};
use crate::{
    advice,
    drift::{Node, Time, siblings},
    hardware::{Finding, GpuState, Hardware, ModelKey, NodeName, Report, Severity},
    scheduler::{Change, DesiredNode, FenceKind, Intent},
};

/// One element of `hwmuster nodes --format json`.
#[derive(Debug, Serialize)]
pub struct Listing {
    pub node: NodeName,
    /// The accepted hardware in a few words; nodes with the same words form a group.
    pub hardware: Arc<str>,
    pub cores: usize,
    pub gpus: usize,
    /// In the latest report.
    pub gpus_ok: usize,
    pub gpu_states: GpuStates,
    pub last_seen: String,
    pub stale: bool,
    pub accepted: bool,
    pub held: bool,
    pub retired: bool,
    /// The last pass over the scheduler knew all that the node has reported.
    pub reviewed: bool,
    /// The scheduler matched the accepted hardware at the last pass, and nothing was reported since.
    pub in_sync: bool,
    /// The same for like nodes; see [`advice`].
    #[serde(skip)]
    pub status: String,
    #[serde(rename = "status")]
    pub own_status: String,
    pub standing: Standing,
    /// What a write would have done at the last pass. Nodes with the same list often share it.
    #[serde(skip)]
    pub changes: Arc<[Change]>,
    pub fence: Option<FenceKind>,
    pub faults: Vec<String>,
    /// What waits for `accept`.
    pub differences: Vec<String>,
    /// How it differs from its siblings.
    pub odd: Vec<String>,
    /// A second machine reports under this name.
    pub name_clash: bool,
    pub findings: Vec<Finding>,
}

/// How the latest report has the accepted GPUs.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct GpuStates {
    pub ok: usize,
    /// They answer, but have a defect or another fault.
    pub unhealthy: usize,
    /// Lost to the driver, or gone from the bus.
    pub lost: usize,
    pub unknown: usize,
}

impl GpuStates {
    fn of(accepted: &Hardware, latest: &Hardware, findings: &[Finding]) -> Self {
        let mut states = Self::default();
        let has_fault = |pci| findings.iter().any(|it| it.severity == Severity::Fault && it.gpu == Some(pci));
        for gpu in accepted.gpus.iter().map(|gpu| latest.gpu(gpu.pci)) {
            *match gpu.map(|gpu| (gpu.state, gpu.is_healthy() && !has_fault(gpu.pci))) {
                Some((_, true)) => &mut states.ok,
                Some((GpuState::Ok, _)) => &mut states.unhealthy,
                Some((GpuState::Unknown, _)) => &mut states.unknown,
                Some((GpuState::Lost, _)) | None => &mut states.lost,
            } += 1;
        }
        states
    }
}

/// In the natural order of names, and a line for each node whose record is damaged.
pub fn list(store: &Store, now: Time) -> Result<(Vec<Listing>, Vec<String>)> {
    let (records, damage) = store.records()?;
    let in_service = records.iter().filter(|record| !record.head.watch.is_retired());
    let mut odd = siblings::odd_ones(in_service.map(|record| (&record.head.watch.name, &record.latest)));
    let odd = records.iter().map(|record| odd.remove(&record.head.watch.name).unwrap_or_default()).collect_vec();
    // It holds on to each model, so that no key can come to mean another.
    let mut words = HashMap::new();
    let listing = |(record, odd): (Record, _)| {
        let Record { head: Head { watch, ledger, fencing, last_seen, stale, findings, .. }, accepted, latest } = record;
        let status = Status::of(&watch, &ledger, &fencing, now);
        let (text, fence) = (status.to_string(), fencing.fence(&ledger));
        let needs_fencing =
            fencing.revision > 0 || ledger.request.is_some() || (watch.is_suspect() && !watch.is_retired());
        let reviewed = ledger.revision == watch.revision && (fencing.revision == watch.revision || !needs_fencing);
        let (model, latest) = (&accepted.model, &latest.model);
        let (hardware, _) = words.entry(ModelKey::of(model)).or_insert_with(|| (in_words(model), model.clone()));
        Listing {
            hardware: hardware.clone(),
            cores: model.cores.len(),
            gpus: model.gpus.len(),
            gpus_ok: latest.gpus.iter().filter(|gpu| gpu.state == GpuState::Ok).count(),
            gpu_states: GpuStates::of(model, latest, &findings),
            last_seen: last_seen.to_string(),
            stale: stale && ledger.tenure != Tenure::Dropped,
            accepted: watch.admitted,
            held: watch.is_held(now),
            retired: watch.is_retired(),
            reviewed,
            in_sync: reviewed && Status::is_in_sync(&watch, &ledger, &fencing),
            own_status: advice::with_config(&advice::for_hosts(&text, watch.name.as_str())),
            status: text,
            standing: status.standing,
            changes: ledger.changes,
            fence,
            faults: watch.faults.into_iter().map(|fault| fault.reason).collect(),
            differences: watch.differences,
            odd,
            name_clash: watch.boots.twin.is_some(),
            findings,
            node: watch.name,
        }
    };
    Ok((records.into_iter().zip(odd).map(listing).collect(), damage))
}

fn in_words(hardware: &Hardware) -> Arc<str> {
    let model = hardware.cpu_model.iter().map(|model| format!(" ({model})")).join("");
    format!("{}{model}", hardware.summary()).into()
}

/// The nodes that a scheduler should have, and the others with the reason.
pub fn definable(store: &Store, config: &Config) -> Result<(Vec<DesiredNode>, Vec<String>)> {
    let (mut nodes, mut left_out) = store.nodes()?;
    nodes.iter_mut().for_each(|node| node.watch.hold = None);
    let mut defined = Vec::new();
    for Case { desired, kept, .. } in Survey::new(nodes, None, config, now()).cases {
        let why = kept
            .map(|progress| advice::for_hosts(&Status::of_progress(&progress, &[]).to_string(), desired.name.as_str()));
        left_out.extend(why.map(|why| format!("{} is left out: {why}", desired.name)));
        defined.extend((desired.intent == Intent::Define).then_some(desired));
    }
    Ok((defined, left_out))
}

/// The node's latest report, with the shares that count in place of the agent's preview.
pub fn with_dealt_shares(node: Node, config: &Config) -> Report {
    let mut report = node.latest;
    let policy = crate::policy::Policy::of(&node.watch.full_name, &config.policy);
    let DesiredNode { hardware, shares, .. } =
        DesiredNode::new(node.watch.name, Arc::unwrap_or_clone(node.accepted), policy);
    let present = report.hardware.cpus();
    for gpu in &mut report.hardware.gpus {
        let share =
            hardware.gpus.iter().position(|accepted| accepted.pci == gpu.pci).map(|index| &shares.of_gpu[index]);
        let cpus = hardware.cpus_of(share.map_or(&[], Vec::as_slice));
        gpu.assigned_cpus = cpus.iter().filter(|&cpu| present.intersects(&[cpu].into_iter().collect())).collect();
    }
    let news = shares.findings.iter().filter(|finding| !report.findings.contains(finding)).cloned().collect_vec();
    report.findings.extend(news);
    report
}
