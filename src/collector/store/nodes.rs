//! The nodes' rows, in the shapes that intake, the lanes and the lists need.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use rusqlite::Row;
use serde::{Deserialize, Serialize};
use serde_json::to_string as json;

use super::{
    Salvage, Store, column,
    machines::{ACCEPTED, LATEST},
};
use crate::{
    collector::reconcile::{Fencing, GroupSizes, Ledger, NodeState},
    drift::{Node, Time, Watch, siblings},
    hardware::{Finding, Machine, NodeName, Report, SCHEMA, Text},
};

/// The small part of a node's record.
#[derive(Clone, Debug)]
pub struct Head {
    /// Empty if the report has to be sent again.
    pub digest: Text,
    pub last_seen: Time,
    pub stale: bool,
    /// The fence lane is to look at it.
    pub watched: bool,
    pub watch: Watch,
    pub ledger: Ledger,
    pub fencing: Fencing,
    pub findings: Vec<Finding>,
}

/// A node as a list of the fleet needs it.
pub struct Record {
    pub head: Head,
    pub accepted: Machine,
    pub latest: Machine,
}

/// The latest report without its hardware.
#[derive(Serialize, Deserialize)]
struct Reported {
    node: NodeName,
    findings: Vec<Finding>,
    /// [`Node::sent`], where that is not `findings`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sent: Option<Vec<Finding>>,
}

impl Store {
    /// The record that has the name's short form, whatever its domain. One that is damaged counts as none.
    pub fn head(&self, name: &NodeName) -> Result<Option<Head>> {
        let read = |row: &Row| head(row, &mut Ledgers::default());
        Ok(self.salvage("SELECT * FROM nodes WHERE key = ?", [name.key()], read)?.0.pop())
    }

    pub fn heads(&self) -> Result<Vec<Head>> {
        let mut ledgers = Ledgers::default();
        Ok(self.salvage("SELECT * FROM nodes ORDER BY key", [], |row| head(row, &mut ledgers))?.0)
    }

    pub fn node(&self, name: &NodeName) -> Result<Node> {
        self.sound_node(name)?.with_context(|| format!("{name} has never reported, or its record is damaged"))
    }

    pub fn sound_node(&self, name: &NodeName) -> Result<Option<Node>> {
        self.models.borrow_mut().trim();
        let key = name.key();
        let (mut found, _) = self.salvage("SELECT key, watch, reported FROM nodes WHERE key = ?", [&key], |row| {
            let watch: Watch = column(row, "watch")?;
            let empty = |_| Reported { node: watch.name.clone(), findings: Vec::new(), sent: None };
            let Reported { node, findings, sent } = column(row, "reported").unwrap_or_else(empty);
            let sent = sent.unwrap_or_else(|| findings.clone());
            let mut all = self.machines(&key, LATEST)?.into_iter().map(|machine| machine.hardware());
            let (hardware, accepted) = all.next().zip(all.next()).context("its hardware is missing")?;
            let latest = Report { schema: SCHEMA, node, hardware, findings };
            Ok(Node { watch, latest, sent, accepted: Arc::new(accepted), earlier: all.map(Arc::new).collect() })
        })?;
        Ok(found.pop())
    }

    /// In the natural order of names, which is the order that new ids are given in, and a line for each that is damaged.
    pub fn nodes(&self) -> Result<(Vec<NodeState>, Vec<String>)> {
        self.states("").map(with_advice)
    }

    /// Those that the fence lane is to look at.
    pub fn watched(&self) -> Result<Vec<NodeState>> {
        Ok(self.states("AND watched")?.0)
    }

    fn states(&self, filter: &str) -> Result<Salvage<NodeState>> {
        let sql = format!(
            "SELECT key, last_seen, watch, ledger, fencing, make, marks,
                 EXISTS (SELECT 1 FROM machines WHERE key = nodes.key AND place > ?1) AS has_earlier
             FROM nodes CROSS JOIN machines USING (key) WHERE place = ?1 {filter}"
        );
        let mut ledgers = Ledgers::default();
        let (mut nodes, damaged) = self.salvage(&sql, [ACCEPTED], |row| {
            let key = row.get_ref("key")?.as_str()?;
            let earlier = if row.get("has_earlier")? { self.machines(key, ACCEPTED + 1)? } else { Vec::new() };
            let (watch, ledger, fencing) = (column(row, "watch")?, ledgers.read(row)?, fencing(row));
            let last_seen = Time(row.get("last_seen")?);
            Ok(NodeState { watch, last_seen, ledger, fencing, accepted: self.machine(row, "")?, earlier })
        })?;
        self.models.borrow_mut().trim();
        nodes.sort_by_cached_key(|node| node.watch.name.natural_order());
        Ok((nodes, damaged))
    }

    /// As [`Self::nodes`].
    pub fn records(&self) -> Result<(Vec<Record>, Vec<String>)> {
        let sql = "SELECT nodes.*, a.make, a.marks, l.make AS latest_make, l.marks AS latest_marks
                   FROM nodes CROSS JOIN machines a USING (key) CROSS JOIN machines l USING (key)
                   WHERE a.place = ? AND l.place = ?";
        let mut ledgers = Ledgers::default();
        let (mut records, damaged) = self.salvage(sql, [ACCEPTED, LATEST], |row| {
            let (accepted, latest) = (self.machine(row, "")?, self.machine(row, "latest_")?);
            Ok(Record { head: head(row, &mut ledgers)?, accepted, latest })
        })?;
        self.models.borrow_mut().trim();
        records.sort_by_cached_key(|record| record.head.watch.name.natural_order());
        Ok(with_advice((records, damaged)))
    }

    pub fn node_count(&self) -> Result<u32> {
        Ok(self.query("SELECT count(*) FROM nodes", [], |row| Ok(row.get(0)?))?.pop().unwrap_or_default())
    }

    pub fn group_sizes(&self) -> Result<GroupSizes> {
        let sql = "SELECT key, make, marks, count(*) AS size FROM nodes CROSS JOIN machines USING (key)
                   WHERE place = ? AND iif(json_valid(watch), watch ->> 'service', '') != 'retired' GROUP BY make";
        let size = |row: &Row| Ok((siblings::group(&self.machine(row, "")?.model), row.get::<_, u32>("size")?));
        let mut sizes = GroupSizes::new();
        for (group, size) in self.salvage(sql, [ACCEPTED], size)?.0 {
            *sizes.entry(group).or_default() += size as usize;
        }
        Ok(sizes)
    }

    /// Makes an empty row for a new node. Says whether it takes the place of a damaged one.
    pub fn admit(&self, name: &NodeName) -> Result<bool> {
        let damaged = !self.query("DELETE FROM nodes WHERE key = ? RETURNING 1", [name.key()], |_| Ok(()))?.is_empty();
        let sql = "INSERT INTO nodes (key, digest, last_seen, stale, watch, reported, watched) VALUES (?, '', 0, 0, '', '', 0)";
        self.execute(sql, [name.key()]).map(|()| damaged)
    }

    /// Removes all that is known of the node, but for its outages.
    pub fn forget(&self, name: &NodeName, now: Time) -> Result<()> {
        for table in ["nodes", "machines", "history"] {
            self.execute(&format!("DELETE FROM {table} WHERE key = ?"), [name.key()])?;
        }
        self.execute("DELETE FROM renames WHERE old = ?", [name.as_str()])?;
        self.end_outages(name, now)
    }

    pub fn save(&self, node: &Node) -> Result<()> {
        let Node { watch, latest, sent, accepted, earlier } = node;
        let (key, sent) = (watch.name.key(), (*sent != latest.findings).then(|| sent.clone()));
        let reported = Reported { node: latest.node.clone(), findings: latest.findings.clone(), sent };
        let values = (json(watch)?, json(&reported)?, node.is_suspect(), &key);
        self.execute("UPDATE nodes SET watch = ?, reported = ?, watched = watched OR ? WHERE key = ?", values)?;
        self.save_machines(&key, [&latest.hardware, accepted].into_iter().chain(earlier.iter().map(Arc::as_ref)))
    }

    /// Records that the node was heard from.
    pub fn touch(&self, name: &NodeName, digest: &Text, time: Time, stale: bool) -> Result<()> {
        let values = (digest.as_str(), time.0, stale, name.key());
        self.execute("UPDATE nodes SET digest = ?, last_seen = ?, stale = ? WHERE key = ?", values)
    }

    pub fn save_ledger(&self, name: &NodeName, ledger: &Ledger) -> Result<()> {
        let values = (json(ledger)?, ledger.request.is_some(), name.key());
        self.execute("UPDATE nodes SET ledger = ?, watched = watched OR ? WHERE key = ?", values)
    }

    pub fn save_fencing(&self, name: &NodeName, fencing: &Fencing) -> Result<()> {
        self.execute("UPDATE nodes SET fencing = ?, watched = 1 WHERE key = ?", (json(fencing)?, name.key()))
    }

    /// It can still have an outage only if the record of its fence was damaged.
    pub fn unwatch(&self, name: &NodeName, now: Time) -> Result<()> {
        self.end_outages(name, now)?;
        self.execute("UPDATE nodes SET watched = 0 WHERE key = ?", [name.key()])
    }

    /// Stores `watch.service` and `watch.predecessor`. Does nothing, and says so, if a report or an order has changed
    /// the node since.
    pub fn save_service(&self, watch: &Watch) -> Result<bool> {
        let sql =
            "UPDATE nodes SET watch = json_set(watch, '$.service', json(?), '$.predecessor', json(?)), watched = 1
                   WHERE key = ? AND iif(json_valid(watch), watch ->> 'revision', 0) = ? RETURNING 1";
        let values =
            (json(&watch.service)?, json(&watch.predecessor)?, watch.name.key(), i64::try_from(watch.revision)?);
        Ok(!self.query(sql, values, |_| Ok(()))?.is_empty())
    }

    /// Does nothing if a report has changed the node since `watch` was read, or while `leave` is under way: passes then
    /// see no scheduler, and the handover still has to tell which definitions have become false.
    pub fn forget_earlier(&self, watch: &Watch) -> Result<()> {
        self.execute(
            "DELETE FROM machines WHERE place > ? AND NOT EXISTS (SELECT 1 FROM departure WHERE NOT is_complete)
             AND key = (SELECT key FROM nodes WHERE key = ? AND iif(json_valid(watch), watch ->> 'revision', 0) = ?)",
            (ACCEPTED, watch.name.key(), i64::try_from(watch.revision)?),
        )
    }

    /// Has the nodes whose hardware is damaged send their reports again, which a heartbeat would not find out.
    pub fn ask_damaged_again(&self) -> Result<()> {
        let ask =
            |(key, _): &(String, _)| self.execute("UPDATE nodes SET digest = '' WHERE key = ? AND digest != ''", [key]);
        self.states("")?.1.iter().try_for_each(ask)
    }

    /// Marks the nodes that were last heard from before `cutoff`, and gives those that were not marked yet.
    pub fn mark_stale(&self, cutoff: Time) -> Result<Vec<Head>> {
        let sql = "UPDATE nodes SET stale = 1 WHERE NOT stale AND last_seen < ? RETURNING *";
        Ok(self.salvage(sql, [cutoff.0], |row| head(row, &mut Ledgers::default()))?.0)
    }
}

fn with_advice<T>((sound, damaged): Salvage<T>) -> (Vec<T>, Vec<String>) {
    let advise = |(key, damage): (String, _)| {
        let (key, damage) = (Text::from(key), Text::from(format!("{damage:#}")));
        format!(
            "the store's record of {key} is unusable ({damage}). {key} is left alone until its next report renews that"
        )
    };
    (sound, damaged.into_iter().map(advise).collect())
}

/// Parses each distinct ledger once, so that nodes share their lists of changes.
#[derive(Default)]
struct Ledgers(HashMap<String, Ledger>);

impl Ledgers {
    /// The next pass finds all of a damaged one again, except for an approval.
    fn read(&mut self, row: &Row) -> Result<Ledger> {
        let text = row.get_ref("ledger")?.as_str().unwrap_or_default();
        if let Some(known) = self.0.get(text) {
            return Ok(known.clone());
        }
        Ok(self.0.entry(text.to_owned()).or_insert(column(row, "ledger").unwrap_or_default()).clone())
    }
}

/// Without its record, the fence lane takes a fence as inherited, which is the safe side.
fn fencing(row: &Row) -> Fencing {
    column(row, "fencing").unwrap_or_default()
}

fn head(row: &Row, ledgers: &mut Ledgers) -> Result<Head> {
    let reported = column::<Reported>(row, "reported").ok();
    Ok(Head {
        digest: if reported.is_some() { row.get::<_, String>("digest")?.into() } else { Text::default() },
        last_seen: Time(row.get("last_seen")?),
        stale: row.get("stale")?,
        watched: row.get("watched")?,
        watch: column(row, "watch")?,
        ledger: ledgers.read(row)?,
        fencing: fencing(row),
        findings: reported.map(|it| it.findings).unwrap_or_default(),
    })
}
