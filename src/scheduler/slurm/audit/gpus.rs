//! Works out the list of GPUs with which slurmd registers, and whether the controller takes it.

use itertools::Itertools;

use super::{
    autodetect::Setting,
    entry::Entry,
    judge::{Cure, Judge, Place},
    lines::{CORE_KEYS, file_list},
    probed::Identity,
    records::Record,
};
use crate::{
    hardware::{Text, counted},
    scheduler::slurm::{
        finding::{At, Effect, Verdict},
        pairs::{FILE_LIMIT, Pairs},
        version::Version,
    },
};

impl<'a> Judge<'a> {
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

    /// The controller keeps a record of each GPU only if some have cores or a type, or may get them, or are shared.
    pub fn tracks_each(&self, entries: &[Entry]) -> bool {
        let has_cores = |entry: &Entry| entry.pairs(self.lines).is_some_and(|pairs| pairs.any_of(&CORE_KEYS).is_some());
        entries
            .iter()
            .any(|entry| entry.kind.is_some() || entry.is_detected || entry.files.is_empty() || has_cores(entry))
            || ["mps", "shard"].iter().any(|name| self.lines.declared_count(name) > 0)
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
