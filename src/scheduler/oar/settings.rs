//! The `[oar]` table of the configuration.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use serde::Deserialize;

use crate::policy::{OptionalName, PropertyName};

/// Says who made a row, and whether we took it out of service.
pub const OWNER: &str = "hwmuster";
/// Holds our fence's text on the rows that we drained, since `drain` has no owner.
pub const FENCE: &str = "hwmuster_fence";
/// Holds what the policy's properties replaced, so that it can come back.
pub const POLICY: &str = "hwmuster_policy";
pub const ADDRESS: &str = "network_address";
pub const CPUSET: &str = "cpuset";
pub const DRAIN: &str = "drain";

/// Columns and keys that are OAR's own or ours, and that no setting or policy may name.
const RESERVED: &[&str] = &[
    "resource_id",
    "type",
    ADDRESS,
    "state",
    "next_state",
    "finaud_decision",
    "next_finaud_decision",
    "state_num",
    "suspended_jobs",
    "scheduler_priority",
    CPUSET,
    "expiry_date",
    "desktop_computing",
    "last_job_date",
    "available_upto",
    "last_available_upto",
    DRAIN,
    "walltime",
    "nodes",
    "jobs",
    OWNER,
    FENCE,
    POLICY,
];

/// OAR's own columns that a site sets, as a new row has them.
pub const DEFAULTS: [(&str, &str); 3] = [("besteffort", "YES"), ("deploy", "NO"), ("available_upto", "2147483647")];

pub fn default_of(column: &str) -> Option<&'static str> {
    DEFAULTS.iter().find(|(name, _)| *name == column).map(|(_, value)| *value)
}

pub fn is_reserved(column: &str) -> bool {
    RESERVED.contains(&column)
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Where the database and the server are found.
    pub oar_conf: PathBuf,
    /// For new nodes. A node that has rows keeps their form.
    pub rows: RowForm,
    pub gpudevice_form: DeviceForm,
    pub model_form: ModelForm,
    pub admission_rule: bool,
    /// A reservation that starts within this time keeps its node from being idle.
    #[serde(with = "humantime_serde")]
    pub reservation_margin: Duration,
    /// How long a scheduling round that began before a fence may still start a job.
    #[serde(with = "humantime_serde")]
    pub settle_time: Duration,
    pub properties: Names,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            oar_conf: "/etc/oar/oar.conf".into(),
            rows: RowForm::default(),
            gpudevice_form: DeviceForm::default(),
            model_form: ModelForm::default(),
            admission_rule: true,
            reservation_margin: Duration::from_secs(3600),
            settle_time: Duration::from_secs(30),
            properties: Names::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum RowForm {
    /// One resource for each core, with all its threads in cpuset
    #[default]
    Core,
    /// One resource for each thread
    Thread,
    /// One resource for each core, with its first thread in cpuset
    FirstThread,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum DeviceForm {
    /// The N of /dev/nvidiaN, for OAR 2.5's job resource manager
    #[default]
    Minor,
    /// Device paths, for the systemd job resource manager of OAR 2.6 and 3
    Path,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ModelForm {
    /// `Tesla M2075`
    #[default]
    Full,
    /// `M2075`
    Short,
}

/// A level of the hierarchy whose values are ids, unique across the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    Cpu,
    Core,
    Thread,
    Gpu,
}

impl Level {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Core, Self::Thread, Self::Gpu];
}

/// The `[oar.properties]` table: the column for each thing that we write.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Names {
    pub host: PropertyName,
    pub cpu: PropertyName,
    pub core: PropertyName,
    pub thread: PropertyName,
    pub gpu: PropertyName,
    pub gpu_pci: PropertyName,
    pub gpudevice: OptionalName,
    /// `YES` on the rows of a GPU and `NO` on the others.
    pub gpu_flag: OptionalName,
    pub gpu_model: OptionalName,
    pub gpu_mem: OptionalName,
    pub gpu_count: OptionalName,
    pub gpu_compute_capability: OptionalName,
    pub cpu_model: OptionalName,
    pub memnode: OptionalName,
    /// It is no part of a host's definition, where it counts as one of the site's: new rows and a new name inherit it.
    pub switch: OptionalName,
}

impl Default for Names {
    fn default() -> Self {
        let name = PropertyName::built_in;
        let optional = OptionalName::built_in;
        Self {
            host: name("host"),
            cpu: name("cpu"),
            core: name("core"),
            thread: name("thread"),
            gpu: name("gpu"),
            gpu_pci: name("gpu_pci"),
            gpudevice: optional("gpudevice"),
            gpu_flag: OptionalName::OFF,
            gpu_model: optional("gpu_model"),
            gpu_mem: optional("gpu_mem"),
            gpu_count: optional("gpu_count"),
            gpu_compute_capability: optional("gpu_compute_capability"),
            cpu_model: optional("cpu_model"),
            memnode: optional("memnode"),
            switch: optional("switch"),
        }
    }
}

impl Names {
    pub fn of(&self, level: Level) -> &str {
        match level {
            Level::Cpu => &self.cpu,
            Level::Core => &self.core,
            Level::Thread => &self.thread,
            Level::Gpu => &self.gpu,
        }
        .as_str()
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        let fixed = [&self.host, &self.cpu, &self.core, &self.thread, &self.gpu, &self.gpu_pci];
        let of_gpu = [&self.gpudevice, &self.gpu_flag, &self.gpu_model, &self.gpu_mem, &self.gpu_compute_capability];
        let optional = of_gpu.into_iter().chain([&self.gpu_count, &self.cpu_model, &self.memnode]);
        fixed.into_iter().map(PropertyName::as_str).chain(optional.filter_map(OptionalName::get))
    }

    /// Whether only the site and its policy set this column.
    pub fn is_sites(&self, column: &str) -> bool {
        (!is_reserved(column) || default_of(column).is_some()) && !self.all().contains(&column)
    }

    /// The columns whose first value gets no row in `resource_logs`. That table has nine indexes, and logging the
    /// descriptions too would double the time for which OAR is locked.
    pub fn unlogged(&self) -> Vec<&str> {
        let of_gpu = [&self.gpu_flag, &self.gpu_model, &self.gpu_mem, &self.gpu_compute_capability];
        let descriptions = of_gpu.into_iter().chain([&self.gpu_count, &self.cpu_model, &self.memnode]);
        descriptions.filter_map(OptionalName::get).chain([ADDRESS, OWNER, POLICY, self.gpu_pci.as_str()]).collect()
    }

    /// Whether we create the column as INT rather than VARCHAR.
    pub fn is_numeric(&self, column: &str) -> bool {
        Level::ALL.iter().any(|&level| self.of(level) == column)
            || [&self.gpu_mem, &self.gpu_count, &self.memnode].iter().any(|name| name.get() == Some(column))
    }

    pub fn check(&self) -> Result<()> {
        let names = || self.all().chain(self.switch.get());
        if let Some(name) = names().duplicates().next() {
            bail!("[oar.properties] gives the name {name} to two things");
        }
        for name in names() {
            ensure!(!is_reserved(name), "[oar.properties] cannot use the name {name}: OAR or hwmuster reserves it");
        }
        Ok(())
    }
}
