//! The fleet as people and scripts are shown it. It asks only the store, never the scheduler.

use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use super::{config::Config, now, reconcile::Survey, store::Store};
use crate::{
    drift::siblings,
    hardware::{Finding, GpuState, NodeName, Report},
    scheduler::{DesiredNode, FenceKind, Intent},
};

/// One element of `hwmuster nodes --format json`.
#[derive(Debug, Serialize)]
pub struct Listing {
    pub node: NodeName,
    /// The accepted hardware in a few words; nodes with the same words form a group.
    pub hardware: String,
    pub cores: usize,
    pub gpus: usize,
    /// In the latest report.
    pub gpus_ok: usize,
    pub last_seen: String,
    pub stale: bool,
    pub accepted: bool,
    pub held: bool,
    pub retired: bool,
    /// The last pass over the scheduler knew all that the node has reported.
    pub reviewed: bool,
    /// The scheduler matched the accepted hardware at the last pass, and nothing was reported since.
    pub in_sync: bool,
    pub status: String,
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

/// Each node's listing and latest report, in the natural order of names.
pub fn list(store: &Store) -> Result<Vec<(Listing, Report)>> {
    let heads = store.heads()?.into_iter().sorted_by_cached_key(|head| head.watch.name.natural_order());
    let listed = heads.map(|head| {
        let (watch, ledger) = (head.watch, head.ledger);
        let node = store.node(&watch.name)?;
        let listing = Listing {
            hardware: [
                Some(node.accepted.summary()),
                node.accepted.cpu_model.as_ref().map(|model| format!("({model})")),
            ]
            .into_iter()
            .flatten()
            .join(" "),
            cores: node.accepted.cores.len(),
            gpus: node.accepted.gpus.len(),
            gpus_ok: node.latest.hardware.gpus.iter().filter(|gpu| gpu.state == GpuState::Ok).count(),
            last_seen: head.last_seen.to_string(),
            stale: head.stale,
            accepted: watch.admitted,
            held: watch.is_held(now()),
            retired: watch.retired,
            reviewed: ledger.revision == watch.revision,
            in_sync: ledger.in_sync && ledger.revision == watch.revision,
            status: if ledger.status.is_empty() { "reported".into() } else { ledger.status },
            fence: ledger.fence,
            faults: watch.faults.into_iter().map(|fault| fault.reason).collect(),
            differences: watch.differences,
            odd: Vec::new(),
            name_clash: watch.boots.twin.is_some(),
            findings: node.latest.findings.clone(),
            node: watch.name,
        };
        Ok((listing, node.latest))
    });
    let mut listed: Vec<_> = listed.collect::<Result<_>>()?;
    let in_service = listed.iter().filter(|(listing, _)| !listing.retired);
    let mut odd = siblings::odd_ones(in_service.map(|(listing, report)| (&listing.node, &report.hardware)));
    let odd = listed.iter().map(|(listing, _)| odd.remove(&listing.node).unwrap_or_default()).collect_vec();
    listed.iter_mut().zip(odd).for_each(|((listing, _), odd)| listing.odd = odd);
    Ok(listed)
}

/// The nodes that a scheduler should have, and the others with the reason.
pub fn definable(store: &Store, config: &Config) -> Result<(Vec<DesiredNode>, Vec<String>)> {
    let mut members = store.members()?;
    members.iter_mut().for_each(|member| member.watch.hold = None);
    let Survey { desired, kept, .. } = Survey::of_store(members, config, now());
    let left_out =
        desired.iter().zip(kept).filter_map(|(node, kept)| Some(format!("{} is left out: {}", node.name, kept?)));
    let left_out = left_out.collect();
    Ok((desired.into_iter().filter(|node| node.intent == Intent::Define).collect(), left_out))
}

/// The node's latest report, with the shares that count in place of the agent's preview.
pub fn with_dealt_shares(mut report: Report, store: &Store, config: &Config) -> Result<Report> {
    let node = store.node(&report.node)?;
    let policy = crate::policy::Policy::of(&node.watch.full_name, &config.policy);
    let DesiredNode { hardware, shares, .. } = DesiredNode::new(node.watch.name, Arc::clone(&node.accepted), policy);
    let present = report.hardware.cpus();
    for gpu in &mut report.hardware.gpus {
        let share =
            hardware.gpus.iter().position(|accepted| accepted.pci == gpu.pci).map(|index| &shares.of_gpu[index]);
        let cpus = hardware.cpus_of(share.map_or(&[], Vec::as_slice));
        gpu.assigned_cpus = cpus.iter().filter(|&cpu| present.intersects(&[cpu].into_iter().collect())).collect();
    }
    let news = shares.findings.into_iter().filter(|finding| !report.findings.contains(finding)).collect_vec();
    report.findings.extend(news);
    Ok(report)
}
