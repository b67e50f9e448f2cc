//! Rules that a cluster of five nodes cannot show, or that no promise demands. The simulation tests the rest.

mod each_boot;
mod fence_mode;
mod limits;
mod renaming;
mod site;
mod transient;

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;

use super::*;
use crate::{
    collector::config::Config,
    drift::{Node, Time},
    hardware::NodeName,
    scheduler::{
        DesiredNode, Fence, Handover, Job, NodePlan, Outcome, Plan, Presence, Scheduler, Topology, TopologyPlan,
        WriteOrder,
    },
};

/// A scheduler that shows each node as this function does. One that is `New` has nothing to fence.
struct Showing<F>(F);

impl<F: Fn(&DesiredNode) -> NodePlan + Send> Scheduler for Showing<F> {
    fn plan(&self, fleet: &[DesiredNode]) -> Plan {
        Plan { nodes: fleet.iter().map(|node| (node.name.clone(), self.0(node))).collect(), ..Plan::default() }
    }
    fn plan_topology(&self, _: &[DesiredNode], _: &Topology) -> TopologyPlan {
        Default::default()
    }

    fn fence_differs(&self, node: &DesiredNode, wanted: Option<&Fence>) -> bool {
        let plan = self.0(node);
        plan.presence != Presence::New && wanted.map(|fence| fence.kind) != plan.fence
    }
    fn set_fences(&self, _: &[(&DesiredNode, Option<Fence>)]) -> Result<Outcome> {
        unreachable!("the core gives no order itself")
    }
    fn write(&self, _: &WriteOrder) -> Result<Outcome> {
        unreachable!("the core gives no order itself")
    }
    fn stranded_jobs(&self, _: &[DesiredNode]) -> Result<Vec<String>> {
        unreachable!("only commands ask for this")
    }
    fn jobs(&self, _: &[DesiredNode], _: i64) -> Result<BTreeMap<NodeName, Vec<Job>>> {
        unreachable!("the core asks for no jobs")
    }
    fn handover(&self) -> Result<Handover> {
        unreachable!("only commands ask for this")
    }
    fn hand_over(&self) -> Result<()> {
        unreachable!("only commands ask for this")
    }
}

fn configuration(more: &str) -> Config {
    let text = format!("[collector]\nlisten = '127.0.0.1:1'\nadvertise = 'a:1'\nscheduler = 'oar'\n{more}");
    Config::parse(&text, Path::new("collector.toml")).unwrap()
}

/// As the store gives it, before either lane has seen it.
fn stored(node: &Node) -> NodeState {
    NodeState {
        watch: node.watch.clone(),
        last_seen: Time(0),
        accepted: (*node.accepted).clone().into(),
        earlier: node.earlier.iter().map(|hardware| (**hardware).clone().into()).collect(),
        ledger: Ledger::default(),
        fencing: Fencing::default(),
    }
}
