//! `AutoDetect`: which devices slurmd finds by itself, and how it pairs them with what the files declare.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{
    judge::{Cure, Judge, Place},
    lines::Lines,
};
use crate::{
    hardware::{Text, Vendor},
    scheduler::slurm::{
        detector::Detector,
        devices::{Device, is_true_of},
        finding::{At, Effect},
        version::Version,
    },
};

/// The `AutoDetect=` that decides for a node.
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
    fn all(lines: &'a Lines) -> impl Iterator<Item = (usize, &'a str)> {
        let counted =
            lines.gres.iter().enumerate().filter(|(_, line)| line.is_named || line.pairs.head("Name").is_none());
        counted.filter_map(|(index, line)| Some((index, line.pairs.get("AutoDetect")?)))
    }

    pub fn is_unknown(self) -> bool {
        self.detector.is_none() && !self.value.eq_ignore_ascii_case("off")
    }
}

impl Judge<'_> {
    pub fn check_detectors_agree(&mut self) {
        let (lines, version) = (self.lines, self.version);
        let named = Setting::all(lines).filter(|&(index, _)| lines.gres[index].is_named);
        let meaning = |value: &str| (Detector::named(value, version), value.eq_ignore_ascii_case("off"));
        let known = named.skip_while(|it| meaning(it.1) == (None, false));
        if let Some((_, (index, value))) = known.tuple_windows().find(|(a, b)| meaning(a.1) != meaning(b.1)) {
            let text = format!("AutoDetect={} differs from that of an earlier line for the node", Text::from(value));
            self.mistake(Place::Gres(index).wrong(Effect::SlurmdStops, text).then("Keep one"), Cure::None);
        }
    }
}

/// Only NVML's names are in a report as slurmd gets them.
pub fn has_detected_name(device: &Device) -> bool {
    device.gpu.vendor == Vendor::Nvidia && (!device.assumed || device.gpu.compute_capability.is_some())
}

/// Whether the type is a part of the name that slurmd detects, or for all that the report tells may be.
pub fn is_part_of_name(kind: &str, device: &Device) -> bool {
    let Some(name) = device.kind.as_ref().filter(|_| has_detected_name(device)) else {
        return is_true_of(kind, device);
    };
    // Before 22.05, an instance has its GPU's whole name.
    let whole = device.profile.map(|profile| format!("{}_{profile}", device.gpu.model.word().to_lowercase()));
    name.contains(&kind.to_lowercase()) || whole.is_some_and(|whole| whole.contains(&kind.to_lowercase()))
}

/// The declared type that slurmd gives to each device: the longest names choose first, and take the longest type.
pub fn give_types<'k>(kinds: impl Iterator<Item = &'k str>, devices: &[&Device]) -> Vec<Option<&'k str>> {
    let mut kinds = kinds.sorted_by_key(|kind| (Reverse(kind.len()), *kind)).collect_vec();
    let mut given = vec![None; devices.len()];
    let order = |&index: &usize| {
        (Reverse(devices[index].kind.as_ref().map(String::len)), &devices[index].kind, devices[index].gpu.minor)
    };
    for index in (0..devices.len()).sorted_by_key(order) {
        given[index] = kinds.iter().position(|kind| is_part_of_name(kind, devices[index])).map(|it| kinds.remove(it));
    }
    given
}
