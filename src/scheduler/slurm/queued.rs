//! Finds the pending jobs whose requests the planned changes would make impossible.

use std::collections::HashMap;

use anyhow::Result;
use itertools::Itertools;

use super::{
    cluster::Cluster,
    managed::Managed,
    pairs::{Pairs, gpus_in, hosts},
    shape::Grid,
    tools::Tools,
};
use crate::scheduler::DesiredNode;

/// The features come last, since they may hold the separator.
const FIELDS: &str =
    "JobID:0|,Partition:0|,ReqNodes:0|,NumNodes:0|,MinCpus:0|,tres-per-node:0|,tres-per-job:0|,Feature:0";

/// The least that a job needs.
#[derive(PartialEq, Eq, Hash)]
pub struct Request {
    partitions: String,
    named_nodes: Vec<String>,
    nodes: usize,
    /// On each node.
    cpus: usize,
    /// As `Gres=` has them: on each node, and in all.
    gpus: [String; 2],
    features: String,
}

pub fn read(tools: &Tools) -> Result<Vec<(String, Request)>> {
    let listing = tools.squeue(&["--states=PENDING", "--sort=i", &format!("--Format={FIELDS}")])?;
    let job = |line: &str| {
        let fields = line.splitn(8, '|').map(|field| if field.trim() == "(null)" { "" } else { field.trim() });
        let [id, partitions, named, nodes, cpus, on_each, in_all, features] = fields.collect_array()?;
        let request = Request {
            partitions: partitions.into(),
            named_nodes: hosts(named).ok()?,
            nodes: nodes.split('-').next()?.parse().ok()?,
            cpus: cpus.parse().ok()?,
            gpus: [on_each, in_all].map(|tres| tres.replace("gres:", "").replace("gres/", "").replace('=', ":")),
            features: features.into(),
        };
        Some((id.to_owned(), request))
    };
    Ok(listing.lines().filter_map(job).collect())
}

impl Cluster {
    pub fn stranded(&self, jobs: &[(String, Request)], fleet: &[DesiredNode]) -> Vec<String> {
        let (mut next, mentions, mut drafter) = (self.managed.clone(), self.site.mentions(), self.drafter(fleet));
        for (node, name) in fleet.iter().filter_map(|node| Some((node, self.names.of(&node.name).ok()?))) {
            self.plan_node(node, &name, &mentions, &mut drafter).1.apply(&name, &mut next);
        }
        let mut verdicts = HashMap::new();
        let is_stranded = |request| !self.can_serve(request, &next) && self.can_serve(request, &self.managed);
        let stranded = jobs.iter().filter(|(_, it)| *verdicts.entry(it).or_insert_with(|| is_stranded(it)));
        stranded.map(|(id, _)| id.clone()).collect()
    }

    /// If our file were `managed`.
    fn can_serve(&self, request: &Request, managed: &Managed) -> bool {
        let in_partition = |name: &&String| {
            self.live_node(name)
                .is_none_or(|node| node.partitions().any(|it| request.partitions.split(',').contains(it)))
        };
        let names = self.site.nodes.keys().chain(managed.nodes.keys()).filter(in_partition);
        let fit = names.filter_map(|name| Some((name, self.line_in(managed, name).filter(|line| request.fits(line))?)));
        let fit: HashMap<_, _> = fit.collect();
        let in_all =
            |(kind, count): &(Option<&str>, usize)| fit.values().map(|line| gpus(line, *kind)).sum::<usize>() >= *count;
        fit.len() >= request.nodes
            && request.named_nodes.iter().all(|name| fit.contains_key(name))
            && gpus_in(&request.gpus[1]).iter().all(in_all)
    }
}

impl Request {
    fn fits(&self, line: &Pairs) -> bool {
        let has = |feature: &str| feature.is_empty() || line.has("Features", feature) || line.has("Feature", feature);
        let has_features = match self.features.as_str() {
            // Counts, brackets and mixed operators are not understood.
            all if all.contains(['*', '[', '(']) || (all.contains('|') && all.contains(['&', ','])) => true,
            all => all.split('|').any(|all| all.split(['&', ',']).all(has)),
        };
        has_features
            && Grid::of_line(line).cpus >= self.cpus
            && gpus_in(&self.gpus[0]).into_iter().all(|(kind, count)| gpus(line, kind) >= count)
    }
}

fn gpus(line: &Pairs, kind: Option<&str>) -> usize {
    let all = gpus_in(line.get("Gres").unwrap_or_default()).into_iter();
    all.filter(|(its_kind, _)| kind.is_none() || *its_kind == kind).fold(0, |sum, (_, count)| sum.saturating_add(count))
}
