//! `hwmuster oar-resources-add`

use std::{
    num::{NonZeroU32, NonZeroUsize},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;

use crate::{
    cli::{print, saved, status},
    hardware::Severity,
    policy::Policy,
    scheduler::{
        DesiredNode,
        oar::{
            Settings,
            print::generator::{CpuOrder, Generator, GpuOrder, Model, Offsets, Output, Shape},
        },
    },
};

/// As with getopt, a long option may be shortened, and the last of two counts.
#[derive(Debug, clap::Args)]
#[command(infer_long_args = true, args_override_self = true)]
pub struct Options {
    /// How many hosts [default with --topology: 1]
    #[arg(short = 'H', long, value_name = "N", required_unless_present = "topology")]
    hosts: Option<NonZeroU32>,
    /// Make a resource for each thread, with the property thread
    #[arg(short = 'T', long)]
    use_threads: bool,
    /// What a host's name starts with
    #[arg(long, value_name = "TEXT", default_value = "node-")]
    host_prefix: String,
    /// What follows its number
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    host_suffix: String,
    /// What gpudevice starts with: /dev/nvidia
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    gpudevice_prefix: String,
    /// Text for the end of each command: "-p rack=b2"
    #[arg(short = 'A', long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    #[arg(allow_hyphen_values = true)]
    append: String,
    /// Write the output to this file too
    #[arg(short = 'o', long, value_name = "FILE")]
    write_to: Option<PathBuf>,
    /// Leave out the oarproperty commands
    #[arg(short = 'p', long)]
    no_create_properties: bool,
    /// Set the properties of resources that exist, found by host and cpuset
    #[arg(short = 'R', long)]
    repair: bool,
    /// Print a YAML list instead of commands
    #[arg(short = 'Y', long)]
    yaml: bool,
    /// Scripts may pass this to the stock tool.
    #[arg(long = "debug", hide = true)]
    _debug: bool,
    #[command(flatten)]
    counts: Counts,
    #[command(flatten)]
    real: Real,
    #[command(flatten)]
    first: First,
}

#[derive(Debug, clap::Args)]
#[group(conflicts_with = "topology")]
#[command(next_help_heading = "A host by its counts")]
struct Counts {
    /// Sockets in a host
    #[arg(short = 'C', long, value_name = "N", default_value = "2")]
    cpus: NonZeroUsize,
    /// Cores in a socket
    #[arg(short = 'c', long, value_name = "N", default_value = "4")]
    cores: NonZeroUsize,
    /// Threads in a core
    #[arg(short = 't', long, value_name = "N", default_value = "1")]
    threads: NonZeroUsize,
    /// GPUs in a host
    #[arg(short = 'g', long, value_name = "N", default_value_t)]
    gpus: usize,
    /// Processor numbers by socket, core and thread, or RR where they go round the sockets
    #[arg(long, value_name = "LIST|RR")]
    cputopo: Option<CpuOrder>,
    /// GPU device numbers by socket
    #[arg(long, value_name = "LIST")]
    gputopo: Option<GpuOrder>,
    /// How many processors a test machine really has; they are used again and again
    #[arg(long, value_name = "N")]
    cpusets: Option<NonZeroUsize>,
    /// How many GPUs a test machine really has
    #[arg(long, value_name = "N")]
    gpudevices: Option<NonZeroUsize>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "A host like a real one")]
struct Real {
    /// Take the shape and the GPUs' affinity from hwloc XML or a report
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// Give each GPU this many cores [default: all local cores are dealt out]
    #[arg(long, value_name = "N", requires = "topology", conflicts_with = "Counts")]
    cores_per_gpu: Option<NonZeroUsize>,
    /// Also deal out the cores that are local to no GPU
    #[arg(long, requires = "topology", conflicts_with_all = ["cores_per_gpu", "Counts"])]
    spread_far_cores: bool,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "First numbers (1 by default)")]
struct First {
    /// Take those that are not given from OAR's database, which $OARCONFFILE or /etc/oar/oar.conf names
    #[arg(short = 'a', long)]
    auto_offset: bool,
    /// The number in the first host's name
    #[arg(long, value_name = "N")]
    host0: Option<u32>,
    /// The first cpu id
    #[arg(long, value_name = "ID")]
    cpu0: Option<u32>,
    /// The first core id
    #[arg(long, value_name = "ID")]
    core0: Option<u32>,
    /// The first thread id
    #[arg(long, value_name = "ID")]
    thread0: Option<u32>,
    /// The first gpu id
    #[arg(long, value_name = "ID")]
    gpu0: Option<u32>,
}

impl Options {
    pub fn run(self) -> Result<ExitCode> {
        let (model, faulty) = match &self.real.topology {
            Some(path) => self.real.model(path)?,
            None => (Model::Counted(self.counts.into()), false),
        };
        let First { auto_offset, host0, cpu0, core0, thread0, gpu0 } = self.first;
        // A level that is not used must not be looked up: some sites keep YES and NO in gpu.
        let thread0 = thread0.or((!self.use_threads).then_some(1));
        let gpu0 = gpu0.or((!model.has_gpus()).then_some(1));
        let oar_conf = std::env::var_os("OARCONFFILE").map_or(Settings::default().oar_conf, PathBuf::from);
        let oar_conf = auto_offset.then_some(oar_conf.as_path());
        let first = Offsets::new(host0, [cpu0, core0, thread0, gpu0], &self.host_prefix, oar_conf)?;

        let generator = Generator {
            model,
            use_threads: self.use_threads,
            hosts: self.hosts.map_or(1, NonZeroU32::get),
            host_prefix: self.host_prefix,
            host_suffix: self.host_suffix,
            gpudevice_prefix: self.gpudevice_prefix,
            append: self.append,
            create_properties: !self.no_create_properties,
            output: match (self.yaml, self.repair) {
                (true, _) => Output::Yaml,
                (_, true) => Output::Repair,
                _ => Output::Add,
            },
        };
        let text = generator.print(&first)?;
        if let Some(path) = &self.write_to {
            std::fs::write(path, &text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        print(&text).map(|()| status(faulty))
    }
}

impl Real {
    /// The model, and whether its machine has a fault.
    fn model(&self, path: &Path) -> Result<(Model, bool)> {
        let report = (saved::read(path, Some(&"topology".parse()?))?.into_iter().exactly_one())
            .map_err(|_| anyhow!("{} holds several machines; --topology takes one", path.display()))?;
        for finding in report.findings.iter().filter(|finding| finding.severity > Severity::Info) {
            eprintln!("{finding}");
        }
        let faulty = report.faults().next().is_some();
        let Self { cores_per_gpu, spread_far_cores, .. } = *self;
        let policy = Policy { cores_per_gpu, spread_far_cores, ..Policy::default() };
        let node = DesiredNode::new(report.node, report.hardware, policy);
        let dealt: usize = node.shares.of_gpu.iter().map(Vec::len).sum();
        if (1..node.hardware.cores.len()).contains(&dealt) {
            eprintln!(
                "warning: some cores have no GPU, and OAR takes them for one unless a request says \"gpu IS NOT NULL\". \
                 `hwmuster --probe --format oar` prints an admission rule for that; --spread-far-cores leaves no such core."
            );
        }
        Ok((Model::Measured(Box::new(node)), faulty))
    }
}

impl From<Counts> for Shape {
    fn from(counts: Counts) -> Self {
        Self {
            cpus: counts.cpus.get(),
            cores_per_cpu: counts.cores.get(),
            threads_per_core: counts.threads.get(),
            gpus: counts.gpus,
            cpusets: counts.cpusets.map(NonZeroUsize::get),
            gpudevices: counts.gpudevices.map(NonZeroUsize::get),
            cpu_order: counts.cputopo,
            gpu_order: counts.gputopo,
        }
    }
}
