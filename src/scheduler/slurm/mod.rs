//! Slurm: we own two files that slurm.conf and gres.conf include, and audit the nodes that the administrator defines.
//!
//! - The files: `syntax`, `pairs`, `source` and `site` read the administrator's; `managed` is ours.
//! - From hardware to lines: `shape`, `devices`, `definition`, `partitions`.
//! - Judging, without I/O: `keys`, `names`, `lint`, `audit`, `drain`, `plan`, `progress`, `edits`, `warnings`, `queued`.
//! - `hwmuster audit`: `offline` gives each `finding`, and a patch by `rewrite`.
//! - Acting: `write`, `activate`, `fence` and `handover`, with records in `journal`.
//! - The controller: `connection` finds it, and `live` asks it. `jobs` and `allocation` tell who had a GPU.

mod access;
mod activate;
mod allocation;
mod audit;
mod backend;
mod cluster;
mod connection;
mod definition;
mod describe;
mod detector;
mod devices;
mod discover;
mod drain;
mod edits;
mod fence;
mod finding;
mod handover;
mod jobs;
mod journal;
mod keys;
mod lint;
mod live;
mod managed;
mod names;
mod offline;
mod pairs;
mod partitions;
mod plan;
mod progress;
mod queued;
mod rewrite;
mod settings;
mod shape;
mod site;
mod source;
mod syntax;
#[cfg(test)]
mod tests;
mod tools;
mod topology;
mod version;
mod warnings;
mod write;

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, ensure};

use super::{DesiredNode, Discovery, Fence, Handover, Job, Mode, Outcome, Plan, Scheduler, Scope, WriteOrder};
use crate::hardware::NodeName;
pub use access::access;
use cluster::Cluster;
pub use describe::describe;
pub use finding::{Finding, Verdict};
pub use offline::{Findings, Offline, Reported};
pub use pairs::fold;
pub use settings::Settings;
pub use topology::{topology_conf, topology_yaml};
pub use version::Version;

pub fn read(settings: &Settings, mode: Mode, scope: Scope) -> Result<Box<dyn Scheduler>> {
    Ok(Box::new(Cluster::read(settings, mode, scope)?))
}

pub fn discover(mode: Option<Mode>, _dir: &Path) -> Result<Discovery> {
    discover::discover(mode)
}

impl Cluster {
    /// Each write starts from a fresh reading, since a person may have drained a node or edited a file meanwhile.
    fn read_for_writing(&self, scope: Scope) -> Result<Self> {
        ensure!(self.mode != Mode::Audit, "audit mode changes nothing in Slurm");
        Self::read(&self.settings, self.mode, scope)
    }
}

impl Scheduler for Cluster {
    fn plan(&self, fleet: &[DesiredNode]) -> Plan {
        self.compare(fleet)
    }

    fn plan_topology(&self, _: &[DesiredNode], _: &crate::scheduler::Topology) -> crate::scheduler::TopologyPlan {
        Default::default()
    }

    fn fence_differs(&self, node: &DesiredNode, wanted: Option<&Fence>) -> bool {
        self.names.of(&node.name).is_ok_and(|name| self.fence_of_node_differs(&name, wanted))
    }

    fn set_fences(&self, orders: &[(&DesiredNode, Option<Fence>)]) -> Result<Outcome> {
        let nodes: Vec<_> = orders.iter().map(|(node, _)| node.name.clone()).collect();
        self.read_for_writing(Scope::Nodes(&nodes))?.set_drains(orders)
    }

    fn write(&self, order: &WriteOrder) -> Result<Outcome> {
        ensure!(self.mode == Mode::Write, "only write mode defines nodes in Slurm");
        self.read_for_writing(Scope::Cluster)?.carry_out(order)
    }

    fn stranded_jobs(&self, fleet: &[DesiredNode]) -> Result<Vec<String>> {
        // The plan says so already if the controller does not answer.
        let jobs = if self.live.is_ok() { queued::read(&self.tools)? } else { Vec::new() };
        Ok(if jobs.is_empty() { Vec::new() } else { self.stranded(&jobs, fleet) })
    }

    fn jobs(&self, nodes: &[DesiredNode], since: i64) -> Result<BTreeMap<NodeName, Vec<Job>>> {
        self.read_jobs(nodes, since)
    }

    fn handover(&self) -> Result<Handover> {
        self.plan_handover()
    }

    fn hand_over(&self) -> Result<()> {
        self.read_for_writing(Scope::Cluster)?.leave()
    }
}
