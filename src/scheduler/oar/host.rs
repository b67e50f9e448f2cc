//! Works out the values that each row of one host should have, and the edits that lead there. Pure.

use itertools::Itertools;

use super::{
    edit::{Edits, Value, Values, put},
    gpus::{self, Known},
    habits::Habits,
    ids::{self, Owners},
    layout::{self, Layout},
    properties::Extent,
    settings::{ADDRESS, CPUSET, DRAIN, FENCE, Level, OWNER, RowForm, Settings},
    slots::{self, Matching, Slot},
    state::{Row, is_buried, is_defined, marker},
};
use crate::{
    hardware::Vendor,
    scheduler::{DesiredNode, Fence, FenceKind},
};

const SURPLUS: &str = "a surplus resource";

/// A node beside the rows that OAR has for it.
pub struct Host<'a> {
    pub node: &'a DesiredNode,
    pub settings: &'a Settings,
    pub owners: &'a Owners<'a>,
    pub habits: &'a Habits<'a>,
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
    /// What follows the machine from its old name.
    pub inherited: Vec<String>,
}

impl<'a> Host<'a> {
    pub fn new(
        node: &'a DesiredNode,
        rows: &'a [&'a Row],
        settings: &'a Settings,
        owners: &'a Owners,
        habits: &'a Habits,
    ) -> Result<Self, String> {
        let former = habits.predecessor(node);
        if rows.is_empty() && !former.is_empty() && !is_defined(former) {
            return Self::new(node, former, settings, owners, habits).map(Self::without_rows);
        }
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
        Ok(Self { node, settings, owners, habits, rows, layout, matching, known, ours, uses_devices, unit_of })
    }

    /// A new host that is laid out as the site had this one.
    fn without_rows(mut self) -> Self {
        self.matching.slots.iter_mut().for_each(|slot| slot.row = None);
        self.matching.surplus.clear();
        self.known.iter_mut().for_each(|known| (known.label, known.id) = (None, None));
        Self { rows: &[], ..self }
    }

    /// `fence` is what new rows start with.
    pub fn diff(&self, fence: Option<&Fence>) -> Diff {
        let wanted = self.structure();
        let stands = |(slot, values): (&Slot, &Values)| {
            slot.row.is_some_and(|row| !row.is_out() && !values.iter().any(|value| differs(row, value)))
        };
        let structural = !self.matching.surplus.is_empty() || !self.matching.slots.iter().zip(&wanted).all(stands);
        let plain = (!structural).then(|| wanted.clone());
        let mut diff = self.diff_to(wanted, structural, Extent::Offered, fence);
        diff.edits.optional = !diff.edits.is_empty()
            && plain.is_some_and(|wanted| self.diff_to(wanted, false, Extent::Required, fence).edits.is_empty());
        diff
    }

    fn diff_to(&self, mut wanted: Vec<Values>, structural: bool, extent: Extent, fence: Option<&Fence>) -> Diff {
        self.add_descriptions(&mut wanted, structural, extent);
        let inherited = self.inherit(&mut wanted);
        self.add_policy(&mut wanted);

        let mut edits = Edits::default();
        for (slot, mut values) in self.matching.slots.iter().zip(wanted) {
            let Some(row) = slot.row else {
                edits.inserts.push(self.new_row(slot, values, fence));
                continue;
            };
            // It shares the fence of the rows that it joins. Its own would look like the whole host's retirement.
            let joins = row.is_out() && row.fence().is_some() && self.rows.iter().any(|row| row.is_live());
            if joins && !values.iter().any(|(column, _)| column == FENCE) {
                values.push((FENCE.into(), fence.map(Fence::text).into()));
            }
            values.retain(|value| differs(row, value));
            if structural && row.get(OWNER) != Some(self.marker()) {
                values.push((OWNER.into(), self.marker().into()));
            }
            if row.is_out() && !is_buried(self.rows) {
                values.push(("next_state".into(), self.state_of(slot).into()));
            }
            if !values.is_empty() {
                edits.updates.push((row.id, values));
            }
        }
        edits.updates.extend(self.matching.surplus.iter().map(|row| (row.id, take_out(row, SURPLUS))));
        Diff { edits, structural, inherited }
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
        self.matching.per_thread
            && (asked
                || self.rows.iter().chain(self.habits.predecessor(self.node)).any(|row| row.get(column).is_some()))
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

    pub fn address(&self) -> &'a str {
        self.rows.first().map_or(self.node.name.as_str(), |row| row.address())
    }

    /// The row of the same core under the machine's old name.
    pub fn counterpart(&self, slot: &Slot) -> Option<&'a Row> {
        let former = self.habits.predecessor(self.node).iter().copied();
        former.filter(|row| row.cpus().intersects(&slot.cpus)).min_by_key(|row| (is_surplus(row), !row.is_out()))
    }

    /// The state in which a row joins the host or comes back to it: that of the others, or if the whole host was out,
    /// the one that it had itself.
    pub fn state_of(&self, slot: &Slot<'a>) -> &'a str {
        let (former, live) =
            (self.habits.predecessor(self.node), self.rows.iter().filter(|row| row.is_live()).collect_vec());
        let own = self.counterpart(slot).or(slot.row).filter(|row| !is_surplus(row));
        let rows = match own {
            _ if is_buried(self.rows) => return "Dead",
            _ if !live.is_empty() => live,
            Some(ref row) => vec![row],
            None => if former.is_empty() { self.rows } else { former }.iter().filter(|row| !is_surplus(row)).collect(),
        };
        match rows.iter().map(|row| row.state_in_service()).all_equal_value() {
            // OAR suspects a name that no longer answers.
            Ok("Suspected") if !former.is_empty() => "Alive",
            Ok(state) => state,
            Err(_) if rows.is_empty() || rows.iter().any(|row| row.state_in_service() == "Alive") => "Alive",
            Err(_) => "Absent",
        }
    }

    /// A row that joins others takes over what they agree on: the state, a person's drain, the site's properties.
    fn new_row(&self, slot: &Slot, properties: Values, fence: Option<&Fence>) -> Values {
        let live = self.rows.iter().filter(|row| row.is_live()).collect_vec();
        let mut values: Values =
            vec![(ADDRESS.into(), self.address().into()), ("state".into(), self.state_of(slot).into())];
        values.extend(properties);
        values.push((OWNER.into(), self.marker().into()));
        let is_set = |values: &Values, column: &str| values.iter().any(|(name, _)| name == column);
        let columns = live.first().into_iter().flat_map(|row| row.header.keys());
        for column in columns.filter(|column| self.settings.properties.is_sites(column)).sorted() {
            let value = live.iter().map(|row| row.get(column)).all_equal_value().ok().flatten();
            values.extend(value.filter(|_| !is_set(&values, column)).map(|value| (column.clone(), value.into())));
        }
        if is_set(&values, DRAIN) || (!live.is_empty() && live.iter().all(|row| row.is_drained_by_hand())) {
            put(&mut values, DRAIN, "YES".into());
        } else if let Some(fence) = fence {
            values.extend([(DRAIN.into(), "YES".into()), (FENCE.into(), Value::Text(fence.text()))]);
        }
        values
    }
}

fn differs(row: &Row, (column, value): &(String, Value)) -> bool {
    match value {
        Value::NewId(..) => true,
        value => value.text() != row.get(column),
    }
}

/// We took it out while its host stayed.
pub fn is_surplus(row: &Row) -> bool {
    row.is_out() && row.fence().is_some_and(|text| text.ends_with(SURPLUS))
}

fn with_new_ids<'a>(level: Level, kept: impl Iterator<Item = Option<&'a str>>) -> Vec<Value> {
    let mut new = (0..).map(|nth| Value::NewId(level, nth));
    kept.filter_map(|id| id.map(Value::from).or_else(|| new.next())).collect()
}

/// Rows are never deleted, since OAR deletes the jobs that ran on them too.
pub fn take_out(row: &Row, reason: &str) -> Values {
    let made = if row.is_marked(marker::DEFINED) { marker::DEFINED } else { marker::ADOPTED };
    let markers = [made, marker::OUT, row.state()].into_iter().filter(|&word| word != "Alive").join(" ");
    let mut values: Values = vec![("next_state".into(), "Dead".into()), (OWNER.into(), Value::Text(markers))];
    if !row.is_drained() {
        values.push((DRAIN.into(), "YES".into()));
    }
    if !row.is_drained() || row.fence().is_some() {
        values.push((FENCE.into(), Value::Text(Fence::of_node(FenceKind::Retired, reason).text())));
    }
    values
}
