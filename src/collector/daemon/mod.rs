//! The running collector: an HTTPS server, one thread that stores reports, and one that tends the scheduler.

mod tender;
mod writer;

use std::{
    fs::{File, TryLockError},
    path::Path,
    sync::{Arc, Mutex, mpsc::sync_channel},
};

use anyhow::{Context, Result, bail};
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    task::spawn_blocking,
};
use tracing::{error, info};

use super::{config::Config, http, store::Store, tokens::Tokens, trust};
use crate::service;

/// Submissions that may wait for the disk. Beyond that, agents are told to come back.
const QUEUE: usize = 1024;

pub async fn run(config_path: &Path) -> Result<()> {
    let text = Config::read(config_path)?;
    let config = Config::parse(&text, config_path)?;
    let (for_writer, for_tender) = (Store::open(&config)?, Store::open(&config)?);
    let _only_one = claim(&config)?;
    let tokens = Mutex::new(Tokens::open(&config)?);
    let tls = Arc::new(trust::server_config(&config)?).into();
    let listener =
        TcpListener::bind(config.listen).await.with_context(|| format!("cannot listen on {}", config.listen))?;
    let stop = service::stop_signal()?;
    info!("listening on {}; {}", config.listen, config.role());

    let (intake, jobs) = mpsc::channel(QUEUE);
    let (wake, woken) = sync_channel(1);
    let (reconfigure, configured) = watch::channel(Arc::new(config));
    let tender = tender::Tender::new(for_tender, config_path.to_owned(), text, reconfigure);
    let mut tender = spawn_blocking(move || tender.run(&woken));
    let stopper = wake.clone();
    let writer = spawn_blocking(move || writer::run(&for_writer, jobs, &configured, &wake));
    tokio::select! {
        () = http::serve(listener, tls, http::Shared { tokens, intake }) => {}
        _ = writer => bail!("the thread that stores reports has ended"),
        _ = &mut tender => bail!("the thread that tends the scheduler has ended"),
        () = stop => info!("stopping"),
    }
    // A pass that has begun ends first, so that an orderly stop leaves no half-made change.
    spawn_blocking(move || stopper.send(tender::Signal::Stop)).await??;
    Ok(tender.await?)
}

fn claim(config: &Config) -> Result<File> {
    let path = config.state_dir.join("collector.lock");
    let file = File::open(&path).or_else(|_| File::create(&path));
    let file = file.with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!("another collector is running on the store in {}", config.state_dir.display())
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
    }
}

/// Logs a failure once for as long as it stays the same, and its end.
#[derive(Default)]
struct Trouble(Option<String>);

impl Trouble {
    fn note<T>(&mut self, result: Result<T>, consequence: &str, recovery: &str) -> Option<T> {
        let cause = result.as_ref().err().map(|error| crate::hardware::Text::from(format!("{error:#}")).to_string());
        match &cause {
            _ if cause == self.0 => {}
            Some(cause) => error!("{}. {consequence}", cause.trim_end_matches('.')),
            None => info!("{recovery}"),
        }
        self.0 = cause;
        result.ok()
    }
}
