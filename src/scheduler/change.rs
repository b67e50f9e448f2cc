//! A change to a scheduler as a value: what `plan` shows, `apply` approves, a backend writes and the log records.

use std::{collections::BTreeMap, fmt};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// None names its node, so that identical nodes fold into a hostlist. Its `Display` is one line of a diff.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    /// A cluster-wide object, as a whole. The approvals in a store of format 1 have these three forms too.
    Add(String),
    Alter(String),
    Remove(String),
    /// A line of a file comes or goes.
    Line {
        sign: Sign,
        file: String,
        line: String,
    },
    /// The first values of a new node.
    Values(BTreeMap<String, String>),
    /// One named value is set, replaced or removed.
    Value {
        key: String,
        old: Option<String>,
        new: Option<String>,
    },
    /// The node joins or leaves a group.
    Membership {
        sign: Sign,
        group: String,
    },
    /// Cells of a table, which are too many to list, so `summary` says what they amount to.
    Cells {
        sign: Sign,
        cells: Vec<Cell>,
        summary: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sign {
    Add,
    Alter,
    Remove,
}

/// The value that one column gets in some of a node's rows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Cell {
    /// Names the rows in a way that is the same on identical nodes.
    pub rows: String,
    pub column: String,
    pub value: Option<String>,
}

impl Change {
    /// Whether an approval of this change is one of `other` too.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Cells { sign, cells, .. }, Self::Cells { sign: its_sign, cells: its_cells, .. }) => {
                (sign, cells) == (its_sign, its_cells)
            }
            (Self::Add(_) | Self::Alter(_) | Self::Remove(_), _) => self.line() == other.line(),
            _ => self == other,
        }
    }

    /// As a line of a diff.
    pub fn line(&self) -> (Sign, String) {
        match self {
            Self::Add(text) => (Sign::Add, text.clone()),
            Self::Alter(text) => (Sign::Alter, text.clone()),
            Self::Remove(text) => (Sign::Remove, text.clone()),
            Self::Line { sign, file, line } => (*sign, format!("{file}: {line}")),
            Self::Values(values) => (Sign::Add, values.iter().map(|(key, value)| format!("{key}={value}")).join(",")),
            Self::Value { key, old: Some(old), new: Some(new) } => (Sign::Alter, format!("{key}={new} (was {old})")),
            Self::Value { key, new: Some(new), .. } => (Sign::Add, format!("{key}={new}")),
            Self::Value { key, old, .. } => (Sign::Remove, format!("{key}={}", old.as_deref().unwrap_or_default())),
            Self::Membership { sign, group } => (*sign, format!("member of {group}")),
            Self::Cells { sign, summary, .. } => (*sign, summary.clone()),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line() {
            (Sign::Add, text) => write!(f, "+ {text}"),
            (Sign::Alter, text) => write!(f, "~ {text}"),
            (Sign::Remove, text) => write!(f, "- {text}"),
        }
    }
}
