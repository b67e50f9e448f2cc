//! Made-up machines for unit tests.

use proptest::test_runner::{Config, RngSeed};

use super::{Core, CpuSet, DevicePath, Gpu, Hardware, Minor, PciAddress, Report, SCHEMA, Vendor};

/// Settings that make a property test try the same cases in every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A healthy node with one socket for each entry of `gpus_by_socket`. Core `i` of `n` has CPUs `i` and `i + n`.
pub fn report(name: &str, cores_per_socket: u32, gpus_by_socket: &[u8]) -> Report {
    let total = cores_per_socket * gpus_by_socket.len() as u32;
    let cores: Vec<_> = (0..total)
        .map(|i| {
            let package = i / cores_per_socket;
            let cpus = [i, i + total].into_iter().collect();
            Core { cpus, package, numa: Some(package), l3: Some(package), kind: None, board: None }
        })
        .collect();
    let mut gpus = Vec::new();
    for (&count, package) in gpus_by_socket.iter().zip(0..) {
        let local = CpuSet::union_of(cores.iter().filter(|core| core.package == package).map(|core| &core.cpus));
        for _ in 0..count {
            let minor = Minor(gpus.len() as u16);
            let pci = PciAddress { domain: 0, bus: 0x10 + gpus.len() as u8, device: 0, function: 0 };
            gpus.push(Gpu {
                pci_id: Some("10de:20b0".into()),
                uuid: Some(format!("GPU-{name}-{minor}").into()),
                minor: Some(minor),
                device: Some(DevicePath::of_gpu(Vendor::Nvidia, minor)),
                memory_mib: Some(40_960),
                compute_capability: Some("8.0".into()),
                ..Gpu::new(pci, Vendor::Nvidia, "NVIDIA A100".into(), local.clone())
            });
        }
    }
    let hardware = Hardware {
        nvlink_domain: None,
        architecture: Some("x86_64".into()),
        cpu_model: Some("Sample CPU".into()),
        memory_mib: Some(128_517),
        offline_cpus: CpuSet::default(),
        cores,
        numa_nodes: Vec::new(),
        gpus,
        nics: Vec::new(),
        ports: None,
    };
    Report { schema: SCHEMA, node: name.parse().unwrap(), hardware, findings: Vec::new() }
}
