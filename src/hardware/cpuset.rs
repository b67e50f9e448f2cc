//! Sets of OS processor numbers, written as Linux lists (`0-3,16-19`).

use std::{fmt, str::FromStr};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use smallvec::SmallVec;

use super::{Text, serde_as_string};

/// Twice what Linux can be built for.
const CPU_LIMIT: u32 = 16_384;

/// OS processor numbers, kept as ordered ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CpuSet(Ranges);

/// A report has a set for each core, and nearly every set has one or two ranges.
type Ranges = SmallVec<[(u32, u32); 2]>;

impl CpuSet {
    fn from_ranges(ranges: impl Iterator<Item = (u32, u32)>) -> Self {
        let mut ranges: Ranges = ranges.collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(ranges)
    }

    pub fn union_of<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        Self::from_ranges(sets.into_iter().flat_map(|set| set.0.iter().copied()))
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().flat_map(|&(low, high)| low..=high)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|(low, high)| (high - low) as usize + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first range that does not end before `cpu`.
    fn range_from(&self, cpu: u32) -> Option<(u32, u32)> {
        self.0.get(self.0.partition_point(|range| range.1 < cpu)).copied()
    }

    pub fn is_subset(&self, of: &Self) -> bool {
        self.0.iter().all(|&(low, high)| of.range_from(low).is_some_and(|r| r.0 <= low && high <= r.1))
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.0.iter().any(|&(low, high)| other.range_from(low).is_some_and(|r| r.0 <= high))
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let pairs = self.0.iter().cartesian_product(&other.0);
        Self::from_ranges(pairs.map(|(a, b)| (a.0.max(b.0), a.1.min(b.1))).filter(|(low, high)| low <= high))
    }

    /// `0xf000f`, as Slurm and `taskset` write a set.
    pub fn mask(&self) -> String {
        let mut digits = vec![0; self.0.last().map_or(1, |range| range.1 as usize / 4 + 1)];
        self.iter().for_each(|cpu| digits[cpu as usize / 4] |= 1 << (cpu % 4));
        format!("0x{:x}", digits.iter().rev().format(""))
    }

    pub fn from_mask(mask: &str) -> Option<Self> {
        let digits = mask.strip_prefix("0x")?.trim_start_matches('0').chars().rev().map(|digit| digit.to_digit(16));
        let digits: Vec<u32> = digits.collect::<Option<_>>()?;
        let bits = u32::try_from(digits.len() * 4).ok().filter(|&bits| bits <= CPU_LIMIT)?;
        Some((0..bits).filter(|&cpu| digits[cpu as usize / 4] >> (cpu % 4) & 1 == 1).collect())
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        Self::from_ranges(cpus.into_iter().map(|cpu| (cpu, cpu)))
    }
}

impl FromStr for CpuSet {
    type Err = anyhow::Error;

    fn from_str(list: &str) -> Result<Self> {
        let range = |item: &str| -> Result<(u32, u32)> {
            let (low, high) = item.split_once('-').unwrap_or((item, item));
            let (low, high) = (low.trim().parse()?, high.trim().parse()?);
            ensure!(low <= high && high < CPU_LIMIT);
            Ok((low, high))
        };
        if list.trim().is_empty() {
            return Ok(Self::default());
        }
        let ranges: Ranges = list.split(',').map(range).try_collect().ok().with_context(|| {
            let list = Text::excerpt(list);
            format!("{list} is not a CPU list such as 0-3,16-19, with numbers below {CPU_LIMIT}")
        })?;
        Ok(Self::from_ranges(ranges.into_iter()))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges =
            self.0.iter().format_with(
                ",",
                |(low, high), put| {
                    if low == high { put(low) } else { put(&format_args!("{low}-{high}")) }
                },
            );
        write!(f, "{ranges}")
    }
}

serde_as_string!(CpuSet);

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_set, prelude::*};

    use super::*;
    use crate::hardware::sample::seeded;

    #[test]
    fn lists_are_normalised() {
        let set: CpuSet = "16, 2-3,0,1,17\n".parse().unwrap();
        assert_eq!(set.to_string(), "0-3,16-17");
    }

    #[test]
    fn bad_lists_are_refused() {
        for list in ["3-1", "a", "1,,2", "-1", "0-4000000000", "16384"] {
            assert!(list.parse::<CpuSet>().is_err(), "{list}");
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]
        #[test]
        fn agrees_with_a_plain_set(a in btree_set(0..24u32, 0..8), b in btree_set(0..24u32, 0..24)) {
            let (x, y): (CpuSet, CpuSet) = (a.iter().copied().collect(), b.iter().copied().collect());
            prop_assert_eq!(x.len(), a.len());
            prop_assert_eq!(x.is_subset(&y), a.is_subset(&b));
            prop_assert_eq!(x.intersects(&y), !a.is_disjoint(&b));
            prop_assert!(CpuSet::union_of([&x, &y]).iter().eq(a.union(&b).copied()));
            prop_assert!(x.intersection(&y).iter().eq(a.intersection(&b).copied()));
            prop_assert_eq!(x.mask(), format!("{:#x}", a.iter().map(|cpu| 1u32 << cpu).sum::<u32>()));
            prop_assert_eq!(&CpuSet::from_mask(&x.mask()).unwrap(), &x);
            prop_assert_eq!(x.to_string().parse::<CpuSet>().unwrap(), x);
        }
    }
}
