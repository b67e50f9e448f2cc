//! The parameters of a page's address.

use std::{fmt::Display, str::FromStr};

use itertools::Itertools;

use super::words;
use crate::{
    collector::{
        outages::Selection,
        overview::{State, Topic},
    },
    hardware::Text,
};

/// Each page takes those that mean something to it.
#[derive(Default)]
pub struct Query {
    pub(super) page: Option<usize>,
    pub(super) q: Option<String>,
    pub(super) state: Option<State>,
    /// The key of a row of another page.
    pub(super) set: Option<u64>,
    /// A node of that row, by which it is found once it says something else.
    pub(super) like: Option<String>,
    /// The page of that row.
    pub(super) topic: Option<Topic>,
    pub(super) live: bool,
    /// For the lists of GPUs and outages.
    pub selection: Selection,
    pub is_csv: bool,
}

/// The error is a sentence for whoever typed the address.
impl FromStr for Query {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut query = Self::default();
        for (key, value) in form_urlencoded::parse(text.as_bytes()) {
            match &*key {
                "live" => query.live = true,
                _ if value.is_empty() => {}
                "page" => query.page = Some(number(&key, &value)?),
                "set" => query.set = Some(number(&key, &value)?),
                "q" => query.q = Some(value.into()),
                "like" => query.like = Some(value.into()),
                "state" => query.state = Some(one_of(&key, &value, &State::ALL, |state| state)?),
                "topic" => query.topic = Some(one_of(&key, &value, &Topic::ALL, |topic| words(topic).0)?),
                "hosts" => query.selection.hosts = Some(value.parse().map_err(|error| format!("`hosts`: {error}"))?),
                "since" => query.selection.since = Some(value.parse().map_err(|error| format!("`since`: {error}"))?),
                "format" => query.is_csv = one_of(&key, &value, &["json", "csv"], |format| format)? == "csv",
                _ => {}
            }
        }
        Ok(query)
    }
}

fn number<T: FromStr>(key: &str, value: &str) -> Result<T, String> {
    value.parse().map_err(|_| format!("`{key}` takes a whole number, and not {}", Text::excerpt(value)))
}

fn one_of<T: Copy, W: Display>(key: &str, value: &str, all: &[T], word: fn(T) -> W) -> Result<T, String> {
    all.iter().copied().find(|&it| word(it).to_string().eq_ignore_ascii_case(value)).ok_or_else(|| {
        format!("{} is no {key}. There are: {}", Text::excerpt(value), all.iter().copied().map(word).join(", "))
    })
}
