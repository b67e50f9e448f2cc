//! Takes hwmuster out of Slurm: our drains get plain reasons, our records go, and our files become the site's.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::{
    cluster::Cluster,
    drain::quotable,
    fence::{Step, script},
    journal::{FENCES_FILE, JOURNAL_FILE},
    pairs::fold,
};
use crate::scheduler::{Change, Fence, Handover, Mode};

impl Cluster {
    pub fn plan_handover(&self) -> Result<Handover> {
        let live = self.live.as_ref().map_err(|cause| anyhow!("{cause}"))?;
        let restart = self.needs_restart(live, &self.managed);
        let mut changing = self.journal.pending.keys().filter(|name| self.stage(name).is_some());
        if let Some((name, cause)) = changing.find_map(|name| Some((name, self.unfinished(name, restart)?))) {
            bail!("a change of {name} has to come into effect first: {cause}");
        }
        let is_moving = self.journal.swapping || (self.is_unloaded() && !self.unloaded_places().is_empty());
        ensure!(!is_moving, "a change of our files has to come into effect first. Run `hwmuster apply`");
        let drained = fold(self.plain_reasons().map(|(_, name)| name));
        let drains = (!drained.is_empty()).then(|| Change::Alter(format!("the drains of {drained} lose our mark")));
        let reserved = self.reserved().into_iter();
        let reserved = reserved.map(|(name, _)| Change::Alter(format!("our reservation of {name} becomes a drain")));
        let records = self.records().map(|path| Change::Remove(path.display().to_string()));
        let mut notes = vec!["a closed node is drained, until you resume it with scontrol".to_owned()];
        notes.extend(self.files_exist.then(|| {
            let files = self.managed.file_names().join(" and ");
            format!("{files} stay included, and are yours to edit, whatever their first line says")
        }));
        Ok(Handover { changes: reserved.chain(drains).chain(records).collect(), notes })
    }

    pub fn leave(mut self) -> Result<()> {
        let reserved = self.reserved();
        self.take_steps(reserved.iter().map(|(name, fence)| (name.as_str(), Some(fence))));
        let booting = fold(self.reserved().iter().map(|(name, _)| name.as_str()));
        ensure!(booting.is_empty(), "a drain would end the job for which {booting} is booting. Wait until it is up");
        let nodes = self.live.iter().flat_map(|live| &live.nodes);
        let backings = nodes.flat_map(|(name, node)| {
            node.our_reservations()
                .map(|(_, reservation)| (Step::DeleteReservation(reservation.clone()), name.as_str()))
        });
        let script = script(self.plain_reasons().chain(backings));
        if !script.is_empty() {
            self.tools.scontrol_script(&script)?;
        }
        self.records().try_for_each(|path| {
            std::fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
        })
    }

    /// Fence mode leaves even our own files in Slurm's folder alone.
    fn records(&self) -> impl Iterator<Item = PathBuf> {
        let beside = [FENCES_FILE, JOURNAL_FILE].into_iter().filter(|_| self.mode != Mode::Fence);
        let own = self.settings.state_dir.iter().map(|dir| dir.join(FENCES_FILE));
        beside.map(|file| self.dir.join(file)).chain(own).filter(|path| path.exists())
    }

    /// The nodes that only a reservation of ours closes.
    fn reserved(&self) -> Vec<(String, Fence)> {
        let nodes = self.live.iter().flat_map(|live| &live.nodes).filter(|(name, _)| self.our_drain(name).is_none());
        let kinds = nodes.filter_map(|(name, node)| Some((name, node.our_reservations().next()?.0)));
        kinds.sorted().map(|(name, kind)| (name.clone(), Fence::of_node(kind, "closed while it booted"))).collect()
    }

    /// Each takes the first word, our mark, off a reason.
    fn plain_reasons(&self) -> impl Iterator<Item = (Step, &str)> {
        let nodes = self.live.iter().flat_map(|live| &live.nodes);
        nodes.filter(|(_, node)| node.our_reason().is_some()).filter_map(|(name, node)| {
            let plain = quotable(node.reason.split_once(' ')?.1);
            let step = match self.our_drain(name) {
                Some(_) if node.is("FAIL") => Step::Fail(plain),
                Some(_) => Step::Drain(plain),
                None => self.next_step(name, None)?,
            };
            Some((step, name.as_str()))
        })
    }
}
