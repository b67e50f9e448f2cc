//! Changes to a host's rows, as data. The database code and the printed commands carry them out without a choice.

use std::collections::BTreeMap;

use super::{settings::Level, state::ResourceId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Null,
    Text(String),
    /// The host's nth new id of a level, from 0.
    NewId(Level, usize),
}

impl<T: Into<String>> From<Option<T>> for Value {
    fn from(text: Option<T>) -> Self {
        text.map_or(Self::Null, |text| Self::Text(text.into()))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

/// Columns and their values, in the order in which a person would list them.
pub type Values = Vec<(String, Value)>;

pub type Update = (ResourceId, Values);

/// Sets a column's value, in place of any that it has.
pub fn put(values: &mut Values, column: &str, value: Value) {
    match values.iter_mut().find(|(name, _)| name == column) {
        Some((_, old)) => *old = value,
        None => values.push((column.into(), value)),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edits {
    /// As [`crate::scheduler::NodePlan::optional`]. They call for no admission rule.
    pub optional: bool,
    /// Each has `state`, which is not a property.
    pub inserts: Vec<Values>,
    /// A state is changed through `next_state`, so that OAR's server does what goes with it.
    pub updates: Vec<Update>,
}

/// The next free id of each level.
#[derive(Clone, Debug)]
pub struct NextIds(pub BTreeMap<Level, i64>);

impl Edits {
    pub fn is_empty(&self) -> bool {
        self.inserts.is_empty() && self.updates.is_empty()
    }

    /// Each value at least once. A host's rows share most of theirs, so a repeat of the row before is left out.
    pub fn values(&self) -> impl Iterator<Item = &(String, Value)> {
        let rows = self.inserts.iter().chain(self.updates.iter().map(|(_, values)| values));
        let earlier = std::iter::once(&[][..]).chain(rows.clone().map(Vec::as_slice));
        rows.zip(earlier).flat_map(|(row, earlier)| {
            row.iter().enumerate().filter(|&(index, value)| earlier.get(index) != Some(value)).map(|(_, value)| value)
        })
    }

    /// How many new ids of a level it takes.
    pub fn new_ids(&self, level: Level) -> usize {
        let counts = self.values().map(|(_, value)| match value {
            Value::NewId(of, nth) if *of == level => nth + 1,
            _ => 0,
        });
        counts.max().unwrap_or(0)
    }

    pub fn new_levels(&self) -> Vec<Level> {
        Level::ALL.into_iter().filter(|&level| self.new_ids(level) > 0).collect()
    }

    /// Replaces each [`Value::NewId`] by a number.
    pub fn number(&mut self, next: &mut NextIds) {
        for (&level, next) in &mut next.0 {
            let count = self.new_ids(level);
            let rows = self.inserts.iter_mut().chain(self.updates.iter_mut().map(|(_, values)| values));
            for (_, value) in rows.flatten() {
                if let Value::NewId(of, nth) = *value
                    && of == level
                {
                    *value = Value::Text(next.saturating_add(nth as i64).to_string());
                }
            }
            *next = next.saturating_add(count as i64);
        }
    }
}

impl Value {
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}
