//! The prolog, starter and epilog, which give each job its own GPUs where Grid Engine only counts them.
//!
//! The prolog and the epilog run as root in the job owner's environment and working directory. They use neither:
//! all they know comes from the job's shepherd, the qmaster and the kernel.

mod claims;
mod rocm;
mod shepherd;
mod starter;

use std::{collections::BTreeSet, fmt, path::Path};

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;
use rustix::process::{Pid, Resource, Rlimit, setrlimit};

use super::{
    client::Client,
    complex::{DEVICES, FAULTY, FENCE, REQUEST, Values, number},
    devices::{self, Device},
    fence,
    jobs::{Instance, read_host, read_instances},
};
use crate::{
    hardware::{CpuSet, PciAddress, Vendor},
    probe::{Access, Kfd},
    scheduler::FenceKind,
    service::{host_name, set_affinity},
};
use claims::{Claim, Claims};
use shepherd::{JobId, Shepherd};
pub use starter::starter;

/// Why a job does not start, in the terms of a prolog's exit status.
#[derive(Debug)]
pub enum Refusal {
    /// The job goes back to the queue.
    Later(anyhow::Error),
    /// The request cannot be met anywhere: the job goes into its error state.
    BadJob(anyhow::Error),
    /// No job can be served here: the job goes back, and the queue instance into its error state.
    BadHost(anyhow::Error),
}

impl Refusal {
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Later(_) => 99,
            Self::BadJob(_) => 100,
            Self::BadHost(_) => 1,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Later(cause) => write!(f, "{cause:#}. The job goes back to the queue"),
            Self::BadJob(cause) | Self::BadHost(cause) => write!(f, "{cause:#}"),
        }
    }
}

/// What is known about this host's GPUs and one job.
struct Facts {
    devices: Vec<Device>,
    faulty: BTreeSet<PciAddress>,
    wanted: usize,
    kfd: Option<Kfd>,
}

impl Facts {
    /// What selects the device in its vendor's variable. Empty if the runtime does not have it.
    fn names(&self, device: &Device) -> Vec<String> {
        match &self.kfd {
            Some(kfd) if device.vendor == Vendor::Amd => rocm::names(kfd, device, &self.devices),
            _ if device.partition().is_some() => Vec::new(),
            _ => vec![device.id.clone()],
        }
    }
}

/// Claims the job's GPUs, and gives a warning for its owner if there is one.
pub fn prolog() -> Result<Option<String>, Refusal> {
    lift_job_limits();
    let shepherd = Shepherd::find().map_err(Refusal::BadHost)?;
    let Some(facts) = ask(&shepherd.client().map_err(Refusal::BadHost)?, shepherd.job)? else { return Ok(None) };

    let claims = Claims::lock().map_err(Refusal::BadHost)?;
    let taken = claims.taken_by_others(shepherd.job).map_err(Refusal::BadHost)?;
    let mine = choose(&facts, &taken).map_err(Refusal::Later)?;
    let claim = Claim {
        shepherd: shepherd.process,
        ids: mine.iter().map(|device| device.id.clone()).collect(),
        cpus: CpuSet::union_of(mine.iter().map(|device| &device.cpus)),
        environment: environment(&facts, &mine),
    };
    claims.put(shepherd.job, &claim).map_err(Refusal::BadHost)?;
    drop(claims);

    shepherd.export(&claim.environment).map_err(Refusal::BadHost)?;
    // The job inherits this. Unlike a starter, it reaches qlogin too and leaves a site's own starter in place.
    Ok(bind(Some(shepherd.process.pid()), &claim.cpus))
}

/// Frees the job's GPUs. Where it never runs, the next prolog sees that the shepherd is gone.
pub fn epilog() -> Result<()> {
    lift_job_limits();
    let shepherd = Shepherd::find()?;
    Claims::lock()?.free(shepherd.job, shepherd.process)
}

/// The shepherd applies the limits that the job asked for to its prolog and epilog too.
fn lift_job_limits() {
    for resource in [Resource::As, Resource::Data, Resource::Fsize, Resource::Cpu] {
        // Where that is not allowed, most limits are wide enough anyway.
        let _ = setrlimit(resource, Rlimit { current: None, maximum: None });
    }
}

/// `None` on a host for which no GPUs are published.
fn ask(client: &Client, job: JobId) -> Result<Option<Facts>, Refusal> {
    // A refusal by the qmaster lasts until the administrator acts. Silence may pass.
    let unanswered = |error: anyhow::Error| {
        if error.to_string().contains("denied") { Refusal::BadHost(error) } else { Refusal::Later(error) }
    };
    let (host, values) = read_host(client, &host_name()).map_err(unanswered)?;
    let Some(list) = values.get(DEVICES) else { return Ok(None) };
    let damaged = |key: &str| format!("{key} of {host} is damaged; see hwmuster plan");
    let devices = devices::read_list(list).with_context(|| damaged(DEVICES)).map_err(Refusal::BadHost)?;
    let request = values.get(REQUEST).and_then(|request| request.rsplit_once('/'));
    let (complex, consumable) = request.with_context(|| damaged(REQUEST)).map_err(Refusal::BadHost)?;
    let instances = read_instances(client, &["-r", "-q", &format!("*@{host}")]).map_err(unanswered)?;
    let wanted = granted(instances.iter().map(|(_, instance)| instance), job, complex, consumable)?;
    let kfd = rocm::visible(Kfd::read(Path::new("/")), Access::to);
    Ok(Some(Facts { faulty: faulty(&values, &devices), devices, wanted, kfd }))
}

/// A job in a reservation gets past a fence. If the host is fenced for a fault and no GPU is named, any may be bad.
fn faulty(values: &Values, devices: &[Device]) -> BTreeSet<PciAddress> {
    match (values.get(FAULTY), values.get(FENCE).and_then(|text| fence::kind_of(text))) {
        (Some(named), _) => devices::read_addresses(named),
        (None, Some(FenceKind::Fault | FenceKind::Flapping)) => devices.iter().map(|device| device.pci).collect(),
        (None, _) => BTreeSet::new(),
    }
}

/// The number of GPUs that the scheduler debited on this host for the job.
fn granted<'a>(
    instances: impl Iterator<Item = &'a Instance>,
    id: JobId,
    complex: &str,
    consumable: &str,
) -> Result<usize, Refusal> {
    let jobs = instances.flat_map(|instance| &instance.jobs);
    let parts = jobs.filter(|job| job.number == id.number && job.task.is_none_or(|task| task == id.task)).collect_vec();
    let job = parts.first().ok_or_else(|| Refusal::Later(anyhow!("qstat does not list job {id} on this host")))?;
    let each = job.requests.get(complex).and_then(|amount| number(amount)).unwrap_or(0.0);
    let times = if consumable == "YES" { parts.iter().map(|part| part.slots).sum() } else { 1 };
    let total = each * f64::from(times);
    if (total - total.round()).abs() > 0.001 {
        return Err(Refusal::BadJob(anyhow!("job {id} asks for {total} GPUs on this host. Ask for a whole number")));
    }
    Ok(total.round() as usize)
}

/// The free devices that lie closest together in PCI order, as those are the likeliest to share a socket.
fn choose<'a>(facts: &'a Facts, taken: &BTreeSet<String>) -> Result<Vec<&'a Device>> {
    let Facts { devices, faulty, wanted, .. } = facts;
    if *wanted == 0 {
        return Ok(Vec::new());
    }
    let free = devices.iter().positions(|device| !faulty.contains(&device.pci) && !taken.contains(&device.id));
    let free = free.filter(|&at| !facts.names(&devices[at]).is_empty()).collect_vec();
    let closest = free.windows(*wanted).min_by_key(|run| run[wanted - 1] - run[0]);
    let closest = closest.with_context(|| format!("healthy GPUs free here: {}; needed: {wanted}", free.len()))?;
    Ok(closest.iter().map(|&at| &devices[at]).collect())
}

/// Each vendor's variable is set even if it is empty, so that a job sees no GPU that it did not ask for.
fn environment(facts: &Facts, mine: &[&Device]) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    for vendor in facts.devices.iter().map(|device| device.vendor).unique() {
        let ids = mine.iter().filter(|device| device.vendor == vendor).flat_map(|device| facts.names(device)).join(",");
        match vendor {
            Vendor::Nvidia => {
                variables.extend([("CUDA_VISIBLE_DEVICES", ids), ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into())])
            }
            Vendor::Amd => variables.push(("ROCR_VISIBLE_DEVICES", ids)),
            Vendor::Intel => {
                variables.extend([("ZE_AFFINITY_MASK", ids), ("ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1".into())])
            }
        }
    }
    variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// Gives a warning if it fails: a job on the wrong cores is better than none.
fn bind(process: Option<Pid>, cpus: &CpuSet) -> Option<String> {
    if cpus.is_empty() {
        return None;
    }
    let error = set_affinity(process, cpus).err()?;
    Some(format!("cannot bind the job to CPUs {cpus}, the share of its GPUs: {error}. It runs unbound"))
}

#[cfg(test)]
mod tests {
    use super::{
        super::{complex::GPU, jobs::Job, state::parse_hosts},
        *,
    };

    fn facts(wanted: usize, faulty: &str) -> Facts {
        let list = (0..5).map(|n| format!("nvidia/0000:0{n}:00.0/{n}/GPU-{n}")).join("_");
        Facts {
            devices: devices::read_list(&list).unwrap(),
            faulty: devices::read_addresses(faulty),
            wanted,
            kfd: None,
        }
    }

    #[test]
    fn neighbours_are_chosen_and_never_a_taken_or_faulty_gpu() {
        let ids = |facts: Facts| {
            choose(&facts, &["GPU-1".into()].into()).map(|mine| mine.iter().map(|device| &device.id).join(","))
        };
        assert_eq!(ids(facts(2, "")).unwrap(), "GPU-2,GPU-3");
        assert_eq!(ids(facts(2, "0000:02:00.0")).unwrap(), "GPU-3,GPU-4");
        assert_eq!(ids(facts(0, "")).unwrap(), "");
        assert_eq!(ids(facts(4, "0000:00:00.0")).unwrap_err().to_string(), "healthy GPUs free here: 3; needed: 4");
    }

    #[test]
    fn no_job_gets_an_amd_device_that_rocm_lacks() {
        let free = |kfd| {
            let devices = devices::read_list("amd/03:00.0/0/0.0_amd/63:00.0/1/1").unwrap();
            let facts = Facts { devices, kfd, ..facts(1, "") };
            Some(environment(&facts, &choose(&facts, &BTreeSet::new()).ok()?))
        };
        assert_eq!(free(None), Some(vec![("ROCR_VISIBLE_DEVICES".into(), "1".into())]));
        assert_eq!(free(Some(Kfd { nodes: Vec::new(), hidden: 2 })), None);
    }

    #[test]
    fn a_fault_that_names_no_gpu_holds_all_back() {
        let count = |values: &str| {
            let values = parse_hosts(&format!("hostname n1\ncomplex_values {values}")).remove("n1").unwrap();
            faulty(&values, &facts(1, "").devices).len()
        };
        assert_eq!(count("hwmuster_fence=hwmuster_fault:_no_driver"), 5);
        assert_eq!(count("hwmuster_fence=hwmuster_fault:_lost,hwmuster_faulty=0000:01:00.0"), 1);
        assert_eq!(count("hwmuster_fence=hwmuster_burn-in:_new"), 0);
    }

    #[test]
    fn the_count_follows_the_kind_of_consumable() {
        let count = |consumable: &str, request: &str, task| {
            let job = Job {
                number: 7,
                task: Some(2),
                slots: 2,
                requests: [(GPU.into(), request.into())].into(),
                ..Job::default()
            };
            let queue = Instance { jobs: vec![job], ..Instance::default() };
            granted([&queue, &queue].into_iter(), JobId { number: 7, task }, GPU, consumable)
                .map_err(|no| no.exit_status())
        };
        assert_eq!(count("JOB", "1", 2), Ok(1));
        assert_eq!(count("YES", "1", 2), Ok(4));
        assert_eq!(count("YES", "0.25", 2), Ok(1));
        assert_eq!(count("JOB", "0.5", 2), Err(100));
        assert_eq!(count("JOB", "1", 3), Err(99));
    }
}
