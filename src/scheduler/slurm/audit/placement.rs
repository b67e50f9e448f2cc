//! What a job gets with each GPU in slurmd's list: which device, of which model, and which cores.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{
    autodetect::Setting,
    cores::Affinity,
    entry::Entry,
    judge::{Cure, Judge, Place},
    lines::file_list,
    probed::{Identity, Probed},
    processors::Grids,
    types::{Truth, truth},
};
use crate::{
    hardware::{CpuSet, LocalitySource, Text, Vendor},
    scheduler::slurm::{
        definition::CONSTRAIN_DEVICES,
        detector::Detector,
        devices::MINORS_OUT_OF_ORDER,
        finding::{At, Effect, Finding, Verdict},
        pairs::core_list,
        version::Version,
    },
};

impl Judge<'_> {
    pub fn check_placement(&mut self, entries: &[Entry]) {
        let grids = Grids::of(self);
        let mut devices = entries.iter().map(Entry::device).collect_vec();
        let is_by_position = !self.site.constrains_devices && !self.is_listed_by_library(entries);
        if let Some(probed) = self.probed.filter(|_| entries.iter().any(|it| matches!(it.identity, Identity::AnyOf(_))))
        {
            if is_by_position && self.detector().is_none() {
                devices = self.by_position(probed, entries);
            } else {
                devices = self.most_favourable(probed, entries);
            }
        }
        // Cores are counted by the node's line, so that has to be true first.
        let untrue = self.probed.filter(|it| it.shape_like(grids.declared).is_none());
        let of_entry = |(entry, &device)| self.remarks(entry, device, entries).into_iter().map(move |it| (it, entry));
        let remarks = entries.iter().zip(&devices).flat_map(of_entry).collect_vec();
        for (mut finding, entry) in remarks.iter().cloned().unique_by(|it| it.0.clone()) {
            let concerned =
                remarks.iter().filter(|it| it.0 == finding).filter_map(|it| it.1.files.first()).collect_vec();
            let is_of_some = concerned.len() < entries.iter().filter(|it| it.line == entry.line).count();
            if finding.is_wrong() && is_of_some && entry.device().is_some() && finding.at == entry.place() {
                finding.text = format!("for {}, {}", Text::from(file_list(concerned)), finding.text);
            }
            match untrue.filter(|_| finding.verdict != Verdict::Wrong(Effect::OtherHardware)) {
                _ if !finding.is_wrong() => self.add(finding),
                Some(probed) => {
                    finding.text += ". Slurm counts cores by the sockets in slurm.conf, which the node does not have";
                    self.mistake(finding, Cure::Lines(self.with_real_grid(probed)));
                }
                None => self.mistake(finding, Cure::Relist),
            }
        }
        if let Some(probed) = self.probed.filter(|_| is_by_position && !self.has_mistakes()) {
            self.check_numbering(probed, entries);
        }
        self.check_restricted_cores(entries, grids);
    }

    fn is_listed_by_library(&self, entries: &[Entry]) -> bool {
        self.detector().is_some_and(Detector::has_library) && entries.iter().all(|entry| entry.is_detected)
    }

    /// All that there is to say of the entry if it is this device.
    pub fn remarks(&self, entry: &Entry, device: Option<usize>, entries: &[Entry]) -> Vec<Finding<Place>> {
        let (at, grids, mut remarks) = (entry.place(), Grids::of(self), Vec::new());
        let mut affinity = entry.pairs(self.lines).and_then(|pairs| Affinity::written(pairs, grids, self.version));
        let Some((probed, device)) = self.probed.zip(device) else {
            // Detection may put other cores in their place.
            let is_final =
                self.probed.is_some() || Setting::of(self.lines, self.version).is_none_or(|it| it.detector.is_none());
            let remark = affinity.filter(|_| is_final).and_then(|it| it.judge(None, grids, self.version));
            return Vec::from_iter(remark.map(|(verdict, text)| at.says(verdict, text)));
        };
        let (own, locality) = (&probed.devices[device], &probed.localities[device]);
        let model = || [Some(&own.gpu.model), own.profile].iter().flatten().join(" ");
        if let Some(kind) = entry.kind {
            let kind_of = |other| entries.iter().find(|it| it.device() == Some(other)).and_then(|it| it.kind);
            let differing = probed.devices.iter().zip(0..).filter(|(other, _)| other.kind != own.kind);
            let others =
                differing.map(|(other, index)| (other, if entry.device().is_some() { kind_of(index) } else { None }));
            let text = |verb| format!("the type {} {verb} {}", Text::from(kind), model());
            let is_on_two = others.clone().any(|(_, theirs)| theirs == Some(kind));
            remarks.extend(match truth(kind, own, others) {
                Truth::False => Some(at.wrong(Effect::OtherHardware, text("does not name its"))),
                Truth::Unclear => Some(at.says(Verdict::Unchecked, text("may or may not name its"))),
                Truth::Fits => is_on_two.then(|| {
                    at.says(Verdict::Advice, format!("the type {} stands for several models", Text::from(kind)))
                }),
            });
        }

        let mut at = at;
        if entry.is_detected && own.gpu.locality_source != LocalitySource::Machine {
            let must_match = self.detector().is_some_and(Detector::has_library);
            if let Some(written) =
                affinity.as_ref().filter(|it| must_match && it.cores.as_ref() != Some(&locality.cores))
            {
                let text = format!(
                    "{} differs from the detected {}, so slurmd drops the GPU",
                    written.subject, locality.cores
                );
                remarks.push(at.wrong(Effect::Drained, text));
                return remarks;
            }
            at = Setting::of(self.lines, self.version).map_or(at, |setting| Place::Gres(setting.line));
            affinity = Some(Affinity::detected(&probed.localities[entry.device().unwrap_or(device)]));
        }
        match affinity {
            Some(affinity) => {
                let remark = affinity.judge(Some(locality), grids, self.version);
                remarks.extend(remark.map(|(verdict, text)| at.says(verdict, text)));
            }
            None if !entry.is_detected && own.sockets.len() < grids.real.sockets => {
                remarks.push(at.says(Verdict::Advice, "it has no Cores=, so jobs are not kept near their GPU"));
            }
            None => {}
        }
        remarks
    }

    /// Where the report has no minors, a line is wrong only if no way to pair files with GPUs makes all right.
    fn most_favourable(&mut self, probed: &Probed, entries: &[Entry]) -> Vec<Option<usize>> {
        let candidates = |entry: &Entry| match entry.identity {
            Identity::AnyOf(vendor) => probed.of_vendor(vendor).collect_vec(),
            _ => Vec::from_iter(entry.device()),
        };
        let fits = |entry: &Entry, device| !self.remarks(entry, Some(device), entries).iter().any(Finding::is_wrong);
        let options =
            entries.iter().map(|entry| candidates(entry).into_iter().filter(|&it| fits(entry, it)).collect_vec());
        let options = options.collect_vec();
        let mut owners = vec![None; probed.devices.len()];
        let unpaired =
            (0..entries.len()).filter(|&entry| !pair(entry, &options, &mut owners, &mut BTreeSet::new())).collect_vec();
        for &entry in &unpaired {
            let free = candidates(&entries[entry]).into_iter().find(|&device| owners[device].is_none());
            free.into_iter().for_each(|device| owners[device] = Some(entry));
        }
        for (entry, fitting) in entries.iter().zip(&options).filter(|_| unpaired.is_empty()) {
            if fitting.len() < candidates(entry).len() {
                let text = "the report has no minors, so it does not tell which GPUs these files are";
                self.add(
                    entry
                        .place()
                        .says(Verdict::Unchecked, text)
                        .then("`hwmuster --probe --format json` on the node does"),
                );
            }
        }
        (0..entries.len()).map(|entry| owners.iter().position(|&owner| owner == Some(entry))).collect()
    }

    /// Without a device cgroup, a job is only told a number, which its runtime looks up in an order of its own.
    fn by_position(&self, probed: &Probed, entries: &[Entry]) -> Vec<Option<usize>> {
        let device = |(position, entry): (usize, &Entry)| {
            let vendor = match entry.identity {
                Identity::AnyOf(vendor) => vendor,
                _ => probed.devices[entry.device()?].gpu.vendor,
            };
            let minor = || entry.files.first()?.strip_prefix("/dev/nvidia")?.parse().ok();
            probed.numbered(vendor, if self.version >= Version::INDEX_IN_LIST { position } else { minor()? })
        };
        entries.iter().enumerate().map(device).collect()
    }

    fn check_numbering(&mut self, probed: &Probed, entries: &[Entry]) {
        let Some(listed) = entries.iter().map(Entry::device).collect::<Option<Vec<_>>>() else { return };
        let vendors = || listed.iter().map(|&device| probed.devices[device].gpu.vendor);
        let is_foreseeable = |vendor| {
            vendor == Vendor::Nvidia || (self.version >= Version::INDEX_IN_LIST && !probed.may_have_partitions(vendor))
        };
        let needs_cgroup = |entry: &Entry, cause: String| {
            (entry.place().wrong(Effect::OtherHardware, cause).then(format!("Set {CONSTRAIN_DEVICES}")), Cure::None)
        };
        let used = self.by_position(probed, entries);
        let stray = used.iter().position(|device| device.is_none_or(|device| !listed.contains(&device)));
        let (finding, cure) = if let Some(at) =
            listed.iter().position(|&device| probed.devices[device].gpu.mig.is_some())
        {
            needs_cgroup(&entries[at], "it has MIG instances, whose UUIDs Slurm cannot tell a job".into())
        } else if !vendors().all_equal() {
            needs_cgroup(&entries[0], "it has GPUs of several vendors, which each number theirs from 0".into())
        } else if !vendors().all(is_foreseeable) {
            return;
        } else if let Some(at) = stray {
            let file = Text::from(entries[at].files.concat());
            needs_cgroup(
                &entries[at],
                format!("the list leaves out a GPU, so the number that a job is told for {file} is another's"),
            )
        } else {
            let mistakes = entries.iter().zip(used).flat_map(|(entry, device)| self.remarks(entry, device, entries));
            let Some(mistake) = mistakes.into_iter().find(Finding::is_wrong) else { return };
            if self.version < Version::INDEX_IN_LIST {
                let finding = Finding { text: MINORS_OUT_OF_ORDER.into(), ..mistake };
                return self.mistake(finding.then(format!("Set {CONSTRAIN_DEVICES}")), Cure::None);
            }
            let order = if probed.devices[listed[0]].rocm_index.is_some() { "ROCm's" } else { "PCI" };
            let text = format!(
                "Slurm's list of the GPUs is not in {order} order, so the number that a job is told is another GPU's"
            );
            let next_step = format!("List them in that order, or set {CONSTRAIN_DEVICES}");
            (Finding { text, ..mistake }.then(next_step), Cure::Reorder)
        };
        self.mistake(finding, cure);
    }

    /// Slurm gives each GPU in turn the first of its cores that are free.
    fn check_restricted_cores(&mut self, entries: &[Entry], grids: Grids) {
        let (key, node) = ("RestrictedCoresPerGPU", &self.lines.node);
        let Some(count) = node.number(key).filter(|&count| count > 0 && self.version >= Version::RESTRICTED_CORES)
        else {
            return;
        };
        let cores_of = |entry: &Entry| match entry.device().zip(self.probed).filter(|_| entry.is_detected) {
            Some((device, probed)) => Some(probed.localities[device].cores.clone()),
            None => Affinity::written(entry.pairs(self.lines)?, grids, self.version)?.cores,
        };
        let kept = node.get("CpuSpecList").and_then(core_list).unwrap_or_default();
        let mut taken: BTreeSet<_> = kept.iter().map(|cpu| cpu / grids.declared.threads as u32).collect();
        let mut fits = |cores: CpuSet| cores.iter().filter(|&core| taken.insert(core)).take(count).count() == count;
        let text = if entries.is_empty() {
            "the node has no GPU"
        } else if !self.tracks_each(entries) {
            "its GPUs have no Cores="
        } else if !entries.iter().filter_map(cores_of).all(&mut fits) {
            "its GPUs do not have that many cores each"
        } else {
            return;
        };
        self.mistake(Place::Key(key).wrong(Effect::Drained, format!("it has {key}={count}, and {text}")), Cure::None);
    }
}

/// Finds the entry a device among its options, by moving others on if need be.
fn pair(entry: usize, options: &[Vec<usize>], owners: &mut [Option<usize>], seen: &mut BTreeSet<usize>) -> bool {
    options[entry].iter().any(|&device| {
        let is_free = seen.insert(device) && owners[device].is_none_or(|owner| pair(owner, options, owners, seen));
        owners[device] = if is_free { Some(entry) } else { owners[device] };
        is_free
    })
}
