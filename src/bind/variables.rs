//! The environment that a rank was started with.

use std::{collections::HashMap, ffi::OsString, str::FromStr};

#[derive(Clone, Debug, Default)]
pub struct Variables(HashMap<OsString, OsString>);

impl Variables {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(std::ffi::OsStr::new(name))?.to_str()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(std::ffi::OsStr::new(name))
    }

    pub fn parsed<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.trim().parse().ok()
    }
}

impl<S: Into<OsString>> FromIterator<(S, S)> for Variables {
    fn from_iter<I: IntoIterator<Item = (S, S)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}
