//! Measures a machine. Child processes gather the facts, and [`join`] makes a report of them.

mod child;
mod hwloc;
mod join;
mod locality;
mod machine;
mod xml;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use crate::hardware::{Finding, NodeName, PciAddress, Report, SCHEMA, Severity};
use child::{Parent, Silence, Slot};
use machine::Machine;

/// The hidden subcommand under which this program asks NVML and hwloc.
pub const NVML_CHILD: &str = "nvml-child";

/// hwloc needs milliseconds, but reading a dying PCI device can block.
const HWLOC_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Options {
    pub node: Option<NodeName>,
    pub topology: Option<PathBuf>,
    pub nvml_library: Option<PathBuf>,
    pub timeout: Duration,
    pub ignore_gpus: Vec<PciAddress>,
}

#[derive(Serialize, Deserialize)]
enum Question {
    ThisMachine,
    Xml(String),
}

/// Lives as long as the agent, and remembers a child that could not be ended.
pub struct Prober {
    options: Options,
    hwloc: Slot,
}

impl Prober {
    pub fn new(options: Options) -> Self {
        Self { options, hwloc: Slot::default() }
    }

    /// A checked report, without `assigned_cpus`.
    pub fn probe(&mut self) -> Result<Report> {
        let options = &self.options;
        let failure = || match &options.topology {
            Some(path) => format!("cannot use the topology file {}", path.display()),
            None => "cannot measure this machine".into(),
        };
        let machine = survey(&mut self.hwloc, options).with_context(failure)?;
        let (hardware, mut findings) = join::join(&machine, &options.ignore_gpus);
        let node = name(options, &machine, &mut findings)?;
        let report = Report { schema: SCHEMA, node, hardware, findings };
        report.check().with_context(failure)?;
        Ok(report)
    }
}

fn survey(slot: &mut Slot, options: &Options) -> Result<Machine> {
    let question = match &options.topology {
        Some(path) => Question::Xml(xml::read(path)?),
        None => bail!("this version reads only files; give --topology"),
    };
    match slot.ask(&question, options.timeout.max(HWLOC_TIMEOUT))?.answer::<Result<Machine, String>>() {
        Ok(answer) => answer.map_err(|cause| anyhow!(cause)),
        Err(Silence::Died(_)) if options.topology.is_some() => {
            bail!("it is damaged: its objects do not make a tree that hwloc can load. {}", xml::REMEDY)
        }
        Err(Silence::Died(how)) => bail!("hwloc crashed ({how}); see whether `lstopo-no-graphics` does too"),
        Err(Silence::Late | Silence::StillStuck) => bail!("hwloc hangs; look for PCI errors in the kernel's log"),
    }
}

fn name(options: &Options, machine: &Machine, findings: &mut Vec<Finding>) -> Result<NodeName> {
    if let Some(node) = &options.node {
        return Ok(node.clone());
    }
    if let Some(name) = machine.host_name.as_deref().map(str::trim).filter(|name| !name.is_empty()) {
        return name.parse().context("the host name will not do; give --node NAME");
    }
    let stem = options.topology.as_deref().and_then(Path::file_stem).and_then(|stem| stem.to_str()?.parse().ok());
    let message = "The topology holds no host name, so the node is named after the file. Give --node NAME.";
    findings.push(Finding::new(Severity::Warning, "name-assumed", message));
    stem.context("the topology holds no host name; give --node NAME")
}

/// The `main` of the child process.
pub fn nvml_child(_library: Option<PathBuf>) -> Result<()> {
    let parent = Parent::connect()?;
    let machine = match parent.question()? {
        Question::ThisMachine => hwloc::this_machine(),
        Question::Xml(text) => hwloc::from_xml(&text),
    };
    parent.reply(&machine.map_err(|error| format!("{error:#}")))
}
