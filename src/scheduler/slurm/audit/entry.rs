//! One GPU in the list with which slurmd registers.

use super::{
    judge::Place,
    lines::Lines,
    probed::{Identity, Probed},
    records::Record,
};
use crate::scheduler::slurm::pairs::{FILE_LIMIT, Pairs};

#[derive(Clone, Debug)]
pub struct Entry<'a> {
    /// In [`Lines::gres`].
    pub line: Option<usize>,
    pub kind: Option<&'a str>,
    pub files: Vec<String>,
    pub identity: Identity,
    /// slurmd found it by itself, and takes its cores and links from there.
    pub is_detected: bool,
}

impl<'a> Entry<'a> {
    /// A record without files gives as many entries without.
    pub fn all_of(record: &Record<'a>, probed: Option<&Probed>) -> Vec<Self> {
        let count =
            if record.devices.is_empty() { record.count.min(FILE_LIMIT as usize) } else { record.devices.len() };
        let entry = |nth: usize| {
            let files = record.devices.get(nth).cloned().unwrap_or_default();
            let identity = probed.map_or(Identity::Unmodelled, |probed| probed.identify(&files));
            Self { line: record.line, kind: record.kind, files, identity, is_detected: false }
        };
        (0..count).map(entry).collect()
    }

    pub fn pairs<'l>(&self, lines: &'l Lines) -> Option<&'l Pairs> {
        Some(&lines.gres[self.line?].pairs)
    }

    pub fn place(&self) -> Place {
        self.line.map_or(Place::Key("Gres"), Place::Gres)
    }

    pub fn device(&self) -> Option<usize> {
        if let Identity::Device(device) = self.identity { Some(device) } else { None }
    }
}
