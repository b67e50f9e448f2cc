//! Names the jobs that have or had some hosts' rows, with their GPUs.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{
    db::Database,
    gpus::{device_of, has_stale_devices, is_device_of, label_of},
    layout::{self, address_in},
    plan::Planner,
    state::{ResourceId, Row, State, unix_now},
};
use crate::{
    hardware::{NodeName, PciAddress, Text, Vendor},
    scheduler::{DesiredNode, Job},
};

/// For each row, the ids and users of its jobs.
pub type Assigned = HashMap<ResourceId, Vec<(i64, Text)>>;

pub fn read(db: &mut dyn Database, state: &State, since: i64) -> Result<Assigned> {
    if state.rows.is_empty() {
        return Ok(Assigned::new());
    }
    // A reservation can have its rows before it starts, and if it is deleted then, it ends at the time of its start.
    let query = format!(
        "SELECT resource_id, job_id, job_user FROM jobs
        JOIN assigned_resources ON moldable_job_id = assigned_moldable_job
        WHERE (state IN ('toLaunch', 'Launching', 'Running', 'Suspended', 'Resuming', 'Finishing')
            OR state IN ('Terminated', 'Error') AND stop_time >= {since} AND start_time <= {})
        AND resource_id IN ({})",
        unix_now(),
        state.rows.iter().map(|row| row.id).format(", ")
    );
    let rows = db.query(&query).context("cannot read OAR's tables jobs and assigned_resources")?;
    Ok(rows.iter().map(|row| (row.number(0), (row.number(1), row.text(2).into()))).into_group_map())
}

/// `isolates` says that a job can open only the devices of its rows.
pub fn on(
    nodes: &[DesiredNode],
    assigned: &Assigned,
    planner: &Planner,
    isolates: bool,
) -> BTreeMap<NodeName, Vec<Job>> {
    let entry = |node: &DesiredNode| {
        let rows = planner.rows(&node.name).ok().filter(|rows| !rows.is_empty())?;
        let mut jobs = BTreeMap::<_, Vec<_>>::new();
        for (row, gpu) in rows.iter().zip(gpus_of_rows(node, rows, planner, isolates)) {
            assigned.get(&row.id).into_iter().flatten().for_each(|job| jobs.entry(job).or_default().push(gpu));
        }
        let jobs = jobs.into_iter().map(|((id, user), gpus)| {
            let gpus: Option<Vec<_>> = gpus.into_iter().collect();
            let gpus = gpus.map(|gpus| gpus.into_iter().flatten().sorted().dedup().collect());
            Job { id: id.to_string().into(), user: user.clone(), gpus }
        });
        Some((node.name.clone(), jobs.collect()))
    };
    nodes.iter().filter_map(entry).collect()
}

/// For each row: `Some(None)` if it has no GPU, and `None` if that is not sure, or which it is.
fn gpus_of_rows(
    node: &DesiredNode,
    rows: &[&Row],
    planner: &Planner,
    isolates: bool,
) -> Vec<Option<Option<PciAddress>>> {
    let (names, gpus) = (&planner.settings.properties, &node.hardware.gpus);
    let uses_devices = rows.iter().any(|row| device_of(row, names).is_some());
    let has_label = |row: &Row| label_of(row, uses_devices, names, &planner.owners).is_some();
    let is_described = gpus.is_empty() || uses_devices || rows.iter().any(|row| has_label(row));
    let is_stale = has_stale_devices(node, rows, names);
    let units = layout::of(node, planner.settings).map(|layout| layout.units).unwrap_or_default();
    let by_device = |device: &str| {
        let unit = units.iter().filter(|unit| is_device_of(unit, device)).exactly_one().ok()?;
        // Where nothing opens the device of that number, a site may mean CUDA's index by it.
        let is_index = |index: usize| gpus.get(index).is_some_and(|gpu| gpu.pci == unit.gpu.pci);
        let is_clear = match device.parse() {
            Ok(number) => is_index(number) || isolates && unit.gpu.vendor == Vendor::Nvidia,
            Err(_) => device.split([',', '+', ' ']).count() == 1 || unit.gpu.is_split(),
        };
        (is_clear && !unit.gpu.minor_assumed).then_some(unit.gpu.pci)
    };
    let gpu = |row: &&Row| match (row.get(names.gpu_pci.as_str()), device_of(row, names)) {
        (Some(key), _) => address_in(key).filter(|_| !is_stale).map(Some),
        (None, Some(device)) => by_device(device).map(Some),
        (None, None) => (is_described && !has_label(row)).then_some(None),
    };
    rows.iter().map(gpu).collect()
}
