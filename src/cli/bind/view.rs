//! A map of ranks, for a script and for a person.

use itertools::Itertools;
use serde_json::json;

use crate::{
    bind::Placement,
    hardware::{CpuSet, Hardware, counted},
};

pub fn as_json((rank, placement): (usize, &Placement)) -> serde_json::Value {
    json!({ "rank": rank, "gpus": placement.gpus(), "cpus": placement.cpus, "nics": placement.nics() })
}

pub fn table(hardware: &Hardware, placements: &[Placement]) -> String {
    let row = |(rank, placement): (usize, &Placement)| {
        let cores = hardware.cores_in(&placement.cpus).count();
        let numa = placement.numa_nodes(hardware).into_iter().collect::<CpuSet>();
        let (gpus, nics) = (placement.gpus().join(","), placement.nics().join(","));
        let cells = [rank.to_string(), gpus, cores.to_string(), placement.cpus.to_string(), numa.to_string(), nics];
        cells.map(|cell| if cell.is_empty() { "-".into() } else { cell })
    };
    let header = ["RANK", "GPUS", "CORES", "CPUS", "NUMA", "NICS"].map(String::from);
    let rows = [header].into_iter().chain(placements.iter().enumerate().map(row)).collect_vec();
    let widths: [usize; 6] = std::array::from_fn(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
    let line = |row: &[String; 6]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).join("  ");
    let lines = rows.iter().map(|row| line(row).trim_end().to_owned()).join("\n");
    let near = CpuSet::union_of(hardware.gpus.iter().map(|gpu| &gpu.local_cpus));
    let used = CpuSet::union_of(placements.iter().map(|placement| &placement.cpus).chain([&near]));
    let idle = hardware.cores.iter().filter(|core| !core.cpus.intersects(&used)).count();
    let has_gpus = placements.iter().any(|placement| !placement.devices.is_empty());
    let lines = match idle {
        1.. if has_gpus => {
            format!("{lines}\n\nBeside no GPU, and unused without --spread-far-cores: {}", counted(idle, "core"))
        }
        _ => lines,
    };
    let masks = placements.iter().map(|placement| placement.cpus.mask()).join(",");
    format!(
        "{lines}\n\nThe same CPUs from srun, for {} on a whole node:\n--cpu-bind=mask_cpu:{masks}\n",
        counted(placements.len(), "task")
    )
}
