//! Writes to OAR in one transaction, and tells its server.

use std::{
    io::Write,
    net::{TcpStream, ToSocketAddrs},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{
    Oar, db,
    edit::{Edits, NextIds},
    plan::Planner,
    rule,
    settings::Level,
    state::mark,
};
use crate::{
    hardware::NodeName,
    scheduler::{Mode, Outcome},
};

const SERVER_DEADLINE: Duration = Duration::from_secs(3);

/// What to write, worked out from rows that cannot change any more.
#[derive(Default)]
pub struct Batch<'a> {
    pub hosts: Vec<(&'a NodeName, Edits)>,
    /// Columns that no edit here needs.
    pub columns: Vec<String>,
    pub rule: bool,
    pub outcome: Outcome,
}

impl Oar {
    pub(super) fn transact<'a>(&self, prepare: impl FnOnce(&Planner) -> Batch<'a>) -> Result<Outcome> {
        let (_, settings) = self.reading.borrow_owner();
        let names = &settings.properties;
        let mut connection = db::connect(&self.conf, Mode::Write)?;
        connection.database.lock()?;
        let state = connection.read()?;
        let db = &mut connection.database;
        let planner = Planner::new(&state, settings);
        let Batch { hosts, columns, rule, mut outcome } = prepare(&planner);

        // Columns come first, because adding one commits on MySQL.
        let needed = hosts.iter().flat_map(|(_, edits)| planner.missing_columns(edits));
        for column in columns.into_iter().chain(needed).unique() {
            db.add_column(&column, names.is_numeric(&column))
                .with_context(|| format!("cannot add the property {column}"))?;
        }
        if rule {
            db.add_rule(&rule::text(names.gpu.as_str())).context("cannot add the admission rule")?;
        }
        let levels = Level::ALL.into_iter().filter(|&level| hosts.iter().any(|(_, edits)| edits.new_ids(level) > 0));
        let mut next =
            NextIds(levels.map(|level| db.highest_id(names.of(level)).map(|id| (level, id + 1))).try_collect()?);
        let changes_state = hosts.iter().any(|(_, edits)| edits.values().any(|(column, _)| column == "next_state"));
        let unlogged = names.unlogged();
        for (name, mut edits) in hosts {
            edits.number(&mut next);
            if let Err(error) = db.edit(&edits, &unlogged) {
                outcome.failed.insert(name.clone(), format!("{error:#}"));
            }
        }
        db.commit()?;

        // A server that is down reads the database when it starts, so only a pending state is worth a word.
        if self.notify().is_ok() && changes_state {
            let start = Instant::now();
            let pending = |row: &super::state::Row| {
                row.next_state().is_some() && [mark::DEFINED, mark::ADOPTED].iter().any(|word| row.is_marked(word))
            };
            while start.elapsed() < SERVER_DEADLINE && connection.read()?.rows.iter().any(pending) {
                sleep(Duration::from_millis(200));
            }
        }
        Ok(outcome)
    }

    /// `ChState` makes the server apply `next_state`, and `Term` makes it schedule. OAR 3 passes both on to ZeroMQ.
    fn notify(&self) -> Result<()> {
        for command in ["ChState\n", "Term\n"] {
            let mut addresses = self.conf.server()?.to_socket_addrs()?;
            let server = addresses.find_map(|address| TcpStream::connect_timeout(&address, SERVER_DEADLINE).ok());
            server.context("OAR's server does not answer")?.write_all(command.as_bytes())?;
        }
        Ok(())
    }
}
