//! The values of a row that decide no job's placement: descriptions, the policy's properties and the site's own. Pure.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{
    edit::{Value, Values, put},
    habits::has_gpu,
    host::{Host, is_surplus},
    layout::Description,
    settings::{DRAIN, FENCE, POLICY, default_of},
    slots::Slot,
    state::{Row, TEXT_LENGTH},
};
use crate::scheduler::scheme::fits_model;

/// How much of a host is described.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// What it needs to be right.
    Required,
    /// Also what a hand-made host lacks, and the site's scheme on a host of ours.
    Offered,
}

/// By column, what the policy replaced. It is empty for NULL.
fn replaced(row: Option<&Row>) -> BTreeMap<String, String> {
    form_urlencoded::parse(row.and_then(|row| row.get(POLICY)).unwrap_or_default().as_bytes()).into_owned().collect()
}

fn text(value: &str) -> Value {
    Some(value).filter(|value| !value.is_empty()).into()
}

impl Host<'_> {
    /// A hand-made host keeps the site's own wording, also when it is repaired.
    pub fn add_descriptions(&self, wanted: &mut [Values], repairing: bool, extent: Extent) {
        let (names, owned) = (&self.settings.properties, self.ours || repairing);
        for ((slot, &unit), values) in self.matching.slots.iter().zip(&self.unit_of).zip(wanted) {
            if owned {
                values.push((names.gpu_pci.to_string(), unit.map(|unit| self.layout.units[unit].key.as_str()).into()));
            }
            let of_gpu = unit.map_or(&self.layout.without_gpu, |unit| &self.layout.units[unit].descriptions);
            let is_offered = |column| extent == Extent::Offered && slot.row.is_some_and(|it| it.get(column).is_none());
            for description in of_gpu.iter().chain(&self.layout.descriptions).filter(|it| owned || is_offered(it.0)) {
                values.push((description.0.into(), self.describe(slot, unit, description, extent).into()));
            }
            let takes_blank = owned && unit.is_none() && self.uses_devices && extent == Extent::Offered;
            if let Some(column) = names.gpudevice.get().filter(|it| takes_blank && self.habits.blank(it) == Some("-1"))
            {
                put(values, column, "-1".into());
            }
        }
    }

    fn describe<'s>(
        &'s self,
        slot: &'s Slot,
        unit: Option<usize>,
        (column, ours): &'s Description,
        extent: Extent,
    ) -> Option<&'s str> {
        let (names, column) = (&self.settings.properties, *column);
        let (now, had_gpu) =
            (slot.row.and_then(|row| row.get(column)), slot.row.is_some_and(|row| has_gpu(row, names)));
        let is_of_host = self.layout.descriptions.iter().any(|(name, _)| *name == column);
        let Some(ours) = ours.as_deref() else {
            // What a probe could not tell does not erase what an earlier one could.
            let kept = now.filter(|_| is_of_host || unit.is_some() == had_gpu);
            let takes_blank = !is_of_host
                && unit.is_none()
                && extent == Extent::Offered
                && (self.ours || had_gpu || slot.row.is_none());
            return kept.or(self.habits.blank(column).filter(|_| takes_blank));
        };
        let whole = unit.map(|unit| self.layout.units[unit].gpu).filter(|gpu| !gpu.is_split());
        let whole = whole.filter(|_| names.gpu_model.get() == Some(column));
        let worded = whole.and_then(|_| self.habits.scheme(self.node)?.model.as_deref());
        let now = now.filter(|_| is_of_host || had_gpu || unit.is_none());
        if !self.ours && ![names.gpu_flag.get(), names.gpu_count.get()].contains(&Some(column)) {
            let alike = self.rows.iter().filter(|row| row.is_live() && (is_of_host || has_gpu(row, names)));
            let sites = || alike.filter_map(|row| row.get(column)).all_equal_value().ok();
            return now.or_else(sites).or(worded).or(Some(ours));
        }
        let any_wording = !self.habits.are_known || (worded.is_some() && extent == Extent::Required);
        let stays = |now: &&str| match whole {
            Some(gpu) => any_wording && fits_model(now, gpu),
            None => names.memnode.get() == Some(column) && now.parse().is_ok_and(|mib| self.node.memory_fits(mib)),
        };
        now.filter(stays).or(worded).or(Some(ours))
    }

    /// Sets the policy's properties, and gives back what those replaced that it no longer has.
    pub fn add_policy(&self, wanted: &mut [Values]) {
        let policy = &self.node.policy.properties;
        for (slot, values) in self.matching.slots.iter().zip(wanted) {
            let (mut record, row) = (replaced(slot.row), slot.row);
            if policy.is_empty() && record.is_empty() {
                continue;
            }
            record.retain(|column, was| {
                let is_set = policy.keys().any(|name| name.as_str() == column);
                if !is_set {
                    put(values, column, text(was));
                }
                is_set
            });
            for (column, value) in policy.iter().map(|(column, value)| (column.as_str(), value.as_str())) {
                let inherited = values.iter().find(|(name, _)| name == column).and_then(|(_, value)| value.text());
                let sites = inherited.or(row.map_or(default_of(column), |row| row.get(column))).unwrap_or_default();
                if sites != value {
                    record.entry(column.into()).or_insert(sites.into());
                }
                put(values, column, text(value));
            }
            let encoded = |all: bool| {
                let kept = record.iter().filter(|(_, was)| all || !was.is_empty());
                form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).finish()
            };
            // A property that replaced nothing is worth less than a policy that cannot be written.
            let record = Some(encoded(true)).filter(|it| it.len() <= TEXT_LENGTH).unwrap_or_else(|| encoded(false));
            if row.is_some() || !record.is_empty() {
                values.push((POLICY.into(), text(&record)));
            }
        }
    }

    /// Gives each row what the site set on the same core under the machine's old name, and says what that changes.
    pub fn inherit(&self, wanted: &mut [Values]) -> Vec<String> {
        let any = self.habits.predecessor(self.node).iter().copied().min_by_key(|row| is_surplus(row));
        let mut news = Vec::new();
        for (slot, values) in self.matching.slots.iter().zip(wanted) {
            let Some(old) = self.counterpart(slot).or(any) else { break };
            let record = replaced(Some(old));
            for column in old.header.keys().filter(|column| self.settings.properties.is_sites(column)).sorted() {
                let value = record.get(column).map_or(old.get(column).into(), |was| text(was));
                let now = slot.row.map_or(default_of(column), |row| row.get(column));
                // What a retired name has is out of date, and what one in service has is the site's too.
                if value.text() != now && (value != Value::Null || slot.row.is_some_and(Row::is_out)) {
                    let is_set = self.node.policy.properties.keys().any(|name| name.as_str() == column);
                    news.extend((!is_set).then(|| format!("{column}={}", value.text().unwrap_or("NULL"))));
                    put(values, column, value);
                }
            }
            // To make a row Dead that is in service could end a job.
            let is_closed = old.is_drained_by_hand()
                || (!old.is_out() && old.state() == "Dead" && slot.row.is_some_and(Row::is_live));
            if is_closed && !slot.row.is_some_and(Row::is_drained_by_hand) {
                values.extend([(DRAIN.into(), "YES".into()), (FENCE.into(), Value::Null)]);
                news.push("a person's drain".into());
            } else if !is_closed && slot.row.is_some_and(|row| row.is_out() && row.is_drained_by_hand()) {
                // It went with the machine, and a person has lifted it there.
                values.push((DRAIN.into(), "NO".into()));
                news.push("no drain".into());
            }
        }
        news.into_iter().unique().collect()
    }
}
