//! The rows of a host that is known only by its counts. Pure.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::{GPUDEVICE, ROW_LIMIT};
use crate::{
    hardware::{Text, counted},
    scheduler::oar::{
        edit::{Value, Values},
        settings::{CPUSET, Level},
    },
};

/// Every count but `gpus` is at least 1.
pub struct Shape {
    pub cpus: usize,
    pub cores_per_cpu: usize,
    pub threads_per_core: usize,
    pub gpus: usize,
    /// How many processors and GPUs there really are, on a test machine that stands for a larger one.
    pub cpusets: Option<usize>,
    pub gpudevices: Option<usize>,
    pub cpu_order: Option<CpuOrder>,
    pub gpu_order: Option<GpuOrder>,
}

/// The OS's processor numbers, by socket, then core, then thread.
#[derive(Clone, Debug)]
pub enum CpuOrder {
    RoundRobin,
    List(Vec<usize>),
}

/// The GPUs' device numbers or paths, by socket.
#[derive(Clone, Debug)]
pub struct GpuOrder(Vec<String>);

fn list<T: Clone + Eq + std::hash::Hash + ToString>(text: &str, item: fn(&str) -> Result<T>) -> Result<Vec<T>> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    let items: Vec<_> = words.map(item).try_collect()?;
    let twice = items.iter().duplicates().next().map(T::to_string);
    ensure!(twice.is_none(), "{} is listed twice", twice.unwrap_or_default());
    Ok(items)
}

impl FromStr for CpuOrder {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("RR") {
            return Ok(Self::RoundRobin);
        }
        list(text, |word| word.parse().with_context(|| format!("{} is not a processor number", Text::excerpt(word))))
            .map(Self::List)
    }
}

impl FromStr for GpuOrder {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let device = |word: &str| {
            let path = word.starts_with("/dev/").then(|| word.to_owned());
            let number = word.parse::<u32>().ok().map(|number| number.to_string());
            number.or(path).with_context(|| format!("{} is not a device number or a path in /dev", Text::excerpt(word)))
        };
        list(text, device).map(Self)
    }
}

impl Shape {
    pub fn rows(&self, use_threads: bool) -> Result<Vec<Values>> {
        let (cores, threads) = (self.cpus.saturating_mul(self.cores_per_cpu), self.threads_per_core);
        let count = cores.saturating_mul(threads);
        ensure!(
            count.max(self.cpusets.unwrap_or(0)) as u64 <= ROW_LIMIT,
            "a host may have {ROW_LIMIT} threads at most"
        );
        ensure!(
            self.gpus <= cores,
            "{} need as many cores, since in OAR a GPU is a property of cores, but a host has {cores}",
            counted(self.gpus, "GPU")
        );
        let processors = self.processors(self.cpusets.unwrap_or(count))?;
        let processor = |index: usize| processors[index % processors.len()];
        let devices = self.devices()?;

        let mut rows = Vec::new();
        for core in 0..cores {
            let own = core * threads..(core + 1) * threads;
            let cpusets = match self.cpu_order {
                _ if use_threads => own.map(|index| processor(index).to_string()).collect(),
                Some(_) => vec![own.map(processor).unique().join(",")],
                // Linux numbers the first threads of all cores first, and nothing here tells which the others are.
                None => vec![processor(core).to_string()],
            };
            for cpuset in cpusets {
                let id = |column: &str, level, nth| (column.to_owned(), Value::NewId(level, nth));
                let mut row = vec![id("cpu", Level::Cpu, core / self.cores_per_cpu), id("core", Level::Core, core)];
                row.extend(use_threads.then(|| id("thread", Level::Thread, rows.len())));
                row.push((CPUSET.into(), Value::Text(cpuset)));
                if let Some(gpu) = self.gpu_of(core) {
                    row.push(id("gpu", Level::Gpu, gpu));
                    row.push((GPUDEVICE.into(), devices[gpu % devices.len()].as_str().into()));
                }
                rows.push(row);
            }
        }
        Ok(rows)
    }

    fn processors(&self, count: usize) -> Result<Vec<usize>> {
        Ok(match &self.cpu_order {
            None => (0..count).collect(),
            // The numbers go round the sockets, one core at a time, and then again for each further thread.
            Some(CpuOrder::RoundRobin) => {
                let cores = count.div_ceil(self.threads_per_core);
                (0..count).sorted_by_key(|number| (number % cores % self.cpus, number % cores)).collect()
            }
            Some(CpuOrder::List(list)) => {
                ensure!(
                    list.len() == count,
                    "--cputopo lists {}, but a host has {count}",
                    counted(list.len(), "processor")
                );
                list.clone()
            }
        })
    }

    fn devices(&self) -> Result<Vec<String>> {
        let count = self.gpudevices.unwrap_or(self.gpus);
        let Some(GpuOrder(list)) = &self.gpu_order else {
            return Ok((0..count.min(self.gpus)).map(|number| number.to_string()).collect());
        };
        let lone = self.gpus <= 1 && list.len() == 1;
        ensure!(lone || list.len() == count, "--gputopo lists {}, but a host has {count}", counted(list.len(), "GPU"));
        Ok(list.clone())
    }

    /// The first sockets take the odd GPUs, and a socket's GPUs share its cores in runs. With fewer GPUs than sockets,
    /// a GPU takes whole sockets.
    fn gpu_of(&self, core: usize) -> Option<usize> {
        let (socket, index) = (core / self.cores_per_cpu, core % self.cores_per_cpu);
        if self.gpus < self.cpus {
            return (self.gpus > 0).then(|| socket * self.gpus / self.cpus);
        }
        let (each, odd) = (self.gpus / self.cpus, self.gpus % self.cpus);
        let (before, own) = (socket * each + socket.min(odd), each + usize::from(socket < odd));
        Some(before + index * own / self.cores_per_cpu)
    }
}
