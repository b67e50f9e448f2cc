//! The nodes' hardware in the store. A model is kept once, under its hash, for as long as a node has it.

use std::sync::Arc;

use anyhow::{Context, Result};
use itertools::Itertools;
use serde_json::to_string as json;

use super::{Store, column};
use crate::{
    hardware::{Hardware, Machine},
    protocol::sha256,
};

/// A node's machines have these ranks, in the column `place`. Those that were accepted earlier follow, newest first.
pub const LATEST: u32 = 0;
pub const ACCEPTED: u32 = 1;

impl Store {
    /// Reads the columns `make` and `marks`, with a prefix. The row's statement is still open, so the model that it
    /// names cannot have been removed.
    pub(super) fn machine(&self, row: &rusqlite::Row, prefix: &str) -> Result<Machine> {
        let hash = row.get_ref(format!("{prefix}make").as_str())?.as_str()?;
        let identity = column(row, &format!("{prefix}marks"))?;
        let cached = self.models.borrow().0.get(hash).cloned();
        if let Some(model) = cached {
            return Ok(Machine { model, identity });
        }
        let found = self.query("SELECT hardware FROM makes WHERE hash = ?", [hash], |row| column(row, "hardware"));
        let model: Arc<Hardware> = found?.pop().context("its hardware is missing")?;
        self.models.borrow_mut().0.insert(hash.to_owned(), model.clone());
        Ok(Machine { model, identity })
    }

    /// In order, from this rank on.
    pub(super) fn machines(&self, key: &str, first: u32) -> Result<Vec<Machine>> {
        let sql = "SELECT make, marks FROM machines WHERE key = ? AND place >= ? ORDER BY place";
        self.query(sql, (key, first), |row| self.machine(row, ""))
    }

    /// Writes only those that have changed.
    pub(super) fn save_machines<'a>(&self, key: &str, all: impl Iterator<Item = &'a Hardware>) -> Result<()> {
        let mut rank = LATEST;
        // The latest and the accepted are mostly the same.
        for (count, hardware) in all.dedup_with_count() {
            let Machine { model, identity } = hardware.clone().into();
            let (model, identity) = (self.save_model(model)?, json(&identity)?);
            for _ in 0..count {
                self.execute(
                    "INSERT INTO machines (key, place, make, marks) VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT DO UPDATE SET make = ?3, marks = ?4 WHERE (make, marks) != (?3, ?4)",
                    (key, rank, &model, &identity),
                )?;
                rank += 1;
            }
        }
        self.execute("DELETE FROM machines WHERE key = ? AND place >= ?", (key, rank))
    }

    /// Gives its hash.
    fn save_model(&self, model: Arc<Hardware>) -> Result<String> {
        let mut models = self.models.borrow_mut();
        models.trim();
        let cached = models.0.iter().find(|(_, known)| **known == model).map(|(hash, _)| hash.clone());
        let hash = cached.clone().map_or_else(|| json(&model).map(|text| sha256(text.as_bytes())), Ok)?;
        // One that this connection has not read may be damaged.
        if cached.is_none() || self.query("SELECT 1 FROM makes WHERE hash = ?", [&hash], |_| Ok(()))?.is_empty() {
            self.execute("REPLACE INTO makes (hash, hardware) VALUES (?, ?)", (&hash, json(&model)?))?;
        }
        models.0.entry(hash.clone()).or_insert(model);
        Ok(hash)
    }
}
