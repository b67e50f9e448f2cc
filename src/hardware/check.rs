//! Whether a report is consistent with itself. Code that is given a checked report relies on all of this.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::{CpuSet, DevicePath, Gpu, GpuState, Hardware, Port, Report, SCHEMA, Vendor};

const CORE_LIMIT: usize = 4096;
const GPU_LIMIT: usize = 128;
const MIG_LIMIT: usize = 32;
const PARTITION_LIMIT: usize = 32;
const LIST_LIMIT: usize = 1024;
/// One PiB.
const MEMORY_LIMIT_MIB: u64 = 1 << 30;

impl Report {
    pub fn check(&self) -> Result<()> {
        ensure!(self.schema == SCHEMA, "it has schema {}, and this version reads schema {SCHEMA}", self.schema);
        let hardware = &self.hardware;
        for (what, count, limit) in [
            ("cores", hardware.cores.len(), CORE_LIMIT),
            ("GPUs", hardware.gpus.len(), GPU_LIMIT),
            ("NUMA nodes", hardware.numa_nodes.len(), LIST_LIMIT),
            ("network cards", hardware.nics.len(), LIST_LIMIT),
            ("ports", hardware.ports.as_ref().map_or(0, Vec::len), Port::LIMIT),
            ("findings", self.findings.len(), LIST_LIMIT),
        ] {
            ensure!(count <= limit, "it has {count} {what}; the limit is {limit}");
        }
        check_memory(hardware.memory_mib)?;
        let cpus = check_cores(hardware)?;
        check_gpus(hardware, &cpus)
    }
}

fn check_memory(mib: Option<u64>) -> Result<()> {
    match mib {
        Some(mib) if mib == 0 || mib > MEMORY_LIMIT_MIB => bail!("{mib} MiB is no possible amount of memory"),
        _ => Ok(()),
    }
}

fn check_cores(hardware: &Hardware) -> Result<CpuSet> {
    let cores = &hardware.cores;
    ensure!(!cores.is_empty(), "it has no cores");
    ensure!(cores.iter().all(|core| !core.cpus.is_empty()), "a core has no CPU");
    let cpus = hardware.cpus();
    ensure!(cores.iter().map(|core| core.cpus.len()).sum::<usize>() == cpus.len(), "a CPU is in two cores");
    let packages = cores.iter().map(|core| core.package).dedup();
    ensure!(packages.zip(0..).all(|(package, n)| package == n), "its cores are not in order of packages 0, 1, ...");
    Ok(cpus)
}

fn check_gpus(hardware: &Hardware, cpus: &CpuSet) -> Result<()> {
    let gpus = &hardware.gpus;
    for (a, b) in gpus.iter().tuple_windows() {
        ensure!(a.pci < b.pci, "GPU {} is listed twice or out of PCI order", b.pci);
    }
    let files = gpus.iter().flat_map(|gpu| {
        let own = gpu.minor.map(|minor| DevicePath::of_gpu(gpu.vendor, minor));
        let partitions = gpu.partitions.iter().map(|partition| partition.device.clone());
        // The first partition has the GPU's own file.
        own.filter(|own| gpu.partitions.iter().all(|partition| partition.device != *own)).into_iter().chain(partitions)
    });
    if let Some(device) = files.duplicates().next() {
        bail!("two GPUs have the device {device}");
    }
    if let Some(uuid) = gpus.iter().filter_map(|gpu| gpu.uuid.as_ref()).duplicates().next() {
        bail!("two GPUs have the UUID {uuid}");
    }
    for gpu in gpus {
        check_gpu(gpu, cpus).map_err(|cause| anyhow::anyhow!("GPU {}: {cause}", gpu.pci))?;
    }
    let assigned = || gpus.iter().map(|gpu| &gpu.assigned_cpus);
    ensure!(
        assigned().map(CpuSet::len).sum::<usize>() == CpuSet::union_of(assigned()).len(),
        "a CPU is assigned to two GPUs"
    );
    Ok(())
}

fn check_gpu(gpu: &Gpu, cpus: &CpuSet) -> Result<()> {
    ensure!(!gpu.local_cpus.is_empty(), "it has no local CPUs");
    ensure!(gpu.local_cpus.is_subset(cpus), "its local CPUs are not all in the node's cores");
    ensure!(gpu.assigned_cpus.is_subset(cpus), "its assigned CPUs are not all in the node's cores");
    let device = gpu.minor.map(|minor| DevicePath::of_gpu(gpu.vendor, minor));
    ensure!(gpu.device.is_none() || gpu.device == device, "its device file does not fit its minor");
    ensure!(gpu.nvlinks.len() <= GPU_LIMIT, "it has more than {GPU_LIMIT} NVLink peers");
    ensure!(gpu.state == GpuState::Ok || gpu.mig.is_none(), "it is {}, yet has a MIG layout", gpu.state);
    if let Some(instances) = &gpu.mig {
        ensure!(gpu.vendor == Vendor::Nvidia, "only NVIDIA's GPUs have MIG instances");
        ensure!(instances.len() <= MIG_LIMIT, "it has more than {MIG_LIMIT} MIG instances");
        ensure!(
            instances.iter().map(|mig| (mig.gpu_instance, mig.compute_instance)).all_unique(),
            "a MIG instance is listed twice"
        );
        for mig in instances {
            let fits = mig.devices.is_empty() || (mig.devices.len() == 3 && mig.devices.first() == device.as_ref());
            ensure!(fits, "a MIG instance's devices are not its parent's and two capability devices");
            check_memory(mig.memory_mib)?;
        }
    }
    check_rocm(gpu)?;
    check_memory(gpu.memory_mib)
}

fn check_rocm(gpu: &Gpu) -> Result<()> {
    let partitions = &gpu.partitions;
    ensure!(gpu.xgmi_peers.iter().flatten().count() <= GPU_LIMIT, "it has more than {GPU_LIMIT} XGMI peers");
    ensure!(gpu.rocm_index.is_none() || gpu.vendor == Vendor::Amd, "only AMD's GPUs have a ROCm index");
    ensure!(partitions.is_empty() || gpu.rocm_index.is_some(), "it has partitions, and no ROCm index");
    ensure!(partitions.len() <= PARTITION_LIMIT, "it has more than {PARTITION_LIMIT} partitions");
    ensure!(partitions.iter().map(|it| it.number).all_unique(), "a partition is listed twice");
    ensure!(partitions.iter().all(|it| it.device.is_render_node()), "a partition's device is no render node");
    partitions.iter().try_for_each(|it| check_memory(it.memory_mib))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::hardware::{Hardware, Report, sample};

    #[test]
    fn partitions_are_amds_and_have_render_nodes_of_their_own() {
        let check = |vendor: &str, number: u8, device: &str| {
            let mut json = serde_json::to_value(sample::report("n1", 4, &[2])).unwrap();
            let partition =
                |number, device| json!({ "number": number, "profile": "dpx", "rocm_index": 0, "device": device });
            for (gpu, minor) in json["gpus"].as_array_mut().unwrap().iter_mut().zip([128, 136]) {
                (gpu["vendor"], gpu["minor"], gpu["device"]) = (vendor.into(), minor.into(), Value::Null);
            }
            json["gpus"][0]["rocm_index"] = 0.into();
            json["gpus"][0]["partitions"] = json!([partition(0, "/dev/dri/renderD128"), partition(number, device)]);
            serde_json::from_value::<Report>(json)
                .unwrap()
                .check()
                .map_or_else(|error| error.to_string(), |()| "fine".into())
        };
        assert_eq!(check("amd", 1, "/dev/dri/renderD129"), "fine");
        assert!(check("intel", 1, "/dev/dri/renderD129").contains("only AMD's"));
        assert!(check("amd", 0, "/dev/dri/renderD129").contains("listed twice"));
        assert!(check("amd", 1, "/dev/nvidia0").contains("no render node"));
        assert!(check("amd", 1, "/dev/dri/renderD136").contains("two GPUs have the device"));
    }

    #[test]
    fn each_inconsistency_is_named() {
        type Spoil = fn(&mut Hardware);
        let cases: [(Spoil, &str); 8] = [
            (|h| h.cores.clear(), "no cores"),
            (|h| h.cores[1].cpus = h.cores[0].cpus.clone(), "in two cores"),
            (|h| h.cores[1].package = 1, "order of packages"),
            (|h| h.gpus.swap(0, 1), "PCI order"),
            (|h| h.gpus[1].minor = h.gpus[0].minor, "two GPUs have the device /dev/nvidia0"),
            (|h| h.gpus[1].uuid = h.gpus[0].uuid.clone(), "two GPUs have the UUID"),
            (|h| h.gpus[0].local_cpus = "0-99".parse().unwrap(), "not all in the node's cores"),
            (|h| h.memory_mib = Some(u64::MAX), "no possible amount"),
        ];
        sample::report("n1", 4, &[1, 1]).check().unwrap();
        for (spoil, cause) in cases {
            let mut report = sample::report("n1", 4, &[1, 1]);
            spoil(&mut report.hardware);
            let error = report.check().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
