//! Opens a SQLite file and brings its schema up to date.

use std::{fs, os::unix::fs::OpenOptionsExt, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, TransactionBehavior};

/// `migrations[n]` takes the schema from version `n` to `n + 1`. A released entry is never edited.
pub fn open(path: &Path, journal_mode: &str, migrations: &[&str]) -> Result<Connection> {
    let open = || {
        // SQLite would let everybody read the file. An existing one is not opened here: closing any descriptor of
        // a file drops this process's locks on it.
        if !path.try_exists()? {
            fs::File::options().append(true).create(true).mode(0o600).open(path)?;
        }
        let mut db = Connection::open(path)?;
        db.busy_timeout(Duration::from_secs(30))?;
        db.set_transaction_behavior(TransactionBehavior::Immediate);
        db.pragma_update(None, "synchronous", "FULL")?;
        let version = |db: &Connection| db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0));
        let known = migrations.len() as u32;
        let found = version(&db)?;
        ensure!(found <= known, "a newer hwmuster wrote it (format {found}; this one reads up to {known}). Upgrade");
        if found < known {
            db.pragma_update(None, "journal_mode", journal_mode)?;
            let transaction = db.transaction()?;
            for migration in migrations.iter().skip(version(&transaction)? as usize) {
                transaction.execute_batch(migration)?;
            }
            transaction.pragma_update(None, "user_version", known)?;
            transaction.commit()?;
        }
        Ok(db)
    };
    open().with_context(|| format!("cannot open {}", path.display()))
}
