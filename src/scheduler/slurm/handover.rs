//! Takes hwmuster out of Slurm: our drains get plain reasons, our records go, and our two files become the site's.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;

use super::{
    cluster::Cluster,
    drain::{quotable, script, update},
    journal::{FENCES_FILE, JOURNAL_FILE},
    pairs::fold,
    source::{GRES_FILE, NODES_FILE},
};
use crate::scheduler::{Change, FenceKind, Handover};

impl Cluster {
    pub fn plan_handover(&self) -> Result<Handover> {
        let live = self.live.as_ref().map_err(|cause| anyhow!("{cause}"))?;
        let restart = self.needs_restart(live, &self.managed);
        let mut changing = self.journal.pending.keys().filter(|name| self.stage(name).is_some());
        if let Some((name, cause)) = changing.find_map(|name| Some((name, self.unfinished(name, restart)?))) {
            bail!("a change of {name} has to come into effect first: {cause}");
        }
        let drained = fold(self.plain_reasons().into_values().flatten());
        let drains = (!drained.is_empty()).then(|| Change::Alter(format!("the drains of {drained} lose our mark")));
        let records = self.records().map(|file| Change::Remove(self.dir.join(file).display().to_string()));
        let mut notes = vec!["a closed node is drained, until you resume it with scontrol".to_owned()];
        notes.extend(self.files_exist.then(|| {
            format!("{NODES_FILE} and {GRES_FILE} stay included, and are yours to edit, whatever their first line says")
        }));
        Ok(Handover { changes: drains.into_iter().chain(records).collect(), notes })
    }

    pub fn leave(&self) -> Result<()> {
        let updates = self.plain_reasons();
        if !updates.is_empty() {
            self.tools.scontrol_script(&script(&updates))?;
        }
        self.records().map(|file| self.dir.join(file)).try_for_each(|path| {
            std::fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
        })
    }

    fn records(&self) -> impl Iterator<Item = &'static str> {
        [FENCES_FILE, JOURNAL_FILE].into_iter().filter(|file| self.dir.join(file).exists())
    }

    /// The nodes for each update that takes the first word, our mark, off a reason.
    fn plain_reasons(&self) -> BTreeMap<String, Vec<&str>> {
        let nodes = self.live.iter().flat_map(|live| &live.nodes);
        let ours = nodes.filter(|(_, node)| node.is("DRAIN") && FenceKind::of_text(&node.reason).is_some());
        let updates = ours.filter_map(|(name, node)| {
            Some((update("DRAIN", Some(&quotable(node.reason.split_once(' ')?.1))), name.as_str()))
        });
        updates.into_group_map().into_iter().collect()
    }
}
