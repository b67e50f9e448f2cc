//! Which job holds which GPU: one file for each job, changed under one lock. A reboot clears them.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::ErrorKind,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::shepherd::{JobId, Process};
use crate::hardware::CpuSet;

const DIRECTORY: &str = "/run/hwmuster-gridengine";
const LOCK: &str = "lock";

#[derive(Debug, Serialize, Deserialize)]
pub struct Claim {
    /// The claim lasts as long as this does.
    pub shepherd: Process,
    pub ids: Vec<String>,
    pub cpus: CpuSet,
    pub environment: Vec<(String, String)>,
}

impl Claim {
    /// The claim of a job on this host. Anyone may read it.
    pub fn of(job: JobId) -> Option<Self> {
        Self::read(&directory().join(job.to_string())).ok().flatten()
    }

    /// `None` also for what a crash left behind.
    fn read(path: &Path) -> Result<Option<Self>> {
        match fs::read(path) {
            Ok(json) => Ok(serde_json::from_slice::<Self>(&json).ok().filter(|claim| claim.shepherd.is_running())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }
}

/// By host name, since several execds can share one `/run`.
fn directory() -> PathBuf {
    Path::new(DIRECTORY).join(crate::service::host_name())
}

/// The claims of this host, locked until this is dropped.
pub struct Claims {
    directory: PathBuf,
    _lock: File,
}

impl Claims {
    pub fn lock() -> Result<Self> {
        Self::lock_in(directory())
    }

    fn lock_in(directory: PathBuf) -> Result<Self> {
        let lock = || -> std::io::Result<File> {
            fs::create_dir_all(&directory)?;
            // Whoever can open the file can hold the lock.
            let file = File::options().create(true).append(true).mode(0o600).open(directory.join(LOCK))?;
            file.lock()?;
            Ok(file)
        };
        Ok(Self { _lock: lock().with_context(|| format!("cannot lock {}", directory.display()))?, directory })
    }

    /// The ids that other jobs hold. Claims whose shepherd is gone are removed on the way.
    pub fn taken_by_others(&self, job: JobId) -> Result<BTreeSet<String>> {
        let mut taken = BTreeSet::new();
        for entry in fs::read_dir(&self.directory)? {
            let path = entry?.path();
            if path.ends_with(LOCK) || path == self.path(job) {
                continue;
            }
            match Claim::read(&path)? {
                Some(claim) => taken.extend(claim.ids),
                None => fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?,
            }
        }
        Ok(taken)
    }

    pub fn put(&self, job: JobId, claim: &Claim) -> Result<()> {
        let path = self.path(job);
        fs::write(&path, serde_json::to_vec(claim)?).with_context(|| format!("cannot write {}", path.display()))
    }

    /// A job that was rescheduled can be back under another shepherd, whose claim stays.
    pub fn free(&self, job: JobId, shepherd: Process) -> Result<()> {
        let path = self.path(job);
        if Claim::read(&path)?.is_some_and(|claim| claim.shepherd == shepherd) {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        Ok(())
    }

    fn path(&self, job: JobId) -> PathBuf {
        self.directory.join(job.to_string())
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use itertools::Itertools;

    use super::*;

    /// Claims the lowest free id.
    fn claim(directory: &Path, number: u64, shepherd: Process) -> String {
        let (claims, job) = (Claims::lock_in(directory.into()).unwrap(), JobId { number, task: 1 });
        let taken = claims.taken_by_others(job).unwrap();
        let id = (0..).map(|id: u32| id.to_string()).find(|id| !taken.contains(id)).unwrap();
        let claim = Claim { shepherd, ids: vec![id.clone()], cpus: CpuSet::default(), environment: Vec::new() };
        claims.put(job, &claim).unwrap();
        id
    }

    #[test]
    fn jobs_that_start_together_get_different_gpus() {
        let (directory, alive) = (tempfile::tempdir().unwrap(), Process::of(std::process::id()));
        let path = directory.path();
        std::thread::scope(|scope| {
            let jobs = (0..32).map(|job| scope.spawn(move || claim(path, job, alive))).collect_vec();
            assert!(jobs.into_iter().map(|job| job.join().unwrap()).all_unique());
        });
    }

    #[test]
    fn a_claim_ends_with_its_shepherd() {
        let (directory, alive) = (tempfile::tempdir().unwrap(), Process::of(std::process::id()));
        let mut shepherd = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        assert_eq!(claim(directory.path(), 1, Process::of(shepherd.id())), "0");
        assert_eq!(claim(directory.path(), 2, alive), "1");
        shepherd.wait().unwrap();
        fs::write(directory.path().join("9.1"), "{\"half").unwrap();
        assert_eq!(claim(directory.path(), 3, alive), "0");
    }
}
