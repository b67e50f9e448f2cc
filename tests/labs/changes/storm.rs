//! A seeded run of failures around the collector. `HWMUSTER_FAULT_ROUNDS` and `HWMUSTER_FAULT_SEED` change it.

use std::{
    collections::BTreeMap,
    thread::sleep,
    time::{Duration, Instant},
};

use itertools::Itertools;

use super::{
    cluster::{Cluster, healthy, renumbered},
    rigs::{NODES, Rig},
};
use crate::common::{
    nvml::{Gpu, Scenario},
    wait_until,
};

#[derive(Clone, Copy, Debug)]
enum Blow {
    KillAfterReceipt,
    KillInPass,
    SchedulerDown,
    NetworkCut,
    DiskFull,
}

const BLOWS: [Blow; 8] = {
    use Blow::*;
    [KillAfterReceipt, KillInPass, KillInPass, KillInPass, KillInPass, SchedulerDown, NetworkCut, DiskFull]
};

struct Storm<'a> {
    cluster: Cluster<'a>,
    random: fastrand::Rng,
    /// Each node's hardware when it is healthy.
    hardware: BTreeMap<&'static str, Scenario>,
    /// The driver version, which is new in every report, of each node's last acknowledged one.
    acknowledged: BTreeMap<&'static str, String>,
    counts: BTreeMap<String, u32>,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

impl Storm<'_> {
    fn count(&mut self, what: &str) {
        *self.counts.entry(what.into()).or_default() += 1;
    }

    fn report(&mut self, node: &'static str, mut driver: Scenario) -> bool {
        driver.driver_version = self.random.u64(..).to_string();
        let acknowledged = self.cluster.agent(node, &driver, "").code == Some(0);
        self.count(if acknowledged { "reports acknowledged" } else { "reports refused" });
        if acknowledged {
            self.acknowledged.insert(node, driver.driver_version);
        }
        acknowledged
    }

    /// Reports that give the collector something to write: a new node, a fault, or other device numbers.
    fn stir(&mut self) {
        let node = self.random.choice(NODES).unwrap();
        let known = self.hardware.contains_key(node);
        let hardware = self.hardware.entry(node).or_insert_with(|| healthy(node)).clone();
        if known && self.random.u8(..4) == 0 {
            self.report(node, hardware.with(1, Gpu::lose));
            return;
        }
        self.hardware
            .insert(node, renumbered(&hardware).with(0, |gpu| gpu.uuid = format!("GPU-{}", self.random.u64(..))));
        for _ in 0..3 {
            self.report(node, self.hardware[node].clone());
        }
    }

    fn pass_is_running(&self) -> bool {
        std::fs::File::open(self.cluster.rig.host().file("site/state")).unwrap().try_lock().is_err()
    }

    fn strike(&mut self, blow: Blow) {
        let (rig, ip) = (self.cluster.rig, self.cluster.site.address.split(':').next().unwrap().to_owned());
        self.count(&format!("{blow:?}"));
        match blow {
            Blow::KillAfterReceipt => {
                self.stir();
                self.cluster.site.start();
            }
            Blow::KillInPass => {
                self.stir();
                let start = Instant::now();
                while !self.pass_is_running() && start.elapsed() < Duration::from_secs(3) {
                    sleep(Duration::from_millis(5));
                }
                let longest = 50 << self.random.u8(..6);
                sleep(Duration::from_millis(self.random.u64(..longest)));
                if self.pass_is_running() {
                    self.count("kills inside a pass");
                }
                self.cluster.site.start();
            }
            Blow::SchedulerDown => {
                // Not while the collector is restarting it, or the two would race to start it.
                let lock = std::fs::File::open(rig.host().file("site/state")).unwrap();
                lock.lock().unwrap();
                rig.stop();
                drop(lock);
                self.stir();
                sleep(Duration::from_millis(self.random.u64(1000..3000)));
                rig.start();
            }
            Blow::NetworkCut => {
                rig.host().ok(&format!("ip route add unreachable {ip} table local"));
                self.stir();
                rig.host().ok(&format!("ip route del unreachable {ip} table local"));
            }
            Blow::DiskFull => {
                self.stir();
                rig.host().run("cat /dev/zero >site/state/filler").exits(1);
                self.stir();
                sleep(Duration::from_millis(self.random.u64(..2000)));
                rig.host().ok("rm site/state/filler");
            }
        }
    }
}

pub fn the_scheduler_converges_after_any_failure(rig: &dyn Rig) {
    let (seed, rounds) = (setting("HWMUSTER_FAULT_SEED", 1), setting("HWMUSTER_FAULT_ROUNDS", 8));
    let cluster = Cluster::init(rig, "flap_window = '0s'");
    rig.host().ok("mv site/state old && mkdir site/state && mount -t tmpfs -o size=16m,mode=700 tmpfs site/state && mv old/* site/state");
    let cluster = cluster.with(&["n1"]);
    let job = rig.submit("n1");
    cluster.gpu_of("n1", job);
    let (random, hardware) = (fastrand::Rng::with_seed(seed), [("n1", healthy("n1"))].into());
    let mut storm = Storm { cluster, random, hardware, acknowledged: BTreeMap::new(), counts: BTreeMap::new() };

    let mut deck = Vec::new();
    for round in 0..rounds {
        if deck.is_empty() {
            deck = BLOWS.to_vec();
            storm.random.shuffle(&mut deck);
        }
        let blow = deck.pop().unwrap();
        storm.strike(blow);
        for (node, version) in &storm.acknowledged {
            let stored = storm.cluster.site.admin(&format!("show {node} --format json")).exits(0).json();
            assert_eq!(stored["gpus"][0]["driver_version"], *version, "{node}, after {blow:?} in round {round}");
        }
    }

    wait_until("the scheduler answers and the job still runs", || rig.runs(job));
    rig.cancel(job);
    for node in NODES {
        let hardware = storm.hardware.entry(node).or_insert_with(|| healthy(node)).clone();
        (0..3).for_each(|_| assert!(storm.report(node, hardware.clone())));
    }
    let Storm { cluster, counts, .. } = storm;
    cluster.site.wait_synced(&NODES);
    cluster.site.admin("plan").exits(0);
    for node in NODES {
        assert_eq!(rig.fence(node), None);
        cluster.assert_serves_both_gpus(node);
    }
    let logged = |text| cluster.site.log().matches(text).count();
    let counts = counts.iter().map(|(what, count)| format!("{what} {count}")).join(", ");
    println!(
        "seed {seed}, {rounds} rounds: {counts}, writes {}, fences {}",
        logged(": written to"),
        logged(": fenced in")
    );
}
