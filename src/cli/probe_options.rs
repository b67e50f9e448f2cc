//! The options that say what to probe, and the policy as flags.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::{Context, Result};

use crate::{
    hardware::{NodeName, PciAddress, Text},
    policy::{Headroom, Policy, PropertyName},
    probe,
};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Probe options")]
pub struct ProbeOptions {
    /// The node's name [default: the host name of this machine, or the one in the topology file]
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
    /// Read hwloc XML instead of this machine
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// Read the saved sys/ and proc/ in this folder instead of this machine's
    #[arg(long, value_name = "DIR")]
    sysfs_root: Option<PathBuf>,
    /// Load NVML from here instead of libnvidia-ml.so.1; with --topology or --sysfs-root, NVML is asked only if this is given
    #[arg(long, value_name = "PATH")]
    nvml_library: Option<PathBuf>,
    /// How long NVML may take to answer
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = super::duration)]
    probe_timeout: Duration,
    /// Leave out the GPU at this PCI address; repeat it, or give a comma list
    #[arg(long, value_name = "PCI", value_delimiter = ',')]
    ignore_gpu: Vec<PciAddress>,
    /// Read Xids from this pipe or file of kernel records; - is standard input [default: /dev/kmsg on a live machine]
    #[arg(long, value_name = "PATH", env = "HWMUSTER_KERNEL_LOG")]
    kernel_log: Option<PathBuf>,
}

impl From<ProbeOptions> for probe::Options {
    fn from(options: ProbeOptions) -> Self {
        let ProbeOptions { node, topology, sysfs_root, nvml_library, probe_timeout, ignore_gpu, kernel_log } = options;
        let mut options = Self {
            node,
            topology,
            sysfs_root,
            nvml_library,
            timeout: probe_timeout,
            ignore_gpus: ignore_gpu,
            kernel_log,
        };
        if options.is_live() {
            options.kernel_log.get_or_insert(probe::events::KERNEL_LOG.into());
        }
        options
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Policy")]
pub struct PolicyOptions {
    /// Give each GPU this many cores [default: all local cores are dealt out]
    #[arg(long, value_name = "N")]
    cores_per_gpu: Option<NonZeroUsize>,
    /// Keep this many cores for the system
    #[arg(long, value_name = "N", default_value_t)]
    reserved_cores: usize,
    /// Also deal out the cores that are local to no GPU
    #[arg(long, conflicts_with = "cores_per_gpu")]
    spread_far_cores: bool,
    /// Memory that is not offered to jobs: 5%, 512MiB, 4GiB
    #[arg(long, value_name = "AMOUNT", default_value_t)]
    memory_headroom: Headroom,
    /// An extra property of the node; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = property)]
    property: Vec<(PropertyName, Text)>,
}

fn property(text: &str) -> Result<(PropertyName, Text)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.parse()?, value.into()))
}

impl From<PolicyOptions> for Policy {
    fn from(options: PolicyOptions) -> Self {
        let PolicyOptions { cores_per_gpu, reserved_cores, spread_far_cores, memory_headroom, property } = options;
        let properties = property.into_iter().collect();
        Self { cores_per_gpu, reserved_cores, spread_far_cores, memory_headroom, properties, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzz_property_options, "rack=r 1", |text| property(text).is_ok());
}
