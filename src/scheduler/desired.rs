//! A node as the scheduler should see it: all that a scheduler module is told about it.

use std::{collections::HashMap, sync::Arc};

use crate::{
    affinity::{self, Shares},
    hardware::{Hardware, Machine, ModelKey, NodeIdentity, NodeName},
    policy::Policy,
};

#[derive(Clone, Debug)]
pub struct DesiredNode {
    /// As the node reports it. The scheduler may know it by a shorter or longer form: see [`super::names`].
    pub name: NodeName,
    pub intent: Intent,
    /// Its retired name, until what the site set for that name has followed it.
    pub predecessor: Option<NodeName>,
    /// Its hardware model, which identical nodes share. The host's memory and the GPUs' UUIDs are in `identity`.
    /// Its GPUs' `state` and `assigned_cpus` mean nothing here: faults come as fences, and `shares` holds the deal.
    pub hardware: Arc<Hardware>,
    pub identity: Arc<NodeIdentity>,
    pub shares: Arc<Shares>,
    pub policy: Policy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// Describe the node as `hardware`, `shares` and `policy` say.
    Define,
    /// Its hardware is not accepted. Plan no change for it and let nothing depend on it; it can still be fenced.
    Keep,
    /// Take it out of service for good, and keep its job history.
    Retire,
}

/// Makes desired nodes, and deals the cores once for each model and policy.
#[derive(Default)]
pub struct Dealer(HashMap<(ModelKey, Policy), DesiredNode>);

impl Dealer {
    pub fn node(&mut self, name: NodeName, machine: &Machine, policy: Policy) -> DesiredNode {
        let first = self.0.entry((ModelKey::of(&machine.model), policy));
        let first =
            first.or_insert_with_key(|(_, policy)| DesiredNode::new(name.clone(), machine.clone(), policy.clone()));
        DesiredNode { name, identity: machine.identity.clone(), ..first.clone() }
    }
}

impl DesiredNode {
    pub fn new(name: NodeName, machine: impl Into<Machine>, policy: Policy) -> Self {
        let Machine { model: hardware, identity } = machine.into();
        let shares = Arc::new(affinity::deal(&hardware, &policy));
        Self { name, intent: Intent::Define, predecessor: None, hardware, identity, shares, policy }
    }

    /// The memory to offer to jobs, in MiB.
    pub fn usable_memory_mib(&self) -> Option<u64> {
        self.identity.memory_mib.map(|total| self.policy.memory_headroom.leaves(total))
    }

    /// Whether a figure in the scheduler is as good as [`Self::usable_memory_mib`]. Memory reads a little differently
    /// at each boot, and that must cause no write even after the store was lost.
    pub fn memory_fits(&self, configured_mib: u64) -> bool {
        let Some((total, usable)) = self.identity.memory_mib.zip(self.usable_memory_mib()) else { return true };
        configured_mib <= total && configured_mib.abs_diff(usable) <= total / 200
    }
}
