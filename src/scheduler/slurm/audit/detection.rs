//! `AutoDetect`: which devices slurmd finds by itself, and how it pairs them with what the files declare.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{
    autodetect::Setting,
    entry::Entry,
    judge::{Cure, Judge, Place},
    lines::FILE_KEYS,
    probed::{Identity, Probed},
    types::is_profile,
};
use crate::{
    hardware::{Text, Vendor, counted},
    scheduler::slurm::{
        detector::Detector,
        devices::{Device, is_true_of},
        finding::{At, Effect, Verdict},
        pairs::paths,
        version::Version,
    },
};

impl<'a> Judge<'a> {
    /// `None` without a report too.
    pub fn detector(&self) -> Option<Detector> {
        Some(Setting::of(self.lines, self.version)?.detector?.on(self.probed?.hardware))
    }

    pub fn other_detector(&self, setting: Setting) -> Cure {
        let vendor =
            self.probed.and_then(|it| it.devices.iter().map(|device| device.gpu.vendor).all_equal_value().ok());
        let Some(value) = vendor.and_then(|vendor| Detector::value_for(vendor, self.version)) else {
            return Cure::Relist;
        };
        let pairs = self.lines.gres[setting.line].pairs.and("AutoDetect", value);
        Cure::Lines(self.lines.with_line(setting.line, Some(pairs)))
    }

    /// An entry with a file is the device that has it. One without takes any device of its type, or is dropped.
    pub fn detect(&mut self, setting: Setting, detector: Detector, probed: &Probed, entries: &mut [Entry<'a>]) {
        let (at, at_gres) = (Place::Key("Gres"), Place::Gres(setting.line));
        let Some(vendor) = detector.vendor().filter(|_| !probed.is_blind) else {
            return self
                .add(at_gres.says(Verdict::Unchecked, "the report does not tell of the devices that this detects"));
        };
        let mut found = probed.of_vendor(vendor).collect_vec();
        if detector != Detector::Nvml && found.iter().any(|&it| probed.devices[it].gpu.mig.is_some()) {
            let finding =
                at_gres.wrong(Effect::OtherHardware, "it finds the GPUs that are in MIG mode, and not their instances");
            return self.mistake(finding, self.other_detector(setting));
        }
        found.sort_by_key(|&device| probed.devices[device].gpu.minor);
        let devices = found.iter().map(|&device| &probed.devices[device]).collect_vec();
        let are_instances =
            devices.iter().any(|it| it.assumed) && entries.iter().filter_map(|it| it.kind).any(is_profile);
        if are_instances || (entries.len() > found.len() && probed.may_have_partitions(vendor)) {
            return self
                .add(at.says(Verdict::Unchecked, "the report does not tell into which parts the GPUs are divided"));
        }
        let kinds = give_types(entries.iter().filter_map(|entry| entry.kind), &devices);
        let mut free = found.iter().copied().zip(kinds).collect_vec();
        for entry in entries.iter_mut().sorted_by_key(|entry| entry.files.is_empty()) {
            // slurmd compares the text of a line that has one file, so `/dev/nvidia[0]` is no device's.
            let file = entry.pairs(self.lines).and_then(|pairs| pairs.any_of(&FILE_KEYS[1..]));
            if file.is_some_and(|(_, list)| paths(list).is_ok_and(|files| files.len() == 1 && files[0] != list)) {
                continue;
            }
            let is_it = |&(device, kind): &(usize, Option<&str>)| {
                kind == entry.kind
                    && (entry.files.is_empty()
                        || [Identity::Device(device), Identity::AnyOf(vendor)].contains(&entry.identity))
            };
            let Some((device, _)) = free.iter().position(is_it).map(|position| free.remove(position)) else { continue };
            entry.is_detected = true;
            if entry.files.is_empty() {
                (entry.files, entry.identity) = (probed.devices[device].files.clone(), Identity::Device(device));
            }
        }

        let names = || devices.iter().filter_map(|it| it.kind.as_deref()).counts().into_iter().sorted();
        if let Some(entry) = entries.iter().find(|entry| !entry.is_detected && entry.files.is_empty()) {
            let detects = names().map(|(name, count)| format!("{count} x {name}")).join(" and ");
            let wanted = counted(entries.iter().filter(|it| it.kind == entry.kind).count(), "GPU");
            let text = match entry.kind {
                _ if found.is_empty() => format!("AutoDetect={} finds no GPU on the node", Text::from(setting.value)),
                Some(kind) => format!(
                    "it declares {wanted} with {} in their name, and slurmd detects {detects}",
                    Text::from(kind)
                ),
                None => format!("it declares {wanted}, and slurmd detects {}", found.len()),
            };
            return match found.is_empty() && !probed.devices.is_empty() {
                true => self.mistake(at_gres.wrong(Effect::Drained, text), self.other_detector(setting)),
                false => self.mistake(entry.place().wrong(Effect::Drained, text), Cure::Relist),
            };
        }
        if let Some(entry) =
            entries.iter().find(|it| !it.is_detected && it.device().is_some_and(|it| found.contains(&it)))
        {
            let text = "its Type= or File= is not as slurmd detects it, so the GPU gets no cores or links from there";
            self.add(entry.place().says(Verdict::Advice, text));
        }
        if entries.iter().any(|it| it.kind.is_some() && it.line.is_none())
            && !devices.iter().all(|it| has_detected_name(it))
        {
            let text =
                "the type must be a part of the name that slurmd detects, and the report does not have that name";
            self.add(at.says(Verdict::Unchecked, text));
        }
        let gpus = devices.iter().map(|device| device.gpu.pci).unique().count();
        let has_links = detector.has_library() && entries.iter().any(|entry| entry.is_detected);
        if has_links && gpus > entries.len() && self.version >= Version::LINKS_MUST_FIT {
            let text =
                format!("it declares {}, and slurmd detects {gpus}, with links to each", counted(entries.len(), "GPU"));
            self.mistake(at.wrong(Effect::Drained, text), Cure::Relist);
        }
        // By the place of the -1 in their links, and then by file.
        let written = |entry: &Entry| entry.pairs(self.lines)?.list("Links").position(|it| it == "-1");
        let rank =
            |entry: &Entry| if entry.is_detected && detector.has_library() { entry.device() } else { written(entry) };
        entries
            .sort_by_key(|it| (rank(it).is_none(), rank(it), it.files.first().map(|file| (file.len(), file.clone()))));
    }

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
fn has_detected_name(device: &Device) -> bool {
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
fn give_types<'k>(kinds: impl Iterator<Item = &'k str>, devices: &[&Device]) -> Vec<Option<&'k str>> {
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
