//! The inventory, in SQLite: each node's latest report, accepted hardware, ledger and history.
//!
//! Reports and orders write a node's `watch` and hardware. Only the holder of the lock writes its `ledger`.

mod history;
mod machines;
#[cfg(test)]
mod tests;

use std::{cell::RefCell, collections::HashMap, fs::File, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use rusqlite::{Connection, Row};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::to_string as json;

use super::{account, config::Config, database, reconcile::Ledger, trust};
use crate::{
    drift::{Node, Time, Watch},
    hardware::{Finding, Machine, NodeName, Report, SCHEMA, Text},
};
use machines::{ACCEPTED, LATEST, Models};

const MIGRATIONS: &[&str] = &["
CREATE TABLE nodes (
    key TEXT PRIMARY KEY, digest TEXT NOT NULL, last_seen INTEGER NOT NULL, stale INTEGER NOT NULL,
    watch TEXT NOT NULL, reported TEXT NOT NULL, ledger TEXT NOT NULL DEFAULT '{}'
) STRICT;
CREATE TABLE makes (hash TEXT PRIMARY KEY, hardware TEXT NOT NULL) STRICT;
CREATE TABLE machines (
    key TEXT NOT NULL, place INTEGER NOT NULL, make TEXT NOT NULL, marks TEXT NOT NULL, PRIMARY KEY (key, place)
) STRICT;
CREATE INDEX machines_by_make ON machines (make);
CREATE TRIGGER make_replaced AFTER UPDATE ON machines BEGIN
    DELETE FROM makes WHERE hash = old.make AND NOT EXISTS (SELECT 1 FROM machines WHERE make = old.make);
END;
CREATE TRIGGER make_dropped AFTER DELETE ON machines BEGIN
    DELETE FROM makes WHERE hash = old.make AND NOT EXISTS (SELECT 1 FROM machines WHERE make = old.make);
END;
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
    models: RefCell<Models>,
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
    pub accepted: Machine,
    pub earlier: Vec<Machine>,
}

/// A node as a list of the fleet needs it.
pub struct Record {
    pub head: Head,
    pub accepted: Machine,
    pub latest: Machine,
    pub findings: Vec<Finding>,
}

/// The latest report without its hardware.
#[derive(Serialize, Deserialize)]
struct Reported {
    node: NodeName,
    findings: Vec<Finding>,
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
        Ok(Self { db, dir: config.state_dir.clone(), models: RefCell::default() })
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

    fn query<T>(
        &self,
        sql: &str,
        values: impl rusqlite::Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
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
        self.models.borrow_mut().trim();
        let key = name.key();
        let mut found = self.query("SELECT watch, reported FROM nodes WHERE key = ?", [&key], |row| {
            let Reported { node, findings } = column(row, "reported")?;
            let mut all = self.machines(&key, LATEST)?.into_iter().map(|machine| machine.hardware());
            let (hardware, accepted) = all.next().zip(all.next()).context("a node's hardware is missing")?;
            Ok(Node {
                watch: column(row, "watch")?,
                latest: Report { schema: SCHEMA, node, hardware, findings },
                accepted: Arc::new(accepted),
                earlier: all.map(Arc::new).collect(),
            })
        })?;
        found.pop().with_context(|| format!("{name} has never reported"))
    }

    /// In order of names, with numbers in their natural order, which is the order that new ids are given in.
    pub fn members(&self) -> Result<Vec<Member>> {
        let sql = "SELECT key, watch, ledger, make, marks,
                       EXISTS (SELECT 1 FROM machines WHERE key = nodes.key AND place > ?1) AS has_earlier
                   FROM nodes CROSS JOIN machines USING (key) WHERE place = ?1";
        let mut ledgers = Ledgers::default();
        let mut members = self.query(sql, [ACCEPTED], |row| {
            let key = row.get_ref("key")?.as_str()?;
            let earlier = if row.get("has_earlier")? { self.machines(key, ACCEPTED + 1)? } else { Vec::new() };
            let (watch, ledger) = (column(row, "watch")?, ledgers.read(row)?);
            Ok(Member { watch, ledger, accepted: self.machine(row, "")?, earlier })
        })?;
        self.models.borrow_mut().trim();
        members.sort_by_cached_key(|member| member.watch.name.natural_order());
        Ok(members)
    }

    /// In the order of [`Self::members`].
    pub fn records(&self) -> Result<Vec<Record>> {
        let sql = "SELECT nodes.*, a.make, a.marks, l.make AS latest_make, l.marks AS latest_marks
                   FROM nodes CROSS JOIN machines a USING (key) CROSS JOIN machines l USING (key)
                   WHERE a.place = ? AND l.place = ?";
        let mut ledgers = Ledgers::default();
        let mut records = self.query(sql, [ACCEPTED, LATEST], |row| {
            let Reported { findings, .. } = column(row, "reported")?;
            let (accepted, latest) = (self.machine(row, "")?, self.machine(row, "latest_")?);
            Ok(Record { head: head_with(row, ledgers.read(row)?)?, accepted, latest, findings })
        })?;
        self.models.borrow_mut().trim();
        records.sort_by_cached_key(|record| record.head.watch.name.natural_order());
        Ok(records)
    }

    /// Records that the node was heard from.
    pub fn save_report(&self, node: &Node, digest: &Text, now: Time) -> Result<()> {
        self.execute(
            "INSERT INTO nodes (key, digest, last_seen, stale, watch, reported) VALUES (?1, ?2, ?3, 0, '', '')
             ON CONFLICT DO UPDATE SET digest = ?2, last_seen = ?3, stale = 0",
            (node.watch.name.key(), digest.as_str(), now.0),
        )?;
        self.save(node)
    }

    pub fn save(&self, Node { watch, latest, accepted, earlier }: &Node) -> Result<()> {
        let key = watch.name.key();
        let reported = Reported { node: latest.node.clone(), findings: latest.findings.clone() };
        self.execute("UPDATE nodes SET watch = ?, reported = ? WHERE key = ?", (json(watch)?, json(&reported)?, &key))?;
        self.save_machines(&key, [&latest.hardware, accepted].into_iter().chain(earlier.iter().map(Arc::as_ref)))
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
            "DELETE FROM machines
             WHERE place > ? AND key = (SELECT key FROM nodes WHERE key = ? AND watch ->> 'revision' = ?)",
            (ACCEPTED, watch.name.key(), i64::try_from(watch.revision)?),
        )
    }

    /// Marks the nodes that were last heard from before `cutoff`, and gives those that were not marked yet.
    pub fn mark_stale(&self, cutoff: Time) -> Result<Vec<Head>> {
        self.query("UPDATE nodes SET stale = 1 WHERE NOT stale AND last_seen < ? RETURNING *", [cutoff.0], head)
    }
}

fn column<T: DeserializeOwned>(row: &Row, name: &str) -> Result<T> {
    serde_json::from_str(row.get_ref(name)?.as_str()?).with_context(|| format!("a value of {name} is damaged"))
}

/// Parses each distinct ledger once, so that nodes share their lists of changes.
#[derive(Default)]
struct Ledgers(HashMap<String, Ledger>);

impl Ledgers {
    fn read(&mut self, row: &Row) -> Result<Ledger> {
        let text = row.get_ref("ledger")?.as_str()?;
        if let Some(known) = self.0.get(text) {
            return Ok(known.clone());
        }
        Ok(self.0.entry(text.to_owned()).or_insert(column(row, "ledger")?).clone())
    }
}

fn head(row: &Row) -> Result<Head> {
    head_with(row, column(row, "ledger")?)
}

fn head_with(row: &Row, ledger: Ledger) -> Result<Head> {
    Ok(Head {
        digest: row.get::<_, String>("digest")?.into(),
        last_seen: Time(row.get("last_seen")?),
        stale: row.get("stale")?,
        watch: column(row, "watch")?,
        ledger,
    })
}
