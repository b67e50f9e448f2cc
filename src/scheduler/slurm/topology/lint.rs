//! The mistakes in a topology that stop slurmctld. None of Slurm's commands finds them beforehand.

use std::collections::HashMap;

use itertools::Itertools;

use super::network::{Group, Kind, Network, Networks, STOPS};
use crate::{
    hardware::{Text, counted},
    scheduler::slurm::{
        finding::{At, Finding},
        version::Version,
    },
};

const NAME_LIMIT: usize = 64;

impl Networks {
    pub fn lint(&self, is_node: &dyn Fn(&str) -> bool, version: Version) -> Vec<Finding> {
        let mut found = self.findings.clone();
        // What could not be read would seem to be missing.
        for network in self.all.iter().filter(|_| !self.names.is_empty() && self.is_whole) {
            let (noun, mut index) = (network.kind.noun(), HashMap::new());
            for (position, group) in network.groups.iter().enumerate() {
                let first = *index.entry(group.name.as_str()).or_insert(position);
                let twin = Some(&network.groups[first]).filter(|_| first != position);
                found.extend(flaw(group, twin, network.kind, self.is_yaml, version));
            }
            if network.groups.is_empty() && version >= Version::TOPOLOGY_NEEDS_LINES {
                found.push(network.at.wrong(STOPS, format!("it has no {noun}")).then("Add one"));
            }
            match network.kind {
                Kind::Tree => found.extend(children(&network.groups, &index)),
                Kind::Block => found.extend(sizes(network, is_node, version)),
            }
        }
        found
    }
}

fn flaw(group: &Group, twin: Option<&Group>, kind: Kind, is_yaml: bool, version: Version) -> Option<Finding> {
    let wrong = |text: &str| group.at.wrong(STOPS, format!("{} {} {text}", kind.noun(), Text::excerpt(&group.name)));
    Some(match (twin, group.nodes.is_empty(), group.children.is_empty()) {
        (Some(twin), ..) => wrong("is defined twice").then(format!("Rename it, or remove it here or at {}", twin.at)),
        (_, false, false) if !is_yaml => {
            wrong("has both nodes and switches").then("Give its nodes a leaf of their own")
        }
        (_, true, true) if version < Version::SHORT_BLOCKS => wrong("is empty").then("Remove it"),
        _ if kind == Kind::Tree && group.name.len() > NAME_LIMIT && !is_yaml && version >= Version::STRICT_TOPOLOGY => {
            wrong(&format!("has a name of more than {NAME_LIMIT} characters")).then("Shorten it")
        }
        _ => return None,
    })
}

/// The children that are missing, and a cycle.
fn children(groups: &[Group], index: &HashMap<&str, usize>) -> Vec<Finding> {
    let (mut found, mut parents, mut waiting) = (Vec::new(), vec![Vec::new(); groups.len()], vec![0; groups.len()]);
    for (parent, group) in groups.iter().enumerate().filter(|(_, group)| group.nodes.is_empty()) {
        for &child in group.children.iter().filter_map(|name| index.get(name.as_str())) {
            parents[child].push(parent);
            waiting[parent] += 1;
        }
        if let Some(child) = group.children.iter().find(|name| !index.contains_key(name.as_str())) {
            let [name, child] = [&group.name, child].map(|name| Text::excerpt(name));
            let finding = group.at.wrong(STOPS, format!("switch {name} has the child {child}, which no line defines"));
            found.push(finding.then("Take it out of the list, or correct its name"));
        }
    }
    let mut ready = waiting.iter().positions(|&count| count == 0).collect_vec();
    while let Some(child) = ready.pop() {
        for &parent in &parents[child] {
            waiting[parent] -= 1;
            ready.extend((waiting[parent] == 0).then_some(parent));
        }
    }
    found.extend(waiting.iter().position(|&count| count > 0).map(|position| {
        let text = format!("the switches below {} form a cycle", Text::excerpt(&groups[position].name));
        groups[position].at.wrong(STOPS, text).then("Let each list only those that are nearer to the nodes")
    }));
    found
}

fn sizes(network: &Network, is_node: &dyn Fn(&str) -> bool, version: Version) -> Option<Finding> {
    let mut counts = network.groups.iter().map(|group| (group, group.size(is_node)));
    let least = match &network.block_sizes {
        Some((sizes, at)) => {
            let &first = sizes.first()?;
            if !sizes.iter().all(|&size| first > 0 && size % first == 0 && (size / first).is_power_of_two()) {
                let finding = at.wrong(STOPS, "a block size is not the first one times a power of two");
                return Some(finding.then("Write them as in 18,36,72"));
            }
            first
        }
        None => counts.clone().map(|(_, count)| count).find(|&count| count > 0)?,
    };
    let (group, count) = counts.find(|&(_, count)| count < least && version < Version::SHORT_BLOCKS)?;
    let (name, nodes) = (Text::excerpt(&group.name), counted(count, "defined node"));
    let finding = group.at.wrong(STOPS, format!("block {name} has {nodes}, and the block size is {least}"));
    Some(finding.then("Add its other nodes, or set BlockSizes to that of the smallest block"))
}

impl Group {
    /// Slurm counts only the nodes that it has.
    pub fn size(&self, is_node: &dyn Fn(&str) -> bool) -> usize {
        self.nodes.iter().filter(|node| is_node(node)).unique().count()
    }
}
