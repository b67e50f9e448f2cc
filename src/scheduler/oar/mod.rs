//! OAR: resources are rows of its database, which we read, compare with the hardware and write.

mod conf;
mod db;
mod edit;
mod explain;
mod gpus;
mod host;
mod ids;
mod layout;
mod plan;
pub mod print;
mod propose;
mod rule;
mod settings;
mod slots;
mod state;
#[cfg(test)]
mod tests;
mod write;

use std::path::PathBuf;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{DesiredNode, Discovery, Fence, Mode, NodeOrder, Outcome, Plan, Scheduler, Scope, WriteOrder};
use conf::{JobManager, OarConf};
pub use edit::NextIds;
use plan::Planner;
pub use settings::{DeviceForm, Level, RowForm, Settings};
use state::State;
use write::Batch;

self_cell::self_cell! {
    /// The state with its indexes, which are built once for all the questions of a pass.
    struct Reading {
        owner: (State, Settings),
        #[covariant]
        dependent: Planner,
    }
}

struct Oar {
    conf: OarConf,
    manager: Option<JobManager>,
    reading: Reading,
}

pub fn read(settings: &Settings, mode: Mode, _scope: Scope) -> Result<Box<dyn Scheduler>> {
    settings.properties.check()?;
    let conf = OarConf::read(&settings.oar_conf)?;
    let state = db::connect(&conf, mode)?.read()?;
    let reading = Reading::new((state, settings.clone()), |(state, settings)| Planner::new(state, settings));
    Ok(Box::new(Oar { manager: conf.job_manager(), conf, reading }))
}

pub fn discover() -> Result<Discovery> {
    let path = std::env::var_os("OARCONFFILE").map_or(Settings::default().oar_conf, PathBuf::from);
    let conf = OarConf::read(&path)?;
    let state = db::connect(&conf, Mode::Audit).and_then(|mut db| db.read()).context("cannot read OAR")?;
    Ok(propose::table(&state, &toml::Value::try_from(std::path::absolute(path)?)?.to_string(), conf.job_manager()))
}

impl Scheduler for Oar {
    fn plan(&self, fleet: &[DesiredNode]) -> Plan {
        self.reading.borrow_dependent().plan(fleet, self.manager)
    }

    fn fence_differs(&self, node: &DesiredNode, wanted: Option<&Fence>) -> bool {
        !self.reading.borrow_dependent().fence(node, wanted).is_empty()
    }

    fn set_fences(&self, orders: &[(&DesiredNode, Option<Fence>)]) -> Result<Outcome> {
        self.transact(|locked| {
            let hosts = orders.iter().map(|(node, fence)| (&node.name, locked.fence(node, fence.as_ref())));
            Batch { hosts: hosts.collect(), ..Batch::default() }
        })
    }

    fn write(&self, order: &WriteOrder) -> Result<Outcome> {
        // Before the lock, which stops OAR's own work.
        let planner = self.reading.borrow_dependent();
        let ordered = order.nodes.iter().map(|it| planner.node(it.node, None).0.changes).collect_vec();
        self.transact(|locked| {
            let mut batch = Batch::default();
            for (&NodeOrder { node, fence, .. }, ordered) in order.nodes.iter().zip(ordered) {
                let (plan, edits) = locked.node(node, fence);
                let unsafe_now = plan.needs_idle && (plan.busy.is_some() || !plan.closed);
                if unsafe_now || plan.changes != ordered {
                    let cause = "its resources changed just before the write";
                    batch.outcome.failed.insert(node.name.clone(), cause.into());
                } else if !edits.is_empty() {
                    batch.hosts.push((&node.name, edits));
                }
            }
            let mut writes = !batch.hosts.is_empty();
            for node in order.fleet.iter().filter(|_| order.cluster) {
                let (_, edits) = locked.node(node, None);
                writes |= !edits.is_empty();
                batch.columns.extend(locked.missing_columns(&edits));
            }
            batch.rule = (writes || order.cluster) && locked.lacks_rule(writes);
            batch
        })
    }
}
