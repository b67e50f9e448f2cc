//! Grid Engine: each host's slots and GPUs as complex values, and the hooks that hand GPUs to jobs.

mod backend;
mod client;
mod complex;
mod devices;
mod discover;
mod edit;
mod fence;
pub mod hooks;
mod host;
mod jobs;
mod objects;
mod plan;
mod queues;
mod script;
mod settings;
mod state;
#[cfg(test)]
mod tests;
mod write;

use std::collections::HashMap;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::{DesiredNode, Fence, Mode, NodeOrder, Outcome, Plan, Scheduler, Scope, WriteOrder, names::HostIndex};
use crate::hardware::NodeName;
use client::Client;
pub use discover::discover;
use edit::Edit;
use objects::FENCED;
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

/// Reading needs no manager, so both modes read alike.
pub fn read(settings: &Settings, _mode: Mode, _scope: Scope) -> Result<Box<dyn Scheduler>> {
    let state = State::read(&Client::new(settings), settings)?;
    Ok(Box::new(GridEngine::new(settings, state)))
}

impl GridEngine {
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

    fn fence_edit(&self, node: &DesiredNode, wanted: Option<&Fence>) -> Option<Edit> {
        let (name, host) = self.host(&node.name)?;
        Some(fence::edit(name, host, wanted, &self.settings, &self.state))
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

    fn fence_differs(&self, node: &DesiredNode, wanted: Option<&Fence>) -> bool {
        let broken = || wanted.is_some() && !fence::missing_objects(&self.state).is_empty();
        self.fence_edit(node, wanted).is_some_and(|edit| !edit.is_empty() || broken())
    }

    fn set_fences(&self, orders: &[(&DesiredNode, Option<Fence>)]) -> Result<Outcome> {
        let mut writer = Writer::new(&self.client);
        if orders.iter().any(|(_, fence)| fence.is_some()) {
            self.prepare_fences(&mut writer)?;
        }
        let edits =
            orders.iter().filter_map(|(node, fence)| Some((&node.name, self.fence_edit(node, fence.as_ref())?)));
        writer.edit_hosts(edits.collect(), &self.state)?;
        Ok(writer.outcome)
    }

    fn write(&self, order: &WriteOrder) -> Result<Outcome> {
        let mut work = self.planner().work(order.fleet);
        let mut writer = Writer::new(&self.client);
        let (mut edits, mut new) = (Vec::new(), Vec::new());
        for &NodeOrder { node, fence, .. } in &order.nodes {
            let Some(mut edit) = work.edits.remove(&node.name) else { continue };
            let host = self.host(&node.name).map(|(_, host)| host);
            if let Some(fence) = fence.filter(|_| host.and_then(fence::kind).is_none()) {
                edit.join.insert(FENCED.into());
                edit.set.insert(complex::FENCE.into(), fence::text(fence));
            }
            new.extend(host.is_none().then_some(&node.name));
            edits.push((&node.name, edit));
        }

        writer.check_new_names(&new)?;
        let refusals = writer.create(&work.objects, &self.state)?;
        if edits.iter().any(|(_, edit)| edit.join.contains(FENCED)) {
            self.prepare_fences(&mut writer)?;
        }
        // A job can be on its way while the fence goes up.
        let delicate = edits.iter().filter(|(node, _)| work.plan.nodes[node].needs_idle).collect_vec();
        if !delicate.is_empty() {
            let activity = jobs::read_activity(&self.client)?;
            for (node, edit) in delicate {
                if let Some(busy) = activity.get(&edit.host).and_then(|activity| activity.busy()) {
                    writer.outcome.failed.insert((*node).clone(), format!("it is no longer idle: {busy}"));
                }
            }
        }
        writer.edit_hosts(edits, &self.state)?;
        if order.cluster {
            // A PE must not reach a queue without its quota.
            ensure!(refusals.is_empty(), "{}", refusals.join("; "));
            writer.edit_queues(&work.queues)?;
        }
        writer.outcome.notes.extend(refusals);
        Ok(writer.outcome)
    }
}
