//! What is to change on one host, and the `qconf` clauses that do it for many hosts at once.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{
    complex::{RECORD, Values},
    objects::FENCED,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edit {
    /// The name that Grid Engine has, or will resolve.
    pub host: String,
    /// It is no execution host yet.
    pub is_new: bool,
    pub join: BTreeSet<String>,
    pub leave: BTreeSet<String>,
    pub set: Values,
    pub unset: BTreeSet<String>,
    /// Clauses that make the queues and the quota see the groups that it has joined.
    pub refresh: Vec<Vec<String>>,
}

/// In an order that can be cut off anywhere: a fence comes first, a new host stays new until its values are set
/// in one step, and a record of ours outlasts what it records.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Step<'a> {
    /// With the host, if it exists and so may be fenced by another process meanwhile: `-aattr` drops the rest of a
    /// list at the first host that is a member already.
    Fence(Option<&'a str>),
    /// This also makes a new execution host.
    Join(&'a str),
    Refresh(&'a [String]),
    Unset(&'a str),
    Set(String),
    Leave(&'a str),
    Forget(&'a str),
}

impl Edit {
    pub fn of(host: &str) -> Self {
        Self { host: host.to_owned(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.steps().next().is_none()
    }

    fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        let fence = || Step::Fence((!self.is_new).then_some(&self.host));
        let join = self.join.iter().map(move |group| if group == FENCED { fence() } else { Step::Join(group) });
        let unset =
            self.unset.iter().map(|key| if key.starts_with(RECORD) { Step::Forget(key) } else { Step::Unset(key) });
        let set = (!self.set.is_empty())
            .then(|| Step::Set(self.set.iter().map(|(key, value)| format!("{key}={value}")).join(",")));
        let refresh = self.refresh.iter().map(|clause| Step::Refresh(clause));
        join.chain(refresh).chain(unset).chain(set).chain(self.leave.iter().map(|group| Step::Leave(group)))
    }
}

/// One clause for each step that some hosts share. `-mattr` and `-dattr` keep every key that they do not name.
pub fn clauses<'a>(edits: impl IntoIterator<Item = &'a Edit>) -> Vec<Vec<String>> {
    let mut hosts_of = BTreeMap::<_, Vec<&str>>::new();
    for edit in edits {
        for step in edit.steps() {
            hosts_of.entry(step).or_default().push(&edit.host);
        }
    }
    let clause = |(step, hosts): (Step, Vec<&str>)| {
        let group = |verb, group| [verb, "hostgroup", "hostlist", &hosts.join(" "), group].map(String::from).to_vec();
        let values = |verb, list| {
            [verb, "exechost", "complex_values", list].iter().chain(&hosts).map(|&word| word.into()).collect()
        };
        match &step {
            Step::Fence(_) => group("-aattr", FENCED),
            Step::Join(name) => group("-aattr", name),
            Step::Refresh(clause) => clause.to_vec(),
            Step::Leave(name) => group("-dattr", name),
            Step::Set(list) => values("-mattr", list),
            Step::Unset(key) | Step::Forget(key) => values("-dattr", key),
        }
    };
    hosts_of.into_iter().map(clause).collect()
}
