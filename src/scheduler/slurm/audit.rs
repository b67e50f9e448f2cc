//! Compares a node that the administrator defines with its hardware, and works out the right lines.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{
    definition::{CONSTRAIN_DEVICES, Dialect, device_files},
    devices::{self, Device},
    lint::core_list,
    managed::POSITIONAL_KEYS,
    pairs::{Pairs, gpu_count, gpus_in, hosts},
    shape::{GRID_KEYS, Grid, Shape, Socket},
    site::{NodeLine, Site},
    source::Line,
    version::Version,
};
use crate::{
    hardware::{CpuSet, Text, Vendor, counted},
    scheduler::DesiredNode,
};

/// Nothing in it names the node, so that nodes with the same mistakes get one set of right lines.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Audit {
    pub mistakes: Vec<String>,
    pub notes: Vec<String>,
    /// The place that each is for, and the line without its `NodeName=`.
    right_lines: Vec<(String, Pairs)>,
}

struct Auditor<'a> {
    node: &'a DesiredNode,
    line: &'a NodeLine,
    site: &'a Site,
    version: Version,
    audit: Audit,
    /// The node's line with the corrections so far.
    right: Pairs,
}

impl Audit {
    pub fn of(node: &DesiredNode, name: &str, line: &NodeLine, site: &Site, dialect: Dialect) -> Self {
        let shape = match dialect.shape(node, &line.effective) {
            Ok(shape) => shape,
            Err(cause) => {
                return Self { notes: vec![format!("{} is not checked: {cause}", line.at)], ..Self::default() };
            }
        };
        let (version, right) = (dialect.version, line.written.clone());
        let mut auditor = Auditor { node, line, site, version, audit: Self::default(), right };
        let shape = auditor.check_grid(shape);
        auditor.check_memory();
        let mut devices = devices::of(node, &shape, dialect.settings, version);
        auditor.check_summary(&mut devices);
        let gres_lines = if site.autodetect(name).is_none() { auditor.check_gres(name, devices, &shape) } else { None };

        let Auditor { mut audit, right, .. } = auditor;
        if right != line.written {
            audit.right_lines.push((line.at.to_string(), right));
        }
        audit.right_lines.extend(gres_lines.into_iter().flatten().map(|line| ("gres.conf".into(), line)));
        audit.notes.extend(shape.better_binding(&node.hardware, version).into_iter().chain(shape.notes));
        audit
    }

    /// The right lines for the nodes in `list`.
    pub fn remedies(&self, list: &str, site: &Site, version: Version) -> Vec<String> {
        let names = hosts(list).unwrap_or_default();
        let whole_line = names.first().and_then(|name| site.line_of(name)).is_some_and(|line| line.names == names);
        let right = self.right_lines.iter().map(|(file, line)| {
            let line = if whole_line { line.clone() } else { line.without(&POSITIONAL_KEYS) };
            let named = line.head("Name").is_none() || version >= Version::GRES_NODE_NAME;
            format!("right line for {file}: {}{line}", if named { format!("NodeName={list} ") } else { String::new() })
        });
        right.collect()
    }
}

impl Auditor<'_> {
    fn mistake(&mut self, text: String) {
        self.audit.mistakes.push(format!("{}: {text}", self.line.at));
    }

    fn note(&mut self, text: &str) {
        self.audit.notes.push(format!("{}: {text}", self.line.at));
    }

    /// Gives the shape that the rest is judged by: the declared one, if that is a true way to divide the cores.
    fn check_grid(&mut self, shape: Shape) -> Shape {
        let declared = Grid::of_line(&self.line.effective);
        let real = shape.grid;
        let others =
            [Socket::Numa, Socket::L3].into_iter().filter_map(|socket| shape.split_by(socket, &self.node.hardware));
        let same_sockets = |it: &Shape| (it.grid.sockets, it.grid.cores()) == (declared.sockets, declared.cores());
        let true_one = [shape.clone()].into_iter().chain(others).find(same_sockets);
        if let Some(shape) = true_one.filter(|_| declared.threads == real.threads || declared.threads == 1) {
            if declared.threads < real.threads {
                self.note(&format!("it declares one thread for each core, and the node has {}", real.threads));
            }
            return shape;
        }
        let flat = declared.sockets == declared.cpus && [real.cpus, real.cores()].contains(&declared.cpus);
        if flat && self.node.hardware.gpus.is_empty() {
            self.note(&format!("it only counts CPUs, so Slurm cannot keep a job on one socket. The node has {real}"));
            return shape;
        }
        let effect =
            if declared.cores() * declared.threads > real.cpus { "Slurm drains it" } else { "Jobs are misplaced" };
        self.mistake(format!("it declares {declared}, and the node has {real}. {effect}"));
        self.right = real.pairs().with(&self.right.without(&GRID_KEYS));
        shape
    }

    fn check_memory(&mut self) {
        let Some((total, usable)) = self.node.identity.memory_mib.zip(self.node.usable_memory_mib()) else { return };
        let is_shared_out =
            self.site.settings.list("SelectTypeParameters").any(|it| it.to_lowercase().ends_with("memory"));
        let problem = match self.line.effective.number("RealMemory").map(|mib| mib as u64) {
            Some(mib) if mib > total => {
                format!("RealMemory={mib} is more than the node's {total} MiB. Slurm drains it")
            }
            None if is_shared_out => "RealMemory is not set, so all jobs on the node share 1 MiB".into(),
            Some(mib) if mib > total - total / 1000 => {
                return self.note(&format!("RealMemory has no margin, and memory varies between boots. Use {usable}"));
            }
            Some(mib) if mib < usable / 10 * 9 => return self.note(&format!("RealMemory could be {usable}")),
            _ => return,
        };
        self.mistake(problem);
        self.right.set("RealMemory", usable);
    }

    /// Checks `Gres=`, and gives the devices the administrator's names for their types.
    fn check_summary(&mut self, devices: &mut [Device]) {
        let gres = self.line.effective.get("Gres");
        let declared = gpus_in(gres.unwrap_or_default());
        let ours = devices.iter().map(|device| device.kind.clone()).unique().collect_vec();
        if declared.len() == ours.len() || matches!(declared[..], [(None, _)]) {
            for device in devices.iter_mut().filter(|device| device.kind.is_some()) {
                let position = ours.iter().position(|kind| *kind == device.kind).unwrap_or(0);
                device.kind = declared[position.min(declared.len() - 1)].0.map(str::to_owned);
            }
        }
        devices::group_by_type(devices);
        if gpu_count(gres) != devices.len() {
            self.mistake(format!(
                "it declares {}, and the node has {}",
                counted(gpu_count(gres), "GPU"),
                devices.len()
            ));
            let others = self.line.effective.list("Gres").filter(|item| gpus_in(item).is_empty()).map(str::to_owned);
            match devices::summary(devices).into_iter().chain(others).join(",") {
                none if none.is_empty() && self.line.written.get("Gres").is_some() => {
                    self.right = self.right.without(&["Gres"])
                }
                summary => self.right.set("Gres", summary),
            }
        }
    }

    /// Checks the node's lines in gres.conf, and gives the right ones if they are wrong.
    fn check_gres(&mut self, name: &str, mut devices: Vec<Device>, shape: &Shape) -> Option<Vec<Pairs>> {
        let mut lines = self.site.gpu_lines_of(name);
        if devices.is_empty() {
            // A line that names no node may be in a file that only GPU nodes get.
            lines.retain(|line| line.pairs.get("NodeName").is_some());
        }
        let listed =
            lines.iter().flat_map(|&line| device_files(&line.pairs).into_iter().map(move |files| (line, files)));
        let listed = listed.collect_vec();
        let is_listed = |device: &Device| listed.iter().any(|(_, files)| *files == device.files);
        let unsure =
            |it: &Device| it.assumed || it.files.is_empty() || (it.gpu.vendor != Vendor::Nvidia && !is_listed(it));
        if listed.len() == devices.len() && devices.iter().all(unsure) {
            devices.iter_mut().zip(&listed).for_each(|(device, (_, files))| device.files.clone_from(files));
        }

        let mut wrong = self.type_mistakes(&lines, &listed);
        let mut found: Vec<&Device> = Vec::new();
        for (line, files) in &listed {
            let file = Text::from(files.join(","));
            match devices.iter().find(|device| device.files.iter().sorted().eq(files.iter().sorted())) {
                None => wrong.push(format!("{}: {file} is not a GPU that this node can offer", line.at)),
                Some(device) if found.iter().any(|other| other.files == device.files) => {
                    wrong.push(format!("{}: {file} is listed twice, so slurmd stops", line.at));
                }
                Some(device) => {
                    wrong.extend(
                        self.core_mistake(&line.pairs, device, shape).map(|text| format!("{}: {text}", line.at)),
                    );
                    found.push(device);
                }
            }
        }
        for device in devices.iter().filter(|device| found.iter().all(|other| other.files != device.files)) {
            wrong.push(format!("gres.conf: no line has the File of GPU {}", device.gpu.pci));
        }
        if let Some(first) = lines.first().filter(|_| !self.site.constrains_devices) {
            if let Some(cause) = devices::misnumbering(&devices, &self.node.hardware) {
                self.audit
                    .mistakes
                    .push(format!("{}: {cause}, so jobs get the wrong GPU. Set {CONSTRAIN_DEVICES}", first.at));
            } else if !found.is_sorted_by_key(|device| device.gpu.pci)
                && !found.iter().map(|it| &it.sockets).all_equal()
            {
                wrong.push(format!(
                    "{}: the GPUs are not in PCI order, so a job's GPU is not the one near its cores",
                    first.at
                ));
            }
        }
        let known = !wrong.is_empty() && devices.iter().all(|device| !device.files.is_empty());
        self.audit.mistakes.extend(wrong.into_iter().unique());
        known.then(|| devices::lines(&devices, shape, self.version))
    }

    fn type_mistakes(&self, lines: &[&Line], listed: &[(&Line, Vec<String>)]) -> Vec<String> {
        let declared = gpus_in(self.line.effective.get("Gres").unwrap_or_default());
        let Some(first) = lines.first() else { return Vec::new() };
        let mistake = |&(kind, count): &(Option<&str>, usize)| {
            let has = listed.iter().filter(|(line, _)| line.pairs.get("Type") == kind).count();
            // A wrong total is named elsewhere.
            let fits = has == count || (has == listed.len() && declared.len() == 1);
            let (kind, at) = (Text::from(kind.filter(|_| !fits)?), &first.at);
            Some(format!("{at}: {has} GPUs have Type={kind}, and {} declares {count}. Case matters", self.line.at))
        };
        declared.iter().filter_map(mistake).collect()
    }

    fn core_mistake(&self, line: &Pairs, device: &Device, shape: &Shape) -> Option<String> {
        let grid = shape.grid;
        let list = |sockets: &BTreeSet<usize>| sockets.iter().map(|&socket| socket as u32).collect::<CpuSet>();
        let Some((key, value)) = ["Cores", "CPUs"].into_iter().find_map(|key| Some((key, line.get(key)?))) else {
            let near = list(&device.sockets);
            return (near.len() < grid.sockets)
                .then(|| format!("it has no cores, so jobs are not kept on socket {near}"));
        };
        let unit = if self.version < Version::GRES_CORES { grid.threads } else { 1 };
        let cores: BTreeSet<_> = core_list(value).ok()?.iter().map(|number| number as usize / unit).collect();
        let sockets: BTreeSet<_> = cores.iter().map(|core| core / grid.cores_per_socket).collect();
        let cause = if cores.last()? >= &grid.cores() {
            format!("goes past the node's {}: it takes Slurm's numbers, not the OS's", counted(grid.cores(), "core"))
        } else if !sockets.is_subset(&device.sockets) {
            format!("puts its GPUs on socket {}, and they are on socket {}", list(&sockets), list(&device.sockets))
        } else if self.version >= Version::WHOLE_SOCKETS && cores.len() < sockets.len() * grid.cores_per_socket {
            format!("is part of a socket, for which Slurm {} drains the node", self.version)
        } else if self.version >= Version::ONE_SOCKET && (2..grid.sockets).contains(&sockets.len()) {
            format!("is neither one socket nor the whole node, for which Slurm {} drains the node", self.version)
        } else {
            return None;
        };
        Some(format!("{key}={} {cause}", Text::from(value)))
    }
}
