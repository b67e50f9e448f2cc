//! A scheduler, a collector, and nodes whose agents ask the stand-in NVML.

use std::{cell::RefCell, collections::BTreeMap};

use serde_json::Value;

use super::rigs::{Device, Rig, TOPOLOGY};
use crate::common::{
    data,
    host::Run,
    nvml::{Error, Nvml, Scenario, Start},
    site::Site,
    wait_until,
};

pub struct Cluster<'a> {
    pub rig: &'a dyn Rig,
    pub site: Site<'a>,
    nvml: Nvml<'a>,
    /// What each node's driver said last.
    drivers: RefCell<BTreeMap<String, Scenario>>,
}

pub fn healthy(node: &str) -> Scenario {
    Scenario::of_topology(&data(TOPOLOGY)).on_node(node)
}

/// A fault that closes the whole node on every scheduler.
pub fn broken(node: &str) -> Scenario {
    healthy(node).starting(Start::Fails(Error::VersionMismatch))
}

pub fn renumbered(scenario: &Scenario) -> Scenario {
    scenario.with(0, |gpu| gpu.minor ^= 1).with(1, |gpu| gpu.minor ^= 1)
}

impl<'a> Cluster<'a> {
    /// No collector is running yet. `safety` goes into that table of the configuration.
    pub fn init(rig: &'a dyn Rig, safety: &str) -> Self {
        Self::on(rig, rig.site(), safety)
    }

    pub fn on(rig: &'a dyn Rig, site: Site<'a>, safety: &str) -> Self {
        site.set("safety", safety);
        Self { rig, site, nvml: Nvml::install(rig.host(), "any", &healthy("any")), drivers: RefCell::default() }
    }

    /// Starts the collector and has it define these nodes.
    pub fn with(mut self, nodes: &[&str]) -> Self {
        self.site.start();
        nodes.iter().for_each(|node| self.report(node, &healthy(node)));
        self.site.wait_synced(nodes);
        // Grid Engine's hooks wait for this.
        self.site.admin("apply").exits(0);
        self
    }

    pub fn agent(&self, node: &str, driver: &Scenario, options: &str) -> Run {
        self.nvml.set(driver);
        self.drivers.borrow_mut().insert(node.into(), driver.clone());
        self.site.agent(&format!("--node {node} --topology {TOPOLOGY} {} {options}", self.nvml.option()))
    }

    #[track_caller]
    pub fn report(&self, node: &str, driver: &Scenario) {
        self.agent(node, driver, "").exits(0);
    }

    #[track_caller]
    pub fn heal(&self, node: &str) {
        (0..3).for_each(|_| self.report(node, &healthy(node)));
    }

    /// A healthy node's report, to be edited.
    pub fn probe(&self, node: &str) -> Value {
        self.nvml.set(&healthy(node));
        self.site.report(node, &format!("{TOPOLOGY} {}", self.nvml.option()))
    }

    #[track_caller]
    pub fn send(&self, report: &Value) {
        let (status, answer) = self.site.send(report);
        assert_eq!(status, 200, "{answer}");
    }

    /// The place in PCI order of the GPU that a job on the node opens, which must be the one next to its CPU.
    #[track_caller]
    pub fn gpu_of(&self, node: &str, job: u32) -> usize {
        let (device, cpu) = self.rig.granted(job);
        let opened = self.drivers.borrow()[node].gpus.iter().position(|gpu| match &device {
            Device::Minor(minor) => gpu.minor == *minor,
            Device::Uuid(uuid) => gpu.uuid == *uuid,
        });
        assert_eq!(opened, Some(cpu as usize), "job {job} has {device:?} and CPU {cpu}");
        cpu as usize
    }

    /// Checks that the node runs one job on each of its two GPUs and no third, and leaves it idle.
    #[track_caller]
    pub fn assert_serves_both_gpus(&self, node: &str) {
        let jobs = [(); 2].map(|()| self.rig.submit(node));
        assert_ne!(self.gpu_of(node, jobs[0]), self.gpu_of(node, jobs[1]));
        let third = self.rig.submit(node);
        self.rig.assert_waits(third);
        [third, jobs[0], jobs[1]].into_iter().for_each(|job| self.rig.cancel(job));
    }

    #[track_caller]
    pub fn wait_fenced(&self, node: &str, text: &str) {
        wait_until(&format!("{node} is fenced for {text:?}"), || {
            self.rig.fence(node).is_some_and(|fence| fence.contains(text))
        });
    }

    /// Asserts that the node is fenced for a fault, and that a job for it waits. Gives that job.
    #[track_caller]
    pub fn assert_closed_for_fault(&self, node: &str) -> u32 {
        let fence = self.rig.fence(node);
        assert!(fence.as_ref().is_some_and(|fence| fence.contains("fault")), "{node} has the fence {fence:?}");
        let job = self.rig.submit(node);
        self.rig.assert_waits(job);
        job
    }

    #[track_caller]
    pub fn wait_open(&self, node: &str) {
        wait_until(&format!("{node} has no fence of ours"), || self.rig.fence(node).is_none());
    }

    /// Waits until the collector has acted on all that the node has reported.
    #[track_caller]
    pub fn settle(&self, node: &str) {
        wait_until(&format!("the collector has dealt with {node}"), || self.listing(node)["reviewed"] == true);
    }

    pub fn listing(&self, node: &str) -> Value {
        self.site.admin(&format!("nodes {node} --format json")).json()[0].clone()
    }
}
