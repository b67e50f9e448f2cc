//! How the site describes its own hosts, so that a request that works on those works on new ones of their kind too.

use std::collections::HashMap;

use itertools::Itertools;

use super::DesiredNode;
use crate::hardware::{Gpu, Hardware, Hostlist, NodeName, Text};

/// The models of a node's GPUs, or without any, of its CPUs. Nodes that have the same are of one kind.
type Kind = Vec<Text>;

/// A host that the site has described.
pub struct Example<'a> {
    pub name: &'a str,
    /// If it has reported. Otherwise only `model` tells its kind.
    pub node: Option<&'a DesiredNode>,
    /// It counts only where its kind has no other example, as a retired host does.
    pub is_last_resort: bool,
    /// The site's word for its GPUs' model.
    pub model: Option<&'a str>,
    /// The names of the values that only the site sets, in the order in which they are shown.
    pub values: Vec<String>,
}

/// What the examples of one kind have in common.
#[derive(Clone, Debug, Default)]
pub struct Scheme {
    /// The word that most of them have.
    pub model: Option<String>,
    values: Vec<String>,
    hosts: String,
}

#[derive(Clone, Debug, Default)]
pub struct Schemes(HashMap<Kind, Scheme>);

fn kind_of(node: &DesiredNode) -> Kind {
    let Hardware { gpus, cpu_model, .. } = &*node.hardware;
    gpus.iter()
        .map(|gpu| &gpu.model)
        .sorted()
        .dedup()
        .chain(cpu_model.iter().filter(|_| gpus.is_empty()))
        .cloned()
        .collect()
}

impl Schemes {
    pub fn of<'a>(fleet: impl IntoIterator<Item = &'a DesiredNode>, examples: &[Example]) -> Self {
        let mut schemes = HashMap::new();
        let kinds = examples.iter().map(|example| example.node.map(kind_of)).collect_vec();
        for node in fleet.into_iter().take_while(|_| !examples.is_empty()) {
            schemes.entry(kind_of(node)).or_insert_with_key(|kind| {
                let gpus = &node.hardware.gpus;
                let is_like = |(example, its_kind): &(&Example, &Option<Kind>)| match its_kind {
                    Some(its_kind) => its_kind == kind,
                    None if gpus.is_empty() => false,
                    None => example.model.is_some_and(|word| gpus.iter().all(|gpu| names_model(word, gpu))),
                };
                let like = examples.iter().zip(&kinds).filter(is_like).map(|(example, _)| example);
                Scheme::of(&like.min_set_by_key(|example| example.is_last_resort), gpus)
            });
        }
        Self(schemes)
    }

    pub fn for_node(&self, node: &DesiredNode) -> Option<&Scheme> {
        (!self.0.is_empty()).then(|| self.0.get(&kind_of(node)))?
    }
}

impl Scheme {
    fn of(like: &[&Example], gpus: &[Gpu]) -> Self {
        let words = like.iter().filter_map(|example| example.model);
        let votes = words.filter(|word| gpus.iter().all(|gpu| fits_model(word, gpu))).counts();
        let model = votes.into_iter().max_by_key(|&(word, count)| (count, std::cmp::Reverse((word.len(), word))));
        let is_common = |name: &&String| like.iter().all(|example| example.values.contains(name));
        let values = like.first().into_iter().flat_map(|first| &first.values).filter(is_common).cloned().collect();
        let hosts = like.iter().filter_map(|example| example.name.parse().ok()).collect::<Vec<NodeName>>();
        Self { model: model.map(|(word, _)| word.to_owned()), values, hosts: Hostlist::fold(&hosts) }
    }

    /// A warning for a new node, if `has` denies some of the values that all its like have.
    pub fn lacking(&self, node: &DesiredNode, has: impl Fn(&str) -> bool, next_step: &str) -> Option<String> {
        let lacking = self.values.iter().map(String::as_str).filter(|name| !has(name)).collect_vec();
        let (last, others) = lacking.split_last().filter(|_| !node.policy.unlike_others)?;
        let list = if others.is_empty() { last.to_string() } else { format!("{} and {last}", others.join(", ")) };
        let hosts = &self.hosts;
        Some(format!(
            "it lacks {list}, which all hosts of its kind have ({hosts}). {next_step}, or give it a policy with unlike_others = true"
        ))
    }
}

/// The parts of a model's name that have a digit: `a100` and `40gb`.
fn numbers(name: &str) -> impl Iterator<Item = String> {
    let parts = name.split(|c: char| !c.is_ascii_alphanumeric());
    parts.filter(|part| part.contains(|c: char| c.is_ascii_digit())).map(str::to_ascii_lowercase)
}

/// Whether a site's word, such as `A100`, `a100_40g` or `ampere`, says nothing that is false of the GPU.
pub fn fits_model(word: &str, gpu: &Gpu) -> bool {
    let digits = |part: &str| part.split(|c: char| !c.is_ascii_digit()).find(|run| !run.is_empty()).map(String::from);
    let own = numbers(gpu.model.as_str()).collect_vec();
    let capability = gpu.compute_capability.as_ref().map(|it| it.as_str().replace('.', ""));
    numbers(word).all(|part| {
        let gib = part.strip_suffix("gb").or(part.strip_suffix('g')).and_then(|gib| gib.parse::<u64>().ok());
        // The driver keeps some of the memory, and a topology file does not tell it.
        let is_memory = |gib: u64| match gpu.memory_mib {
            Some(mib) => mib.abs_diff(gib.saturating_mul(1024)) <= mib / 7,
            None => !own.iter().any(|own| own.ends_with("gb")),
        };
        // `teslak20` is a K20m, and `a10` is no A100.
        let is_spelling = |own: &String| digits(own) == digits(&part) && (own.contains(&part) || part.contains(own));
        let is_capability = ["sm", "cc"].iter().any(|lead| part.starts_with(lead))
            && capability.as_ref().is_none_or(|it| digits(&part).as_ref() == Some(it));
        own.iter().any(is_spelling) || gib.is_some_and(is_memory) || is_capability
    })
}

/// Whether the word fits the GPU, and has the number of its model.
pub fn names_model(word: &str, gpu: &Gpu) -> bool {
    let is_model = |part: String| !part.ends_with("gb") && !part.ends_with('g');
    fits_model(word, gpu) && numbers(word).any(is_model)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::sample;

    #[test]
    fn a_word_fits_unless_one_of_its_numbers_is_false() {
        let mut gpu = sample::report("n1", 2, &[1]).hardware.gpus.remove(0);
        (gpu.model, gpu.memory_mib) = ("NVIDIA A100-SXM4-40GB".into(), Some(40_536));
        gpu.compute_capability = Some("8.0".into());
        for word in ["A100", "a100_40g", "TeslaA100", "NVIDIA_A100-SXM4-40GB", "sm80"] {
            assert!(names_model(word, &gpu), "{word}");
        }
        for word in ["V100", "A10", "A100_80GB", "sm70", "MIG_3g.20gb_A100"] {
            assert!(!fits_model(word, &gpu), "{word}");
        }
        assert!(fits_model("ampere", &gpu) && !names_model("ampere", &gpu));
    }
}
