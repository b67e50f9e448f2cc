//! The central daemon, and the administrator's commands, which work on the same files whether or not it runs.

pub mod account;
pub mod admin;
pub mod cables;
pub mod config;
pub mod csv;
pub mod daemon;
mod database;
pub mod expiry;
pub mod gpus;
pub mod grant;
mod http;
pub mod init;
mod intake;
pub mod inventory;
mod journal;
pub mod lanes;
mod monitor;
pub mod notify;
pub mod outages;
pub mod overview;
mod page;
pub mod reconcile;
pub mod shell;
#[cfg(test)]
mod simulation;
pub mod store;
pub mod ticket;
pub mod tokens;
pub mod trust;
pub mod usage;

use std::time::{SystemTime, UNIX_EPOCH};

use crate::drift::Time;
pub use journal::Entry;

pub fn now() -> Time {
    Time(0).after(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}
