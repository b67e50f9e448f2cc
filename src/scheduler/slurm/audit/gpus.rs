//! Works out the list of GPUs with which slurmd registers, and whether the controller takes it.

use itertools::Itertools;

use super::{
    detection::{Setting, give_types, has_detected_name},
    judge::{Cure, Judge, Place},
    lines::{FILE_KEYS, Lines, file_list},
    probed::{Identity, Probed},
    records::Record,
    types::is_profile,
};
use crate::{
    hardware::{Text, counted},
    scheduler::slurm::{
        detector::Detector,
        finding::{At, Effect, Verdict},
        pairs::{FILE_LIMIT, Pairs, paths},
        version::Version,
    },
};

/// One GPU in slurmd's list.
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

impl<'a> Judge<'a> {
    /// `None` without a report too.
    pub fn detector(&self) -> Option<Detector> {
        Some(Setting::of(self.lines, self.version)?.detector?.on(self.probed?.hardware))
    }

    /// In the order that numbers them for jobs.
    pub fn list_gpus(&mut self, records: &[Record<'a>]) -> Vec<Entry<'a>> {
        let entries_of = |records: &[Record<'a>]| {
            let gpus = records.iter().filter(|record| record.name == "gpu");
            gpus.flat_map(|record| Entry::all_of(record, self.probed)).take(2 * FILE_LIMIT as usize).collect_vec()
        };
        let (listed, mut entries) = (entries_of(records), entries_of(&self.merge("gpu", records)));
        self.check_files(&listed, &entries);
        self.check_spelling(&entries);
        self.check_count_only(&entries);
        self.check_variables(&entries);
        match (Setting::of(self.lines, self.version), self.probed) {
            (Some(setting @ Setting { detector: Some(detector), .. }), Some(probed)) if !entries.is_empty() => {
                self.detect(setting, detector.on(probed.hardware), probed, &mut entries);
            }
            (Some(Setting { detector: Some(_), .. }), _) => {}
            (setting, _) => self.check_listing(setting, &listed, &entries),
        }
        self.check_links(&entries);
        if !self.has_mistakes() {
            self.check_unused(&listed, &entries);
        }
        entries
    }

    /// slurmd waits for each file of each line, also beyond what `Gres=` declares.
    fn check_files(&mut self, listed: &[Entry], entries: &[Entry]) {
        for entry in entries.iter().filter(|entry| entry.files.len() == 1).duplicates_by(|entry| &entry.files) {
            let text = format!("{} is listed twice", Text::from(entry.files.concat()));
            self.mistake(entry.place().wrong(Effect::SlurmdStops, text), Cure::Relist);
        }
        for entry in entries
            .iter()
            .filter(|entry| entry.files.len() > 1)
            .duplicates_by(|it| it.files.iter().sorted().collect_vec())
        {
            let text = "it lists a device again, so that two jobs get it";
            self.mistake(entry.place().wrong(Effect::OtherHardware, text), Cure::Relist);
        }
        let Some(probed) = self.probed else { return };
        let absent = listed.iter().filter(|entry| entry.identity == Identity::Absent).collect_vec();
        for line in absent.chunk_by(|a, b| a.line == b.line) {
            let text = format!("the node has no {}", Text::from(file_list(line.iter().map(|entry| &entry.files[0]))));
            self.mistake(line[0].place().wrong(Effect::SlurmdStops, text), Cure::Relist);
        }
        let unsure = listed.iter().filter(|entry| matches!(entry.identity, Identity::AnyOf(_)));
        let unsure = unsure.unique_by(|entry| &entry.files).collect_vec();
        if let Some(last @ Entry { identity: Identity::AnyOf(vendor), .. }) = unsure.last()
            && let found = probed.of_vendor(*vendor).count()
            && unsure.len() > found
        {
            let text = format!("gres.conf has the files of {}, and the node has {found}", counted(unsure.len(), "GPU"));
            self.mistake(last.place().wrong(Effect::SlurmdStops, text), Cure::Relist);
        }
        for entry in entries {
            let (at, files) = (entry.place(), || Text::from(entry.files.join(",")));
            let finding = match entry.identity {
                Identity::NoGpu => at.wrong(Effect::OtherHardware, format!("{} is no GPU of the node", files())),
                Identity::Sliced(_) => {
                    at.wrong(Effect::OtherHardware, format!("{} is in MIG mode, and of no use whole", files()))
                }
                Identity::Unmodelled if !entry.files.is_empty() => {
                    self.add(
                        at.says(Verdict::Unchecked, "the report does not tell which devices some of these files are"),
                    );
                    continue;
                }
                _ => continue,
            };
            self.mistake(finding, Cure::Relist);
        }
    }

    /// slurmd pairs the types in any letter case, and the controller only in the same.
    fn check_spelling(&mut self, entries: &[Entry]) {
        let (lines, declared) = (self.lines, self.lines.declared("gpu"));
        for entry in entries.iter().filter(|entry| declared.iter().all(|it| it.0 != entry.kind)) {
            let Some((index, kind)) = entry.line.zip(entry.kind) else { continue };
            let Some(theirs) = declared.iter().filter_map(|it| it.0).find(|it| it.eq_ignore_ascii_case(kind)) else {
                continue;
            };
            let text = format!("it has Type={}, and Gres= has {}. Case matters", Text::from(kind), Text::from(theirs));
            let is_noticed = self.version >= Version::of(23, 11) || !entries.iter().map(|it| it.line).all_equal();
            let effect = if is_noticed { Effect::Drained } else { Effect::JobsRefused };
            let cure = lines.with_line(index, Some(lines.gres[index].pairs.and("Type", theirs)));
            self.mistake(Place::Gres(index).wrong(effect, text), Cure::Lines(cure));
        }
    }

    /// Without detection, each GPU needs a line with its file.
    fn check_listing(&mut self, setting: Option<Setting>, listed: &[Entry], entries: &[Entry]) {
        let missing = entries.iter().find(|entry| entry.files.is_empty());
        if let Some(setting) = setting.filter(|setting| setting.is_unknown()) {
            let (at, text) = (
                Place::Gres(setting.line),
                format!("Slurm {} knows no AutoDetect={}", self.version, Text::from(setting.value)),
            );
            match missing {
                Some(_) => {
                    return self.mistake(
                        at.wrong(Effect::Drained, text + ", so slurmd finds no GPU"),
                        self.other_detector(setting),
                    );
                }
                None => self.add(at.says(Verdict::Advice, text)),
            }
        }
        let Some(entry) = missing else { return };
        let with_file = |it: &&Entry| !it.files.is_empty() && it.kind == entry.kind;
        let has = entries.iter().filter(with_file).count();
        let wants = self.lines.declared("gpu").iter().find(|it| it.0 == entry.kind).map_or(has + 1, |it| it.1);
        let of_type = entry.kind.map(|kind| format!(" of type {}", Text::from(kind))).unwrap_or_default();
        let text = format!("Gres= declares {}{of_type}, and gres.conf has a File= for {has}", counted(wants, "GPU"));
        let at = entry.place();
        let surplus =
            self.probed.filter(|it| !it.is_blind).map(|it| it.devices.len()).filter(|&found| found < entries.len());
        if self.version < Version::GPUS_NEED_FILES && surplus.is_none() && listed.iter().all(|it| it.files.is_empty()) {
            return self.add(at.says(Verdict::Advice, text + ", so jobs are not told which is theirs"));
        }
        let kinds = listed.iter().map(|it| it.kind).dedup().collect_vec();
        let (hint, cure) = match (entry.kind, &kinds[..], self.lines.declared("gpu").len()) {
            (Some(kind), [None], 1) if self.probed.is_none() && listed.iter().all(|it| !it.files.is_empty()) => {
                let typed = |pairs: &Pairs| {
                    if pairs.get("Name") == Some("gpu") { pairs.and("Type", kind) } else { pairs.clone() }
                };
                (
                    ". Its lines have no Type=".into(),
                    Cure::Lines(self.lines.with_gres(|_, line| Some(typed(&line.pairs)))),
                )
            }
            (Some(_), [None], _) => (". Its lines have no Type=".into(), Cure::Relist),
            (Some(kind), [Some(other)], _) if kind != *other => {
                (format!(". Its lines have Type={}", Text::from(*other)), Cure::Relist)
            }
            _ => (surplus.map(|found| format!(". The node has {found}")).unwrap_or_default(), Cure::Relist),
        };
        self.mistake(at.wrong(Effect::Drained, text + &hint), cure);
    }

    fn other_detector(&self, setting: Setting) -> Cure {
        let vendor =
            self.probed.and_then(|it| it.devices.iter().map(|device| device.gpu.vendor).all_equal_value().ok());
        let Some(value) = vendor.and_then(|vendor| Detector::value_for(vendor, self.version)) else {
            return Cure::Relist;
        };
        let pairs = self.lines.gres[setting.line].pairs.and("AutoDetect", value);
        Cure::Lines(self.lines.with_line(setting.line, Some(pairs)))
    }

    /// An entry with a file is the device that has it. One without takes any device of its type, or is dropped.
    fn detect(&mut self, setting: Setting, detector: Detector, probed: &Probed, entries: &mut [Entry<'a>]) {
        let (at, at_gres) = (Place::Key("Gres"), Place::Gres(setting.line));
        let Some(vendor) = detector.vendor().filter(|_| !probed.is_blind) else {
            return self
                .add(at_gres.says(Verdict::Unchecked, "the report does not tell of the devices that this detects"));
        };
        let mut found = probed.of_vendor(vendor).collect_vec();
        if detector != Detector::Nvml && found.iter().any(|&it| probed.devices[it].profile.is_some()) {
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

    /// Where the library's links for a GPU have their -1.
    fn place_in_library(&self, entry: &Entry) -> Option<usize> {
        let probed = self.probed?;
        let gpu = probed.devices[entry.device()?].gpu;
        probed.hardware.gpus.iter().filter(|other| other.vendor == gpu.vendor).position(|other| other.pci == gpu.pci)
    }

    /// Without a device cgroup, only `CUDA_VISIBLE_DEVICES` keeps a job on its own GPU.
    fn check_variables(&mut self, entries: &[Entry]) {
        let (lines, is_nvidia) =
            (self.lines, |entry: &&Entry| entry.files.first().is_some_and(|it| it.starts_with("/dev/nvidia")));
        let is_foreign = |pairs: &Pairs| {
            let has = |flag| pairs.has("Flags", flag);
            pairs.get("Name") == Some("gpu") && !has("nvidia_gpu_env") && (has("amd_gpu_env") || has("intel_gpu_env"))
        };
        let Some(entry) = entries.iter().filter(is_nvidia).find(|entry| entry.pairs(lines).is_some_and(is_foreign))
        else {
            return;
        };
        if entries.len() > 1 && !self.site.constrains_devices && self.version >= Version::VENDOR_FLAGS {
            let with_own = |pairs: &Pairs| pairs.and("Flags", pairs.list("Flags").chain(["nvidia_gpu_env"]).join(","));
            let cure = lines.with_gres(|_, line| {
                Some(if is_foreign(&line.pairs) { with_own(&line.pairs) } else { line.pairs.clone() })
            });
            let text = "its Flags= are another vendor's, so CUDA is not told which GPU a job has";
            self.mistake(entry.place().wrong(Effect::OtherHardware, text), Cure::Lines(cure));
        }
    }

    /// With this flag, slurmd loads no plugin for GPUs.
    fn check_count_only(&mut self, entries: &[Entry]) {
        let is_it = |flag: &str| flag.eq_ignore_ascii_case("CountOnly");
        let is_flagged = |pairs: &Pairs| pairs.get("Name") == Some("gpu") && pairs.list("Flags").any(is_it);
        let Some(index) = self.lines.gres.iter().position(|line| is_flagged(&line.pairs)) else { return };
        let without = |pairs: &Pairs| match pairs.list("Flags").filter(|flag| !is_it(flag)).join(",") {
            _ if !is_flagged(pairs) => pairs.clone(),
            rest if rest.is_empty() => pairs.without(&["Flags"]),
            rest => pairs.and("Flags", rest),
        };
        if entries.len() > 1 && self.version >= Version::GRES_FLAGS {
            let finding =
                Place::Gres(index).wrong(Effect::OtherHardware, "with Flags=CountOnly, no job is told its GPU");
            self.mistake(finding, Cure::Lines(self.lines.with_gres(|_, line| Some(without(&line.pairs)))));
        }
    }

    fn check_links(&mut self, entries: &[Entry]) {
        for (entry, position) in entries.iter().zip(0..) {
            let Some(list) = entry.pairs(self.lines).and_then(|pairs| pairs.any_of(&["Links", "Link"])) else {
                continue;
            };
            let links: Option<Vec<i64>> =
                list.1.split(',').filter(|it| !it.is_empty()).map(|it| it.parse().ok()).collect();
            let own = |links: &Vec<i64>| links.iter().positions(|&it| it == -1).exactly_one().ok();
            let at = entry.place();
            match links.filter(|links| links.iter().all(|it| (-2..1024).contains(it)) && own(links).is_some()) {
                None => self.add(
                    at.says(Verdict::Advice, "Links= is ignored: it needs numbers, and one -1 for the GPU itself"),
                ),
                Some(links) if links.len() > entries.len() && self.version >= Version::LINKS_MUST_FIT => {
                    let text = format!("Links= has {} numbers, for {}", links.len(), counted(entries.len(), "GPU"));
                    self.mistake(at.wrong(Effect::Drained, text), Cure::Relist);
                }
                Some(links) if entry.is_detected && self.detector().is_some_and(Detector::has_library) => {
                    let text = "slurmd drops a GPU whose Links= differ from the detected ones";
                    if links.len() < entries.len()
                        || self.place_in_library(entry).is_some_and(|it| own(&links) != Some(it))
                    {
                        self.mistake(at.wrong(Effect::Drained, format!("{text}, as these do")), Cure::Relist);
                    } else {
                        self.add(at.says(Verdict::Unchecked, format!("{text}, which the report does not have")));
                    }
                }
                Some(links) if own(&links) != Some(position) => {
                    self.add(
                        at.says(Verdict::Advice, "Links= has its -1 at another place than the GPU has in the list"),
                    );
                }
                Some(_) => {}
            }
        }
    }

    fn check_unused(&mut self, listed: &[Entry], entries: &[Entry]) {
        let (at, declared) = (Place::Key("Gres"), counted(entries.len(), "GPU"));
        let found = self.probed.map_or(0, |probed| probed.devices.len());
        let is_named = listed.iter().any(|entry| entry.line.is_some_and(|index| self.lines.gres[index].is_named));
        if is_named && self.lines.declared("gpu").is_empty() && found > 0 {
            let text = "gres.conf lists GPUs for the node, and Gres= has none";
            self.mistake(at.wrong(Effect::JobsRefused, text), Cure::Relist);
        } else if listed.len() > entries.len() {
            self.add(at.says(
                Verdict::Advice,
                format!("it declares {declared}, so the rest of the {} in gres.conf go unused", listed.len()),
            ));
        } else if found > entries.len() {
            self.add(at.says(Verdict::Advice, format!("it declares {declared}, and the node has {found}")));
        } else if entries.iter().all(|entry| entry.kind.is_none()) && listed.iter().any(|entry| entry.kind.is_some()) {
            self.add(at.says(Verdict::Advice, "Gres= has no type, so no job can ask for the Type= of gres.conf"));
        }
    }
}
