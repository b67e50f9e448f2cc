//! What the whole cell tells about one host's values: how the site describes its like, and its old name's. Pure.

use std::collections::HashMap;

use super::{
    Settings,
    complex::{GPU, NEW, RECORD},
    host::Target,
    inheritance::Inheritance,
    state::{Host, State},
};
use crate::{
    hardware::NodeName,
    scheduler::{
        DesiredNode, Presence,
        names::HostIndex,
        scheme::{Example, Scheme, Schemes},
    },
};

#[derive(Default)]
pub struct Habits {
    schemes: Schemes,
    inheritances: HashMap<NodeName, Inheritance>,
}

impl Habits {
    /// A reading of some hosts tells none.
    pub fn of(fleet: &[DesiredNode], settings: &Settings, state: &State) -> Self {
        if state.partial {
            return Self::default();
        }
        let index = HostIndex::new(state.hosts.keys().map(String::as_str));
        let find = |name: &NodeName| index.find(name).ok().flatten();
        let reported: HashMap<_, _> = fleet.iter().filter_map(|node| Some((find(&node.name)?, node))).collect();
        let is_described = |host: &Host| host.values.iter().flatten().any(|(key, _)| !key.starts_with(RECORD));
        let described = state.hosts.iter().filter(|(_, host)| is_described(host) && host.value(NEW).is_none());
        let examples = described.map(|(name, host)| {
            let target = Target::empty(settings, state, host);
            Example {
                name,
                node: reported.get(name.as_str()).copied(),
                is_last_resort: host.is_out(),
                model: target.model.as_ref().and_then(|complex| host.value(&complex.name)),
                values: target.sites_values().map(|(key, _)| key.to_owned()).collect(),
            }
        });
        let inheritances = fleet.iter().filter_map(|node| {
            let (old, new) = (find(node.predecessor.as_ref()?)?, find(&node.name).unwrap_or(node.name.as_str()));
            Some((node.name.clone(), Inheritance::of(old, new, settings, state)))
        });
        Self { schemes: Schemes::of(fleet, &examples.collect::<Vec<_>>()), inheritances: inheritances.collect() }
    }

    pub fn scheme(&self, node: &DesiredNode) -> Option<&Scheme> {
        self.schemes.for_node(node)
    }

    pub fn inheritance(&self, node: &DesiredNode) -> Option<&Inheritance> {
        self.inheritances.get(&node.name)
    }

    /// Gives a warning for a new host that has less than its like, and marks it so that the warning lasts.
    pub fn mark_if_lacking(&self, node: &DesiredNode, target: &mut Target) -> Option<String> {
        let is_new = target.presence() == Presence::New && target.sites_values().next().is_none();
        let scheme = self.scheme(node).filter(|_| is_new || target.host.value(NEW).is_some())?;
        let has = |key: &str| target.host.value(key).is_some() || target.values.contains_key(key);
        let warning = scheme.lacking(node, has, "Set that with qconf -mattr exechost complex_values")?;
        target.set(NEW, "true".into());
        Some(warning)
    }
}

/// Names another complex in which the host counts GPUs. Jobs that ask for that one would get none from the hooks.
pub fn rival_count(target: &Target, settings: &Settings) -> Option<String> {
    let is_rival = |key: &&String| {
        let complex = target.state.complexes.find(key).filter(|complex| complex.may_count_gpus());
        **key != target.gpu.name && complex.is_some() && (settings.complexes.gpu.is_none() || *key == GPU)
    };
    let (rival, ours) = (target.host.values.as_ref()?.keys().find(is_rival)?, &target.gpu.name);
    let otherwise =
        if rival == GPU { "remove that value".into() } else { format!("gpu = {ours:?} if that is no count of GPUs") };
    (target.gpus > 0).then(|| {
        format!("it counts GPUs in {rival}, and hwmuster in {ours}. In [gridengine.complexes], set gpu = {rival:?}, or {otherwise}")
    })
}
