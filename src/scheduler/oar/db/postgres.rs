//! OAR on PostgreSQL. Values travel as bound JSON, and names are quoted.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use serde_json::{Map, Value as Json, json};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage, error::SqlState, types::Type};

use super::{CONNECT_DEADLINE, DEADLINE, Database, Locked, Record, columns, quoted};
use crate::{
    hardware::Text,
    scheduler::oar::{
        conf::Login,
        edit::{Update, Values},
        state::{ColumnType, unix_now},
    },
};

/// The server gives up before we do, and frees our locks if we freeze while we hold them.
const SESSION: &str =
    "SET lock_timeout = '15s'; SET statement_timeout = '110s'; SET idle_in_transaction_session_timeout = '5s'";

const IMPATIENT: &str = "SET LOCAL lock_timeout = '400ms'";

const COLUMNS: &str = "
    SELECT attname, format_type(atttypid, NULL), atttypmod - 4 FROM pg_attribute
    WHERE attrelid = 'resources'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// OAR's REST API inserts rows without advancing the sequence.
const MEND_SEQUENCE: &str = "
    SELECT setval('resources_resource_id_seq', max(resource_id)) FROM resources
    HAVING max(resource_id) >= (SELECT last_value + is_called::int FROM resources_resource_id_seq)";

pub struct Postgres {
    client: Client,
    runtime: Runtime,
}

fn within<T>(
    runtime: &Runtime,
    deadline: Duration,
    call: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    let answer = runtime.block_on(async { tokio::time::timeout(deadline, call).await });
    let answer =
        answer.map_err(|_| anyhow!("PostgreSQL gave no answer within {}", humantime::format_duration(deadline)))?;
    answer.map_err(|error| match error.as_db_error() {
        Some(error) if [SqlState::LOCK_NOT_AVAILABLE, SqlState::T_R_DEADLOCK_DETECTED].contains(error.code()) => {
            anyhow!(Locked)
        }
        Some(error) => anyhow!("PostgreSQL says: {}", Text::from(error.message())),
        None => error.into(),
    })
}

fn object(values: &Values) -> Map<String, Json> {
    values.iter().map(|(column, value)| (column.clone(), json!(value.text()))).collect()
}

impl Postgres {
    pub fn connect(login: &Login) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (host, port, user) = (login.host, login.port.unwrap_or(5432), login.user);
        let mut config = Config::new();
        config
            .host(host)
            .port(port)
            .dbname(login.database)
            .user(user)
            .password(login.password)
            .application_name("hwmuster");
        let (client, connection) = within(&runtime, CONNECT_DEADLINE, config.connect(NoTls))
            .with_context(|| format!("cannot log in to its database at {host}:{port} as {user}"))?;
        runtime.spawn(connection);
        let mut postgres = Self { client, runtime };
        postgres.query(SESSION)?;
        Ok(postgres)
    }

    /// Runs a statement whose `$1` is this text.
    fn with(&self, sql: &str, text: &str) -> Result<Vec<tokio_postgres::Row>> {
        within(&self.runtime, DEADLINE, self.client.query_typed(sql, &[(&text, Type::TEXT)]))
    }

    fn highest(&self, ids: &str, column: &str) -> Result<i64> {
        let sql = format!("SELECT coalesce(max(id::bigint), 0) FROM ({ids}) ids (id) WHERE id ~ '^[0-9]{{1,10}}$'");
        Ok(self.with(&sql, column)?.first().context("no answer")?.try_get(0)?)
    }

    /// The rows have the same columns.
    fn update_alike(&self, rows: &[&Update]) -> Result<()> {
        let assignments = columns(&rows[0].1).into_iter().map(|name| format!("{0} = new.{0}", quoted(name))).join(", ");
        let json = rows.iter().map(|(id, values)| {
            object(values).into_iter().chain([("resource_id".into(), json!(id))]).collect::<Json>()
        });
        let sql = format!(
            "UPDATE resources SET {assignments} FROM json_populate_recordset(NULL::resources, $1::json) new
             WHERE resources.resource_id = new.resource_id RETURNING 1"
        );
        ensure!(
            self.with(&sql, &Json::from_iter(json).to_string())?.len() == rows.len(),
            "a resource has been deleted"
        );
        Ok(())
    }
}

impl Database for Postgres {
    fn query(&mut self, sql: &str) -> Result<Vec<Record>> {
        let messages = within(&self.runtime, DEADLINE, self.client.simple_query(sql))?;
        let record = |message| match message {
            SimpleQueryMessage::Row(row) => Some(Record((0..row.len()).map(|at| row.get(at).map(Box::from)).collect())),
            _ => None,
        };
        Ok(messages.into_iter().filter_map(record).collect())
    }

    fn columns(&mut self) -> Result<Vec<(String, ColumnType)>> {
        let kind = |row: &Record| match row.text(1) {
            "smallint" | "integer" | "bigint" => ColumnType::Integer,
            "character varying" | "text" => ColumnType::Text(usize::try_from(row.number(2)).unwrap_or(usize::MAX)),
            _ => ColumnType::Other,
        };
        Ok(self.query(COLUMNS)?.iter().map(|row| (row.text(0).into(), kind(row))).collect())
    }

    fn keywords(&mut self) -> Result<BTreeSet<String>> {
        let keywords = self.query("SELECT word FROM pg_get_keywords() WHERE catcode IN ('R', 'T')")?;
        Ok(keywords.iter().map(|row| row.text(0).into()).collect())
    }

    fn lock(&mut self) -> Result<()> {
        self.query(&format!("BEGIN; {IMPATIENT}; LOCK TABLE resources, resource_logs IN EXCLUSIVE MODE"))?;
        self.query(MEND_SEQUENCE).map(drop)
    }

    fn share(&mut self) -> Result<()> {
        self.query(&format!("BEGIN; LOCK TABLE resources IN ROW EXCLUSIVE MODE; {IMPATIENT}")).map(drop)
    }

    fn add_rule(&mut self, text: &str) -> Result<()> {
        self.with("INSERT INTO admission_rules (priority, rule) SELECT coalesce(max(priority), 0) + 1, $1 FROM admission_rules", text).map(drop)
    }

    fn highest_id(&mut self, column: &str) -> Result<i64> {
        self.highest(&format!("SELECT {}::text FROM resources", quoted(column)), column)
    }

    fn highest_logged_id(&mut self, column: &str) -> Result<i64> {
        self.highest("SELECT value FROM resource_logs WHERE attribute = $1", column)
    }

    fn insert(&mut self, rows: &[&Values], unlogged: &[&str]) -> Result<()> {
        let names = columns(rows[0]);
        let list = names.iter().map(|name| quoted(name)).join(", ");
        let logged = names.iter().filter(|name| !unlogged.contains(name));
        let logged =
            logged.map(|name| format!("('{}', added.{}::text)", name.replace('\'', "''"), quoted(name))).join(", ");
        let sql = format!(
            "WITH added AS (
                 INSERT INTO resources ({list}, state_num)
                 SELECT {list}, array_position(ARRAY['Alive', 'Absent', 'Suspected', 'Dead'], state::text)
                 FROM json_populate_recordset(NULL::resources, $1::json) RETURNING *
             )
             INSERT INTO resource_logs (resource_id, attribute, value, date_start)
             SELECT added.resource_id, log.attribute, left(log.value, 255), {now}
             FROM added, LATERAL (VALUES {logged}) log (attribute, value) WHERE log.value IS NOT NULL",
            now = unix_now(),
        );
        self.with(&sql, &Json::from_iter(rows.iter().map(|row| object(row))).to_string()).map(drop)
    }

    fn update(&mut self, rows: &[Update]) -> Result<()> {
        rows.iter().into_group_map_by(|(_, values)| columns(values)).values().try_for_each(|it| self.update_alike(it))
    }

    fn log(&mut self, rows: &[Update]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let logs = rows.iter().flat_map(|(id, values)| {
            let properties = values.iter().filter(|(column, _)| column != "next_state");
            properties.map(move |(column, value)| json!({ "resource_id": id, "attribute": column, "value": value.text().unwrap_or_default() }))
        });
        let sql = format!(
            "WITH new AS (SELECT * FROM json_populate_recordset(NULL::resource_logs, $1::json)),
             closed AS (
                 UPDATE resource_logs old SET date_stop = {now} FROM new
                 WHERE old.resource_id = new.resource_id AND old.attribute = new.attribute AND old.date_stop = 0
             )
             INSERT INTO resource_logs (resource_id, attribute, value, date_start) SELECT resource_id, attribute, value, {now} FROM new",
            now = unix_now(),
        );
        self.with(&sql, &Json::from_iter(logs).to_string()).map(drop)
    }

    fn end(&mut self, how: &str) -> Result<()> {
        self.query(how).map(drop)
    }
}
