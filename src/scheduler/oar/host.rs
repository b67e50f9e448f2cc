//! Works out the values that each row of one host should have, and the edits that lead there. Pure.

use itertools::Itertools;

use super::{
    edit::{Edits, Value, Values},
    gpus::{self, Known},
    ids::{self, Owners},
    layout::{self, Description, Layout},
    settings::{ADDRESS, CPUSET, DRAIN, FENCE, Level, OWNER, RowForm, Settings, is_reserved},
    slots::{self, Matching, Slot},
    state::{Row, is_buried, is_defined, marker},
};
use crate::{
    hardware::Vendor,
    scheduler::{DesiredNode, Fence, FenceKind},
};

/// A node beside the rows that OAR has for it.
pub struct Host<'a> {
    pub node: &'a DesiredNode,
    pub settings: &'a Settings,
    pub owners: &'a Owners<'a>,
    pub rows: &'a [&'a Row],
    pub layout: Layout<'a>,
    pub matching: Matching<'a>,
    pub known: Vec<Known<'a>>,
    /// We made its rows, so they follow our deal exactly. Somebody else's layout stays for as long as it is valid.
    pub ours: bool,
    /// A hand-made host that does without `gpudevice` is given none.
    pub uses_devices: bool,
    /// For each slot, the unit that it should belong to.
    pub unit_of: Vec<Option<usize>>,
}

#[derive(Debug, Default)]
pub struct Diff {
    /// In the order of the slots, and then the surplus rows.
    pub edits: Edits,
    /// More than descriptions change.
    pub structural: bool,
}

impl<'a> Host<'a> {
    pub fn new(
        node: &'a DesiredNode,
        rows: &'a [&'a Row],
        settings: &'a Settings,
        owners: &'a Owners,
    ) -> Result<Self, String> {
        let layout = layout::of(node, settings)?;
        let matching = slots::of(node, rows, settings.rows);
        let known = gpus::recognise(node, &layout.units, &matching.slots, &settings.properties, owners);
        let ours = rows.is_empty() || is_defined(rows);
        let uses_devices = ours || gpus::has_devices(&matching.slots, &settings.properties);
        let pairs = || layout.units.iter().zip(&known);
        let valid = !ours
            && pairs().all(|(unit, known)| gpus::mistake(node, unit, &known.cores).is_none())
            && known.iter().flat_map(|known| &known.cores).all_unique();
        let holds = |slot: &Slot| {
            pairs().position(|(unit, known)| if valid { &known.cores[..] } else { unit.share }.contains(&slot.core))
        };
        let unit_of = matching.slots.iter().map(holds).collect();
        Ok(Self { node, settings, owners, rows, layout, matching, known, ours, uses_devices, unit_of })
    }

    /// `fence` is what new rows start with.
    pub fn diff(&self, fence: Option<&Fence>) -> Diff {
        let slots = &self.matching.slots;
        let mut wanted = self.structure();
        let differs = |row: &Row, (column, value): &(String, Value)| *value != Value::from(row.get(column));
        let stands = |(slot, values): (&Slot, &Values)| {
            slot.row.is_some_and(|row| !row.is_out() && !values.iter().any(|value| differs(row, value)))
        };
        let structural = !self.matching.surplus.is_empty() || !slots.iter().zip(&wanted).all(stands);
        self.add_descriptions(&mut wanted, structural);

        let mut edits = Edits::default();
        for (slot, mut values) in slots.iter().zip(wanted) {
            let Some(row) = slot.row else {
                edits.inserts.push(self.new_row(values, fence));
                continue;
            };
            values.retain(|value| differs(row, value));
            if structural && row.get(OWNER) != Some(self.marker()) {
                values.push((OWNER.into(), self.marker().into()));
            }
            if row.is_out() && !is_buried(self.rows) {
                values.push(("next_state".into(), "Alive".into()));
            }
            // It shares the fence of the rows that it joins. Its own would look like the whole host's retirement.
            if row.is_out() && row.fence().is_some() && self.rows.iter().any(|row| row.is_live()) {
                values.push((FENCE.into(), fence.map(Fence::text).into()));
            }
            if !values.is_empty() {
                edits.updates.push((row.id, values));
            }
        }
        edits.updates.extend(self.matching.surplus.iter().map(|row| (row.id, take_out(row, "a surplus resource"))));
        Diff { edits, structural }
    }

    fn marker(&self) -> &'static str {
        if self.ours { marker::DEFINED } else { marker::ADOPTED }
    }

    /// For each slot, the values that decide what a job gets.
    fn structure(&self) -> Vec<Values> {
        let (names, slots, hardware) = (&self.settings.properties, &self.matching.slots, &self.node.hardware);
        let host = names.host.as_str();
        let votes = slots.iter().filter_map(|slot| self.owners.own(slot.row?, host)).collect();
        let host_name = ids::keep(&[votes], std::iter::empty())[0].unwrap_or(self.address());
        let mut levels = vec![
            (Level::Cpu, self.ids(Level::Cpu, |_, slot| hardware.core(slot.core).package as usize)),
            (Level::Core, self.ids(Level::Core, |_, slot| slot.core.0)),
        ];
        if self.has_thread_level() {
            levels.push((Level::Thread, self.ids(Level::Thread, |index, _| index)));
        }
        let gpu_ids = with_new_ids(Level::Gpu, self.known.iter().map(|known| known.id));
        let values = slots.iter().zip(&self.unit_of).enumerate().map(|(index, (slot, &unit))| {
            let mut values: Values = vec![(host.into(), host_name.into())];
            values.extend(levels.iter().map(|(level, ids)| (names.of(*level).into(), ids[index].clone())));
            let written = slot.row.filter(|row| row.cpus() == slot.cpus).and_then(|row| row.get(CPUSET));
            let cpuset =
                written.filter(|list| !list.contains('-')).map_or_else(|| layout::cpuset(&slot.cpus), String::from);
            values.push((CPUSET.into(), Value::Text(cpuset)));
            values.push((names.gpu.to_string(), unit.map_or(Value::Null, |unit| gpu_ids[unit].clone())));
            if let Some(column) = names.gpudevice.get().filter(|_| self.uses_devices) {
                let none = slot.row.and_then(|row| row.get(column)).filter(|&device| device == "-1");
                values.push((column.into(), unit.map_or(none, |unit| self.device(unit)).into()));
            }
            values
        });
        values.collect()
    }

    fn has_thread_level(&self) -> bool {
        let column = self.settings.properties.thread.as_str();
        let asked = self.ours && self.settings.rows == RowForm::Thread;
        self.matching.per_thread && (asked || self.rows.iter().any(|row| row.get(column).is_some()))
    }

    /// For each slot, the id of the group that `group_of` puts it in.
    fn ids(&self, level: Level, group_of: impl Fn(usize, &Slot) -> usize) -> Vec<Value> {
        let column = self.settings.properties.of(level);
        let slots = self.matching.slots.iter().enumerate();
        let groups = slots.chunk_by(|(index, slot)| group_of(*index, slot));
        let groups = groups.into_iter().map(|(_, slots)| slots.map(|(_, slot)| slot).collect_vec()).collect_vec();
        let votes =
            groups.iter().map(|slots| slots.iter().filter_map(|slot| self.owners.own(slot.row?, column)).collect_vec());
        let votes = votes.collect_vec();
        let ids = with_new_ids(level, ids::keep(&votes, votes.iter().flatten().copied()).into_iter());
        groups.iter().zip(ids).flat_map(|(slots, id)| vec![id; slots.len()]).collect()
    }

    /// A number that is only assumed, or that means nothing to OAR, never replaces one that is there.
    pub fn device(&self, unit: usize) -> Option<&str> {
        self.settings.properties.gpudevice.get().filter(|_| self.uses_devices)?;
        let (gpu, known) = (self.layout.units[unit].gpu, &self.known[unit]);
        let guessed = gpu.minor_assumed || (gpu.vendor != Vendor::Nvidia && !self.ours);
        let wanted = self.layout.units[unit].device.as_deref();
        let same_form = |device: &&str| wanted.is_none_or(|wanted| wanted.starts_with('/') == device.starts_with('/'));
        let trusted = guessed
            && self.known.iter().all(|known| known.device.is_some())
            && self.known.iter().map(|known| known.device).all_unique();
        known.device.filter(|_| trusted).filter(same_form).or(wanted)
    }

    /// A hand-made host that is right is not touched for these, and keeps the site's own wording when it is repaired.
    fn add_descriptions(&self, wanted: &mut [Values], repairing: bool) {
        let names = &self.settings.properties;
        let sites_value = |column: &str| {
            self.rows.iter().filter(|row| row.is_live()).filter_map(|row| row.get(column)).all_equal_value().ok()
        };
        for ((slot, &unit), values) in self.matching.slots.iter().zip(&self.unit_of).zip(wanted) {
            let now = |column: &str| slot.row.and_then(|row| row.get(column));
            let of_gpu = unit.map_or(&self.layout.without_gpu, |unit| &self.layout.units[unit].descriptions);
            let settle = |(column, ours): &Description| -> Value {
                let counts_gpus = [names.gpu_flag.get(), names.gpu_count.get()].contains(&Some(column));
                let memory_fits = |mib: &&str| {
                    names.memnode.get() == Some(column) && mib.parse().is_ok_and(|mib| self.node.memory_fits(mib))
                };
                match ours.as_deref() {
                    // What a probe could not tell does not erase what an earlier one could.
                    None if unit.is_some() || self.layout.descriptions.iter().any(|(name, _)| name == column) => {
                        now(column)
                    }
                    None => None,
                    Some(ours) if self.ours || counts_gpus => now(column).filter(memory_fits).or(Some(ours)),
                    Some(ours) => now(column).or_else(|| sites_value(column)).or(Some(ours)),
                }
                .into()
            };
            if self.ours || repairing {
                values.push((names.gpu_pci.to_string(), unit.map(|unit| self.layout.units[unit].key.as_str()).into()));
                values.extend(
                    of_gpu
                        .iter()
                        .chain(&self.layout.descriptions)
                        .map(|description| (description.0.into(), settle(description))),
                );
            }
            let extra = self.node.policy.properties.iter();
            values.extend(extra.map(|(name, value)| {
                (name.to_string(), Some(value.as_str()).filter(|value| !value.is_empty()).into())
            }));
        }
    }

    pub fn address(&self) -> &'a str {
        self.rows.first().map_or(self.node.name.as_str(), |row| row.address())
    }

    /// A row that joins others takes over what they agree on: the state, a person's drain, the site's properties.
    fn new_row(&self, properties: Values, fence: Option<&Fence>) -> Values {
        let live = self.rows.iter().filter(|row| row.is_live()).collect_vec();
        let state = match live.iter().map(|row| row.state()).all_equal_value() {
            _ if is_buried(self.rows) => "Dead",
            Ok(state) => state,
            Err(_) if live.is_empty() || live.iter().any(|row| row.state() == "Alive") => "Alive",
            Err(_) => "Absent",
        };
        let mut values: Values = vec![(ADDRESS.into(), self.address().into()), ("state".into(), state.into())];
        values.extend(properties);
        values.push((OWNER.into(), self.marker().into()));
        let inherited = |column: &&String| !is_reserved(column) || *column == "available_upto";
        for column in live.first().into_iter().flat_map(|row| row.header.keys()).filter(inherited).sorted() {
            let managed = values.iter().any(|(name, _)| name == column)
                || self.settings.properties.all().contains(&column.as_str());
            if let Some(value) =
                live.iter().map(|row| row.get(column)).all_equal_value().ok().flatten().filter(|_| !managed)
            {
                values.push((column.clone(), value.into()));
            }
        }
        if !live.is_empty() && live.iter().all(|row| row.is_drained() && row.fence().is_none()) {
            values.push((DRAIN.into(), "YES".into()));
        } else if let Some(fence) = fence {
            values.extend([(DRAIN.into(), "YES".into()), (FENCE.into(), Value::Text(fence.text()))]);
        }
        values
    }
}

fn with_new_ids<'a>(level: Level, kept: impl Iterator<Item = Option<&'a str>>) -> Vec<Value> {
    let mut new = (0..).map(|nth| Value::NewId(level, nth));
    kept.filter_map(|id| id.map(Value::from).or_else(|| new.next())).collect()
}

/// Rows are never deleted, since OAR deletes the jobs that ran on them too.
pub fn take_out(row: &Row, reason: &str) -> Values {
    let made = if row.is_marked(marker::DEFINED) { marker::DEFINED } else { marker::ADOPTED };
    let mut values: Values =
        vec![("next_state".into(), "Dead".into()), (OWNER.into(), Value::Text(format!("{made} {}", marker::OUT)))];
    if !row.is_drained() {
        values.push((DRAIN.into(), "YES".into()));
    }
    if !row.is_drained() || row.fence().is_some() {
        values.push((FENCE.into(), Value::Text(Fence::of_node(FenceKind::Retired, reason).text())));
    }
    values
}
