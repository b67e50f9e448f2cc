//! Which `AutoDetect=` holds for a node.

use super::lines::Lines;
use crate::scheduler::slurm::{detector::Detector, version::Version};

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

    /// After `Name=` it counts only on a line that names nodes.
    pub fn all(lines: &'a Lines) -> impl Iterator<Item = (usize, &'a str)> {
        let counted =
            lines.gres.iter().enumerate().filter(|(_, line)| line.is_named || line.pairs.head("Name").is_none());
        counted.filter_map(|(index, line)| Some((index, line.pairs.get("AutoDetect")?)))
    }

    pub fn is_unknown(self) -> bool {
        self.detector.is_none() && !self.value.eq_ignore_ascii_case("off")
    }
}
