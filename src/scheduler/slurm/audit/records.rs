//! What slurmd makes of gres.conf and `Gres=` before it looks at any device.

use itertools::Itertools;

use super::{
    autodetect::Setting,
    judge::{Cure, Judge, Place},
    lines::FILE_KEYS,
};
use crate::{
    hardware::{Text, counted},
    scheduler::slurm::{
        finding::{At, Effect, Verdict},
        lint::GPU_RESOURCES,
        pairs::{FILE_LIMIT, Pairs, count, is_among, items, paths},
        version::Version,
    },
};

const VARIABLE_FLAGS: [&str; 5] = ["nvidia_gpu_env", "amd_gpu_env", "intel_gpu_env", "opencl_env", "no_gpu_env"];
const OTHER_FLAGS: [&str; 3] = ["countonly", "one_sharing", "explicit"];
const STOPS: Effect = Effect::SlurmdStops;

/// One line of gres.conf that has a `Name=`, or what `Gres=` declares beyond those.
#[derive(Clone, Debug)]
pub struct Record<'a> {
    /// In [`super::lines::Lines::gres`].
    pub line: Option<usize>,
    pub name: &'a str,
    pub kind: Option<&'a str>,
    /// The files of each device.
    pub devices: Vec<Vec<String>>,
    pub count: usize,
}

pub fn is_shared(name: &str) -> bool {
    ["mps", "shard"].contains(&name)
}

impl<'a> Judge<'a> {
    /// `None` if they are so wrong that nothing follows from them.
    pub fn read_records(&mut self) -> Option<Vec<Record<'a>>> {
        let before = self.findings.len();
        self.check_declaration();
        let records = (0..self.lines.gres.len()).filter_map(|index| self.read_record(index)).collect_vec();
        if records.iter().map(|record| record.devices.len() as u64).sum::<u64>() > 2 * FILE_LIMIT {
            let text = format!("gres.conf lists more than {} files for it", 2 * FILE_LIMIT);
            self.mistake(Place::Node.wrong(STOPS, text), Cure::None);
        }
        self.check_flags(&records);
        let is_read = !self.findings[before..].iter().any(|finding| finding.is_wrong());
        for name in records.iter().map(|record| record.name).unique().filter(|_| is_read) {
            self.check_agreement(name, &records.iter().filter(|record| record.name == name).collect_vec());
        }
        (!self.findings[before..].iter().any(|finding| finding.is_wrong())).then_some(records)
    }

    fn check_declaration(&mut self) {
        let (lines, at) = (self.lines, Place::Key("Gres"));
        let gres = lines.node.get("Gres").unwrap_or_default();
        for item in items(gres) {
            let (name, rest) = item.split_at(item.find(':').unwrap_or(item.len()));
            let last = rest.split('(').next().and_then(|it| it.rsplit(':').next()).unwrap_or_default();
            let replaced = |new: String| {
                Cure::Lines(lines.with_node("Gres", items(gres).map(|it| if it == item { &new } else { it }).join(",")))
            };
            if is_among(name, &GPU_RESOURCES) && !GPU_RESOURCES.contains(&name) {
                let finding = at.wrong(Effect::JobsRefused, format!("Gres= has {name} in capitals"));
                self.mistake(finding, replaced(name.to_lowercase() + rest));
            } else if name == "gpu" && last.starts_with(|c: char| c.is_ascii_digit()) && count(last).is_none() {
                let finding = at.wrong(Effect::JobsRefused, format!("{} ends in no count", Text::excerpt(item)));
                self.mistake(finding.then("Write gpu:TYPE:COUNT"), Cure::None);
            }
        }
        let names = items(gres).filter_map(|item| item.split(':').next()).unique();
        for name in names.filter(|name| GPU_RESOURCES.contains(name) || self.site.settings.has("GresTypes", name)) {
            let declared = lines.declared(name);
            if declared.len() > 1 && declared.iter().any(|it| it.0.is_none() && it.1 > 0) {
                let finding = at.wrong(STOPS, format!("Gres= has {} both with and without a type", Text::from(name)));
                self.mistake(finding, if name == "gpu" { Cure::Relist } else { Cure::None });
            }
        }
    }

    fn read_record(&mut self, index: usize) -> Option<Record<'a>> {
        let (lines, at) = (self.lines, Place::Gres(index));
        let pairs = &lines.gres[index].pairs;
        let changed = |pairs: Pairs| Cure::Lines(lines.with_line(index, Some(pairs)));
        let Some(name) = pairs.get("Name") else {
            if pairs.get("AutoDetect").is_none() {
                self.add(at.says(Verdict::Advice, "the line has no Name=, and is ignored"));
            }
            return None;
        };
        let (written, name) =
            (name, GPU_RESOURCES.into_iter().find(|it| it.eq_ignore_ascii_case(name)).unwrap_or(name));
        // Detection puts its own record in the line's place.
        let detects = name == "gpu" && Setting::of(lines, self.version).is_some_and(|it| it.detector.is_some());
        if written != name && lines.declared_count(name) > 0 && !detects {
            let finding = at.wrong(Effect::Drained, format!("Name={written} is in capitals"));
            self.mistake(finding, changed(pairs.and("Name", name)));
        }
        let mut devices = Vec::new();
        if let Some((key, list)) = pairs.any_of(&FILE_KEYS) {
            match paths(list) {
                Err(cause) => self.mistake(at.wrong(STOPS, cause.to_string()).then("Correct it"), Cure::None),
                Ok(files) if key != "MultipleFiles" => devices = files.into_iter().map(|file| vec![file]).collect(),
                Ok(_) if pairs.any_of(&FILE_KEYS[1..]).is_some() => {
                    self.mistake(at.wrong(STOPS, "it has both File= and MultipleFiles=").then("Keep one"), Cure::None);
                }
                Ok(files) if files.len() < 2 => {
                    let cure = changed(pairs.without(&[key]).and("File", list));
                    self.mistake(at.wrong(STOPS, "MultipleFiles= has only one file"), cure);
                }
                Ok(files) => devices.push(files),
            }
        }
        let mut total = devices.len().max(1);
        match pairs.get("Count").map(|text| (text, count(text))) {
            Some((text, None)) => {
                let finding = at.wrong(STOPS, format!("Count is {}", Text::excerpt(text)));
                self.mistake(finding.then("Write a whole number"), Cure::None);
            }
            Some((_, Some(count))) if !devices.is_empty() && count != total && !is_shared(name) => {
                let finding =
                    at.wrong(STOPS, format!("it has Count={count}, and files for {}", counted(total, "device")));
                self.mistake(finding, changed(pairs.and("Count", total)));
            }
            Some((_, Some(count))) => total = count,
            None => {}
        }
        Some(Record { line: Some(index), name, kind: pairs.get("Type"), devices, count: total })
    }

    /// A line without flags takes those of the line before it, and a first line for GPUs gets every vendor's.
    fn check_flags(&mut self, records: &[Record]) {
        let lines = self.lines;
        let others = if self.version >= Version::FLAGS_MUST_AGREE { &OTHER_FLAGS[..] } else { &[] };
        let flags_of =
            |text: &str| VARIABLE_FLAGS.iter().chain(others).copied().filter(|it| text.contains(it)).collect_vec();
        let (mut previous, since): (Option<(&str, Vec<&str>)>, _) = (None, Version::VENDOR_FLAGS);
        // They are compared as the file is read.
        let in_order = records
            .iter()
            .filter_map(|it| Some((it.line?, it.name)))
            .sorted_by_key(|it| lines.gres[it.0].origin.unwrap_or(usize::MAX));
        for (index, name) in in_order.filter(|_| self.version >= since).collect_vec() {
            let (text, at) = (lines.gres[index].pairs.get("Flags"), Place::Gres(index));
            let flags =
                text.map(|text| flags_of(&text.to_lowercase())).filter(|it| !it.is_empty() || !others.is_empty());
            let before = previous.as_ref().filter(|it| it.0 == name).map(|it| &it.1);
            match (flags, before) {
                (Some(flags), _) if flags.contains(&"no_gpu_env") && flags[0] != "no_gpu_env" => {
                    self.mistake(
                        at.wrong(STOPS, "Flags= has no_gpu_env beside a flag for variables").then("Keep one"),
                        Cure::None,
                    );
                }
                (Some(flags), Some(before)) if flags != *before => {
                    let of_name = lines.gres.iter().filter(|line| line.name() == Some(name));
                    let cure = of_name.filter_map(|line| line.pairs.get("Flags")).all_equal_value().map_or(
                        Cure::None,
                        |all| {
                            let flagged = |pairs: &Pairs| {
                                if pairs.get("Name") == Some(name) { pairs.and("Flags", all) } else { pairs.clone() }
                            };
                            Cure::Lines(lines.with_gres(|_, line| Some(flagged(&line.pairs))))
                        },
                    );
                    let finding = at
                        .wrong(STOPS, format!("its Flags= differ from those of the {} line before", Text::from(name)));
                    self.mistake(finding.then("Give all the same"), cure);
                }
                (Some(flags), _) => previous = Some((name, flags)),
                (None, None) if name == "gpu" => previous = Some((name, VARIABLE_FLAGS[..4].to_vec())),
                (None, _) => {}
            }
        }
    }

    /// The lines of one resource must all have files or none, and all types or none.
    fn check_agreement(&mut self, name: &str, records: &[&Record]) {
        let first = records[0];
        let at = Place::Gres(records[records.len() - 1].line.unwrap_or_default());
        let is_declared = self.lines.declared_count(name) > 0;
        if !self.site.settings.has("GresTypes", name) && !is_declared && !is_among(name, &GPU_RESOURCES) {
            return self.add(
                at.says(Verdict::Advice, format!("GresTypes lacks {}, so the line is ignored", Text::from(name))),
            );
        }
        let has = |record: &Record| (!record.devices.is_empty(), record.kind.is_some());
        let (odd, text) = match records.iter().find(|record| has(record) != has(first)) {
            Some(odd) if has(odd).0 != has(first).0 => (odd, "have a File= and some have none"),
            Some(odd) => (odd, "have a Type= and some have none"),
            None if has(first) == (false, false) && records.len() > 1 => {
                (&records[1], "have nothing to tell them apart")
            }
            None => return,
        };
        let finding = Place::Gres(odd.line.unwrap_or_default())
            .wrong(STOPS, format!("some of the node's {} lines {text}", Text::from(name)));
        self.mistake(finding, if name == "gpu" { Cure::Relist } else { Cure::None });
    }

    /// For each type in `Gres=`, slurmd takes the lines of that type until it has enough, and makes up the rest.
    pub fn merge(&self, name: &'a str, records: &[Record<'a>]) -> Vec<Record<'a>> {
        let mut left = records.iter().filter(|record| record.name == name).collect_vec();
        let mut merged = Vec::new();
        for (kind, mut count) in self.lines.declared(name) {
            let is_it = |it: &&Record| kind.is_none_or(|kind| it.kind.is_some_and(|it| it.eq_ignore_ascii_case(kind)));
            while let Some(position) = left.iter().position(is_it).filter(|_| count > 0) {
                let mut record = left.remove(position).clone();
                (record.kind, record.count) = (kind.and(record.kind), record.count.min(count));
                record.devices.truncate(record.count);
                count -= record.count;
                merged.push(record);
            }
            merged.extend((count > 0).then_some(Record { line: None, name, kind, devices: Vec::new(), count }));
        }
        merged
    }
}
