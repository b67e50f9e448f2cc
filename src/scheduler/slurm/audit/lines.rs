//! The lines that one node reads, as the site wrote them or as they should be.

use itertools::Itertools;

use crate::scheduler::slurm::{
    pairs::{Pairs, items, resources_in},
    shape::GRID_KEYS,
    site::Site,
};

const JUDGED_KEYS: [&str; 5] = ["Gres", "Parameters", "RestrictedCoresPerGPU", "CpuSpecList", "TmpDisk"];
pub const FILE_KEYS: [&str; 3] = ["MultipleFiles", "File", "Files"];
pub const CORE_KEYS: [&str; 2] = ["Cores", "CPUs"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Lines {
    /// The keys that matter here, with the defaults that hold for them.
    pub node: Pairs,
    /// In the order in which slurmd takes them: first those that name no node.
    pub gres: Vec<GresLine>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GresLine {
    /// In the place of which of the node's lines it stands, counted as in the file. `None` for one that is added.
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
    /// `gres` has the node's lines in the order of the file. Those that name no node may be in a gres.conf that only some
    /// nodes get. So they are left out for a node that takes none of its resources from that, unless the controller
    /// ships it.
    pub fn of(site: &Site, line: &Pairs, gres: &[&Pairs]) -> Self {
        let node = line.only(&[&GRID_KEYS[..], &JUDGED_KEYS].concat());
        let is_named = |pairs: &Pairs| pairs.get("NodeName").is_some();
        let is_needed = |pairs: &&Pairs| {
            let resource = pairs.get("Name").unwrap_or("gpu");
            node.list("Gres").any(|item| item.split(':').next().is_some_and(|it| it.eq_ignore_ascii_case(resource)))
        };
        let has_file = gres.iter().any(is_needed);
        let is_read =
            |pairs: &Pairs| has_file || is_named(pairs) || (site.is_configless() && pairs.get("Name").is_some());
        let line = |(origin, pairs): (usize, &&Pairs)| GresLine {
            origin: Some(origin),
            is_named: is_named(pairs),
            pairs: pairs.without(&["NodeName"]),
        };
        let gres = gres.iter().enumerate().filter(|it| is_read(it.1)).map(line).sorted_by_key(|line| line.is_named);
        Self { gres: gres.collect(), node }
    }

    pub fn of_resource(&self, name: &str) -> impl Iterator<Item = &Pairs> {
        self.gres.iter().filter(move |line| line.name() == Some(name)).map(|line| &line.pairs)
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
