//! Names the jobs that are or were on some nodes, with their GPUs.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::{BuildHasher, RandomState},
};

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;

use super::{
    allocation::{self, Allocation},
    audit,
    cluster::Cluster,
    pairs::{gpu_count, hosts},
    tools::Tools,
    version::Version,
};
use crate::{
    hardware::{NodeName, PciAddress},
    scheduler::{DesiredNode, Job},
};

/// No field is text of a user's.
const FORMAT: &str = "--format=%A|%i|%u|%T|%e|%N";
const ENDED: [&str; 9] =
    ["BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"];
/// For so many jobs that the list of all leaves in doubt, `scontrol` is run again.
const ASKED_ALONE: usize = 10;

/// A line of `squeue`.
pub struct Listed<'a> {
    /// Each task of an array has its own.
    number: u64,
    id: &'a str,
    user: &'a str,
    /// `nodes` then has only those that it has not left yet.
    is_completing: bool,
    nodes: Vec<String>,
}

/// Those that have not ended before `since`, oldest first.
pub fn parse(listing: &str, since: i64) -> Vec<Listed<'_>> {
    let jobs = listing.lines().filter_map(|line| {
        let [number, id, user, state, end, nodes] = line.split('|').collect_array()?;
        let is_over = ENDED.contains(&state) && end.parse().is_ok_and(|end: i64| end < since);
        let nodes = hosts(Some(nodes).filter(|_| !is_over)?).unwrap_or_default();
        Some(Listed { number: number.parse().ok()?, id, user, is_completing: state == "COMPLETING", nodes })
    });
    jobs.sorted_by_key(|job| job.number).collect()
}

/// What cannot be learnt is left out, since the jobs are worth naming without their GPUs.
fn read_allocations(tools: &Tools, jobs: &[Listed]) -> HashMap<u64, Allocation> {
    let mark = format!("{:016x}", RandomState::new().hash_one(()));
    let Ok(listing) = tools.show_jobs(None, &mark) else { return HashMap::new() };
    let mut found = allocation::of_all(&listing, &mark);
    let doubtful = jobs.iter().filter(|job| !found.contains_key(&job.number)).sorted_by_key(|job| !job.is_completing);
    for job in doubtful.take(ASKED_ALONE) {
        let Ok(listing) = tools.show_jobs(Some(job.id), &mark) else { break };
        found.extend(allocation::of_one(&listing, &mark).map(|it| (job.number, it)));
    }
    found
}

impl Cluster {
    pub fn read_jobs(&self, nodes: &[DesiredNode], since: i64) -> Result<BTreeMap<NodeName, Vec<Job>>> {
        let live = self.live.as_ref().map_err(|cause| anyhow!("{cause}"))?;
        let listing = self.tools.squeue(&["--states=all", FORMAT])?;
        ensure!(
            !(live.hides_jobs && listing.trim().is_empty()),
            "Slurm shows no job at all, and slurm.conf has PrivateData=jobs. Unless there is none, give the \
             collector's account AdminLevel=Operator"
        );
        let names: HashSet<_> = nodes.iter().filter_map(|node| self.names.of(&node.name).ok()).collect();
        let mut jobs = parse(&listing, since);
        jobs.retain(|job| job.is_completing || job.nodes.iter().any(|name| names.contains(name)));
        let is_told = !jobs.is_empty() && live.version >= Version::INDEX_IN_LIST;
        let allocations = if is_told { read_allocations(&self.tools, &jobs) } else { HashMap::new() };
        Ok(self.jobs_on(nodes, &jobs, &allocations))
    }

    pub fn jobs_on(
        &self,
        nodes: &[DesiredNode],
        jobs: &[Listed],
        allocations: &HashMap<u64, Allocation>,
    ) -> BTreeMap<NodeName, Vec<Job>> {
        let mut by_node = HashMap::<_, Vec<_>>::new();
        for job in jobs {
            let allocation = allocations.get(&job.number);
            let has_all = allocation.is_some_and(|it| self.has_all_gpus(it));
            let left = allocation.filter(|_| job.is_completing).into_iter().flat_map(|it| it.nodes.keys());
            for name in job.nodes.iter().chain(left).unique() {
                by_node.entry(name).or_default().push((job, allocation, has_all));
            }
        }
        let entry = |node: &DesiredNode| {
            let name = self.names.of(&node.name).ok().filter(|name| self.live_node(name).is_some())?;
            let here = by_node.get(&name).map_or(&[][..], Vec::as_slice);
            let list = if here.is_empty() { None } else { self.gpu_list(node, &name) };
            let jobs = here.iter().map(|&(job, allocation, has_all)| {
                let gpus = allocation.and_then(|it| gpus_of(it, has_all, &name, list.as_deref()));
                Job { id: job.id.into(), user: job.user.into(), gpus }
            });
            Some((node.name.clone(), jobs.collect()))
        };
        nodes.iter().filter_map(entry).collect()
    }

    /// That much can be told of a job that has ended, too.
    fn has_all_gpus(&self, allocation: &Allocation) -> bool {
        let declared = |name: &String| Some(gpu_count(self.line_in(&self.managed, name)?.get("Gres")));
        let all = allocation.nodes.keys().try_fold(0, |sum, name| declared(name)?.checked_add(sum));
        all.is_some() && all == allocation.gpu_count()
    }

    /// The GPU behind each of Slurm's indexes, unless slurmd may have loaded other lines than the files have.
    fn gpu_list(&self, node: &DesiredNode, name: &str) -> Option<Vec<PciAddress>> {
        let ours = self.managed.nodes.get(name);
        let is_loaded = self.damage.is_none()
            && !self.journal.pending.contains_key(name)
            && self.unloaded_edit(name).is_none()
            && self.overwritten.iter().chain(&self.deployed).all(|other| other.nodes.get(name) == ours);
        let line = self.line_in(&self.managed, name).filter(|_| is_loaded)?;
        let theirs = self.site.gres_positions(name).map(|position| self.site.gres.lines[position].pairs.clone());
        let ours = ours.into_iter().flat_map(|it| &it.gres).map(|line| line.and("NodeName", name));
        let list = audit::gpu_list(node, line, &theirs.chain(ours).collect_vec(), &self.site, self.dialect())?;
        (list.len() == gpu_count(self.live_node(name)?.gres())).then_some(list)
    }
}

fn gpus_of(allocation: &Allocation, has_all: bool, name: &str, list: Option<&[PciAddress]>) -> Option<Vec<PciAddress>> {
    let gpus = match (allocation.gpu_count()?, allocation.indexes(name)) {
        (0, _) => Vec::new(),
        (_, Some(indexes)) => indexes.into_iter().map(|index| list?.get(index).copied()).collect::<Option<_>>()?,
        (_, None) => list.filter(|_| has_all)?.to_vec(),
    };
    // The instances or partitions of a GPU have its address.
    Some(gpus.into_iter().sorted().dedup().collect())
}
