//! The chores that must not wait for a pass: the certificate, the status line and the record of tokens' use.

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use rustls::ServerConfig;
use tokio::sync::watch;
use tracing::{info, warn};

use super::trouble::Trouble;
use crate::{
    advice,
    collector::{
        config::Config,
        http::Shared,
        now,
        trust::{self, Identity},
        usage::Usage,
    },
    service::{self, Pulse},
};

const TICK: Duration = Duration::from_secs(2);
const PERIOD: Duration = Duration::from_secs(60);
const ALLOWANCE: Duration = Duration::from_secs(300);

pub struct Housekeeper {
    /// As it was at the start, since the addresses and folders do not change.
    config: Arc<Config>,
    identity: Identity,
    tls: watch::Sender<Arc<ServerConfig>>,
    shared: Arc<Shared>,
    fleet_status: watch::Receiver<String>,
    saved: Usage,
    warnings: Vec<String>,
    loading: Trouble,
    saving: Trouble,
}

impl Housekeeper {
    pub fn new(
        config: Arc<Config>,
        identity: Identity,
        shared: Arc<Shared>,
        fleet_status: watch::Receiver<String>,
    ) -> (Self, watch::Receiver<Arc<ServerConfig>>) {
        shared.monitor.vitals().certificates.clone_from(&identity.validities);
        let (tls, served) = watch::channel(identity.tls.clone());
        let (saved, [loading, saving]) = (shared.usage(), Default::default());
        (Self { config, identity, tls, shared, fleet_status, saved, warnings: Vec::new(), loading, saving }, served)
    }

    pub fn run(mut self, dismissed: &Receiver<()>, pulse: &Pulse) {
        let mut period = Instant::now();
        loop {
            pulse.begin("reading the certificate", ALLOWANCE);
            self.reload_certificate();
            self.announce();
            let stopping = dismissed.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout);
            self.save_usage();
            if stopping || period.elapsed() >= PERIOD {
                self.shared.end_period();
                period = Instant::now();
            }
            if stopping {
                return;
            }
        }
    }

    fn reload_certificate(&mut self) {
        let (kept, mended) = ("The certificate in use stays in use", "the certificate's files are sound again");
        let Some(found) = self.loading.note(trust::identity(&self.config), kept, mended) else { return };
        if found.chain != self.identity.chain {
            self.tls.send_replace(found.tls.clone());
            info!("serving a new certificate, valid until {}", found.validities[0].end);
        }
        self.shared.monitor.vitals().certificates.clone_from(&found.validities);
        self.identity = found;
    }

    fn announce(&mut self) {
        let warnings: Vec<_> = self.identity.validities.iter().filter_map(|it| it.warning(now())).collect();
        for warning in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            warn!("{warning}. {}", advice::with_config("`hwmuster certificate show` says how to replace it"));
        }
        service::status(&[&warnings[..], &[self.fleet_status.borrow().clone()]].concat().join("; "));
        self.warnings = warnings;
    }

    fn save_usage(&mut self) {
        let usage = self.shared.usage();
        if usage != self.saved {
            let consequence = "`hwmuster token list` may show old times";
            self.saving.note(usage.save(&self.config), consequence, "the tokens' use is recorded again");
            self.saved = usage;
        }
    }
}
