//! The CPUs that a process may run on. `None` is this process.

use std::io;

use rustix::{process::Pid, thread};

use crate::hardware::CpuSet;

pub fn affinity(process: Option<Pid>) -> io::Result<CpuSet> {
    let set = thread::sched_getaffinity(process)?;
    Ok((0..thread::CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).map(|cpu| cpu as u32).collect())
}

pub fn set_affinity(process: Option<Pid>, cpus: &CpuSet) -> io::Result<()> {
    let mut set = thread::CpuSet::new();
    cpus.iter().map(|cpu| cpu as usize).filter(|&cpu| cpu < thread::CpuSet::MAX_CPU).for_each(|cpu| set.set(cpu));
    Ok(thread::sched_setaffinity(process, &set)?)
}
