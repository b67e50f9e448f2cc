//! Brings written files into effect: delivers them, has the daemons load them, reads back, and rolls back.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;

use super::{
    cluster::Cluster,
    drain::is_verdict,
    journal::{Effect, Pending, Starts},
    live::{LiveNode, now},
    managed::Files,
    pairs::fold,
    progress::Stage,
    version::Version,
    write::Ordered,
};
use crate::scheduler::Outcome;

/// How long we wait for a slurmd to register. A slower one is seen by a later run.
const REGISTRATION: Duration = Duration::from_secs(10);
/// How long a controller gets to answer after the command that should have started it failed.
const LAST_CHANCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(250);

impl Cluster {
    pub fn bring_into_effect(&mut self, ordered: &Ordered, outcome: &mut Outcome) -> Result<()> {
        self.activate(ordered, outcome)?;
        let mut next = self.managed.clone();
        let mut undone = Vec::new();
        for name in self.at_stage(Stage::Rejected) {
            let Some(before) = self.journal.pending.get_mut(&name).and_then(|it| it.before.take()) else { continue };
            let cause = format!("{}. Its earlier lines were put back", self.rejection(&name));
            outcome.failed.extend(ordered.get(&name).map(|node| (node.clone(), cause)));
            undone.push(name.clone());
            next.nodes.insert(name, before);
        }
        // Left in the line, the drain would come back whenever the controller loses its state.
        for name in self.at_stage(Stage::Tidying) {
            // If Slurm has overwritten the reason before it was recorded, only the line shows that the drain is ours.
            let hidden = self.live_node(&name).is_some_and(|node| is_verdict(&node.reason));
            if !hidden || self.our_drain(&name).is_none() || self.fences.drains.contains_key(&name) {
                next.nodes.entry(name).and_modify(|definition| definition.drained = None);
            }
        }
        if next != self.managed {
            self.forget_finished();
            self.repartition(&mut next, false);
            self.commit(next)?;
            if !undone.is_empty() {
                outcome.notes.push(format!("rolled back {}", fold(undone.iter().map(String::as_str))));
            }
            self.activate(ordered, outcome)?;
        }
        self.restore_reasons()
    }

    fn activate(&mut self, ordered: &Ordered, outcome: &mut Outcome) -> Result<()> {
        self.deliver(outcome)?;
        if self.deployed.is_some() {
            self.journal.fallback = None;
            return Ok(());
        }
        if (self.is_unloaded() || !self.at_stage(Stage::Controller).is_empty()) && !self.load(outcome)? {
            return Ok(());
        }
        let Some(command) = self.settings.restart_slurmd.clone() else { return Ok(()) };
        let stale = self.at_stage(Stage::Slurmd).into_iter().filter(|name| ordered.contains_key(name)).collect_vec();
        // The slurmd of a new node cannot have been running, since it stops if it finds no line for itself.
        let is_loaded = |name: &str| self.stage(name).is_none_or(|stage| stage > Stage::Controller);
        let added = self.journal.pending.iter().filter(|(name, it)| it.needs_start && is_loaded(name));
        let added = added.map(|(name, _)| name.clone()).collect_vec();
        let list = fold(stale.iter().chain(&added).map(String::as_str));
        if !list.is_empty() {
            let restarted = self.tools.configured("restart_slurmd", &command, &[("HWMUSTER_NODES", &list)]);
            outcome.notes.push(match &restarted {
                Ok(()) => format!("restarted slurmd on {list}"),
                Err(cause) => format!("could not restart slurmd on {list}: {cause:#}"),
            });
            for name in added {
                self.journal.pending.entry(name).and_modify(|pending| pending.needs_start = false);
            }
            self.await_registration(&stale);
            // As failures, so that the command is not run again at every pass.
            let silent = stale.iter().filter(|name| self.stage(name) == Some(Stage::Slurmd));
            let cause = "its slurmd has not registered since `restart_slurmd` ran. Start it";
            outcome.failed.extend(silent.map(|name| (ordered[name].clone(), cause.to_owned())));
        }
        Ok(())
    }

    fn deliver(&mut self, outcome: &mut Outcome) -> Result<()> {
        if self.journal.written.is_none() || self.journal.delivered.is_some() {
            self.note_starts();
            return Ok(());
        }
        if let Some(command) = self.settings.distribute.as_ref().filter(|_| self.deployed.is_none()) {
            let files = self.managed.file_names().map(|file| self.dir.join(file).display().to_string()).join(" ");
            // A node that is off must not hold up the others, unless the change is its own.
            let is_due = |name: &&String| {
                self.journal.pending.contains_key(*name) || !self.live_node(name).is_some_and(LiveNode::is_silent)
            };
            let nodes =
                fold(self.site.nodes.keys().chain(self.managed.nodes.keys()).filter(is_due).map(String::as_str));
            let backups = self.site.controller_hosts().iter().skip(1).join(",");
            let variables = [
                ("HWMUSTER_FILES", files.as_str()),
                ("HWMUSTER_NODES", &nodes),
                ("HWMUSTER_BACKUP_CONTROLLERS", &backups),
            ];
            self.tools.configured("distribute", command, &variables).context("the files are written but not loaded")?;
            outcome.notes.push("distributed the files".into());
        }
        // Whatever has started until now may have read the earlier files.
        let earlier = self.live.as_ref().map(|live| live.started).ok();
        if earlier.is_some() {
            self.await_first_registrations();
        }
        self.note_starts();
        self.journal.controller_start = self.live.as_ref().map(|live| live.started).ok().or(earlier).or(Some(0));

        let time = now();
        self.journal.delivered = Some(time);
        for pending in self.journal.pending.values_mut() {
            pending.delivered.get_or_insert(time);
        }
        self.journal.save(&self.dir)?;
        // Slurm tells its start times in seconds, and the next must differ.
        sleep(Duration::from_secs(1));
        Ok(())
    }

    /// For the changes that have none, and anew for those that the site has yet to deploy.
    fn note_starts(&mut self) {
        let Ok(live) = &self.live else { return };
        let is_due = |(name, pending): &(&String, &Pending)| pending.starts.is_none() || !self.is_deployed(name);
        for name in self.journal.pending.iter().filter(is_due).map(|(name, _)| name.clone()).collect_vec() {
            let shown = live.nodes.get(&name).and_then(|node| node.slurmd_started);
            self.journal.pending.entry(name).and_modify(|pending| {
                let slurmd = shown.or(pending.starts.map(|starts| starts.slurmd)).unwrap_or(0);
                pending.starts = Some(Starts { controller: live.started, slurmd });
            });
        }
    }

    /// A controller that has just started does not know yet which slurmds run, and an old one must not pass for new.
    fn await_first_registrations(&mut self) {
        self.poll_while(|cluster| {
            let deep =
                cluster.journal.pending.iter().filter(|(_, it)| it.effect == Effect::Deep && it.starts.is_none());
            let mut nodes = deep.filter_map(|(name, _)| cluster.live_node(name));
            nodes.any(|node| node.slurmd_started.is_none() && !node.is_silent() && !node.is("DOWN"))
        });
    }

    /// Has the controller load the files, or rolls them back. `false` means that it is left to the administrator.
    fn load(&mut self, outcome: &mut Outcome) -> Result<bool> {
        // Jobs may have started since.
        if self.live.is_ok() {
            self.ask_controller();
        }
        let restart = self.live.as_ref().map_or(true, |live| self.needs_restart(live, &self.managed));
        let fatal = self.lint(&self.managed).fatal(self.dialect().version);
        if self.live.is_err() {
            // A controller that somebody stopped stays stopped. One that never had a node is waiting for us.
            let never_ran = |files: &Files| files.parse().is_ok_and(|it| it.nodes.is_empty());
            let is_first =
                self.site.nodes.is_empty() && self.journal.fallback.as_ref().is_some_and(|it| never_ran(&it.files));
            if !(self.journal.activating || is_first) || !fatal.is_empty() {
                return Ok(false);
            }
        }
        if restart && self.settings.restart_controller.is_none() {
            self.journal.activating = false;
            return Ok(false);
        }
        if let Some(mistake) = fatal.first() {
            bail!("the files are written but not loaded, because of {mistake}");
        }
        self.journal.activating = false;
        self.tools.parse(&self.tools.conf).context("the files are written but not loaded, because of slurm.conf")?;
        self.check_loading(&self.managed).context("the files are written but not loaded")?;

        self.journal.activating = true;
        self.journal.save(&self.dir)?;
        // From here on, only a crash leaves it set in the journal.
        self.journal.activating = false;
        let told = self.tell_controller(restart);
        if !self.await_loading(told.is_ok()) {
            let silence =
                self.live.as_ref().err().cloned().unwrap_or("it runs on with other values than the files'".into());
            let cause = told.as_ref().err().map_or(silence, |cause| format!("{cause:#}"));
            let result = self.roll_back(told.is_ok(), outcome);
            let result =
                result.unwrap_or_else(|cause| format!("Going back to the earlier files failed too: {cause:#}"));
            bail!("slurmctld did not load the change ({cause}). {result}. See slurmctld's log");
        }
        outcome.notes.push(if restart { "restarted slurmctld" } else { "reconfigured Slurm" }.into());
        self.journal.fallback = None;
        // Every slurmd passes messages on to others, so all must learn of new nodes. Now a reconfigure is safe.
        if let Some(Err(cause)) = restart.then(|| self.tell_controller(false)) {
            outcome.notes.push(format!("could not make the nodes read the files: {cause:#}"));
        }
        self.journal.save(&self.dir)?;
        self.ask_controller();
        if self.live.as_ref().is_ok_and(|live| live.version >= Version::FULL_RECONFIGURE) {
            self.await_registration(&self.at_stage(Stage::Slurmd));
        }
        Ok(true)
    }

    fn tell_controller(&self, restart: bool) -> Result<()> {
        match (restart, &self.settings.restart_controller) {
            (false, _) => self.tools.scontrol(&["reconfigure"]).map(drop),
            (true, Some(command)) => self.tools.configured("restart_controller", command, &[]),
            (true, None) => Err(anyhow!("slurmctld must be restarted, and restart_controller is not set")),
        }
    }

    /// The exit status of a command proves nothing either way, so only the controller's own word counts.
    fn await_loading(&mut self, command_succeeded: bool) -> bool {
        let start = Instant::now();
        loop {
            self.ask_controller();
            if let Ok(live) = &self.live {
                let mut names = self.managed.partitions.iter().filter_map(|line| line.head("PartitionName"));
                let loaded = names.all(|name| live.partitions.contains_key(name))
                    && self.at_stage(Stage::Controller).is_empty()
                    && self.unloaded_places().is_empty();
                if loaded && (command_succeeded || !self.is_unloaded() || !self.journal.pending.is_empty()) {
                    return true;
                }
            }
            if start.elapsed() > if command_succeeded { self.settings.timeout } else { LAST_CHANCE } {
                return false;
            }
            sleep(POLL);
        }
    }

    fn await_registration(&mut self, names: &[String]) {
        self.poll_while(|cluster| {
            let is_silent = |name| cluster.live_node(name).is_some_and(LiveNode::is_silent);
            names.iter().any(|name| cluster.stage(name) == Some(Stage::Slurmd) && !is_silent(name))
        });
    }

    fn poll_while(&mut self, waits: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        loop {
            self.ask_controller();
            if start.elapsed() > REGISTRATION || !waits(self) {
                return;
            }
            sleep(POLL);
        }
    }

    /// Goes back to the files that the controller last ran with, and says how the cluster is left.
    fn roll_back(&mut self, was_told: bool, outcome: &mut Outcome) -> Result<String> {
        let fallback = self.journal.fallback.take().context("they are not known")?;
        self.journal.pending = fallback.pending;
        self.journal.activating = self.live.is_err();
        let mut earlier = fallback.files.parse()?;
        earlier.topology = earlier.topology.or_else(|| self.managed.topology.clone());
        self.swap(earlier)?;
        let delivered = self.deliver(outcome);
        if was_told || self.live.is_err() {
            self.check_loading(&self.managed)?;
            let told =
                self.tell_controller(self.live.as_ref().map_or(true, |live| self.needs_restart(live, &self.managed)));
            self.journal.activating = false;
            self.await_loading(told.is_ok());
            self.journal.activating = self.live.is_err();
        }
        let state = if self.live.is_ok() { "it runs" } else { "IT IS DOWN: start it" };
        delivered.map(|()| format!("The earlier files are back, and {state}"))
    }

    fn restore_reasons(&mut self) -> Result<()> {
        let lost = self
            .journal
            .pending
            .keys()
            .filter_map(|name| Some((self.lost_reason(name)?, name.as_str())))
            .into_group_map();
        if !lost.is_empty() {
            for (reason, names) in lost {
                let (nodes, reason) = (format!("NodeName={}", fold(names)), format!("Reason={reason}"));
                self.tools.scontrol(&["update", &nodes, &reason]).context("cannot put back a drain's reason")?;
            }
            self.ask_controller();
        }
        Ok(())
    }
}
