//! The collector's lanes and the commands as coroutines, each of which gives way wherever a real one could be overtaken.

use std::{cell::Cell, rc::Rc, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::{
    reading::Reading,
    world::{Call, Shared, index},
};
use crate::{
    collector::{
        Entry,
        admin::Admin,
        config::Config,
        lanes::{Environment, Heard, Held, Lanes, Lock, PATIENCE},
        store::Store,
    },
    drift::Time,
    fabric::Dump,
    scheduler::{Kind, Scheduler, Scope},
};

/// What the processes on the collector's host share.
pub struct Server {
    pub world: Shared,
    pub store: Store,
    pub locks: [Rc<Cell<bool>>; 2],
    /// By lane, as `locks`: news has come since the lane last began.
    pub news: [Cell<bool>; 2],
}

pub enum Pause {
    For(u64),
    /// Until this lane has news, at the longest.
    Rest(Lock, u64),
}

pub struct Process {
    body: Coroutine<(), Pause, ()>,
    pub wakes_at: u64,
    pub rests: Option<Lock>,
}

pub struct Simulated<'a> {
    pub server: &'a Server,
    yielder: &'a Yielder<(), Pause>,
    /// A command keeps the one that it started with.
    config: Option<Arc<Config>>,
}

struct Locked(Rc<Cell<bool>>);

impl Drop for Locked {
    fn drop(&mut self) {
        self.0.set(false);
    }
}

impl Process {
    pub fn start(
        server: &Rc<Server>,
        heard: Rc<Heard>,
        config: Option<Arc<Config>>,
        body: impl FnOnce(Lanes, &Simulated) + 'static,
    ) -> Self {
        let server = server.clone();
        let body = Coroutine::new(move |yielder, ()| {
            let env = Simulated { server: &server, yielder, config };
            body(Lanes { env: &env, store: &server.store, heard: &heard }, &env);
        });
        Self { body, wakes_at: 0, rests: None }
    }

    /// As `daemon::fencer`.
    pub fn fence_lane(server: &Rc<Server>, heard: Rc<Heard>) -> Self {
        Self::start(server, heard, None, |lanes, env| {
            loop {
                env.server.news[Lock::Fence as usize].set(false);
                let round = lanes.fence_round(PATIENCE).unwrap_or_default();
                env.server.news[Lock::Definition as usize].update(|news| news || round.moved);
                env.yielder.suspend(Pause::Rest(Lock::Fence, if round.hurry { 100 } else { 1000 }));
            }
        })
    }

    /// As `daemon::reconciler`.
    pub fn definition_lane(server: &Rc<Server>, heard: Rc<Heard>) -> Self {
        Self::start(server, heard, None, |lanes, env| {
            loop {
                let Ok(Some(lock)) = env.lock(lanes.store, Lock::Definition, Duration::MAX) else { continue };
                env.server.news[Lock::Definition as usize].set(false);
                let began = env.server.world.get().now;
                let summary = lanes.pass(&lock, None);
                drop(lock);
                summary.iter().for_each(|summary| env.server.world.get().check_summary(summary, began));
                let is_calm = summary.is_ok_and(|summary| !summary.in_motion);
                env.yielder.suspend(Pause::Rest(Lock::Definition, if is_calm { 20_000 } else { 2000 }));
                env.pause(1000);
            }
        })
    }

    /// As `daemon::inspector`, with one check at a time.
    pub fn inspector(server: &Rc<Server>) -> Self {
        Self::start(server, Rc::default(), None, |lanes, env| {
            let world = || env.server.world.get();
            loop {
                env.pause(1500);
                let asked = world().now;
                for check in lanes.due_repair_checks(&[], 1).unwrap_or_default() {
                    let (node, takes) = (index(&check.node), world().random.u64(..3000));
                    world().begin_repair_check(node, asked);
                    let began = world().now;
                    env.pause(takes);
                    let passes = world().end_repair_check(node, began);
                    lanes.conclude(&check, (!passes).then_some("it found errors")).ok();
                    env.server.news[Lock::Fence as usize].set(true);
                }
            }
        })
    }

    pub fn command(server: &Rc<Server>, command: impl FnOnce(&Admin) -> Result<()> + 'static) -> Self {
        let config = server.world.get().config.clone();
        Self::start(server, Rc::default(), Some(config), |lanes, env| {
            let result = command(&Admin(lanes));
            env.server
                .world
                .get()
                .note(|| format!("the command ends: {:?}", result.map_err(|error| format!("{error:#}"))));
        })
    }

    /// Lets it run until it next gives way. Says whether it is still there.
    pub fn resume(&mut self, now: u64) -> bool {
        let CoroutineResult::Yield(pause) = self.body.resume(()) else { return false };
        (self.wakes_at, self.rests) = match pause {
            Pause::For(time) => (now + time, None),
            Pause::Rest(lane, time) => (now + time, Some(lane)),
        };
        true
    }
}

impl Simulated<'_> {
    /// First sits through the call to the scheduler that was just made.
    pub fn pause(&self, time: u64) {
        let world = &self.server.world;
        let call = world.get().call.take();
        match call {
            None => {}
            Some(Call::Wait(time)) => self.yielder.suspend(Pause::For(time)),
            Some(Call::Activate) => {
                let distribution = world.get().random.u64(100..5000);
                let restarts = world.get().restarts_slurmd;
                self.yielder.suspend(Pause::For(distribution));
                world.get().load_files();
                self.yielder.suspend(Pause::For(500));
                if restarts {
                    world.get().restart_due_slurmds();
                }
            }
        }
        self.yielder.suspend(Pause::For(time));
    }
}

impl Environment for Simulated<'_> {
    fn config(&self) -> Arc<Config> {
        self.pause(1);
        self.config.clone().unwrap_or_else(|| self.server.world.get().config.clone())
    }

    fn announce(&self, entry: &Entry) {
        self.server.world.get().check_entry(entry, &self.server.store);
    }

    fn logs(&self) -> bool {
        true
    }

    fn now(&self) -> Time {
        self.pause(1);
        self.server.world.get().time()
    }

    fn read(&self, kind: Kind, config: &Config, _: Scope) -> Result<Box<dyn Scheduler>> {
        let world = &self.server.world;
        let latency = world.get().latency();
        self.pause(latency / 2);
        let (hosts, controller_started, is_up) = {
            let world = world.get();
            (world.hosts.clone(), world.controllers.started, world.now >= world.down_until)
        };
        self.pause(latency / 2);
        ensure!(is_up, "the scheduler is down");
        Ok(Box::new(Reading { world: world.clone(), kind, mode: config.mode, hosts, controller_started }))
    }

    fn dump(&self, _: &Config) -> Result<Dump> {
        let dump = self.server.world.get().cables.dump();
        self.pause(300);
        dump
    }

    fn lock(&self, _: &Store, lock: Lock, patience: Duration) -> Result<Option<Held>> {
        let (taken, mut waited) = (&self.server.locks[lock as usize], 0);
        self.pause(1);
        while taken.get() {
            if Duration::from_millis(waited) >= patience {
                return Ok(None);
            }
            let step = if waited < 400 { 50 } else { 250 };
            self.pause(step);
            waited += step;
        }
        taken.set(true);
        Ok(Some(Box::new(Locked(taken.clone()))))
    }
}
