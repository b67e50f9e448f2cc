//! The `sge_shepherd` above a hook. It belongs to root, so what the kernel says about it is beyond the job's reach.

use std::{
    ffi::OsStr,
    fmt,
    fs::{self, File},
    io::Write,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use rustix::{
    fs::{Mode, OFlags, openat},
    process::{Pid, Uid, geteuid},
    thread::set_thread_res_uid,
};
use serde::{Deserialize, Serialize};

use super::Client;

/// For each of the prolog's two questions. The shepherd kills a prolog after two minutes.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobId {
    pub number: u64,
    /// 1 for a job that is no array.
    pub task: u64,
}

impl JobId {
    /// From a spool directory, `active_jobs/12.1`.
    pub fn of_directory(directory: &Path) -> Option<Self> {
        let (number, task) = directory.file_name()?.to_str()?.split_once('.')?;
        let in_place = directory.parent()?.ends_with("active_jobs");
        Some(Self { number: number.parse().ok()?, task: task.parse().ok()? }).filter(|_| in_place)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.number, self.task)
    }
}

/// One process, and not a later one with its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pid: i32,
    started: u64,
}

struct Status {
    process: Process,
    name: String,
    ended: bool,
    parent: i32,
}

impl Status {
    fn of(pid: i32) -> Option<Self> {
        Self::parse(pid, &String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?))
    }

    fn parse(pid: i32, stat: &str) -> Option<Self> {
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields = rest.split(' ').collect_vec();
        Some(Self {
            process: Process { pid, started: fields.get(19)?.parse().ok()? },
            name: name.to_owned(),
            ended: fields[0] == "Z",
            parent: fields[1].parse().ok()?,
        })
    }
}

impl Process {
    #[cfg(test)]
    pub fn of(pid: u32) -> Self {
        Status::of(pid as i32).unwrap().process
    }

    pub fn is_running(self) -> bool {
        Status::of(self.pid).is_some_and(|now| now.process == self && !now.ended)
    }

    pub fn pid(self) -> Pid {
        Pid::from_raw(self.pid).expect("it was found in /proc")
    }

    fn file(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    /// The real user, since a shepherd acts as the cell's admin user.
    fn is_roots(self) -> bool {
        fs::read_to_string(self.file("status"))
            .is_ok_and(|status| status.lines().any(|line| line.starts_with("Uid:\t0\t")))
    }
}

pub struct Shepherd {
    pub process: Process,
    pub job: JobId,
}

impl Shepherd {
    /// The parent, or a further ancestor where the site's own prolog calls ours.
    pub fn find() -> Result<Self> {
        ensure!(geteuid().is_root(), "this hook must run as root: put root@ before it in the queue's configuration");
        let mut line = std::iter::successors(Status::of(std::process::id() as i32), |child| Status::of(child.parent));
        let shepherd = line.find(|status| status.name == "sge_shepherd" && status.process.is_roots());
        let process = shepherd.context("no sge_shepherd started this hook: it is for Grid Engine to run")?.process;
        let directory = fs::read_link(process.file("cwd")).context("cannot see the shepherd's directory")?;
        let job = JobId::of_directory(&directory);
        let job =
            job.with_context(|| format!("the shepherd is in {}, no job's spool directory", directory.display()))?;
        Ok(Self { process, job })
    }

    /// Grid Engine's commands lie beside the shepherd, and work in the environment that it has from the execd.
    pub fn client(&self) -> Result<Client> {
        let program = fs::read_link(self.process.file("exe")).context("cannot see the shepherd's program")?;
        let variables = fs::read(self.process.file("environ")).context("cannot see the shepherd's environment")?;
        let pairs = variables.split(|&byte| byte == 0).filter_map(|pair| {
            pair.splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).to_owned()).collect_tuple()
        });
        Ok(Client { bin: program.with_file_name(""), environment: pairs.collect(), timeout: PATIENCE })
    }

    /// Adds to the file from which the shepherd makes the job's environment. Later lines win.
    pub fn export(&self, variables: &[(String, String)]) -> Result<()> {
        let lines: String = variables.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        let append = || -> Result<()> {
            let directory = File::open(self.process.file("cwd"))?;
            // As the directory's owner, since a spool on NFS may give root no rights.
            set_thread_res_uid(Uid::ROOT, Uid::from_raw(directory.metadata()?.uid()), Uid::ROOT)?;
            let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let file = openat(&directory, "environment", flags, Mode::empty());
            set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)?;
            Ok(File::from(file?).write_all(lines.as_bytes())?)
        };
        append().with_context(|| format!("cannot add to the environment file of job {}", self.job))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(
        fuzz_gridengine_shepherds,
        "active_jobs/12.1\n\n9 (a) b) S 1 2 3 4 5 6 7 8 9 0 1 2 3 4 5 6 7 8 9",
        |text| {
            let [directory, stat] = crate::fuzz::parts(text);
            JobId::of_directory(directory.as_ref()).is_some() & Status::parse(9, stat).is_some()
        }
    );
}
