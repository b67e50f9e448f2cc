//! The collector's side of the lanes: a configuration that follows its file, the log, and the metrics.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::sync::watch;
use tracing::{info, warn};

use super::trouble::Trouble;
use crate::{
    collector::{
        Entry,
        config::Config,
        lanes::{Environment, Heard, Lanes},
        monitor::Monitor,
        store::Store,
    },
    service::Pulse,
};

/// For a lane without a word of progress. Each call to a scheduler has its own deadline, but a pass may make many.
pub const ALLOWANCE: Duration = Duration::from_secs(3600);

/// What the collector's threads have in common.
pub struct Shared {
    pub config: watch::Sender<Arc<Config>>,
    pub monitor: Arc<Monitor>,
    pub heard: Heard,
    file: Mutex<ConfigFile>,
}

#[derive(Default)]
struct ConfigFile {
    /// As it was last read, whether or not it was valid.
    text: String,
    reading: Trouble,
    parsing: Trouble,
}

/// One thread that works on the store.
pub struct Worker {
    pub shared: Arc<Shared>,
    pub store: Store,
    pub pulse: Pulse,
}

impl Shared {
    pub fn new(text: String, config: watch::Sender<Arc<Config>>, monitor: Arc<Monitor>) -> Self {
        Self {
            config,
            monitor,
            heard: Heard::default(),
            file: Mutex::new(ConfigFile { text, ..ConfigFile::default() }),
        }
    }

    /// A changed file comes into force only if it is valid.
    fn reload(&self, file: &mut ConfigFile, store: &Store) -> Option<()> {
        const KEPT: &str = "The last good configuration stays in force";
        let old = self.config.borrow().clone();
        let text = file.reading.note(Config::read(&old.path), KEPT, "the configuration can be read again");
        file.text = text.filter(|text| *text != file.text)?;
        file.parsing = Trouble::default();
        let new = file.parsing.note(Config::parse(&file.text, &old.path), KEPT, "")?;
        let fixed = |config: &Config| {
            let Config { listen, advertise, state_dir, trust_dir, own_certificate, .. } = config.clone();
            (listen, advertise, state_dir, trust_dir, own_certificate)
        };
        if fixed(&new) != fixed(&old) {
            warn!("a change to listen, advertise, a folder or [tls] takes effect at the collector's next start");
        }
        let new = Arc::new(new);
        info!("reloaded {}; {}", old.path.display(), store.in_force(new.clone()).as_ref().unwrap_or(&new).role());
        self.config.send_replace(new);
        Some(())
    }
}

impl Worker {
    /// As the lanes last read it.
    pub fn last_config(&self) -> Arc<Config> {
        self.shared.config.borrow().clone()
    }

    pub fn lanes(&self) -> Lanes<'_> {
        Lanes { env: self, store: &self.store, heard: &self.shared.heard }
    }
}

impl Environment for Worker {
    /// The file is read each time, since a command may already have used a newer one.
    fn config(&self) -> Arc<Config> {
        let mut file = self.shared.file.lock().unwrap_or_else(PoisonError::into_inner);
        self.shared.reload(&mut file, &self.store);
        self.shared.monitor.vitals().config_failure = file.reading.0.clone().or(file.parsing.0.clone());
        self.shared.config.borrow().clone()
    }

    fn announce(&self, entry: &Entry) {
        self.pulse.begin("a pass over the scheduler", ALLOWANCE);
        entry.log();
    }

    fn logs(&self) -> bool {
        true
    }

    fn note_order(&self, took: Duration, failed: bool) {
        self.shared.monitor.counters.scheduler_writes.note(took, failed);
    }
}
