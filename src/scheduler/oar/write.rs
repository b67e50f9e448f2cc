//! Writes to OAR in short transactions, so that a fence never waits long for its tables, and tells its server.

use std::{
    collections::BTreeMap,
    io::Write,
    net::{TcpStream, ToSocketAddrs},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{
    conf::OarConf,
    db::{self, Connection},
    edit::{Edits, NextIds},
    plan::Planner,
    rule,
    settings::Level,
    state::{Row, mark},
};
use crate::{
    hardware::NodeName,
    scheduler::{Mode, Outcome, Scope, WriteOrder},
    service::Unsuspended,
};

const SERVER_DEADLINE: Duration = Duration::from_secs(3);
/// A transaction takes no further host after this time.
const BATCH_TIME: Duration = Duration::from_millis(400);
/// How many hosts are read for one transaction.
const BATCH_HOSTS: usize = 48;

/// The edits for the host with this index, from rows that cannot change any more; or why it is not written.
type Prepare<'a> = &'a dyn Fn(&Planner, usize) -> Result<Edits, String>;

pub struct Writer<'a> {
    conf: &'a OarConf,
    connection: Connection<'a>,
    /// From before the lock.
    planner: &'a Planner<'a>,
    /// To be added, whether or not a host here needs them.
    columns: Vec<String>,
    rule: Rule,
    next: NextIds,
    /// The hosts on which the server has a state to apply.
    pending: Vec<NodeName>,
    outcome: Outcome,
}

/// When a missing admission rule is added.
#[derive(PartialEq)]
enum Rule {
    Never,
    WithAHost,
    Now,
}

impl<'a> Writer<'a> {
    pub fn connect(conf: &'a OarConf, planner: &'a Planner<'a>) -> Result<Self> {
        let (connection, next) = (db::connect(conf, Mode::Write)?, NextIds(BTreeMap::new()));
        let (columns, pending, outcome) = Default::default();
        Ok(Self { conf, connection, planner, columns, rule: Rule::Never, next, pending, outcome })
    }

    /// Does what is slow before the lock, which stops OAR's own work.
    pub fn prepare(&mut self, order: &WriteOrder) -> Result<()> {
        let mut writes = false;
        for node in order.fleet.iter().filter(|_| order.cluster) {
            let (_, edits) = self.planner.node(node, None);
            writes |= !edits.is_empty();
            self.columns.extend(self.planner.missing_columns(&edits));
        }
        self.rule = if order.cluster && self.planner.lacks_rule(writes) { Rule::Now } else { Rule::WithAHost };
        // The first host to need new ids most often needs all kinds, and a later one catches up under the lock.
        let mut edits = order.nodes.iter().map(|it| self.planner.node(it.node, None).1);
        let levels = edits.find_map(|edits| Some(edits.new_levels()).filter(|levels| !levels.is_empty()));
        levels.into_iter().flatten().try_for_each(|level| self.skip_logged_ids(level))
    }

    /// `resource_logs` is large, so it is searched once for each level.
    fn skip_logged_ids(&mut self, level: Level) -> Result<()> {
        if !self.next.0.contains_key(&level) {
            let highest = self.connection.database.highest_logged_id(self.planner.settings.properties.of(level))?;
            self.next.0.insert(level, highest + 1);
        }
        Ok(())
    }

    pub fn run(
        mut self,
        hosts: &[NodeName],
        prepare: impl Fn(&Planner, usize) -> Result<Edits, String>,
    ) -> Result<Outcome> {
        let mut done = 0;
        loop {
            let unsuspended = Unsuspended::begin();
            match self.transact(hosts, done, &prepare) {
                Ok(count) => done += count,
                Err(error) => {
                    // This frees the locks, so it goes before the guard.
                    drop(self.connection);
                    if done == 0 {
                        return Err(error);
                    }
                    notify(self.conf).ok();
                    self.outcome.failed.extend(hosts[done..].iter().map(|name| (name.clone(), format!("{error:#}"))));
                    return Ok(self.outcome);
                }
            }
            drop(unsuspended);
            if done == hosts.len() {
                return self.finish();
            }
            sleep(self.connection.database.pause());
        }
    }

    /// Writes some hosts from `first` on, and says how many.
    fn transact(&mut self, hosts: &[NodeName], first: usize, prepare: Prepare) -> Result<usize> {
        let names = &self.planner.settings.properties;
        let batch = &hosts[first..hosts.len().min(first + BATCH_HOSTS)];
        self.connection.database.lock()?;
        let start = Instant::now();
        let state = self.connection.read(Scope::Nodes(batch), names)?;
        let locked = self.planner.refreshed(&state);
        let mut columns = state.columns.keys().cloned().collect_vec();
        let mut lacks_rule = self.rule != Rule::Never && locked.lacks_rule(true);
        // On MySQL this commits, so it is done between hosts.
        let mut extend_schema = |this: &mut Self, needed: Vec<String>, rule: bool| {
            let db = &mut this.connection.database;
            for column in needed {
                if !columns.contains(&column) {
                    let added = db.add_column(&column, names.is_numeric(&column));
                    added.with_context(|| format!("cannot add the property {column}"))?;
                    columns.push(column);
                }
            }
            if rule && std::mem::take(&mut lacks_rule) {
                db.add_rule(&rule::text(names.gpu.as_str())).context("cannot add the admission rule")?;
            }
            anyhow::Ok(())
        };
        let (for_fleet, rule) = (std::mem::take(&mut self.columns), self.rule == Rule::Now);
        extend_schema(self, for_fleet, rule)?;

        let (mut count, mut levels, unlogged) = (0, Vec::new(), names.unlogged());
        while count < batch.len() && (count == 0 || start.elapsed() < BATCH_TIME) {
            let (name, edits) = (&batch[count], prepare(&locked, first + count));
            count += 1;
            let written = match edits {
                Ok(mut edits) if !edits.is_empty() => {
                    extend_schema(self, locked.missing_columns(&edits), true)?;
                    // Somebody may have taken ids since the last transaction.
                    for level in edits.new_levels() {
                        if !levels.contains(&level) {
                            levels.push(level);
                            self.skip_logged_ids(level)?;
                            let highest = self.connection.database.highest_id(names.of(level))?;
                            self.next.0.entry(level).and_modify(|next| *next = (highest + 1).max(*next));
                        }
                    }
                    edits.number(&mut self.next);
                    self.pending
                        .extend(edits.values().find(|(column, _)| column == "next_state").map(|_| name.clone()));
                    self.connection.database.edit(&edits, &unlogged).map_err(|error| format!("{error:#}"))
                }
                other => other.map(drop),
            };
            self.outcome.failed.extend(written.err().map(|cause| (name.clone(), cause)));
        }
        self.connection.database.commit()?;
        Ok(count)
    }

    /// A server that is down reads the database when it starts, so only a pending state is worth waiting for.
    fn finish(mut self) -> Result<Outcome> {
        if notify(self.conf).is_ok() && !self.pending.is_empty() {
            let (start, names) = (Instant::now(), &self.planner.settings.properties);
            let waits = |row: &Row| {
                row.next_state().is_some() && [mark::DEFINED, mark::ADOPTED].iter().any(|word| row.is_marked(word))
            };
            while start.elapsed() < SERVER_DEADLINE
                && self.connection.read(Scope::Nodes(&self.pending), names)?.rows.iter().any(waits)
            {
                sleep(Duration::from_millis(200));
            }
        }
        Ok(self.outcome)
    }
}

/// `ChState` makes the server apply `next_state`, and `Term` makes it schedule. OAR 3 passes both on to ZeroMQ.
fn notify(conf: &OarConf) -> Result<()> {
    for command in ["ChState\n", "Term\n"] {
        let mut addresses = conf.server()?.to_socket_addrs()?;
        let server = addresses.find_map(|address| TcpStream::connect_timeout(&address, SERVER_DEADLINE).ok());
        server.context("OAR's server does not answer")?.write_all(command.as_bytes())?;
    }
    Ok(())
}
