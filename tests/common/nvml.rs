//! A stand-in for the NVIDIA driver: a shared library, built from `tests/nvml`, that plays a [`Scenario`].

use std::{fmt, fs, os::unix::fs::PermissionsExt, process::Command, time::Duration};

use super::{cpus, host::Host};

/// The stand-in, installed in a host's working directory.
pub struct Nvml<'a> {
    host: &'a Host,
    /// For `--nvml-library`, as the host's commands see it.
    pub path: String,
}

impl<'a> Nvml<'a> {
    /// Each `name` is a driver of its own, so one host can play several nodes.
    pub fn install(host: &'a Host, name: &str, scenario: &Scenario) -> Self {
        Self::build(host, name, scenario, &[])
    }

    /// A library with only init, count, handle, PCI info, minor, name and UUID.
    pub fn install_minimal(host: &'a Host, name: &str, scenario: &Scenario) -> Self {
        Self::build(host, name, scenario, &["-DMINIMAL"])
    }

    fn build(host: &'a Host, name: &str, scenario: &Scenario, flags: &[&str]) -> Self {
        let nvml = Self { host, path: format!("{}/nvml-{name}.so", host.dir()) };
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nvml/standin.c");
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", source, "-ldl", "-o"]).arg(host.file(&nvml.path)).args(flags);
        assert!(cc.status().expect("the stand-in needs a C compiler").success());
        // An agent need not run as the test's user.
        for log in ["starts", "validations"].map(|suffix| host.file(&format!("{}.{suffix}", nvml.path))) {
            fs::write(&log, "").unwrap();
            fs::set_permissions(log, fs::Permissions::from_mode(0o666)).unwrap();
        }
        nvml.set(scenario);
        nvml
    }

    /// Takes effect at the next probe, also under a running agent.
    pub fn set(&self, scenario: &Scenario) {
        let [draft, file] = ["draft", "scenario"].map(|suffix| self.host.file(&format!("{}.{suffix}", self.path)));
        fs::write(&draft, scenario.to_string()).unwrap();
        fs::rename(draft, file).unwrap();
    }

    /// `--nvml-library PATH`
    pub fn option(&self) -> String {
        format!("--nvml-library {}", self.path)
    }

    /// How often the library has been initialised.
    pub fn starts(&self) -> usize {
        self.processes().len()
    }

    /// How often an InfoROM has been validated.
    pub fn validations(&self) -> usize {
        self.host.read(&format!("{}.validations", self.path)).lines().count()
    }

    /// The id of the process behind each start.
    pub fn processes(&self) -> Vec<u32> {
        self.host.read(&format!("{}.starts", self.path)).lines().map(|pid| pid.parse().unwrap()).collect()
    }
}

/// NVML's return codes.
#[derive(Clone, Copy, Debug)]
pub enum Error {
    InvalidArgument = 2,
    NotSupported = 3,
    NoPermission = 4,
    DriverNotLoaded = 9,
    FunctionNotFound = 13,
    CorruptedInforom = 14,
    GpuLost = 15,
    ResetRequired = 16,
    VersionMismatch = 18,
    Unknown = 999,
}

/// What `nvmlInit` does.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    Works,
    Fails(Error),
    Slow(Duration),
    Hangs,
    /// Hangs, and once killed cannot be reaped until the scenario changes.
    Unkillable,
    Crashes,
    /// Works, and leaves a descriptor open.
    Leaks,
    /// Works, and prints to standard output and standard error.
    Chatters,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub start: Start,
    pub driver_version: String,
    /// In the order of NVML's indexes.
    pub gpus: Vec<Gpu>,
}

#[derive(Clone, Debug)]
pub struct Gpu {
    pub pci: String,
    pub minor: u32,
    pub uuid: String,
    pub name: String,
    pub memory_mib: u32,
    /// NVML's affinity mask, as a CPU list.
    pub mask: String,
    /// Of at most 4.
    pub pcie_generation: u32,
    /// Of at most 16.
    pub pcie_width: u32,
    pub uncorrectable_errors: u32,
    pub remapping_failed: bool,
    pub remapping_pending: bool,
    pub unrepairable: bool,
    pub sram_exceeded: bool,
    pub clock_events: u32,
    pub pcie_replays: u32,
    pub fabric: Option<Fabric>,
    /// By id, for any scope. The others are not supported.
    pub fields: Vec<(u32, Result<u64, Error>)>,
    pub serial: String,
    pub module: u32,
    /// The functions with this in their name give this error.
    pub failing: Option<(&'static str, Error)>,
    /// One entry for each link: the far end's PCI address, or `switch`.
    pub nvlinks: Vec<String>,
    /// It answers for links although none is up.
    pub has_nvlinks: bool,
    /// So many of `nvlinks` are asleep.
    pub sleeping_links: u32,
    /// Present in MIG mode. At most seven.
    pub mig: Option<Vec<Mig>>,
}

/// In NVML's numbers.
#[derive(Clone, Copy, Debug)]
pub struct Fabric {
    pub state: u32,
    pub status: u32,
    pub health_mask: u32,
    pub health_summary: u32,
    /// The newest version of the struct that the driver knows.
    pub version: u32,
    pub cluster: u128,
    pub clique: u32,
}

impl Fabric {
    /// Healthy, and in no cluster.
    pub const REGISTERED: Self =
        Self { state: 3, status: 0, health_mask: 0x1aa, health_summary: 1, version: 3, cluster: 0, clique: 0 };
}

#[derive(Clone, Debug)]
pub struct Mig {
    pub profile: String,
    pub gpu_instance: u32,
    pub compute_instance: u32,
}

impl Scenario {
    /// Healthy GPUs at these addresses, with minors from 0.
    pub fn at(addresses: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let gpus = addresses.into_iter().zip(0..).map(|(pci, minor)| Gpu::new(pci.as_ref(), minor)).collect();
        Self { start: Start::Works, driver_version: "550.54.15".into(), gpus }
    }

    /// Healthy GPUs where a topology file has NVIDIA's, with minors in PCI order.
    pub fn of_topology(path: &str) -> Self {
        let text = fs::read_to_string(path).unwrap();
        let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
        let document = roxmltree::Document::parse_with_options(&text, options).unwrap();
        let is_gpu = |kind: &str| kind.starts_with("03") && kind[4..].starts_with(" [10de:");
        let gpus = document.descendants().filter(|node| node.attribute("pci_type").is_some_and(is_gpu));
        let mut addresses: Vec<_> = gpus.filter_map(|node| node.attribute("pci_busid")).collect();
        addresses.sort_unstable();
        Self::at(addresses)
    }

    /// Gives the GPUs UUIDs that no scenario with another `node` has.
    pub fn on_node(mut self, node: &str) -> Self {
        self.gpus.iter_mut().for_each(|gpu| gpu.uuid = format!("{}-{node}", gpu.uuid));
        self
    }

    /// A copy whose GPUs have all registered with this NVLink domain.
    pub fn in_domain(&self, cluster: u128, clique: u32) -> Self {
        let mut scenario = self.clone();
        scenario.gpus.iter_mut().for_each(|gpu| gpu.fabric = Some(Fabric { cluster, clique, ..Fabric::REGISTERED }));
        scenario
    }

    pub fn starting(&self, start: Start) -> Self {
        Self { start, ..self.clone() }
    }

    /// A copy in which one GPU is changed: `healthy.with(2, Gpu::lose)`.
    pub fn with(&self, index: usize, change: impl FnOnce(&mut Gpu)) -> Self {
        let mut scenario = self.clone();
        change(&mut scenario.gpus[index]);
        scenario
    }

    /// A copy in which NVML does not count one GPU, so that the later indexes shift.
    pub fn without(&self, index: usize) -> Self {
        let mut scenario = self.clone();
        scenario.gpus.remove(index);
        scenario
    }
}

impl Gpu {
    pub fn new(pci: &str, minor: u32) -> Self {
        Self {
            pci: pci.into(),
            minor,
            uuid: format!("GPU-{}", pci.replace([':', '.'], "-")),
            name: "NVIDIA A100-SXM4-40GB".into(),
            memory_mib: 40_960,
            mask: String::new(),
            pcie_generation: 4,
            pcie_width: 16,
            uncorrectable_errors: 0,
            remapping_failed: false,
            remapping_pending: false,
            unrepairable: false,
            sram_exceeded: false,
            clock_events: 0,
            pcie_replays: 0,
            fabric: None,
            fields: Vec::new(),
            serial: (1_562_821_000_000 + u64::from(minor)).to_string(),
            module: 0,
            has_nvlinks: false,
            sleeping_links: 0,
            failing: None,
            nvlinks: Vec::new(),
            mig: None,
        }
    }

    /// It is still counted, but answers "GPU is lost" to everything.
    pub fn lose(&mut self) {
        self.failing = Some(("nvml", Error::GpuLost));
    }

    /// Turns MIG on, with GPU instances 1, 2... of these profiles, such as `3g.20gb`.
    pub fn split(&mut self, profiles: &[&str]) {
        let instance =
            |(&profile, id): (&&str, _)| Mig { profile: profile.into(), gpu_instance: id, compute_instance: 0 };
        self.mig = Some(profiles.iter().zip(1..).map(instance).collect());
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.start {
            Start::Works => Ok(()),
            Start::Fails(error) => writeln!(f, "error {}", error as u32),
            Start::Slow(time) => writeln!(f, "sleep {}", time.as_millis()),
            Start::Hangs => writeln!(f, "hang"),
            Start::Unkillable => writeln!(f, "unkillable"),
            Start::Crashes => writeln!(f, "crash"),
            Start::Leaks => writeln!(f, "leak"),
            Start::Chatters => writeln!(f, "chatter"),
        }?;
        writeln!(f, "version {}", self.driver_version)?;
        self.gpus.iter().try_for_each(|gpu| gpu.fmt(f))
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pci, minor, uuid, name, memory_mib, .. } = self;
        writeln!(f, "gpu {pci}\nminor {minor}\nuuid {uuid}\nname {name}\nmemory {memory_mib}")?;
        writeln!(f, "pcie {} {}", self.pcie_generation, self.pcie_width)?;
        writeln!(f, "defects {} {}", self.uncorrectable_errors, u8::from(self.remapping_failed))?;
        let flags = [self.remapping_pending, self.unrepairable, self.sram_exceeded].map(u8::from);
        writeln!(f, "worn {} {} {}", flags[0], flags[1], flags[2])?;
        writeln!(f, "clocks {}\nreplays {}", self.clock_events, self.pcie_replays)?;
        writeln!(f, "serial {}\nmodule {}", self.serial, self.module)?;
        writeln!(f, "nvlinks {} {}", u8::from(self.has_nvlinks), self.sleeping_links)?;
        if let Some(Fabric { state, status, health_mask, health_summary, version, cluster, clique }) = self.fabric {
            writeln!(f, "fabric {version} {state} {status} {health_mask} {health_summary}")?;
            writeln!(f, "domain {cluster:032x} {clique}")?;
        }
        for (id, value) in &self.fields {
            writeln!(f, "field {id} {} {}", value.unwrap_or(0), value.err().map_or(0, |error| error as u32))?;
        }
        writeln!(f, "mig {}", u8::from(self.mig.is_some()))?;
        cpus(&self.mask).iter().try_for_each(|cpu| writeln!(f, "cpu {cpu}"))?;
        self.nvlinks.iter().try_for_each(|end| writeln!(f, "link {end}"))?;
        if let Some((functions, error)) = self.failing {
            writeln!(f, "fail {} {functions}", error as u32)?;
        }
        // From the last place down, so that empty places come first.
        for (Mig { profile, gpu_instance, compute_instance }, place) in self.mig.iter().flatten().zip((0..7).rev()) {
            let gigabytes: u32 = profile.rsplit('.').next().unwrap().split("gb").next().unwrap().parse().unwrap();
            writeln!(f, "instance {place} {gpu_instance} {compute_instance}\nname {name} MIG {profile}")?;
            writeln!(f, "uuid MIG-{}-{gpu_instance}-{compute_instance}", uuid.trim_start_matches("GPU-"))?;
            writeln!(f, "memory {}", gigabytes * 1024 - 256)?;
        }
        Ok(())
    }
}
