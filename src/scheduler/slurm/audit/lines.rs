//! The lines that one node reads, as the site wrote them or as they should be.

use itertools::Itertools;

use crate::scheduler::slurm::{
    pairs::{Pairs, items, resources_in},
    site::{NodeLine, Site},
};

pub const FILE_KEYS: [&str; 3] = ["MultipleFiles", "File", "Files"];
pub const CORE_KEYS: [&str; 2] = ["Cores", "CPUs"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lines {
    /// With the defaults that hold for it.
    pub node: Pairs,
    /// In the order in which slurmd takes them.
    pub gres: Vec<GresLine>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GresLine {
    /// The position of the site's line in whose place it stands. `None` for one that is added.
    pub origin: Option<usize>,
    /// It has a `NodeName=`, which is not in `pairs`.
    pub is_named: bool,
    pub pairs: Pairs,
}

impl GresLine {
    pub fn added(pairs: Pairs) -> Self {
        Self { origin: None, is_named: true, pairs }
    }

    pub fn name(&self) -> Option<&str> {
        self.pairs.get("Name")
    }
}

impl Lines {
    /// A line that names no node may be in a gres.conf that only some nodes get. So it is left out where the node has
    /// no such resource, unless the controller ships the file.
    pub fn of(site: &Site, line: &NodeLine, name: &str) -> Self {
        let mut lines = Self { node: line.effective.clone(), gres: Vec::new() };
        for position in site.gres_positions(name) {
            let written = &site.gres.lines[position].pairs;
            let is_named = written.get("NodeName").is_some();
            let resource = written.get("Name").unwrap_or("gpu");
            let is_declared = |item: &str| item.split(':').next().is_some_and(|it| it.eq_ignore_ascii_case(resource));
            let is_shipped = site.is_configless() && written.get("Name").is_some();
            let is_known = written.get("Name").is_none() || site.settings.has("GresTypes", resource);
            let has_some = lines.node.get("Gres").is_some() && !is_known;
            if is_named || is_shipped || has_some || lines.node.list("Gres").any(is_declared) {
                let pairs = if is_named { written.without(&["NodeName"]) } else { written.clone() };
                lines.gres.push(GresLine { origin: Some(position), is_named, pairs });
            }
        }
        lines
    }

    /// The types and counts that `Gres=` gives a resource, each type once.
    pub fn declared(&self, name: &str) -> Vec<(Option<&str>, usize)> {
        let all = resources_in(self.node.get("Gres").unwrap_or_default(), name);
        let total = |kind| all.iter().filter(|it| it.0 == kind).fold(0, |sum, it| it.1.saturating_add(sum));
        all.iter().map(|it| it.0).unique().map(|kind| (kind, total(kind))).collect()
    }

    pub fn declared_count(&self, name: &str) -> usize {
        self.declared(name).iter().fold(0, |sum, it| it.1.saturating_add(sum))
    }

    pub fn with_node(&self, key: &str, value: impl ToString) -> Self {
        Self { node: self.node.and(key, value), gres: self.gres.clone() }
    }

    /// The new items stand where the resource's first did.
    pub fn with_declared(&self, name: &str, counts: &[(Option<&str>, usize)]) -> Self {
        let gres = self.node.get("Gres").unwrap_or_default();
        let is_it = |item: &&str| item.split(':').next() == Some(name);
        let item = |&(kind, count): &(Option<&str>, usize)| {
            [Some(name), kind, Some(&count.to_string())].iter().flatten().join(":")
        };
        let before = items(gres).take_while(|item| !is_it(item)).map(String::from);
        let after = items(gres).skip_while(|item| !is_it(item)).filter(|item| !is_it(item)).map(String::from);
        self.with_node("Gres", before.chain(counts.iter().filter(|it| it.1 > 0).map(item)).chain(after).join(","))
    }

    /// With each line of gres.conf changed, or dropped for `None`.
    pub fn with_gres(&self, change: impl Fn(usize, &GresLine) -> Option<Pairs>) -> Self {
        let changed = |(index, line): (usize, &GresLine)| Some(GresLine { pairs: change(index, line)?, ..*line });
        Self { node: self.node.clone(), gres: self.gres.iter().enumerate().filter_map(changed).collect() }
    }

    pub fn with_line(&self, index: usize, pairs: Option<Pairs>) -> Self {
        self.with_gres(|other, line| if other == index { pairs.clone() } else { Some(line.pairs.clone()) })
    }
}

/// `/dev/nvidia[0-1,3]`, in the order given.
pub fn file_list<'a>(files: impl IntoIterator<Item = &'a String>) -> String {
    let split = |file: &'a String| {
        let stem = file.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = file[stem.len()..].parse::<u32>().ok().filter(|number| number.to_string() == file[stem.len()..]);
        number.map_or((file.as_str(), None), |number| (stem, Some((number, number))))
    };
    let files = files.into_iter().map(split).collect_vec();
    let list = |alike: &[(&str, Option<(u32, u32)>)]| {
        let follows =
            |a: (u32, u32), b: (u32, u32)| if a.1.checked_add(1) == Some(b.0) { Ok((a.0, b.1)) } else { Err((a, b)) };
        let runs = alike.iter().filter_map(|it| it.1).coalesce(follows);
        let runs =
            runs.map(|(low, high)| if low == high { low.to_string() } else { format!("{low}-{high}") }).join(",");
        if alike.len() == 1 { format!("{}{runs}", alike[0].0) } else { format!("{}[{runs}]", alike[0].0) }
    };
    files.chunk_by(|a, b| a.0 == b.0 && a.1.and(b.1).is_some()).map(list).join(",")
}
