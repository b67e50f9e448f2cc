//! The starter: gives a job's claim to its `qrsh -inherit` tasks too, for which no prolog runs.
//!
//! It runs as the job's owner, and must then start the job as Grid Engine's built-in starter would have.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use super::{bind, claims::Claim, shepherd::JobId};

/// How the job is to be started, from the variables of `queue_conf(5)` and the job's spooled `config`.
struct Start {
    /// Empty under `qrsh`.
    shell: PathBuf,
    mode: String,
    login: bool,
    binary: bool,
    no_shell: bool,
}

/// Returns only if the job cannot be started. `warn` is told what the job's owner should know.
pub fn starter(job: &[OsString], warn: impl FnOnce(String)) -> Result<std::convert::Infallible> {
    let spool = PathBuf::from(env::var_os("SGE_JOB_SPOOL_DIR").unwrap_or_default());
    let config = fs::read(spool.join("config")).unwrap_or_default();
    let is_set = |line: &str| config.split(|&byte| byte == b'\n').any(|other| other == line.as_bytes());
    let start = Start {
        shell: env::var_os("SGE_STARTER_SHELL_PATH").unwrap_or_default().into(),
        mode: env::var("SGE_STARTER_SHELL_START_MODE").unwrap_or_default(),
        login: env::var_os("SGE_STARTER_USE_LOGIN_SHELL").is_some_and(|login| login == "true"),
        binary: is_set("handle_as_binary=1"),
        no_shell: is_set("no_shell=1"),
    };
    let mut command = start.command(job).context("the starter needs the job's command line")?;
    // A task's spool directory is inside its job's.
    match spool.ancestors().find_map(JobId::of_directory).and_then(Claim::of) {
        Some(claim) => {
            bind(None, &claim.cpus).map(warn);
            command.envs(claim.environment);
        }
        // A task on another host than the job's first holds nothing here.
        None => {
            command.envs([("CUDA_VISIBLE_DEVICES", ""), ("ROCR_VISIBLE_DEVICES", "")]);
        }
    }
    let error = command.exec();
    Err(error).with_context(|| format!("cannot start {}", command.get_program().display()))
}

impl Start {
    fn command(&self, job: &[OsString]) -> Option<Command> {
        let (program, arguments) = job.split_first()?;
        let qrsh = self.shell.as_os_str().is_empty();
        let shell = if qrsh { env::var_os("SHELL").unwrap_or("/bin/sh".into()).into() } else { self.shell.clone() };
        let mut command = self.shell_command(&shell);
        match self.mode.as_str() {
            _ if (self.binary || qrsh) && !self.no_shell => command.arg("-c").arg(job.join(OsStr::new(" "))),
            "posix_compliant" | "script_from_stdin" if !self.binary => command.args(job),
            _ => {
                command = Command::new(program);
                command.args(arguments)
            }
        };
        Some(command)
    }

    fn shell_command(&self, shell: &Path) -> Command {
        let mut name = OsString::from(if self.login { "-" } else { "" });
        name.push(shell.file_name().unwrap_or_default());
        let mut command = Command::new(shell);
        command.arg0(name);
        command
    }
}
