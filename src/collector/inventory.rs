//! The fleet as people and scripts are shown it. It asks only the store, never the scheduler.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use super::{
    config::Config,
    gpus, now,
    reconcile::{Case, Fencing, PlanLine, Standing, Status, Survey, Tenure, repair},
    store::{Head, Record, Store},
};
use crate::{
    advice,
    drift::{Fault, Node, Time, Watch, siblings},
    hardware::{Finding, GpuState, Hardware, ModelKey, NodeName, Report},
    policy::{Policy, Rule},
    scheduler::{Change, Dealer, DesiredNode, FenceKind, Intent},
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
    #[serde(skip)]
    pub held_until: Option<Time>,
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
    /// `status` without what a plan gives as lines of their own.
    #[serde(skip)]
    pub headline: String,
    /// [`PlanLine::of_reports`]
    #[serde(skip)]
    pub reported: Vec<PlanLine>,
    pub standing: Standing,
    /// What a write would have done at the last pass. Nodes with the same list often share it.
    #[serde(skip)]
    pub changes: Arc<[Change]>,
    pub fence: Option<FenceKind>,
    /// Its fence may still have to be put up, changed or lifted.
    #[serde(skip)]
    pub awaits_fence: bool,
    pub faults: Vec<String>,
    /// Of the faults that are more than provisional. `None` for a code that the node has made up.
    #[serde(skip)]
    pub fault_codes: Vec<Option<String>>,
    /// What waits for `accept`.
    pub differences: Vec<String>,
    /// How it differs from its siblings.
    pub odd: Vec<String>,
    /// A second machine reports under this name.
    pub name_clash: bool,
    pub findings: Vec<Finding>,
    /// About the cores that its GPUs are dealt. Only [`list_under`] tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_warnings: Option<Arc<[Finding]>>,
}

/// How the accepted GPUs are.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct GpuStates {
    pub ok: usize,
    /// They answer, but have a defect or a fault that has not ended, or no MIG instance to offer.
    pub unhealthy: usize,
    /// Lost to the driver, or gone from the bus.
    pub lost: usize,
    /// Nothing is known against them, but their node is stale or its driver is in trouble.
    pub unknown: usize,
}

impl GpuStates {
    fn of(accepted: &Hardware, latest: &Hardware, head: &Head) -> Self {
        let mut states = Self::default();
        for gpu in &accepted.gpus {
            *match gpus::State::of(latest.gpu(gpu.pci), head) {
                gpus::State::Ok => &mut states.ok,
                gpus::State::Unhealthy => &mut states.unhealthy,
                gpus::State::Lost => &mut states.lost,
                _ => &mut states.unknown,
            } += 1;
        }
        states
    }
}

/// In the natural order of names, and a line for each node whose record is damaged.
pub fn list(store: &Store, now: Time) -> Result<(Vec<Listing>, Vec<String>)> {
    listings(store, now, None)
}

/// As [`list`], with the warnings of the site's policy.
pub fn list_under(config: &Config, store: &Store, now: Time) -> Result<(Vec<Listing>, Vec<String>)> {
    listings(store, now, Some(&config.policy))
}

fn listings(store: &Store, now: Time, rules: Option<&[Rule]>) -> Result<(Vec<Listing>, Vec<String>)> {
    let (records, damage) = store.records()?;
    let in_service = records.iter().filter(|record| !record.head.watch.is_retired());
    let mut odd = siblings::odd_ones(in_service.map(|record| (&record.head.watch.name, &record.latest)));
    let odd = records.iter().map(|record| odd.remove(&record.head.watch.name).unwrap_or_default()).collect_vec();
    // It holds on to each model, so that no key can come to mean another.
    let mut words = HashMap::new();
    // Like nodes get the very same shares, which the dealer holds on to.
    let (mut dealer, mut warnings) = (Dealer::default(), HashMap::<_, Arc<[Finding]>>::new());
    let listing = |(Record { head, accepted, latest }, odd): (Record, _)| {
        let gpu_states = GpuStates::of(&accepted.model, &latest.model, &head);
        let Head { watch, ledger, fencing, last_seen, stale, findings, .. } = head;
        let policy_warnings = rules.map(|rules| {
            let shares = dealer.node(watch.name.clone(), &accepted, Policy::of(&watch.full_name, rules)).shares;
            warnings.entry(Arc::as_ptr(&shares)).or_insert_with(|| shares.findings[..].into()).clone()
        });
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
            gpu_states,
            last_seen: last_seen.to_string(),
            stale: stale && ledger.tenure != Tenure::Dropped,
            accepted: watch.admitted,
            held: watch.is_held(now),
            held_until: watch.hold.and_then(|hold| hold.until),
            retired: watch.is_retired(),
            reviewed,
            in_sync: reviewed && Status::is_in_sync(&watch, &ledger, &fencing),
            own_status: advice::with_config(&advice::for_hosts(&text, watch.name.as_str())),
            status: text,
            reported: PlanLine::of_reports(&watch, &status),
            headline: status.headline,
            standing: status.standing,
            changes: ledger.changes,
            fence,
            awaits_fence: !reviewed || Status::awaits_fence(&fencing),
            fault_codes: fault_codes(&watch, &fencing),
            faults: watch.faults.into_iter().map(|fault| fault.reason).collect(),
            differences: watch.differences,
            odd,
            name_clash: watch.boots.twin.is_some(),
            findings,
            policy_warnings,
            node: watch.name,
        }
    };
    Ok((records.into_iter().zip(odd).map(listing).collect(), damage))
}

fn fault_codes(watch: &Watch, fencing: &Fencing) -> Vec<Option<String>> {
    let proven = watch.faults.iter().filter(|fault| !fault.is_provisional());
    let of_check = fencing.failed_repair().map(|_| Some(repair::FAILED));
    proven.map(Fault::known_code).chain(of_check).unique().map(|code| code.map(String::from)).collect()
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
    let policy = Policy::of(&node.watch.full_name, &config.policy);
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
