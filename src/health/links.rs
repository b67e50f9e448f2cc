//! Judges links and ports against the node's own past and against their like, never against an ideal.

use itertools::Itertools;

use super::Check;
use crate::hardware::{Finding, Gpu, GpuState, Hardware, PciAddress, Port, PortState, Report, counted};

/// Those that `accept` ends without giving up a GPU.
pub const CODES: [&str; 6] = [
    Check::NVLINK_DOWN,
    Check::NVLINKS_UNTRAINED,
    Check::XGMI_DOWN,
    Check::PCIE_NARROW,
    Check::PORT_DOWN,
    Check::PORT_SLOW,
];

/// What the links are held against.
#[derive(Clone, Copy, Debug)]
pub enum Baseline<'a> {
    /// Nothing is known of the past.
    Like,
    PastAndLike(&'a Hardware),
    /// A person has said that the links were right as they were then.
    Accepted(&'a Hardware),
}

pub fn is_about_links(finding: &Finding) -> bool {
    CODES.contains(&finding.code.as_str())
}

/// Replaces the report's findings about links.
pub fn judge(report: &mut Report, baseline: Baseline) {
    report.findings.retain(|finding| !is_about_links(finding));
    let now = &report.hardware;
    let (past, by_like) = match baseline {
        Baseline::Like => (now, true),
        Baseline::PastAndLike(past) => (past, true),
        Baseline::Accepted(past) => (past, false),
    };
    let ignores_a_gpu = ["gpu-ignored", "ignored-gpu-absent"].iter().any(|code| has(&report.findings, code));
    let comparison = Comparison { past, now, by_like, ignores_a_gpu };
    let mut findings = if has(&report.findings, Check::FABRIC_REGISTERING) { Vec::new() } else { comparison.nvlinks() };
    for gpu in now.gpus.iter().filter(|gpu| gpu.state == GpuState::Ok) {
        findings.extend(comparison.xgmi(gpu).into_iter().chain(comparison.pcie(gpu)));
    }
    if let Some((before, ports)) = past.ports.as_ref().zip(now.ports.as_ref()) {
        findings.extend(before.iter().filter_map(|old| port(old, ports.iter().find(|new| new.is(old)))));
    }
    report.findings.extend(findings);
}

fn has(findings: &[Finding], code: &str) -> bool {
    findings.iter().any(|finding| finding.code.as_str() == code)
}

/// Whether a judged report shows that the NVLinks have all come up, or that none has. Any other leaves it open.
pub fn are_trained(report: &Report) -> Option<bool> {
    let mut up = report.hardware.gpus.iter().filter_map(|gpu| gpu.nvlinks_up).peekable();
    let is_whole = up.peek().is_some() && up.all(|up| up > 0) && !has(&report.findings, Check::NVLINK_DOWN);
    if has(&report.findings, Check::NVLINKS_UNTRAINED) { Some(false) } else { is_whole.then_some(true) }
}

/// The driver trains links between GPUs before it answers, and the Fabric Manager those to switches afterwards.
pub fn are_direct(hardware: [&Hardware; 2]) -> bool {
    hardware.iter().flat_map(|it| &it.gpus).flat_map(|gpu| &gpu.nvlinks).any(|link| !link.via_switch)
}

/// Whether a report lacks the reading behind a finding, so that the finding's absence proves nothing. `sent` is unrated.
pub fn is_unmeasured(now: &Hardware, sent: &[Finding], code: &str, gpu: Option<PciAddress>) -> bool {
    let gpu = gpu.and_then(|pci| now.gpu(pci));
    match code {
        Check::NVLINK_DOWN | Check::NVLINKS_UNTRAINED if has(sent, Check::FABRIC_REGISTERING) => true,
        Check::NVLINK_DOWN => gpu.is_none_or(|gpu| gpu.nvlinks_up.is_none()),
        Check::NVLINKS_UNTRAINED => now.gpus.iter().all(|gpu| gpu.nvlinks_up.is_none()),
        Check::XGMI_DOWN => gpu.is_none_or(|gpu| gpu.xgmi_peers.is_none()),
        Check::PORT_DOWN => {
            now.ports.as_ref().is_none_or(|ports| ports.iter().any(|it| it.state == PortState::Unknown))
        }
        _ => false,
    }
}

/// Raises `past` to the best that its links and ports have been. Nothing that a scheduler is told changes.
pub fn learn(past: &mut Hardware, now: &Hardware) {
    let known = past.gpus.iter().map(|gpu| gpu.pci).collect_vec();
    for old in &mut past.gpus {
        let Some(new) = now.gpu(old.pci).filter(|new| is_alike(old, new)) else { continue };
        old.nvlinks_up = old.nvlinks_up.max(nvlinks_among(new, |peer| known.contains(&peer)));
        if let Some(peers) = &new.xgmi_peers {
            let all = old.xgmi_peers.iter().flatten().chain(peers);
            old.xgmi_peers = Some(all.copied().sorted().dedup().collect());
        }
        if let Some((old, new)) = old.pcie.as_mut().zip(new.pcie.as_ref()) {
            old.width = old.width.max(new.width);
        }
    }
    for new in now.ports.iter().flatten().filter(|port| port.state == PortState::Active) {
        let ports = past.ports.get_or_insert_default();
        if let Some(old) = ports.iter_mut().find(|old| old.is(new)) {
            *old = Port { rate_gbps: old.rate_gbps.max(new.rate_gbps), guid: old.guid, ..new.clone() };
        } else if ports.len() < Port::LIMIT {
            ports.push(new.clone());
        }
    }
}

/// The NVLinks that are up, without those that lead straight to a GPU which does not count.
pub fn nvlinks_among(gpu: &Gpu, counts: impl Fn(PciAddress) -> bool) -> Option<u32> {
    let others = gpu.nvlinks.iter().filter(|link| !link.via_switch && !counts(link.peer));
    Some(others.fold(gpu.nvlinks_up?, |up, link| up.saturating_sub(link.links)))
}

fn is_alike(a: &Gpu, b: &Gpu) -> bool {
    a.pci_id.as_ref().zip(b.pci_id.as_ref()).map_or(a.model == b.model, |(a, b)| a == b)
}

struct Comparison<'a> {
    past: &'a Hardware,
    now: &'a Hardware,
    by_like: bool,
    ignores_a_gpu: bool,
}

impl Comparison<'_> {
    fn before(&self, gpu: &Gpu) -> Option<&Gpu> {
        self.past.gpu(gpu.pci).filter(|old| is_alike(old, gpu))
    }

    /// A GPU that is lost or in MIG mode takes its peers' links down, which is no fault of theirs.
    fn is_peer(&self, pci: PciAddress) -> bool {
        self.past.gpu(pci).is_some() && self.now.gpu(pci).is_some_and(|it| it.state == GpuState::Ok && it.mig.is_none())
    }

    /// The NVLinks that a GPU had, without those to GPUs that are no peers now.
    fn nvlinks_before(&self, gpu: &Gpu) -> Option<u32> {
        let old = self.before(gpu)?;
        let had = nvlinks_among(old, |pci| self.is_peer(pci))?;
        let is_switched = old.nvlinks.iter().chain(&gpu.nvlinks).any(|link| link.via_switch);
        if is_switched || self.past.gpus.iter().all(|other| self.is_peer(other.pci)) {
            return Some(had);
        }
        // Of links that came up after it was accepted, only the number is known, and not where they lead.
        let known = old.nvlinks.iter().filter(|link| self.is_peer(link.peer));
        Some(had.min(known.fold(0, |sum, link| link.links.saturating_add(sum))))
    }

    fn nvlinks(&self) -> Vec<Finding> {
        let shortfall = |gpu: &Gpu| {
            let (up, among) = gpu.nvlinks_up.zip(nvlinks_among(gpu, |pci| self.is_peer(pci)))?;
            let before = self.nvlinks_before(gpu).unwrap_or(0);
            let (due, against) = match self.nvlinks_of_like(gpu) {
                _ if before > among => (up + (before - among), "it had"),
                Some(like) if like > up => (like, "the node's other GPUs have"),
                _ => return None,
            };
            let message = format!(
                "{} has {} up, and {against} {due}. Reset the node's GPUs or reboot, and have the board repaired if \
                 that does not help.",
                gpu.name(),
                counted(up as usize, "NVLink")
            );
            Some(Check::finding(Check::NVLINK_DOWN, message).about(gpu.pci))
        };
        let findings = self.now.gpus.iter().filter_map(shortfall).collect_vec();
        if findings.is_empty() || self.now.gpus.iter().any(|gpu| gpu.nvlinks_up > Some(0)) {
            return findings;
        }
        // Before Hopper, it is the Fabric Manager that trains the links, and no state tells that it is at work.
        let next = if are_direct([self.past, self.now]) {
            "Reboot, and have the bridges or the board checked if that does not help"
        } else {
            "Just after boot that is normal. If it lasts, see whether nvidia-fabricmanager runs, or reboot"
        };
        let message = format!("No GPU has an NVLink up, and they had. {next}.");
        vec![Check::finding(Check::NVLINKS_UNTRAINED, message)]
    }

    /// Switches serve all GPUs alike, so two set the measure. Bridges and direct links need not, so there it takes most
    /// of the GPUs, and one without any link may never have had a bridge.
    fn nvlinks_of_like(&self, gpu: &Gpu) -> Option<u32> {
        let like = self.now.gpus.iter().filter(|other| self.by_like && is_alike(gpu, other)).collect_vec();
        let best = like.iter().max_by_key(|other| other.nvlinks_up)?;
        let as_good = like.iter().filter(|other| other.nvlinks_up == best.nvlinks_up).count();
        let most = as_good * 2 > like.len();
        let is_whole =
            !self.ignores_a_gpu && self.past.gpus.iter().chain(&self.now.gpus).all(|other| self.is_peer(other.pci));
        let is_switched = as_good > 1 && best.nvlinks.iter().any(|link| link.via_switch);
        best.nvlinks_up.filter(|_| is_switched || (most && is_whole && gpu.nvlinks_up > Some(0)))
    }

    fn xgmi(&self, gpu: &Gpu) -> Option<Finding> {
        let (before, peers) = self.before(gpu)?.xgmi_peers.as_ref().zip(gpu.xgmi_peers.as_ref())?;
        let lost = before.iter().filter(|peer| !peers.contains(peer) && self.is_peer(**peer)).join(", ");
        let message = format!(
            "{} no longer reaches {lost} over XGMI. Reboot the node, and have the board repaired if that does not help.",
            gpu.name()
        );
        (!lost.is_empty()).then(|| Check::finding(Check::XGMI_DOWN, message).about(gpu.pci))
    }

    fn pcie(&self, gpu: &Gpu) -> Option<Finding> {
        let width_of = |gpu: &Gpu| gpu.pcie.as_ref()?.width;
        let width = width_of(gpu)?;
        // Boards wire fewer lanes than their ports have, and then do so for each GPU.
        let like = self.now.gpus.iter().filter(|other| is_alike(gpu, other)).filter_map(width_of).collect_vec();
        let is_by_design = !self.by_like || (like.len() > 1 && like.iter().all_equal());
        let possible = gpu.pcie.as_ref()?.max_width.filter(|_| !is_by_design);
        let due = self.before(gpu).and_then(width_of).max(possible).filter(|&due| due > width)?;
        let message = format!(
            "{} has a PCIe link of x{width} instead of x{due}, so transfers are slower. Reseat it and its riser.",
            gpu.name()
        );
        Some(Check::finding(Check::PCIE_NARROW, message).about(gpu.pci))
    }
}

fn port(old: &Port, new: Option<&Port>) -> Option<Finding> {
    let (code, problem) = match new.map(|new| (new.state, new.rate_gbps.zip(old.rate_gbps))) {
        _ if old.state != PortState::Active => return None,
        Some((PortState::Active, rates)) => {
            let (rate, before) = rates.filter(|(rate, before)| rate < before)?;
            (Check::PORT_SLOW, format!("runs at {rate} Gb/s, and ran at {before}. Reseat or replace its cable."))
        }
        Some((PortState::Initializing, _)) => {
            (Check::PORT_DOWN, "was active, and now waits for the subnet manager. See whether one runs.".into())
        }
        Some((PortState::Unknown, _)) => return None,
        Some((PortState::Down, _)) => {
            (Check::PORT_DOWN, "was active and is down. Check its switch, then reseat or replace its cable.".into())
        }
        None => (Check::PORT_DOWN, "was active and is gone. Check its card and the card's driver.".into()),
    };
    let (name, address) = (old.name(), old.pci.map(|pci| format!(" ({pci})")).unwrap_or_default());
    let finding = Check::finding(code, format!("InfiniBand port {name}{address} {problem}"));
    Some(Finding { port: Some(name.into()), ..finding })
}
