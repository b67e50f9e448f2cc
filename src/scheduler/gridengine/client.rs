//! Runs Grid Engine's commands, and tells a cell that cannot be used from one request that it refuses.

use std::{collections::BTreeSet, ffi::OsString, path::PathBuf, process::Command, time::Duration};

use anyhow::{Result, anyhow, bail};

use super::Settings;
use crate::{
    hardware::Text,
    scheduler::command::{self, Finished},
};

/// Keeps a command line far below the kernel's limit.
pub const HOSTS_PER_CALL: usize = 500;

/// What any request would be told now, and the next step.
const OBSTACLES: [(&str, &str); 5] = [
    ("unable to send message to qmaster", "Check that sge_qmaster is running"),
    ("unable to contact qmaster", "Check that sge_qmaster is running"),
    ("failed receiving gdi request", "Check that sge_qmaster is running"),
    ("must be manager", "Make the collector's account a manager with qconf -am"),
    ("admin host", "Make this an admin host with qconf -ah"),
];

#[derive(Clone, Debug)]
pub struct Client {
    pub bin: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
    pub timeout: Duration,
}

/// What `qconf -se` said about some names.
#[derive(Debug, Default)]
pub struct ShownHosts {
    pub objects: String,
    /// The canonical forms of the names that resolve but are no execution hosts.
    pub strangers: Vec<String>,
    pub unresolved: BTreeSet<String>,
}

impl Client {
    pub fn new(settings: &Settings) -> Self {
        let given = [
            ("SGE_ROOT", settings.root.clone().map(OsString::from)),
            ("SGE_CELL", settings.cell.clone().map(OsString::from)),
            ("SGE_QMASTER_PORT", settings.qmaster_port.map(|port| port.to_string().into())),
        ];
        let given = given.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
        let environment = std::env::vars_os().chain(given).collect();
        Self { bin: settings.bin.clone().unwrap_or_default(), environment, timeout: settings.timeout }
    }

    /// An `Err` means that no other request would fare better.
    pub fn run<S: AsRef<str>>(&self, program: &str, arguments: impl IntoIterator<Item = S>) -> Result<Finished> {
        let mut command = Command::new(self.bin.join(program));
        for argument in arguments {
            command.arg(argument.as_ref());
        }
        // In `/`, since qstat takes options from a file in its working directory.
        command.current_dir("/").env_clear().envs(self.environment.iter().cloned());
        command.envs([("SGE_SINGLE_LINE", "1"), ("LC_ALL", "C"), ("TZ", "UTC")]);
        let finished = command::run(&mut command, self.timeout).map_err(|error| {
            let started = error.downcast_ref::<std::io::Error>().is_none();
            let step = if started { "Check that sge_qmaster responds" } else { "Set bin in [gridengine]" };
            anyhow!("{error:#}. {step}")
        })?;
        if !finished.status.success()
            && let Some((_, step)) = OBSTACLES.iter().find(|(sign, _)| finished.stderr.contains(sign))
        {
            bail!("{program} failed: {}. {step}", complaint(&finished));
        }
        Ok(finished)
    }

    pub fn output<S: AsRef<str>>(&self, program: &str, arguments: impl IntoIterator<Item = S>) -> Result<String> {
        self.run(program, arguments)?.success()
    }

    /// The output of a `qconf` option that lists things. It fails for an empty list, with "no host group defined".
    pub fn list(&self, option: &str) -> Result<String> {
        let finished = self.run("qconf", [option])?;
        if finished.stderr.to_ascii_lowercase().starts_with("no ") { Ok(String::new()) } else { finished.success() }
    }

    pub fn names(&self, option: &str) -> Result<Vec<String>> {
        Ok(self.list(option)?.split_whitespace().map(str::to_owned).collect())
    }

    /// One call for all names, and one more for each that does not resolve, because `qconf` stops there.
    pub fn show_hosts(&self, names: &[&str]) -> Result<ShownHosts> {
        let mut shown = ShownHosts::default();
        for mut rest in names.chunks(HOSTS_PER_CALL) {
            while !rest.is_empty() {
                let finished = self.run("qconf", rest.iter().flat_map(|&name| ["-se", name]))?;
                shown.objects += &finished.stdout;
                let mut done = rest.len();
                for line in finished.stderr.lines() {
                    let unresolved =
                        line.strip_prefix("can't resolve hostname").map(|name| name.trim_matches([' ', '"']));
                    if let Some(stranger) = line.strip_suffix(" is not an execution host") {
                        shown.strangers.push(stranger.to_owned());
                    } else if let Some(at) = rest.iter().position(|&name| Some(name) == unresolved) {
                        shown.unresolved.insert(rest[at].to_owned());
                        done = at + 1;
                    } else if !finished.status.success() {
                        bail!("qconf -se failed: {}", Text::from(line));
                    }
                }
                rest = &rest[done..];
            }
        }
        Ok(shown)
    }
}

pub fn complaint(finished: &Finished) -> Text {
    let said = if finished.stderr.trim().is_empty() { &finished.stdout } else { &finished.stderr };
    said.trim().trim_end_matches('.').into()
}
