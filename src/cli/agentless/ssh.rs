//! Measures one host over ssh, within a deadline and a limit on its output.

use std::{
    fs::File,
    io::{Read, Seek},
    process::{Command, ExitStatus, Stdio},
    str::FromStr,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;

use crate::{
    cli::saved,
    hardware::{NodeName, Report, Text},
};

const OUTPUT_LIMIT_MIB: u64 = 32;
/// Whatever a login script prints comes before this line.
const START: &str = "hwmuster-scan-output\n";

/// A program and its arguments, split as a shell would.
#[derive(Clone, Debug)]
pub struct Words(Vec<String>);

impl FromStr for Words {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        shlex::split(text).filter(|words| !words.is_empty()).map(Self).context("it is empty, or a quote is not closed")
    }
}

pub struct Remote {
    pub ssh: Words,
    pub hwmuster: Words,
    pub deadline: Duration,
}

impl Remote {
    /// The report carries the name by which the host was reached.
    pub fn probe(&self, host: &NodeName) -> Result<Report> {
        let (status, stdout, stderr) = self.run(host)?;
        let last_words = stderr.lines().filter(|line| !line.trim().is_empty()).tail(2).join(" ");
        let last_words = if last_words.is_empty() { "ssh ended without a word".into() } else { last_words };
        // A probe that finds a fault exits 3.
        ensure!(matches!(status.code(), Some(0 | 3)), "{} ({status})", Text::from(last_words));
        let answer = stdout.split_once(START).map_or(&*stdout, |(_, answer)| answer);
        let reports = saved::parse(answer, Some(host), None).context("cannot use its answer")?;
        reports.into_iter().next().context("no answer")
    }

    /// One line for `sh`, since the login shell may be any. hwloc 1 knows `--disallowed` only as `--whole-system`.
    fn script(&self, host: &NodeName) -> Result<String> {
        let (start, program) = (START.trim_end(), shlex::try_quote(&self.hwmuster.0[0])?);
        let hwmuster = shlex::try_join(self.hwmuster.0.iter().map(String::as_str))?;
        let script = format!(
            "PATH=$PATH:/usr/local/bin:/usr/local/sbin:/usr/sbin; echo {start}; \
             command -v {program} >/dev/null && exec {hwmuster} --probe --format json --node {host}; \
             for lstopo in lstopo-no-graphics lstopo; do \
             command -v $lstopo >/dev/null && exec $lstopo --whole-system --whole-io --of xml -; done; \
             echo it has neither {program} nor lstopo: install one of them >&2; exit 127"
        );
        Ok(format!("sh -c '{}'", script.replace('\'', r"'\''")))
    }

    fn run(&self, host: &NodeName) -> Result<(ExitStatus, String, String)> {
        // Files rather than pipes: a connection that ssh keeps for later would hold a pipe open.
        let capture = || tempfile::tempfile().context("cannot make a temporary file");
        let (stdout, stderr) = (capture()?, capture()?);
        let mut command = Command::new(&self.ssh.0[0]);
        // A node's name cannot start with '-'. ssh stays in our process group, so that Ctrl-C ends it too.
        command.args(&self.ssh.0[1..]).arg(host.as_str()).arg(self.script(host)?);
        command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let mut child = command.spawn().with_context(|| format!("cannot run {}; see --ssh", self.ssh.0[0]))?;
        let start = Instant::now();
        let cause = loop {
            let status = child.try_wait()?;
            if stdout.metadata()?.len() + stderr.metadata()?.len() > OUTPUT_LIMIT_MIB << 20 {
                break anyhow!("it printed more than {OUTPUT_LIMIT_MIB} MiB");
            } else if let Some(status) = status {
                return Ok((status, text_of(stdout)?, text_of(stderr)?));
            } else if start.elapsed() > self.deadline {
                break anyhow!("no answer within {}; see --timeout", humantime::format_duration(self.deadline));
            }
            sleep(Duration::from_millis(20));
        };
        child.kill()?;
        child.wait()?;
        Err(cause)
    }
}

fn text_of(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(OUTPUT_LIMIT_MIB << 20).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzz_ssh_commands, r#"sudo -n '/opt/a b/hwmuster' "x\"y""#, |text| {
        let Ok(words) = text.parse::<Words>() else { return false };
        let remote = Remote { ssh: words.clone(), hwmuster: words, deadline: Duration::ZERO };
        let Ok(script) = remote.script(&"n1".parse().unwrap()) else { return false };
        assert_eq!(shlex::split(&script).unwrap().len(), 3, "the script is one word");
        true
    });
}
