//! `hwmuster gpus` and `hwmuster outages` for scripts that have a read token.

use anyhow::Result;
use axum::{
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use serde::{Serialize, Serializer};

use crate::collector::{
    csv, gpus, now,
    outages::{self, Failures},
    page::Query,
    store::Store,
};

pub fn gpus(store: &Store, query: &Query) -> Result<Response> {
    let ((records, _), faults) = (store.records()?, store.fault_outages()?);
    let list = gpus::List::new(&records, &faults, query.selection.hosts.as_ref());
    answer(gpus::Row::COLUMNS, list.rows_from(0), query)
}

pub fn outages(store: &Store, query: &Query) -> Result<Response> {
    let (all, now) = (store.outages()?, now());
    let failures = Failures::new(&all);
    let rows = all.iter().filter(|it| query.selection.has(it, now)).map(|it| outages::Row::of(it, &failures, now));
    answer(outages::Row::COLUMNS, rows, query)
}

fn answer(columns: &[&str], rows: impl Iterator<Item = impl Serialize>, query: &Query) -> Result<Response> {
    if query.is_csv {
        return Ok(([(CONTENT_TYPE, "text/csv; charset=utf-8")], csv::render(columns, rows)?).into_response());
    }
    let mut json = serde_json::Serializer::new(Vec::new());
    json.collect_seq(rows)?;
    Ok(([(CONTENT_TYPE, "application/json")], json.into_inner()).into_response())
}
