//! OAR on MariaDB and MySQL. Values are bound, and names are quoted.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use mysql::{Conn, Error, OptsBuilder, Value as Bound, prelude::Queryable};

use super::{CONNECT_DEADLINE, DEADLINE, Database, Locked, Record, columns, quoted, read};
use crate::{
    hardware::Text,
    scheduler::oar::{
        conf::Login,
        edit::{Update, Values},
        state::{ColumnType, ResourceId, TEXT_LENGTH, unix_now},
    },
};

/// OAR needs a lax `sql_mode`, in which a value that does not fit is silently cut, so we set our own. The server gives
/// up on a lock before we do.
const SESSION: &str = "SET sql_mode = 'STRICT_ALL_TABLES,ANSI_QUOTES', autocommit = 1, lock_wait_timeout = 15,
    innodb_lock_wait_timeout = 1, wait_timeout = 60, net_write_timeout = 5";

/// MySQL has no shorter wait.
const IMPATIENT: &str = "SET lock_wait_timeout = 1";
const LOCK_WAIT_TIMEOUT: u16 = 1205;
/// OAR takes its tables in any order, and the server then ends either its wait or ours.
const DEADLOCK: u16 = 1213;

/// To OAR's own client, `localhost` means the socket, whatever `DB_PORT` says.
const SOCKETS: [&str; 2] = ["/run/mysqld/mysqld.sock", "/var/lib/mysql/mysql.sock"];

const COLUMNS: &str = "
    SELECT lower(column_name), data_type, character_maximum_length FROM information_schema.columns
    WHERE table_schema = database() AND table_name = 'resources' ORDER BY ordinal_position";

const WITHOUT_TRANSACTIONS: &str = "
    SELECT table_name, engine FROM information_schema.tables JOIN information_schema.engines USING (engine)
    WHERE table_schema = database() AND table_name IN ('resources', 'resource_logs') AND transactions <> 'YES'";

/// What MariaDB 10.11 refuses as a column's name. It has no table that tells.
const KEYWORDS: &str = include_str!("mysql_keywords.txt");

/// A statement takes 65,535 values at most.
const VALUES_AT_ONCE: usize = 10_000;

pub struct Mysql(Conn);

/// A row of `resource_logs`: the resource, the attribute and its value.
type Log<'a> = (ResourceId, &'a str, &'a str);

fn explained(error: Error) -> anyhow::Error {
    let deadline = humantime::format_duration(DEADLINE);
    match error {
        Error::MySqlError(error) if [LOCK_WAIT_TIMEOUT, DEADLOCK].contains(&error.code) => anyhow!(Locked),
        Error::MySqlError(error) => anyhow!("MySQL says: {}", Text::from(error.message)),
        // The client keeps the type of this error to itself.
        Error::CodecError(error) => anyhow!("MySQL has hung up, or gave no answer within {deadline}: {error}"),
        Error::IoError(error) => error.into(),
        Error::DriverError(error) => error.into(),
        error => error.into(),
    }
}

fn placeholders(count: usize) -> String {
    vec!["?"; count].join(", ")
}

/// Each column and value, with its row.
fn changes(rows: &[Update]) -> impl Iterator<Item = ((&str, Option<&str>), ResourceId)> {
    rows.iter()
        .flat_map(|(id, values)| values.iter().map(move |(column, value)| ((column.as_str(), value.text()), *id)))
}

fn among(ids: &[ResourceId]) -> String {
    format!("resource_id IN ({})", ids.iter().format(", "))
}

/// The server sorts on `state_num`.
fn state_number(row: &Values) -> usize {
    let state = row.iter().find(|(column, _)| column == "state").and_then(|(_, state)| state.text());
    ["Alive", "Absent", "Suspected", "Dead"].iter().position(|name| Some(*name) == state).map_or(0, |index| index + 1)
}

impl Mysql {
    pub fn connect(login: &Login) -> Result<Self> {
        let (host, port, user) = (login.host, login.port.unwrap_or(3306), login.user);
        let socket = SOCKETS.into_iter().find(|path| host == "localhost" && Path::new(path).exists());
        let options = OptsBuilder::new()
            .ip_or_hostname(Some(host))
            .tcp_port(port)
            .socket(socket)
            .prefer_socket(false)
            .db_name(Some(login.database))
            .user(Some(user))
            .pass(Some(login.password))
            .tcp_connect_timeout(Some(CONNECT_DEADLINE))
            .read_timeout(Some(DEADLINE))
            .write_timeout(Some(DEADLINE))
            .init(vec![SESSION]);
        let server = socket.map_or_else(|| format!("{host}:{port}"), String::from);
        let connection = Conn::new(options).map_err(explained);
        connection.map(Self).with_context(|| format!("cannot log in to its database at {server} as {user}"))
    }

    fn begin(&mut self) -> Result<()> {
        if let Some(row) = self.query(WITHOUT_TRANSACTIONS)?.first() {
            let (table, engine) = (row.text(0), row.text(1));
            bail!(
                "its table {table} is {engine}, which cannot undo a write that fails halfway, so nothing is written. \
                 Convert it: ALTER TABLE {table} ENGINE=InnoDB"
            );
        }
        // BEGIN would release the table locks, and LOCK TABLES would commit after it. This is the way to have both.
        // The short timeout frees them if we freeze.
        self.query("SET autocommit = 0, wait_timeout = 5").map(drop)
    }

    fn with(&mut self, sql: &str, values: Vec<Bound>) -> Result<()> {
        self.0.exec_drop(sql, values).map_err(explained)
    }

    fn highest(&mut self, id: &str, source: &str, values: Vec<Bound>) -> Result<i64> {
        let sql = format!("SELECT coalesce(max(CAST({id} AS SIGNED)), 0) FROM {source} {id} REGEXP '^[0-9]{{1,10}}$'");
        self.0.exec_first(sql, values).map_err(explained)?.context("no answer")
    }

    fn insert_into(&mut self, table: &str, columns: &[&str], rows: impl Iterator<Item = Vec<Bound>>) -> Result<()> {
        let (list, tuple) =
            (columns.iter().map(|name| quoted(name)).join(", "), format!("({})", placeholders(columns.len())));
        for rows in &rows.chunks(VALUES_AT_ONCE / columns.len()) {
            let rows = rows.collect_vec();
            let tuples = vec![tuple.as_str(); rows.len()].join(", ");
            self.with(&format!("INSERT INTO {table} ({list}) VALUES {tuples}"), rows.concat())?;
        }
        Ok(())
    }

    fn add_logs<'a>(&mut self, logs: impl Iterator<Item = Log<'a>>) -> Result<()> {
        let now = unix_now();
        let row = |(id, attribute, value): Log| {
            let value: String = value.chars().take(TEXT_LENGTH).collect();
            vec![id.into(), attribute.into(), value.into(), now.into()]
        };
        self.insert_into("resource_logs", &["resource_id", "attribute", "value", "date_start"], logs.map(row))
    }
}

impl Database for Mysql {
    fn query(&mut self, sql: &str) -> Result<Vec<Record>> {
        let text = |value| match value {
            Bound::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into()),
            _ => None,
        };
        self.0.query_map(sql, |row: mysql::Row| Record(row.unwrap().into_iter().map(text).collect())).map_err(explained)
    }

    fn columns(&mut self) -> Result<Vec<(String, ColumnType)>> {
        let kind = |row: &Record| match row.text(1) {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => ColumnType::Integer,
            "char" | "varchar" | "text" => ColumnType::Text(usize::try_from(row.number(2)).unwrap_or(usize::MAX)),
            _ => ColumnType::Other,
        };
        Ok(self.query(COLUMNS)?.iter().map(|row| (row.text(0).into(), kind(row))).collect())
    }

    fn keywords(&mut self) -> Result<BTreeSet<String>> {
        Ok(KEYWORDS.split_whitespace().map(String::from).collect())
    }

    fn lock(&mut self) -> Result<()> {
        self.begin()?;
        self.query(IMPATIENT)?;
        let read_only = read::TABLES.iter().map(|table| format!("{} READ", quoted(table))).join(", ");
        self.query(&format!("LOCK TABLES resources WRITE, resource_logs WRITE, admission_rules WRITE, {read_only}"))
            .map(drop)
    }

    fn share(&mut self) -> Result<()> {
        self.begin()?;
        // A table that a transaction has opened for writing cannot be locked until that ends.
        self.query("SELECT 1 FROM resources WHERE 1 = 0 FOR UPDATE")?;
        self.query(IMPATIENT).map(drop)
    }

    fn add_rule(&mut self, text: &str) -> Result<()> {
        let last = self.query("SELECT max(priority) FROM admission_rules")?.first().map_or(0, |row| row.number(0));
        self.with("INSERT INTO admission_rules (priority, rule) VALUES (?, ?)", vec![(last + 1).into(), text.into()])
    }

    fn highest_id(&mut self, column: &str) -> Result<i64> {
        self.highest(&quoted(column), "resources WHERE", Vec::new())
    }

    fn highest_logged_id(&mut self, column: &str) -> Result<i64> {
        self.highest("value", "resource_logs WHERE attribute = ? AND", vec![column.into()])
    }

    fn insert(&mut self, rows: &[&Values], unlogged: &[&str]) -> Result<()> {
        let last = self.query("SELECT max(resource_id) FROM resources")?.first().map_or(0, |row| row.number(0));
        // `expiry_date` has no default.
        let names = [columns(rows[0]), vec!["state_num", "expiry_date"]].concat();
        let bound = |row: &&Values| {
            row.iter().map(|(_, value)| value.text().into()).chain([state_number(row).into(), 0.into()]).collect()
        };
        self.insert_into("resources", &names, rows.iter().map(bound))?;

        // The new ids need not be consecutive.
        let ids = self.query(&format!("SELECT resource_id FROM resources WHERE resource_id > {last} ORDER BY 1"))?;
        ensure!(ids.len() == rows.len(), "somebody else is adding resources too");
        self.add_logs(ids.iter().zip(rows).flat_map(|(id, row)| {
            let properties = row.iter().filter(|(column, _)| !unlogged.contains(&column.as_str()));
            properties.filter_map(|(column, value)| Some((id.number(0), column.as_str(), value.text()?)))
        }))
    }

    fn update(&mut self, rows: &[Update]) -> Result<()> {
        changes(rows).into_group_map().into_iter().try_for_each(|((column, value), ids)| {
            let sql = format!("UPDATE resources SET {} = ? WHERE {}", quoted(column), among(&ids));
            self.with(&sql, vec![value.into()])
        })
    }

    fn log(&mut self, rows: &[Update]) -> Result<()> {
        for (column, ids) in changes(rows).map(|((column, _), id)| (column, id)).into_group_map() {
            let open = format!("attribute = ? AND date_stop = 0 AND {}", among(&ids));
            self.with(
                &format!("UPDATE resource_logs SET date_stop = ? WHERE {open}"),
                vec![unix_now().into(), column.into()],
            )?;
        }
        let properties = changes(rows).filter(|((column, _), _)| *column != "next_state");
        self.add_logs(properties.map(|((column, value), id)| (id, column, value.unwrap_or_default())))
    }

    fn end(&mut self, how: &str) -> Result<()> {
        let steps = [how, "UNLOCK TABLES", "SET autocommit = 1, wait_timeout = 60, lock_wait_timeout = 15"];
        steps.into_iter().try_for_each(|sql| self.query(sql).map(drop))
    }

    /// Our lock keeps readers out too, and without this each query of a reading would wait for another transaction.
    fn pause(&self) -> Duration {
        Duration::from_millis(100)
    }
}
