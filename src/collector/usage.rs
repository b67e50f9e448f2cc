//! When each token was last used, which tells whether it can be revoked without losing a node.
//!
//! It is kept beside the inventory, because the running collector may not write to the tokens.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;

use super::{config::Config, trust};
use crate::drift::Time;

/// By token id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage(BTreeMap<String, Time>);

impl Usage {
    /// It is only advice, so a file that is missing or damaged counts as empty.
    pub fn read(config: &Config) -> Self {
        let saved = std::fs::read(path(config)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self(saved.unwrap_or_default())
    }

    pub fn save(&self, config: &Config) -> Result<()> {
        trust::save(&path(config), &serde_json::to_string(&self.0)?, 0o600)
    }

    /// To the minute, so that the file seldom changes.
    pub fn note(&mut self, id: &str, now: Time) {
        self.0.insert(id.to_owned(), Time(now.0 - now.0 % 60));
    }

    pub fn last(&self, id: &str) -> Option<Time> {
        self.0.get(id).copied()
    }
}

fn path(config: &Config) -> PathBuf {
    config.state_dir.join("token-use.json")
}
