//! Checks shards and MPS, which divide the GPUs, and what can be told of other resources.

use itertools::Itertools;

use super::{
    cores::Affinity,
    entry::Entry,
    judge::{Cure, Judge, Place},
    lines::{FILE_KEYS, Lines, file_list},
    probed::Identity,
    processors::Grids,
    records::{Record, is_shared},
};
use crate::{
    hardware::Text,
    scheduler::slurm::{
        definition::device_files,
        finding::{At, Effect, Verdict},
        lint::GPU_RESOURCES,
        pairs::count,
        version::Version,
    },
};

impl<'a> Judge<'a> {
    pub fn check_shares(&mut self, records: &[Record<'a>], gpus: &[Entry]) {
        let lacks_files =
            records.iter().filter(|record| is_shared(record.name)).any(|record| self.check_shared_files(record));
        for (name, since) in [("mps", Version::AUTODETECT), ("shard", Version::SHARDS)] {
            if self.version >= since && self.lines.declared_count(name) > 0 && !lacks_files {
                self.check_share(name, &self.merge(name, records), gpus);
            }
        }
        let others = records.iter().map(|record| record.name).unique().filter(|name| !GPU_RESOURCES.contains(name));
        others.for_each(|name| self.check_other(name, records));
    }

    /// Says whether the node lacks one.
    fn check_shared_files(&mut self, record: &Record) -> bool {
        let is_absent =
            |files: &Vec<String>| self.probed.is_some_and(|probed| probed.identify(files) == Identity::Absent);
        let absent = record.devices.iter().filter(|files| is_absent(files)).flatten().collect_vec();
        let Some(index) = record.line.filter(|_| !absent.is_empty()) else { return false };
        let text = format!("the node has no {}", Text::from(file_list(absent)));
        let cure = self.without_devices(record.name, is_absent);
        self.mistake(Place::Gres(index).wrong(Effect::SlurmdStops, text), Cure::Lines(cure));
        true
    }

    /// The lines of a shared resource without some devices. The others keep their counts.
    fn without_devices(&self, name: &str, goes: impl Fn(&Vec<String>) -> bool) -> Lines {
        self.lines.with_gres(|_, line| {
            let all = device_files(&line.pairs);
            let kept = all.iter().filter(|files| !goes(files)).collect_vec();
            let Some((key, _)) =
                line.pairs.any_of(&FILE_KEYS).filter(|_| line.name() == Some(name) && kept.len() < all.len())
            else {
                return Some(line.pairs.clone());
            };
            let each = line.pairs.get("Count").and_then(count).map_or(1, |total| total / all.len());
            let pairs = line.pairs.and("Count", each * kept.len()).and(key, file_list(kept.iter().copied().flatten()));
            (!kept.is_empty()).then_some(pairs)
        })
    }

    /// Of a resource that is no GPU, only the lines can be checked.
    fn check_other(&mut self, name: &'a str, records: &[Record<'a>]) {
        let (merged, grids) = (self.merge(name, records), Grids::of(self));
        let with_files =
            || merged.iter().filter_map(|record| Some((record.line?, record))).filter(|it| !it.1.devices.is_empty());
        let files = with_files().flat_map(|(index, record)| record.devices.iter().map(move |files| (index, files)));
        for (index, files) in files.filter(|it| it.1.len() == 1).duplicates_by(|it| it.1) {
            let text = format!("{} is listed twice", Text::from(files.concat()));
            self.mistake(Place::Gres(index).wrong(Effect::SlurmdStops, text), Cure::None);
        }
        for (index, _) in with_files() {
            let affinity = Affinity::written(&self.lines.gres[index].pairs, grids, self.version);
            if let Some((Verdict::Wrong(Effect::Drained), text)) =
                affinity.and_then(|it| it.judge(None, grids, self.version))
            {
                self.mistake(Place::Gres(index).wrong(Effect::Drained, text), Cure::None);
            }
        }
        for index in records.iter().filter(|it| it.name == name && !it.devices.is_empty()).filter_map(|it| it.line) {
            let text = format!("a report does not tell of the devices of {}", Text::from(name));
            self.add(Place::Gres(index).says(Verdict::Unchecked, text));
        }
    }

    fn check_share(&mut self, name: &str, merged: &[Record], gpus: &[Entry]) {
        let (lines, declared) = (self.lines, self.lines.declared_count(name));
        let at = merged[0].line.map_or(Place::Key("Gres"), Place::Gres);
        if gpus.is_empty() {
            let without = lines.with_declared(name, &[]);
            let without = without.with_gres(|_, line| (line.name() != Some(name)).then(|| line.pairs.clone()));
            return self
                .mistake(at.wrong(Effect::SlurmdStops, format!("it has {name} and no GPU")), Cure::Lines(without));
        }
        // What each GPU gets.
        let mut counts = vec![0; gpus.len()];
        if let [Record { devices, count, .. }] = merged
            && devices.is_empty()
        {
            counts
                .iter_mut()
                .rev()
                .enumerate()
                .for_each(|(nth, it)| *it = count / gpus.len() + usize::from(nth < count % gpus.len()));
        }
        for (record, files) in merged.iter().flat_map(|record| record.devices.iter().map(move |files| (record, files)))
        {
            match gpus.iter().position(|gpu| gpu.files == *files) {
                Some(gpu) if files.len() == 1 && counts[gpu] == 0 => counts[gpu] = record.count / record.devices.len(),
                None if files.len() == 1 && gpus.iter().all(|gpu| gpu.files.len() == 1) => {}
                Some(_) if files.len() == 1 => {}
                _ => return self.add(at.says(Verdict::Unchecked, format!("which GPUs get {name} is not checked"))),
            }
        }
        let is_typed = lines.declared(name).iter().any(|it| it.0.is_some());
        let kinds = gpus.iter().map(|gpu| gpu.kind.filter(|_| is_typed));
        let given = |kind| kinds.clone().zip(&counts).filter(|it| it.0 == kind).map(|it| it.1).sum::<usize>();
        let as_given = kinds.clone().unique().map(|kind| (kind, given(kind))).collect_vec();
        let listed = merged.iter().filter(|record| record.line.is_some()).collect_vec();
        let is_stray = |files: &Vec<String>| gpus.iter().all(|gpu| gpu.files != *files);
        let cure = || match listed[..] {
            // slurmd divides a line's count among all its files, so those of no GPU have to go first.
            _ if listed.iter().any(|it| it.devices.len() > 1 && it.devices.iter().any(is_stray)) => {
                Cure::Lines(self.without_devices(name, is_stray))
            }
            [Record { line: Some(index), devices, .. }] if devices.is_empty() && !is_typed => {
                Cure::Lines(lines.with_line(*index, Some(lines.gres[*index].pairs.and("Count", declared))))
            }
            _ if counts.iter().any(|&count| count > 0) => Cure::Lines(lines.with_declared(name, &as_given)),
            [] => Cure::Lines(lines.with_declared(name, &[(None, declared)])),
            _ => Cure::None,
        };
        if merged.len() > 1 && merged.iter().any(|record| record.devices.is_empty()) {
            let total: usize = listed.iter().map(|record| record.count).sum();
            let text = if total < declared {
                format!("Gres= declares {declared} of {name}, and the lines of gres.conf add up to {total}")
            } else {
                format!("{name} has several lines, and they have no File=")
            };
            self.mistake(at.wrong(Effect::SlurmdStops, text), cure());
        } else if let Some((kind, count)) = lines.declared(name).into_iter().find(|&(kind, count)| given(kind) < count)
        {
            let whole = Text::from([Some(name), kind].iter().flatten().join(":"));
            let text = format!("Gres= declares {count} of {whole}, and the node's GPUs get {}", given(kind));
            self.mistake(at.wrong(Effect::Drained, text), cure());
        }
    }
}
