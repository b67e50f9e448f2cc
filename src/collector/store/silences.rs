//! The stale nodes of which nobody has been told yet. For one that is held, that waits until the hold ends.

use anyhow::Result;

use super::Store;
use crate::{collector::notify::Notice, drift::Time, hardware::NodeName};

impl Store {
    pub fn note_silence(&self, name: &NodeName) -> Result<()> {
        self.execute("INSERT OR IGNORE INTO silences (key) VALUES (?)", [name.key()])
    }

    pub fn tell_of_silences(&self, now: Time) -> Result<()> {
        for key in self.query("SELECT key FROM silences", [], |row| Ok(row.get::<_, String>(0)?))? {
            let head = key.parse().ok().map(|name| self.head(&name)).transpose()?.flatten();
            match head.filter(|head| head.stale && !head.watch.is_retired()) {
                Some(head) if head.watch.is_held(now) => continue,
                Some(head) => self.post_with_outages(Notice::of_silence(&head.watch.name, now))?,
                None => {}
            }
            self.execute("DELETE FROM silences WHERE key = ?", [key])?;
        }
        Ok(())
    }
}
