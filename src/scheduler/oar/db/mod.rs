//! OAR's database. One connection serves one reading or one transaction, and every call has a deadline.

mod postgres;

use anyhow::{Result, bail};

use super::{conf::OarConf, edit::Edits, state::State};
use crate::scheduler::Mode;

pub trait Database {
    fn read(&mut self) -> Result<State>;

    /// Begins a transaction that keeps other writers out, as OAR's own tools do. Dropping the connection undoes it.
    fn lock(&mut self) -> Result<()>;

    fn add_column(&mut self, name: &str, integer: bool) -> Result<()>;

    /// Adds a rule that runs after all the others.
    fn add_rule(&mut self, text: &str) -> Result<()>;

    /// The highest number that the column holds or, by `resource_logs`, ever held.
    fn highest_id(&mut self, column: &str) -> Result<i64>;

    /// Makes all of one host's edits with their log rows, or none of them. Its new ids have been numbered.
    fn edit(&mut self, edits: &Edits) -> Result<()>;

    fn commit(&mut self) -> Result<()>;
}

pub fn connect(conf: &OarConf, mode: Mode) -> Result<Box<dyn Database>> {
    let login = conf.login(mode)?;
    match conf.get("DB_TYPE").unwrap_or("Pg") {
        kind if kind.eq_ignore_ascii_case("pg") => Ok(Box::new(postgres::Postgres::connect(&login)?)),
        kind => bail!("oar.conf has DB_TYPE={kind:?}; only PostgreSQL (\"Pg\") is supported"),
    }
}
