//! What the tests of the real binary share.
#![allow(dead_code, reason = "each test binary uses a part of this")]

pub mod alerts;
pub mod canned;
pub mod dumps;
pub mod host;
pub mod kernel;
pub mod kfd;
pub mod nvml;
pub mod ranks;
pub mod release;
pub mod site;
pub mod sysfs;

use std::{
    cell::Cell,
    thread::sleep,
    time::{Duration, Instant},
};

/// Generous, because tests share two cores with whole schedulers. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// The path of a file in `tests/data`.
pub fn data(name: &str) -> String {
    format!("{}/tests/data/{name}", env!("CARGO_MANIFEST_DIR"))
}

thread_local! {
    static IS_WAITING: Cell<bool> = const { Cell::new(false) };
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let (start, was_waiting) = (Instant::now(), IS_WAITING.replace(true));
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep((start.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_millis(500)));
    }
    IS_WAITING.set(was_waiting);
}

/// With `HWMUSTER_TEST_LAG`, lets the collector get ahead, which fails a test that counts on being faster.
pub fn lag() {
    if let Some(lag) = std::env::var("HWMUSTER_TEST_LAG").ok().filter(|_| !IS_WAITING.get()) {
        sleep(humantime::parse_duration(&lag).unwrap());
    }
}

/// The numbers of a Linux CPU list.
pub fn cpus(list: &str) -> std::collections::BTreeSet<u32> {
    let ranges = list.trim().split_terminator(',').map(|item| item.split_once('-').unwrap_or((item, item)));
    ranges.flat_map(|(low, high)| low.parse().unwrap()..=high.parse().unwrap()).collect()
}
