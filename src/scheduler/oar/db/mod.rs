//! OAR's database. One connection serves one reading or one write, and every call has a deadline.

mod mysql;
mod postgres;
mod read;

use std::{collections::BTreeSet, fmt, time::Duration};

use anyhow::{Result, bail};
use itertools::Itertools;

use super::{
    conf::OarConf,
    edit::{Edits, Update, Values},
    settings::Names,
    state::{ColumnType, State, TEXT_LENGTH},
};
use crate::{
    scheduler::{Mode, Scope},
    service::Unsuspended,
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(120);

/// What a reading or a write is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// These do without `resource_logs`, which a site's pruning may keep locked while OAR goes on placing jobs.
    Fences,
    Definitions,
}

#[derive(Debug)]
pub struct Locked;

impl fmt::Display for Locked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("another transaction holds a lock in OAR's database. Commit or end it")
    }
}

/// What differs between PostgreSQL and MySQL.
pub trait Database {
    /// Runs SQL that holds no value from outside. Names are in double quotes.
    fn query(&mut self, sql: &str) -> Result<Vec<Record>>;

    /// The columns of `resources`.
    fn columns(&mut self) -> Result<Vec<(String, ColumnType)>>;

    /// Words that are no column's name without quotes.
    fn keywords(&mut self) -> Result<BTreeSet<String>>;

    /// Begins a transaction that keeps other writers out, as OAR's own tools do. Dropping the connection undoes it.
    /// It soon fails with [`Locked`], since everybody else waits behind a request for these locks.
    fn lock(&mut self) -> Result<()>;

    /// Begins a transaction that waits only for those of [`Self::lock`] and of OAR's tools, and keeps only those out.
    fn share(&mut self) -> Result<()>;

    /// On MySQL this commits what went before, and keeps the lock.
    fn add_column(&mut self, name: &str, integer: bool) -> Result<()> {
        let kind = if integer { "integer".into() } else { format!("varchar({TEXT_LENGTH})") };
        self.query(&format!("ALTER TABLE resources ADD COLUMN {} {kind}", quoted(name))).map(drop)
    }

    /// Adds a rule that runs after all the others.
    fn add_rule(&mut self, text: &str) -> Result<()>;

    /// The highest number that the column holds.
    fn highest_id(&mut self, column: &str) -> Result<i64>;

    /// The highest number that the column ever held, by `resource_logs`.
    fn highest_logged_id(&mut self, column: &str) -> Result<i64>;

    /// Adds rows that have the same columns, with log rows for all but the `unlogged` ones.
    fn insert(&mut self, rows: &[&Values], unlogged: &[&str]) -> Result<()>;

    fn update(&mut self, rows: &[Update]) -> Result<()>;

    /// Writes the log rows of these updates. The server logs a state when it applies it.
    fn log(&mut self, rows: &[Update]) -> Result<()>;

    /// With `COMMIT` or `ROLLBACK`.
    fn end(&mut self, how: &str) -> Result<()>;

    /// How long to leave the tables to others between two transactions. Those that wait for the lock are queued anyway.
    fn pause(&self) -> Duration {
        Duration::ZERO
    }
}

/// One row of an answer, as text.
pub struct Record(Vec<Option<Box<str>>>);

impl Record {
    /// Empty for NULL.
    pub fn text(&self, index: usize) -> &str {
        self.0[index].as_deref().unwrap_or_default()
    }

    pub fn number(&self, index: usize) -> i64 {
        self.text(index).parse().unwrap_or(0)
    }
}

pub struct Connection<'a> {
    pub database: Box<dyn Database>,
    conf: &'a OarConf,
}

impl Connection<'_> {
    pub fn read(&mut self, scope: Scope, names: &Names, detail: Detail) -> Result<State> {
        // On MySQL, an answer that is only half received keeps writers out.
        let _unsuspended = Unsuspended::begin();
        read::state(&mut *self.database, self.conf, scope, names, detail)
    }

    /// Makes all of one host's edits, or none of them. Its new ids have been numbered. For fences, the log is left to
    /// the caller.
    pub fn edit(&mut self, edits: &Edits, unlogged: &[&str], detail: Detail) -> Result<()> {
        let db = &mut *self.database;
        db.query("SAVEPOINT one_host")?;
        let inserts = edits.inserts.iter().chunk_by(|values| columns(values));
        let done = (inserts.into_iter().try_for_each(|(_, rows)| db.insert(&rows.collect_vec(), unlogged)))
            .and_then(|()| db.update(&edits.updates))
            .and_then(|()| if detail == Detail::Fences { Ok(()) } else { db.log(&edits.updates) });
        db.query(if done.is_ok() { "RELEASE SAVEPOINT one_host" } else { "ROLLBACK TO one_host" })?;
        done
    }

    pub fn drop_column(&mut self, name: &str) -> Result<()> {
        self.database.query(&format!("ALTER TABLE resources DROP COLUMN {}", quoted(name))).map(drop)
    }
}

pub fn connect(conf: &OarConf, mode: Mode) -> Result<Connection<'_>> {
    let login = conf.login(mode)?;
    let database: Box<dyn Database> = match conf.get("DB_TYPE").unwrap_or("Pg") {
        kind if kind.eq_ignore_ascii_case("pg") => Box::new(postgres::Postgres::connect(&login)?),
        kind if kind.eq_ignore_ascii_case("mysql") => Box::new(mysql::Mysql::connect(&login)?),
        kind => bail!("oar.conf has DB_TYPE={kind:?}; only \"Pg\" and \"mysql\" are supported"),
    };
    Ok(Connection { database, conf })
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn columns(values: &Values) -> Vec<&str> {
    values.iter().map(|(column, _)| column.as_str()).collect()
}
