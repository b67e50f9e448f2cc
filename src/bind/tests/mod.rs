//! Made-up jobs on made-up nodes.

mod cpus;
mod fuzz;
mod gpus;
mod launchers;
mod properties;
mod slurm_tasks;

use std::collections::BTreeMap;

use itertools::Itertools;

use super::*;
use crate::{
    hardware::{DevicePath, Wiring, sample},
    probe::{Access, Kfd, KfdNode, Survey, View},
};

/// A node, and one process of a job on it.
#[derive(Clone, Debug)]
struct Scene {
    survey: Survey,
    kfd: Kfd,
    denied: Vec<DevicePath>,
    /// `NAME=value NAME=value`
    variables: String,
    masks: Masks,
    wishes: Wishes,
}

/// What the process gets.
#[derive(Debug)]
struct Outcome {
    cpus: CpuSet,
    gpus: Vec<String>,
    settings: BTreeMap<&'static str, Option<String>>,
    troubles: Vec<Trouble>,
}

fn set(list: &str) -> CpuSet {
    list.parse().unwrap()
}

fn variables(words: &str) -> Variables {
    words.split_whitespace().map(|word| word.split_once('=').unwrap()).collect()
}

impl Scene {
    /// See [`sample::report`]. The process is alone on the node.
    fn new(cores_per_socket: u32, gpus_by_socket: &[u8]) -> Self {
        let report = sample::report("n1", cores_per_socket, gpus_by_socket);
        let masks = Masks::unconfined(report.hardware.cpus());
        let survey =
            Survey { report, wiring: Wiring::default(), ignored: Vec::new(), view: View::Node, counters: Vec::new() };
        Self {
            survey,
            kfd: Kfd::default(),
            denied: Vec::new(),
            variables: String::new(),
            masks,
            wishes: Wishes::default(),
        }
    }

    /// Cores 0-7 with GPUs 0 and 1, and cores 8-15 with GPUs 2 and 3. Second threads are 16-31.
    fn four_gpus() -> Self {
        Self::new(8, &[2, 2])
    }

    fn hardware(&mut self) -> &mut Hardware {
        &mut self.survey.report.hardware
    }

    fn with(&self, variables: &str) -> Self {
        Self { variables: format!("{} {variables}", self.variables), ..self.clone() }
    }

    fn changed(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut scene = self.clone();
        change(&mut scene);
        scene
    }

    fn in_cpuset(&self, path: &str, cpus: &str) -> Self {
        self.changed(|it| (it.masks.cpuset_path, it.masks.cpuset, it.masks.own) = (path.into(), set(cpus), set(cpus)))
    }

    /// The launcher keeps the mask that the process had.
    fn bound_to(&self, cpus: &str) -> Self {
        self.changed(|it| it.masks.launcher = Some(std::mem::replace(&mut it.masks.own, set(cpus))))
    }

    /// A device cgroup that allows only these GPUs.
    fn confined_to(&self, gpus: &[usize]) -> Self {
        let others = self.survey.report.hardware.gpus.iter().enumerate().filter(|(at, _)| !gpus.contains(at));
        Self { denied: others.filter_map(|(_, gpu)| gpu.device.clone()).collect(), ..self.clone() }
    }

    fn rank(&self, index: usize, count: usize) -> Outcome {
        let variables = variables(&self.variables);
        let access = |file: &DevicePath| if self.denied.contains(file) { Access::Denied } else { Access::Granted };
        let (launcher, mut troubles) = (Launcher::innermost(&variables), Vec::new());
        let node = Node { survey: &self.survey, kfd: &self.kfd, access: &access };
        let job =
            Job { node, is_live: true, variables: &variables, masks: &self.masks, launcher, wishes: &self.wishes };
        let placement = job.place(Rank { index, count }, &mut troubles).unwrap();
        let settings = settings(job.hardware(), &placement, self.wishes.gpu, launcher, &variables);
        Outcome { gpus: placement.gpus(), cpus: placement.cpus, settings: settings.into_iter().collect(), troubles }
    }

    /// Each rank's first threads.
    fn cores(&self, count: usize) -> String {
        let first: CpuSet = (0..self.survey.report.hardware.cores.len() as u32).collect();
        (0..count).map(|index| self.rank(index, count).cpus.intersection(&first)).join(" ")
    }

    /// Each rank's value of a variable, `-` where it is left alone.
    fn values(&self, name: &str, count: usize) -> String {
        let value = |index| self.rank(index, count).settings.remove(name).map(|it| it.unwrap_or("removed".into()));
        (0..count).map(|index| value(index).unwrap_or("-".into())).join(" ")
    }

    fn trouble(&self, count: usize) -> String {
        self.rank(0, count).troubles.iter().join("\n")
    }
}

fn kfd_node(pci: crate::hardware::PciAddress, render_minor: crate::hardware::Minor, id: u64) -> KfdNode {
    KfdNode {
        number: render_minor.0.into(),
        pci,
        device_id: 0x74a1,
        render_minor,
        unique_id: Some(id),
        compute_units: 38,
    }
}
