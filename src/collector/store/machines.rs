//! The nodes' hardware in the store. A make is kept once, under its hash, for as long as a node has it.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde_json::to_string as json;

use super::{Store, column};
use crate::{
    hardware::{Hardware, Machine},
    protocol::sha256,
};

/// A node's machines have these places. Those that were accepted earlier follow, newest first.
pub const LATEST: u32 = 0;
pub const ACCEPTED: u32 = 1;
/// Makes that a connection keeps between calls.
const CACHED: usize = 64;

/// By hash, so an entry is never out of date.
#[derive(Default)]
pub struct Makes(HashMap<String, Arc<Hardware>>);

impl Makes {
    pub fn trim(&mut self) {
        if self.0.len() > CACHED {
            self.0.clear();
        }
    }
}

impl Store {
    /// Reads the columns `make` and `marks`, with a prefix. The row's statement is still open, so the make that it
    /// names cannot have been removed.
    pub(super) fn machine(&self, row: &rusqlite::Row, prefix: &str) -> Result<Machine> {
        let hash = row.get_ref(format!("{prefix}make").as_str())?.as_str()?;
        let marks = column(row, &format!("{prefix}marks"))?;
        let cached = self.makes.borrow().0.get(hash).cloned();
        if let Some(make) = cached {
            return Ok(Machine { make, marks });
        }
        let found = self.query("SELECT hardware FROM makes WHERE hash = ?", [hash], |row| column(row, "hardware"));
        let make: Arc<Hardware> = found?.pop().context("a node's hardware is missing")?;
        self.makes.borrow_mut().0.insert(hash.to_owned(), make.clone());
        Ok(Machine { make, marks })
    }

    /// In order, from this place on.
    pub(super) fn machines(&self, key: &str, first: u32) -> Result<Vec<Machine>> {
        let sql = "SELECT make, marks FROM machines WHERE key = ? AND place >= ? ORDER BY place";
        self.query(sql, (key, first), |row| self.machine(row, ""))
    }

    /// Writes only those that have changed.
    pub(super) fn save_machines<'a>(&self, key: &str, all: impl Iterator<Item = &'a Hardware>) -> Result<()> {
        let mut place = LATEST;
        // The latest and the accepted are mostly the same.
        for (count, hardware) in all.dedup_with_count() {
            let Machine { make, marks } = hardware.clone().into();
            let (make, marks) = (self.save_make(make)?, json(&marks)?);
            for _ in 0..count {
                self.execute(
                    "INSERT INTO machines (key, place, make, marks) VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT DO UPDATE SET make = ?3, marks = ?4 WHERE (make, marks) != (?3, ?4)",
                    (key, place, &make, &marks),
                )?;
                place += 1;
            }
        }
        self.execute("DELETE FROM machines WHERE key = ? AND place >= ?", (key, place))
    }

    /// Gives its hash.
    fn save_make(&self, make: Arc<Hardware>) -> Result<String> {
        let mut makes = self.makes.borrow_mut();
        makes.trim();
        let hash = match makes.0.iter().find(|(_, known)| **known == make) {
            Some((hash, _)) => hash.clone(),
            None => sha256(json(&make)?.as_bytes()),
        };
        if self.query("SELECT 1 FROM makes WHERE hash = ?", [&hash], |_| Ok(()))?.is_empty() {
            self.execute("INSERT INTO makes (hash, hardware) VALUES (?, ?)", (&hash, json(&make)?))?;
        }
        makes.0.entry(hash.clone()).or_insert(make);
        Ok(hash)
    }
}
