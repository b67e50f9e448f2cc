//! Reads the trees and blocks of topology.yaml, and of its other topologies the names.

use serde::Deserialize;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use super::network::{Kind, Network, Networks, STOPS};
use crate::{
    hardware::Text,
    scheduler::slurm::{
        finding::{At, Location, Verdict},
        source::TOPOLOGY_YAML,
    },
};

/// Each is compared with all nodes.
const TOPOLOGY_LIMIT: usize = 100;

#[derive(Deserialize)]
struct Entry {
    topology: Spanned<String>,
    cluster_default: Option<bool>,
    tree: Option<Groups>,
    block: Option<Groups>,
}

#[derive(Deserialize)]
struct Groups {
    #[serde(alias = "blocks", default)]
    switches: Vec<Group>,
    block_sizes: Option<Spanned<Sizes>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "block_sizes takes a list of numbers")]
enum Sizes {
    One(usize),
    Many(Vec<usize>),
}

#[derive(Deserialize)]
struct Group {
    #[serde(alias = "block")]
    switch: Spanned<String>,
    nodes: Option<String>,
    children: Option<String>,
}

/// Like Slurm, it takes unknown and repeated keys. The parser's own limits on depth, size and aliases hold.
pub fn read(text: &str, networks: &mut Networks) {
    let file = Location::of_file(TOPOLOGY_YAML);
    let at = |place: serde_saphyr::Location| Location { line: usize::try_from(place.line()).ok(), ..file.clone() };
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    let mut entries: Vec<Entry> = match serde_saphyr::from_str_with_options(text, options) {
        Ok(entries) => entries,
        Err(error) => {
            let cause = Text::from(error.without_snippet().to_string());
            let finding =
                error.location().map_or(file.clone(), at).wrong(STOPS, format!("it is no list of topologies: {cause}"));
            return networks.findings.push(finding.then("Correct it"));
        }
    };
    networks.findings.extend(entries.is_empty().then(|| file.wrong(STOPS, "it is empty").then("Remove it")));
    if entries.len() > TOPOLOGY_LIMIT {
        let text = format!("it is past the limit of {TOPOLOGY_LIMIT} topologies");
        return networks.findings.push(file.says(Verdict::Unchecked, text));
    }
    entries.sort_by_key(|entry| entry.cluster_default != Some(true));
    for Entry { topology, tree, block, .. } in entries {
        networks.names.push(topology.value.clone());
        let Some((kind, listed)) = tree.map(|it| (Kind::Tree, it)).or(block.map(|it| (Kind::Block, it))) else {
            continue;
        };
        let group = |Group { switch, nodes, children }| {
            networks.group(&switch.value, &at(switch.referenced), nodes.as_deref(), children.as_deref())
        };
        let groups = listed.switches.into_iter().map(group).collect();
        let block_sizes = listed.block_sizes.map(|sizes| match sizes.value {
            Sizes::One(size) => (vec![size], at(sizes.referenced)),
            Sizes::Many(all) => (all, at(sizes.referenced)),
        });
        networks.all.push(Network { name: topology.value, at: at(topology.referenced), kind, groups, block_sizes });
    }
}
