//! The `Key=value` pairs of one line of Slurm's files, and the lists that their values hold.

use std::{
    fmt,
    hash::{Hash, Hasher},
    ops::Range,
    str::FromStr,
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;

use crate::hardware::{CpuSet, Hostlist, NodeName, Text, serde_as_string};

pub const PAIR_LIMIT: usize = 100;
pub const NODE_LIMIT: u64 = 200_000;
/// Slurm takes no more devices of one kind on a node.
pub const FILE_LIMIT: u64 = 1024;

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
        number(self.get(key)?)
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

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The first of these keys that it has, with its value.
    pub fn any_of<'k>(&self, keys: &[&'k str]) -> Option<(&'k str, &str)> {
        keys.iter().find_map(|&key| Some((key, self.get(key)?)))
    }

    pub fn and(&self, key: &str, value: impl ToString) -> Self {
        let mut pairs = self.clone();
        pairs.set(key, value);
        pairs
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

impl<'a> FromIterator<(&'a str, &'a str)> for Pairs {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        Self(Arc::new(pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()))
    }
}

/// One pair in the text of a line.
pub struct Token<'a> {
    pub key: &'a str,
    pub value: &'a str,
    /// From the key to the end of the value, with any quotes.
    pub whole: Range<usize>,
    pub value_start: usize,
}

/// Only ASCII's spaces part words, as in Slurm.
pub fn tokens(text: &str) -> Result<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_ascii_start();
    while !rest.is_empty() {
        let bad = || format!("{} is not Key=value", Text::excerpt(rest));
        let (key, after) = rest.split_once('=').with_context(bad)?;
        let (key, after) = (key.trim_ascii_end(), after.trim_ascii_start());
        ensure!(!key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c)), bad());
        ensure!(!after.is_empty(), "{}= has no value", Text::from(key));
        ensure!(tokens.len() < PAIR_LIMIT, "the line has more than {PAIR_LIMIT} pairs");
        let quoted = after.strip_prefix('"').and_then(|inside| inside.split_once('"'));
        let word = || after.split_at(after.find(|c: char| c.is_ascii_whitespace()).unwrap_or(after.len()));
        let (value, left) = quoted.unwrap_or_else(word);
        ensure!(!value.contains(['\n', '\r']), "the value of {} has a line break", Text::from(key));
        let offset = |tail: &str| text.len() - tail.len();
        tokens.push(Token { key, value, whole: offset(rest)..offset(left), value_start: offset(after) });
        rest = left.trim_ascii_start();
    }
    Ok(tokens)
}

impl FromStr for Pairs {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(tokens(text)?.iter().map(|token| (token.key, token.value)).collect())
    }
}

/// A value as it has to be written.
pub fn quoted(value: &str) -> String {
    let quote = if value.is_empty() || value.contains(char::is_whitespace) { "\"" } else { "" };
    format!("{quote}{}{quote}", value.replace('\\', "\\\\").replace('#', "\\#"))
}

impl fmt::Display for Pairs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.iter().format_with(" ", |(key, value), put| put(&format_args!("{key}={}", quoted(value))));
        write!(f, "{pairs}")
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

pub fn hostlist(list: &str) -> Result<Hostlist> {
    Hostlist::of_words(list).map_err(|cause| anyhow!("{} is not a hostlist: {cause}", Text::excerpt(list)))
}

/// The list of a key that has a value for each node. That of ports needs no brackets.
pub fn positional(key: &str, list: &str) -> Result<Hostlist> {
    if key == "Port" && !list.starts_with('[') { hostlist(&format!("[{list}]")) } else { hostlist(list) }
}

/// The names in a hostlist.
pub fn hosts(list: &str) -> Result<Vec<String>> {
    let names = hostlist(list)?;
    ensure!(names.size() <= NODE_LIMIT, "{} is past the limit of {NODE_LIMIT} nodes", Text::excerpt(list));
    Ok(names.words().collect())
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
    let bad = || format!("{} is not a list of up to {FILE_LIMIT} files such as /dev/nvidia[0-3]", Text::excerpt(list));
    let files = Hostlist::of_words(list).ok().filter(|files| files.size() <= FILE_LIMIT).with_context(bad)?;
    Ok(files.words().collect())
}

/// The numbers in a `Cores=`, as Slurm reads them: it skips all but digits, `-` and `,`, so that an empty item is 0.
/// `None` if they are beyond any node.
pub fn core_list(list: &str) -> Option<CpuSet> {
    let number = |text: &str| {
        let mut digits = text.chars().filter_map(|c| c.to_digit(10));
        digits.try_fold(0_u32, |sum, digit| sum.checked_mul(10)?.checked_add(digit))
    };
    let range = |item: &str| {
        let mut ends = item.rsplit('-').map(number);
        let high = ends.next()??;
        let low = ends.next().unwrap_or(Some(high))?;
        if low > high { Some(CpuSet::default()) } else { format!("{low}-{high}").parse().ok() }
    };
    Some(CpuSet::union_of(&list.split(',').map(range).collect::<Option<Vec<_>>>()?))
}

/// A number in slurm.conf, where a K after it means 1024.
pub fn number(text: &str) -> Option<usize> {
    match text.strip_prefix("0x") {
        Some(digits) => usize::from_str_radix(digits, 16).ok(),
        None if is_among(text, &["UNLIMITED", "INFINITE"]) => Some(0xffff),
        None => count(text).filter(|_| text.ends_with(|c: char| c.is_ascii_digit() || "kK".contains(c))),
    }
}

/// A count of a generic resource, which may end in a power of 1024.
pub fn count(text: &str) -> Option<usize> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let is_unit =
        |letter: &&str| ["", "b", "ib"].iter().any(|end| unit.eq_ignore_ascii_case(&format!("{letter}{end}")));
    let power = if unit.is_empty() { 0 } else { ["k", "m", "g", "t", "p"].iter().position(is_unit)? + 1 };
    digits.parse::<usize>().ok()?.checked_mul(1024_usize.checked_pow(power as u32)?)
}

/// One resource in a `Gres=` value, as the type, if it has one, and the count of each item.
pub fn resources_in<'a>(gres: &'a str, name: &str) -> Vec<(Option<&'a str>, usize)> {
    let parsed = items(gres).filter_map(|item| {
        let mut fields = item.split('(').next()?.split(':').filter(|field| *field != "no_consume").collect_vec();
        let count = count(fields.last()?);
        fields.truncate(fields.len() - usize::from(count.is_some()));
        (*fields.first()? == name).then(|| (fields.get(1).copied(), count.unwrap_or(1)))
    });
    parsed.collect()
}

pub fn gpus_in(gres: &str) -> Vec<(Option<&str>, usize)> {
    resources_in(gres, "gpu")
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
        let cores = ["[0-7]", "8-15,", "15-8", "8..15", "1-99999999999"].map(|list| Some(core_list(list)?.to_string()));
        assert_eq!(cores.each_ref().map(Option::as_deref), [Some("0-7"), Some("0,8-15"), Some(""), Some("815"), None]);
        assert_eq!(["4", "2K", "1gb", "4x", "k"].map(count), [Some(4), Some(2048), Some(1 << 30), None, None]);
        let gres = "gpu:a:2(S:0,2),mps:100,gpu:3,gpu:1g.5gb,gpu";
        assert_eq!(gpus_in(gres), [(Some("a"), 2), (None, 3), (Some("1g.5gb"), 1), (None, 1)]);
    }
}
