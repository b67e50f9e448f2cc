//! Reads and sets the CPUs and the memory policy of this process.

use std::{
    fs::{self, File},
    io,
};

use anyhow::{Context, Result};
use nix::libc;
use rustix::process::{Pid, getppid};

use super::{Launcher, Masks};
use crate::{
    hardware::CpuSet,
    probe::snapshot::LAUNCH_TIME,
    service::{affinity, scratch_folder, set_affinity},
};

/// Where a rank's memory comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum MemoryMode {
    /// Only from the NUMA nodes of its cores
    #[default]
    Bind,
    /// From others too, once those are full
    Prefer,
    /// Leave the memory policy as it is
    None,
}

pub fn masks(launcher: Option<Launcher>) -> Result<Masks> {
    let online: CpuSet = fs::read_to_string("/sys/devices/system/cpu/online")?.parse()?;
    let own = affinity(None)?;
    // The kernel cuts a mask down to the cpuset, whichever version of cgroups there is and wherever it is mounted.
    set_affinity(None, &online)?;
    let cpuset = affinity(None);
    set_affinity(None, &own)?;
    Ok(Masks {
        launcher: launcher.and_then(|launcher| affinity(Some(ancestor_without(launcher.rank_variable())?)).ok()),
        cpuset_path: fs::read_to_string("/proc/self/cpuset").unwrap_or_default(),
        cpuset: cpuset?,
        own,
        online,
    })
}

/// Whether no other rank of this launch has asked. In doubt, none has.
pub fn is_first_to_speak(launcher: Option<Launcher>) -> bool {
    let claim = || -> Result<bool> {
        let starter = launcher.map_or_else(getppid, |launcher| ancestor_without(launcher.rank_variable()));
        let launch = format!("{starter:?}");
        let path = scratch_folder()?.join("speaker");
        let lock = File::options().create(true).append(true).open(&path)?;
        lock.lock()?;
        let is_taken = fs::read_to_string(&path)? == launch && lock.metadata()?.modified()?.elapsed()? < LAUNCH_TIME;
        if !is_taken {
            fs::write(path, launch)?;
        }
        Ok(!is_taken)
    };
    claim().unwrap_or(true)
}

/// A script may stand between a rank and its launcher, which is the first ancestor that has no rank itself.
fn ancestor_without(variable: &str) -> Option<Pid> {
    let (mut pid, entry) = (getppid()?, format!("{variable}="));
    loop {
        let read = |file| fs::read(format!("/proc/{}/{file}", pid.as_raw_nonzero())).unwrap_or_default();
        if !read("environ").split(|&byte| byte == 0).any(|it| it.starts_with(entry.as_bytes())) {
            return Some(pid);
        }
        let status = read("status");
        let parent =
            String::from_utf8_lossy(&status).lines().find_map(|it| it.strip_prefix("PPid:")?.trim().parse().ok());
        pid = Pid::from_raw(parent?)?;
    }
}

/// The kernel leaves out the nodes that have no memory or that the cpuset forbids, and fails if none is left.
pub fn set_memory_policy(mode: MemoryMode, nodes: &[u32]) -> Result<()> {
    const MPOL_PREFERRED_MANY: libc::c_int = 5;
    let policy = match mode {
        _ if nodes.is_empty() => return Ok(()),
        MemoryMode::None => return Ok(()),
        MemoryMode::Bind => libc::MPOL_BIND,
        MemoryMode::Prefer if nodes.len() == 1 => libc::MPOL_PREFERRED,
        MemoryMode::Prefer => MPOL_PREFERRED_MANY,
    };
    // Linux has at most 1,024 nodes.
    let mut mask = [0 as libc::c_ulong; 1024 / libc::c_ulong::BITS as usize];
    for &node in nodes {
        let word = mask.get_mut((node / libc::c_ulong::BITS) as usize).context("there is no such NUMA node")?;
        *word |= 1 << (node % libc::c_ulong::BITS);
    }
    // SAFETY: the kernel only reads the mask, and one bit fewer than it is told.
    #[allow(unsafe_code, reason = "hwloc's wrapper needs a whole discovery first")]
    let status = unsafe { libc::syscall(libc::SYS_set_mempolicy, policy, mask.as_ptr(), 1025 as libc::c_ulong) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error().into()) }
}
