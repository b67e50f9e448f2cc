//! A GPU's card, and the badge that its cores and links carry too.

use itertools::Itertools;

use super::{
    layout::{Block, fit, legal},
    subject::Subject,
    words,
};
use crate::hardware::{Gpu, GpuState, Severity, size};

/// Fill and edge. Red is kept for faults.
const COLOURS: [(&str, &str); 8] = [
    ("#bcd7fb", "#2f6fc4"),
    ("#fbd9a5", "#b26a00"),
    ("#b5e6c8", "#24824d"),
    ("#dcc9f7", "#7549bd"),
    ("#f5eda0", "#857700"),
    ("#aee5ea", "#127c88"),
    ("#f7c9e6", "#b03f88"),
    ("#d8d3c2", "#6f6647"),
];
/// Left of the text: the badge.
const INDENT: usize = 42;
const LINE: usize = 16;
const MOST_LINES: usize = 14;

#[derive(Clone)]
pub struct Badge {
    /// Not a number, which would be taken for a minor or for NVML's index.
    pub letter: String,
    pub fill: &'static str,
    pub edge: &'static str,
    pub faulty: bool,
}

impl Badge {
    pub fn new(index: usize, gpu: &Gpu, subject: &Subject) -> Self {
        let letters = [(index / 26).checked_sub(1), Some(index % 26)].into_iter().flatten();
        let (fill, edge) = COLOURS[index % COLOURS.len()];
        let letter = letters.map(|digit| char::from(b'A' + (digit % 26) as u8)).collect();
        Self { letter, fill, edge, faulty: !faults(gpu, subject).is_empty() }
    }
}

/// In a few words each.
fn faults(gpu: &Gpu, subject: &Subject) -> Vec<String> {
    let state = match gpu.state {
        _ if subject.gone.contains(&gpu.pci) => return vec!["gone from the PCI bus".into()],
        GpuState::Ok => None,
        GpuState::Lost => Some("lost to the driver".to_owned()),
        GpuState::Unknown => Some("no answer from the driver".to_owned()),
    };
    let own = state.into_iter().chain(gpu.defects.iter().unique().map(ToString::to_string)).collect_vec();
    let found = || subject.report.faults().find(|it| it.gpu == Some(gpu.pci)).map(|it| it.code.to_string());
    let judged = || subject.faulty.iter().find(|(pci, _)| *pci == gpu.pci).map(|(_, words)| words.clone());
    if own.is_empty() { found().or_else(judged).into_iter().collect() } else { own }
}

pub struct Card {
    pub badge: Badge,
    pub gone: bool,
    pub model: String,
    pub lines: Vec<Line>,
    pub tip: String,
}

pub struct Line {
    pub y: usize,
    pub text: String,
    pub severity: Severity,
}

impl Card {
    pub fn new(gpu: &Gpu, badge: &Badge, subject: &Subject, width: usize) -> Self {
        let (hardware, gone) = (&subject.report.hardware, subject.gone.contains(&gpu.pci));
        // Another GPU may have its device file by now.
        let device = words::device(gpu).map(|device| if gone { format!("formerly {device}") } else { device });
        let facts = [
            words::listed([Some(gpu.pci.to_string()), gpu.memory_mib.map(size)]),
            device.unwrap_or_default(),
            words::cores(hardware, &gpu.assigned_cpus),
            words::listed([
                words::numa_of(hardware, &gpu.local_cpus),
                gpu.nearest_nic.as_ref().map(|name| format!("near {name}")),
            ]),
            words::xgmi(gpu).unwrap_or_default(),
        ];
        let kind = if gpu.mig.is_some() { "MIG" } else { "Partitions" };
        let profiles = gpu.parts().map(|part| part.profile).sorted().dedup_with_count();
        let parts = (profiles.map(|(count, profile)| format!("{kind}: {count} x {profile}")))
            .chain(gpu.mig.as_ref().is_some_and(Vec::is_empty).then(|| "MIG mode with no instances".into()));
        let findings = || subject.report.findings.iter().filter(|finding| finding.gpu == Some(gpu.pci));
        let warnings = findings().filter(|it| it.severity == Severity::Warning).map(|it| it.code.to_string());
        let lines = (faults(gpu, subject).into_iter().map(|fault| (Severity::Fault, format!("Fault: {fault}"))))
            .chain(facts.into_iter().chain(parts).filter(|fact| !fact.is_empty()).map(|fact| (Severity::Info, fact)))
            .chain(words::narrow_link(gpu).map(|link| (Severity::Warning, link)))
            .chain(warnings.unique().map(|code| (Severity::Warning, format!("Warning: {code}"))))
            .take(MOST_LINES)
            .collect_vec();
        let names = [Some(gpu.model.to_string()), gpu.uuid.as_ref().map(ToString::to_string)];
        let tip = names.into_iter().flatten().chain(lines.iter().map(|(_, text)| fit(text, 1200, 11))).join("\n");
        let room = width - INDENT - 4;
        let line = |(row, (severity, text)): (usize, (_, String))| Line {
            y: 38 + row * LINE,
            text: fit(&text, room, 11),
            severity,
        };
        Self {
            badge: badge.clone(),
            gone,
            model: fit(gpu.model.as_str(), room, 13),
            lines: lines.into_iter().enumerate().map(line).collect(),
            tip: legal(&tip),
        }
    }
}

impl Block for Card {
    fn height(&self) -> usize {
        32 + self.lines.len() * LINE
    }
}
