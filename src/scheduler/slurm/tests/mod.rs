//! Plans for clusters that exist only as files, and lines for made-up machines.

mod audits;
mod fences;
mod fuzz;
mod jobs;
mod lines;
mod plans;
mod topology;

use std::{fmt::Write, fs, os::unix::fs::symlink};

use itertools::Itertools;
use tempfile::TempDir;

use super::{
    Settings,
    cluster::Cluster,
    definition::Drafter,
    managed::Files,
    source::{GRES_FILE, NODES_FILE},
};
use crate::{
    hardware::{DevicePath, Hardware, Minor, sample},
    policy::Policy,
    scheduler::{DesiredNode, Mode, Plan, Scope},
};

const READY: &str = "GresTypes=gpu\nSelectType=select/cons_tres\nInclude hwmuster-nodes.conf\n";
const GRES_READY: &str = "Include hwmuster-gres.conf\n";

/// A folder of Slurm's files, with commands that fail.
struct Folder(TempDir);

impl Folder {
    fn new(slurm_conf: &str, gres_conf: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        symlink("/bin/false", folder.0.path().join("scontrol")).unwrap();
        folder.with("slurm.conf", slurm_conf).with("gres.conf", gres_conf)
    }

    fn ready(more: &str) -> Self {
        Self::new(&format!("{READY}{more}"), GRES_READY).with(NODES_FILE, "").with(GRES_FILE, "")
    }

    fn confined() -> Self {
        Self::ready("TaskPlugin=task/affinity,task/cgroup").with("cgroup.conf", "ConstrainDevices=yes")
    }

    fn with(self, name: &str, text: &str) -> Self {
        fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    fn read(&self, version: &str, settings: &str) -> Cluster {
        self.try_read(version, settings).unwrap()
    }

    fn try_read(&self, version: &str, settings: &str) -> anyhow::Result<Cluster> {
        let dir = self.0.path().display();
        let table = format!("conf = '{dir}/slurm.conf'\nbin = '{dir}'\nversion = '{version}'\n{settings}");
        Cluster::read(&toml::from_str::<Settings>(&table).unwrap(), Mode::Audit, Scope::Cluster)
    }

    /// Puts the fleet into our files, and gives them as text, or the first refusal.
    fn write(&self, version: &str, settings: &str, fleet: &[DesiredNode]) -> Result<String, String> {
        let cluster = self.read(version, settings);
        let mut next = cluster.managed.clone();
        let (mentions, mut drafter) = (cluster.site.mentions(), Drafter::new(cluster.dialect()));
        for node in fleet {
            cluster.target(node, node.name.short(), &mentions, &mut drafter)?.apply(node.name.short(), &mut next);
        }
        cluster.repartition(&mut next, true);
        let Files { nodes, gres, .. } = next.render();
        fs::write(self.0.path().join(NODES_FILE), &nodes).unwrap();
        fs::write(self.0.path().join(GRES_FILE), &gres).unwrap();
        assert_eq!(self.read(version, settings).managed, next, "what is written must read back");
        Ok((nodes + &gres).lines().filter(|line| !line.starts_with("# Written")).join("\n"))
    }

    fn plan(&self, version: &str, fleet: &[DesiredNode]) -> String {
        text(&self.read(version, "").compare(fleet))
    }
}

/// A plan without the remark on the controller, which is always down here.
fn text(plan: &Plan) -> String {
    let mut text = String::new();
    let mut add = |about: &str, kind: &str, lines: Vec<String>| {
        for line in lines.iter().filter(|line| !line.contains("from the files alone")) {
            writeln!(text, "{about} {kind}{line}").unwrap();
        }
    };
    let approval = |prerequisite| if prerequisite { "" } else { " (on apply)" };
    add("cluster", "", plan.cluster.iter().map(|it| format!("{}{}", it.change, approval(it.prerequisite))).collect());
    add("cluster", "problem: ", plan.problems.clone());
    add("cluster", "note: ", plan.notes.clone());
    for (name, node) in &plan.nodes {
        let idle = if node.needs_idle { " (when idle)" } else { "" };
        add(name.as_str(), "", node.changes.iter().map(|change| format!("{change}{idle}")).collect());
        add(name.as_str(), "refused: ", node.refusal.iter().cloned().collect());
        add(name.as_str(), "problem: ", [&node.problems[..], &node.remedies].concat());
        add(name.as_str(), "note: ", node.notes.clone());
    }
    text
}

/// Two sockets of eight cores, changed by `edit`.
fn node_with(name: &str, gpus: &[u8], edit: impl FnOnce(&mut Hardware)) -> DesiredNode {
    let mut report = sample::report(name, 8, gpus);
    edit(&mut report.hardware);
    report.check().unwrap();
    DesiredNode::new(report.node, report.hardware, Policy::default())
}

fn gpu_node(name: &str) -> DesiredNode {
    node_with(name, &[2, 2], |_| {})
}

fn cpu_node(name: &str) -> DesiredNode {
    node_with(name, &[0, 0], |_| {})
}

fn with_minors(name: &str, minors: [u16; 4], assumed: bool) -> DesiredNode {
    node_with(name, &[2, 2], |hardware| {
        for (gpu, minor) in hardware.gpus.iter_mut().zip(minors.map(Minor)) {
            (gpu.minor, gpu.device, gpu.minor_assumed) =
                (Some(minor), Some(DevicePath::of_gpu(gpu.vendor, minor)), assumed);
        }
    })
}
