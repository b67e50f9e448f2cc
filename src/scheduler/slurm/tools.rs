//! Runs Slurm's commands, and those that the administrator configured.

use std::{
    env,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use tempfile::NamedTempFile;

use super::{settings::Settings, version::Version};
use crate::scheduler::command::{self, Finished};

/// For the commands that answer at once or not at all.
const QUICK: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Tools {
    pub conf: PathBuf,
    /// What the commands that talk to the controller read in place of `conf`.
    client_file: Option<NamedTempFile>,
    /// The controller's version, once it has answered.
    pub running: Option<Version>,
    bin: Option<PathBuf>,
    timeout: Duration,
}

impl Tools {
    pub fn new(settings: &Settings, conf: PathBuf) -> Self {
        Self { conf, client_file: None, running: None, bin: settings.bin.clone(), timeout: settings.timeout }
    }

    /// From now on, commands find the controller by a file with this text, or with `None` by slurm.conf.
    pub fn aim(&mut self, text: Option<&str>) -> Result<()> {
        let write =
            |text: &str| NamedTempFile::new().and_then(|mut file| file.write_all(text.as_bytes()).map(|()| file));
        self.client_file = text.map(write).transpose().context("cannot make a temporary file")?;
        Ok(())
    }

    pub fn uses_slurm_conf(&self) -> bool {
        self.client_file.is_none()
    }

    fn client_conf(&self) -> &Path {
        self.client_file.as_ref().map_or(&self.conf, NamedTempFile::path)
    }

    fn command(&self, program: &str, conf: &Path) -> Command {
        let installed = self.bin.iter().flat_map(|bin| [bin.join(program), bin.with_file_name("sbin").join(program)]);
        let mut command = Command::new(installed.into_iter().find(|path| path.exists()).unwrap_or(program.into()));
        // A variable such as SQUEUE_USERS would hide jobs from us.
        command
            .env_clear()
            .envs(["PATH", "LD_LIBRARY_PATH"].into_iter().filter_map(|key| Some((key, env::var_os(key)?))));
        command.env("SLURM_CONF", conf).env("SLURM_TIME_FORMAT", "%s");
        // In a federation, a sibling may have nodes with the same names.
        command.env("SCONTROL_LOCAL", "1").env("SINFO_LOCAL", "1");
        command
    }

    fn run(&self, program: &str, arguments: &[&str], conf: &Path, deadline: Duration) -> Result<Finished> {
        command::run(self.command(program, conf).args(arguments), deadline)
    }

    pub fn scontrol(&self, arguments: &[&str]) -> Result<String> {
        self.run("scontrol", arguments, self.client_conf(), self.timeout)?.success()
    }

    /// Has one `scontrol` carry out each line. It goes on after a line that fails, and does not say which that was.
    pub fn scontrol_script(&self, script: &str) -> Result<()> {
        let mut finished =
            command::run_with_input(&mut self.command("scontrol", self.client_conf()), script, self.timeout)?;
        finished.stderr = finished.stderr.lines().unique().join("; ");
        finished.success().map(drop)
    }

    /// Exit status 1 may only mean that one of the names is unknown. The others are still shown.
    pub fn show_nodes(&self, arguments: &[&str]) -> Result<String> {
        let answer = self.run("scontrol", arguments, self.client_conf(), self.timeout)?;
        let is_unknown = |line: &str| line.starts_with("Node ") && line.ends_with(" not found");
        if answer.stdout.lines().any(is_unknown) { Ok(answer.stdout) } else { answer.success() }
    }

    /// One job or all, with what each was given. Each time begins with `mark`.
    pub fn show_jobs(&self, id: Option<&str>, mark: &str) -> Result<String> {
        let mut command = self.command("scontrol", self.client_conf());
        command.args(["--all", "--details", "show", "job"]).args(id).env("SLURM_TIME_FORMAT", format!("{mark}%s"));
        command::run(&mut command, self.timeout)?.success()
    }

    /// Of this cluster alone, with its hidden partitions.
    pub fn squeue(&self, arguments: &[&str]) -> Result<String> {
        let local = self.running.is_none_or(|version| version >= Version::FEDERATIONS).then_some("--local");
        let arguments = ["--all", "--noheader"].into_iter().chain(local).chain(arguments.iter().copied()).collect_vec();
        self.run("squeue", &arguments, self.client_conf(), self.timeout)?.success()
    }

    pub fn sinfo(&self, arguments: &[&str]) -> Result<String> {
        self.run("sinfo", &[&["--all", "--noheader"], arguments].concat(), self.client_conf(), self.timeout)?.success()
    }

    /// A ping comes first, since that fails at once if the controller is down, where others try for ten seconds.
    pub fn show_config(&self) -> Result<String> {
        let answer = self.run("scontrol", &["ping"], self.client_conf(), QUICK.min(self.timeout))?;
        if answer.stdout.contains("Slurmctld") {
            ensure!(answer.stdout.split([' ', '/', '\n']).any(|word| word == "UP"), "it is down");
        } else {
            answer.success()?;
        }
        self.scontrol(&["show", "config"])
    }

    /// Has Slurm's own parser read a slurm.conf. No daemon is asked.
    pub fn parse(&self, conf: &Path) -> Result<()> {
        self.run("scontrol", &["show", "hostnames", "x"], conf, self.timeout)?.success().map(drop)
    }

    /// The daemons tell their version whatever state the files are in; `scontrol` reads them first.
    pub fn installed_version(&self, files_are_readable: bool) -> Option<Version> {
        ["slurmctld", "slurmd"].into_iter().chain(files_are_readable.then_some("scontrol")).find_map(|program| {
            self.run(program, &["-V"], &self.conf, QUICK).ok()?.stdout.split_whitespace().nth(1)?.parse().ok()
        })
    }

    /// Runs the command line of a setting. What it is about is in variables, and never pasted into it.
    pub fn configured(&self, setting: &str, line: &str, variables: &[(&str, &str)]) -> Result<()> {
        let mut command = Command::new("sh");
        command.args(["-c", line]).env("SLURM_CONF", &self.conf).envs(variables.iter().copied());
        let finished = command::run(&mut command, self.timeout).and_then(Finished::success);
        finished.map(drop).with_context(|| format!("the command in `{setting}`"))
    }
}
