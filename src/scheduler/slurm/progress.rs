//! How far a written change has got on its way into effect, and what is the safe way to load it. Pure.

use super::{
    cluster::Cluster, journal::Effect, live::Live, managed::Managed, pairs::fold, settings::Partitions,
    version::Version,
};
use crate::{hardware::Text, scheduler::Mode};

/// What a change waits for, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Delivery,
    Controller,
    Slurmd,
    /// Slurm finds the node invalid as it is defined now.
    Rejected,
    /// It is in effect, and we have to clear up after it.
    Tidying,
}

impl Cluster {
    /// `None` once the node's last change is in effect.
    pub fn stage(&self, name: &str) -> Option<Stage> {
        let (definition, node) = (self.managed.nodes.get(name), self.live_node(name));
        let Some(pending) = self.journal.pending.get(name) else {
            // Without a journal this much can still be told.
            let unknown = definition.is_some() && node.is_none() && self.live.is_ok();
            return unknown.then_some(Stage::Controller).or(definition?.drained.as_ref().map(|_| Stage::Tidying));
        };
        let deep = pending.effect == Effect::Deep;
        if pending.delivered.is_none() || !self.is_deployed(name) || (deep && pending.starts.is_none()) {
            return Some(Stage::Delivery);
        }
        let Some(live) = self.live.as_ref().ok().filter(|_| !self.journal.activating) else {
            return Some(Stage::Controller);
        };
        let (Some(definition), Some(node)) = (definition, node) else {
            let gone = definition.is_none() && (node.is_none() || pending.effect != Effect::Removed);
            return (!gone && self.site.line_of(name).is_none()).then_some(Stage::Controller);
        };
        let is_new = |started| pending.starts.is_some_and(|starts| starts.slurmd != started);
        if deep && pending.awaits_restart(live.started) {
            Some(Stage::Controller)
        } else if deep && !node.slurmd_started.is_some_and(is_new) && !node.is("POWERED_DOWN") {
            Some(Stage::Slurmd)
        } else if !node.has_loaded(&definition.node) {
            Some(Stage::Controller)
        } else if deep && (node.is_invalid() || !node.has_resources_of(&definition.node)) {
            // 22.05 calls a wrong type invalid only once, and from then on shows the slurmd's.
            Some(Stage::Rejected)
        } else {
            let may_start =
                pending.needs_start && self.settings.restart_slurmd.is_some() && node.slurmd_started.is_none();
            (may_start || definition.drained.is_some() || self.lost_reason(name).is_some()).then_some(Stage::Tidying)
        }
    }

    /// With `render_to`, whether the site has put the node's lines in place.
    pub fn is_deployed(&self, name: &str) -> bool {
        self.deployed.as_ref().is_none_or(|deployed| {
            let [ours, theirs] =
                [&self.managed, deployed].map(|it| it.nodes.get(name).map(|node| (&node.node, &node.gres)));
            ours == theirs
        })
    }

    /// Whether the node must get no job, because a change that would harm it is half done.
    pub fn is_in_transit(&self, name: &str) -> bool {
        let harmful =
            self.journal.pending.get(name).is_some_and(|it| matches!(it.effect, Effect::Deep | Effect::Removed));
        harmful && self.live_node(name).is_some() && self.stage(name).is_some_and(|stage| stage < Stage::Tidying)
    }

    /// The nodes that wait for this.
    pub fn at_stage(&self, stage: Stage) -> Vec<String> {
        let unjournaled = self.managed.nodes.keys().filter(|name| !self.journal.pending.contains_key(*name));
        self.journal.pending.keys().chain(unjournaled).filter(|name| self.stage(name) == Some(stage)).cloned().collect()
    }

    /// Whether the controller has yet to load what we last wrote.
    pub fn is_unloaded(&self) -> bool {
        let before = self.journal.delivered.and(self.journal.controller_start);
        let restarted = self.live.as_ref().is_ok_and(|live| before.is_some_and(|started| live.started != started));
        self.journal.activating || (self.journal.fallback.is_some() && !restarted)
    }

    /// Whether only a restart loads the files. A reconfigure would kill an old controller or be ignored by it.
    pub fn needs_restart(&self, live: &Live, managed: &Managed) -> bool {
        let mut in_files = self.site.nodes.keys().chain(managed.nodes.keys());
        // Of the nodes that were not asked for, only the journal tells.
        let unseen = live.asked.is_some()
            && self.is_unloaded()
            && self.journal.pending.values().any(|it| matches!(it.effect, Effect::Added | Effect::Removed));
        let same_nodes = !unseen && !in_files.any(|name| live.lacks(name)) && self.keeps_nodes(managed);
        let mut deep = self.journal.pending.values().filter(|pending| pending.effect == Effect::Deep);
        (live.version < Version::RECONFIGURE_ADDS_NODES && !same_nodes)
            || (live.version < Version::FULL_RECONFIGURE && deep.any(|it| it.awaits_restart(live.started)))
            || (live.version < Version::FULL_RECONFIGURE && self.has_untried_options(managed))
    }

    /// Whether the partitions have keys of the administrator's that the controller has not run with. Only it can
    /// judge their values, and if it dies of one in a reconfigure, it forgets the jobs of the last seconds.
    fn has_untried_options(&self, managed: &Managed) -> bool {
        let options = |layout: &Option<Partitions>| {
            layout.as_ref().map(|it| (it.gpu_options.clone(), it.cpu_options.clone())).unwrap_or_default()
        };
        let unloaded = self.journal.fallback.as_ref().filter(|_| self.is_unloaded());
        let tried = unloaded.map_or_else(|| options(&self.managed.layout), |it| options(&it.files.layout()));
        options(&managed.layout) != tried
    }

    /// Whether every node that the controller has is defined, if our file were `managed`.
    pub fn keeps_nodes(&self, managed: &Managed) -> bool {
        let mut nodes = self.live.iter().flat_map(|live| &live.nodes);
        nodes.all(|(name, node)| node.is_dynamic() || self.line_in(managed, name).is_some())
    }

    /// The nodes with jobs that loading `managed` would abort, be it through our change or the administrator's.
    pub fn endangered(&self, managed: &Managed) -> Option<String> {
        let live = self.live.as_ref().ok()?;
        let is_changing = |name| self.is_in_transit(name) && self.stage(name) <= Some(Stage::Controller);
        let endangered = live.nodes.iter().filter(|(name, node)| {
            let kept = self.line_in(managed, name).is_some_and(|line| node.is_invalid() || node.has_resources_of(line));
            node.working().is_some() && !node.is_dynamic() && (!kept || is_changing(name))
        });
        Some(fold(endangered.map(|(name, _)| name.as_str()))).filter(|list| !list.is_empty())
    }

    /// Why the node's change is not in effect, and the next step. `restart` is [`Self::needs_restart`].
    pub fn unfinished(&self, name: &str, restart: bool) -> Option<String> {
        let by_hand = self.deployed.is_some();
        // Left in the journal, a change that is in effect would seem undone after the controller's next start.
        let lingers =
            self.mode == Mode::Write && self.journal.pending.get(name).is_some_and(|it| it.effect == Effect::Deep);
        Some(match (self.stage(name).or(lingers.then_some(Stage::Tidying))?, &self.live) {
            (Stage::Delivery, _) if by_hand => format!("it is rendered. Deploy the files in {}", self.dir.display()),
            (Stage::Delivery, _) => "the files have not reached the nodes. The collector's log says why".into(),
            (Stage::Controller, Err(cause)) => format!("{cause}. Start it, and it loads the node's lines"),
            (Stage::Controller, _) if restart && (by_hand || self.settings.restart_controller.is_none()) => {
                "a restart of slurmctld is due; a reconfigure before it is not safe in this version. Restart it and \
                 then run `scontrol reconfigure`, or set restart_controller under [slurm]"
                    .into()
            }
            (Stage::Controller, _) if by_hand => {
                "slurmctld has not loaded its lines. Run `scontrol reconfigure`".into()
            }
            (Stage::Controller, _) => "slurmctld has not loaded its lines yet".into(),
            (Stage::Slurmd, _) if by_hand || self.settings.restart_slurmd.is_none() => {
                "its slurmd must be restarted. Do that, or set restart_slurmd under [slurm]".into()
            }
            (Stage::Slurmd, _) => "its slurmd has not started anew. Check that it runs".into(),
            (Stage::Rejected, _) => self.rejection(name),
            (Stage::Tidying, _) => "its change is in effect, and is being cleared up".into(),
        })
    }

    pub fn rejection(&self, name: &str) -> String {
        let reason = self.live_node(name).map(|node| node.reason.as_str()).filter(|it| super::drain::is_verdict(it));
        let reason = reason.map_or_else(String::new, |reason| format!(" ({})", Text::from(reason)));
        let files =
            if self.managed.nodes.contains_key(name) { "check that our files reach it" } else { "mend the cause" };
        format!("Slurm finds it invalid{reason}. See its slurmd's log, {files}, and restart slurmd")
    }
}
