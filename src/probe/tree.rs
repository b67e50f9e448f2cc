//! A saved tree of `sys/`, and perhaps `proc/`, in place of this machine's.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};

use super::{hwloc, machine::Machine, mig::Capabilities, sysfs};
use crate::hardware::{Finding, Severity};

pub fn check(root: &Path) -> Result<()> {
    fs::read_dir(root).context("it cannot be opened as a folder")?;
    ensure!(root.join("sys").is_dir(), "it has no folder sys/. Name the folder that holds sys/, not sys/ itself");
    Ok(())
}

fn has_cpus(root: &Path) -> bool {
    let folder = root.join("sys/devices/system/cpu");
    sysfs::entries(&folder).iter().any(|name| folder.join(name).join("topology").is_dir())
}

/// `topology` is what a file gave of the CPUs and the PCI tree. It runs in the child process.
pub fn machine(root: &Path, topology: Option<Machine>) -> Result<Machine> {
    let mut machine = match topology {
        Some(machine) => machine,
        // hwloc gives our own host name to a tree.
        None if has_cpus(root) => Machine { host_name: None, ..hwloc::from_tree(root)? },
        None => Machine { devices: Vec::new(), host_name: None, ..hwloc::this_machine()? },
    };
    sysfs::add(&mut machine, root);
    if !root.join("proc").is_dir() {
        machine.capabilities = Capabilities::Computed;
    }
    let saved_name = || fs::read_to_string(root.join("proc/sys/kernel/hostname")).ok();
    machine.host_name = machine.host_name.take().or_else(saved_name);
    Ok(machine)
}

/// For a tree that is read without a topology file.
pub fn borrowed_cpus(root: &Path) -> Option<Finding> {
    let message = "The saved tree has no CPUs, so the cores and the memory are those of the machine that read it. Give \
                   the node's own with --topology.";
    (!has_cpus(root)).then(|| Finding::new(Severity::Warning, "cpus-assumed", message))
}
