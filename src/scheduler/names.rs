//! Finds a node among the scheduler's host names, which may be short where the node's is long or the reverse.

use std::collections::HashMap;

use itertools::Itertools;

use crate::hardware::{NameMatch, NodeName, Text};

#[derive(Debug, Default)]
pub struct HostIndex<'a>(HashMap<String, Vec<&'a str>>);

impl<'a> HostIndex<'a> {
    pub fn new(hosts: impl IntoIterator<Item = &'a str>) -> Self {
        Self(hosts.into_iter().unique().into_group_map_by(|host| NodeName::key_of(host)))
    }

    /// The scheduler's name for the node, if it has one. An `Err` is a refusal that says which names clash.
    pub fn find(&self, node: &NodeName) -> Result<Option<&'a str>, String> {
        let similar = self.0.get(&node.key()).map_or(&[][..], Vec::as_slice);
        let same = similar.iter().copied().filter(|host| node.compare(host) == NameMatch::Same).collect_vec();
        let list = |hosts: &[&str]| hosts.iter().map(|&host| Text::from(host)).sorted().join(" and ");
        match same[..] {
            [] if similar.is_empty() => Ok(None),
            [host] => Ok(Some(host)),
            [] => Err(format!(
                "name clash: the scheduler has {}, in another domain. Correct one name, or give the agent --node",
                list(similar)
            )),
            _ => Err(format!("name clash: the scheduler has {}, which could all be this node. Keep one", list(&same))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_one_name_that_fits() {
        let index = HostIndex::new(["n1", "n2.a", "n3.a", "n3.b"]);
        let find = |name: &str| index.find(&name.parse().unwrap());
        assert_eq!(find("n1.example"), Ok(Some("n1")));
        assert_eq!(find("N2"), Ok(Some("n2.a")));
        assert_eq!(find("n3.b"), Ok(Some("n3.b")));
        assert_eq!(find("n4"), Ok(None));
        assert!(find("n2.b").unwrap_err().contains("n2.a, in another domain"));
        assert!(find("n3").unwrap_err().contains("n3.a and n3.b"));
    }
}
