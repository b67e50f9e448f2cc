//! Waits for what the kernel says about GPUs and cards, and keeps this boot's Xids.

use std::{future::pending, os::fd::OwnedFd, time::Duration};

use anyhow::Result;
use tokio::{io::unix::AsyncFd, task::yield_now, time::sleep};
use tracing::{info, warn};

use super::uevent::Uevents;
use crate::{
    hardware::{Finding, Gpu, Hardware, PciAddress, Text},
    probe::{
        self,
        events::{News, Saved, Xids},
    },
    service,
};

/// For a log that cannot say when there is more: a file, or a pipe whose writer has gone.
const POLL: Duration = Duration::from_millis(100);

/// Does nothing where the options name no kernel log, since this kernel then knows nothing of the reported machine.
pub struct Events {
    xids: Option<Xids>,
    log: Option<AsyncFd<OwnedFd>>,
    uevents: Option<Uevents>,
    news: News,
    saved: Option<Saved>,
    cannot_save: bool,
}

impl Events {
    pub fn open(options: &probe::Options, boot_id: Option<Text>) -> Result<Self> {
        let xids = Xids::open(options, boot_id)?;
        let log = xids.as_ref().and_then(|xids| {
            let log = xids.log().inspect_err(|error| info!("{error:#}; `hwmuster doctor` says what is missed"));
            service::watch(log.ok()?.try_clone_to_owned().ok()?).ok()
        });
        let uevents = xids.as_ref().and_then(|_| Uevents::open().inspect_err(deaf).ok());
        let mut events = Self { xids, log, uevents, news: News::default(), saved: None, cannot_save: false };
        events.save();
        Ok(events)
    }

    /// Returns when there may be news. `hardware` is what the last probe found.
    pub async fn wait(&mut self, hardware: Option<&Hardware>) {
        let matters = |pci: PciAddress| {
            hardware.is_none_or(|it| it.gpu(pci).is_some() || it.nics.iter().any(|nic| nic.pci == pci))
        };
        let removal = async {
            match &self.uevents {
                Some(uevents) => uevents.removal(matters).await,
                None => pending().await,
            }
        };
        tokio::select! {
            () = self.log_has_more() => self.read_log(),
            heard = removal => match heard.inspect_err(deaf) {
                Ok(()) => self.news.calls_for_probe = true,
                Err(_) => self.uevents = None,
            },
        }
    }

    /// Whether something has called for a probe since the last call.
    pub fn take_call_for_probe(&mut self) -> bool {
        std::mem::take(&mut self.news.calls_for_probe)
    }

    pub fn latest_fault(&self) -> Option<u64> {
        self.xids.as_ref()?.history.latest_fault()
    }

    /// Of every Xid up to this moment.
    pub fn findings(&mut self, gpus: &[Gpu]) -> Vec<Finding> {
        // The gate learns from the agent's file what it cannot read itself.
        self.xids.iter_mut().for_each(Xids::read_saved);
        self.read_log();
        self.xids.iter().flat_map(|xids| xids.history.findings(gpus)).collect()
    }

    pub fn release(&mut self, up_to: Option<u64>) {
        self.xids.iter_mut().for_each(|xids| xids.history.release(up_to));
        self.save();
    }

    async fn log_has_more(&self) {
        if self.xids.as_ref().is_none_or(|xids| xids.log().is_err()) {
            return pending().await;
        } else if self.news.is_unfinished {
            return yield_now().await;
        }
        let ready = match &self.log {
            Some(log) => log.readable().await.ok(),
            None => None,
        };
        match ready.filter(|ready| !ready.ready().is_read_closed()) {
            Some(mut ready) => ready.clear_ready(),
            None => sleep(POLL).await,
        }
    }

    fn read_log(&mut self) {
        if let Some(xids) = self.xids.as_mut().filter(|xids| xids.log().is_ok()) {
            let news = xids.read_log();
            self.news = News { calls_for_probe: news.calls_for_probe || self.news.calls_for_probe, ..news };
            if let Err(error) = xids.log() {
                warn!("{error:#}; restart the agent to hear of Xids again");
            }
        }
        self.save();
    }

    fn save(&mut self) {
        let Some(state) = self.xids.as_ref().map(Xids::to_save).filter(|it| Some(it) != self.saved.as_ref()) else {
            return;
        };
        let result = state.write();
        if let Some(error) = result.as_ref().err().filter(|_| !self.cannot_save) {
            warn!("{error:#}; a restart of the agent may forget Xids, or report released ones again");
        }
        (self.cannot_save, self.saved) = (result.is_err(), result.ok().map(|()| state));
    }
}

fn deaf(error: &std::io::Error) {
    info!("cannot hear of removed devices: {error}; the next probe will find them gone");
}
