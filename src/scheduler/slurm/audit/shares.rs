//! Checks shards and MPS, which divide the GPUs, and says which other resources are not checked.

use itertools::Itertools;

use super::{
    gpus::Entry,
    judge::{Cure, Judge, Place},
    records::Record,
};
use crate::{
    hardware::Text,
    scheduler::slurm::{
        finding::{At, Effect, Verdict},
        lint::GPU_RESOURCES,
        version::Version,
    },
};

impl<'a> Judge<'a> {
    pub fn check_shares(&mut self, records: &[Record<'a>], gpus: &[Entry]) {
        for (name, since) in [("mps", Version::AUTODETECT), ("shard", Version::SHARDS)] {
            if self.version >= since && self.lines.declared_count(name) > 0 {
                self.check_share(name, &self.merge(name, records), gpus);
            }
        }
        for record in records.iter().filter(|it| !GPU_RESOURCES.contains(&it.name) && !it.devices.is_empty()) {
            let text = format!("a report does not tell of the devices of {}", Text::from(record.name));
            self.add(Place::Gres(record.line.unwrap_or_default()).says(Verdict::Unchecked, text));
        }
    }

    fn check_share(&mut self, name: &str, merged: &[Record], gpus: &[Entry]) {
        let (lines, declared) = (self.lines, self.lines.declared_count(name));
        let at = merged[0].line.map_or_else(|| Place::Key("Gres"), |index| Place::Gres(index));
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
        let cure = || match listed[..] {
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
