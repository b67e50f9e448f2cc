//! A reading as a file, which gives the same report on any machine.

use std::{collections::BTreeMap, num::NonZeroUsize};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{anonymise::anonymise, reading::Reading};
use crate::{
    hardware::{Hardware, Report, SCHEMA, Text},
    health::{Action, Code},
    policy::Policy,
};

/// It rises only with a change that serde's defaults cannot bridge, and the older formats must then still be read.
const FORMAT: u64 = 1;
const MEMORY_LIMIT_MIB: u64 = 1 << 30;

#[derive(Debug, Serialize, Deserialize)]
pub struct Capture {
    hwmuster_capture: u64,
    /// The version that made it.
    #[serde(default)]
    made_by: Text,
    #[serde(default)]
    pub choices: Choices,
    pub reading: Reading,
}

/// The options that shape a report after the reading.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choices {
    pub cores_per_gpu: Option<NonZeroUsize>,
    pub reserved_cores: usize,
    pub spread_far_cores: bool,
    pub findings: BTreeMap<Code, Action>,
}

impl Choices {
    pub fn new(policy: &Policy, findings: BTreeMap<Code, Action>) -> Self {
        let Policy { cores_per_gpu, reserved_cores, spread_far_cores, .. } = *policy;
        Self { cores_per_gpu, reserved_cores, spread_far_cores, findings }
    }

    pub fn applied_to(&self, policy: Policy) -> Policy {
        let Self { cores_per_gpu, reserved_cores, spread_far_cores, .. } = *self;
        Policy { cores_per_gpu, reserved_cores, spread_far_cores, ..policy }
    }
}

/// Whether a capture has the node's own name, serials, UUIDs and GUIDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Names {
    Kept,
    Replaced,
}

impl Capture {
    pub fn new(reading: Reading, choices: Choices) -> Self {
        Self { hwmuster_capture: FORMAT, made_by: env!("CARGO_PKG_VERSION").into(), choices, reading }
    }

    pub fn to_json(&self, names: Names) -> Result<String> {
        let mut json = serde_json::to_value(self)?;
        if names == Names::Replaced {
            anonymise(&mut json);
        }
        Ok(serde_json::to_string_pretty(&json)? + "\n")
    }

    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(expecting = "a capture")]
        struct Head {
            hwmuster_capture: Option<u64>,
        }
        let head: Head = serde_json::from_str(text).context("it is no capture, or is damaged")?;
        match head.hwmuster_capture {
            None => bail!("it is no capture. Make one with `hwmuster --probe --capture FILE`"),
            Some(FORMAT) => {}
            Some(other) => bail!("it has format {other}, and this version reads format {FORMAT}. Upgrade hwmuster"),
        }
        let capture: Self = serde_json::from_str(text).context("it is damaged")?;
        check(&capture.reading).context("it is damaged")?;
        Ok(capture)
    }
}

/// What hwloc and NVML guarantee, and a file does not.
fn check(Reading { node, ignore_gpus, machine, nvml, .. }: &Reading) -> Result<()> {
    let listed = nvml.iter().flatten().flat_map(|listing| &listing.gpus);
    let details = listed.clone().filter_map(|gpu| gpu.details.as_ref().ok());
    for (what, count, limit) in [
        ("PCI devices", machine.devices.len(), 8192),
        ("GPUs", machine.devices.iter().filter(|device| device.gpu_vendor().is_some()).count(), 256),
        ("network cards", machine.devices.iter().filter(|device| device.nic_kind().is_some()).count(), 1024),
        ("bridges above a device", machine.devices.iter().map(|device| device.bridges.len()).max().unwrap_or(0), 256),
        ("NUMA nodes", machine.memories.len(), 1024),
        ("ports", machine.ports.iter().flatten().count(), 1024),
        ("GPUs from NVML", listed.count(), 256),
        ("NVLinks on a GPU", details.map(|gpu| gpu.links.len()).max().unwrap_or(0), 256),
        ("ignored GPUs", ignore_gpus.len(), 256),
    ] {
        ensure!(count <= limit, "it has {count} {what}; the limit is {limit}");
    }
    let is_possible = machine.memories.iter().all(|memory| memory.node.memory_mib <= Some(MEMORY_LIMIT_MIB));
    ensure!(is_possible, "a NUMA node has no possible amount of memory");
    let hardware = Hardware { cores: machine.cores.clone(), ..Hardware::default() };
    Report { schema: SCHEMA, node: node.clone(), hardware, findings: Vec::new() }.check()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::affinity;

    crate::fuzz::target!(
        fuzz_captures,
        include_str!("../../tests/data/captures/made-up.json").parse::<serde_json::Value>().unwrap(),
        |text| {
            let Ok(capture) = Capture::parse(text) else { return false };
            Capture::parse(&capture.to_json(Names::Replaced).unwrap()).unwrap();
            let policy = capture.choices.applied_to(Policy::default());
            capture.reading.report().map(|mut report| affinity::preview(&mut report, &policy)).is_ok()
        }
    );
}
