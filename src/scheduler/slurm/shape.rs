//! A node's processors as Slurm counts them: a grid of sockets, cores and threads, numbered in hwloc's logical order.

use std::{collections::BTreeSet, fmt};

use itertools::Itertools;

use super::{
    pairs::{Pairs, items},
    version::Version,
};
use crate::hardware::{Core, CoreIndex, CoreKind, CpuSet, Gpu, Hardware, counted};

/// The keys of a node's line that give its grid.
pub const GRID_KEYS: [&str; 7] =
    ["CPUs", "Procs", "Boards", "SocketsPerBoard", "Sockets", "CoresPerSocket", "ThreadsPerCore"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub sockets: usize,
    pub cores_per_socket: usize,
    pub threads: usize,
    /// What jobs are given. A line may count one for each core or socket instead of each thread.
    pub cpus: usize,
}

/// What slurmd takes for a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Socket {
    Package,
    Numa,
    L3,
}

#[derive(Clone, Debug)]
pub struct Shape {
    pub grid: Grid,
    /// For each of Slurm's core numbers, the core in the report.
    cores: Vec<CoreIndex>,
    pub notes: Vec<String>,
}

impl Grid {
    /// The grid that Slurm infers from a node's line.
    pub fn of_line(line: &Pairs) -> Self {
        // Slurm keeps these numbers in 16 bits.
        let number = |key| u16::try_from(line.number(key)?).ok().map(|number| usize::from(number.max(1)));
        let (cores_per_socket, threads) =
            (number("CoresPerSocket").unwrap_or(1), number("ThreadsPerCore").unwrap_or(1));
        let (boards, cpus) = (number("Boards").unwrap_or(1), number("CPUs").or(number("Procs")));
        let per_socket = cores_per_socket * threads;
        let inferred = cpus.filter(|cpus| cpus % per_socket == 0).map(|cpus| cpus / per_socket);
        let sockets = number("SocketsPerBoard")
            .map(|n| (n * boards).min(u16::MAX.into()))
            .or(number("Sockets"))
            .or(inferred)
            .unwrap_or(boards);
        let cpus = cpus.filter(|&cpus| cpus == sockets || cpus == sockets * cores_per_socket);
        Self { sockets, cores_per_socket, threads, cpus: cpus.unwrap_or(sockets * per_socket) }
    }

    /// No `Boards=`: it changes nothing for jobs, and old versions reject `CPUs=` beside it.
    pub fn pairs(self) -> Pairs {
        let mut pairs = Pairs::of("CPUs", self.cpus);
        pairs.set("Sockets", self.sockets);
        pairs.set("CoresPerSocket", self.cores_per_socket);
        pairs.set("ThreadsPerCore", self.threads);
        pairs
    }

    pub fn cores(self) -> usize {
        self.sockets * self.cores_per_socket
    }

    pub fn sockets_of(self, cores: &CpuSet) -> BTreeSet<usize> {
        cores.iter().map(|core| core as usize / self.cores_per_socket).dedup().collect()
    }

    pub fn cores_of(self, sockets: &BTreeSet<usize>) -> impl Iterator<Item = usize> {
        sockets.iter().flat_map(move |socket| socket * self.cores_per_socket..(socket + 1) * self.cores_per_socket)
    }

    /// Slurm's numbers for the threads of these cores.
    pub fn cpus_of(self, cores: impl Iterator<Item = usize>) -> CpuSet {
        cores.flat_map(|core| core * self.threads..(core + 1) * self.threads).map(|cpu| cpu as u32).collect()
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cores, threads) = (counted(self.cores_per_socket, "core"), counted(self.threads, "thread"));
        write!(f, "{} x {cores} x {threads}", counted(self.sockets, "socket"))
    }
}

impl Socket {
    /// The choice that `SlurmdParameters` makes.
    pub fn chosen(parameters: &str, version: Version) -> Self {
        let named = |socket: &Self| items(parameters).any(|item| item.eq_ignore_ascii_case(socket.parameter()));
        [Self::L3, Self::Numa]
            .into_iter()
            .filter(|socket| version >= socket.since())
            .find(named)
            .unwrap_or(Self::Package)
    }

    fn parameter(self) -> &'static str {
        match self {
            Self::Package => "",
            Self::Numa => "numa_node_as_socket",
            Self::L3 => "l3cache_as_socket",
        }
    }

    fn since(self) -> Version {
        match self {
            Self::Package => Version::OLDEST,
            Self::Numa => Version::NUMA_AS_SOCKET,
            Self::L3 => Version::L3_AS_SOCKET,
        }
    }

    /// The number of cores in each socket.
    fn sizes<'a>(self, cores: impl Iterator<Item = &'a Core>) -> Vec<usize> {
        let socket = |core: &Core| match self {
            Self::Package => (core.package, None),
            Self::Numa => (core.package, core.numa),
            Self::L3 => (core.package, core.l3),
        };
        cores.map(socket).dedup_with_count().map(|(count, _)| count).collect()
    }
}

impl Shape {
    /// For listing devices whatever the CPUs are, which Slurm may be unable to express.
    pub const UNKNOWN: Self = Self {
        grid: Grid { sockets: 1, cores_per_socket: 1, threads: 1, cpus: 1 },
        cores: Vec::new(),
        notes: Vec::new(),
    };

    /// The shape that slurmd finds under these `SlurmdParameters`. An `Err` says why Slurm cannot express the node.
    pub fn of(hardware: &Hardware, parameters: &str, version: Version) -> Result<Self, String> {
        let mut notes = Vec::new();
        let drops_e_cores = version >= Version::DROPS_E_CORES
            && !items(parameters).any(|item| item.eq_ignore_ascii_case("allow_ecores"))
            && hardware.architecture.as_ref().is_none_or(|name| name.as_str().contains("86"))
            && hardware.cores.iter().any(|core| core.kind == Some(CoreKind::Performance));
        let used = |&core: &CoreIndex| !drops_e_cores || hardware.core(core).kind != Some(CoreKind::Efficiency);
        let cores = hardware.core_indexes().filter(used).collect_vec();
        if cores.len() < hardware.cores.len() {
            let dropped = counted(hardware.cores.len() - cores.len(), "efficiency core");
            notes.push(format!("Slurm leaves out its {dropped}. SlurmdParameters=allow_ecores would use them"));
        }
        let each = || cores.iter().map(|&core| hardware.core(core));
        let next_step = match &hardware.offline_cpus {
            offline if offline.is_empty() => "Make them equal in the firmware, or define the node by hand".into(),
            offline => format!("CPUs {offline} are offline: bring them online, or define the node by hand"),
        };

        let socket = Socket::chosen(parameters, version);
        let mut sizes = socket.sizes(each());
        if !sizes.iter().all_equal() && socket != Socket::Package {
            let (parameter, uneven) = (socket.parameter(), sizes.iter().format(", "));
            notes.push(format!("{parameter} would give uneven sockets ({uneven} cores), so the real ones are used"));
            sizes = Socket::Package.sizes(each());
        }
        if !sizes.iter().all_equal() {
            let sizes = sizes.iter().format(", ");
            return Err(format!("Slurm cannot express sockets of different sizes ({sizes} cores). {next_step}"));
        }

        // slurmd divides threads by cores, and maps that many threads of each core.
        let found = each().map(|core| core.cpus.len()).sum::<usize>();
        let threads = found / cores.len();
        if each().any(|core| core.cpus.len() < threads) {
            return Err(format!("Slurm cannot express cores with different numbers of threads. {next_step}"));
        }
        let grid = Grid { sockets: sizes.len(), cores_per_socket: sizes[0], threads, cpus: cores.len() * threads };
        if grid.cpus < found {
            notes.push(format!("its cores differ in threads, so Slurm can use {} of the {found}", grid.cpus));
        }
        if each().flat_map(|core| core.cpus.iter().take(threads)).any(|cpu| cpu as usize >= found) {
            notes.push("its CPU numbers have gaps, and Slurm may bind tasks to wrong CPUs. Bring all online".into());
        }
        Ok(Self { grid, cores, notes })
    }

    /// The same cores in other sockets, if those are all of one size.
    pub fn split_by(&self, socket: Socket, hardware: &Hardware) -> Option<Self> {
        let sizes = socket.sizes(self.cores.iter().map(|&core| hardware.core(core)));
        let grid = Grid { sockets: sizes.len(), cores_per_socket: *sizes.iter().all_equal_value().ok()?, ..self.grid };
        Some(Self { grid, ..self.clone() })
    }

    /// In the order of Slurm's numbers.
    pub fn cores<'a>(&'a self, hardware: &'a Hardware) -> impl Iterator<Item = &'a Core> {
        self.cores.iter().map(|&core| hardware.core(core))
    }

    /// Slurm's number for a core, unless Slurm leaves it out.
    pub fn number_of(&self, core: CoreIndex) -> Option<usize> {
        self.cores.binary_search(&core).ok()
    }

    /// The sockets that hold a core which is local to the GPU.
    pub fn sockets_near(&self, gpu: &Gpu, hardware: &Hardware) -> BTreeSet<usize> {
        let local =
            |cores: &[CoreIndex]| cores.iter().any(|&core| hardware.core(core).cpus.intersects(&gpu.local_cpus));
        let near: BTreeSet<_> = self.cores.chunks(self.grid.cores_per_socket).positions(local).collect();
        if near.is_empty() { (0..self.grid.sockets).collect() } else { near }
    }

    /// The sockets for the GPU's `Cores=`: the near ones, as far as the version takes them.
    pub fn sockets_for(&self, gpu: &Gpu, hardware: &Hardware, version: Version) -> BTreeSet<usize> {
        let near = self.sockets_near(gpu, hardware);
        if version >= Version::ONE_SOCKET && near.len() > 1 { (0..self.grid.sockets).collect() } else { near }
    }

    /// Advice on a socket option that would keep jobs closer to their GPUs.
    pub fn better_binding(&self, hardware: &Hardware, version: Version) -> Option<String> {
        let far = |shape: &Self, gpu: &Gpu| {
            let sockets = shape.sockets_for(gpu, hardware, version);
            let cores = shape.grid.cores_of(&sockets).map(|core| hardware.core(shape.cores[core]));
            cores.filter(|core| !core.cpus.intersects(&gpu.local_cpus)).count()
        };
        let localities = || hardware.gpus.iter().dedup_by(|a, b| a.local_cpus == b.local_cpus);
        let far_cores = |shape: &Self| localities().map(|gpu| far(shape, gpu)).sum::<usize>();
        let now = Some(far_cores(self)).filter(|&count| count > 0)?;
        let helps = |socket: &Socket| self.split_by(*socket, hardware).is_some_and(|shape| far_cores(&shape) < now);
        let advice = match [Socket::Numa, Socket::L3].into_iter().find(helps) {
            Some(socket) if version >= socket.since() => {
                format!("SlurmdParameters={} would bind jobs better", socket.parameter())
            }
            Some(socket) => format!("From Slurm {}, {} binds jobs better", socket.since(), socket.parameter()),
            None => "No socket option does better".into(),
        };
        Some(format!("Slurm binds jobs by whole sockets, so a GPU's cores include some that are not local. {advice}"))
    }
}
