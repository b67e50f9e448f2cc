//! Tells whether the site's edit of a node's lines is in effect, where we keep that node closed until they are right.

use itertools::Itertools;

use super::{cluster::Cluster, journal::Loaded};
use crate::scheduler::{FenceKind, Mode};

impl Cluster {
    /// What to record as the lines that the node's slurmd runs with: those that we saw when we first saw that slurmd.
    pub fn loaded_lines(&self, name: &str) -> Option<Loaded> {
        let is_handed_over = self.mode == Mode::Write && self.site.line_of(name).is_none();
        let is_theirs = !is_handed_over && !self.managed.nodes.contains_key(name);
        self.our_drain(name).filter(|&text| is_theirs && FenceKind::of_text(text) == Some(FenceKind::Change))?;
        let node = self.live_node(name);
        let (started, is_off) = (node.and_then(|it| it.slurmd_started), node.is_some_and(|it| it.is("POWERED_DOWN")));
        let is_current = |it: &&Loaded| !is_off && started.is_none_or(|started| started == it.slurmd);
        let fresh = || Loaded { slurmd: started.unwrap_or(0), lines: self.lines_of(name) };
        Some(self.fences.loaded.get(name).filter(is_current).cloned().unwrap_or_else(fresh))
    }

    /// The next step, if the files say something else of the node than its slurmd has read.
    pub fn unloaded_edit(&self, name: &str) -> Option<String> {
        let text = "its lines were edited, and its slurmd still has the old ones. Once the files are right and on the \
                    node, restart its slurmd and then slurmctld, or from Slurm 23.11 run `scontrol reconfigure`";
        self.loaded_lines(name).filter(|loaded| loaded.lines != self.lines_of(name)).map(|_| text.into())
    }

    fn lines_of(&self, name: &str) -> String {
        let gpus = self.site.gpu_lines_of(name).into_iter().map(|line| line.pairs.without(&["NodeName"]));
        self.site.line_of(name).map(|line| line.effective.clone()).into_iter().chain(gpus).join("\n")
    }
}
