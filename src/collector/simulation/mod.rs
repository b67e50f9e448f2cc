//! Runs the real lanes, orders, intake and store against a model of each scheduler, on a virtual clock.
//!
//! A seed decides every fault and every interleaving. The collector's two lanes and one command are coroutines, which
//! can be paused, stopped or killed wherever they ask their environment for anything. `docs/testing.md` has the method.

mod backend;
mod by_hand;
mod cables;
mod calm;
mod endings;
mod faults;
mod machine;
mod model;
mod oracle;
mod process;
mod promises;
mod reading;
mod repairs;
mod run;
mod site;
mod slurm;
mod slurm_faults;
mod unattended;
mod world;

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use run::{FAULTS_PER_RUN, Run};

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn the_promises_hold_whatever_goes_wrong() {
    let usual = if std::env::var_os("CI").is_some() { 10_000 } else { 3_000 };
    let runs = setting("HWMUSTER_SIMULATED_FAULTS").unwrap_or(usual).div_ceil(FAULTS_PER_RUN);
    let seeds = setting("HWMUSTER_SIMULATED_SEED").map_or(0..runs, |seed| seed..seed + 1);
    let (next, steps) = (AtomicU64::new(seeds.start), AtomicU64::new(0));
    let work = || {
        let mine = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| seeds.contains(seed));
        let failures =
            mine.filter_map(|seed| Run::new(seed, false).finish().map(|it| steps.fetch_add(it, Relaxed)).err());
        failures.inspect(|failure| eprintln!("{failure}")).take(5).collect::<Vec<_>>()
    };
    let failures: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> =
            (0..thread::available_parallelism().map_or(1, usize::from)).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    if let Some(first) = failures.iter().min_by_key(|failure| failure.seed) {
        let traced = Run::new(first.seed, true).finish().expect_err("a seed fails the same way each time");
        panic!(
            "{}\n\n{}",
            traced.trace.join("\n"),
            failures.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
        );
    }
    let runs = seeds.end - seeds.start;
    println!("{} faults in {runs} runs, checked after each of {} steps", runs * FAULTS_PER_RUN, steps.load(Relaxed));
}

#[test]
fn a_seed_replays_the_same_run() {
    assert_eq!(Run::new(7, false).finish().ok(), Run::new(7, true).finish().ok());
}
