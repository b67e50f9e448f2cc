//! The outages, bounded in number. They outlive their node's record, since its cards may serve elsewhere.

use anyhow::Result;
use rusqlite::{Params, Row};
use serde_json::to_string as json;

use super::{Store, column};
use crate::{
    collector::{
        notify::Notice,
        outages::{Cause, Condition, Outage, follow},
    },
    drift::Time,
    hardware::NodeName,
    scheduler::Job,
};

/// For each node: so many for faults, and so many others.
const KEPT_FOR_NODE: u32 = 100;
/// One that was not for a fault also goes once the fleet has had so many later outages.
const KEPT_FOR_FLEET: u32 = 50_000;

impl Store {
    /// Call it in the transaction that changes the node's faults, service or fence.
    pub fn follow_outages(&self, condition: &Condition) -> Result<()> {
        let before = self.open_outages(&condition.node.watch.name)?;
        let mut outages = before.clone();
        let notices = follow(&mut outages, condition);
        for outage in outages.iter_mut().filter(|outage| !before.contains(outage)) {
            self.save_outage(outage)?;
        }
        let is_any_open = outages.iter().any(|outage| outage.end.is_none());
        let current = outages.iter().filter(|outage| outage.end.is_none() == is_any_open);
        let ids: Vec<_> = current.filter_map(|outage| outage.id).collect();
        notices.into_iter().try_for_each(|notice| self.post(&Notice { outages: ids.clone(), ..notice }))
    }

    fn save_outage(&self, outage: &mut Outage) -> Result<()> {
        let (key, is_fault, is_new) = (outage.node.key(), outage.cause == Cause::Fault, outage.id.is_none());
        let (is_open, awaits_jobs) = (outage.end.is_none(), is_fault && outage.jobs.is_none());
        let sql = "INSERT INTO outages (id, key, is_fault, is_open, awaits_jobs, outage)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                   ON CONFLICT DO UPDATE SET is_open = ?4, awaits_jobs = awaits_jobs AND ?5, outage = ?6 RETURNING id";
        let values = (outage.id, &key, is_fault, is_open, awaits_jobs, json(outage)?);
        outage.id = self.query(sql, values, |row| Ok(row.get(0)?))?.pop();
        if is_new {
            self.execute(
                "DELETE FROM outages WHERE key = ?1 AND is_fault = ?2 AND NOT is_open AND id <=
                     (SELECT id FROM outages WHERE key = ?1 AND is_fault = ?2 ORDER BY id DESC LIMIT 1 OFFSET ?3)",
                (&key, is_fault, KEPT_FOR_NODE),
            )?;
            let sql = "DELETE FROM outages WHERE NOT is_fault AND NOT is_open AND id <= ? - ?";
            self.execute(sql, (outage.id, KEPT_FOR_FLEET))?;
        }
        Ok(())
    }

    /// Oldest first, as in all that follows. One that is damaged is left out.
    pub fn outages(&self) -> Result<Vec<Outage>> {
        self.outages_where("TRUE", [])
    }

    pub fn fault_outages(&self) -> Result<Vec<Outage>> {
        self.outages_where("is_fault", [])
    }

    pub fn open_outages(&self, name: &NodeName) -> Result<Vec<Outage>> {
        self.outages_where("key = ? AND is_open", [name.key()])
    }

    pub fn outage(&self, id: i64) -> Result<Option<Outage>> {
        Ok(self.outages_where("id = ?", [id])?.pop())
    }

    /// The faults for which the scheduler has yet to say which jobs were there.
    pub fn outages_awaiting_jobs(&self) -> Result<Vec<Outage>> {
        self.outages_where("awaits_jobs", [])
    }

    /// Whether there is any such fault.
    pub fn awaits_jobs(&self) -> Result<bool> {
        Ok(!self.query("SELECT 1 FROM outages WHERE awaits_jobs LIMIT 1", [], |_| Ok(()))?.is_empty())
    }

    /// With `None`, they stay unknown.
    pub fn save_jobs(&self, id: i64, jobs: Option<Vec<Job>>) -> Result<()> {
        if let Some((mut outage, jobs)) = self.outage(id)?.zip(jobs) {
            outage.note_jobs(jobs);
            self.save_outage(&mut outage)?;
        }
        self.execute("UPDATE outages SET awaits_jobs = 0 WHERE id = ?", [id])
    }

    /// For a node whose record is gone. Nobody is told that it is back, since that is not known.
    pub fn end_outages(&self, name: &NodeName, now: Time) -> Result<()> {
        self.open_outages(name)?.iter_mut().try_for_each(|outage| {
            outage.close(now);
            self.save_outage(outage)
        })
    }

    fn outages_where(&self, filter: &str, values: impl Params) -> Result<Vec<Outage>> {
        let read = |row: &Row| {
            let mut outage: Outage = column(row, "outage")?;
            outage.id = row.get("id")?;
            Ok(outage)
        };
        let mut outages = self.salvage(&format!("SELECT id, key, outage FROM outages WHERE {filter}"), values, read)?.0;
        outages.sort_by_key(|outage| (outage.start, outage.id));
        Ok(outages)
    }
}
