//! Node names, and when two of them mean the same machine.

use std::{fmt, str::FromStr};

use anyhow::{Result, ensure};

use super::{Text, serde_as_string};

/// A host name of letters, digits, `-`, `_` and `.`: safe as it is in a shell, SQL or a configuration file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeName(String);

/// How a node's name relates to another name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameMatch {
    /// Equal but for letter case, or one of them has no domain: `n1` and `n1.example`.
    Same,
    /// One short name in two domains: `n1.a` and `n1.b`.
    Clash,
    Different,
}

impl NodeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The part before the first dot.
    pub fn short(&self) -> &str {
        split(&self.0).0
    }

    pub fn domain(&self) -> Option<&str> {
        split(&self.0).1
    }

    /// What every spelling of a name has in common; an index by it finds the candidates for [`Self::compare`].
    pub fn key_of(name: &str) -> String {
        split(name).0.to_ascii_lowercase()
    }

    pub fn key(&self) -> String {
        Self::key_of(&self.0)
    }

    /// A sort key that puts `n9` before `n10`.
    pub fn natural_order(&self) -> Vec<(usize, Vec<u8>)> {
        let runs = self.0.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_vec())).collect()
    }

    pub fn compare(&self, other: &str) -> NameMatch {
        let (short, domain) = split(other);
        match (self.domain(), domain) {
            _ if !self.short().eq_ignore_ascii_case(short) => NameMatch::Different,
            (Some(ours), Some(theirs)) if !ours.eq_ignore_ascii_case(theirs) => NameMatch::Clash,
            _ => NameMatch::Same,
        }
    }
}

fn split(name: &str) -> (&str, Option<&str>) {
    name.split_once('.').map_or((name, None), |(short, domain)| (short, Some(domain)))
}

impl FromStr for NodeName {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let label = |label: &str| {
            label.starts_with(|c: char| c.is_ascii_alphanumeric())
                && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        ensure!(
            name.len() <= 253 && name.split('.').all(label),
            "{} is not a node name: use up to 253 letters, digits, '-', '_' and '.', starting with a letter or digit",
            Text::excerpt(name)
        );
        ensure!(name.parse::<std::net::Ipv4Addr>().is_err(), "{name} is an address, not a node name");
        Ok(Self(name.to_owned()))
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_string!(NodeName);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_and_long_names_are_one_node_but_two_domains_clash() {
        let name: NodeName = "n1.a".parse().unwrap();
        assert_eq!(name.compare("n1"), NameMatch::Same);
        assert_eq!(name.compare("N1.A"), NameMatch::Same);
        assert_eq!(name.compare("n1.b"), NameMatch::Clash);
        assert_eq!(name.compare("n10.a"), NameMatch::Different);
    }

    #[test]
    fn syntax_is_no_name() {
        for name in ["", "-rf", "a b", "a'b", "a\n", "a..b", "a.", "n[1]", "127.0.0.1"] {
            assert!(name.parse::<NodeName>().is_err(), "{name:?}");
        }
    }
}
