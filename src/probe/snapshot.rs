//! A probe's result, kept in a file so that a job's ranks need not each measure the node.
//!
//! The agent leaves one for all users. Where there is none, or a stale one, the first rank to come makes one for the rest.

use std::{
    env,
    fs::{self, File, Permissions},
    io::Write,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{
    Options, Prober, Survey, View,
    access::{self, Access},
    events, procfs,
};
use crate::{
    hardware::{DevicePath, Text},
    service::scratch_folder,
};

const FORMAT: u32 = 1;
const FILE: &str = "report.json";
/// Long enough for the ranks of one launch, and too short to mislead a later job.
pub const LAUNCH_TIME: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Snapshot {
    format: u32,
    stamp: Stamp,
    made: SystemTime,
    life: Duration,
    /// What a rank probed with; empty for the agent.
    source: String,
    /// The device files that a rank's probe could use.
    granted: Vec<DevicePath>,
    /// A failure is kept too, or each rank would wait for it in turn.
    survey: Result<Survey, String>,
}

/// What is quick to read, and differs after any change that makes a survey wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    boot_id: Option<Text>,
    online_cpus: String,
    nvidia_gpus: Vec<String>,
    mig_instances: Vec<String>,
}

impl Stamp {
    pub fn now() -> Self {
        Self {
            boot_id: events::boot_id(),
            online_cpus: fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default(),
            nvidia_gpus: procfs::gpus(Path::new("/")),
            mig_instances: procfs::mig_instances(Path::new("/")),
        }
    }
}

impl Snapshot {
    /// `None` if it is missing, damaged, another version's or stale.
    fn read(folder: &Path, stamp: &Stamp) -> Option<Self> {
        let snapshot: Self = serde_json::from_slice(&fs::read(folder.join(FILE)).ok()?).ok()?;
        let is_young = snapshot.made.elapsed().is_ok_and(|age| age < snapshot.life);
        let is_sound = snapshot.survey.iter().all(|survey| survey.report.check().is_ok());
        (snapshot.format == FORMAT && snapshot.stamp == *stamp && is_young && is_sound).then_some(snapshot)
    }

    /// A probe that a cgroup kept from a device can be of no use to a rank that has it.
    fn covers(&self, granted: &[DevicePath]) -> bool {
        let gpus = self.survey.iter().flat_map(|survey| &survey.report.hardware.gpus);
        let known: Vec<_> = gpus.filter_map(|gpu| gpu.device.as_ref()).chain(&self.granted).collect();
        self.survey.is_err() || granted.iter().all(|file| known.contains(&file))
    }
}

/// Every user may read the file, and finds the old one or the new one, whole.
pub(super) fn publish(value: &impl Serialize, folder: &Path, name: &str) -> Result<()> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(value)?)?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.persist(folder.join(name))?;
    Ok(())
}

pub(super) fn agents_folder() -> PathBuf {
    env::var_os("HWMUSTER_RUN_DIR").map_or("/run/hwmuster".into(), PathBuf::from)
}

/// `None` unless the folder, which the service makes, is there and ours: an agent that root runs by hand may be
/// reporting another node's file.
pub(super) fn own_agents_folder() -> Option<PathBuf> {
    Some(agents_folder()).filter(|it| fs::metadata(it).is_ok_and(|it| it.uid() == rustix::process::geteuid().as_raw()))
}

/// For the agent, if it owns its folder. `stamp` is from before the probe.
pub fn leave_for_jobs(survey: Survey, stamp: Stamp, life: Duration) -> Result<()> {
    let Some(folder) = own_agents_folder() else { return Ok(()) };
    let (made, source, granted) = (SystemTime::now(), String::new(), Vec::new());
    let snapshot = Snapshot { format: FORMAT, stamp, made, life, source, granted, survey: Ok(survey) };
    publish(&snapshot, &folder, FILE).with_context(|| format!("cannot leave the report in {}", folder.display()))
}

/// For a rank: the agent's survey, or else one that this user's ranks share. `warn` is told if they cannot share one.
pub fn survey_for_job(options: Options, warn: impl FnOnce(String)) -> Result<Survey> {
    let stamp = Stamp::now();
    let is_this_machine = options.is_live() && options.nvml_library.is_none();
    let agents = is_this_machine.then(|| Snapshot::read(&agents_folder(), &stamp)).flatten();
    agents.unwrap_or_else(|| shared(options, stamp, warn)).survey.map_err(|cause| anyhow!(cause))
}

fn shared(options: Options, stamp: Stamp, warn: impl FnOnce(String)) -> Snapshot {
    let saved = options.topology.as_ref().and_then(|path| fs::metadata(path).ok()?.modified().ok());
    let (source, granted) = (format!("{options:?} {saved:?}"), access::granted_nvidia_files());
    let read = |folder: &Path| {
        let snapshot = Snapshot::read(folder, &stamp)?;
        (snapshot.source == source && snapshot.covers(&granted)).then_some(snapshot)
    };
    let probe = || {
        let survey = probe_from_job(options.clone(), &stamp).map_err(|error| format!("{error:#}"));
        let (stamp, source, granted) = (stamp.clone(), source.clone(), granted.clone());
        Snapshot { format: FORMAT, stamp, made: SystemTime::now(), life: LAUNCH_TIME, source, granted, survey }
    };
    let share = || -> Result<Snapshot> {
        let folder = scratch_folder()?;
        if let Some(snapshot) = read(&folder) {
            return Ok(snapshot);
        }
        let lock = File::create(folder.join("lock"))?;
        lock.lock()?;
        if let Some(snapshot) = read(&folder) {
            return Ok(snapshot);
        }
        let snapshot = probe();
        publish(&snapshot, &folder, FILE)?;
        Ok(snapshot)
    };
    share().unwrap_or_else(|error| {
        warn(format!("each rank measures the node itself: {error:#}. Set TMPDIR."));
        probe()
    })
}

/// NVML sees only the job's devices, or the task's, and the survey should serve the other ranks too.
fn probe_from_job(options: Options, stamp: &Stamp) -> Result<Survey> {
    let mut survey = Prober::new(options).survey()?;
    for gpu in &mut survey.report.hardware.gpus {
        procfs::complete(Path::new("/"), gpu, &stamp.mig_instances, |file| Access::to(file) == Access::Denied);
    }
    survey.view = if stamp.mig_instances.is_empty() { View::Job } else { View::JobAmongInstances };
    Ok(survey)
}
