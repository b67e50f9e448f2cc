//! Puts one question to a short-lived copy of this program, so that C code which hangs, crashes or leaks harms no one.
//!
//! Question and answer are one line of JSON each, on a socket that is the child's standard input. Its other two
//! streams lead nowhere: a library may print what it likes, and a child that cannot die holds no pipe of ours open.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::Path,
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};
use serde::{Serialize, de::DeserializeOwned};

/// The first argument with which this program asks NVML and hwloc.
pub const CHILD: &str = "probe-child";
/// How long a killed child gets to go, even when its deadline has passed.
const DYING: Duration = Duration::from_secs(1);

/// Why there is no answer.
#[derive(Debug)]
pub enum Silence {
    Late,
    /// The child of an earlier question could not be killed, so none was started.
    StillStuck,
    /// With how it ended.
    Died(String),
}

/// Room for one child at a time.
#[derive(Default)]
pub struct Slot {
    child: Option<Child>,
    /// It starts no child, and every answer is late.
    is_closed: bool,
}

/// A question whose answer is not read yet.
pub struct Pending<'a> {
    slot: &'a mut Slot,
    socket: Option<UnixStream>,
    deadline: Instant,
}

impl Slot {
    pub fn closed() -> Self {
        Self { child: None, is_closed: true }
    }

    pub fn ask(&mut self, question: &impl Serialize, library: Option<&Path>, timeout: Duration) -> Result<Pending<'_>> {
        let deadline = Instant::now() + timeout;
        if self.is_closed || self.child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None))) {
            return Ok(Pending { slot: self, socket: None, deadline });
        }
        let (socket, theirs) = UnixStream::pair().context("cannot make a socket for the probe's child process")?;
        self.child = Some(spawn(theirs, library).context("cannot start /proc/self/exe to measure the machine")?);
        socket.set_write_timeout(Some(timeout))?;
        // A child that does not take its question gives no answer either, and is judged by that.
        let _ = send(&socket, question);
        Ok(Pending { slot: self, socket: Some(socket), deadline })
    }
}

fn spawn(socket: UnixStream, library: Option<&Path>) -> io::Result<Child> {
    // This path still leads to the running binary after an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("hwmuster").arg(CHILD).args(library);
    for name in super::hwloc::variables() {
        command.env_remove(name);
    }
    command.envs(super::hwloc::ENVIRONMENT);
    crate::service::hide_from(&mut command);
    command.stdin(OwnedFd::from(socket)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

impl Pending<'_> {
    pub fn answer<A: DeserializeOwned>(mut self) -> Result<A, Silence> {
        let socket = self.socket.take().ok_or(if self.slot.is_closed { Silence::Late } else { Silence::StillStuck })?;
        let left = self.deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
        let answer = socket.set_read_timeout(Some(left)).and_then(|()| receive(&socket));
        let ending = self.end();
        answer.map_err(|error| match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Silence::Late,
            _ => Silence::Died(ending.unwrap_or_else(|| "no answer".into())),
        })
    }

    /// Kills the child and says how it ended. One that stays keeps the slot.
    fn end(&mut self) -> Option<String> {
        let child = self.slot.child.as_mut()?;
        let _ = child.kill();
        let start = Instant::now();
        loop {
            if let Some(status) = child.try_wait().ok()? {
                self.slot.child = None;
                return Some(status.to_string());
            }
            if start.elapsed() > DYING {
                return None;
            }
            sleep((start.elapsed() / 4).max(Duration::from_micros(50)));
        }
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if self.socket.is_some() {
            self.end();
        }
    }
}

/// The child's end of the socket.
pub struct Parent(UnixStream);

impl Parent {
    pub fn connect() -> Result<Self> {
        // Both are courtesies, which a system call filter may refuse: leave no orphan, and no core file at each probe.
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        Ok(Self(io::stdin().as_fd().try_clone_to_owned()?.into()))
    }

    pub fn question<Q: DeserializeOwned>(&self) -> Result<Q> {
        receive(&self.0).context("this command is only for hwmuster's own use; try `hwmuster --probe`")
    }

    pub fn reply(&self, answer: &impl Serialize) -> Result<()> {
        Ok(send(&self.0, answer)?)
    }
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

fn receive<T: DeserializeOwned>(socket: &UnixStream) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(socket).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_second_child_starts_while_the_first_lives() {
        let stuck = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let id = stuck.id();
        let mut slot = Slot { child: Some(stuck), is_closed: false };
        let answer = slot.ask(&(), None, Duration::from_secs(60)).unwrap().answer::<()>();
        assert!(matches!(answer, Err(Silence::StillStuck)));
        let mut kept = slot.child.unwrap();
        assert_eq!(kept.id(), id);
        kept.wait().unwrap();
    }
}
