//! Keeps the cpu, core, thread and gpu ids that a host has, where they can be kept. Pure.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{
    settings::{Level, Names},
    state::{Row, State},
};

/// Which host each id belongs to.
#[derive(Default)]
pub struct Owners<'a> {
    /// By column and value: the address of its first row, a live one if there is any.
    first: HashMap<(&'a str, &'a str), &'a str>,
    shared: HashSet<(&'a str, &'a str)>,
}

impl<'a> Owners<'a> {
    pub fn of(state: &'a State, names: &'a Names) -> Self {
        let mut owners = Self::default();
        let columns = Level::ALL.map(|level| names.of(level)).into_iter().chain([names.host.as_str()]).collect_vec();
        for row in state.rows.iter().filter(|row| row.is_compute()).sorted_by_key(|row| !row.is_live()) {
            for key in columns.iter().filter_map(|&column| Some((column, row.get(column)?))) {
                if *owners.first.entry(key).or_insert(row.address()) != row.address() && row.is_live() {
                    owners.shared.insert(key);
                }
            }
        }
        owners
    }

    /// The row's value, unless another host had it first.
    pub fn own<'r>(&self, row: &'r Row, column: &str) -> Option<&'r str> {
        row.get(column).filter(|&value| self.first.get(&(column, value)).is_none_or(|&owner| owner == row.address()))
    }

    pub fn is_shared(&self, column: &str, value: &str) -> bool {
        self.shared.contains(&(column, value))
    }
}

/// Gives each group the id that most of its rows have, with no id in two groups. A group that is left without one
/// gets one of the `spare` ids that no group took, so that a host's ids are moved rather than replaced.
pub fn keep<'a>(votes: &[Vec<&'a str>], spare: impl Iterator<Item = &'a str>) -> Vec<Option<&'a str>> {
    let tallies = votes.iter().enumerate().flat_map(|(group, ids)| {
        ids.iter().counts().into_iter().map(move |(&id, count)| (std::cmp::Reverse(count), group, id.len(), id))
    });
    let (mut kept, mut taken) = (vec![None; votes.len()], HashSet::new());
    for (_, group, _, id) in tallies.sorted() {
        if kept[group].is_none() && taken.insert(id) {
            kept[group] = Some(id);
        }
    }
    let mut spare = spare.filter(|id| taken.insert(id));
    kept.into_iter().map(|id| id.or_else(|| spare.next())).collect()
}

#[cfg(test)]
mod tests {
    use super::keep;

    #[test]
    fn the_majority_keeps_an_id_and_the_loser_takes_a_spare_one() {
        let votes = [vec!["1", "2"], vec!["1", "1"], vec!["1"], vec![]];
        assert_eq!(keep(&votes, ["1", "2", "3"].into_iter()), [Some("2"), Some("1"), Some("3"), None]);
    }
}
