//! Knows this boot's Xids, from the kernel's log and from what the agent has kept of it.

mod history;
mod log;
mod record;
mod saved;

use std::{
    fs,
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use anyhow::{Context, Result};

use super::Options;
use crate::{
    hardware::{PciAddress, Text},
    health::xid::Xid,
};
use history::Entry;
pub use history::History;
pub use log::KERNEL_LOG;
use log::Log;
use record::Record;
pub use saved::Saved;

pub struct Xids {
    /// Or why it cannot be read.
    log: Result<Log>,
    boot_id: Option<Text>,
    ignored: Vec<PciAddress>,
    pub history: History,
}

/// What has come up in the log.
#[derive(Clone, Copy, Debug, Default)]
pub struct News {
    pub calls_for_probe: bool,
    /// There is more to read.
    pub is_unfinished: bool,
}

pub fn boot_id() -> Option<Text> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(Text::from)
}

impl Xids {
    /// `None` if the options name no log. Only a log that the user has named must be readable.
    pub fn open(options: &Options, boot_id: Option<Text>) -> Result<Option<Self>> {
        let Some(path) = &options.kernel_log else { return Ok(None) };
        let log = Log::open(path).with_context(|| format!("cannot read the kernel's log {}", path.display()));
        let log = if path == Path::new(KERNEL_LOG) { log } else { Ok(log?) };
        let ignored = options.ignore_gpus.iter().map(|pci| pci.slot()).collect();
        let mut xids = Self { log, boot_id, ignored, history: History::default() };
        xids.read_saved();
        xids.read_log();
        Ok(Some(xids))
    }

    pub fn log(&self) -> Result<BorrowedFd<'_>, &anyhow::Error> {
        self.log.as_ref().map(AsFd::as_fd)
    }

    pub fn read_log(&mut self) -> News {
        let (Ok(log), mut calls_for_probe) = (&mut self.log, false) else { return News::default() };
        let turn = log.read(|Record { sequence, slot, xid }| {
            if !self.ignored.contains(&slot) {
                calls_for_probe |= xid.is_none_or(Xid::calls_for_probe);
                xid.into_iter().for_each(|xid| self.history.add(Entry { slot, xid, sequence }));
            }
        });
        let turn = turn.context("cannot read on in the kernel's log").map_err(|error| self.log = Err(error));
        let turn = turn.unwrap_or_default();
        News { calls_for_probe: calls_for_probe || turn.lost_records, is_unfinished: turn.is_unfinished }
    }

    pub fn read_saved(&mut self) {
        if let Some(saved) = Saved::read(self.boot_id.as_ref()) {
            self.history.merge(saved.history, |slot| self.ignored.contains(&slot));
        }
    }

    pub fn to_save(&self) -> Saved {
        Saved::new(self.boot_id.clone(), self.log.is_ok(), self.history.clone())
    }
}
