//! The error counters of GPUs and ports. They are no part of a report, since only their rise means anything.

use std::{fs, path::Path};

use super::{driver::Listing, machine::Machine, ports, sysfs::value};
use crate::health::trends::{Counter, Part, Sample};

/// Each of a port's counters costs a call to the card's firmware.
pub fn of_sysfs(machine: &Machine, root: &Path) -> Vec<Sample> {
    let mut samples = Vec::new();
    let mut add = |part: &Part, counter, values: &[Option<u64>]| {
        let value = values.iter().copied().flatten().reduce(u64::saturating_add);
        samples.extend(value.map(|value| Sample { part: part.clone(), counter, value }));
    };
    for device in machine.devices.iter().filter(|device| device.gpu_vendor().is_some()) {
        let (gpu, folder) = (Part::Gpu(device.pci), root.join(format!("sys/bus/pci/devices/{}", device.pci)));
        let aer = |file| {
            let text = fs::read_to_string(folder.join(file)).ok()?;
            text.lines().find(|line| line.starts_with("TOTAL_ERR_"))?.split_whitespace().nth(1)?.parse().ok()
        };
        add(&gpu, Counter::AerCorrectable, &[aer("aer_dev_correctable")]);
        add(&gpu, Counter::AerUncorrectable, &[aer("aer_dev_nonfatal"), aer("aer_dev_fatal")]);
        add(&gpu, Counter::PcieReplays, &[value(&folder, "pcie_replay_count")]);
    }
    for (port, folder) in ports::folders(machine, root) {
        let (port, count) = (Part::Port(port.name().into()), |file| value(&folder.join("counters"), file));
        add(&port, Counter::LinkDowns, &[count("link_downed")]);
        add(&port, Counter::SymbolErrors, &[count("symbol_error")]);
        let integrity = [count("local_link_integrity_errors"), count("excessive_buffer_overrun_errors")];
        add(&port, Counter::IntegrityErrors, &integrity);
    }
    samples
}

pub fn of_nvml(listing: &Listing) -> impl Iterator<Item = Sample> {
    listing.gpus.iter().filter_map(|gpu| Some((gpu.pci, &gpu.details.as_ref().ok()?.vitals))).flat_map(
        |(pci, vitals)| {
            let values = [
                (Counter::PcieReplays, vitals.pcie_replays),
                (Counter::NvLinkRetries, vitals.nvlink_retries),
                (Counter::NvLinkCrcErrors, vitals.nvlink_crc_errors),
            ];
            values
                .into_iter()
                .filter_map(move |(counter, value)| Some(Sample { part: Part::Gpu(pci), counter, value: value? }))
        },
    )
}
