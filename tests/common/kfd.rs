//! Made-up trees of a node with AMD's GPUs, in the form that the kernel gives to KFD's nodes and to the PCI devices.

use std::fs;

use super::{data, host::Host};

#[derive(Clone, Debug)]
pub struct AmdGpu {
    pub pci: String,
    /// 0 is none.
    pub unique_id: u64,
    pub partitions: u8,
    /// The GPUs of one hive all reach each other by XGMI.
    pub hive: u64,
}

impl AmdGpu {
    pub fn at(pci: String) -> Self {
        let unique_id = 0x0a1b_2c3d_4e5f_6000 + u64::from_str_radix(&pci[5..7], 16).unwrap();
        Self { pci, unique_id, partitions: 1, hive: 1 }
    }

    /// Into 2, 4 or 8.
    pub fn divided(self, partitions: u8) -> Self {
        Self { partitions, ..self }
    }

    /// As ROCm spells it.
    pub fn uuid(&self) -> String {
        format!("GPU-{:016x}", self.unique_id)
    }
}

/// Of the GPUs in a topology of `tests/data`, in PCI order.
pub fn addresses<const N: usize>(host: &Host, topology: &str) -> [String; N] {
    host.write("addresses.xml", fs::read(data(topology)).unwrap());
    let report = host.run("hwmuster --probe --format json --topology addresses.xml; rm addresses.xml").json();
    std::array::from_fn(|n| report["gpus"][n]["pci"].as_str().unwrap().to_owned())
}

/// Makes the folder `node` anew, with `gpus` in KFD's order in place of the GPUs of a topology, which is the host's own
/// copy if it has one. Gives the options that probe it.
pub fn install(host: &Host, node: &str, topology: &str, gpus: &[AmdGpu]) -> String {
    let _ = fs::remove_dir_all(host.file(node));
    let write = |path: String, text: String| {
        let path = host.file(&format!("{node}/{path}"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text + "\n").unwrap();
    };
    let xml = fs::read_to_string(host.file(topology)).or_else(|_| fs::read_to_string(data(topology))).unwrap();
    let as_amd = |line: &str| match line.split_once("0302 [10de:") {
        Some((before, after)) => format!("{before}1200 [1002:74a1{}\n", &after[4..]),
        None => format!("{line}\n"),
    };
    write("topology.xml".into(), xml.lines().map(as_amd).collect());

    let folder = |number: usize| format!("sys/class/kfd/kfd/topology/nodes/{number}");
    write(format!("{}/properties", folder(0)), "cpu_cores_count 16\nsimd_count 0\nlocation_id 0".into());
    let nodes: Vec<_> = gpus.iter().flat_map(|gpu| (0..gpu.partitions).map(move |part| (gpu, part))).collect();
    for (index, &(gpu, part)) in nodes.iter().enumerate() {
        let hex = |range: std::ops::Range<usize>| u32::from_str_radix(&gpu.pci[range], 16).unwrap();
        let (at, minor, share) = (folder(index + 1), 128 + index, u64::from(gpu.partitions));
        let properties = format!(
            "simd_count {}\nsimd_per_cu 4\nvendor_id 4098\ndevice_id 29857\nlocation_id {}\ndomain {}\n\
             drm_render_minor {minor}\nhive_id {}\nunique_id {}",
            1216 / share,
            hex(5..7) << 8 | hex(8..10) << 3 | u32::from(part),
            hex(0..4),
            gpu.hive,
            gpu.unique_id
        );
        write(format!("{at}/properties"), properties);
        write(format!("{at}/mem_banks/0/properties"), format!("heap_type 1\nsize_in_bytes {}", (192 << 30) / share));
        write(format!("{at}/io_links/0/properties"), "type 2\nnode_to 0\nweight 20".into());
        for (peer, _) in nodes.iter().enumerate().filter(|&(peer, it)| peer != index && it.0.hive == gpu.hive) {
            write(format!("{at}/io_links/{}/properties", peer + 1), format!("type 11\nnode_to {}", peer + 1));
        }
        if part == 0 {
            let file = |name: &str, text: &str| write(format!("sys/bus/pci/devices/{}/{name}", gpu.pci), text.into());
            file(&format!("drm/renderD{minor}/dev"), &format!("226:{minor}"));
            file("product_name", "AMD Instinct MI300X");
            file("unique_id", &format!("{:016x}", gpu.unique_id));
            file("mem_info_vram_total", &(192u64 << 30).to_string());
            file("current_compute_partition", ["SPX", "DPX", "QPX", "CPX"][share.ilog2() as usize]);
            file("current_memory_partition", "NPS1");
        }
    }
    format!("--node {node} --topology {node}/topology.xml --sysfs-root {node}")
}
