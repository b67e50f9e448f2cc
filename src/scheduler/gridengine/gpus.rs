//! The part of a host's [`Target`] that describes its GPUs.

use itertools::Itertools;

use super::{
    Settings,
    complex::{DEVICES, FAULTY, HOLDERS, REQUEST, has_plain_ids, map_ids, number},
    devices::{self, Device, Offer},
    fence,
    host::Target,
    objects::{HOOKED, WITH_GPUS},
    queues::CALL_OURS,
    settings::Flavour,
};
use crate::scheduler::{
    DesiredNode,
    scheme::{Scheme, fits_model},
};

const MIXED: &str = "mixed";

impl<'a> Target<'a> {
    /// Gives the number of devices.
    pub fn add_gpus(&mut self, node: &DesiredNode, settings: &Settings, scheme: Option<&Scheme>) -> usize {
        let gpu = self.gpu.clone();
        let hooks = settings.hooks && gpu.is_counter();
        let (mut offers, notes) = devices::offers(node, hooks || gpu.is_map());
        self.notes.extend(notes);
        if offers.is_empty() {
            if self.host.value(&self.gpu.name).is_some_and(|current| gpu.same(current, "0")) {
                self.keep(&gpu.name);
            }
            return 0;
        }
        self.groups.insert(WITH_GPUS.into());
        self.keep_known_uuids(node, &mut offers);
        let mut healthy = offers.len();
        if hooks && self.add_hooks(node, settings, &offers) {
            let faulty = devices::read_addresses(self.host.value(FAULTY).unwrap_or_default());
            healthy = offers.iter().filter(|offer| !faulty.contains(&offer.device.pci)).count();
            // The fence sees to a count that a reservation has kept too high.
            let is_lagging = |&count: &usize| healthy < count && count <= offers.len() && !faulty.is_empty();
            healthy = fence::our_count(self.host, &gpu).filter(is_lagging).unwrap_or(healthy);
            [FAULTY, HOLDERS].into_iter().for_each(|key| self.keep(key));
        }
        let value = match gpu.kind.as_str() {
            "RSMAP" => self.resource_map(node, settings, &offers),
            "BOOL" => "TRUE".into(),
            _ => healthy.to_string(),
        };
        self.set_as(gpu, value);
        self.add_model_and_memory(node, &offers, scheme);
        offers.len()
    }

    /// A probe that asked no driver knows less than the scheduler does, and must not overwrite its UUIDs.
    fn keep_known_uuids(&self, node: &DesiredNode, offers: &mut [Offer]) {
        let known = fence::listed_devices(self.host);
        for Offer { device, .. } in offers.iter_mut().filter(|offer| is_assumed(node, &offer.device)) {
            if let Ok(known) = known.iter().filter(|known| known.pci == device.pci).exactly_one() {
                device.id = known.id.clone();
            }
        }
    }

    fn add_hooks(&mut self, node: &DesiredNode, settings: &Settings, offers: &[Offer]) -> bool {
        if self.state.may_ask.as_ref().is_some_and(|hosts| !hosts.contains(&node.name.key())) {
            let problem = "the hooks must ask the qmaster, so they are off here. Make it a submit host with qconf -as";
            self.problems.push(problem.into());
            return false;
        }
        self.set(DEVICES, devices::write_list(offers.iter().map(|offer| &offer.device)));
        let gpu = self.gpu.clone();
        self.set(REQUEST, format!("{}/{}", gpu.name, gpu.consumable));
        if settings.install_hooks && self.host.local_hook {
            let problem = "its local configuration has a prolog or epilog, which ours would hide";
            self.problems.push(format!("{problem}. {CALL_OURS}"));
        } else if settings.install_hooks {
            self.groups.insert(HOOKED.into());
        }
        true
    }

    fn resource_map(&self, node: &DesiredNode, settings: &Settings, offers: &[Offer]) -> String {
        // Characteristics in brackets are the administrator's, and ids from PCI order are only our assumption.
        let assumed = |offer: &Offer| is_assumed(node, &offer.device);
        let is_gone = |id: &str| is_uuid(id) && !offers.iter().any(|offer| offer.device.id == id);
        let is_true = |map| !map_ids(map).iter().any(|id| id.split(':').next().is_some_and(is_gone));
        let better = |&map: &&'a str| {
            map.contains('[')
                || offers.iter().any(assumed) && !has_plain_ids(map)
                || settings.only_fences && is_true(map)
        };
        if let Some(current) =
            self.host.value(&self.gpu.name).filter(|map| number(map) == Some(offers.len() as f64)).filter(better)
        {
            return current.to_owned();
        }
        // No prolog of ours comes between the map and the runtime.
        let id = |Offer { device: Device { id, cpus, .. }, rocm_index, .. }: &Offer| {
            let id = rocm_index.map_or_else(|| id.clone(), |index| index.to_string());
            match self.state.flavour {
                Flavour::Uge => format!("{id}:{}", devices::topology_mask(&node.hardware, cpus)),
                Flavour::Sge | Flavour::Ocs => id,
            }
        };
        format!("{}({})", offers.len(), offers.iter().sorted_by_key(|offer| offer.rocm_index).map(id).join(" "))
    }

    /// The host's word for the model, if that is the site's own and says nothing false.
    pub fn sites_model(&self, node: &DesiredNode) -> Option<&'a str> {
        let gpus = &node.hardware.gpus;
        let is_ours =
            |word: &str| word == MIXED || word.starts_with("MIG_") || gpus.iter().any(|it| it.model.word() == word);
        let word = self.host.value(&self.model.as_ref()?.name)?;
        (!is_ours(word) && gpus.iter().all(|gpu| fits_model(word, gpu))).then_some(word)
    }

    /// A host has one value of each, and a job that selects by them may get any of its devices.
    fn add_model_and_memory(&mut self, node: &DesiredNode, offers: &[Offer], scheme: Option<&Scheme>) {
        if let Some(complex) = self.model.clone() {
            let is_new = self
                .host
                .value(&complex.name)
                .is_none_or(|word| !node.hardware.gpus.iter().all(|gpu| fits_model(word, gpu)));
            let is_whole = node.hardware.gpus.iter().all(|gpu| !gpu.is_split());
            let of_like = scheme.and_then(|scheme| scheme.model.as_deref()).filter(|_| is_new && is_whole);
            let ours = offers.iter().map(|offer| offer.model.as_str()).all_equal_value().ok();
            let model = self.sites_model(node).or(of_like).or(ours).unwrap_or_else(|| {
                self.notes.push("its GPUs differ, so gpu_model is mixed and gpu_mem is that of the smallest".into());
                MIXED
            });
            self.set_as(complex, model.to_owned());
        }
        let Some(complex) = self.memory.clone() else { return };
        // A new driver sets aside a little more or less. A consumable is the administrator's way of sharing GPUs.
        let fits = |mib: u64| {
            let current = self.host.value(&complex.name).and_then(|current| complex.read_mib(current));
            current.is_some_and(|current| current.abs_diff(mib) <= mib / 50)
        };
        match offers.iter().map(|offer| offer.memory_mib).min().flatten() {
            Some(mib) if !complex.is_consumable() && !fits(mib) => self.set_as(complex.clone(), complex.write_mib(mib)),
            _ => self.keep(&complex.name),
        }
    }

    /// The hooks' list counts too, since a fence on one GPU lowers the number.
    pub fn has_surplus_gpus(&self) -> bool {
        let count = self.host.value(&self.gpu.name).and_then(number);
        count > Some(self.gpus as f64) || fence::listed_devices(self.host).len() > self.gpus
    }

    /// Whether the hooks' list or our RSMAP has other devices than the node's driver. An index fits any whole GPU.
    pub fn has_stale_devices(&self, node: &DesiredNode) -> bool {
        let is_ours = |map: &&str| self.gpu.is_map() && self.host.groups.contains(WITH_GPUS) && !map.contains('[');
        let written =
            match (self.host.value(DEVICES).map(devices::read_list), self.host.value(&self.gpu.name).filter(is_ours)) {
                (Some(Ok(list)), _) => list.into_iter().map(|device| (Some(device.pci), device.id)).collect_vec(),
                (_, Some(map)) => {
                    map_ids(map).iter().filter_map(|id| Some((None, id.split(':').next()?.into()))).collect()
                }
                _ => return false,
            };
        let found = devices::offers(node, true).0.into_iter().map(|offer| offer.device).collect_vec();
        let is_found = |(pci, id): &(Option<_>, String)| {
            let fits = |it: &Device| if is_uuid(id) { it.id == *id } else { !it.id.starts_with("MIG-") };
            found.iter().any(|it| pci.is_none_or(|pci| pci == it.pci) && fits(it))
        };
        !found.iter().any(|device| is_assumed(node, device))
            && (written.len() != found.len() || !written.iter().all(is_found))
    }
}

fn is_uuid(id: &str) -> bool {
    id.starts_with("GPU-") || id.starts_with("MIG-")
}

fn is_assumed(node: &DesiredNode, device: &Device) -> bool {
    !device.has_uuid() && node.hardware.gpu(device.pci).is_some_and(|gpu| gpu.minor_assumed)
}
