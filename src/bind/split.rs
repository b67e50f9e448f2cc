//! Cuts a row of cores or GPUs into runs, at the boundaries of sockets, NUMA nodes and caches where it can.

use std::ops::Range;

use itertools::Itertools;

use crate::hardware::Core;

/// Where an item is: its socket, NUMA node and L3 cache.
pub type Domain = [Option<u32>; 3];

const CACHE: usize = 2;

pub fn domain(core: &Core) -> Domain {
    [Some(core.package), core.numa, core.l3]
}

/// `count` runs that cover `items`, none of them empty. There must be no fewer items than that.
pub fn split(items: &[Domain], count: usize) -> Vec<Range<usize>> {
    let ends = sizes(items, count, items.len() / count).into_iter().scan(0, |end, size| {
        *end += size;
        Some(*end - size..*end)
    });
    ends.collect()
}

/// `even` is what each run would have if boundaries did not count.
fn sizes(items: &[Domain], count: usize, even: usize) -> Vec<usize> {
    let at_level = |level: usize| {
        let groups = items.chunk_by(|a, b| a[..=level] == b[..=level]).collect_vec();
        let sizes = match groups.len() {
            1 => return None,
            many if many > count => joined(&groups, count),
            _ => apportioned(&groups, count)
                .into_iter()
                .zip(groups)
                .flat_map(|(count, group)| sizes(group, count, even))
                .collect(),
        };
        // The smallest run sets the pace. To cross a NUMA node costs more than to cross a cache.
        let smallest = *sizes.iter().min()?;
        (if level == CACHE { smallest * 4 >= even * 3 } else { smallest * 2 > even }).then_some(sizes)
    };
    let plain = || (0..count).map(|nth| (items.len() + count - 1 - nth) / count).collect();
    (0..=CACHE).filter(|_| count > 1).find_map(at_level).unwrap_or_else(plain)
}

/// How many runs each group is cut into: one, and each further one where it leaves the most.
fn apportioned(groups: &[&[Domain]], count: usize) -> Vec<usize> {
    let mut counts = vec![1; groups.len()];
    for _ in groups.len()..count {
        let roomier =
            |&a: &usize, &b: &usize| (groups[b].len() * (counts[a] + 1)).cmp(&(groups[a].len() * (counts[b] + 1)));
        let roomiest = (0..groups.len()).min_by(roomier).unwrap_or(0);
        counts[roomiest] += 1;
    }
    counts
}

/// Whole groups, joined into runs of about one size.
fn joined(groups: &[&[Domain]], count: usize) -> Vec<usize> {
    let mut rest = groups;
    let run = |runs_left: usize| {
        let total: usize = rest.iter().map(|group| group.len()).sum();
        let size = |taken: usize| rest[..taken].iter().map(|group| group.len()).sum::<usize>();
        let choices = (1..=rest.len() + 1 - runs_left).rev();
        let taken = choices.min_by_key(|&taken| (size(taken) * runs_left).abs_diff(total)).unwrap_or(1);
        let size = size(taken);
        rest = &rest[taken..];
        size
    };
    (1..=count).rev().map(run).collect()
}
