//! The values and host groups that a node should have, and how a host differs from them.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{
    Settings,
    complex::{
        CPU_SLOTS, Complex, DEVICES, EXCLUSIVE, FENCE, GPU_MEM, GPU_MODEL, KEYS, NEW, RECORD, REPLACED, RETIRED, SLOTS,
        number,
    },
    edit::Edit,
    objects::{FENCED, HOOKED, is_leaf_group, size_group},
    settings::Slot,
    state::{Host, State},
};
use crate::scheduler::{Change, DesiredNode, Presence, Sign, scheme::Scheme};

/// A host as it should be. A value that is already as good as ours is taken over as it is spelt.
pub struct Target<'a> {
    pub state: &'a State,
    pub host: &'a Host,
    pub gpu: Complex,
    pub model: Option<Complex>,
    pub memory: Option<Complex>,
    pub slots: usize,
    pub gpus: usize,
    pub values: BTreeMap<String, (Complex, String)>,
    pub groups: BTreeSet<String>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

impl<'a> Target<'a> {
    pub fn empty(settings: &Settings, state: &'a State, host: &'a Host) -> Self {
        let named = |role, name: Option<&str>| name.map(|name| state.complexes.find_for(role, name, state.flavour));
        let (model, memory) =
            (named(GPU_MODEL, settings.complexes.gpu_model.get()), named(GPU_MEM, settings.complexes.gpu_mem.get()));
        let (slots, gpus, values, groups, problems, notes) = Default::default();
        Self { state, host, gpu: state.gpu(settings), model, memory, slots, gpus, values, groups, problems, notes }
    }

    /// It stays an execution host, since the administrator's queues name it, but has no slot even for a reservation.
    pub fn retired(node: &DesiredNode, settings: &Settings, state: &'a State, host: &'a Host) -> Self {
        let mut target = Self::empty(settings, state, host);
        target.set(SLOTS, "0".into());
        target.set(RETIRED, "true".into());
        if let Some((complex, word)) = target.model.clone().zip(target.sites_model(node)) {
            target.set_as(complex, word.into());
        }
        target.restore_replaced();
        target
    }

    pub fn of(
        node: &DesiredNode,
        settings: &Settings,
        state: &'a State,
        host: &'a Host,
        scheme: Option<&Scheme>,
    ) -> Self {
        let mut target = Self::empty(settings, state, host);
        let (hardware, reserved) = (&node.hardware, &node.shares.reserved);
        target.slots = match settings.slot {
            Slot::Core => hardware.cores.len() - reserved.len(),
            Slot::Thread => hardware.cpus().len() - hardware.cpus_of(reserved).len(),
        };
        target.set(SLOTS, target.slots.to_string());
        target.groups.insert(size_group(target.slots));
        target.gpus = target.add_gpus(node, settings, scheme);
        target.add_policy(node, settings);
        target.restore_replaced();
        target.keep(NEW);
        target
    }

    fn complex(&self, name: &str) -> Complex {
        self.state.complexes.find_or_standard(name, self.state.flavour)
    }

    fn current(&self, name: &str) -> Option<&'a str> {
        self.host.value(self.state.complexes.find(name).map_or(name, |complex| &complex.name))
    }

    pub fn set(&mut self, name: &str, value: String) {
        self.set_as(self.complex(name), value);
    }

    pub fn set_as(&mut self, complex: Complex, value: String) {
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

    pub fn keep(&mut self, name: &str) {
        if let Some(current) = self.current(name) {
            self.set(name, current.to_owned());
        }
    }

    fn add_policy(&mut self, node: &DesiredNode, settings: &Settings) {
        let (measured, gpus) = (self.values.keys().cloned().collect_vec(), self.gpus);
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
            if self.is_always_ours(&name) || self.values.contains_key(&name) {
                self.problems.push(format!("the property {name} is a value that hwmuster sets. Give it another name"));
            } else {
                self.set(&name, value.word());
            }
        }
        // A value that the administrator had already set stays theirs.
        let is_recorded = |key: &str| self.recorded_keys().contains(key);
        let ours = |(key, (_, value)): &(&String, &(Complex, String))| {
            !measured.contains(key) && (self.host.value(key) != Some(value) || is_recorded(key))
        };
        let keys = self.values.iter().filter(ours).map(|(key, _)| key.clone()).collect_vec();
        let sites = |key: &String| {
            let record = format!("{REPLACED}{key}");
            self.host.value(if is_recorded(key) { &record } else { key }).map(|value| (record, value))
        };
        for (record, value) in keys.iter().filter_map(sites).collect_vec() {
            self.set(&record, value.into());
        }
        if !keys.is_empty() {
            self.set(KEYS, keys.join("+"));
        }
    }

    /// Gives the site its values back where no policy replaces them any more.
    fn restore_replaced(&mut self) {
        for key in self.recorded_keys().filter(|&key| !self.values.contains_key(key)).collect_vec() {
            self.host.value(&format!("{REPLACED}{key}")).into_iter().for_each(|value| self.set(key, value.into()));
        }
    }

    fn recorded_keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.host.value(KEYS).unwrap_or_default().split_terminator('+')
    }

    /// Whether the key is ours on every host. Any other is ours only while [`KEYS`] lists it.
    fn is_always_ours(&self, key: &str) -> bool {
        let memory = self.memory.iter().filter(|complex| !complex.is_consumable());
        let mut measured = [&self.gpu].into_iter().chain(&self.model).chain(memory);
        key == SLOTS || key.starts_with(RECORD) || measured.any(|complex| complex.name == key)
    }

    /// The site's own values on the host, with those that a policy has replaced.
    pub fn sites_values(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let values = self.host.values.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()));
        values.filter_map(|(key, value)| match key.strip_prefix(REPLACED) {
            Some(key) => Some((key, value)),
            None => (!self.is_always_ours(key) && !self.recorded_keys().contains(key)).then_some((key, value)),
        })
    }

    /// The keys on the host that we manage. The fence's text is the other lane's.
    fn managed(&self) -> impl Iterator<Item = &'a String> {
        let is_ours = |key: &str| self.is_always_ours(key) || self.recorded_keys().contains(key);
        let keys = self.host.values.iter().flat_map(|values| values.keys()).filter(|&key| key != FENCE);
        keys.filter(move |&key| is_ours(key) || self.values.contains_key(key))
    }

    pub fn presence(&self) -> Presence {
        match self.host.value(RETIRED) {
            Some(_) => Presence::Retired,
            None if self.managed().next().is_none() => Presence::New,
            None => Presence::Described,
        }
    }

    pub fn edit(&self, name: &str) -> Edit {
        let differing = self.values.iter().filter(|(key, (_, value))| self.host.value(key) != Some(value));
        let stays = |group: &str| group == FENCED || (is_leaf_group(group) && !self.values.contains_key(RETIRED));
        Edit {
            refresh: Vec::new(),
            host: name.to_owned(),
            is_new: !self.state.hosts.contains_key(name),
            set: differing.map(|(key, (_, value))| (key.clone(), value.clone())).collect(),
            unset: self.managed().filter(|&key| !self.values.contains_key(key)).cloned().collect(),
            join: &self.groups - &self.host.groups,
            leave: self.host.groups.difference(&self.groups).filter(|group| !stays(group)).cloned().collect(),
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

    /// Grid Engine lets a running job go on whatever is written. But a job may hold a device under its old id, or
    /// with no claim at all, and a host that shrinks under its jobs would be overcommitted.
    pub fn needs_idle(&self, edit: &Edit) -> bool {
        let gpu = &self.gpu;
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
