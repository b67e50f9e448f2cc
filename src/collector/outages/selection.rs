//! Which outages a person asks for.

use std::{fmt, str::FromStr, time::UNIX_EPOCH};

use anyhow::{Context, Result};

use super::Outage;
use crate::{
    drift::Time,
    hardware::{Hostlist, Text},
};

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub hosts: Option<Hostlist>,
    pub since: Option<Since>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Since {
    Ago(std::time::Duration),
    At(Time),
}

impl Selection {
    /// One that began earlier and lasted into the time counts, and counts whole.
    pub fn has(&self, outage: &Outage, now: Time) -> bool {
        let since = self.since.map(|since| match since {
            Since::Ago(duration) => now.before(duration),
            Since::At(time) => time,
        });
        outage.end.zip(since).is_none_or(|(end, since)| end >= since)
            && self.hosts.as_ref().is_none_or(|hosts| hosts.contains(&outage.node))
    }
}

impl fmt::Display for Since {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ago(duration) => humantime::format_duration(*duration).fmt(f),
            Self::At(time) => time.fmt(f),
        }
    }
}

impl FromStr for Since {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (text, time) = (text.trim(), text.trim().to_ascii_uppercase());
        let mut whole = ["", ":00", " 00:00:00"].into_iter().map(|rest| format!("{time}{rest}"));
        let at = whole.find_map(|time| humantime::parse_rfc3339_weak(&time).ok()?.duration_since(UNIX_EPOCH).ok());
        let since = at.map(|at| Self::At(Time(0).after(at))).or(humantime::parse_duration(text).ok().map(Self::Ago));
        since.with_context(|| {
            format!(
                "{} is not a span such as 30d, or a time in UTC such as 2027-01-31 or 2027-01-31T08:00",
                Text::excerpt(text)
            )
        })
    }
}
