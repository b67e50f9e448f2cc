//! `hwmuster topology`

mod view;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::{ConfigPath, orders, print, print_json, reports, say, status};
use crate::{
    advice,
    collector::{
        cables,
        config::Config,
        grant,
        store::{Depth, Fabric, Record, Store},
    },
    fabric::{Cabling, Dump, Reporter, Trust},
    hardware::{NodeName, NvlinkDomain},
    scheduler::slurm::{self, Version},
};

const NOTHING_KNOWN: &str =
    "no host is known to be on a fabric or in an NVLink domain. Give a dump with --fabric, or under [fabric]";
const NO_MATCH: &str =
    "no adapter matches a host. Give the nodes' reports with --reports, or have each node set its description";

#[derive(Debug, clap::Args)]
pub struct Topology {
    /// Output of ibnetdiscover, with or without -p; once for each subnet [default: the collector's last dump]
    #[arg(long, value_name = "DUMP", num_args = 1..)]
    fabric: Vec<PathBuf>,
    /// JSON from --probe or scan, for port GUIDs and NVLink domains [default: the collector's reports, if there is one]
    #[arg(long, value_name = "REPORT", num_args = 1..)]
    reports: Vec<PathBuf>,
    /// What to print; slurm is topology.conf, and slurm-yaml topology.yaml
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// With --format slurm, print the NVLink domains as blocks in place of the switches
    #[arg(long)]
    blocks: bool,
    /// Print blocks for this Slurm, such as 24.11 [default: the newest]
    #[arg(long, value_name = "VERSION")]
    slurm_version: Option<Version>,
    /// List the adapters that match no host
    #[arg(long)]
    unmatched: bool,
    /// Have the collector take a dump now
    #[arg(long, conflicts_with_all = ["fabric", "reports"])]
    refresh: bool,
    /// Take a dump now, past the brake, and forget the absent hosts that have never reported
    #[arg(long, conflicts_with_all = ["fabric", "reports"])]
    accept: bool,
    #[command(flatten)]
    config: ConfigPath,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Slurm,
    SlurmYaml,
}

/// All that the command prints.
#[derive(Default)]
struct Known {
    fabric: Fabric,
    domains: BTreeMap<NvlinkDomain, Vec<NodeName>>,
    /// What could not be used.
    remarks: Vec<String>,
}

impl Topology {
    pub fn run(self) -> Result<ExitCode> {
        let known = if self.fabric.is_empty() && self.reports.is_empty() { self.stored()? } else { self.given()? };
        let (Known { fabric: Fabric { cabling, .. }, domains, remarks }, tree) = (&known, &known.fabric.cabling.tree);
        let is_for_slurm = matches!(self.format, Format::Slurm | Format::SlurmYaml);
        let has_dumps = !self.fabric.is_empty() || known.fabric.taken.is_some() || known.fabric.failure.is_some();
        let blocks = self.blocks || !has_dumps;
        let is_empty = tree.leaves.is_empty() && (domains.is_empty() || (is_for_slurm && !blocks));
        if is_empty && (is_for_slurm || cabling.details.unmatched.is_empty()) {
            let lack = if cabling.details.unmatched.is_empty() { NOTHING_KNOWN } else { NO_MATCH };
            bail!("{}", remarks.first().map_or(lack, |it| it));
        }
        match self.format {
            Format::Text => say(&view::text(&known, self.unmatched))?,
            Format::Json => print_json(&view::json(&known))?,
            Format::Slurm => print(&slurm::topology_conf(tree, domains, blocks, self.slurm_version)?)?,
            Format::SlurmYaml => print(&slurm::topology_yaml(tree, domains))?,
        }
        if is_for_slurm {
            eprint!("{}", advice::with_config(&view::remarks(&known, self.unmatched)));
        }
        Ok(status(is_empty || !cabling.findings.is_empty() || !remarks.is_empty()))
    }

    fn stored(&self) -> Result<Known> {
        let path = &self.config.path;
        ensure!(
            path != Path::new(grant::CONFIG) || path.exists(),
            "there is no collector here. Give a dump with --fabric"
        );
        orders::administer_quietly(path, |admin| {
            let (lanes, has_source) = (admin.0, admin.0.config()?.fabric.has_source());
            let mut fabric = if has_source { lanes.store.fabric(Depth::Whole)? } else { Fabric::default() };
            if self.refresh || self.accept || (has_source && fabric.taken.is_none()) {
                lanes.take_dump(if self.accept { Trust::Accepted } else { Trust::Wary })?;
                fabric = lanes.store.fabric(Depth::Whole)?;
            }
            let remarks = fabric.trouble().into_iter().collect();
            Ok(Known { fabric, domains: domains_of(&lanes.store.records()?.0), remarks })
        })
    }

    /// Changes nothing in the store.
    fn given(&self) -> Result<Known> {
        // Root gives up its rights when it opens the store.
        let dump = Dump::of_files(&self.fabric)?;
        let (mut known, mut reporters) = (Known::default(), Vec::new());
        if !self.reports.is_empty() {
            let read = reports::read(&self.reports, false)?;
            let nodes = read.sound.iter().map(|it| &it.node);
            reporters.extend(nodes.clone().map(|node| Reporter::new(&node.name, &node.hardware, &node.identity)));
            known.domains = by_domain(nodes.map(|node| (node.identity.nvlink_domain, &node.name)));
            known.remarks = read.left_out;
        } else if let Some((records, earlier)) = self.collector()? {
            (reporters, known.domains, known.fabric.cabling) =
                (cables::reporters(&records), domains_of(&records), earlier);
        }
        let earlier = &known.fabric.cabling;
        let mut cabling = Cabling::of(&dump, &reporters, earlier, Trust::Accepted);
        // A dump that has none of the collector's hosts is of another fabric.
        let is_same_fabric = cabling.details.unseen.len() < earlier.tree.hosts().count();
        cabling.retain_unseen(|_| is_same_fabric);
        known.fabric.cabling = cabling;
        Ok(known)
    }

    /// A user who may not read the packaged collector's store does without it.
    fn collector(&self) -> Result<Option<(Vec<Record>, Cabling)>> {
        let path = &self.config.path;
        let store = Config::load(path).and_then(|config| Store::open(&config));
        match store.and_then(|store| Ok((store.records()?.0, store.fabric(Depth::Whole)?.cabling))) {
            Err(cause) if path == Path::new(grant::CONFIG) => {
                if path.exists() {
                    eprintln!("hwmuster: adapters are matched by description alone: {cause:#}");
                }
                Ok(None)
            }
            read => read.map(Some),
        }
    }
}

fn domains_of(records: &[Record]) -> BTreeMap<NvlinkDomain, Vec<NodeName>> {
    by_domain(cables::in_service(records).map(|it| (it.accepted.identity.nvlink_domain, &it.head.watch.name)))
}

fn by_domain<'a>(
    nodes: impl Iterator<Item = (Option<NvlinkDomain>, &'a NodeName)>,
) -> BTreeMap<NvlinkDomain, Vec<NodeName>> {
    let nodes = nodes.filter_map(|(domain, name)| Some((domain?, name.clone())));
    nodes.sorted_by_cached_key(|(_, name)| name.natural_order()).into_group_map().into_iter().collect()
}
