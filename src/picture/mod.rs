//! Draws a node's topology as SVG. No I/O.
//!
//! It uses attributes only, and no style sheet, so it looks the same in a file and in a page with a strict policy. Its
//! classes let a page give it other colours.

mod gpu;
mod layout;
mod links;
mod socket;
mod subject;
#[cfg(test)]
mod tests;
pub mod words;

use std::collections::BTreeMap;

use anyhow::Result;
use askama::Template;
use itertools::Itertools;

use crate::hardware::{CoreKind, Severity, counted, size};
use gpu::Badge;
use layout::{Block, Flow, GAP, Placed, fit, legal};
use links::Links;
use socket::{Parts, Socket};
pub use subject::Subject;

const WIDTH: usize = 1120;
const MARGIN: usize = 16;
const MOST_NICS: usize = 64;
const MOST_FAULTS: usize = 4;

#[derive(Template)]
#[template(path = "topology.svg", whitespace = "minimize")]
struct Picture {
    height: usize,
    title: String,
    heading: String,
    facts: String,
    faults: Vec<Placed<Note>>,
    sockets: Vec<Placed<Socket>>,
    links: Vec<Placed<Links>>,
    legend: Vec<Placed<Note>>,
}

/// One line of text.
struct Note(String);

impl Block for Note {
    fn height(&self) -> usize {
        16
    }
}

pub fn draw(subject: &Subject) -> Result<String> {
    let (report, hardware) = (subject.report, &subject.report.hardware);
    let badges = hardware.gpus.iter().enumerate().map(|(index, gpu)| Badge::new(index, gpu, subject)).collect_vec();
    let mut parts: BTreeMap<_, Parts> = BTreeMap::new();
    hardware.cores.iter().for_each(|core| parts.entry(Some(core.package)).or_default().cores.push(core));
    for (index, gpu) in hardware.gpus.iter().enumerate() {
        parts.entry(words::socket_of(hardware, &gpu.local_cpus)).or_default().gpus.push(index);
    }
    for nic in hardware.nics.iter().take(MOST_NICS) {
        parts.entry(words::socket_of(hardware, &nic.local_cpus)).or_default().nics.push(nic);
    }
    let shared = parts.remove_entry(&None);

    let mut present = hardware.clone();
    present.gpus.retain(|gpu| !subject.gone.contains(&gpu.pci));
    let facts = words::machine(&present);
    let mut flow = Flow::inside(WIDTH, MARGIN, if facts.is_empty() { 42 } else { 60 });
    let note = |text: String, width| Note(fit(&text, width, 11));
    let faults = report.faults().filter(|fault| fault.gpu.is_none()).take(MOST_FAULTS);
    let faults = flow.grid(faults.map(|fault| format!("Fault: {}", fault.message)), 1, GAP, note);
    let socket = |(package, parts), width| Socket::new(package, &parts, subject, &badges, width);
    let small =
        parts.values().all(|parts| parts.cores.len() <= 16 && (parts.gpus.len() <= 1 || hardware.package_count() > 4));
    let columns = flow.columns(parts.len(), if small { 260 } else { 520 }, GAP);
    let mut sockets = flow.grid(parts, columns, GAP, socket);
    sockets.extend(flow.grid(shared, 1, GAP, socket));
    let links = flow.grid(Links::new(&hardware.gpus, &badges, flow.width), 1, GAP, |links, _| links);
    let legend = flow.grid(legend(subject, &badges), 1, 0, note);

    let gone =
        (!subject.gone.is_empty()).then(|| format!(", and formerly {}", counted(subject.gone.len(), "more GPU")));
    let title = format!("{}: {}{}", report.node, present.summary(), gone.unwrap_or_default());
    let (heading, facts) = (fit(&title, flow.width, 16), fit(&facts, flow.width, 12));
    let picture = Picture { height: flow.y + 10, title: legal(&title), heading, facts, faults, sockets, links, legend };
    Ok(picture.render()?.trim().to_owned())
}

/// Explains only what is in this picture, and owns up to what is not.
fn legend(subject: &Subject, badges: &[Badge]) -> Vec<String> {
    let hardware = &subject.report.hardware;
    let efficient = hardware.cores.iter().any(|core| core.kind == Some(CoreKind::Efficiency));
    let cells = [
        Some("Each cell is a core, with the number of its first CPU."),
        (!badges.is_empty()).then_some("Letter and colour name its GPU."),
        badges.iter().any(|badge| badge.faulty).then_some("A red edge and a slash mean that this GPU has a fault."),
        efficient.then_some("Round cells are efficiency cores."),
    ];
    let coreless = hardware.numa_nodes.iter().filter(|numa| hardware.cores.iter().all(|it| it.numa != Some(numa.id)));
    let coreless = coreless.map(|numa| match numa.memory_mib {
        Some(mib) => format!("{} ({})", numa.id, size(mib)),
        None => numa.id.to_string(),
    });
    let (coreless, hidden) = (coreless.collect_vec(), hardware.nics.len().saturating_sub(MOST_NICS));
    let lines = [
        Some(cells.into_iter().flatten().join(" ")),
        (!coreless.is_empty()).then(|| format!("NUMA nodes with no cores of their own: {}.", coreless.join(", "))),
        (hidden > 0).then(|| format!("Not drawn: {}.", counted(hidden, "more network card"))),
    ];
    lines.into_iter().flatten().collect()
}
