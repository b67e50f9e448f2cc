//! Checks what else a GPU's line may have: `Flags=` and `Links=`.

use itertools::Itertools;

use super::{
    entry::Entry,
    judge::{Cure, Judge, Place},
};
use crate::{
    hardware::counted,
    scheduler::slurm::{
        detector::Detector,
        finding::{At, Effect, Verdict},
        pairs::Pairs,
        version::Version,
    },
};

impl Judge<'_> {
    /// Where the library's links for a GPU have their -1.
    fn place_in_library(&self, entry: &Entry) -> Option<usize> {
        let probed = self.probed?;
        let gpu = probed.devices[entry.device()?].gpu;
        probed.hardware.gpus.iter().filter(|other| other.vendor == gpu.vendor).position(|other| other.pci == gpu.pci)
    }

    /// Without a device cgroup, only `CUDA_VISIBLE_DEVICES` keeps a job on its own GPU.
    pub fn check_variables(&mut self, entries: &[Entry]) {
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
    pub fn check_count_only(&mut self, entries: &[Entry]) {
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

    pub fn check_links(&mut self, entries: &[Entry]) {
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
                Some(links)
                    if links.len() > entries.len()
                        && self.version >= Version::LINKS_MUST_FIT
                        && self.tracks_each(entries) =>
                {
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
}
