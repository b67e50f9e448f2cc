//! The inventory, in SQLite: each node's latest report, accepted hardware, ledger and history.
//!
//! Reports and orders write a node's `watch` and hardware. Only the holder of the lock writes its `ledger`.

use std::{fs::File, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use rusqlite::{Connection, Row};
use serde::de::DeserializeOwned;
use serde_json::to_string as json;

use super::{Entry, account, config::Config, database, reconcile::Ledger, trust};
use crate::{
    drift::{Node, Time, Watch},
    hardware::{Hardware, NodeName, Text},
};

/// Entries kept for each node, and for the cluster.
const HISTORY_LIMIT: u32 = 200;

/// The large values have a table of their own, so that a heartbeat rewrites one small row.
const MIGRATIONS: &[&str] = &["
CREATE TABLE nodes (
    key TEXT PRIMARY KEY, digest TEXT NOT NULL, last_seen INTEGER NOT NULL, stale INTEGER NOT NULL,
    watch TEXT NOT NULL, ledger TEXT NOT NULL DEFAULT '{}'
) STRICT;
CREATE TABLE hardware (key TEXT PRIMARY KEY, accepted TEXT NOT NULL, earlier TEXT NOT NULL, latest TEXT NOT NULL) STRICT;
CREATE TABLE history (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL, node TEXT, time INTEGER NOT NULL, event TEXT NOT NULL,
    logged INTEGER NOT NULL
) STRICT;
CREATE INDEX history_by_key ON history (key, id);
CREATE INDEX history_to_log ON history (id) WHERE NOT logged;
"];

pub struct Store {
    db: Connection,
    dir: PathBuf,
}

/// The small part of a node's record.
#[derive(Clone, Debug)]
pub struct Head {
    pub digest: Text,
    pub last_seen: Time,
    pub stale: bool,
    pub watch: Watch,
    pub ledger: Ledger,
}

/// A node as a pass over the scheduler needs it.
#[derive(Clone, Debug)]
pub struct Member {
    pub watch: Watch,
    pub ledger: Ledger,
    pub accepted: Arc<Hardware>,
    pub earlier: Vec<Arc<Hardware>>,
}

/// Held for each plan, write and read-back. The kernel releases it if its holder dies.
pub struct Lock {
    _file: File,
}

impl Store {
    /// Root becomes the owner of the store here, and stays so.
    pub fn open(config: &Config) -> Result<Self> {
        account::assume(config, &config.state_dir)?;
        trust::make_private_dir(&config.state_dir)?;
        let db = database::open(&config.state_dir.join("inventory.db"), "WAL", MIGRATIONS)?;
        Ok(Self { db, dir: config.state_dir.clone() })
    }

    /// Waits for the one lock. It is on the folder, so no lock file can end up with the wrong owner.
    pub fn lock(&self) -> Result<Lock> {
        let lock = File::open(&self.dir).and_then(|file| file.lock().map(|()| Lock { _file: file }));
        lock.with_context(|| format!("cannot lock {}", self.dir.display()))
    }

    /// All of `work` is on disk when this returns `Ok`, and otherwise none of it.
    pub fn atomically<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let failed = || format!("cannot write to the store in {}", self.dir.display());
        let transaction = self.db.unchecked_transaction().with_context(failed)?;
        let result = work()?;
        transaction.commit().with_context(failed)?;
        Ok(result)
    }

    fn query<T>(&self, sql: &str, values: impl rusqlite::Params, read: fn(&Row) -> Result<T>) -> Result<Vec<T>> {
        let rows = || self.db.prepare_cached(sql)?.query_and_then(values, read)?.collect::<Result<_>>();
        rows().with_context(|| format!("cannot use the store in {}", self.dir.display()))
    }

    fn execute(&self, sql: &str, values: impl rusqlite::Params) -> Result<()> {
        self.query(sql, values, |_| Ok(())).map(drop)
    }

    /// The record that has the name's short form, whatever its domain.
    pub fn head(&self, name: &NodeName) -> Result<Option<Head>> {
        Ok(self.query("SELECT * FROM nodes WHERE key = ?", [name.key()], head)?.pop())
    }

    pub fn heads(&self) -> Result<Vec<Head>> {
        self.query("SELECT * FROM nodes ORDER BY key", [], head)
    }

    pub fn node(&self, name: &NodeName) -> Result<Node> {
        let read = |row: &Row| {
            let (watch, latest) = (column(row, "watch")?, column(row, "latest")?);
            Ok(Node { watch, latest, accepted: column(row, "accepted")?, earlier: column(row, "earlier")? })
        };
        let mut found =
            self.query("SELECT * FROM nodes JOIN hardware USING (key) WHERE key = ?", [name.key()], read)?;
        found.pop().with_context(|| format!("{name} has never reported"))
    }

    /// In order of names, with numbers in their natural order, which is the order that new ids are given in.
    pub fn members(&self) -> Result<Vec<Member>> {
        let sql = "SELECT watch, ledger, accepted, earlier FROM nodes JOIN hardware USING (key)";
        let mut members = self.query(sql, [], |row| {
            let (watch, ledger) = (column(row, "watch")?, column(row, "ledger")?);
            Ok(Member { watch, ledger, accepted: column(row, "accepted")?, earlier: column(row, "earlier")? })
        })?;
        members.sort_by_cached_key(|member| member.watch.name.natural_order());
        Ok(members)
    }

    /// Records that the node was heard from.
    pub fn save_report(&self, node: &Node, digest: &Text, now: Time) -> Result<()> {
        self.execute(
            "INSERT INTO nodes (key, digest, last_seen, stale, watch) VALUES (?1, ?2, ?3, 0, '')
             ON CONFLICT DO UPDATE SET digest = ?2, last_seen = ?3, stale = 0",
            (node.watch.name.key(), digest.as_str(), now.0),
        )?;
        self.save(node)
    }

    pub fn save(&self, node: &Node) -> Result<()> {
        let key = node.watch.name.key();
        self.execute("UPDATE nodes SET watch = ? WHERE key = ?", (json(&node.watch)?, &key))?;
        let values = (&key, json(&node.accepted)?, json(&node.earlier)?, json(&node.latest)?);
        self.execute("REPLACE INTO hardware (key, accepted, earlier, latest) VALUES (?, ?, ?, ?)", values)
    }

    pub fn touch(&self, name: &NodeName, now: Time) -> Result<()> {
        self.execute("UPDATE nodes SET last_seen = ?, stale = 0 WHERE key = ?", (now.0, name.key()))
    }

    pub fn save_ledger(&self, name: &NodeName, ledger: &Ledger) -> Result<()> {
        self.execute("UPDATE nodes SET ledger = ? WHERE key = ?", (json(ledger)?, name.key()))
    }

    /// Does nothing if a report has changed the node since `watch` was read.
    pub fn forget_earlier(&self, watch: &Watch) -> Result<()> {
        self.execute(
            "UPDATE hardware SET earlier = '[]'
             WHERE key = (SELECT key FROM nodes WHERE key = ? AND watch ->> 'revision' = ?)",
            (watch.name.key(), i64::try_from(watch.revision)?),
        )
    }

    /// Marks the nodes that were last heard from before `cutoff`, and gives those that were not marked yet.
    pub fn mark_stale(&self, cutoff: Time) -> Result<Vec<Head>> {
        self.query("UPDATE nodes SET stale = 1 WHERE NOT stale AND last_seen < ? RETURNING *", [cutoff.0], head)
    }

    /// `logged` is false for what a command did: the collector then copies it to its log.
    pub fn remember(&self, entries: &[Entry], logged: bool) -> Result<()> {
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
        self.query("SELECT * FROM history ORDER BY id", [], entry)
    }

    pub fn history_of(&self, name: &NodeName) -> Result<Vec<Entry>> {
        self.query("SELECT * FROM history WHERE key = ? ORDER BY id", [name.key()], entry)
    }

    pub fn copy_history(&self, from: &NodeName, to: &NodeName) -> Result<()> {
        let entries = self.history_of(from)?.into_iter().map(|entry| Entry {
            event: entry.event.kind.with(format!("as {from}: {}", entry.event.text)),
            node: Some(to.clone()),
            ..entry
        });
        self.remember(&entries.collect::<Vec<_>>(), true)
    }

    pub fn take_unlogged(&self) -> Result<Vec<Entry>> {
        const UNLOGGED: &str = "SELECT * FROM history WHERE NOT logged ORDER BY id";
        // Asked several times a second, so the usual answer takes no write lock.
        if self.query(UNLOGGED, [], |_| Ok(()))?.is_empty() {
            return Ok(Vec::new());
        }
        self.atomically(|| {
            let entries = self.query(UNLOGGED, [], entry)?;
            self.execute("UPDATE history SET logged = 1 WHERE NOT logged", [])?;
            Ok(entries)
        })
    }
}

fn column<T: DeserializeOwned>(row: &Row, name: &str) -> Result<T> {
    serde_json::from_str(row.get_ref(name)?.as_str()?).with_context(|| format!("a value of {name} is damaged"))
}

fn head(row: &Row) -> Result<Head> {
    Ok(Head {
        digest: row.get::<_, String>("digest")?.into(),
        last_seen: Time(row.get("last_seen")?),
        stale: row.get("stale")?,
        watch: column(row, "watch")?,
        ledger: column(row, "ledger")?,
    })
}

fn entry(row: &Row) -> Result<Entry> {
    let node = row.get::<_, Option<String>>("node")?.map(|name| name.parse()).transpose()?;
    Ok(Entry { time: Time(row.get("time")?), node, event: column(row, "event")? })
}
