//! Opens a SQLite file and brings its schema up to date.

use std::{
    fs,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, TransactionBehavior};

/// `migrations[n]` takes the schema from version `n` to `n + 1`. A released entry is never edited.
pub fn open(
    path: &Path,
    journal_mode: &str,
    migrations: &[&str],
    may_convert: impl Fn() -> Result<()>,
) -> Result<Connection> {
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
            let found = version(&transaction)?;
            if (1..known).contains(&found) {
                may_convert()?;
                keep_copy(path, found)?;
            }
            for migration in migrations.iter().skip(found as usize) {
                transaction.execute_batch(migration)?;
            }
            transaction.pragma_update(None, "user_version", known)?;
            transaction.commit()?;
        }
        Ok(db)
    };
    open().with_context(|| format!("cannot open {}", path.display()))
}

/// Saves the file as it is before a migration, as `NAME.formatN`, so that a site can go back to the older release.
fn keep_copy(path: &Path, format: u32) -> Result<()> {
    let copy = PathBuf::from(format!("{}.format{format}", path.display()));
    let save = || {
        let draft = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        // A connection of its own, since the migration's is in the transaction that keeps other writers out.
        Connection::open(path)?.execute("VACUUM INTO ?", [draft.path().to_string_lossy()])?;
        draft.as_file().sync_all()?;
        anyhow::Ok(draft.persist(&copy)?)
    };
    save().map(drop).with_context(|| format!("cannot save a copy as {} before converting it", copy.display()))
}
