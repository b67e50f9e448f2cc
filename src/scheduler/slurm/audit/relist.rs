//! Makes a node's GPU lines and its `Gres=` true, and changes no more of them than that takes.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{
    autodetect::Setting,
    cores::Affinity,
    detection::is_part_of_name,
    entry::Entry,
    judge::Judge,
    lines::{CORE_KEYS, FILE_KEYS, GresLine, Lines, file_list},
    probed::{Identity, Probed},
    processors::Grids,
    records::Record,
    types::{Truth, is_profile, truth},
};
use crate::{
    hardware::CpuSet,
    scheduler::slurm::{
        definition::device_files,
        devices::links,
        pairs::{Pairs, count},
        version::Version,
    },
};

const LINK_KEYS: [&str; 2] = ["Links", "Link"];
const NEEDS_MINORS: &str = "the report does not tell which device file is which GPU. One from `hwmuster --probe \
                                --format json` on the node does";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    InPlace,
    InRuntimeOrder,
    /// Where detection gives what the controller refuses, only explicit lines help.
    WithoutDetection,
}

/// A GPU in the new list.
struct Item<'a> {
    /// The line that it takes its other keys from.
    line: Option<usize>,
    /// `None` for one that the report does not tell of, which stays as it is.
    device: Option<usize>,
    /// Empty for one that is left to detection.
    files: Vec<String>,
    kind: Option<&'a str>,
    /// `None` where the line's stay.
    cores: Option<String>,
}

struct Relister<'a> {
    judge: &'a Judge<'a>,
    probed: &'a Probed<'a>,
    detects: bool,
    /// Detection is being turned off, so the lines must say what it did.
    replaces_detection: bool,
}

/// `Err` says why that cannot be done safely.
pub fn relist<'a>(judge: &'a Judge<'a>, depth: Depth) -> Result<Lines, String> {
    let probed = judge.probed.filter(|probed| !probed.is_blind).ok_or("no report tells of its GPUs")?;
    let replaces_detection = depth == Depth::WithoutDetection && judge.detector().is_some();
    let relister =
        Relister { judge, probed, detects: judge.detector().is_some() && !replaces_detection, replaces_detection };
    let mut items = relister.kept();
    relister.add_missing(&mut items)?;
    for item in &mut items {
        item.kind = relister.kind(item);
        item.line = relister.line_of_its_type(item).or(item.line);
        item.cores = relister.cores(item);
    }
    items.sort_by_key(|item| (item.line.is_none(), item.line));
    relister.check_certain(&items)?;
    if depth == Depth::InRuntimeOrder {
        items.sort_by_key(|item| item.device.map(|device| (probed.devices[device].rocm_index, device)));
    }
    Ok(relister.lines(&items, depth))
}

impl<'a> Relister<'a> {
    fn gpu_lines(&self) -> impl Iterator<Item = (usize, &'a Pairs)> + use<'a> {
        self.judge.lines.gres.iter().map(|line| &line.pairs).enumerate().filter(|(_, pairs)| pairs.has("Name", "gpu"))
    }

    fn pairs_of(&self, item: &Item) -> Option<&'a Pairs> {
        Some(&self.judge.lines.gres[item.line?].pairs)
    }

    fn was_listed(&self, item: &Item) -> bool {
        self.pairs_of(item).is_some_and(|pairs| device_files(pairs).contains(&item.files))
    }

    /// The GPUs that the lines list and the node has, each once.
    fn kept(&self) -> Vec<Item<'a>> {
        let (probed, mut items) = (self.probed, Vec::<Item>::new());
        let records = self.gpu_lines().map(|(index, pairs)| Record {
            line: Some(index),
            name: "gpu",
            kind: pairs.get("Type"),
            devices: device_files(pairs),
            count: 0,
        });
        let entries =
            records.flat_map(|record| Entry::all_of(&record, Some(probed))).unique_by(|entry| entry.files.clone());
        for Entry { line, kind, files, identity, .. } in entries {
            let item = |device, files| Item { line, device, files, kind, cores: None };
            match identity {
                Identity::Device(device) => items.push(item(Some(device), files)),
                Identity::Unmodelled => items.push(item(None, files)),
                Identity::AnyOf(vendor) => {
                    let mut free =
                        probed.of_vendor(vendor).filter(|&it| items.iter().all(|item| item.device != Some(it)));
                    let is_usual = probed.devices.iter().any(|device| device.files == files);
                    let device = free.next().filter(|_| is_usual || !self.has_too_many());
                    items.extend(device.map(|device| item(Some(device), files)));
                }
                Identity::Sliced(gpu) => {
                    let instances =
                        probed.devices.iter().enumerate().filter(|it| it.1.gpu.pci == probed.hardware.gpus[gpu].pci);
                    items.extend(instances.map(|(device, instance)| item(Some(device), instance.files.clone())));
                }
                Identity::Absent | Identity::NoGpu => {}
            }
        }
        items.into_iter().unique_by(|item| (item.device, item.files.clone())).collect()
    }

    fn has_too_many(&self) -> bool {
        self.gpu_lines().flat_map(|(_, pairs)| device_files(pairs)).unique().count() > self.probed.devices.len()
    }

    /// Up to the number in `Gres=`. Each joins a line that is short of GPUs, if there is one.
    fn add_missing(&self, items: &mut Vec<Item<'a>>) -> Result<(), String> {
        let (probed, declared) = (self.probed, self.judge.lines.declared("gpu"));
        let wanted = self.judge.lines.declared_count("gpu");
        let is_declared = |device: usize| declared.iter().any(|it| it.0.is_none_or(|kind| self.fits(kind, device)));
        let free = (0..probed.devices.len()).filter(|&device| items.iter().all(|item| item.device != Some(device)));
        // The site may have left a GPU of another model out on purpose, such as one for a display.
        let kinds = items.iter().filter_map(|item| Some(&probed.devices[item.device?].kind)).collect_vec();
        let is_named = |device: usize| {
            declared.iter().any(|it| {
                it.0.is_some_and(|kind| is_part_of_name(kind, &probed.devices[device]) && self.fits(kind, device))
            })
        };
        let is_meant = |&device: &usize| match kinds.is_empty() {
            true => is_declared(device) || !(0..probed.devices.len()).any(is_declared),
            false => {
                kinds.contains(&&probed.devices[device].kind)
                    || is_named(device)
                    || declared.len() > kinds.iter().unique().count()
            }
        };
        for device in free.filter(is_meant).sorted_by_key(|&device| !is_declared(device)).collect_vec() {
            if items.len() >= wanted {
                break;
            }
            let size = |pairs: &Pairs| pairs.get("Count").and_then(count).unwrap_or(1).max(device_files(pairs).len());
            let is_short = |&(index, pairs): &(usize, &Pairs)| {
                items.iter().filter(|it| it.line == Some(index)).count() < size(pairs)
            };
            let is_unfit = |(_, pairs): &(usize, &Pairs)| {
                (!self.are_near(pairs, device), pairs.get("Type").is_some_and(|it| !self.fits(it, device)))
            };
            let line = self.gpu_lines().filter(is_short).min_by_key(is_unfit);
            let has_files = !self.detects
                || self.gpu_lines().any(|(_, pairs)| pairs.any_of(&FILE_KEYS).is_some() && line.is_some());
            let own = &probed.devices[device];
            let unused = || {
                probed.devices.iter().map(|it| &it.files).find(|files| items.iter().all(|item| item.files != **files))
            };
            let files = if own.assumed { unused().unwrap_or(&own.files) } else { &own.files };
            if items.iter().any(|item| item.device.is_none()) || (has_files && files.is_empty()) {
                return Err("the report does not tell of all the devices".into());
            }
            let files = if has_files { files.clone() } else { Vec::new() };
            let (line, kind) = (line.map(|it| it.0), line.and_then(|it| it.1.get("Type")));
            let place = items
                .iter()
                .position(|item| (item.line.is_none(), item.line, item.device) > (line.is_none(), line, Some(device)));
            items.insert(place.unwrap_or(items.len()), Item { line, device: Some(device), files, kind, cores: None });
        }
        Ok(())
    }

    fn fits(&self, kind: &str, device: usize) -> bool {
        let devices = &self.probed.devices;
        truth(kind, &devices[device], devices.iter().map(|other| (other, None))) != Truth::False
    }

    /// The site's own name if one is true of the device. That in slurm.conf goes first, since jobs ask for it.
    fn kind(&self, item: &Item<'a>) -> Option<&'a str> {
        let declared = self.judge.lines.declared("gpu").into_iter().filter_map(|it| it.0).collect_vec();
        let listed = || self.gpu_lines().filter_map(|(_, pairs)| pairs.get("Type"));
        let Some(device) = item.device else { return item.kind };
        if declared.is_empty() && (item.kind.is_some() || listed().next().is_none()) {
            return item.kind;
        }
        let own = &self.probed.devices[device];
        let same = declared.iter().copied().filter(|it| item.kind.is_some_and(|kind| kind.eq_ignore_ascii_case(it)));
        let detected =
            declared.iter().copied().filter(|kind| is_part_of_name(kind, own)).sorted_by_key(|it| Reverse(it.len()));
        let names = same.chain(detected).chain(declared.iter().copied()).chain(item.kind).chain(listed());
        // A job that asks for a model expects the whole GPU, unless the site has called its instances so.
        let was_listed = self.was_listed(item);
        let is_apt = |kind: &str| own.profile.is_none() || is_profile(kind) || (was_listed && item.kind == Some(kind));
        names.into_iter().find(|kind| is_apt(kind) && self.fits(kind, device)).or(own.kind.as_deref())
    }

    /// A line that is true of the GPU as it stands, where its own has another type.
    fn line_of_its_type(&self, item: &Item) -> Option<usize> {
        let is_plain = |pairs: &Pairs| pairs.any_of(&["MultipleFiles", "Links", "Link"]).is_none();
        let own = self.pairs_of(item)?;
        let device = item.device.filter(|_| own.get("Type") != item.kind && is_plain(own))?;
        let is_it = |pairs: &Pairs| pairs.get("Type") == item.kind && is_plain(pairs) && self.are_near(pairs, device);
        self.gpu_lines().find(|(_, pairs)| is_it(pairs)).map(|(index, _)| index)
    }

    fn are_near(&self, pairs: &Pairs, device: usize) -> bool {
        let (grids, version, locality) = (Grids::of(self.judge), self.judge.version, &self.probed.localities[device]);
        Affinity::written(pairs, grids, version).is_none_or(|affinity| match self.detects {
            true => affinity.cores.as_ref() == Some(&locality.cores),
            false => affinity.judge(Some(locality), grids, version).is_none_or(|it| it.0.effect().is_none()),
        })
    }

    fn cores(&self, item: &Item) -> Option<String> {
        let (device, version, grids) = (item.device?, self.judge.version, Grids::of(self.judge));
        let has_cores = |pairs: &Pairs| pairs.any_of(&CORE_KEYS).is_some();
        let wants_some = match self.pairs_of(item) {
            Some(pairs) if has_cores(pairs) => !self.are_near(pairs, device),
            Some(_) => self.replaces_detection,
            None => !self.detects && (self.gpu_lines().next().is_none() || self.gpu_lines().any(|it| has_cores(it.1))),
        };
        // From 24.11, they must fit the sockets that slurmd registers.
        let grid = if version >= Version::WHOLE_SOCKETS { grids.registered } else { grids.declared };
        let shape = self.probed.shape_like(grid).filter(|_| wants_some)?;
        let sockets = shape.sockets_for(self.probed.devices[device].gpu, self.probed.hardware, version);
        let cores = match version {
            _ if self.detects => self.probed.localities[device].cores.clone(),
            _ if version < Version::GRES_CORES => grid.cpus_of(grid.cores_of(&sockets)),
            _ => grid.cores_of(&sockets).map(|core| core as u32).collect::<CpuSet>(),
        };
        Some(cores.to_string())
    }

    /// Under a device cgroup a job gets the GPU that has the file, so assumed files may carry only what holds for all.
    fn check_certain(&self, items: &[Item]) -> Result<(), String> {
        let probed = self.probed;
        let is_guess = |item: &Item| {
            let is_assumed = |&device: &usize| probed.devices[device].assumed && !item.files.is_empty();
            let Some(device) = item.device.filter(is_assumed) else { return false };
            let (pairs, is_new) = (self.pairs_of(item), !self.was_listed(item));
            let gets_type = item.kind.is_some() && (is_new || item.kind != pairs.and_then(|it| it.get("Type")));
            let gets_cores =
                item.cores.is_some() || (is_new && pairs.is_some_and(|it| it.any_of(&CORE_KEYS).is_some()));
            probed.of_vendor(probed.devices[device].gpu.vendor).any(|other| {
                (gets_type && probed.devices[other].kind != probed.devices[device].kind)
                    || (gets_cores && probed.localities[other] != probed.localities[device])
            })
        };
        let goes_by_file = self.judge.site.constrains_devices || self.detects;
        if goes_by_file && items.iter().any(is_guess) { Err(NEEDS_MINORS.into()) } else { Ok(()) }
    }

    fn lines(&self, items: &[Item], depth: Depth) -> Lines {
        let old = self.judge.lines;
        let joins = |a: &Item, b: &Item| {
            let are_plain = a.files.len() == b.files.len() && a.files.len() <= 1;
            (a.line, a.kind, &a.cores) == (b.line, b.kind, &b.cores) && are_plain
        };
        let runs = items.chunk_by(joins).filter(|run| run[0].line.is_some() || !run[0].files.is_empty()).collect_vec();
        let mut places = runs.iter().map(|run| run[0].line).collect_vec();
        if depth == Depth::InRuntimeOrder {
            places.sort_by_key(|line| (line.is_none(), *line));
        }
        let at =
            |place| runs.iter().zip(&places).filter(move |it| *it.1 == place).map(|(run, _)| self.line(run, items));
        let mut gres = Vec::new();
        for (index, line) in old.gres.iter().enumerate() {
            let first = gres.len();
            if line.pairs.has("Name", "gpu") {
                gres.extend(at(Some(index)).map(|pairs| GresLine { pairs, ..*line }));
            } else {
                gres.push(line.clone());
            }
            // A line that goes may also have been the node's AutoDetect.
            let detection = line.pairs.only(&["AutoDetect"]);
            if gres.len() == first && line.is_named && detection != Pairs::default() {
                gres.push(GresLine { pairs: detection, ..*line });
            }
        }
        if self.replaces_detection && self.judge.version >= Version::AUTODETECT_OFF {
            let own = gres.iter_mut().filter(|line| line.is_named && line.pairs.get("AutoDetect").is_some());
            own.for_each(|line| line.pairs.set("AutoDetect", "off"));
            if Setting::of(old, self.judge.version).is_some_and(|setting| !old.gres[setting.line].is_named) {
                gres.push(GresLine::added(Pairs::of("AutoDetect", "off")));
            }
        }
        gres.extend(at(None).map(GresLine::added));
        self.declare(Lines { node: old.node.clone(), gres }, items)
    }

    fn line(&self, run: &[Item], items: &[Item]) -> Pairs {
        let (first, version) = (&run[0], self.judge.version);
        let mut pairs =
            first.line.map_or_else(|| Pairs::of("Name", "gpu"), |index| self.judge.lines.gres[index].pairs.clone());
        if let Some(kind) = first.kind {
            pairs.set("Type", kind);
        }
        if !first.files.is_empty() && device_files(&pairs).iter().ne(run.iter().map(|item| &item.files)) {
            let key = if first.files.len() > 1 {
                "MultipleFiles"
            } else {
                pairs.any_of(&FILE_KEYS[1..]).map_or("File", |it| it.0)
            };
            pairs = pairs.without(&FILE_KEYS.into_iter().filter(|&other| other != key).collect_vec());
            pairs.set(
                key,
                if first.files.len() > 1 {
                    first.files.join(",")
                } else {
                    file_list(run.iter().flat_map(|it| &it.files))
                },
            );
        }
        if pairs.get("Count").map_or(first.files.is_empty() && run.len() > 1, |text| count(text) != Some(run.len())) {
            pairs.set("Count", run.len());
        }
        if let Some(cores) = &first.cores {
            let usual = if version >= Version::GRES_CORES { "Cores" } else { "CPUs" };
            pairs.set(pairs.any_of(&CORE_KEYS).map_or(usual, |it| it.0), cores);
        }
        let place = if self.detects { first.device } else { items.iter().position(|item| std::ptr::eq(item, first)) };
        let still_fits =
            |list: &str| list.split(',').count() == items.len() && list.split(',').position(|it| it == "-1") == place;
        if let Some((key, _)) = pairs.any_of(&LINK_KEYS).filter(|it| !still_fits(it.1)) {
            let gpu = |item: &Item| {
                Some(&self.probed.devices[item.device?])
                    .filter(|it| it.profile.is_none() && !it.assumed)
                    .map(|it| it.gpu)
            };
            let row: Option<Vec<_>> = items.iter().map(|peer| Some(links(gpu(first)?, gpu(peer)?))).collect();
            let row = row.filter(|_| run.len() == 1 && !self.detects);
            pairs = row.map_or_else(|| pairs.without(&LINK_KEYS), |row| pairs.and(key, row.iter().join(",")));
        }
        pairs
    }

    /// `Gres=` stays if the new list has all that it asks for, unless instances have made that longer.
    fn declare(&self, lines: Lines, items: &[Item]) -> Lines {
        let declared = lines.declared("gpu");
        let is_typed = declared.iter().any(|it| it.0.is_some()) || declared.is_empty();
        let count_of = |kind| items.iter().filter(|item| !is_typed || item.kind == kind).count();
        let listed = self.gpu_lines().map(|(_, pairs)| device_files(pairs).len()).sum::<usize>();
        let has_grown = items.len() > listed.max(lines.declared_count("gpu"));
        if !has_grown && !declared.is_empty() && declared.iter().all(|&(kind, count)| count_of(kind) >= count) {
            return lines;
        }
        let kinds = declared.iter().map(|it| it.0).chain(items.iter().map(|item| item.kind).filter(|_| is_typed));
        lines.with_declared("gpu", &kinds.unique().map(|kind| (kind, count_of(kind))).collect_vec())
    }
}
