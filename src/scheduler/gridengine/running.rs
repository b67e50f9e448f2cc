//! Names the jobs that are on some hosts. The qmaster forgets where a job ran when it ends, and never knows which GPU
//! the hooks gave it.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;

use super::{GridEngine, client::HOSTS_PER_CALL, complex::number, jobs::read_requests};
use crate::{
    hardware::NodeName,
    scheduler::{DesiredNode, Job},
};

impl GridEngine {
    pub fn running_jobs(&self, nodes: &[DesiredNode]) -> Result<BTreeMap<NodeName, Vec<Job>>> {
        let hosts = nodes.iter().filter_map(|node| Some((node, self.host(&node.name)?))).collect_vec();
        let names = hosts.iter().map(|(_, (name, _))| (*name).to_owned()).collect_vec();
        // A reading of many hosts lacks the jobs' requests.
        let instances = read_requests(&self.client, Some(&names[..]).filter(|names| names.len() <= HOSTS_PER_CALL))?;
        let (instances, gpu) = (instances.into_iter().into_group_map(), self.state.gpu(&self.settings));
        let entries = hosts.into_iter().map(|(node, (name, host))| {
            // Elsewhere a site may hand out GPUs by queue, or by a complex that we do not know.
            let is_counted = gpu.is_consumable() && host.value(&gpu.name).is_some();
            let jobs = instances.get(name).into_iter().flatten().flat_map(|instance| &instance.jobs);
            let jobs = jobs.sorted_by_key(|job| (job.number, job.task)).map(|job| {
                let asks = job.requests.get(&gpu.name).is_some_and(|amount| number(amount) != Some(0.0));
                Job {
                    id: [job.number].into_iter().chain(job.task).join(".").into(),
                    user: job.owner.as_str().into(),
                    gpus: (node.hardware.gpus.is_empty() || is_counted && !asks).then(Vec::new),
                }
            });
            // A parallel job can be in several queues of a host.
            (node.name.clone(), jobs.dedup_by(|a, b| a.id == b.id).collect())
        });
        Ok(entries.collect())
    }
}
