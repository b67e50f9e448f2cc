//! Reads OAR's state with SQL that both databases take.
//!
//! Under MySQL's table locks a query may name only the tables in [`TABLES`], each once and without an alias.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Result, bail};
use itertools::Itertools;

use super::{Database, Detail, Record, quoted};
use crate::{
    hardware::{NodeName, Text},
    scheduler::{
        Scope,
        oar::{
            conf::OarConf,
            settings::{ADDRESS, Names},
            state::{AdmissionRule, Row, State, Use, ids_of_nodes, unix_now},
        },
    },
};

/// Those that we read and never write.
pub const TABLES: [&str; 5] =
    ["schema", "jobs", "moldable_job_descriptions", "assigned_resources", "gantt_jobs_resources"];

const JOBS: &str = "
    SELECT resource_id, job_id FROM assigned_resources
    JOIN moldable_job_descriptions ON moldable_id = assigned_resources.moldable_job_id
    JOIN jobs ON job_id = moldable_job_descriptions.moldable_job_id
    WHERE assigned_resource_index = 'CURRENT' AND NOT (reservation <> 'None' AND state = 'Waiting')";

const RESERVATIONS: &str = "
    SELECT resource_id, job_id, start_time FROM (
        SELECT moldable_job_id, resource_id FROM gantt_jobs_resources
        UNION SELECT moldable_job_id, resource_id FROM assigned_resources WHERE assigned_resource_index = 'CURRENT'
    ) placed JOIN moldable_job_descriptions ON moldable_id = placed.moldable_job_id
    JOIN jobs ON job_id = moldable_job_descriptions.moldable_job_id
    WHERE reservation <> 'None' AND state IN ('Waiting', 'toAckReservation')";

const DRAINS: &str = "
    SELECT resource_id, max(date_start) FROM resource_logs JOIN resources USING (resource_id)
    WHERE attribute = 'drain' AND date_stop = 0 AND drain = 'YES'";

pub fn state(db: &mut dyn Database, conf: &OarConf, scope: Scope, names: &Names, detail: Detail) -> Result<State> {
    let oar3 = is_oar3(db)?;
    let mut state = State { now: unix_now(), keywords: db.keywords()?, ..State::default() };
    let columns = db.columns()?;
    let header: Arc<HashMap<_, _>> = Arc::new(columns.iter().map(|(name, _)| name.clone()).zip(1..).collect());
    let list = columns.iter().map(|(name, _)| quoted(name)).join(", ");
    state.columns = columns.into_iter().collect();
    let host = Some(names.host.as_str()).filter(|&host| state.columns.contains_key(host));
    let wanted = match scope {
        Scope::Cluster => "1 = 1".into(),
        Scope::Nodes(nodes) => rows_of(db, nodes, host.unwrap_or(ADDRESS))?,
    };
    for row in db.query(&format!("SELECT resource_id AS id, {list} FROM resources WHERE {wanted} ORDER BY 1"))? {
        state.rows.push(Row { id: row.number(0), header: header.clone(), values: row.0 });
    }

    // In the order of a job's life, so that one that moves on between two queries is seen by the later one.
    let waiting = db.query("SELECT min(submission_time) FROM jobs WHERE state = 'Waiting' AND reservation = 'None'")?;
    state.waiting_since = waiting.first().and_then(|row| row.text(0).parse().ok());
    for row in db.query(&format!("{RESERVATIONS} AND {wanted}"))? {
        let reservation = Use::Reservation { job: row.number(1), start: row.number(2) };
        state.uses.entry(row.number(0)).or_default().push(reservation);
    }
    for row in db.query(&format!("{JOBS} AND {wanted}"))? {
        state.uses.entry(row.number(0)).or_default().push(Use::Job(row.number(1)));
    }
    if detail == Detail::Definitions && state.rows.iter().any(Row::is_drained) {
        let drains = db.query(&format!("{DRAINS} AND {wanted} GROUP BY resource_id"))?;
        state.drained_at = drains.iter().map(|row| (row.number(0), row.number(1))).collect();
    }

    let rule = |row: &Record| AdmissionRule { enabled: row.text(0) == "YES", text: row.text(1).into() };
    state.rules = match if oar3 { conf.oar3_rules()? } else { None } {
        Some(rules) => rules,
        None => db.query("SELECT enabled, rule FROM admission_rules")?.iter().map(rule).collect(),
    };
    state.oar3_levels = oar3.then(|| conf.oar3_levels());
    Ok(state)
}

/// A condition for the rows that [`ids_of_nodes`] chooses.
fn rows_of(db: &mut dyn Database, nodes: &[NodeName], alias: &str) -> Result<String> {
    let rows = db.query(&format!("SELECT resource_id, {ADDRESS}, {} FROM resources", quoted(alias)))?;
    let ids = ids_of_nodes(rows.iter().map(|row| (row.number(0), [row.text(1), row.text(2)])), nodes);
    Ok(if ids.is_empty() { "1 = 0".into() } else { format!("resource_id IN ({})", ids.iter().format(", ")) })
}

fn is_oar3(db: &mut dyn Database) -> Result<bool> {
    let versions = db.query("SELECT max(version) FROM \"schema\"")?;
    let version = versions.first().map_or("", |row| row.text(0));
    match version.split('.').next() {
        Some("2") => Ok(false),
        Some("3") => Ok(true),
        _ => bail!(
            "its database has the schema version {}, and hwmuster knows those of OAR 2 and 3. Run `oar-database --check`",
            Text::excerpt(version)
        ),
    }
}
