//! OAR: resources are rows of its database, which we read, compare with the hardware and write.

mod cells;
mod conf;
mod db;
mod edit;
mod explain;
mod filter;
mod gpus;
mod habits;
mod host;
mod ids;
mod jobs;
mod layout;
mod plan;
pub mod print;
mod properties;
mod propose;
mod queued;
mod rule;
mod settings;
mod slots;
mod state;
mod status;
mod switches;
#[cfg(test)]
mod tests;
mod write;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::{
    Backend, Change, DesiredNode, Discovery, EXAMINE_DEADLINE, Fence, Handover, Job, Mode, Outcome, Plan, Scheduler,
    Scope, ServiceNeeds, Topology, TopologyPlan, WriteOrder, command,
};
use crate::{
    checks::{Checks, Verdict},
    hardware::NodeName,
    service::Unsuspended,
};
use conf::{JobManager, OarConf};
use db::Detail;
pub use edit::NextIds;
use habits::Habits;
use plan::Planner;
pub use settings::{DeviceForm, Level, RowForm, Settings};
use settings::{FENCE, OWNER, POLICY};
use state::State;
use switches::Switches;
use write::Writer;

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
    /// Only some hosts were read.
    partial: bool,
}

impl Backend for Settings {
    fn read(&self, mode: Mode, scope: Scope) -> Result<Box<dyn Scheduler>> {
        self.properties.check()?;
        let conf = OarConf::read(&self.oar_conf)?;
        let partial = matches!(scope, Scope::Nodes(_));
        let detail = if partial { Detail::Fences } else { Detail::Definitions };
        let state = db::connect(&conf, mode)?.read(scope, &self.properties, detail)?;
        let reading = Reading::new((state, self.clone()), |(state, settings)| Planner::new(state, settings));
        Ok(Box::new(Oar { manager: conf.job_manager(), conf, reading, partial }))
    }

    fn discover(&self, _mode: Option<Mode>, _dir: &Path) -> Result<Discovery> {
        let path = std::env::var_os("OARCONFFILE").map_or(self.oar_conf.clone(), PathBuf::from);
        let conf = OarConf::read(&path)?;
        let state = db::connect(&conf, Mode::Audit)
            .and_then(|mut db| db.read(Scope::Cluster, &self.properties, Detail::Fences))
            .context("cannot read OAR")?;
        Ok(propose::table(&state, &toml::Value::try_from(std::path::absolute(path)?)?.to_string(), conf.job_manager()))
    }

    fn service_needs(&self, _mode: Mode) -> Result<ServiceNeeds> {
        Ok(ServiceNeeds {
            drop_in: Some("collector-oar.conf"),
            readable_file: Some(self.oar_conf.clone()),
            ..ServiceNeeds::default()
        })
    }

    /// Reading has logged in with the account of the mode.
    fn examine(&self, checks: &mut Checks, mode: Mode, _user: &str, _remedy: &str) -> Option<()> {
        match command::run(Command::new("oarnodes").arg("--version"), EXAMINE_DEADLINE).and_then(|run| run.success()) {
            Ok(version) => checks.fine("scheduler", version),
            Err(error) => checks.say(Verdict::Note, "scheduler", format!("OAR's version is unknown: {error:#}")),
        }
        let purpose = if mode == Mode::Audit { "reading" } else { "writing" };
        checks.fine("rights", format!("OAR's database accepts oar.conf's account for {purpose}"));
        Some(())
    }
}

impl Scheduler for Oar {
    fn plan(&self, fleet: &[DesiredNode]) -> Plan {
        let planner = self.reading.borrow_dependent();
        if self.partial {
            let nodes = fleet.iter().map(|node| (node.name.clone(), planner.node(node, None, &Habits::default()).0));
            return Plan { nodes: nodes.collect(), ..Plan::default() };
        }
        planner.plan(fleet, self.manager)
    }

    fn plan_topology(&self, fleet: &[DesiredNode], topology: &Topology) -> TopologyPlan {
        Switches::of(self.reading.borrow_dependent(), fleet, topology).plan
    }

    fn fence_differs(&self, node: &DesiredNode, wanted: Option<&Fence>) -> bool {
        !self.reading.borrow_dependent().fence(node, wanted).is_empty()
    }

    fn set_fences(&self, orders: &[(&DesiredNode, Option<Fence>)]) -> Result<Outcome> {
        let names = orders.iter().map(|(node, _)| node.name.clone()).collect_vec();
        let edits = |locked: &Planner, index: usize| Ok(locked.fence(orders[index].0, orders[index].1.as_ref()));
        Writer::connect(&self.conf, self.reading.borrow_dependent(), Detail::Fences)?.run(&names, &edits)
    }

    fn write(&self, order: &WriteOrder) -> Result<Outcome> {
        ensure!(!self.partial, "a write needs a reading of the whole cluster");
        let planner = self.reading.borrow_dependent();
        let (mut writer, habits) =
            (Writer::connect(&self.conf, planner, Detail::Definitions)?, planner.habits(order.fleet));
        writer.prepare(order, &habits)?;
        let names = order.nodes.iter().map(|it| it.node.name.clone()).collect_vec();
        let switches = Switches::of(planner, order.fleet, order.topology);
        let mut outcome = writer.run(&names, &|locked, index| {
            let ordered = &order.nodes[index];
            let (plan, edits) = locked.node(ordered.node, ordered.fence, &habits);
            plan.check_before_write(ordered.changes)?;
            switches.with_place(locked, &ordered.node.name, edits)
        })?;
        if order.cluster && !switches.waiting.is_empty() {
            // After the nodes, so that the rows which they have added move too.
            let names = switches.waiting.keys().cloned().collect_vec();
            let writer = Writer::connect(&self.conf, planner, Detail::Definitions)?;
            let moved = writer.run(&names, &|locked, index| switches.moved(locked, &names[index]))?;
            outcome.note_failed_moves(&moved);
        }
        Ok(outcome)
    }

    fn stranded_jobs(&self, fleet: &[DesiredNode]) -> Result<Vec<String>> {
        let jobs = queued::read(&mut *db::connect(&self.conf, Mode::Audit)?.database)?;
        Ok(if jobs.is_empty() { Vec::new() } else { queued::stranded(&jobs, self.reading.borrow_dependent(), fleet) })
    }

    fn jobs(&self, nodes: &[DesiredNode], since: i64) -> Result<BTreeMap<NodeName, Vec<Job>>> {
        let (planner, mut connection) = (self.reading.borrow_dependent(), db::connect(&self.conf, Mode::Audit)?);
        let assigned = {
            // On MySQL, an answer that is only half received keeps writers out.
            let _unsuspended = Unsuspended::begin();
            jobs::read(&mut *connection.database, planner.state, since)?
        };
        Ok(jobs::on(nodes, &assigned, planner, self.manager.is_some_and(|manager| manager.isolates_gpus)))
    }

    /// A drain has no owner, so without our text it is the site's.
    fn handover(&self) -> Result<Handover> {
        let Planner { state, settings, .. } = self.reading.borrow_dependent();
        let mut notes =
            vec!["the resources stay as they are. A closed one has drain=YES, until you set drain=NO".into()];
        if rule::is_installed(&state.rules, settings.properties.gpu.as_str()) {
            notes.push("our admission rule stays, since without it OAR counts no GPU as a GPU".into());
        }
        let changes = self.own_columns().map(|column| Change::Remove(format!("property {column}")));
        Ok(Handover { changes: changes.collect(), notes })
    }

    fn hand_over(&self) -> Result<()> {
        let mut connection = db::connect(&self.conf, Mode::Write)?;
        write::lock(&mut connection)?;
        self.own_columns().try_for_each(|column| connection.drop_column(column))?;
        connection.database.end("COMMIT")
    }
}

impl Oar {
    fn own_columns(&self) -> impl Iterator<Item = &'static str> {
        let columns = &self.reading.borrow_dependent().state.columns;
        [FENCE, OWNER, POLICY].into_iter().filter(|column| columns.contains_key(*column))
    }
}
