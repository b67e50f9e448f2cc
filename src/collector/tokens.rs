//! The tokens that nodes report with, and those that people and programs read with. Only their hashes are stored.

use std::fmt;

use anyhow::{Result, anyhow, ensure};
use aws_lc_rs::rand::{SystemRandom, generate};
use rusqlite::{Connection, Row};

use super::{config::Config, database};
use crate::{
    drift::Time,
    hardware::{Hostlist, Text},
    protocol::Token,
};

pub const FILE: &str = "tokens.db";
const MIGRATIONS: &[&str] = &[
    "CREATE TABLE tokens (
    id TEXT PRIMARY KEY, hash TEXT NOT NULL UNIQUE, hosts TEXT NOT NULL, created INTEGER NOT NULL, revoked INTEGER,
    trusts TEXT NOT NULL
) STRICT",
    "ALTER TABLE tokens ADD COLUMN reader TEXT",
];

pub struct Tokens(Connection);

#[derive(Clone, Debug)]
pub struct Grant {
    /// The public part of the token, which names it in lists and logs.
    pub id: String,
    pub right: Right,
    pub created: Time,
    pub revoked: Option<Time>,
    /// The fingerprints of the CAs in its credential.
    pub trusts: String,
}

#[derive(Clone, Debug)]
pub enum Right {
    /// To push these nodes' reports.
    Report(Hostlist),
    /// To read the page and the metrics. The name says whose token it is, and may be empty.
    Read(Text),
}

impl Grant {
    /// It is in a credential that works.
    pub fn serves_nodes(&self) -> bool {
        self.revoked.is_none() && matches!(self.right, Right::Report(_))
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Report(hosts) => hosts.fmt(f),
            Self::Read(name) if name.as_str().is_empty() => f.write_str("(read)"),
            Self::Read(name) => write!(f, "(read: {name})"),
        }
    }
}

impl Tokens {
    pub fn create_file(config: &Config) -> Result<Self> {
        // No write-ahead log, so that a copy of this one file is a whole backup.
        let open = |migrations| database::open(&config.trust_dir.join(FILE), "DELETE", migrations, || Ok(()));
        // The packaged service may not write to the file, so it reads format 1 until a command has converted that.
        open(MIGRATIONS).or_else(|error| open(&MIGRATIONS[..1]).or(Err(error))).map(Self)
    }

    pub fn open(config: &Config) -> Result<Self> {
        let path = config.trust_dir.join(FILE);
        ensure!(path.try_exists().unwrap_or(true), "{} is missing. Restore its folder from a backup", path.display());
        Self::create_file(config)
    }

    pub fn issue(&self, right: &Right, trusts: &str, now: Time) -> Result<(String, Token)> {
        let random: [u8; 36] = generate(&SystemRandom::new()).map_err(|_| anyhow!("no random numbers"))?.expose();
        let id = hex::encode(&random[..4]);
        let token = Token(format!("{id}.{}", hex::encode(&random[4..])));
        let (hosts, reader) = match right {
            Right::Report(hosts) => (hosts.to_string(), None),
            Right::Read(name) => (String::new(), Some(name.as_str())),
        };
        let values = (&id, token.hash(), hosts, now.0, trusts, reader);
        self.0.execute(
            "INSERT INTO tokens (id, hash, hosts, created, trusts, reader) VALUES (?, ?, ?, ?, ?, ?)",
            values,
        )?;
        Ok((id, token))
    }

    pub fn find(&self, token: &Token) -> Result<Option<Grant>> {
        let mut query = self.0.prepare_cached("SELECT * FROM tokens WHERE hash = ?")?;
        query.query_and_then([token.hash()], grant)?.next().transpose()
    }

    pub fn list(&self) -> Result<Vec<Grant>> {
        self.0.prepare("SELECT * FROM tokens ORDER BY rowid")?.query_and_then([], grant)?.collect()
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
    // Format 1 lacks the column.
    let reader = row.get::<_, Option<String>>("reader").ok().flatten();
    Ok(Grant {
        id: row.get("id")?,
        right: match reader {
            Some(name) => Right::Read(name.into()),
            None => Right::Report(row.get::<_, String>("hosts")?.parse()?),
        },
        created: Time(row.get("created")?),
        revoked: row.get::<_, Option<i64>>("revoked")?.map(Time),
        trusts: row.get("trusts")?,
    })
}
