//! Which `AutoDetect=` holds for a node.

use super::lines::Lines;
use crate::scheduler::slurm::{
    detector::{Detector, setting},
    version::Version,
};

#[derive(Clone, Copy)]
pub struct Setting<'a> {
    /// In [`Lines::gres`].
    pub line: usize,
    pub value: &'a str,
    /// `None` for `off`, and for a value that the version does not know.
    pub detector: Option<Detector>,
}

impl<'a> Setting<'a> {
    pub fn of(lines: &'a Lines, version: Version) -> Option<Self> {
        let (line, value) = Self::all(lines).max_by_key(|&(index, _)| lines.gres[index].is_named)?;
        Some(Self { line, value, detector: Detector::named(value, version) })
    }

    pub fn all(lines: &'a Lines) -> impl Iterator<Item = (usize, &'a str)> {
        lines.gres.iter().enumerate().filter_map(|(index, line)| Some((index, setting(&line.pairs, line.is_named)?)))
    }

    pub fn is_unknown(self) -> bool {
        self.detector.is_none() && !self.value.eq_ignore_ascii_case("off")
    }
}
