//! What the dumps of the fabric have told.

use anyhow::Result;
use rusqlite::Row;
use serde_json::to_string as json;

use super::{Store, column};
use crate::{drift::Time, fabric::Cabling};

#[derive(Default)]
pub struct Fabric {
    pub cabling: Cabling,
    /// `None` until a dump has been taken.
    pub taken: Option<Time>,
    /// Why the latest one was not.
    pub failure: Option<String>,
}

impl Fabric {
    pub fn trouble(&self) -> Option<String> {
        let kept =
            if self.taken.is_some() { "the fabric's earlier dump still counts" } else { "the fabric has no dump" };
        self.failure.as_ref().map(|cause| format!("{kept}: {cause}"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Without [`Cabling::details`].
    Places,
    Whole,
}

impl Store {
    /// A damaged record counts as none: the scheduler keeps the places that it has, and the next dump renews it.
    pub fn fabric(&self, depth: Depth) -> Result<Fabric> {
        let cabling = |row: &Row| {
            let details = if depth == Depth::Whole { column(row, "details")? } else { Default::default() };
            anyhow::Ok(Cabling { tree: column(row, "tree")?, findings: column(row, "findings")?, details })
        };
        let read = |row: &Row| {
            let (cabling, taken) = (cabling(row).ok(), row.get::<_, Option<i64>>("taken")?.map(Time));
            let taken = taken.filter(|_| cabling.is_some());
            Ok(Fabric { cabling: cabling.unwrap_or_default(), taken, failure: row.get("failure")? })
        };
        let sql = "SELECT failure, taken, tree, findings, iif(?, details, '') AS details FROM fabric";
        Ok(self.query(sql, [depth == Depth::Whole], read)?.pop().unwrap_or_default())
    }

    /// Rises with each attempt that is recorded.
    pub fn fabric_serial(&self) -> Result<Option<i64>> {
        Ok(self.query("SELECT serial FROM fabric", [], |row| Ok(row.get(0)?))?.pop())
    }

    /// Records an attempt that lasted from `began` until `now`. Does nothing, and says so, if a later one has overtaken it.
    pub fn save_fabric(&self, (began, now): (Time, Time), result: Result<&Cabling, &str>) -> Result<bool> {
        // One from the future was made before the clock was set back.
        let sql = "INSERT INTO fabric (tried, failure) VALUES (?1, ?2) ON CONFLICT DO UPDATE
                   SET serial = serial + 1, tried = ?1, failure = ?2 WHERE tried <= ?1 OR tried > ?3 RETURNING 1";
        let is_latest = !self.query(sql, (began.0, result.err(), now.0), |_| Ok(()))?.is_empty();
        if let Some(Cabling { tree, findings, details }) = result.ok().filter(|_| is_latest) {
            let values = (began.0, json(tree)?, json(findings)?, json(details)?);
            self.execute("UPDATE fabric SET taken = ?, tree = ?, findings = ?, details = ?", values)?;
        }
        Ok(is_latest)
    }
}
