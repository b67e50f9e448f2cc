//! Grid Engine: each host's slots and GPUs as complex values, and the hooks that hand GPUs to jobs.

mod backend;
mod client;
mod complex;
mod devices;
mod discover;
mod edit;
mod fence;
mod gpus;
mod habits;
mod handover;
pub mod hooks;
mod host;
mod inheritance;
mod jobs;
mod leaves;
mod objects;
mod plan;
mod queued;
mod queues;
mod running;
mod script;
mod settings;
mod state;
#[cfg(test)]
mod tests;
mod warnings;
mod write;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::{
    DesiredNode, Fence, Handover, Job, Mode, NodeOrder, Outcome, Plan, Scheduler, Scope, Topology, TopologyPlan,
    WriteOrder, names::HostIndex,
};
use crate::hardware::NodeName;
use client::Client;
pub use discover::discover;
use edit::Edit;
use fence::Count;
use habits::Habits;
use handover::Steps;
use leaves::Leaves;
use objects::{FENCED, MOVING};
use plan::Planner;
pub use script::describe;
pub use settings::{Flavour, Settings, Slot};
use state::{Host, State};
use write::Writer;

struct GridEngine {
    settings: Settings,
    client: Client,
    state: State,
    /// The hosts' names by [`NodeName::key`].
    similar: HashMap<String, Vec<String>>,
}

/// Reading needs no manager, so all modes read alike.
pub fn read(settings: &Settings, mode: Mode, scope: Scope) -> Result<Box<dyn Scheduler>> {
    Ok(Box::new(GridEngine::read(&Settings { only_fences: mode == Mode::Fence, ..settings.clone() }, scope)?))
}

impl GridEngine {
    fn read(settings: &Settings, scope: Scope) -> Result<Self> {
        settings.complexes.check()?;
        Ok(Self::new(settings, State::read(&Client::new(settings), settings, scope)?))
    }

    fn new(settings: &Settings, state: State) -> Self {
        let similar = state.hosts.keys().cloned().into_group_map_by(|name| NodeName::key_of(name));
        Self { settings: settings.clone(), client: Client::new(settings), state, similar }
    }

    fn planner(&self) -> Planner<'_> {
        Planner { settings: &self.settings, state: &self.state }
    }

    fn host(&self, node: &NodeName) -> Option<(&str, &Host)> {
        let name = HostIndex::new(self.similar.get(&node.key())?.iter().map(String::as_str)).find(node).ok()??;
        Some((name, &self.state.hosts[name]))
    }

    fn fence_edit(&self, node: &DesiredNode, wanted: Option<&Fence>, count: Count) -> Option<Edit> {
        let (name, _) = self.host(&node.name)?;
        Some(fence::edit(node, name, wanted, count, &self.settings, &self.state))
    }

    fn prepare_fences(&self, writer: &mut Writer) -> Result<()> {
        let missing = fence::missing_objects(&self.state);
        let refusals = writer.create(&missing, &self.state)?;
        ensure!(refusals.is_empty(), "cannot fence: {}", refusals.join("; "));
        writer.outcome.notes.extend(missing.iter().map(|object| format!("for fences, set up the {object}")));
        Ok(())
    }
}

impl Scheduler for GridEngine {
    fn plan(&self, fleet: &[DesiredNode]) -> Plan {
        self.planner().work(fleet).plan
    }

    fn plan_topology(&self, fleet: &[DesiredNode], topology: &Topology) -> TopologyPlan {
        Leaves::of(&self.planner(), fleet, topology).plan
    }

    fn fence_differs(&self, node: &DesiredNode, wanted: Option<&Fence>) -> bool {
        let broken = || wanted.is_some() && !fence::missing_objects(&self.state).is_empty();
        self.fence_edit(node, wanted, Count::Lowered).is_some_and(|edit| !edit.is_empty() || broken())
    }

    fn set_fences(&self, orders: &[(&DesiredNode, Option<Fence>)]) -> Result<Outcome> {
        let mut writer = Writer::new(&self.client);
        if orders.iter().any(|(_, fence)| fence.is_some()) {
            self.prepare_fences(&mut writer)?;
        }
        let edit = |node, fence: &Option<Fence>, count| self.fence_edit(node, fence.as_ref(), count);
        let edits = orders.iter().filter_map(|(node, fence)| Some((&node.name, edit(node, fence, Count::Lowered)?)));
        writer.edit_hosts(edits.collect(), &self.state)?;

        let refused = orders.iter().filter(|(node, _)| writer.outcome.failed.remove(&node.name).is_some());
        let edits = refused.filter_map(|(node, fence)| Some((&node.name, edit(node, fence, Count::Kept)?))).collect();
        writer.edit_hosts(edits, &self.state)?;
        Ok(writer.outcome)
    }

    fn write(&self, order: &WriteOrder) -> Result<Outcome> {
        let habits = Habits::of(order.fleet, &self.settings, &self.state);
        let work = self.planner().work_with(order.fleet, &habits);
        let mut writer = Writer::new(&self.client);
        let orders = order.nodes.iter().filter(|it| work.edits.contains_key(&it.node.name)).collect_vec();
        let names = orders.iter().map(|it| it.node.name.clone()).collect_vec();
        writer.check_new_names(&names.iter().filter(|name| self.host(name).is_none()).collect_vec())?;
        let refusals = writer.create(&work.objects, &self.state)?;

        // A job may have started since, or a fence have changed, and the count of GPUs with it.
        let fresh = Self::read(&self.settings, Scope::Nodes(&names))?;
        let mut due = fresh.planner().work_with(orders.iter().map(|it| it.node), &habits);
        let leaves = Leaves::of(&self.planner(), order.fleet, order.topology);
        let (mut edits, mut heirs, mut moves) = (Vec::new(), Vec::new(), Vec::new());
        for &NodeOrder { node, changes, fence } in orders {
            let plan = &due.plan.nodes[&node.name];
            if let Err(cause) = plan.check_before_write(changes) {
                writer.outcome.failed.insert(node.name.clone(), cause);
            } else if let Some(mut edit) = due.edits.remove(&node.name) {
                if let Some(fence) = fence.filter(|_| plan.fence.is_none() || edit.unset.contains(complex::RETIRED)) {
                    edit.join.insert(FENCED.into());
                    edit.set.insert(complex::FENCE.into(), fence::text(fence));
                }
                if edit.set.contains_key(complex::RETIRED) {
                    edit.leave.insert(FENCED.into());
                }
                if let Some(place) = leaves.with_node.get(&node.name) {
                    edit.join.extend(place.join.iter().cloned());
                    edit.leave.extend(place.leave.iter().cloned());
                    moves.push(place);
                }
                // No job may start between its joining a queue and the disabling of that.
                if let Some(inheritance) = habits.inheritance(node).filter(|it| it.has_steps()) {
                    edit.set.insert(complex::SLOTS.into(), "0".into());
                    heirs.extend(due.slots.get(&node.name).map(|&slots| (&node.name, inheritance, slots)));
                }
                edits.push((&node.name, edit));
            }
        }
        if edits.iter().any(|(_, edit)| edit.join.contains(FENCED)) {
            fresh.prepare_fences(&mut writer)?;
        }
        let waiting = leaves.waiting.iter().filter(|_| order.cluster);
        moves.extend(waiting.clone().map(|(_, edit)| edit));
        writer.begin_moves(&moves, &self.state)?;
        writer.edit_hosts(edits, &fresh.state)?;
        heirs.into_iter().for_each(|(node, inheritance, slots)| writer.pass_on(node, inheritance, slots));
        writer.move_hosts(waiting.map(|(name, edit)| (name, edit.clone())).collect(), &self.state)?;
        if !moves.is_empty() || (order.cluster && order.topology.is_ours && self.state.groups.contains(MOVING)) {
            writer.finish_moves(&moves, &self.state)?;
        }
        writer.remove_if_empty(leaves.emptied.iter().filter(|it| order.cluster || *it.1).map(|(group, _)| group))?;
        if order.cluster {
            // A PE must not reach a queue without its quota.
            ensure!(refusals.is_empty(), "{}", refusals.join("; "));
            writer.edit_queues(&work.queues)?;
        }
        writer.outcome.notes.extend(refusals);
        Ok(writer.outcome)
    }

    fn stranded_jobs(&self, fleet: &[DesiredNode]) -> Result<Vec<String>> {
        let pending = queued::read(&self.client)?;
        if pending.is_empty() {
            return Ok(Vec::new());
        }
        Ok(queued::stranded(&pending, &self.state, self.planner().work(fleet).edits.values()))
    }

    fn jobs(&self, nodes: &[DesiredNode], _since: i64) -> Result<BTreeMap<NodeName, Vec<Job>>> {
        self.running_jobs(nodes)
    }

    fn handover(&self) -> Result<Handover> {
        Ok(Steps::of(&self.settings, &self.state).describe())
    }

    fn hand_over(&self) -> Result<()> {
        Steps::of(&self.settings, &self.state).take(&self.client)
    }
}
