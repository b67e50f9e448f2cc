//! What the collector needs from a batch scheduler. Each scheduler is one folder that implements [`Scheduler`].
//!
//! A scheduler module says what differs and carries out orders. Whether and when to write, fence and unfence is
//! decided once for all of them, in `collector::reconcile`.

mod change;
pub mod command;
mod desired;
mod devices;
mod fence;
pub mod gridengine;
pub mod names;
pub mod oar;
mod plan;
pub mod slurm;

use std::{collections::BTreeMap, fmt, path::Path};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::hardware::NodeName;
pub use change::{Cell, Change, Sign};
pub use desired::{Dealer, DesiredNode, Intent};
pub use fence::{Fence, FenceKind};
pub use plan::{ClusterChange, NodePlan, Plan, Presence};

/// A scheduler as it was read at one moment. To see the effect of a write, read it again.
pub trait Scheduler: Send {
    /// Compares what was read with the whole desired fleet. Pure. Nodes outside `fleet` are left as they are.
    fn plan(&self, fleet: &[DesiredNode]) -> Plan;

    /// Whether [`Self::set_fences`] would have anything to do for this node. Pure.
    fn fence_differs(&self, node: &DesiredNode, wanted: Option<&Fence>) -> bool;

    /// Puts up, changes or (with `None`) lifts our fence on each node, and records its text in the scheduler.
    /// It neither claims nor lifts a fence that a person put up. An `Err` means that the whole call failed.
    fn set_fences(&self, orders: &[(&DesiredNode, Option<Fence>)]) -> Result<Outcome>;

    /// Makes the changes that [`Self::plan`] lists for `order.nodes`. Those that need an idle node are fenced, and
    /// were idle when this was read. It leaves our fences up. An `Err` means that the whole call failed.
    fn write(&self, order: &WriteOrder) -> Result<Outcome>;
}

pub struct WriteOrder<'a> {
    pub fleet: &'a [DesiredNode],
    /// Write these and no others.
    pub nodes: Vec<NodeOrder<'a>>,
    /// Make every cluster-wide change. Those that are prerequisites are made with any node.
    pub cluster: bool,
}

pub struct NodeOrder<'a> {
    pub node: &'a DesiredNode,
    /// For [`NodePlan::check_before_write`].
    pub changes: &'a [Change],
    /// What the write adds to the scheduler starts with this fence, so that no job slips in.
    pub fence: Option<&'a Fence>,
}

/// How much of a scheduler is read.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Cluster,
    /// Only what it takes to plan and fence these nodes. Their plans may lack `busy`, notes and what only other
    /// nodes could tell, nothing cluster-wide is planned, and the reading is never asked to write.
    Nodes(&'a [NodeName]),
}

/// What only the writer can tell. The rest is learnt by reading back.
#[derive(Debug, Default)]
pub struct Outcome {
    /// The nodes that failed while the others went on, each with the cause and the next step.
    pub failed: BTreeMap<NodeName, String>,
    /// Lines for the log: "restarted slurmctld".
    pub notes: Vec<String>,
}

/// What `init` learnt about the scheduler on this machine.
#[derive(Debug, Default)]
pub struct Discovery {
    pub has_nodes: bool,
    /// The scheduler's table for `collector.toml`, with comments.
    pub table: String,
    /// What the administrator has to do or know.
    pub advice: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Oar,
    Slurm,
    Gridengine,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Compare and report. Needs only read rights, and never writes
    #[default]
    Audit,
    /// Define new nodes, fence faults, and make approved changes
    Write,
}

/// The schedulers' tables of the configuration.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub oar: oar::Settings,
    pub slurm: slurm::Settings,
    pub gridengine: gridengine::Settings,
}

impl Kind {
    /// Reads the scheduler's state, under a deadline. It writes nothing in either mode.
    pub fn read(self, settings: &Settings, mode: Mode, scope: Scope) -> Result<Box<dyn Scheduler>> {
        let reading = match self {
            Self::Oar => oar::read(&settings.oar, mode, scope),
            Self::Slurm => slurm::read(&settings.slurm, mode, scope),
            Self::Gridengine => gridengine::read(&settings.gridengine, mode, scope),
        };
        reading.with_context(|| format!("cannot read {self}"))
    }

    /// Finds the scheduler as its own tools do. `mode` is the one asked for, if any; `dir` is the collector's folder.
    pub fn discover(self, mode: Option<Mode>, dir: &Path) -> Result<Discovery> {
        match self {
            Self::Oar => oar::discover(),
            Self::Slurm => slurm::discover(mode, dir),
            Self::Gridengine => gridengine::discover(),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Oar => "OAR",
            Self::Slurm => "Slurm",
            Self::Gridengine => "Grid Engine",
        })
    }
}
