//! One run: a small cluster, a hundred faults, and then calm, in which everything has to come right.

use std::{
    fmt,
    path::Path,
    rc::Rc,
    sync::{Arc, Mutex},
};

use rusqlite::Connection;

use super::{
    faults::{COMMAND, INSPECTOR, SURVEYOR},
    machine::{Driver, Machine, NODES},
    model::Host,
    process::{Process, Server},
    promises,
    site::Site,
    slurm::{self, Controllers},
    slurm_faults::Boot,
    world::{NAMES, Shared, World},
};
use crate::{
    collector::{
        intake::{self, Aftermath, Rejection, Submission},
        lanes::{Heard, Lock},
        store::{MIGRATIONS, Store},
    },
    drift::EventKind,
    health::{Cause, Occasion},
    protocol::Receipt,
    scheduler::{Kind, Mode},
};

pub const FAULTS_PER_RUN: u64 = 100;
/// Times are in milliseconds.
const REPORT_INTERVAL: std::ops::Range<u64> = 1000..5000;
const TRACE_LINES: usize = 70;

pub struct Run {
    seed: u64,
    pub server: Rc<Server>,
    /// The definition lane, the fence lane, a command, the repair checks and the dumps.
    pub processes: [Option<Process>; 5],
    pub heard: Rc<Heard>,
    pub site: Site,
    pub next_report: [u64; NODES],
    /// Each node's second machine, with the runs of the boot gate that it has yet to make.
    pub clones: [Option<(Machine, u32)>; NODES],
    pub boots: [Option<Boot>; NODES],
    /// Reports that are held up on their way, with the time at which they arrive.
    pub late: Vec<(u64, usize, Machine)>,
    pub restart_at: Option<u64>,
    pub full_until: Option<u64>,
    pub is_calm: bool,
    steps: u64,
}

pub struct Failure {
    pub seed: u64,
    what: String,
    pub trace: Vec<String>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HWMUSTER_SIMULATED_SEED={} breaks {}", self.seed, self.what)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("HWMUSTER_SIMULATED_SEED={} panics", self.seed);
            // Unwinding a coroutine during a panic would abort.
            std::mem::forget(std::mem::take(&mut self.processes));
        }
    }
}

impl Run {
    pub fn new(seed: u64, traces: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let site =
            Site::new([Kind::Oar, Kind::Slurm, Kind::Gridengine][(seed % 3) as usize], seed % 4 == 1, &mut random);
        let next_report = std::array::from_fn(|_| if random.u8(..5) == 0 { random.u64(..60_000) } else { 0 });
        let keeps_reasons = site.kind == Kind::Slurm && random.bool();
        // munge allows five minutes between two clocks.
        let mut skew = || random.i64(-150..150);
        let controllers = Controllers { skews: [skew(), skew()], started: -1000, backup_hangs_until: 0 };
        let mut slurm = || slurm::Node { keeps_reasons, skew: skew(), slurmd_started: -1000, ..Default::default() };
        let hosts = std::array::from_fn(|_| Host { slurm: slurm(), ..Host::default() });
        let mut world = World {
            now: 0,
            kind: site.kind,
            config: Arc::new(site.config().unwrap()),
            machines: std::array::from_fn(|node| Machine::new(10 * node as u32)),
            hosts,
            controllers,
            cables: Default::default(),
            cable_faults: 0,
            job_odds: random.choice([20, 20, 250]).unwrap(),
            restarts_slurmd: random.bool(),
            is_disk_full: false,
            down_until: 0,
            slow_until: 0,
            flaky_until: 0,
            in_flight: Vec::new(),
            call: None,
            oracle: Default::default(),
            trace: traces.then(Vec::new),
            random,
        };
        if site.keeps_files {
            world.define_all_by_hand(&site);
        }
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch(&MIGRATIONS.concat()).unwrap();
        let (world, store) = (Shared(Arc::new(Mutex::new(world))), Store::new(db, Path::new("simulated")));
        let server = Rc::new(Server { world, store, locks: Default::default(), news: Default::default() });
        let (processes, heard, clones, boots, late, full_until) = Default::default();
        Self {
            seed,
            server,
            processes,
            heard,
            site,
            next_report,
            clones,
            boots,
            late,
            restart_at: Some(0),
            full_until,
            is_calm: false,
            steps: 0,
        }
    }

    pub fn world(&self) -> std::sync::MutexGuard<'_, World> {
        self.server.world.get()
    }

    /// Gives the number of steps.
    pub fn finish(mut self) -> Result<u64, Failure> {
        let mut time = 4000;
        for _ in 0..FAULTS_PER_RUN {
            self.run_until(time)?;
            self.inject();
            // Faults come in bursts, so that they meet each other, and with pauses, so that deadlines run out.
            let longest = [30, 300, 1500, 6000][self.world().random.usize(..4)];
            time += self.world().random.u64(..longest);
        }
        if self.seed.is_multiple_of(10) {
            return self.leave().map(|()| self.steps);
        }
        self.converge()?;
        if self.site.has_fabric && !self.site.keeps_files {
            self.converge_places()?;
        }
        if self.seed % 10 < 4 && !self.site.keeps_files {
            self.rename()?;
        }
        Ok(self.steps)
    }

    pub fn run_for(&mut self, time: u64) -> Result<(), Failure> {
        let now = self.world().now;
        self.run_until(now + time)
    }

    pub fn run_until(&mut self, end: u64) -> Result<(), Failure> {
        loop {
            let has_news = |process: &Process| process.rests.is_some_and(|lane| self.server.news[lane as usize].get());
            let wakings =
                self.processes.each_ref().map(|it| it.as_ref().map(|it| if has_news(it) { 0 } else { it.wakes_at }));
            let others = self.next_report.into_iter().chain(self.late.iter().map(|it| it.0)).chain(self.restart_at);
            let effect = self.world().in_flight.iter().map(|it| it.0).min();
            let next =
                wakings.into_iter().flatten().chain(others).chain(self.full_until).chain(effect).fold(end, u64::min);
            let now = {
                let world = &mut *self.server.world.get();
                world.now = world.now.max(next);
                let is_away = self.restart_at.is_some() || world.now < world.down_until.max(world.flaky_until);
                world.oracle.excuse_until(if is_away { world.now } else { 0 });
                world.cables.is_approved &= self.processes[COMMAND].is_some();
                world.check_step(&self.server.store);
                world.schedule(!self.is_calm, &self.server.store);
                world.now
            };
            if self.full_until.take_if(|until| *until <= now).is_some() {
                self.fill_disk(false);
            } else if self.restart_at.take_if(|time| *time <= now).is_some() {
                self.world().note(|| "the collector starts".into());
                self.heard = Rc::default();
                self.processes[Lock::Definition as usize] =
                    Some(Process::definition_lane(&self.server, self.heard.clone()));
                self.processes[Lock::Fence as usize] = Some(Process::fence_lane(&self.server, self.heard.clone()));
                self.processes[INSPECTOR] = self.site.checks_repairs.then(|| Process::inspector(&self.server));
                self.processes[SURVEYOR] = self.site.has_fabric.then(|| Process::surveyor(&self.server));
            } else if let Some(due) = self.late.iter().position(|it| it.0 <= now) {
                let (_, node, machine) = self.late.remove(due);
                self.deliver(node, &machine, "a late report");
            } else if let Some(node) = self.next_report.iter().position(|&time| time <= now) {
                self.report(node);
            } else if let Some(which) = wakings.iter().position(|time| time.is_some_and(|time| time <= now)) {
                self.processes[which].take_if(|process| !process.resume(now));
            }
            self.steps += 1;
            let world = &mut *self.server.world.get();
            world.check_step(&self.server.store);
            if let Some((node, what)) = world.oracle.broken.take() {
                let is_about_another =
                    |line: &String| NAMES.iter().enumerate().any(|(it, name)| Some(it) != node && line.contains(name));
                let mut trace = world.trace.take().unwrap_or_default();
                trace.retain(|line| what.starts_with("P3") || what.contains("brake") || !is_about_another(line));
                let trace = trace.split_off(trace.len().saturating_sub(TRACE_LINES));
                return Err(Failure { seed: self.seed, what: format!("{what} (on {})", world.kind), trace });
            } else if now >= end {
                return Ok(());
            }
        }
    }

    pub fn fill_disk(&self, is_full: bool) {
        self.sql(&format!("PRAGMA query_only = {is_full}"));
        self.world().is_disk_full = is_full;
    }

    pub fn sql(&self, statements: &str) {
        self.server.store.db.execute_batch(statements).unwrap();
    }

    /// The node's agent reports, and so does its clone's.
    fn report(&mut self, node: usize) {
        let now = self.world().now;
        self.next_report[node] = now + self.server.world.get().random.u64(REPORT_INTERVAL);
        if !self.follow_boot(node) {
            return;
        }
        let machine = self.world().machines[node].clone();
        let receipt = self.deliver(node, &machine, "its report");
        let is_acknowledged = receipt.is_some();
        if is_acknowledged {
            let world = &mut *self.world();
            let memory = &mut world.oracle.nodes[node];
            if memory.boot.replace(machine.boot).is_some_and(|before| before != machine.boot) {
                // A command that is under way may be its release.
                let is_due = self.site.burns_in_each_boot && self.processes[COMMAND].is_none();
                memory.owes_burn_in = is_due && world.config.mode != Mode::Audit;
            }
            // A driver that is starting says nothing, so the word before it stands.
            if machine.driver != Driver::Starting {
                (memory.said, memory.forgotten) = (Some((machine, now)), false);
                let stored = || promises::stored(&self.server.store, node);
                let is_whole =
                    || stored().is_some_and(|it| it.watch.faults.is_empty() && it.watch.differences.is_empty());
                let is_excused = memory.past_is_lost || memory.brake_waived || memory.fence_waived;
                if let Some(stored) = self.site.keeps_files.then(stored).flatten() {
                    world.note_sightings(node, &stored);
                }
                if is_excused && world.fits(node) && world.hosts[node].fence.is_none() && is_whole() {
                    let (memory, has_command) = (&mut world.oracle.nodes[node], self.processes[COMMAND].is_some());
                    memory.past_is_lost = false;
                    memory.brake_waived &= has_command;
                    memory.fence_waived &= has_command;
                }
            }
        }
        let is_synced = receipt.is_some_and(|receipt| receipt.synced);
        if is_synced {
            self.world().pass_gate(node);
        }
        self.follow_report(node, is_synced);
        match self.clones[node].clone() {
            Some((_, 0)) if is_acknowledged => self.clones[node] = None,
            Some((clone, left @ 1..)) => {
                (0..3).for_each(|_| _ = self.deliver(node, &clone, "a clone's report"));
                self.clones[node] = Some((clone, left - 1));
            }
            _ => {}
        }
    }

    /// Tells the oracle what a report may be fenced for, and gives the occasion that it is sent on.
    fn note_causes(&self, node: usize, machine: &Machine, is_its_own: bool) -> Occasion {
        let watch = promises::stored(&self.server.store, node).map(|it| it.watch);
        let world = &mut *self.world();
        let is_open = world.hosts[node].fence.is_none() && !world.is_recent(world.oracle.nodes[node].last_fenced[0]);
        let memory = &mut world.oracle.nodes[node];
        if is_open && watch.as_ref().is_some_and(|it| !it.is_suspect()) {
            memory.causes.clear();
            memory.skips_check &= self.processes[COMMAND].is_some();
        }
        memory.causes.extend(machine.causes(10 * node as u32));
        memory.causes.extend((memory.has_changed || watch.is_some_and(|it| it.flapping)).then_some(Cause::Gpu));
        memory.is_releasing &= self.processes[COMMAND].is_some();
        memory.released_xid = machine.xid.filter(|_| memory.is_releasing).or(memory.released_xid);
        match world.random.u8(..8) {
            0 if is_its_own && !self.is_calm => Occasion::GateClosing,
            1 if is_its_own && !self.is_calm => Occasion::Event,
            _ => Occasion::Timer,
        }
    }

    /// As an agent and `daemon::writer` do it. Gives the answer, if it was acknowledged.
    pub fn deliver(&self, node: usize, machine: &Machine, what: &str) -> Option<Receipt> {
        if self.restart_at.is_some() {
            return None;
        }
        let (store, now) = (&self.server.store, self.world().time());
        let config = self.world().config.clone();
        self.world().oracle.nodes[node].has_changed |= what != "its report" || !machine.is_as_new(10 * node as u32);
        let occasion = self.note_causes(node, machine, what == "its report");
        let mut aftermath = Aftermath::default();
        let mut send = |report| {
            let (digest, boot_id) = (machine.digest().into(), Some(machine.boot.to_string().into()));
            let submission = Submission {
                node: NAMES[node].parse().unwrap(),
                digest,
                boot_id,
                occasion,
                report,
                allowed: None,
                saved: None,
            };
            store.atomically(|| intake::take(store, submission, now, &config, &mut aftermath))
        };
        let mut answer = send(None);
        if let Ok(Err(Rejection::UnknownDigest)) = answer {
            answer = send(Some(machine.report(NAMES[node])));
        }
        let verdict = answer.ok()?;
        if aftermath.changed || verdict.is_err() || what != "its report" {
            self.world()
                .note(|| format!("{} {what}, boot {}: {}: {verdict:?}", NAMES[node], machine.boot, machine.digest()));
        }
        aftermath.entries.iter().for_each(|entry| self.world().note(|| format!("log: {entry}")));
        if aftermath.entries.iter().any(|entry| entry.event.kind == EventKind::Recovered) {
            let world = &mut *self.world();
            world.oracle.nodes[node].last_fenced[0] = Some(world.now);
        }
        self.note_repair_owed(node);
        self.heard.note(aftermath.heard);
        self.server.news[Lock::Fence as usize].update(|news| news || aftermath.urgent);
        self.server.news[Lock::Definition as usize].update(|news| news || aftermath.changed);
        verdict.ok()
    }
}
