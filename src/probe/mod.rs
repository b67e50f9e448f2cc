//! Measures a machine. Child processes gather the facts, and [`join`] makes a report of them.

mod access;
mod anonymise;
mod capture;
mod child;
mod counters;
mod depth;
mod driver;
pub mod events;
mod health;
mod hwloc;
mod join;
mod kfd;
mod locality;
mod machine;
mod mig;
mod nvidia;
mod nvml;
mod pcie;
mod ports;
mod procfs;
mod ras;
mod reading;
mod rocm;
pub mod snapshot;
mod symptoms;
mod sysfs;
#[cfg(test)]
mod tests;
mod tree;
mod xml;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::hardware::{Finding, Gpu, NodeName, PciAddress, Report, Severity, Wiring};
use crate::health::trends::Sample;
pub use access::Access;
pub use capture::{Capture, Choices, Names};
pub use child::CHILD;
use child::{Parent, Pending, Silence, Slot};
use depth::Depth;
pub use depth::Purpose;
use depth::Routine;
use driver::{Answer, Failure};
pub use kfd::{Kfd, KfdNode};
use machine::Machine;
use reading::Reading;

/// hwloc needs milliseconds, but reading a dying PCI device can block.
const HWLOC_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Options {
    pub node: Option<NodeName>,
    pub topology: Option<PathBuf>,
    pub sysfs_root: Option<PathBuf>,
    pub nvml_library: Option<PathBuf>,
    pub timeout: Duration,
    pub ignore_gpus: Vec<PciAddress>,
    /// `None` if no Xids are wanted, not even those that the agent has kept.
    pub kernel_log: Option<PathBuf>,
}

impl Options {
    /// Whether the machine that is measured is the one that runs the probe.
    pub fn is_live(&self) -> bool {
        self.topology.is_none() && self.sysfs_root.is_none()
    }

    /// How the message of a failed probe begins.
    pub fn failure(&self) -> String {
        match (&self.topology, &self.sysfs_root) {
            (Some(path), _) => format!("cannot use the topology file {}", path.display()),
            (None, Some(root)) => bad_tree(root),
            (None, None) => "cannot measure this machine".into(),
        }
    }
}

fn bad_tree(root: &Path) -> String {
    format!("cannot use the saved tree {}", root.display())
}

/// A report, with what binding a job needs beside it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Survey {
    pub report: Report,
    pub wiring: Wiring,
    /// The GPUs that the report leaves out, which CUDA and ROCm count all the same.
    pub ignored: Vec<Gpu>,
    pub view: View,
    /// Only for [`Purpose::Monitoring`].
    #[serde(skip)]
    pub counters: Vec<Sample>,
}

/// From where a survey was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum View {
    Node,
    /// A GPU that seems lost may be another job's.
    Job,
    /// Nor can other jobs' MIG instances be seen.
    JobAmongInstances,
}

#[derive(Serialize, Deserialize)]
enum Question {
    ThisMachine,
    Xml(String),
    Tree { root: PathBuf, xml: Option<String> },
    Nvml,
}

/// Lives as long as the agent, and remembers a child that could not be ended.
pub struct Prober {
    options: Options,
    hwloc: Slot,
    nvml: Slot,
    routine: Routine,
}

impl Prober {
    pub fn new(options: Options) -> Self {
        Self { options, hwloc: Slot::default(), nvml: Slot::default(), routine: Routine::new(Purpose::Description) }
    }

    pub fn with_purpose(self, purpose: Purpose) -> Self {
        Self { routine: Routine::new(purpose), ..self }
    }

    /// For use while another prober waits for NVML: it asks only hwloc, and reports that NVML has missed the timeout.
    pub fn without_nvml(options: Options) -> Self {
        Self { nvml: Slot::closed(), ..Self::new(options) }
    }

    /// A checked report with this boot's Xids, without `assigned_cpus`.
    pub fn probe(&mut self) -> Result<Report> {
        self.read()?.report().with_context(|| self.options.failure())
    }

    /// With this boot's Xids.
    pub fn read(&mut self) -> Result<Reading> {
        // The kernel takes a call for each record, so its log is read while the children work.
        let options = self.options.clone();
        let xids = std::thread::Builder::new().spawn(move || events::Xids::open(&options, events::boot_id()));
        let reading = self.read_hardware()?;
        let xids = xids.context("cannot start a thread")?.join().map_err(|_| anyhow!("reading Xids failed"))??;
        Ok(Reading { xids: xids.map(|xids| xids.history), ..reading })
    }

    pub fn survey(&mut self) -> Result<Survey> {
        self.read_hardware()?.survey().with_context(|| self.options.failure())
    }

    fn read_hardware(&mut self) -> Result<Reading> {
        let options = &self.options;
        let failure = || options.failure();
        let xml = options.topology.as_deref().map(xml::read).transpose().with_context(failure)?;
        let question = match &options.sysfs_root {
            Some(root) => {
                tree::check(root).with_context(|| bad_tree(root))?;
                Question::Tree { root: root.clone(), xml }
            }
            None => xml.map_or(Question::ThisMachine, Question::Xml),
        };
        let depth = self.routine.depth();
        let survey = self.hwloc.ask(&(question, depth), None, options.timeout.max(HWLOC_TIMEOUT))?;
        let library = options.nvml_library.as_deref();
        let asks_nvml = options.is_live() || library.is_some();
        let nvml = asks_nvml.then(|| self.nvml.ask(&(Question::Nvml, depth), library, options.timeout)).transpose()?;
        let machine = machine_from(survey, options).with_context(failure)?;
        let nvml = nvml.map(|pending| self.routine.complete(driver_from(pending, options), depth));

        let mut findings = Vec::from_iter(overruled_variables().filter(|_| options.is_live()));
        let tree_alone = options.sysfs_root.as_deref().filter(|_| options.topology.is_none());
        findings.extend(tree_alone.and_then(tree::borrowed_cpus));
        let node = name(options, &machine, &mut findings)?;
        Ok(Reading { node, ignore_gpus: options.ignore_gpus.clone(), findings, machine, nvml, xids: None })
    }
}

fn machine_from(pending: Pending, options: &Options) -> Result<Machine> {
    match pending.answer::<Result<Machine, String>>() {
        Ok(answer) => answer.map_err(|cause| anyhow!(cause)),
        Err(Silence::Died(_)) if options.topology.is_some() => {
            bail!("it is damaged: its objects do not make a tree that hwloc can load. {}", xml::REMEDY)
        }
        Err(Silence::Died(how)) => bail!("hwloc crashed ({how}); see whether `lstopo-no-graphics` does too"),
        Err(Silence::Late | Silence::StillStuck) => bail!("hwloc hangs; look for PCI errors in the kernel's log"),
    }
}

fn driver_from(pending: Pending, options: &Options) -> Answer {
    let mut listing = pending.answer::<Answer>().map_err(|silence| match silence {
        Silence::Late => Failure::Late(options.timeout),
        Silence::StillStuck => Failure::StillStuck,
        Silence::Died(how) => Failure::Crashed(how.into()),
    })??;
    // This machine's CPUs say nothing about those of a file.
    listing.allowed_cpus.take_if(|_| !options.is_live());
    Ok(listing)
}

fn overruled_variables() -> Option<Finding> {
    let names = hwloc::variables().sorted().map(|name| name.display().to_string()).join(", ");
    let message =
        format!("The probe ignores {names} and measures the machine itself. To read a file, give --topology.");
    (!names.is_empty()).then(|| Finding::new(Severity::Info, "hwloc-variables-ignored", message))
}

fn name(options: &Options, machine: &Machine, findings: &mut Vec<Finding>) -> Result<NodeName> {
    if let Some(node) = &options.node {
        return Ok(node.clone());
    }
    if let Some(name) = machine.host_name.as_deref().map(str::trim).filter(|name| !name.is_empty()) {
        return name.parse().context("the host name will not do; give --node NAME");
    }
    let source = options.topology.as_deref().or(options.sysfs_root.as_deref());
    let stem = source.and_then(Path::file_stem).and_then(|stem| stem.to_str()?.parse().ok());
    let message = "The topology holds no host name, so the node is named after the file. Give --node NAME.";
    findings.push(Finding::new(Severity::Warning, "name-assumed", message));
    stem.context("the topology holds no host name; give --node NAME")
}

/// The `main` of the child process.
pub fn child_main(library: Option<&Path>) -> Result<()> {
    let parent = Parent::connect()?;
    let (question, depth): (Question, Depth) = parent.question()?;
    let root = match &question {
        Question::ThisMachine => Some("/".into()),
        Question::Tree { root, .. } => Some(root.clone()),
        Question::Xml(_) | Question::Nvml => None,
    };
    let mut machine = match question {
        Question::Nvml => return parent.reply(&nvml::ask(library, depth)),
        Question::ThisMachine => this_machine(),
        Question::Xml(text) => hwloc::from_xml(&text),
        Question::Tree { root, xml } => {
            xml.as_deref().map(hwloc::from_xml).transpose().and_then(|topology| tree::machine(&root, topology))
        }
    };
    if let Some((machine, root)) = machine.as_mut().ok().zip(root).filter(|_| depth.counters) {
        machine.counters = counters::of_sysfs(machine, &root);
    }
    parent.reply(&machine.map_err(|error| format!("{error:#}")))
}

fn this_machine() -> Result<Machine> {
    let mut machine = hwloc::this_machine()?;
    sysfs::add(&mut machine, Path::new("/"));
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    machine.total_memory_mib = Some(system.total_memory() >> 20);
    machine.host_name = System::host_name();
    Ok(machine)
}
