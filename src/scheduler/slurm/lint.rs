//! The mistakes that show in the files alone, before any daemon reads them.

use std::collections::HashSet;

use itertools::Itertools;

use super::{
    keys::{GRES_KEYS, Keys, NODE_KEYS, bad_keys, too_new},
    managed::Managed,
    pairs::{Pairs, fold, gpu_count, hosts, items, paths},
    shape::Grid,
    site::{NodeLine, Site},
    source::{GRES_FILE, Line, NODES_FILE},
    version::Version,
};
use crate::hardware::{CpuSet, Text};

const LATE_PARTITION_KEYS: [(&str, Version); 3] = [
    ("MaxCPUsPerNode", Version::MAX_CPUS_PER_NODE),
    ("DefCpuPerGPU", Version::CPUS_PER_GPU),
    ("MaxCPUsPerSocket", Version::MAX_CPUS_PER_SOCKET),
];

#[derive(Debug, Default)]
pub struct Mistakes {
    /// A daemon that loads the files dies of these.
    pub fatal: Vec<String>,
    pub other: Vec<String>,
}

/// Checks the administrator's files together with `managed`.
pub fn check(site: &Site, managed: &Managed, version: Version) -> Mistakes {
    let mut found = Mistakes { fatal: [&site.slurm.mistakes[..], &site.gres.mistakes].concat(), other: Vec::new() };
    for (_, line) in site.slurm.starting("NodeName") {
        found.fatal.extend(unknown_keys(line, &line.pairs.without(&["NodeName"]), NODE_KEYS, version));
        let counts = ["CPUs", "Procs", "Boards", "SocketsPerBoard", "Sockets", "CoresPerSocket", "ThreadsPerCore"];
        for key in counts.into_iter().chain(["RealMemory"]) {
            // Slurm reads a K after a number as 1024.
            let is_number = |value: &&str| value.trim_end_matches(['k', 'K']).parse::<u64>().is_ok();
            if let Some(value) = line.pairs.get(key).filter(|value| !is_number(value)) {
                let value = Text::excerpt(value);
                found.fatal.push(format!("{}: {key} is {value}. Write a whole number, without a unit", line.at));
            }
        }
    }
    for line in &site.gres.lines {
        found.fatal.extend(unknown_keys(line, &line.pairs, GRES_KEYS, version));
        let files = ["File", "Files", "MultipleFiles"].into_iter().filter_map(|key| paths(line.pairs.get(key)?).err());
        let cores = ["Cores", "CPUs"].into_iter().filter_map(|key| core_list(line.pairs.get(key)?).err());
        found.fatal.extend(files.chain(cores).map(|cause| format!("{}: {cause}. Correct it", line.at)));
    }
    for (index, line) in site.node_lines.iter().enumerate() {
        found.other.extend(cpus_beside_boards(line, version));
        let mut seen = HashSet::new();
        let names = line.names.iter().map(String::as_str);
        let twice =
            names.filter(|&name| site.nodes[name] != index || managed.nodes.contains_key(name) || !seen.insert(name));
        let twice = twice.collect_vec();
        if let Some(&name) = twice.first() {
            let first = site.line_of(name).filter(|_| !managed.nodes.contains_key(name));
            let first = first.map_or(NODES_FILE.to_owned(), |first| first.at.to_string());
            found.fatal.push(format!("{}: {} is also defined in {first}. Keep one definition", line.at, fold(twice)));
        }
    }
    found.fatal.extend(undefined_nodes(site, managed));
    found.fatal.extend(partition_mistakes(site, managed, version));
    if !site.settings.has("GresTypes", "gpu") && site.nodes.values().any(|&line| has_gpus(&site.node_lines[line])) {
        found.other.push(gres_types(site));
    }
    found.other.extend(configless_mistakes(site, version));
    found
}

fn has_gpus(line: &NodeLine) -> bool {
    gpu_count(line.effective.get("Gres")) > 0
}

/// The numbers of a `Cores=`, which may stand in brackets.
pub fn core_list(list: &str) -> anyhow::Result<CpuSet> {
    list.trim_matches(['[', ']']).parse()
}

fn unknown_keys(line: &Line, checked: &Pairs, known: Keys, version: Version) -> Option<String> {
    let (keys, causes): (Vec<_>, Vec<_>) = bad_keys(checked, known, version).unzip();
    let shorter = line.pairs.without(&keys);
    (!keys.is_empty())
        .then(|| format!("{}: {}. The daemon would stop. Without it: {shorter}", line.at, causes.join("; ")))
}

fn cpus_beside_boards(line: &NodeLine, version: Version) -> Option<String> {
    let cpus = line.effective.number("CPUs").or(line.effective.number("Procs"))?;
    let grid = Grid::of_line(&line.effective.without(&["CPUs", "Procs"]));
    let tolerated =
        version >= Version::ANY_CPUS_BESIDE_BOARDS || (version >= Version::CPUS_BESIDE_BOARDS && cpus == grid.cpus);
    (line.effective.get("Boards").is_some() && !tolerated).then(|| {
        let (list, right) = (fold(line.names.iter().map(String::as_str)), line.written.without(&["CPUs", "Procs"]));
        format!("{}: Slurm {version} rejects CPUs= beside Boards=. The right line: NodeName={list} {right}", line.at)
    })
}

fn undefined_nodes(site: &Site, managed: &Managed) -> Vec<String> {
    let sets: HashSet<_> = site.slurm.starting("NodeSet").map(|(name, _)| name).collect();
    let ours = |name: &str| site.slurm.our_include.is_some() && managed.nodes.contains_key(name);
    let defined = |name: &String| site.nodes.contains_key(name) || ours(name) || sets.contains(name.as_str());
    let mistake = |(line, key): (&Line, &str)| {
        let list = items(line.pairs.get(key)?).filter(|item| !item.eq_ignore_ascii_case("ALL")).join(",");
        let (known, unknown): (Vec<_>, Vec<_>) = match hosts(&list) {
            Ok(names) => names.into_iter().partition(defined),
            Err(cause) => return Some(format!("{}: {cause}. Correct it", line.at)),
        };
        let right = line.pairs.clone().with(&Pairs::of(key, fold(known.iter().map(String::as_str))));
        let unknown = Some(fold(unknown.iter().map(String::as_str))).filter(|list| !list.is_empty())?;
        Some(format!(
            "{}: no NodeName line defines {unknown}, so slurmctld would stop. Define it, or use the line: {right}",
            line.at
        ))
    };
    let clashes = site.slurm.starting("NodeSet").filter(|(name, _)| site.nodes.contains_key(*name) || ours(name));
    let clashes = clashes.map(|(name, line)| format!("{}: {name} is also a node's name. Rename the NodeSet", line.at));
    site.node_lists().filter_map(mistake).chain(clashes).collect()
}

fn partition_mistakes(site: &Site, managed: &Managed, version: Version) -> Vec<String> {
    let theirs = site.slurm.starting("PartitionName").map(|(_, line)| (line.at.to_string(), &line.pairs));
    let ours = managed.partitions.iter().map(|line| ("[slurm.partitions]".to_owned(), line));
    let mut names = HashSet::new();
    let mut mistakes = Vec::new();
    for (at, line) in ours.chain(theirs) {
        for (key, since) in
            LATE_PARTITION_KEYS.into_iter().filter(|&(key, since)| version < since && line.get(key).is_some())
        {
            mistakes.push(format!("{at}: {}. Without it: {}", too_new(key, since, version), line.without(&[key])));
        }
        let name = line.head("PartitionName").filter(|name| !name.eq_ignore_ascii_case("DEFAULT"));
        if let Some(name) = name.filter(|&name| !names.insert(name)) {
            mistakes.push(format!("{at}: partition {} is defined twice. Keep one definition", Text::from(name)));
        }
    }
    mistakes
}

fn configless_mistakes(site: &Site, version: Version) -> Vec<String> {
    let includes = [(&site.slurm.our_include, NODES_FILE), (&site.gres.our_include, GRES_FILE)];
    let unshipped = includes.into_iter().filter(|_| site.is_configless()).filter_map(|(include, file)| {
        let include = include.as_ref()?;
        if version < Version::CONFIGLESS_INCLUDES {
            let since = Version::CONFIGLESS_INCLUDES;
            return Some(format!(
                "{}: configless mode ships included files only from Slurm {since}. Upgrade",
                include.at
            ));
        }
        let right = format!("The right line: Include {file}");
        (!include.bare).then(|| format!("{}: configless mode ships only files without a folder. {right}", include.at))
    });
    unshipped.collect()
}

fn gres_types(site: &Site) -> String {
    let types = site.settings.list("GresTypes").chain(["gpu"]).join(",");
    format!("slurm.conf has no GresTypes with gpu. Set GresTypes={types}")
}

/// The lines that the administrator has to add before a node with GPUs, or with lines in gres.conf, can be ours.
pub fn missing_lines(site: &Site, has_gpus: bool, has_gres_lines: bool) -> Vec<String> {
    let include = |parent, file| {
        let first =
            if site.dir.join(file).exists() { "" } else { ", after `hwmuster apply` in write mode has made it" };
        format!("{parent} does not include our file. Add the line `Include {file}`{first}")
    };
    let lines = [
        site.slurm.our_include.is_none().then(|| include("slurm.conf", NODES_FILE)),
        (has_gpus && !site.settings.has("GresTypes", "gpu")).then(|| gres_types(site)),
        (has_gres_lines && site.gres.our_include.is_none()).then(|| include("gres.conf", GRES_FILE)),
    ];
    lines.into_iter().flatten().collect()
}
