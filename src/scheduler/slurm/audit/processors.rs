//! Compares the processors and the memory in a node's line with the hardware.

use super::{
    judge::{Cure, Judge, Place},
    lines::Lines,
    probed::Probed,
};
use crate::{
    hardware::CpuSet,
    scheduler::slurm::{
        finding::{At, Effect, Finding, Verdict},
        shape::Grid,
        version::Version,
    },
};

/// A node's three grids, which differ where its line is not true.
#[derive(Clone, Copy)]
pub struct Grids {
    /// The controller places jobs by this one.
    pub declared: Grid,
    /// slurmd registers with this one, and `Cores=` has to fit it.
    pub registered: Grid,
    pub real: Grid,
}

impl Grids {
    pub fn of(judge: &Judge) -> Self {
        let written = Grid::of_line(&judge.lines.node);
        let real = judge.probed.map_or(written, |probed| probed.shape.grid);
        let setting = judge.overriding_setting();
        let declared = if setting == Some("FastSchedule=0") { real } else { written };
        let is_regrouped = judge.version < Version::KEEPS_DECLARED_SOCKETS
            && declared.cores() == real.cores()
            && !is_flat(declared, real);
        let is_replaced = setting.is_none() && (declared.cpus > real.cpus || is_regrouped);
        Self { declared, registered: if is_replaced { real } else { declared }, real }
    }

    /// The real cores that jobs get on these of the declared sockets.
    pub fn real_cores(self, sockets: impl Iterator<Item = usize>) -> CpuSet {
        let Self { declared, real, .. } = self;
        let size = declared.cores_per_socket;
        let cores = sockets.flat_map(|socket| (socket * size..).take(size.min(real.cpus)));
        let real_one = |core: usize| if is_flat(declared, real) { core / real.threads } else { core };
        cores.map(|core| (real_one(core) % real.cores()) as u32).collect()
    }
}

/// The line has only `CPUs=`, so that each thread passes for a socket.
fn is_flat(declared: Grid, real: Grid) -> bool {
    (declared.sockets, declared.cores_per_socket, declared.threads) == (real.cpus, 1, 1)
}

impl Judge<'_> {
    pub fn check_processors(&mut self, probed: &Probed) {
        let (declared, real) = (Grid::of_line(&self.lines.node), probed.shape.grid);
        let at = Place::Grid;
        let differs = format!("it declares {declared}, and the node has {real}");
        let is_true = probed.shape_like(declared).is_some();
        match self.overriding_setting() {
            None if declared.cpus > real.cpus => {
                self.mistake(at.wrong(Effect::Drained, differs), Cure::Lines(self.with_real_grid(probed)));
            }
            _ if is_true && declared.threads == real.threads => {}
            Some(setting) => self.add(at.says(Verdict::Advice, format!("{differs}, which {setting} hides"))),
            None if declared.cores_per_socket == 1 && !is_true => {
                let text = format!("it only counts CPUs, so no job is kept on one socket. The node has {real}");
                self.add(at.says(Verdict::Advice, text));
            }
            None => self.add(at.says(Verdict::Advice, differs)),
        }
        if self.lines.node.number("TmpDisk").is_some_and(|size| size > 0) && self.overriding_setting().is_none() {
            self.add(Place::Key("TmpDisk").says(Verdict::Unchecked, "a report does not tell the size of TmpDisk"));
        }
    }

    /// With the site's own choice of keys, and of a CPU for each core or each thread.
    pub fn with_real_grid(&self, probed: &Probed) -> Lines {
        let (mut node, declared) = (self.lines.node.clone(), Grid::of_line(&self.lines.node));
        let real = probed.shape_like(declared).unwrap_or(&probed.shape).grid;
        let boards = node.number("Boards").filter(|&boards| real.sockets.is_multiple_of(boards)).unwrap_or(1);
        let counts_cores = declared.threads > 1 && declared.cpus == declared.cores();
        let cpus = if counts_cores { real.cores() } else { real.cpus };
        let by_boards = node.get("SocketsPerBoard").is_some();
        let needed = [
            if by_boards { ("SocketsPerBoard", real.sockets / boards) } else { ("Sockets", real.sockets) },
            ("CoresPerSocket", real.cores_per_socket),
            ("ThreadsPerCore", real.threads),
            ("Boards", boards),
        ];
        let optional =
            ["CPUs", "Procs"].map(|key| (key, cpus)).into_iter().filter(|it| self.lines.node.get(it.0).is_some());
        for (key, value) in needed.into_iter().chain(optional) {
            if node.number(key).unwrap_or(1) != value {
                node.set(key, value);
            }
        }
        Lines { node, gres: self.lines.gres.clone() }
    }

    /// Apart from the other checks, since nodes that are otherwise alike differ in this.
    pub fn check_memory(&self, total: u64, usable: u64) -> Option<Finding<Place>> {
        let (at, settings) = (Place::Key("RealMemory"), &self.site.settings);
        let Some(mib) = self.lines.node.number("RealMemory").map(|mib| mib as u64) else {
            let is_dealt = settings.list("SelectTypeParameters").any(|it| it.to_lowercase().ends_with("memory"));
            let is_dealt = is_dealt && self.overriding_setting() != Some("FastSchedule=0");
            let has_default = settings.any_of(&["DefMemPerCPU", "DefMemPerNode"]).is_some_and(|it| it.1 != "0");
            let is_enforced = self.site.cgroup_switch("ConstrainRAMSpace").is_some();
            let verdict =
                if has_default || is_enforced { Verdict::Wrong(Effect::JobsRefused) } else { Verdict::Advice };
            return is_dealt
                .then(|| at.says(verdict, "RealMemory is not set, so the node has 1 MiB of memory to give"));
        };
        let percent = |it: &str| it.to_lowercase().strip_prefix("node_reg_mem_percent=")?.parse::<f64>().ok();
        let usual = if self.lines.node.has("State", "CLOUD") { 90.0 } else { 100.0 };
        let percent = settings.list("SlurmctldParameters").find_map(percent).unwrap_or(usual);
        let percent = if self.version >= Version::MEMORY_PERCENT { percent } else { 100.0 };
        let too_much = || format!("RealMemory={mib} is more than the node's {total} MiB");
        Some(match self.overriding_setting() {
            None if (total as f64) * 100.0 < mib as f64 * percent => at.wrong(Effect::Drained, too_much()),
            _ if mib > total => at.says(Verdict::Advice, too_much()),
            None if mib > total - total / 1000 && percent >= 100.0 => at
                .says(Verdict::Advice, "RealMemory has no margin, and memory varies between boots")
                .then(format!("Use {usable}")),
            _ if mib < usable / 10 * 9 => at.says(Verdict::Advice, format!("RealMemory could be {usable}")),
            _ => return None,
        })
    }
}
