//! The inventory, in SQLite: each node's latest report, accepted hardware, records, history and outages.
//!
//! Reports and orders write a node's `watch` and hardware, the definition lane its `ledger`, and the fence lane its
//! `fencing`. A damaged value costs its own node's record, and nothing else.

mod cluster_write;
mod fabric;
mod history;
mod machines;
mod nodes;
mod orders;
mod outages;
mod outbox;
mod schema;
mod silences;
#[cfg(test)]
mod tests;

use std::{
    cell::RefCell,
    collections::HashMap,
    fs::{File, TryLockError},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rusqlite::{Connection, Params, Row};
use serde::de::DeserializeOwned;

use super::{account, config::Config, database, trust};
use crate::{hardware::Hardware, service::Unsuspended};
pub use fabric::{Depth, Fabric};
pub use nodes::{Head, Record};
pub use orders::Departure;
pub use outbox::MESSAGES_KEPT;
pub use schema::MIGRATIONS;

/// Models that a connection keeps between calls.
const CACHED: usize = 64;

/// By hash, so an entry is never out of date.
#[derive(Default)]
struct Models(HashMap<String, Arc<Hardware>>);

impl Models {
    fn trim(&mut self) {
        if self.0.len() > CACHED {
            self.0.clear();
        }
    }
}

pub struct Store {
    pub(super) db: Connection,
    dir: PathBuf,
    models: RefCell<Models>,
}

impl Store {
    /// Root becomes the owner of the store here, and stays so.
    pub fn open(config: &Config) -> Result<Self> {
        account::assume(config, &config.state_dir)?;
        trust::make_private_dir(&config.state_dir)?;
        let dir = &config.state_dir;
        // It would go on writing the old format into the new one.
        let may_convert =
            || Self::claim(dir).map(drop).context("its collector is of an older release; restart that first");
        Ok(Self::new(database::open(&dir.join("inventory.db"), "WAL", MIGRATIONS, may_convert)?, dir))
    }

    /// The lock that a collector holds for as long as it runs.
    pub fn claim(dir: &Path) -> Result<File> {
        let path = dir.join("collector.lock");
        let file = lock_file(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => bail!("another collector is running on the store in {}", dir.display()),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
        }
    }

    pub(super) fn new(db: Connection, dir: &Path) -> Self {
        db.set_prepared_statement_cache_capacity(64);
        Self { db, dir: dir.to_owned(), models: RefCell::default() }
    }

    /// Gives up on a write if another's lasts longer than this.
    pub fn impatient(self, patience: Duration) -> Result<Self> {
        self.db.busy_timeout(patience)?;
        Ok(self)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// All of `work` is on disk when this returns `Ok`, and otherwise none of it.
    pub fn atomically<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _unsuspended = Unsuspended::begin();
        let failed = || format!("cannot write to the store in {}", self.dir.display());
        let transaction = self.db.unchecked_transaction().with_context(failed)?;
        let result = work()?;
        transaction.commit().with_context(failed)?;
        Ok(result)
    }

    fn query<T>(&self, sql: &str, values: impl Params, read: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
        let rows = || self.db.prepare_cached(sql)?.query_and_then(values, read)?.collect::<Result<_>>();
        rows().with_context(|| format!("cannot use the store in {}", self.dir.display()))
    }

    /// Passes over the rows that are damaged, and gives the `key` and the damage of each.
    fn salvage<T>(
        &self,
        sql: &str,
        values: impl Params,
        mut read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Salvage<T>> {
        let (mut sound, mut damaged) = (Vec::new(), Vec::new());
        self.query(sql, values, |row| {
            match read(row) {
                Ok(value) => sound.push(value),
                Err(error) if matches!(error.downcast_ref(), Some(rusqlite::Error::SqliteFailure(..))) => {
                    return Err(error);
                }
                Err(damage) => damaged.push((row.get("key")?, damage)),
            }
            Ok(())
        })?;
        Ok((sound, damaged))
    }

    fn execute(&self, sql: &str, values: impl Params) -> Result<()> {
        self.query(sql, values, |_| Ok(())).map(drop)
    }
}

/// Opened for reading where it exists, so that a disk that is full or read-only does not matter.
pub fn lock_file(path: &Path) -> Result<File> {
    File::open(path).or_else(|_| File::create(path)).with_context(|| format!("cannot open {}", path.display()))
}

type Salvage<T> = (Vec<T>, Vec<(String, anyhow::Error)>);

fn column<T: DeserializeOwned>(row: &Row, name: &str) -> Result<T> {
    serde_json::from_str(row.get_ref(name)?.as_str()?).with_context(|| format!("a value of {name} is damaged"))
}
