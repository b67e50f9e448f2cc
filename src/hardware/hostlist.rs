//! Hostlists such as `gpu[01-16,20],login1`: matching, expanding and folding them.

use std::{collections::BTreeMap, fmt, str::FromStr};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::{NodeName, Text, serde_as_string};

const NAME_LIMIT: u64 = 1_000_000;
const BRACKET_LIMIT: usize = 8;
const WORD_LIMIT: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hostlist {
    text: String,
    patterns: Vec<Vec<Piece>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Literal(String),
    Numbers(Vec<Span>),
}

/// Numbers from `low` to `high`, padded with zeros to `width` digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Span {
    low: u32,
    high: u32,
    width: usize,
}

impl Hostlist {
    /// Whether the list names this node, in the sense of [`NodeName::compare`].
    pub fn contains(&self, node: &NodeName) -> bool {
        self.patterns.iter().any(|pattern| matches(pattern, node.as_str(), false))
    }

    /// Every name, in the order written.
    pub fn names(&self) -> impl Iterator<Item = NodeName> + '_ {
        self.words().filter_map(|word| word.parse().ok())
    }

    /// A list of any words, such as addresses or paths.
    pub fn of_words(text: &str) -> Result<Self> {
        let is_plain =
            |word: &str| word.len() <= WORD_LIMIT && !word.contains(|c: char| c.is_control() || "]\"'\\".contains(c));
        Self::parse(text, |word| is_plain(word).then_some(()).context("a name is too long, or has a stray character"))
    }

    pub fn words(&self) -> impl Iterator<Item = String> + '_ {
        self.patterns.iter().flat_map(|pattern| {
            let choices = pattern.iter().map(|piece| match piece {
                Piece::Literal(text) => vec![text.clone()],
                Piece::Numbers(spans) => spans.iter().flat_map(|span| span.numerals()).collect(),
            });
            choices.multi_cartesian_product().map(|pieces| pieces.concat())
        })
    }

    /// How many names it has, without making them.
    pub fn size(&self) -> u64 {
        let choices = |piece: &Piece| match piece {
            Piece::Literal(_) => 1,
            Piece::Numbers(spans) => spans.iter().map(|span| u64::from(span.high - span.low) + 1).sum(),
        };
        let sizes = self.patterns.iter().map(|pattern| pattern.iter().map(choices).fold(1, u64::saturating_mul));
        sizes.fold(0, u64::saturating_add)
    }

    /// `check` is given the longest name of each pattern.
    fn parse(text: &str, check: impl Fn(&str) -> Result<()>) -> Result<Self> {
        let patterns = parse_patterns(text)?;
        patterns.iter().try_for_each(|pattern| check(&longest(pattern)?))?;
        Ok(Self { text: text.split_whitespace().join(" "), patterns })
    }

    /// The names as a short hostlist, folded on the last number of each short name.
    pub fn fold<'a>(names: impl IntoIterator<Item = &'a NodeName>) -> String {
        let mut groups: BTreeMap<(&str, &str), Vec<&str>> = BTreeMap::new();
        for name in names {
            let end = name.short().trim_end_matches(|c: char| !c.is_ascii_digit()).len();
            let prefix = name.short()[..end].trim_end_matches(|c: char| c.is_ascii_digit());
            let (numeral, suffix) = (&name.as_str()[prefix.len()..end], &name.as_str()[end..]);
            match numeral.parse::<u32>() {
                Ok(_) => groups.entry((prefix, suffix)).or_default().push(numeral),
                Err(_) => groups.entry((name.as_str(), "\0")).or_default().clear(),
            }
        }
        let folded = groups.into_iter().map(|((prefix, suffix), numerals)| {
            let numerals = numerals.into_iter().sorted_by_key(|numeral| (numeral.len(), *numeral)).dedup();
            let spans = numerals.filter_map(|numeral| numeral.parse::<Span>().ok()).coalesce(|a, b| {
                let follows = a.high.checked_add(1) == Some(b.low) && a.numeral(b.low) == b.numeral(b.low);
                if follows { Ok(Span { high: b.low, ..a }) } else { Err((a, b)) }
            });
            match &spans.collect_vec()[..] {
                [] => prefix.to_owned(),
                [one] if one.low == one.high => format!("{prefix}{one}{suffix}"),
                spans => format!("{prefix}[{}]{suffix}", spans.iter().format(",")),
            }
        });
        folded.collect_vec().join(",")
    }
}

/// `in_domain` says that both are past their first dot. Before it, a side without a domain fits any of the other.
fn matches(pattern: &[Piece], name: &str, in_domain: bool) -> bool {
    let starts = |text: &str| name.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text));
    match pattern.split_first() {
        None => name.is_empty() || (!in_domain && name.starts_with('.')),
        Some((Piece::Literal(text), rest)) => {
            let short = text.split_once('.').map(|(short, _)| short);
            (!in_domain && short.is_some_and(|short| name.eq_ignore_ascii_case(short)))
                || (starts(text) && matches(rest, &name[text.len()..], in_domain || short.is_some()))
        }
        Some((Piece::Numbers(spans), rest)) => {
            let digits = name.bytes().take_while(u8::is_ascii_digit).count();
            (1..=digits)
                .any(|end| spans.iter().any(|span| span.holds(&name[..end])) && matches(rest, &name[end..], in_domain))
        }
    }
}

impl Span {
    fn numeral(self, number: u32) -> String {
        format!("{number:0width$}", width = self.width)
    }

    fn numerals(self) -> impl Iterator<Item = String> {
        (self.low..=self.high).map(move |number| self.numeral(number))
    }

    fn holds(self, numeral: &str) -> bool {
        numeral.parse().is_ok_and(|n| (self.low..=self.high).contains(&n) && self.numeral(n) == numeral)
    }
}

impl FromStr for Span {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        let number = |digits: &str| digits.trim().parse().ok().context("brackets take numbers, as in [1-4,7]");
        let span = Self { low: number(low)?, high: number(high)?, width: low.trim().len() };
        ensure!(span.width <= WORD_LIMIT, "a number has more than {WORD_LIMIT} digits");
        ensure!(span.low <= span.high, "the range {text} runs backwards");
        Ok(span)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.numeral(self.low))?;
        if self.low < self.high {
            write!(f, "-{}", self.numeral(self.high))?;
        }
        Ok(())
    }
}

fn parse_patterns(mut text: &str) -> Result<Vec<Vec<Piece>>> {
    let separator = |c: char| c == ',' || c.is_whitespace();
    let mut patterns = Vec::new();
    loop {
        text = text.trim_start_matches(separator);
        if text.is_empty() {
            return Ok(patterns);
        }
        let mut pattern = Vec::new();
        while !text.is_empty() && !text.starts_with(separator) {
            if let Some(inside) = text.strip_prefix('[') {
                let Some((spans, rest)) = inside.split_once(']') else { bail!("a '[' is not closed") };
                pattern.push(Piece::Numbers(spans.split(',').map(str::parse).try_collect()?));
                text = rest;
            } else {
                let end = text.find(|c| c == '[' || separator(c)).unwrap_or(text.len());
                pattern.push(Piece::Literal(text[..end].to_owned()));
                text = &text[end..];
            }
        }
        patterns.push(pattern);
    }
}

fn longest(pattern: &[Piece]) -> Result<String> {
    let brackets = pattern.iter().filter(|piece| matches!(piece, Piece::Numbers(_))).count();
    ensure!(brackets <= BRACKET_LIMIT, "a name has more than {BRACKET_LIMIT} pairs of brackets");
    let piece = |piece: &Piece| match piece {
        Piece::Literal(text) => Some(text.clone()),
        Piece::Numbers(spans) => spans.iter().map(|span| span.numeral(span.high)).max_by_key(String::len),
    };
    Ok(pattern.iter().filter_map(piece).collect())
}

impl FromStr for Hostlist {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let list = Self::parse(text, |name| name.parse::<NodeName>().map(drop))?;
            ensure!(list.size() > 0, "it is empty");
            ensure!(list.size() <= NAME_LIMIT, "it holds more than {NAME_LIMIT} names");
            Ok(list)
        };
        parse().map_err(|cause| anyhow::anyhow!("{} is not a hostlist: {cause}", Text::excerpt(text)))
    }
}

impl fmt::Display for Hostlist {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

serde_as_string!(Hostlist);

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::btree_set, prelude::*};

    use super::*;
    use crate::hardware::sample::seeded;

    fn contains(list: &str, name: &str) -> bool {
        list.parse::<Hostlist>().unwrap().contains(&name.parse().unwrap())
    }

    #[test]
    fn padding_counts() {
        assert!(contains("n[08-10]", "n08") && contains("n[08-10]", "n10") && contains("n[8-10]", "N9"));
        assert!(!contains("n[08-10]", "n8") && !contains("n[8-10]", "n08") && !contains("n[1-9]", "n10"));
    }

    #[test]
    fn a_missing_domain_fits_any() {
        assert!(contains("n[1-2]", "n1.a") && contains("n[1-2].a", "n1") && contains("n[1-2].a", "n1.a"));
        assert!(!contains("n[1-2].a", "n1.b") && !contains("n1.a", "n1.a.b") && !contains("n1.a", "n"));
    }

    #[test]
    fn brackets_work_in_the_domain_too() {
        assert!(contains("n1.rack[1-2].a", "n1.rack2.a") && !contains("n1.rack[1-2].a", "n1.rack2"));
    }

    #[test]
    fn expands_in_order() {
        let list: Hostlist = "r[1-2]n[09-10], login".parse().unwrap();
        assert_eq!(list.names().join(" "), "r1n09 r1n10 r2n09 r2n10 login");
    }

    #[test]
    fn folds() {
        let list: Hostlist = "n11,n9,n10,n1,gpu[01-03,05].a,login".parse().unwrap();
        assert_eq!(Hostlist::fold(&list.names().collect_vec()), "gpu[01-03,05].a,login,n[1,9-11]");
    }

    #[test]
    fn mistakes_are_named() {
        for (list, cause) in [
            ("", "empty"),
            ("n[1-2", "not closed"),
            ("n[2-1]", "backwards"),
            ("n[a]", "numbers"),
            ("n*", "not a node name"),
            ("n[0-9999][0-9999]", "more than 1000000"),
        ] {
            let error = list.parse::<Hostlist>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]
        #[test]
        fn folding_keeps_the_names(names in btree_set("[ab](-?[0189]{1,3}){0,2}x?(\\.d1)?", 1..30)) {
            let names: BTreeSet<NodeName> = names.iter().map(|name| name.parse().unwrap()).collect();
            let list: Hostlist = Hostlist::fold(&names).parse().unwrap();
            prop_assert!(names.iter().all(|name| list.contains(name)));
            prop_assert_eq!(list.names().sorted().collect_vec(), names.into_iter().collect_vec());
        }
    }
}
