//! Runs a scheduler's command under a deadline, because those commands wait for ever on a frozen server.

use std::{
    fs::File,
    io::{Read, Seek},
    os::unix::{fs::FileExt, process::CommandExt},
    process::{Child, Command, ExitStatus},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::{Pid, Signal, kill_process_group},
};
use wait_timeout::ChildExt;

use crate::hardware::Text;

#[derive(Debug)]
pub struct Finished {
    pub program: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Fails only if the command cannot start or does not end in time; then its whole process group is killed.
pub fn run(command: &mut Command, deadline: Duration) -> Result<Finished> {
    run_with_input(command, "", deadline)
}

pub fn run_with_input(command: &mut Command, input: &str, deadline: Duration) -> Result<Finished> {
    #[cfg(test)]
    if let Some(finished) = crate::fuzz::commands::answer(command) {
        return Ok(finished);
    }
    let mut running = start(command, input)?;
    running.wait(deadline)?.with_context(|| running.lateness(deadline))
}

/// For output that is too large to hold as text: it is in the file, and not in [`Finished::stdout`].
pub fn run_to_file(command: &mut Command, deadline: Duration) -> Result<(Finished, File)> {
    let mut running = start(command, "")?;
    let mut output = std::mem::replace(&mut running.output[0], stream()?);
    let finished = running.wait(deadline)?.with_context(|| running.lateness(deadline))?;
    output.rewind()?;
    Ok((finished, output))
}

/// A command whose whole process group is killed if this is dropped before its end.
pub struct Running {
    program: String,
    child: Child,
    output: [File; 2],
}

pub fn start(command: &mut Command, input: &str) -> Result<Running> {
    let program = command.get_program().to_string_lossy().into_owned();
    let (stdin, stdout, stderr) = (stream()?, stream()?, stream()?);
    stdin.write_all_at(input.as_bytes(), 0)?;
    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).process_group(0);
    crate::service::hide_from(command);
    let child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    Ok(Running { program, child, output: [stdout, stderr] })
}

/// A file rather than a pipe: a daemon that the command leaves behind would hold a pipe open.
fn stream() -> Result<File> {
    Ok(memfd_create("stream", MemfdFlags::CLOEXEC)?.into())
}

impl Running {
    fn lateness(&self, deadline: Duration) -> String {
        format!("{} gave no answer within {}", self.program, humantime::format_duration(deadline))
    }

    /// Gives `None` if it has not ended within `patience`.
    pub fn wait(&mut self, patience: Duration) -> Result<Option<Finished>> {
        let Some(status) = self.child.wait_timeout(patience)? else { return Ok(None) };
        let [stdout, stderr] = self.output.each_ref().map(text_of);
        Ok(Some(Finished { program: self.program.clone(), status, stdout: stdout?, stderr: stderr? }))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait()
            && kill_process_group(Pid::from_child(&self.child), Signal::KILL).is_ok()
        {
            self.child.wait().ok();
        }
    }
}

fn text_of(mut file: &File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Finished {
    /// Standard output, or an error that quotes the command's complaint.
    pub fn success(self) -> Result<String> {
        let said = if self.stderr.trim().is_empty() { &self.stdout } else { &self.stderr };
        ensure!(self.status.success(), "{} failed ({}): {}", self.program, self.status, Text::from(said.as_str()));
        Ok(self.stdout)
    }
}

/// Makes a shell script. A child writes it, since a file that another thread's fork holds open cannot be run.
#[cfg(test)]
pub fn stand_in(path: &std::path::Path, script: &str) {
    let write = r#"rm -f "$0"; printf '#!/bin/sh\n%s\n' "$1" >"$0"; chmod +x "$0""#;
    assert!(Command::new("sh").args(["-c", write]).arg(path).arg(script).status().unwrap().success());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, deadline: Duration) -> Result<String> {
        run(Command::new("sh").args(["-c", script]), deadline)?.success()
    }

    #[test]
    fn output_failure_and_deadline() {
        let long = Duration::from_secs(60);
        assert_eq!(shell("echo hi", long).unwrap(), "hi\n");
        assert_eq!(shell("echo no >&2; exit 4", long).unwrap_err().to_string(), "sh failed (exit status: 4): no");
        let error = shell("sleep 60", Duration::from_millis(50)).unwrap_err();
        assert_eq!(error.to_string(), "sh gave no answer within 50ms");
    }
}
