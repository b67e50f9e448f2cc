//! What both daemons need of the process that they run in: a log, a runtime and a signal to stop.

use anyhow::Result;
use tokio::{
    runtime::Builder,
    signal::unix::{SignalKind, signal},
};

/// Runs a daemon with its log on standard error. A probe or a request that still blocks does not delay the exit.
pub fn run(mut runtime: Builder, daemon: impl Future<Output = Result<()>>) -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false).init();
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
    })
}
