//! `hwmuster bind`

mod view;

use std::{
    env,
    ffi::OsString,
    io::{self, ErrorKind, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::{CommandFactory, builder::RangedU64ValueParser};
use itertools::Itertools;

use super::{ListFormat, print, print_json, status};
use crate::{
    bind::{
        self, GpuMode, Job, Launcher, Masks, Node, RANK_LIMIT, Rank, Setting, Trouble, Variables, Wishes,
        process::{self, MemoryMode},
    },
    hardware::{CpuSet, DevicePath, Vendor},
    probe::{self, Access, Kfd, Prober, Survey, snapshot},
    service,
};

pub const NAME: &str = "bind";
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
/// A launcher ends all ranks when the first fails, so the silent ones let the one that says why go first.
const HEAD_START: Duration = Duration::from_secs(2);

/// Run a rank of a job on the right cores, memory, GPU and network card: srun hwmuster bind -- ./app
#[derive(Debug, clap::Parser)]
#[command(bin_name = "hwmuster bind", max_term_width = 120)]
#[command(after_help = "The exit status is the command's own; 127 if it is not found, and 126 if it cannot be run.")]
pub struct Bind {
    /// Which of the job's GPUs a rank sees
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    gpu: GpuMode,
    /// Where a rank's memory comes from
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    memory: MemoryMode,
    /// Deal only those of the job's CPUs that are in this list: 1-7,9-15
    #[arg(long, value_name = "LIST")]
    cpus: Option<CpuSet>,
    /// Also deal out the cores that are local to none of the job's GPUs
    #[arg(long)]
    spread_far_cores: bool,
    /// Leave the choice of network cards to the libraries
    #[arg(long)]
    no_nic: bool,
    /// Exit 1 instead of running the command where it cannot be bound well
    #[arg(long)]
    strict: bool,
    /// This rank among those on the node, from 0 [default: the launcher's]
    #[arg(long, value_name = "N", conflicts_with = "plan")]
    rank: Option<usize>,
    /// The number of ranks on the node [default: the launcher's]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=RANK_LIMIT as u64))]
    ranks: Option<usize>,
    /// Print the map of all ranks, and run nothing; exit 3 if it is not a good one
    #[arg(long, requires = "ranks")]
    plan: bool,
    #[command(flatten)]
    format: ListFormat,
    /// Read hwloc XML instead of this machine
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// Load NVML from here instead of libnvidia-ml.so.1; with --topology, NVML is asked only if this is given
    #[arg(long, value_name = "PATH")]
    nvml_library: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required_unless_present = "plan", conflicts_with_all = ["plan", "format"], trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Bind {
    pub fn run(self) -> Result<ExitCode> {
        let variables: Variables = env::vars_os().collect();
        let Some((program, arguments)) = self.command.split_first() else { return self.print_plan(variables) };
        if let Some(Err(error)) = self.rank.zip(self.ranks).map(|(index, count)| Rank::new(index, count)) {
            Self::command().error(clap::error::ErrorKind::ValueValidation, error).exit();
        }
        let launcher = Launcher::innermost(&variables);
        let index = self.rank.or_else(|| launcher?.index(&variables).ok());
        let (is_first, mut troubles) = (index.is_none_or(|index| index == 0), Vec::new());
        let settings = self.bind(&variables, launcher, &mut troubles).unwrap_or_else(|error| {
            troubles.push(Trouble::Common(format!("the ranks are not bound: {error:#}.")));
            Vec::new()
        });

        let is_own = |trouble: &Trouble| matches!(trouble, Trouble::Own(_));
        let says_own = troubles.iter().any(is_own) && process::is_first_to_speak(launcher);
        let ours = troubles.iter().filter(|trouble| if is_own(trouble) { says_own } else { is_first }).collect_vec();
        say(ours.iter().copied());
        if self.strict && !troubles.is_empty() {
            if ours.is_empty() {
                sleep(HEAD_START);
                // The launcher is not one of those.
                say(&troubles);
            }
            return Ok(ExitCode::FAILURE);
        }

        let mut command = Command::new(program);
        for (name, value) in settings {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let error = command.args(arguments).exec();
        say([&Trouble::Own(format!("cannot run {}: {error}", program.display()))]);
        Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
    }

    /// Binds this process, and gives the variables for the command.
    fn bind(
        &self,
        variables: &Variables,
        launcher: Option<Launcher>,
        troubles: &mut Vec<Trouble>,
    ) -> Result<Vec<Setting>> {
        let count = Rank::count(self.ranks, self.rank, launcher, variables)?;
        let rank = match Rank::find(self.rank, count, launcher, variables) {
            Ok(rank) => rank,
            // Rank 0 cannot know of it.
            Err(error) => {
                troubles.push(Trouble::Own(format!("a rank is not bound: {error:#}. Give --rank and --ranks.")));
                return Ok(Vec::new());
            }
        };
        let masks = process::masks(launcher).context("cannot read the CPU masks")?;
        // This costs time, and takes nothing from the binding.
        let warn = |text| say(Some(&Trouble::Common(text)).filter(|_| rank.index == 0));
        let survey = snapshot::survey_for_job(self.source(), warn)?;
        let (hardware, kfd, wishes) = (&survey.report.hardware, kfd(&survey), self.wishes());
        let node = Node { survey: &survey, kfd: &kfd, access: &Access::to };
        let job = Job { node, is_live: true, variables, masks: &masks, launcher, wishes: &wishes };
        let placement = job.place(rank, troubles)?;

        if let Err(error) = service::set_affinity(None, &placement.cpus) {
            troubles.push(Trouble::Own(format!("rank {} cannot have CPUs {}: {error}.", rank.index, placement.cpus)));
        }
        let bound = process::set_memory_policy(self.memory, &placement.numa_nodes(hardware));
        // With one NUMA node nothing is lost, and containers forbid the call.
        if let Some(error) = bound.err().filter(|_| hardware.numa_nodes.len() > 1) {
            troubles.push(Trouble::Own(format!(
                "the memory of rank {} is not bound: {error}. Give --memory none.",
                rank.index
            )));
        }
        Ok(bind::settings(hardware, &placement, self.gpu, launcher, variables))
    }

    fn source(&self) -> probe::Options {
        let (topology, nvml_library) = (self.topology.clone(), self.nvml_library.clone());
        // No name is needed, and a container's may not be fit for a node.
        let node = "localhost".parse().ok();
        probe::Options {
            node,
            topology,
            sysfs_root: None,
            nvml_library,
            timeout: PROBE_TIMEOUT,
            ignore_gpus: Vec::new(),
            kernel_log: None,
        }
    }

    fn wishes(&self) -> Wishes {
        Wishes { gpu: self.gpu, cpus: self.cpus.clone(), spread_far_cores: self.spread_far_cores, no_nic: self.no_nic }
    }

    fn print_plan(&self, variables: Variables) -> Result<ExitCode> {
        let (is_live, mut troubles) = (self.topology.is_none(), Vec::new());
        let (survey, masks, kfd, variables, access): (_, _, _, _, fn(&DevicePath) -> Access) = if is_live {
            let survey = snapshot::survey_for_job(self.source(), drop)?;
            let kfd = kfd(&survey);
            (survey, process::masks(None)?, kfd, variables, Access::to)
        } else {
            // A file's machine is planned whole, whatever job this command runs in.
            let survey = Prober::new(self.source()).survey()?;
            let masks = Masks::unconfined(survey.report.hardware.cpus());
            (survey, masks, Kfd::default(), Variables::default(), |_| Access::Granted)
        };
        let (node, wishes) = (Node { survey: &survey, kfd: &kfd, access: &access }, self.wishes());
        let job = Job { node, is_live, variables: &variables, masks: &masks, launcher: None, wishes: &wishes };
        let placements = job.plan(self.ranks.unwrap_or(1), &mut troubles)?;
        if self.format.is_json() {
            print_json(&placements.iter().enumerate().map(view::as_json).collect_vec())?;
        } else {
            print(&view::table(&survey.report.hardware, &placements))?;
        }
        troubles.iter().for_each(|trouble| eprintln!("hwmuster bind: {trouble}"));
        Ok(status(!troubles.is_empty()))
    }
}

fn kfd(survey: &Survey) -> Kfd {
    let has_amd = survey.report.hardware.gpus.iter().any(|gpu| gpu.vendor == Vendor::Amd);
    if has_amd { Kfd::read(Path::new("/")) } else { Kfd::default() }
}

/// In one write, so that nodes' lines do not mix. A closed stream does not keep the command from running.
fn say<'a>(troubles: impl IntoIterator<Item = &'a Trouble>) {
    let host = service::host_name();
    let text = troubles.into_iter().map(|trouble| format!("hwmuster bind: {host}: {trouble}\n")).join("");
    io::stderr().write_all(text.as_bytes()).ok();
}
