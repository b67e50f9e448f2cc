//! What both daemons need of the process that they run in: a log, a runtime, a signal to stop, and systemd's ear.

mod affinity;
mod heap;
mod log;
mod scratch;
mod suspend;
mod watchdog;

use std::{io, os::fd::OwnedFd, process::Command};

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::{
    io::{Interest, unix::AsyncFd},
    runtime::Builder,
    signal::unix::{SignalKind, signal},
};

use crate::hardware::Text;
pub use affinity::{affinity, set_affinity};
pub use log::{LogFormat, fatal, start_log};
pub use scratch::scratch_folder;
pub use suspend::Unsuspended;
pub use watchdog::{Pulse, watchdog};

/// Runs a daemon. A probe or a request that still blocks does not delay the exit.
pub fn run(mut runtime: Builder, daemon: impl Future<Output = Result<()>>) -> Result<()> {
    heap::share_heap();
    let runtime = runtime.enable_all().build()?;
    let result = runtime.block_on(daemon);
    runtime.shutdown_background();
    result
}

/// Catches SIGTERM and SIGINT from now on, and completes at the first.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        notify(NotifyState::Stopping);
    })
}

/// Lets a task wait until there is something to read. It fails for a regular file.
#[allow(unsafe_code, reason = "tokio has no safe way for a device or a netlink socket")]
pub fn watch(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and gives the same number, until it is dropped with the `AsyncFd`.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn ready() {
    notify(NotifyState::Ready);
}

/// Sets the line that `systemctl status` shows.
pub fn status(text: &str) {
    // A second line would be read as an order of its own.
    notify(NotifyState::Status(Text::from(text).as_str()));
}

/// A service manager that does not listen is no reason to stop working.
fn notify(state: NotifyState) {
    sd_notify::notify(&[state]).ok();
}

/// Keeps systemd's variables from a child, which would take them to be meant for itself.
pub fn hide_from(child: &mut Command) {
    for name in ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "JOURNAL_STREAM", "CREDENTIALS_DIRECTORY"] {
        child.env_remove(name);
    }
}
