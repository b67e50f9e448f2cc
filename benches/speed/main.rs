//! The benchmarks, each beside its peer in the same run. Arguments pick benchmarks by a part of their name.
//!
//! The table goes to standard output and progress to standard error. `docs/performance.md` gives the methods.

mod agent;
mod bind;
#[path = "../../tests/common/mod.rs"]
mod common;
mod events;
mod fabric;
mod fence;
mod fleet;
mod measure;
mod probe;
mod table;
mod writing;

use std::{env, time::Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use table::Row;

const CORES: usize = 2;

type Benchmark = (&'static str, fn() -> Vec<Row>);

const BENCHMARKS: &[Benchmark] = &[
    ("probe-lstopo", probe::beside_lstopo),
    ("probe-slurmd", probe::beside_slurmd),
    ("probe-gpu", probe::on_a_gpu),
    ("bind", bind::beside_hwloc_bind),
    ("audit", fleet::audit::offline),
    ("topology", fabric::dumps),
    ("agent-rest", agent::at_rest),
    ("agent-soak", agent::over_many_probes),
    ("oar", writing::oar),
    ("gridengine", writing::gridengine),
    ("fence-oar", fence::oar),
    ("fence-slurm", fence::slurm),
    ("fence-gridengine", fence::gridengine),
    ("xid-slurm", events::slurm),
    ("fleet-slurm", fleet::with_slurm),
    ("fleet-largest", fleet::largest),
];

/// Every process that a benchmark starts inherits this.
fn pin() {
    let (allowed, mut pinned) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(CORES).for_each(|cpu| pinned.set(cpu));
    sched_setaffinity(None, &pinned).unwrap();
}

fn main() {
    let (flags, filters): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|word| word.starts_with('-'));
    // `cargo test --all-targets` starts this program too, without the flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return;
    }
    let is_wanted = |name: &str| filters.is_empty() || filters.iter().any(|filter| name.contains(filter));
    let wanted: Vec<_> = BENCHMARKS.iter().filter(|(name, _)| is_wanted(name)).collect();
    if wanted.is_empty() {
        let names: Vec<_> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
        eprintln!("No benchmark has such a name. There are: {}", names.join(", "));
        std::process::exit(2);
    }
    pin();
    println!("{}\n\n{}", table::machine(), table::HEADER);
    for (name, benchmark) in wanted {
        let start = Instant::now();
        benchmark().iter().for_each(|row| println!("{row}"));
        eprintln!("{name} took {:.0?}", start.elapsed());
    }
}
