//! The GUID of an InfiniBand node or port.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result};

use super::{Text, serde_as_string};

/// It is written as `0x` and 16 digits, as `ibstat` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Guid(pub u64);

impl FromStr for Guid {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16);
        number.ok().map(Self).with_context(|| format!("{} is not a GUID of up to 16 hex digits", Text::excerpt(text)))
    }
}

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

serde_as_string!(Guid);
