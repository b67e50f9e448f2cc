//! Complexes, which are Grid Engine's resource types: those that we define, and how their values compare.

use std::{collections::BTreeMap, fmt};

use itertools::Itertools;

use super::settings::Flavour;

/// A host's `complex_values`, or the fields of an object.
pub type Values = BTreeMap<String, String>;

pub const SLOTS: &str = "slots";
pub const GPU: &str = "gpu";
pub const GPU_MODEL: &str = "gpu_model";
pub const GPU_MEM: &str = "gpu_mem";
pub const CPU_SLOTS: &str = "cpu_slots";
pub const EXCLUSIVE: &str = "exclusive";

/// Starts the names of the complexes in which we keep records.
pub const RECORD: &str = "hwmuster_";
/// The GPUs and their shares, for the hooks.
pub const DEVICES: &str = "hwmuster_gpus";
/// `gpu/JOB`: the complex that jobs ask for and how it is consumed, which only an admin host could look up.
pub const REQUEST: &str = "hwmuster_request";
/// The addresses of the GPUs that the hooks must not hand out. `gpu` is that much lower.
pub const FAULTY: &str = "hwmuster_faulty";
/// The jobs that had a GPU of the host when one was held back. Only the host knows which GPU each has.
pub const HOLDERS: &str = "hwmuster_holders";
pub const FENCE: &str = "hwmuster_fence";
/// The keys that a policy made us set, so that they go when the policy does.
pub const KEYS: &str = "hwmuster_keys";
/// Starts the name of the record of the site's value that a policy replaced.
pub const REPLACED: &str = "hwmuster_was_";
/// Marks a host that came with less than its like have, so that it is no example for the next one.
pub const NEW: &str = "hwmuster_new";
pub const RETIRED: &str = "hwmuster_retired";

/// One line of `qconf -sc`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Complex {
    pub name: String,
    pub shortcut: String,
    pub kind: String,
    relation: String,
    pub requestable: String,
    pub consumable: String,
    pub default: String,
    urgency: String,
}

impl Complex {
    fn parse(line: &str) -> Option<Self> {
        let [name, shortcut, kind, relation, requestable, consumable, default, urgency] =
            line.split_whitespace().map(str::to_owned).next_array()?;
        Some(Self { name, shortcut, kind, relation, requestable, consumable, default, urgency })
    }

    /// How we define `name` where the cell lacks it. Any name that is not ours is a property.
    pub fn standard(name: &str, flavour: Flavour) -> Self {
        let rest = match name {
            SLOTS => "INT <= YES YES 1 1000",
            // The urgency lets a waiting GPU job have the next free slot.
            GPU if flavour == Flavour::Sge => "INT <= YES JOB 0 10000",
            GPU => "RSMAP <= YES HOST 0 10000",
            GPU_MEM => "MEMORY <= YES NO 0 0",
            // Through the default, a job uses one for each slot unless it asks for none.
            CPU_SLOTS => "INT <= YES YES 1 0",
            EXCLUSIVE => "BOOL EXCL YES YES 0 1000",
            _ if name.starts_with(RECORD) => "STRING == NO NO NONE 0",
            _ => "RESTRING == YES NO NONE 0",
        };
        Self::parse(&format!("{name} {name} {rest}")).expect("each definition has eight fields")
    }

    /// A consumable for a host's memory.
    pub fn memory(name: &str) -> Self {
        Self {
            name: name.into(),
            shortcut: name.into(),
            consumable: "YES".into(),
            ..Self::standard(GPU_MEM, Flavour::Sge)
        }
    }

    pub fn is_consumable(&self) -> bool {
        self.consumable != "NO"
    }

    pub fn is_map(&self) -> bool {
        self.kind == "RSMAP"
    }

    pub fn is_numeric(&self) -> bool {
        ["INT", "DOUBLE", "MEMORY"].contains(&self.kind.as_str())
    }

    /// Jobs use up a plain number of it.
    pub fn is_counter(&self) -> bool {
        self.is_numeric() && self.is_consumable()
    }

    /// By its name and type, it could be where a site counts GPUs.
    pub fn may_count_gpus(&self) -> bool {
        let has = |words: &[&str]| words.iter().any(|word| self.name.to_ascii_lowercase().contains(word));
        (self.is_map() || self.is_counter() && self.kind != "MEMORY") && has(&["gpu", "cuda"]) && !has(&["mem", "ram"])
    }

    pub fn accepts(&self, value: &str) -> bool {
        match self.kind.as_str() {
            "BOOL" => truth(value).is_some(),
            _ => !self.is_numeric() || number(value).is_some(),
        }
    }

    /// Whether Grid Engine takes two spellings for one value.
    pub fn same(&self, a: &str, b: &str) -> bool {
        match self.kind.as_str() {
            "BOOL" => truth(a) == truth(b),
            "RSMAP" => map_ids(a) == map_ids(b),
            _ if self.is_numeric() => number(a) == number(b),
            _ => a == b,
        }
    }

    /// An amount of memory as a value of this complex. A plain number is taken to mean MiB.
    pub fn write_mib(&self, mib: u64) -> String {
        format!("{mib}{}", if self.kind == "MEMORY" { "M" } else { "" })
    }

    pub fn read_mib(&self, value: &str) -> Option<u64> {
        number(value).map(|amount| if self.kind == "MEMORY" { amount / 1_048_576.0 } else { amount } as u64)
    }
}

impl fmt::Display for Complex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, shortcut, kind, relation, requestable, consumable, default, urgency } = self;
        write!(f, "{name} {shortcut} {kind} {relation} {requestable} {consumable} {default} {urgency}")
    }
}

/// The cell's complexes.
#[derive(Clone, Debug, Default)]
pub struct Complexes(Vec<Complex>);

impl Complexes {
    pub fn parse(table: &str) -> Self {
        Self(table.lines().filter(|line| !line.starts_with('#')).filter_map(Complex::parse).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Complex> {
        self.0.iter()
    }

    /// The complex that a job gets with `-l NAME`, or else one in other letter case, which our settings do not keep.
    pub fn find(&self, name: &str) -> Option<&Complex> {
        let exact = self.iter().find(|complex| complex.name == name || complex.shortcut == name);
        exact.or_else(|| self.iter().find(|complex| complex.name.eq_ignore_ascii_case(name)))
    }

    /// That complex, or else our definition of `role` under that name.
    pub fn find_for(&self, role: &str, name: &str, flavour: Flavour) -> Complex {
        let ours = || Complex { name: name.into(), shortcut: name.into(), ..Complex::standard(role, flavour) };
        self.find(name).cloned().unwrap_or_else(ours)
    }

    /// That complex, or else the one that we would add.
    pub fn find_or_standard(&self, name: &str, flavour: Flavour) -> Complex {
        self.find(name).cloned().unwrap_or_else(|| {
            let shortcut = if name == EXCLUSIVE && self.find("excl").is_none() { "excl" } else { name };
            Complex { shortcut: shortcut.into(), ..Complex::standard(name, flavour) }
        })
    }
}

/// A number with an optional multiplier: `k` is 1000 and `K` is 1024. For an RSMAP, its count.
pub fn number(value: &str) -> Option<f64> {
    let value = value.split('(').next()?.trim();
    let scaled = |letters: &str, base: f64| {
        let (letter, power) = letters.chars().zip(1..).find(|&(letter, _)| value.ends_with(letter))?;
        Some(value.strip_suffix(letter)?.parse::<f64>().ok()? * base.powi(power))
    };
    value.parse().ok().or_else(|| scaled("kmgt", 1000.0)).or_else(|| scaled("KMGT", 1024.0)).filter(|n| !n.is_nan())
}

fn truth(value: &str) -> Option<bool> {
    value.to_ascii_lowercase().parse().ok().or_else(|| number(value).map(|n| n != 0.0))
}

/// Whether an RSMAP's ids are 0, 1 and so on, with or without topology masks.
pub fn has_plain_ids(value: &str) -> bool {
    let ids = map_ids(value);
    ids.iter().map(|id| id.split(':').next()?.parse().ok()).sorted().eq((0..ids.len()).map(Some))
}

/// The ids of `4(0-2 x)`, in order and with ranges spelt out.
pub fn map_ids(value: &str) -> Vec<String> {
    let ids = value.split_once('(').map_or("", |(_, ids)| ids.trim_end_matches(')'));
    let range =
        |id: &str| id.split_once('-').and_then(|(low, high)| Some(low.parse::<u16>().ok()?..=high.parse().ok()?));
    let spell = |id: &str| range(id).map_or(vec![id.to_owned()], |range| range.map(|n| n.to_string()).collect());
    ids.split_whitespace().flat_map(spell).sorted().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_value_are_the_same() {
        let of = |name| Complex::standard(name, Flavour::Ocs);
        assert!(of(GPU_MEM).same("40G", "40960M") && !of(GPU_MEM).same("40g", "40960M"));
        assert!(of(SLOTS).same("8.0", "8") && of(EXCLUSIVE).same("TRUE", "1"));
        assert!(of(GPU).same("3(0-1 GPU-a)", "3(GPU-a 1 0)") && !of(GPU).same("2(0 1)", "2(0 0)"));
        assert!(!of(GPU_MODEL).same("a100", "A100") && !of(SLOTS).accepts("many"));
    }
}
