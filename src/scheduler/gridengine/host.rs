//! The values and host groups that a node should have, and how a host differs from them.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{
    Settings,
    complex::{
        CPU_SLOTS, Complex, DEVICES, EXCLUSIVE, FAULTY, GPU, GPU_MEM, GPU_MODEL, KEYS, RECORD, REQUEST, RETIRED, SLOTS,
        has_plain_ids, map_ids, number,
    },
    devices::{self, Device, Offer},
    edit::Edit,
    objects::{FENCED, HOOKED, WITH_GPUS, size_group},
    queues::CALL_OURS,
    settings::{Flavour, Slot},
    state::{Host, State},
};
use crate::scheduler::{Change, DesiredNode, Presence, Sign};

/// Keys that are ours on every host. Any other is ours only while [`KEYS`] lists it.
const ALWAYS_OURS: [&str; 9] = [SLOTS, GPU, GPU_MODEL, GPU_MEM, DEVICES, REQUEST, FAULTY, KEYS, RETIRED];

/// A host as it should be. A value that is already as good as ours is taken over as it is spelt.
pub struct Target<'a> {
    state: &'a State,
    host: &'a Host,
    pub slots: usize,
    pub values: BTreeMap<String, (Complex, String)>,
    pub groups: BTreeSet<String>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

impl<'a> Target<'a> {
    fn empty(state: &'a State, host: &'a Host) -> Self {
        let (values, groups) = Default::default();
        Self { state, host, slots: 0, values, groups, problems: Vec::new(), notes: Vec::new() }
    }

    /// It stays an execution host, since the administrator's queues name it, but has no slot even for a reservation.
    pub fn retired(state: &'a State, host: &'a Host) -> Self {
        let mut target = Self::empty(state, host);
        target.set(SLOTS, "0".into());
        target.set(RETIRED, "true".into());
        target
    }

    pub fn of(node: &DesiredNode, settings: &Settings, state: &'a State, host: &'a Host) -> Self {
        let mut target = Self::empty(state, host);
        let (hardware, reserved) = (&node.hardware, &node.shares.reserved);
        target.slots = match settings.slot {
            Slot::Core => hardware.cores.len() - reserved.len(),
            Slot::Thread => hardware.cpus().len() - hardware.cpus_of(reserved).len(),
        };
        target.set(SLOTS, target.slots.to_string());
        target.groups.insert(size_group(target.slots));
        let gpus = target.add_gpus(node, settings);
        target.add_policy(node, settings, gpus);
        target
    }

    fn complex(&self, name: &str) -> Complex {
        self.state.complexes.find_or_standard(name, self.state.flavour)
    }

    fn current(&self, name: &str) -> Option<&'a str> {
        self.host.value(self.state.complexes.find(name).map_or(name, |complex| &complex.name))
    }

    fn set(&mut self, name: &str, value: String) {
        self.set_as(self.complex(name), value);
    }

    fn set_as(&mut self, complex: Complex, value: String) {
        let name = &complex.name;
        if !complex.accepts(&value) {
            let kind = &complex.kind;
            self.problems
                .push(format!("the complex {name} is {kind}, so it cannot be {value}. Change it with qconf -mc"));
            return;
        }
        let current = self.host.value(name).filter(|current| complex.same(current, &value));
        self.values.insert(name.clone(), (complex, current.map_or(value, str::to_owned)));
    }

    fn keep(&mut self, name: &str) {
        if let Some(current) = self.current(name) {
            self.set(name, current.to_owned());
        }
    }

    /// Gives the number of devices.
    fn add_gpus(&mut self, node: &DesiredNode, settings: &Settings) -> usize {
        let gpu = self.complex(GPU);
        let hooks = settings.hooks && gpu.is_counter();
        let (mut offers, notes) = devices::offers(node, hooks || gpu.is_map());
        self.notes.extend(notes);
        if offers.is_empty() {
            if self.current(GPU).is_some_and(|current| gpu.same(current, "0")) {
                self.keep(GPU);
            }
            return 0;
        }
        self.groups.insert(WITH_GPUS.into());
        self.keep_known_uuids(node, &mut offers);
        let mut healthy = offers.len();
        if hooks && self.add_hooks(node, settings, &offers) {
            let faulty = devices::read_addresses(self.host.value(FAULTY).unwrap_or_default());
            healthy = offers.iter().filter(|offer| !faulty.contains(&offer.device.pci)).count();
            self.keep(FAULTY);
        }
        let value = match gpu.kind.as_str() {
            "RSMAP" => self.resource_map(node, &offers),
            "BOOL" => "TRUE".into(),
            _ => healthy.to_string(),
        };
        self.set(GPU, value);
        self.add_model_and_memory(&offers);
        offers.len()
    }

    /// A probe that asked no driver knows less than the scheduler does, and must not overwrite its UUIDs.
    fn keep_known_uuids(&self, node: &DesiredNode, offers: &mut [Offer]) {
        let known = self.host.value(DEVICES).and_then(|list| devices::read_list(list).ok()).unwrap_or_default();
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
        let gpu = self.complex(GPU);
        self.set(REQUEST, format!("{}/{}", gpu.name, gpu.consumable));
        if settings.install_hooks && self.host.local_hook {
            let problem = "its local configuration has a prolog or epilog, which ours would hide";
            self.problems.push(format!("{problem}. {CALL_OURS}"));
        } else if settings.install_hooks {
            self.groups.insert(HOOKED.into());
        }
        true
    }

    fn resource_map(&self, node: &DesiredNode, offers: &[Offer]) -> String {
        // Characteristics in brackets are the administrator's, and ids from PCI order are only our assumption.
        let assumed = |offer: &Offer| is_assumed(node, &offer.device);
        let better = |map: &&str| map.contains('[') || offers.iter().any(assumed) && !has_plain_ids(map);
        if let Some(current) = self.current(GPU).filter(|map| number(map) == Some(offers.len() as f64)).filter(better) {
            return current.to_owned();
        }
        let id = |Device { id, cpus, .. }: &Device| match self.state.flavour {
            Flavour::Uge => format!("{id}:{}", devices::topology_mask(&node.hardware, cpus)),
            Flavour::Sge | Flavour::Ocs => id.clone(),
        };
        format!("{}({})", offers.len(), offers.iter().map(|offer| id(&offer.device)).join(" "))
    }

    /// A host has one value of each, and a job that selects by them may get any of its devices.
    fn add_model_and_memory(&mut self, offers: &[Offer]) {
        let model = offers.iter().map(|offer| offer.model.as_str()).all_equal_value().unwrap_or_else(|_| {
            self.notes.push("its GPUs differ, so gpu_model is mixed and gpu_mem is that of the smallest".into());
            "mixed"
        });
        self.set(GPU_MODEL, model.to_owned());
        let complex = self.complex(GPU_MEM);
        // A new driver sets aside a little more or less. A consumable is the administrator's way of sharing GPUs.
        let fits = |mib: u64| {
            let current = self.current(GPU_MEM).and_then(|current| complex.read_mib(current));
            current.is_some_and(|current| current.abs_diff(mib) <= mib / 50)
        };
        match offers.iter().map(|offer| offer.memory_mib).min().flatten() {
            Some(mib) if !complex.is_consumable() && !fits(mib) => self.set(GPU_MEM, complex.write_mib(mib)),
            _ => self.keep(GPU_MEM),
        }
    }

    fn add_policy(&mut self, node: &DesiredNode, settings: &Settings, gpus: usize) {
        let measured = self.values.keys().cloned().collect_vec();
        if settings.slots_per_gpu > 0 && gpus > 0 {
            self.set(CPU_SLOTS, self.slots.saturating_sub(settings.slots_per_gpu.saturating_mul(gpus)).to_string());
        }
        if settings.whole_nodes {
            self.set(EXCLUSIVE, "TRUE".into());
        }
        if let Some(name) = settings.memory_complex.as_ref().map(|name| name.as_str()) {
            let complex = self.state.complexes.find(name).cloned().unwrap_or_else(|| Complex::memory(name));
            let current = self.current(name).and_then(|current| complex.read_mib(current));
            match node.usable_memory_mib().filter(|_| !current.is_some_and(|mib| node.memory_fits(mib))) {
                Some(mib) => self.set_as(complex.clone(), complex.write_mib(mib)),
                None => self.keep(name),
            }
        }
        for (name, value) in &node.policy.properties {
            let name = self.complex(name.as_str()).name;
            if name.starts_with(RECORD) || ALWAYS_OURS.contains(&name.as_str()) || self.values.contains_key(&name) {
                self.problems.push(format!("the property {name} is a value that hwmuster sets. Give it another name"));
            } else {
                self.set(&name, value.word());
            }
        }
        // A value that the administrator had already set stays theirs.
        let ours = |(key, (_, value)): &(&String, &(Complex, String))| {
            !measured.contains(key)
                && (self.host.value(key) != Some(value) || self.recorded_keys().contains(key.as_str()))
        };
        let keys = self.values.iter().filter(ours).map(|(key, _)| key).join("+");
        if !keys.is_empty() {
            self.set(KEYS, keys);
        }
    }

    fn recorded_keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.host.value(KEYS).unwrap_or_default().split_terminator('+')
    }

    /// The keys on the host that we manage, with their values.
    fn managed(&self) -> BTreeMap<&str, &str> {
        let name = |name: &'a str| self.state.complexes.find(name).map_or(name, |complex| &complex.name);
        let shared = self.state.complexes.find(GPU_MEM).filter(|complex| complex.is_consumable());
        let ours = ALWAYS_OURS.into_iter().map(name).filter(|&key| shared.is_none_or(|shared| shared.name != key));
        let keys = ours.chain(self.recorded_keys()).chain(self.values.keys().map(String::as_str));
        keys.filter_map(|key| Some((key, self.host.value(key)?))).collect()
    }

    pub fn presence(&self) -> Presence {
        match self.host.value(RETIRED) {
            Some(_) => Presence::Retired,
            None if self.managed().is_empty() => Presence::New,
            None => Presence::Described,
        }
    }

    pub fn edit(&self, name: &str) -> Edit {
        let differing = self.values.iter().filter(|(key, (_, value))| self.host.value(key) != Some(value));
        Edit {
            refresh: Vec::new(),
            host: name.to_owned(),
            is_new: !self.state.hosts.contains_key(name),
            set: differing.map(|(key, (_, value))| (key.clone(), value.clone())).collect(),
            unset: self.managed().into_keys().filter(|&key| !self.values.contains_key(key)).map(Into::into).collect(),
            join: &self.groups - &self.host.groups,
            leave: self.host.groups.difference(&self.groups).filter(|&group| group != FENCED).cloned().collect(),
        }
    }

    pub fn changes(&self, edit: &Edit) -> Vec<Change> {
        let value = |key: &String| {
            let (old, new) = (self.host.value(key).map(Into::into), edit.set.get(key).cloned());
            Change::Value { key: key.clone(), old, new }
        };
        let set = match self.presence() {
            Presence::New if !edit.set.is_empty() => vec![Change::Values(edit.set.clone())],
            _ => edit.set.keys().map(value).collect(),
        };
        let member = |sign| move |group: &String| Change::Membership { sign, group: group.clone() };
        let (join, leave) = (edit.join.iter().map(member(Sign::Add)), edit.leave.iter().map(member(Sign::Remove)));
        set.into_iter().chain(join).chain(edit.unset.iter().map(value)).chain(leave).collect()
    }

    /// Whether the hooks' list or our RSMAP has other devices than the node's driver. An index fits any whole GPU.
    pub fn has_stale_devices(&self, node: &DesiredNode) -> bool {
        let is_ours =
            |map: &&str| self.complex(GPU).is_map() && self.host.groups.contains(WITH_GPUS) && !map.contains('[');
        let written = match (self.host.value(DEVICES).map(devices::read_list), self.current(GPU).filter(is_ours)) {
            (Some(Ok(list)), _) => list.into_iter().map(|device| (Some(device.pci), device.id)).collect_vec(),
            (_, Some(map)) => map_ids(map).iter().filter_map(|id| Some((None, id.split(':').next()?.into()))).collect(),
            _ => return false,
        };
        let found = devices::offers(node, true).0.into_iter().map(|offer| offer.device).collect_vec();
        let is_found = |(pci, id): &(Option<_>, String)| {
            let is_uuid = id.starts_with("GPU-") || id.starts_with("MIG-");
            let fits = |it: &Device| if is_uuid { it.id == *id } else { !it.id.starts_with("MIG-") };
            found.iter().any(|it| pci.is_none_or(|pci| pci == it.pci) && fits(it))
        };
        !found.iter().any(|device| is_assumed(node, device))
            && (written.len() != found.len() || !written.iter().all(is_found))
    }

    /// Grid Engine lets a running job go on whatever is written. But a job may hold a device under its old id, or
    /// with no claim at all, and a host that shrinks under its jobs would be overcommitted.
    pub fn needs_idle(&self, edit: &Edit) -> bool {
        let gpu = self.complex(GPU);
        let touches = |key: &str| edit.set.contains_key(key) || edit.unset.contains(key);
        let shrinks = |key: &str| {
            let new = edit.set.get(key).map_or(Some(0.0), |new| number(new));
            touches(key) && self.host.value(key).is_some_and(|old| new < number(old))
        };
        let hooks = touches(DEVICES) || edit.join.contains(HOOKED) || edit.leave.contains(HOOKED);
        hooks
            || edit.set.contains_key(RETIRED)
            || shrinks(SLOTS)
            || shrinks(&gpu.name)
            || gpu.is_map() && touches(&gpu.name)
    }
}

fn is_assumed(node: &DesiredNode, device: &Device) -> bool {
    !device.has_uuid() && node.hardware.gpu(device.pci).is_some_and(|gpu| gpu.minor_assumed)
}
