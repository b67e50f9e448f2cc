//! The `Key=value` pairs of one line of Slurm's files, and the lists that their values hold.

use std::{
    fmt,
    hash::{Hash, Hasher},
    str::FromStr,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use crate::hardware::{CpuSet, Hostlist, NodeName, Text, serde_as_string};

/// In the order written. Keys match in any letter case, and the last of two counts, as in Slurm.
/// Copies share their text, since one line can stand for thousands of nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pairs(Arc<Vec<(String, String)>>);

impl Pairs {
    pub fn of(key: &str, value: impl ToString) -> Self {
        Self(vec![(key.to_owned(), value.to_string())].into())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rfind(|pair| pair.0.eq_ignore_ascii_case(key)).map(|pair| pair.1.as_str())
    }

    pub fn number(&self, key: &str) -> Option<usize> {
        self.get(key)?.parse().ok()
    }

    /// The items of a value such as `a,b`.
    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.get(key).into_iter().flat_map(items)
    }

    /// Whether the value's list holds this item, in any letter case.
    pub fn has(&self, key: &str, item: &str) -> bool {
        self.list(key).any(|other| other.eq_ignore_ascii_case(item))
    }

    /// The value of the first key if it is this one, which tells what kind of line this is.
    pub fn head(&self, key: &str) -> Option<&str> {
        self.0.first().filter(|pair| pair.0.eq_ignore_ascii_case(key)).map(|pair| pair.1.as_str())
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|pair| pair.0.as_str())
    }

    pub fn set(&mut self, key: &str, value: impl ToString) {
        let pairs = Arc::make_mut(&mut self.0);
        match pairs.iter_mut().rfind(|pair| pair.0.eq_ignore_ascii_case(key)) {
            Some(pair) => pair.1 = value.to_string(),
            None => pairs.push((key.to_owned(), value.to_string())),
        }
    }

    /// These pairs, overridden and extended by `others`.
    pub fn with(mut self, others: &Self) -> Self {
        for (key, value) in others.0.iter() {
            self.set(key, value);
        }
        self
    }

    pub fn without(&self, keys: &[&str]) -> Self {
        Self(self.0.iter().filter(|pair| !is_among(&pair.0, keys)).cloned().collect_vec().into())
    }

    pub fn only(&self, keys: &[&str]) -> Self {
        Self(self.0.iter().filter(|pair| is_among(&pair.0, keys)).cloned().collect_vec().into())
    }
}

/// Of the values alone: lines are hashed for each node of a fleet, and their keys hardly differ.
impl Hash for Pairs {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.iter().for_each(|(_, value)| hasher.write(value.as_bytes()));
    }
}

pub fn is_among(key: &str, keys: &[&str]) -> bool {
    keys.iter().any(|other| other.eq_ignore_ascii_case(key))
}

impl FromStr for Pairs {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut pairs = Vec::new();
        let mut rest = text.trim();
        while !rest.is_empty() {
            let bad = || format!("{} is not Key=value", Text::excerpt(rest));
            let (key, after) = rest.split_once('=').with_context(bad)?;
            let (key, after) = (key.trim_end(), after.trim_start());
            ensure!(!key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c)), bad());
            ensure!(!after.is_empty(), "{key}= has no value");
            let quoted = after.strip_prefix('"').and_then(|inside| inside.split_once('"'));
            let (value, after) = quoted.or_else(|| after.split_once(char::is_whitespace)).unwrap_or((after, ""));
            ensure!(!value.contains(['\n', '\r']), "the value of {key} has a line break");
            pairs.push((key.to_owned(), value.to_owned()));
            rest = after.trim_start();
        }
        Ok(Self(pairs.into()))
    }
}

impl fmt::Display for Pairs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (key, value)) in self.0.iter().enumerate() {
            let gap = if position == 0 { "" } else { " " };
            let quote = if value.is_empty() || value.contains(char::is_whitespace) { "\"" } else { "" };
            write!(f, "{gap}{key}={quote}{}{quote}", value.replace('\\', "\\\\").replace('#', "\\#"))?;
        }
        Ok(())
    }
}

serde_as_string!(Pairs);

/// Splits at the commas that are outside brackets: `a[1,3],gpu:2(S:0,2)` has two items.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let parts = list.split(move |c| {
        depth += i32::from(c == '[' || c == '(') - i32::from(c == ']' || c == ')');
        c == ',' && depth == 0
    });
    parts.map(str::trim).filter(|item| !item.is_empty())
}

/// The names in a hostlist.
pub fn hosts(list: &str) -> Result<Vec<String>> {
    if items(list).next().is_none() {
        return Ok(Vec::new());
    }
    Ok(list.parse::<Hostlist>()?.names().map(|name| name.to_string()).collect())
}

/// A hostlist that every version reads: older ones take no text after the brackets.
pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let (mut numbered, mut others) = (Vec::new(), Vec::new());
    for name in names {
        match name.parse::<NodeName>() {
            Ok(node) if node.domain().is_none() && name.ends_with(|c: char| c.is_ascii_digit()) => numbered.push(node),
            _ => others.push(name.to_owned()),
        }
    }
    others.sort();
    Some(Hostlist::fold(&numbered)).filter(|list| !list.is_empty()).into_iter().chain(others).join(",")
}

/// The paths in a list such as `/dev/nvidia[2,0-1],/dev/nvidia5`, in the order written.
pub fn paths(list: &str) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for item in items(list) {
        let Some((stem, rest)) = item.split_once('[') else {
            paths.push(item.to_owned());
            continue;
        };
        let bad = || format!("{} is not a list of files such as /dev/nvidia[0-3]", Text::excerpt(item));
        let (ranges, end) = rest.split_once(']').with_context(bad)?;
        for range in ranges.split(',') {
            let numbers: CpuSet = range.parse().ok().with_context(bad)?;
            paths.extend(numbers.iter().map(|number| format!("{stem}{number}{end}")));
        }
    }
    Ok(paths)
}

/// The GPUs in a `Gres=` value, as the type, if it has one, and the count of each item.
pub fn gpus_in(gres: &str) -> Vec<(Option<&str>, usize)> {
    let parsed = items(gres).filter_map(|item| {
        let mut fields = item.split('(').next()?.split(':').filter(|field| *field != "no_consume").collect_vec();
        let count = fields.last()?.parse().ok();
        fields.truncate(fields.len() - usize::from(count.is_some()));
        (*fields.first()? == "gpu").then(|| (fields.get(1).copied(), count.unwrap_or(1)))
    });
    parsed.collect()
}

/// The type of the GPUs in a `Gres=` value, if they all have the same.
pub fn only_type(gres: Option<&str>) -> Option<&str> {
    gpus_in(gres?).into_iter().map(|(kind, _)| kind).all_equal_value().ok()?
}

pub fn gpu_count(gres: Option<&str>) -> usize {
    gpus_in(gres.unwrap_or_default()).iter().fold(0, |sum, (_, count)| sum.saturating_add(*count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_as_people_type_them() {
        let pairs: Pairs = " nodename = n1\tREASON=\"bad fan\" Weight=1 weight=2 ".parse().unwrap();
        assert_eq!((pairs.head("NodeName"), pairs.get("Reason")), (Some("n1"), Some("bad fan")));
        assert_eq!(pairs.number("Weight"), Some(2));
        assert_eq!(pairs.to_string(), "nodename=n1 REASON=\"bad fan\" Weight=1 weight=2");
        for text in ["Weight", "a=1 b", "a=", "a b=1", "a=\"x\ny\""] {
            assert!(text.parse::<Pairs>().is_err(), "{text}");
        }
    }

    #[test]
    fn lists() {
        assert_eq!(paths("/d[2,0-1],/e").unwrap(), ["/d2", "/d0", "/d1", "/e"]);
        assert_eq!(fold(["n2", "n1", "n1x", "n2x"]), "n[1-2],n1x,n2x");
        let gres = "gpu:a:2(S:0,2),mps:100,gpu:3,gpu:1g.5gb,gpu";
        assert_eq!(gpus_in(gres), [(Some("a"), 2), (None, 3), (Some("1g.5gb"), 1), (None, 1)]);
    }
}
