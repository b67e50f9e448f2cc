//! OAR's database as it was read: plain data, whichever database it came from.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use itertools::Itertools;

use super::settings::{ADDRESS, CPUSET, DRAIN, FENCE, OWNER};
use crate::hardware::{CpuSet, NodeName};

pub type ResourceId = i64;

/// Of the text columns that we add.
pub const TEXT_LENGTH: usize = 255;

#[derive(Clone, Debug, Default)]
pub struct State {
    pub columns: BTreeMap<String, ColumnType>,
    /// In order of id.
    pub rows: Vec<Row>,
    pub uses: HashMap<ResourceId, Vec<Use>>,
    pub rules: Vec<AdmissionRule>,
    /// When each drained row was drained, by the clock that `now` is from.
    pub drained_at: HashMap<ResourceId, i64>,
    /// When the oldest waiting job was submitted.
    pub waiting_since: Option<i64>,
    pub now: i64,
    /// Words that the database does not take as a column's name without quotes, which OAR does not write.
    pub keywords: BTreeSet<String>,
    /// Only on OAR 3: the properties that a request may use as levels.
    pub oar3_levels: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Integer,
    /// With its greatest length.
    Text(usize),
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Job(i64),
    Reservation { job: i64, start: i64 },
}

#[derive(Clone, Debug)]
pub struct AdmissionRule {
    pub enabled: bool,
    pub text: String,
}

/// One row of `resources`, with every value as text.
#[derive(Clone, Debug)]
pub struct Row {
    pub id: ResourceId,
    /// The index of each column in `values`, shared by all rows.
    pub header: Arc<HashMap<String, usize>>,
    pub values: Vec<Option<Box<str>>>,
}

/// The words of a row's `hwmuster` property.
pub mod marker {
    /// We made the row, and every value that we manage is ours.
    pub const DEFINED: &str = "defined";
    /// Somebody else made the row, and we have repaired its host.
    pub const ADOPTED: &str = "adopted";
    /// Follows one of the two on a row that we made Dead. The state that it had comes next, unless that was Alive.
    pub const OUT: &str = "out";
}

impl Row {
    /// An empty value counts as none.
    pub fn get(&self, column: &str) -> Option<&str> {
        self.values[*self.header.get(column)?].as_deref().filter(|value| !value.is_empty())
    }

    pub fn address(&self) -> &str {
        self.get(ADDRESS).unwrap_or_default()
    }

    /// A node's core or thread, as opposed to a licence, a disk or a subnet.
    pub fn is_compute(&self) -> bool {
        self.get("type") == Some("default")
    }

    pub fn next_state(&self) -> Option<&str> {
        self.get("next_state").filter(|&state| state != "UnChanged")
    }

    /// The state that it has, or is about to be given.
    pub fn state(&self) -> &str {
        self.next_state().or(self.get("state")).unwrap_or_default()
    }

    /// The state that it would have, had we not taken it out.
    pub fn state_in_service(&self) -> &str {
        let before = || ["Absent", "Suspected"].into_iter().find(|state| self.is_marked(state)).unwrap_or("Alive");
        if self.is_out() && self.state() == "Dead" { before() } else { self.state() }
    }

    pub fn is_marked(&self, word: &str) -> bool {
        self.get(OWNER).is_some_and(|markers| markers.split(' ').any(|marker| marker == word))
    }

    pub fn is_drained_by_hand(&self) -> bool {
        self.is_drained() && self.fence().is_none()
    }

    pub fn is_drained(&self) -> bool {
        self.get(DRAIN) == Some("YES")
    }

    /// We took it out of service. It is drained too, since a booting node sets all its rows Alive.
    pub fn is_out(&self) -> bool {
        self.is_marked(marker::OUT) && (self.state() == "Dead" || self.is_drained())
    }

    pub fn is_live(&self) -> bool {
        self.state() != "Dead" && !self.is_out()
    }

    pub fn fence(&self) -> Option<&str> {
        self.get(FENCE)
    }

    /// The CPUs that its `cpuset` is meant to name, however that is written.
    pub fn cpus(&self) -> CpuSet {
        let list =
            self.get(CPUSET).unwrap_or_default().split([',', '+', ' ']).filter(|item| !item.is_empty()).join(",");
        list.parse().unwrap_or_default()
    }
}

/// Of rows with their address and alias: all those of each host that could be one of `nodes`, or clash with one.
pub fn ids_of_nodes<'a>(
    rows: impl Iterator<Item = (ResourceId, [&'a str; 2])> + Clone,
    nodes: &[NodeName],
) -> Vec<ResourceId> {
    let keys: HashSet<_> = nodes.iter().map(NodeName::key).collect();
    let hosts = rows.clone().map(|(_, names)| names).dedup();
    let similar = hosts.filter(|names| names.iter().any(|name| keys.contains(&NodeName::key_of(name))));
    let addresses: HashSet<_> = similar.map(|[address, _]| address).collect();
    rows.filter(|(_, [address, _])| addresses.contains(address)).map(|(id, _)| id).collect()
}

/// We made the host, as opposed to a person.
pub fn is_defined(rows: &[&Row]) -> bool {
    rows.iter().all(|row| row.is_marked(marker::DEFINED) || !row.is_live())
        && rows.iter().any(|row| row.is_marked(marker::DEFINED))
}

/// A person has made the host Dead, as opposed to a row or two of a host that we retired.
pub fn is_buried(rows: &[&Row]) -> bool {
    !rows.iter().any(|row| row.is_live()) && rows.iter().filter(|row| row.is_out()).count() * 2 < rows.len()
}

/// OAR's dates are seconds since 1970.
pub fn unix_now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs().cast_signed())
}
