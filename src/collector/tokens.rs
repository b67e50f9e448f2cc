//! The tokens that nodes report with. Only their hashes are stored.

use anyhow::{Result, anyhow, ensure};
use ring::rand::{SystemRandom, generate};
use rusqlite::{Connection, Row};

use super::{config::Config, database};
use crate::{
    drift::Time,
    hardware::{Hostlist, Text},
    protocol::Token,
};

pub const FILE: &str = "tokens.db";
const MIGRATIONS: &[&str] = &["CREATE TABLE tokens (
    id TEXT PRIMARY KEY, hash TEXT NOT NULL UNIQUE, hosts TEXT NOT NULL, created INTEGER NOT NULL, revoked INTEGER,
    trusts TEXT NOT NULL
) STRICT"];

pub struct Tokens(Connection);

#[derive(Clone, Debug)]
pub struct Grant {
    /// The public part of the token, which names it in lists and logs.
    pub id: String,
    pub hosts: Hostlist,
    pub created: Time,
    pub revoked: Option<Time>,
    /// The fingerprints of the CAs in its credential.
    pub trusts: String,
}

impl Tokens {
    pub fn create_file(config: &Config) -> Result<Self> {
        // No write-ahead log, so that a copy of this one file is a whole backup.
        database::open(&config.trust_dir.join(FILE), "DELETE", MIGRATIONS).map(Self)
    }

    pub fn open(config: &Config) -> Result<Self> {
        let path = config.trust_dir.join(FILE);
        ensure!(path.try_exists().unwrap_or(true), "{} is missing. Restore its folder from a backup", path.display());
        Self::create_file(config)
    }

    pub fn issue(&self, hosts: &Hostlist, trusts: &str, now: Time) -> Result<(String, Token)> {
        let random: [u8; 36] = generate(&SystemRandom::new()).map_err(|_| anyhow!("no random numbers"))?.expose();
        let id = hex::encode(&random[..4]);
        let token = Token(format!("{id}.{}", hex::encode(&random[4..])));
        let values = (&id, token.hash(), hosts.to_string(), now.0, trusts);
        self.0.execute("INSERT INTO tokens (id, hash, hosts, created, trusts) VALUES (?, ?, ?, ?, ?)", values)?;
        Ok((id, token))
    }

    pub fn find(&self, token: &Token) -> Result<Option<Grant>> {
        let mut query =
            self.0.prepare_cached("SELECT id, hosts, created, revoked, trusts FROM tokens WHERE hash = ?")?;
        query.query_and_then([token.hash()], grant)?.next().transpose()
    }

    pub fn list(&self) -> Result<Vec<Grant>> {
        self.0
            .prepare("SELECT id, hosts, created, revoked, trusts FROM tokens ORDER BY rowid")?
            .query_and_then([], grant)?
            .collect()
    }

    pub fn revoke(&self, id: &str, now: Time) -> Result<()> {
        // Somebody who pastes a whole token must not see it echoed.
        let id = id.split('.').next().unwrap_or(id).to_ascii_lowercase();
        let found = self.0.execute("UPDATE tokens SET revoked = coalesce(revoked, ?) WHERE id = ?", (now.0, &id))?;
        ensure!(found == 1, "no token has the id {}. `hwmuster token list` shows them", Text::excerpt(&id));
        Ok(())
    }
}

fn grant(row: &Row) -> Result<Grant> {
    Ok(Grant {
        id: row.get(0)?,
        hosts: row.get::<_, String>(1)?.parse()?,
        created: Time(row.get(2)?),
        revoked: row.get::<_, Option<i64>>(3)?.map(Time),
        trusts: row.get(4)?,
    })
}
