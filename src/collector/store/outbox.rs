//! What people have yet to be told: notices as they arise, and the messages made of them, until each is delivered.

use anyhow::Result;
use rusqlite::Row;
use serde_json::to_string as json;

use super::{Store, column};
use crate::{
    collector::notify::{Channel, Notice},
    drift::Time,
};

/// They pile up only while no collector runs.
const NOTICES_KEPT: u32 = 100_000;
/// For each channel.
pub const MESSAGES_KEPT: u32 = 1000;

/// The messages that wait for one channel.
pub struct Backlog {
    pub count: u32,
    pub since: Time,
    pub failure: Option<String>,
}

impl Store {
    /// Call it in the transaction that makes the notice true.
    pub fn post(&self, notice: &Notice) -> Result<()> {
        self.execute("INSERT INTO notices (notice) VALUES (?)", [json(notice)?])?;
        self.execute("DELETE FROM notices WHERE id <= last_insert_rowid() - ?", [NOTICES_KEPT])
    }

    /// With the cards and findings of its node's open outages.
    pub fn post_with_outages(&self, notice: Notice) -> Result<()> {
        let open = notice.node.as_ref().map(|node| self.open_outages(node)).transpose()?;
        self.post(&Notice { outages: open.into_iter().flatten().filter_map(|outage| outage.id).collect(), ..notice })
    }

    /// It changes with each new notice.
    pub fn last_notice(&self) -> Result<Option<i64>> {
        Ok(self.query("SELECT max(id) FROM notices", [], |row| Ok(row.get(0)?))?.pop().flatten())
    }

    /// Oldest first. Call it in the transaction that stores their messages.
    pub fn take_notices(&self) -> Result<Vec<Notice>> {
        let read = |row: &Row| column(row, "notice");
        let (notices, _) = self.salvage("SELECT '' AS key, notice FROM notices ORDER BY id", [], read)?;
        self.execute("DELETE FROM notices", []).map(|()| notices)
    }

    /// Says whether an older one had to go for it.
    pub fn enqueue(&self, channel: Channel, body: &str, now: Time) -> Result<bool> {
        let channel = channel.to_string();
        self.execute("INSERT INTO messages (channel, time, body) VALUES (?, ?, ?)", (&channel, now.0, body))?;
        let sql = "DELETE FROM messages WHERE channel = ?1
                   AND id <= (SELECT id FROM messages WHERE channel = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2) RETURNING 1";
        Ok(!self.query(sql, (&channel, MESSAGES_KEPT), |_| Ok(()))?.is_empty())
    }

    /// Oldest first.
    pub fn queued(&self, channel: Channel) -> Result<Vec<i64>> {
        let sql = "SELECT id FROM messages WHERE channel = ? ORDER BY id";
        self.query(sql, [channel.to_string()], |row| Ok(row.get(0)?))
    }

    pub fn message(&self, id: i64) -> Result<Option<String>> {
        Ok(self.query("SELECT body FROM messages WHERE id = ?", [id], |row| Ok(row.get(0)?))?.pop())
    }

    pub fn dequeue(&self, id: i64) -> Result<()> {
        self.execute("DELETE FROM messages WHERE id = ?", [id])
    }

    pub fn note_undelivered(&self, id: i64, failure: &str) -> Result<()> {
        self.execute("UPDATE messages SET failure = ?1 WHERE id = ?2 AND failure IS NOT ?1", (failure, id))
    }

    pub fn backlog(&self, channel: Channel) -> Result<Option<Backlog>> {
        // Beside `min`, a plain column is that of the same row.
        let sql = "SELECT count(*), min(id), time, failure FROM messages WHERE channel = ? GROUP BY channel";
        let read = |row: &Row| Ok(Backlog { count: row.get(0)?, since: Time(row.get(2)?), failure: row.get(3)? });
        Ok(self.query(sql, [channel.to_string()], read)?.pop())
    }
}
