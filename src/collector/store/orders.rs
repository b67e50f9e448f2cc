//! The orders that belong to no node's record: a rename to a name that has yet to report, and `leave`.

use std::sync::Arc;

use anyhow::Result;
use rusqlite::Row;

use super::Store;
use crate::{collector::config::Config, hardware::NodeName};

/// How far `hwmuster leave` has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    Begun,
    Complete,
}

impl Store {
    /// It replaces an earlier order for either name.
    pub fn await_name(&self, old: &NodeName, new: &NodeName) -> Result<()> {
        self.execute("DELETE FROM renames WHERE key = ? OR old = ?", (new.key(), old.as_str()))?;
        self.execute("INSERT INTO renames (key, old) VALUES (?, ?)", (new.key(), old.as_str()))
    }

    /// The old names whose new ones have not reported.
    pub fn renamed_names(&self) -> Result<Vec<NodeName>> {
        Ok(self.salvage("SELECT key, old FROM renames", [], |row| row.get::<_, String>("old")?.parse())?.0)
    }

    /// The name that was renamed to this one, which is then no longer awaited.
    pub fn take_old_name(&self, new: &NodeName) -> Result<Option<NodeName>> {
        let sql = "DELETE FROM renames WHERE key = ? RETURNING key, old";
        Ok(self.salvage(sql, [new.key()], |row| row.get::<_, String>("old")?.parse())?.0.pop())
    }

    /// `None` takes the order back.
    pub fn save_departure(&self, departure: Option<Departure>) -> Result<()> {
        self.execute("DELETE FROM departure", [])?;
        let insert = |it| self.execute("INSERT INTO departure (is_complete) VALUES (?)", [it == Departure::Complete]);
        departure.map_or(Ok(()), insert)
    }

    pub fn departure(&self) -> Result<Option<Departure>> {
        let read = |row: &Row| Ok(if row.get(0)? { Departure::Complete } else { Departure::Begun });
        Ok(self.query("SELECT is_complete FROM departure", [], read)?.pop())
    }

    /// After `leave` there is no scheduler, whatever the file says.
    pub fn in_force(&self, config: Arc<Config>) -> Result<Arc<Config>> {
        let without = |config: &Config| Arc::new(Config { scheduler: None, has_left: true, ..config.clone() });
        Ok(if self.departure()?.is_some() { without(&config) } else { config })
    }
}
