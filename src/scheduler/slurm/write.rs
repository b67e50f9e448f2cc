//! Puts approved changes into our files: staged, checked, and swapped in as one step.

use std::{collections::BTreeMap, fs, net::ToSocketAddrs, time::Instant};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::{
    cluster::Cluster,
    drain::{Drain, is_verdict, quotable},
    fence::{Step, script},
    journal::{Effect, Fallback, Pending, replace},
    live::now,
    managed::Managed,
    pairs::Pairs,
    plan::Target,
    site::Site,
    source::{GRES_FILE, NODES_FILE, TOPOLOGY_FILE},
};
use crate::{
    hardware::NodeName,
    scheduler::{Fence, Intent, NodeOrder, Outcome, WriteOrder},
};

/// The nodes of an order, by Slurm's names.
pub type Ordered = BTreeMap<String, NodeName>;

impl Cluster {
    /// `self` is read just before, so this is also the last look at the jobs.
    pub fn carry_out(mut self, order: &WriteOrder) -> Result<Outcome> {
        ensure!(self.version.is_some(), "Slurm's commands do not run here. Set `bin` under [slurm] to their folder");
        let journal_before = self.journal.clone();
        let mut outcome = Outcome::default();
        if order.cluster && self.is_contested() {
            outcome.notes.push("writing our files again".into());
        }
        if order.cluster {
            self.journal.reverts.clear();
        }
        self.forget_finished();
        let (mut next, ordered) = self.edit(order, &mut outcome);
        self.pass_on_drains(order, &ordered, &mut next, &mut outcome);
        if !next.nodes.is_empty() || !self.managed.partitions.is_empty() {
            self.repartition(&mut next, order.cluster);
        }
        next.topology = self.next_topology(order, &next);
        if !self.is_contested() && (next != self.managed || !self.files_exist || self.journal.swapping) {
            self.validate(&next)?;
            if self.overwritten.is_some() && !order.cluster {
                self.journal.reverts.push(now());
                outcome.notes.push("something else had changed our files; if that goes on, we stop writing".into());
            }
            self.commit(next)?;
        }
        let activated = self.bring_into_effect(&ordered, &mut outcome);
        self.forget_finished();
        let saved = if self.journal == journal_before { Ok(()) } else { self.journal.save(&self.dir) };
        activated.and(saved).map(|()| outcome)
    }

    /// Our files with the order's nodes as they should be.
    fn edit(&self, order: &WriteOrder, outcome: &mut Outcome) -> (Managed, Ordered) {
        let (mentions, start) = (self.site.mentions(), Instant::now());
        let (mut next, mut ordered) = (self.managed.clone(), Ordered::new());
        let mut drafter = self.drafter(order.fleet);
        for &NodeOrder { node, changes, fence } in &order.nodes {
            let edited = self.names.of(&node.name).and_then(|name| {
                let (plan, mut target) = self.plan_node(node, &name, &mentions, &mut drafter);
                plan.check_before_write(changes)?;
                if let Target::Define(draft) = &mut target
                    && !self.managed.nodes.contains_key(&name)
                    && self.live_node(&name).is_none()
                {
                    self.check_address(&name, &draft.definition.node, start)?;
                    draft.definition.drained = fence.map(Fence::text);
                }
                target.apply(&name, &mut next);
                Ok(name)
            });
            match edited {
                Ok(name) => ordered.extend([(name, node.name.clone())]),
                Err(cause) => outcome.failed.extend([(node.name.clone(), cause)]),
            }
        }
        (next, ordered)
    }

    /// Notes a person's drain of a node that goes, and puts it back when the machine returns under any name.
    fn pass_on_drains(&mut self, order: &WriteOrder, ordered: &Ordered, next: &mut Managed, outcome: &mut Outcome) {
        for NodeOrder { node, .. } in &order.nodes {
            let Some(name) = self.names.of(&node.name).ok().filter(|name| ordered.contains_key(name)) else { continue };
            if let Some(reason) = self.persons_reason(&name).filter(|_| node.intent == Intent::Retire) {
                self.journal.closed_by_hand.insert(name, quotable(reason));
            } else if let Some((former, reason)) = self.former_drain(node, &name) {
                let reason = reason.to_owned();
                if let Some(definition) = next.nodes.get_mut(&name).filter(|_| self.live_node(&name).is_none()) {
                    definition.drained = Some(reason.clone());
                } else if let Err(cause) = self.tools.scontrol_script(&script([(Step::Drain(reason.clone()), &*name)]))
                {
                    outcome.failed.insert(node.name.clone(), format!("cannot drain it as {former} was: {cause:#}"));
                    continue;
                }
                self.journal.closed_by_hand.remove(&former);
                self.journal.closed_by_hand.insert(name, reason);
            }
        }
    }

    /// Debian's slurmctld stands still for ten seconds, at every start and reconfigure, for each name that it cannot
    /// resolve. `start` is when the look-ups began.
    fn check_address(&self, name: &str, line: &Pairs, start: Instant) -> Result<(), String> {
        let address = line.get("NodeAddr").or(line.get("NodeHostname")).unwrap_or(name);
        if self.deployed.is_some() {
            Ok(())
        } else if start.elapsed() > self.settings.timeout {
            Err("looking up the nodes' names is slow, so this one waits for the next write".into())
        } else if (address, 0).to_socket_addrs().is_err() {
            Err("its name does not resolve here. Add it to DNS or /etc/hosts, or set NodeAddr in [[slurm.nodes]]"
                .into())
        } else {
            Ok(())
        }
    }

    /// Fails unless it is safe to put `next` in place, where anybody's reconfigure could load it.
    fn validate(&self, next: &Managed) -> Result<()> {
        let fatal = |managed| self.lint(managed).fatal(self.dialect().version);
        // A controller that is down loses nothing by a mistake that is there already, and may be waiting for its nodes.
        let allowed = if self.live.is_ok() { 0 } else { fatal(&self.managed).len() };
        if let Some(mistake) = Some(fatal(next)).filter(|mistakes| mistakes.len() > allowed).and_then(|mut it| it.pop())
        {
            bail!("nothing was written, because of {mistake}");
        }
        let stage = tempfile::tempdir().context("cannot make a folder to stage the files in")?;
        let staged = stage.path().join("slurm.conf");
        fs::write(&staged, self.site.flattened(&next.render().nodes)).context("cannot stage the files")?;
        self.tools
            .parse(&staged)
            .context("nothing was written, because Slurm's parser rejects the staged slurm.conf")?;
        if self.deployed.is_none() {
            self.check_loading(next).context("nothing was written")?;
        }
        Ok(())
    }

    /// Fails if loading the files, with `managed` as ours, would end a job or undo what a person did at run time.
    pub fn check_loading(&self, managed: &Managed) -> Result<()> {
        let Ok(live) = &self.live else { return Ok(()) };
        if let Some(nodes) = self.endangered(managed) {
            bail!(
                "loading the files would abort the jobs on {nodes}, for which they differ from what slurmctld \
                 has. Drain those nodes, or undo the edit"
            );
        }
        let theirs = self.site.partitions().map(|(_, line)| &line.pairs);
        let lines = theirs.chain(&managed.partitions).collect_vec();
        let default =
            self.site.slurm.starting("PartitionName").filter(|(name, _)| name.eq_ignore_ascii_case("DEFAULT"));
        let default_state = default.filter_map(|(_, line)| line.pairs.get("State")).last();
        let keeps = |flag| self.site.settings.has("ReconfigFlags", flag) && !self.needs_restart(live, managed);
        for (name, state) in live.partitions.iter().sorted() {
            let Some(line) = lines.iter().find(|line| line.head("PartitionName") == Some(name)) else {
                let is_empty =
                    || self.tools.squeue(&["--format=%i", "--partition", name]).map(|jobs| jobs.trim().is_empty());
                ensure!(
                    keeps("KeepPartInfo") || is_empty()?,
                    "loading the files would end the jobs of partition {name}, which is not in them. Add it, or \
                     wait until it is empty"
                );
                continue;
            };
            let written = line.get("State").or(default_state).unwrap_or("UP");
            ensure!(
                state == "UP" || state.eq_ignore_ascii_case(written) || keeps("KeepPartInfo") || keeps("KeepPartState"),
                "partition {name} was set {state} with scontrol, which loading the files would undo. Set it \
                 {written} again, or write State={state} into its line"
            );
        }
        Ok(())
    }

    /// Makes `next` our files, and records what has to happen before they are in effect.
    pub fn commit(&mut self, next: Managed) -> Result<()> {
        if next != self.managed {
            // Files that something reverted are not fit to go back to.
            let sound = self.overwritten.as_ref().filter(|_| !self.keeps_nodes(&self.managed)).unwrap_or(&self.managed);
            let mut files = sound.render();
            // Nor is a missing file, which topology.conf may include.
            let known = self.overwritten.iter().chain([&self.managed, &next]).find_map(|it| it.topology.clone());
            files.topology = next.topology.as_ref().and(known);
            let fallback = Fallback { files, pending: self.journal.pending.clone() };
            self.journal.fallback.get_or_insert(fallback);
            let changed = self.managed.nodes.keys().merge(next.nodes.keys()).dedup();
            let pending = changed.filter_map(|name| Some((name.clone(), self.pending(name, &next)?))).collect_vec();
            self.journal.pending.extend(pending);
        }
        self.swap(next)
    }

    fn pending(&self, name: &str, next: &Managed) -> Option<Pending> {
        let (old, new) = (self.managed.nodes.get(name), next.nodes.get(name));
        if old.map(|it| (&it.node, &it.gres)) == new.map(|it| (&it.node, &it.gres)) {
            return None;
        }
        let (earlier, node) = (self.journal.pending.get(name), self.live_node(name));
        let effect = match new {
            None => Effect::Removed,
            Some(new) if self.is_deep(name, new) => Effect::Deep,
            Some(_) if earlier.is_some_and(|it| it.effect == Effect::Deep) => Effect::Deep,
            Some(_) if node.is_some() || (old.is_some() && self.live.is_err()) => Effect::Shallow,
            Some(_) => Effect::Added,
        };
        let personal = node.filter(|node| self.drain_of(name) == Some(Drain::Theirs) && !is_verdict(&node.reason));
        let reason = personal.map(|node| node.reason.clone()).or_else(|| earlier?.reason.clone());
        // Going back is no use to a node that was invalid before.
        let before = earlier
            .map_or_else(|| old.filter(|_| node.is_some_and(|it| !it.is_invalid())).cloned(), |it| it.before.clone());
        let is_new = effect == Effect::Added || (effect == Effect::Shallow && earlier.is_some_and(|it| it.needs_start));
        let needs_start = is_new && self.deployed.is_none();
        Some(Pending { effect, delivered: None, starts: None, before, reason, needs_start })
    }

    /// The journal goes first, so that a crash between the files is finished by the next run.
    pub fn swap(&mut self, next: Managed) -> Result<()> {
        let (files, is_resumed) = (next.render(), self.journal.swapping);
        self.journal.written = Some(files.clone());
        (self.journal.swapping, self.journal.delivered) = (true, None);
        self.journal.save(&self.dir)?;
        replace(&self.dir, GRES_FILE, &files.gres)?;
        if let Some(text) = files.topology.as_ref().filter(|_| is_resumed || files.topology != self.managed.topology) {
            replace(&self.dir, TOPOLOGY_FILE, text)?;
        }
        replace(&self.dir, NODES_FILE, &files.nodes)?;
        self.journal.swapping = false;
        (self.managed, self.overwritten, self.files_exist) = (next, None, true);
        if self.site.slurm.stalls {
            self.site = Site::read(&self.tools.conf)?;
        }
        self.journal.save(&self.dir)
    }

    /// Drops from the journal what has come into effect, also by the administrator's own restarts.
    pub fn forget_finished(&mut self) {
        if !self.is_unloaded() {
            self.journal.fallback = None;
        }
        let mut closed = std::mem::take(&mut self.journal.closed_by_hand);
        closed.retain(|name, _| self.live_node(name).is_none() || self.line_in(&self.managed, name).is_none());
        self.journal.closed_by_hand = closed;
        let finished = self.journal.pending.keys().filter(|name| self.stage(name).is_none()).cloned().collect_vec();
        for name in finished {
            self.journal.pending.remove(&name);
        }
    }
}
