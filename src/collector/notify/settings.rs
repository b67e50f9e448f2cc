//! The `[notify]` table of the configuration.

use std::{fmt, time::Duration};

use itertools::Itertools;
use reqwest::Url;
use serde::Deserialize;

use super::{Channel, Subject};
use crate::collector::shell::CommandLine;

const EXAMPLE: &str = "https://HOST/PATH";

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub command: Option<CommandLine>,
    pub webhook: Option<Webhook>,
    /// Without it, all are told.
    events: Option<Vec<Subject>>,
    /// A message goes out once nothing has happened for this long.
    #[serde(with = "humantime_serde")]
    pub wait: Duration,
    /// For one attempt.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            command: None,
            webhook: None,
            events: None,
            wait: Duration::from_secs(10),
            timeout: Duration::from_secs(30),
        }
    }
}

impl Settings {
    pub fn tells(&self, subject: Subject) -> bool {
        self.channels().next().is_some() && self.events.as_ref().is_none_or(|events| events.contains(&subject))
    }

    pub fn channels(&self) -> impl Iterator<Item = Channel> + use<> {
        [self.command.as_ref().map(|_| Channel::Command), self.webhook.as_ref().map(|_| Channel::Webhook)]
            .into_iter()
            .flatten()
    }
}

/// Whoever knows the address can post, so nothing prints it.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Webhook(Url);

impl Webhook {
    pub fn reveal(&self) -> &Url {
        &self.0
    }

    /// For an error's text. With some services, the host's name is the secret.
    pub fn hide_in(&self, text: &str) -> String {
        text.replace(self.0.host_str().unwrap_or_default(), "its host")
    }
}

impl TryFrom<String> for Webhook {
    type Error = String;

    fn try_from(address: String) -> Result<Self, Self::Error> {
        let wrong = |cause: &dyn fmt::Display| format!("the webhook is not an address such as {EXAMPLE}: {cause}");
        let url = Url::parse(&address).map_err(|cause| wrong(&cause))?;
        if ["http", "https"].contains(&url.scheme()) { Ok(Self(url)) } else { Err(wrong(&"it has another scheme")) }
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Webhook(..)")
    }
}

/// For an error or a command's output, which may repeat a webhook's address that was put in the wrong place.
pub fn without_addresses(text: &str) -> String {
    let is_address = |word: &str| word.contains("://") && !word.starts_with(EXAMPLE);
    text.split_whitespace().map(|word| if is_address(word) { "(an address)" } else { word }).join(" ")
}
