//! The reports of a made-up fleet: two sockets of 56 cores, eight GPUs on a switch, and eight InfiniBand cards.

use serde_json::{Value, json};

/// They differ in their GPUs' minors, as nodes of one model do.
const MAKES: usize = 4;
/// Identical nodes differ by a few MiB.
const MEMORY_READINGS: usize = 29;
/// So many nodes in a row are of one make.
pub const RACK: usize = 500;
const CORES: usize = 112;
const GPUS: usize = 8;
/// In a make's report, where each node has its own value.
const NUMBER: &str = "@number@";
const MEMORY: &str = "\"@memory@\"";

pub struct Reports([String; MAKES]);

impl Reports {
    pub fn new() -> Self {
        Self(std::array::from_fn(|make| report(make).to_string()))
    }

    pub fn report(&self, number: usize) -> String {
        let report = self.0[make_of(number)].replace(NUMBER, &format!("{number:06}"));
        report.replace(MEMORY, &(2_063_900 + number % MEMORY_READINGS).to_string())
    }

    /// The body of node `number`'s first request.
    pub fn envelope(&self, number: usize) -> String {
        format!(r#"{{{},"report":{}}}"#, identity(number), self.report(number))
    }

    /// As [`Self::envelope`], with a defect in the first GPU.
    pub fn faulty(&self, number: usize) -> String {
        self.envelope(number).replacen(r#""defects":[]"#, r#""defects":["uncorrectable-memory"]"#, 1)
    }
}

/// A GPU's minor is its index XOR this.
pub fn make_of(number: usize) -> usize {
    number / RACK % MAKES
}

pub fn heartbeat(number: usize) -> String {
    format!(r#"{{{},"node":"gpu{number:06}"}}"#, identity(number))
}

pub fn hostlist(nodes: usize) -> String {
    format!("gpu[000000-{:06}]", nodes - 1)
}

fn identity(number: usize) -> String {
    format!(r#""digest":"{number:064x}","boot_id":"00000000-0000-4000-8000-{number:012x}""#)
}

/// Both threads of these cores.
fn cpus(first: usize, count: usize) -> String {
    format!("{first}-{},{}-{}", first + count - 1, CORES + first, CORES + first + count - 1)
}

fn report(make: usize) -> Value {
    let socket = |socket| cpus(socket * CORES / 2, CORES / 2);
    let address = |index: usize, offset: usize| format!("0000:{:02x}:00.0", 0x18 + index * 0x18 + offset);
    let core = |core: usize| {
        let package = core * 2 / CORES;
        json!({ "cpus": format!("{core},{}", core + CORES), "package": package, "numa": package, "l3": package })
    };
    let gpu = |index: usize| {
        let peers = (0..GPUS).filter(|&peer| peer != index);
        let links = peers.map(|peer| json!({ "peer": address(peer, 0), "links": 18, "via_switch": true }));
        let minor = index ^ make;
        json!({
            "pci": address(index, 0), "vendor": "nvidia", "pci_id": "10de:2330", "model": "NVIDIA H100 80GB HBM3",
            "uuid": format!("GPU-5e1f00{index:02}-7c1a-4b2e-9d3f-000000{NUMBER}"), "minor": minor, "minor_assumed": false,
            "device": format!("/dev/nvidia{minor}"), "state": "ok", "defects": [], "memory_mib": 81_559,
            "compute_capability": "9.0", "driver_version": "550.90.07",
            "pcie": { "generation": 5, "max_generation": 5, "width": 16, "max_width": 16 },
            "nvlinks": links.collect::<Value>(), "nearest_nic": format!("mlx5_{index}"), "mig": null,
            "locality_source": "hwloc", "local_cpus": socket(index * 2 / GPUS),
            "assigned_cpus": cpus(index * CORES / GPUS, CORES / GPUS),
        })
    };
    let nic = |index: usize| {
        json!({
            "pci": address(index, 1), "name": format!("mlx5_{index}"), "kind": "infiniband",
            "model": "MT2910 Family [ConnectX-7]", "local_cpus": socket(index * 2 / GPUS),
        })
    };
    json!({
        "schema": 1, "node": format!("gpu{NUMBER}"), "architecture": "x86_64",
        "cpu_model": "Intel(R) Xeon(R) Platinum 8480C", "memory_mib": MEMORY.trim_matches('"'), "offline_cpus": "",
        "cores": (0..CORES).map(core).collect::<Value>(),
        "numa_nodes": (0..2).map(|id| json!({ "id": id, "cpus": socket(id), "memory_mib": 1_031_950 })).collect::<Value>(),
        "gpus": (0..GPUS).map(gpu).collect::<Value>(), "nics": (0..GPUS).map(nic).collect::<Value>(), "findings": [],
    })
}
