//! What happened to each node and to the cluster, bounded in size.

use anyhow::Result;
use rusqlite::Row;
use serde_json::to_string as json;

use super::{Store, column};
use crate::{
    collector::{Entry, notify::Notice},
    drift::{Event, Time},
    hardware::NodeName,
};

/// Entries kept for each node, and for the cluster.
const HISTORY_LIMIT: u32 = 200;

impl Store {
    /// `logged` is false for what a command did: the collector then copies it to its log.
    pub fn remember(&self, entries: &[Entry], logged: bool) -> Result<()> {
        entries.iter().filter_map(Notice::of_entry).try_for_each(|notice| self.post_with_outages(notice))?;
        self.append(entries, logged)
    }

    fn append(&self, entries: &[Entry], logged: bool) -> Result<()> {
        for Entry { time, node, event } in entries {
            let key = node.as_ref().map(NodeName::key).unwrap_or_default();
            let values = (&key, node.as_ref().map(NodeName::as_str), time.0, json(event)?, logged);
            self.execute("INSERT INTO history (key, node, time, event, logged) VALUES (?, ?, ?, ?, ?)", values)?;
            self.execute(
                "DELETE FROM history WHERE key = ?1
                 AND id <= (SELECT id FROM history WHERE key = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
                (&key, HISTORY_LIMIT),
            )?;
        }
        Ok(())
    }

    /// Oldest first.
    pub fn history(&self) -> Result<Vec<Entry>> {
        Ok(self.salvage("SELECT * FROM history ORDER BY id", [], entry)?.0)
    }

    pub fn history_of(&self, name: &NodeName) -> Result<Vec<Entry>> {
        Ok(self.salvage("SELECT * FROM history WHERE key = ? ORDER BY id", [name.key()], entry)?.0)
    }

    pub fn copy_history(&self, from: &NodeName, to: &NodeName) -> Result<()> {
        let entries = self.history_of(from)?.into_iter().map(|entry| Entry {
            event: Event { text: format!("as {from}: {}", entry.event.text), ..entry.event },
            node: Some(to.clone()),
            ..entry
        });
        self.append(&entries.collect::<Vec<_>>(), true)
    }

    pub fn take_unlogged(&self) -> Result<Vec<Entry>> {
        const UNLOGGED: &str = "SELECT * FROM history WHERE NOT logged ORDER BY id";
        // Asked several times a second, so the usual answer takes no write lock.
        if self.query(UNLOGGED, [], |_| Ok(()))?.is_empty() {
            return Ok(Vec::new());
        }
        self.atomically(|| {
            let (entries, _) = self.salvage(UNLOGGED, [], entry)?;
            self.execute("UPDATE history SET logged = 1 WHERE NOT logged", [])?;
            Ok(entries)
        })
    }
}

fn entry(row: &Row) -> Result<Entry> {
    let node = row.get::<_, Option<String>>("node")?.map(|name| name.parse()).transpose()?;
    Ok(Entry { time: Time(row.get("time")?), node, event: column(row, "event")? })
}
