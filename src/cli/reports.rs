//! Reads the saved reports of a whole fleet, and lets like nodes share their hardware model.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::saved;
use crate::{
    hardware::{Hardware, Machine, NodeName, Report, Text},
    health,
    policy::Policy,
    scheduler::{Dealer, slurm::Reported},
};

#[derive(Default)]
pub struct Fleet {
    pub sound: Vec<Reported>,
    /// Why each of the others is not among those.
    pub left_out: Vec<String>,
}

type Models = HashSet<Arc<Hardware>>;
/// With [`Reported::name`] and [`Reported::is_blind`].
type Read = Result<(NodeName, Machine, Option<String>, bool), String>;

pub fn read(paths: &[PathBuf], name_by_file: bool) -> Result<Fleet> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let read_all = |paths: &[PathBuf]| {
        let mut models = Models::new();
        paths.iter().flat_map(|path| read_file(path, name_by_file, &mut models)).collect_vec()
    };
    let all = std::thread::scope(|scope| {
        let workers =
            paths.chunks(paths.len().div_ceil(threads)).map(|part| scope.spawn(|| read_all(part))).collect_vec();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect_vec()
    });
    let (sound, left_out): (Vec<_>, Vec<_>) = all.into_iter().partition_result();
    ensure!(!sound.is_empty(), "no report could be used: {}", left_out.join("; "));
    let mut dealer = Dealer::default();
    let reported = |(own, machine, name, is_blind)| Reported {
        node: dealer.node(own, &machine, Policy::default()),
        name,
        is_blind,
    };
    Ok(Fleet { sound: sound.into_iter().map(reported).collect(), left_out })
}

fn read_file(path: &Path, name_by_file: bool, models: &mut Models) -> Vec<Read> {
    let keep = |report: Report| {
        // What a sick GPU or driver hides must not be taken for the node's hardware.
        if let Some(fault) = health::obscuring_fault(&report) {
            return Err(format!("{}: its report was not used, since it has a fault: {}", report.node, fault.message));
        }
        let is_blind = report.findings.iter().any(|finding| finding.code.as_str() == "no-pci-devices");
        let mut machine = Machine::from(report.hardware);
        match models.get(&machine.model) {
            Some(model) => machine.model = model.clone(),
            None => drop(models.insert(machine.model.clone())),
        }
        Ok((report.node, machine, name_by_file.then(|| saved::stem_of(path)), is_blind))
    };
    // Slurm's name for a node may be an address, which is no report's.
    let by_file = saved::name_of(path).ok();
    let (name, fallback) = (
        by_file.as_ref().filter(|_| name_by_file),
        by_file.clone().or_else(|| name_by_file.then(|| "unnamed".parse().ok())?),
    );
    let read = saved::text_of(path).and_then(|text| saved::parse_each(&text, name, fallback.as_ref(), keep));
    let read = read.with_context(|| format!("cannot use {}", path.display()));
    read.unwrap_or_else(|error| vec![Err(Text::from(format!("{error:#}")).to_string())])
}
