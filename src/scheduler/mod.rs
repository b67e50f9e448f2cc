//! What the collector needs from a batch scheduler. Each scheduler is one folder that implements [`Backend`] and
//! [`Scheduler`], and one line in `with_backends`.
//!
//! A scheduler module says what differs and carries out orders. Whether and when to write, fence and unfence is
//! decided once for all of them, in `collector::reconcile`.

mod change;
pub mod command;
mod desired;
mod devices;
mod fence;
pub mod gridengine;
mod jobs;
pub mod names;
pub mod oar;
mod pattern;
mod plan;
mod scheme;
pub mod slurm;
mod topology;

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{checks::Checks, hardware::NodeName};
pub use change::{Cell, Change, Sign};
pub use desired::{Dealer, DesiredNode, Intent};
pub use fence::{Fence, FenceKind};
pub use jobs::Job;
pub use plan::{ClusterChange, Handover, NodePlan, Plan, Presence};
pub use topology::{Cabled, Move, Topology, TopologyPlan};

/// Calls a macro with every scheduler: its [`Kind`], its module, which names its table of the configuration too, and
/// its name for people.
macro_rules! with_backends {
    ($callback:ident) => {
        $callback! {
            Oar oar "OAR",
            Slurm slurm "Slurm",
            Gridengine gridengine "Grid Engine",
        }
    };
}
pub(crate) use with_backends;

/// For a command that [`Backend::examine`] runs.
const EXAMINE_DEADLINE: Duration = Duration::from_secs(30);

/// All that is peculiar to a kind of scheduler. The `Settings` of its module implement this.
pub trait Backend {
    /// Reads the scheduler's state, under a deadline. It changes nothing there, in any mode.
    fn read(&self, mode: Mode, scope: Scope) -> Result<Box<dyn Scheduler>>;

    /// Finds the scheduler as its own tools do, from the default settings. `mode` is the one asked for, if any; `dir`
    /// is the collector's folder.
    fn discover(&self, mode: Option<Mode>, dir: &Path) -> Result<Discovery>;

    fn service_needs(&self, mode: Mode) -> Result<ServiceNeeds>;

    /// Checks the version and our rights, after a reading has succeeded, and gives `None` if it cannot go on. `user` is
    /// the collector's, and `remedy` is for a right on a file.
    fn examine(&self, checks: &mut Checks, mode: Mode, user: &str, remedy: &str) -> Option<()>;
}

/// What `grant` gives the packaged service for a scheduler.
#[derive(Default)]
pub struct ServiceNeeds {
    /// One of the systemd drop-ins that the package ships.
    pub drop_in: Option<&'static str>,
    /// In place of the package's own.
    pub user: Option<String>,
    pub readable_file: Option<PathBuf>,
    pub writable_dir: Option<PathBuf>,
    /// They need not exist.
    pub own_files: Vec<PathBuf>,
}

/// A scheduler as it was read at one moment. To see the effect of a write, read it again.
pub trait Scheduler: Send {
    /// Compares what was read with the whole desired fleet. Pure. Nodes outside `fleet` are left as they are.
    fn plan(&self, fleet: &[DesiredNode]) -> Plan;

    /// Compares where the scheduler has its nodes with where they are cabled. Pure, and only for a [`Scope::Cluster`].
    fn plan_topology(&self, fleet: &[DesiredNode], topology: &Topology) -> TopologyPlan;

    /// Whether [`Self::set_fences`] would have anything to do for this node. Pure.
    fn fence_differs(&self, node: &DesiredNode, wanted: Option<&Fence>) -> bool;

    /// Puts up, changes or (with `None`) lifts our fence on each node, and records its text in the scheduler.
    /// It neither claims nor lifts a fence that a person put up. An `Err` means that the whole call failed.
    fn set_fences(&self, orders: &[(&DesiredNode, Option<Fence>)]) -> Result<Outcome>;

    /// Makes the changes that [`Self::plan`] lists for `order.nodes`. Those that need an idle node are fenced, and
    /// were idle when this was read. It leaves our fences up. An `Err` means that the whole call failed.
    fn write(&self, order: &WriteOrder) -> Result<Outcome>;

    /// The queued jobs that some node could run now, and none once all that [`Self::plan`] lists is written. A
    /// request that is not understood counts as met.
    fn stranded_jobs(&self, fleet: &[DesiredNode]) -> Result<Vec<String>>;

    /// The jobs that are on these nodes, or were at any time since `since` (seconds since 1970), as far as the scheduler
    /// remembers. A node that the scheduler does not have gets no entry.
    fn jobs(&self, nodes: &[DesiredNode], since: i64) -> Result<BTreeMap<NodeName, Vec<Job>>>;

    /// What [`Self::hand_over`] would do, or why it cannot be done now. Pure.
    fn handover(&self) -> Result<Handover>;

    /// Turns each fence of ours into one of the scheduler's own, and removes our records and hooks. Definitions stay.
    /// It can be cut off anywhere, and run again.
    fn hand_over(&self) -> Result<()>;
}

pub struct WriteOrder<'a> {
    pub fleet: &'a [DesiredNode],
    /// Write these and no others.
    pub nodes: Vec<NodeOrder<'a>>,
    /// Make every cluster-wide change and every [`Move`]. Those that are prerequisites are made with any node.
    pub cluster: bool,
    pub topology: &'a Topology,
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
    /// Only what it takes to plan and fence these nodes. Their plans may lack `busy`, notes, warnings and what only other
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

impl Outcome {
    /// What the writer said against one node, or against the whole call.
    pub fn complaint(outcome: &Result<Self>, node: &NodeName) -> Option<String> {
        outcome.as_ref().map_or_else(|error| Some(format!("{error:#}")), |outcome| outcome.failed.get(node).cloned())
    }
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Compare and report. Needs only read rights, and never writes
    #[default]
    Audit,
    /// Also close and open nodes, for faults and for definitions that have become false. Defines nothing
    Fence,
    /// Define new nodes, fence faults, and make approved changes
    Write,
}

macro_rules! register {
    ($($kind:ident $module:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
        #[serde(rename_all = "lowercase")]
        pub enum Kind { $($kind,)* }

        /// The schedulers' tables of the configuration.
        #[derive(Clone, Debug, Default)]
        pub struct Settings { $(pub $module: $module::Settings,)* }

        impl Kind {
            pub fn backend(self, settings: &Settings) -> &dyn Backend {
                match self { $(Self::$kind => &settings.$module,)* }
            }
        }

        impl fmt::Display for Kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$kind => $name,)* })
            }
        }
    };
}
with_backends!(register);

impl Kind {
    /// As [`Backend::read`], with an error that names the scheduler.
    pub fn read(self, settings: &Settings, mode: Mode, scope: Scope) -> Result<Box<dyn Scheduler>> {
        self.backend(settings).read(mode, scope).with_context(|| format!("cannot read {self}"))
    }
}
