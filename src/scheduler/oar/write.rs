//! Writes to OAR in short transactions, so that a fence never waits long for its tables, and tells its server.

use std::{
    collections::BTreeMap,
    io::Write,
    net::{TcpStream, ToSocketAddrs},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::{
    conf::OarConf,
    db::{self, Connection, Detail, Locked},
    edit::{Edits, NextIds, Update},
    habits::Habits,
    plan::Planner,
    rule,
    settings::{Level, OWNER},
    state::Row,
};
use crate::{
    hardware::NodeName,
    scheduler::{Mode, Outcome, Scope, WriteOrder},
    service::Unsuspended,
};

const SERVER_DEADLINE: Duration = Duration::from_secs(3);
const LOCK_DEADLINE: Duration = Duration::from_secs(15);
const LOCK_PAUSE: Duration = Duration::from_secs(1);
/// A transaction takes further hosts for this long after its first. To count the reading and the search for ids too
/// would leave one host to each transaction on a large table.
const BATCH_TIME: Duration = Duration::from_millis(300);
/// How many hosts are read for one transaction.
const BATCH_HOSTS: usize = 48;

/// The edits for the host with this index, from rows that cannot change any more; or why it is not written.
type EditsOf<'a> = &'a dyn Fn(&Planner, usize) -> Result<Edits, String>;

pub struct Writer<'a> {
    conf: &'a OarConf,
    connection: Connection<'a>,
    detail: Detail,
    /// The fences that are in effect and have no log rows yet.
    unlogged: Vec<Update>,
    /// From before the lock.
    planner: &'a Planner<'a>,
    /// What is added even if no host here needs it.
    fleet_columns: Vec<String>,
    fleet_rule: bool,
    /// A missing admission rule is added with the next host.
    rule_allowed: bool,
    added_columns: Vec<String>,
    next: NextIds,
    /// The hosts on which the server has a state to apply.
    pending: Vec<NodeName>,
    outcome: Outcome,
}

impl<'a> Writer<'a> {
    pub fn connect(conf: &'a OarConf, planner: &'a Planner<'a>, detail: Detail) -> Result<Self> {
        let (connection, next) = (db::connect(conf, Mode::Write)?, NextIds(BTreeMap::new()));
        let (fleet_columns, fleet_rule, rule_allowed, added_columns, pending, outcome) = Default::default();
        Ok(Self {
            conf,
            connection,
            detail,
            unlogged: Vec::new(),
            planner,
            fleet_columns,
            fleet_rule,
            rule_allowed,
            added_columns,
            next,
            pending,
            outcome,
        })
    }

    /// Does what is slow before the lock, which stops OAR's own work.
    pub fn prepare(&mut self, order: &WriteOrder, habits: &Habits) -> Result<()> {
        let mut writes = false;
        let all = order.fleet.iter().filter(|_| order.cluster).map(|node| self.planner.node(node, None, habits).1);
        for edits in all.filter(|edits| !edits.optional) {
            writes |= !edits.is_empty();
            self.fleet_columns.extend(self.planner.missing_columns(&edits));
        }
        (self.fleet_rule, self.rule_allowed) = (order.cluster && self.planner.lacks_rule(writes), true);
        // The first host to need new ids most often needs all kinds, and a later one catches up under the lock.
        let mut edits = order.nodes.iter().map(|it| self.planner.node(it.node, None, habits).1);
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

    pub fn run(mut self, hosts: &[NodeName], edits_of: EditsOf) -> Result<Outcome> {
        let mut done = 0;
        loop {
            let unsuspended = Unsuspended::begin();
            match self.transact(hosts, done, edits_of) {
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
    fn transact(&mut self, hosts: &[NodeName], first: usize, edits_of: EditsOf) -> Result<usize> {
        let batch = &hosts[first..hosts.len().min(first + BATCH_HOSTS)];
        self.begin()?;
        let state = self.connection.read(Scope::Nodes(batch), &self.planner.settings.properties, self.detail)?;
        let locked = self.planner.refreshed(&state);
        let for_fleet = self.fleet_columns.drain(..).filter(|column| !state.columns.contains_key(column)).collect();
        self.extend_schema(&locked, for_fleet, self.fleet_rule)?;

        let (mut count, mut checked, mut start) = (0, Vec::new(), None);
        while count < batch.len() && start.is_none_or(|start: Instant| start.elapsed() < BATCH_TIME) {
            match edits_of(&locked, first + count) {
                Ok(edits) if edits.is_empty() => {}
                Ok(edits) => {
                    self.extend_schema(&locked, locked.missing_columns(&edits), !edits.optional)?;
                    self.write_host(&batch[count], edits, &mut checked)?;
                }
                Err(cause) => drop(self.outcome.failed.insert(batch[count].clone(), cause)),
            }
            count += 1;
            start.get_or_insert_with(Instant::now);
        }
        self.connection.database.end("COMMIT")?;
        Ok(count)
    }

    fn begin(&mut self) -> Result<()> {
        if self.detail == Detail::Fences { self.connection.database.share() } else { lock(&mut self.connection) }
    }

    /// A fence is worth more than its log rows, so they come afterwards, and only if that is quick.
    fn log_fences(&mut self) {
        let (db, rows) = (&mut self.connection.database, std::mem::take(&mut self.unlogged));
        let _unsuspended = Unsuspended::begin();
        let logged = db.share().and_then(|()| db.log(&rows)).and_then(|()| db.end("COMMIT"));
        if let Err(error) = logged {
            let cause =
                if error.is::<Locked>() { "is locked".into() } else { format!("cannot be written ({error:#})") };
            self.outcome
                .notes
                .push(format!("resource_logs {cause}, and has no rows for the fences just set or lifted"));
        }
    }

    /// Adding a column commits on MySQL, so this is done between hosts.
    fn extend_schema(&mut self, locked: &Planner, columns: Vec<String>, rule: bool) -> Result<()> {
        let (db, names) = (&mut self.connection.database, &locked.settings.properties);
        for column in columns {
            if !self.added_columns.contains(&column) {
                db.add_column(&column, names.is_numeric(&column))
                    .with_context(|| format!("cannot add the property {column}"))?;
                self.added_columns.push(column);
            }
        }
        if rule && std::mem::take(&mut self.rule_allowed) && locked.lacks_rule(true) {
            db.add_rule(&rule::text(names.gpu.as_str())).context("cannot add the admission rule")?;
        }
        Ok(())
    }

    /// Somebody may take ids between two transactions. `checked` has the levels that this one has looked at.
    fn write_host(&mut self, name: &NodeName, mut edits: Edits, checked: &mut Vec<Level>) -> Result<()> {
        let names = &self.planner.settings.properties;
        for level in edits.new_levels() {
            if !checked.contains(&level) {
                checked.push(level);
                self.skip_logged_ids(level)?;
                let highest = self.connection.database.highest_id(names.of(level))?;
                self.next.0.entry(level).and_modify(|next| *next = (highest + 1).max(*next));
            }
        }
        edits.number(&mut self.next);
        self.pending.extend(edits.values().find(|(column, _)| column == "next_state").map(|_| name.clone()));
        match self.connection.edit(&edits, &names.unlogged(), self.detail) {
            Ok(()) if self.detail == Detail::Fences => self.unlogged.extend(edits.updates),
            Ok(()) => {}
            Err(error) => drop(self.outcome.failed.insert(name.clone(), format!("{error:#}"))),
        }
        Ok(())
    }

    /// A server that is down reads the database when it starts, so only a pending state is worth waiting for.
    fn finish(mut self) -> Result<Outcome> {
        if !self.unlogged.is_empty() {
            self.log_fences();
        }
        if notify(self.conf).is_ok() && !self.pending.is_empty() {
            let (start, names) = (Instant::now(), &self.planner.settings.properties);
            let waits = |row: &Row| row.next_state().is_some() && row.get(OWNER).is_some();
            while start.elapsed() < SERVER_DEADLINE
                && self.connection.read(Scope::Nodes(&self.pending), names, Detail::Fences)?.rows.iter().any(waits)
            {
                sleep(Duration::from_millis(200));
            }
        }
        Ok(self.outcome)
    }
}

/// Asks again and again, so that OAR and our fences get through in between.
pub fn lock(connection: &mut Connection) -> Result<()> {
    let start = Instant::now();
    loop {
        match connection.database.lock() {
            Err(error) if error.is::<Locked>() && start.elapsed() < LOCK_DEADLINE => {
                connection.database.end("ROLLBACK")?;
                sleep(LOCK_PAUSE);
            }
            locked => return locked,
        }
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
