//! The GPU and CPU partitions, made from the nodes in our file with the best means of each version.

use std::collections::HashMap;

use itertools::Itertools;

use super::{
    definition::{Definition, Dialect, device_files},
    managed::Managed,
    pairs::{Pairs, fold},
    settings::Partitions,
    shape::Grid,
    version::Version,
};
use crate::hardware::CpuSet;

/// The CPUs of a node that are not kept for its GPUs or the system.
struct Spare {
    on_node: usize,
    /// On the socket that has fewest.
    on_socket: usize,
}

/// The name of the partition in which CPU nodes escape the limits that GPU nodes need before Slurm 24.05.
pub fn whole_nodes(layout: &Partitions) -> String {
    format!("{}-whole", layout.cpu)
}

/// The lines for `managed.nodes` under `managed.layout`. A partition that the administrator defines is left out.
pub fn lines(managed: &Managed, dialect: Dialect) -> Vec<Pairs> {
    let Some(layout) = &managed.layout else { return Vec::new() };
    let (gpu_nodes, cpu_nodes): (Vec<_>, Vec<_>) = managed.nodes.iter().partition(|(_, node)| node.gpus() > 0);
    let line = |name: &str, nodes: &[(&String, &Definition)]| {
        Pairs::of("PartitionName", name).with(&Pairs::of("Nodes", fold(nodes.iter().map(|node| node.0.as_str()))))
    };
    let theirs = dialect.site.iter().flat_map(|site| site.partitions()).collect_vec();

    let mut gpu = line(layout.gpu.as_str(), &gpu_nodes);
    // Without a default, a job that is bound to its GPU's cores can take the whole socket.
    let per_gpu = gpu_nodes.iter().map(|(_, node)| node.kept_cores.max(1) * Grid::of_line(&node.node).threads).min();
    if let Some(cpus) = per_gpu.filter(|_| dialect.version >= Version::CPUS_PER_GPU) {
        gpu.set("DefCpuPerGPU", cpus);
    }

    let lending = gpu_nodes.iter().copied().filter(|(_, node)| spare(node).on_node > 0).collect_vec();
    let mut cpu = line(layout.cpu.as_str(), &[&cpu_nodes[..], &lending].concat());
    if !theirs.iter().any(|(_, line)| line.pairs.has("Default", "yes")) && !layout.gpu_options.has("Default", "yes") {
        cpu.set("Default", "YES");
    }
    let limits = limits(lending.iter().map(|(_, node)| spare(node)), dialect.version);
    let is_cut = |node: &Definition| {
        let Spare { on_node, on_socket } = spare(node);
        let exceeds = |key, cpus| limits.number(key).is_some_and(|limit| limit < cpus);
        exceeds("MaxCPUsPerNode", on_node) || exceeds("MaxCPUsPerSocket", on_socket)
    };
    let whole = whole_nodes(layout);
    // Once made it stays, since its jobs would end with it.
    let has_whole = managed.partitions.iter().any(|line| line.head("PartitionName") == Some(&whole))
        || cpu_nodes.iter().any(|(_, node)| is_cut(node));

    let options = |options: &Pairs| options.without(&["PartitionName", "Nodes"]);
    let mut lines =
        vec![gpu.with(&options(&layout.gpu_options)), cpu.with(&limits).with(&options(&layout.cpu_options))];
    lines.extend(has_whole.then(|| line(&whole, &cpu_nodes).with(&options(&layout.cpu_options).without(&["Default"]))));
    lines.retain(|line| theirs.iter().all(|(name, _)| line.head("PartitionName") != Some(name)));
    lines
}

/// What keeps CPU jobs from taking a GPU's cores where the node's own line cannot. It holds for a whole partition.
fn limits(spares: impl Iterator<Item = Spare>, version: Version) -> Pairs {
    let least = spares.map(|spare| (spare.on_node, spare.on_socket)).reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)));
    let mut limits = Pairs::default();
    if let Some((on_node, on_socket)) = least.filter(|_| version < Version::RESTRICTED_CORES) {
        if version >= Version::MAX_CPUS_PER_NODE {
            limits.set("MaxCPUsPerNode", on_node);
        }
        if version >= Version::MAX_CPUS_PER_SOCKET && on_socket > 0 {
            limits.set("MaxCPUsPerSocket", on_socket);
        }
    }
    limits
}

fn spare(node: &Definition) -> Spare {
    let grid = Grid::of_line(&node.node);
    let set = |list: Option<&str>| list.and_then(|list| list.parse::<CpuSet>().ok()).unwrap_or_default();
    let (per_gpu, per_socket) = (node.kept_cores * grid.threads, grid.cores_per_socket * grid.threads);
    let reserved = set(node.node.get("CpuSpecList"));
    let mut taken: HashMap<usize, usize> = reserved.iter().counts_by(|cpu| cpu as usize / per_socket);
    for line in &node.gres {
        let sockets =
            set(line.get("Cores")).iter().map(|core| core as usize / grid.cores_per_socket).dedup().collect_vec();
        for &socket in &sockets {
            *taken.entry(socket).or_default() += (device_files(line).len() * per_gpu).div_ceil(sockets.len());
        }
    }
    let fullest = taken.into_values().chain([(node.gpus() * per_gpu).div_ceil(grid.sockets)]).max().unwrap_or(0);
    Spare {
        on_node: grid.cpus.saturating_sub(reserved.len() + node.gpus() * per_gpu),
        on_socket: per_socket.saturating_sub(fullest),
    }
}

pub fn note(managed: &Managed) -> Option<String> {
    let layout = managed.layout.as_ref()?;
    let (cpu, whole) = (&layout.cpu, whole_nodes(layout));
    let line = |name: &str| managed.partitions.iter().find(|line| line.head("PartitionName") == Some(name));
    let limit = line(&whole).and(line(cpu.as_str())?.get("MaxCPUsPerNode"))?;
    Some(format!(
        "partition {cpu} gets at most {limit} CPUs of any node, to leave the GPUs theirs. {whole} has the CPU \
         nodes in full"
    ))
}

/// What is wrong with the settings for the partitions.
pub fn problems(layout: &Partitions, dialect: Dialect) -> Vec<String> {
    let Some(site) = dialect.site else { return Vec::new() };
    let ours = [layout.gpu.to_string(), layout.cpu.to_string(), whole_nodes(layout)];
    let clashes = site.partitions().filter(|(name, _)| ours.iter().any(|our| our == name));
    let mut problems = clashes
        .map(|(name, line)| {
            format!(
                "{}: partition {name} is yours, so ours is not made. Remove it, or name another in [slurm.partitions]",
                line.at
            )
        })
        .collect_vec();
    let by_default = dialect.version >= Version::SHARES_NODES_BY_DEFAULT;
    if !site.settings.get("SelectType").map_or(by_default, |plugin| plugin.to_lowercase().contains("cons_")) {
        problems.push(
            "slurm.conf: jobs get whole nodes, so the partitions cannot share one. \
             Set SelectType=select/cons_tres and SelectTypeParameters=CR_Core_Memory"
                .into(),
        );
    }
    problems
}
