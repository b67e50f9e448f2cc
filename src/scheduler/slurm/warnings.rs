//! What keeps jobs off a node whose lines are right. Pure.

use std::collections::HashMap;

use itertools::Itertools;

use super::{
    cluster::Cluster,
    pairs::{Pairs, gpus_in, only_type},
    plan::Target,
};
use crate::scheduler::{
    DesiredNode, Intent,
    scheme::{Example, Schemes},
};

const PARTITION: &str = "the partition ";

impl Cluster {
    /// The examples are the nodes that the site defines. Where it has handed all over, ours still tell its GPU types.
    pub fn schemes(&self, fleet: &[DesiredNode]) -> Schemes {
        let theirs = self.site.nodes.iter().map(|(name, &index)| (name, &self.site.node_lines[index].effective, false));
        let ours =
            self.managed.nodes.iter().filter(|(_, it)| it.has_sites_type).map(|(name, it)| (name, &it.node, true));
        let mut lines = theirs.chain(ours).peekable();
        let is_ours =
            |node: &DesiredNode| self.names.of(&node.name).is_ok_and(|name| self.site.line_of(&name).is_none());
        if self.scope.is_some() || lines.peek().is_none() || !fleet.iter().any(is_ours) {
            return Schemes::default();
        }
        let reported: HashMap<_, _> = fleet.iter().filter_map(|it| Some((self.names.of(&it.name).ok()?, it))).collect();
        let examples = lines.map(|(name, line, is_ours)| Example {
            name,
            node: reported.get(name).copied(),
            is_last_resort: is_ours,
            model: only_type(line.get("Gres")),
            values: if is_ours { Vec::new() } else { self.selectable(name, line) },
        });
        Schemes::of(fleet, &examples.collect_vec())
    }

    pub fn warnings(&self, node: &DesiredNode, name: &str, target: &Target, schemes: &Schemes) -> Vec<String> {
        let live = self.live_node(name).filter(|_| node.intent == Intent::Define);
        let unused = live.filter(|live| !live.is("FUTURE") && live.partitions().next().is_none());
        let unused = unused
            .filter(|_| !node.policy.unlike_others)
            .map(|_| "it is in no partition, so it runs no job. Add it to one".to_owned());
        let lacking = || {
            let (Target::Define(draft), Some(scheme)) = (target, schemes.for_node(node)) else { return None };
            let present = self.selectable(name, &draft.definition.node);
            let has =
                |it: &str| present.iter().contains(&it.to_owned()) || (live.is_none() && it.starts_with(PARTITION));
            scheme.lacking(node, has, "See gpu_types and [[slurm.nodes]] under [slurm], and your partitions")
        };
        unused.into_iter().chain(lacking()).collect()
    }

    /// All by which a job can ask for the node, in words.
    fn selectable(&self, name: &str, line: &Pairs) -> Vec<String> {
        let types = gpus_in(line.get("Gres").unwrap_or_default())
            .into_iter()
            .filter_map(|(kind, _)| Some(format!("the GPU type {}", kind?)));
        let features = line.list("Features").chain(line.list("Feature")).map(|it| format!("the feature {it}"));
        let partitions = self.live_node(name).into_iter().flat_map(|node| node.partitions());
        types.chain(features).chain(partitions.map(|name| format!("{PARTITION}{name}"))).collect()
    }
}
