//! A Slurm cluster as it was read at one moment: the files, our journal and the controller's word.

use std::{
    collections::HashMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{
    definition::Dialect,
    journal::Journal,
    live::{Live, LiveNode, now},
    managed::{Files, GRES_FILE, Managed, NODES_FILE},
    pairs::{Pairs, hosts},
    settings::Settings,
    site::Site,
    tools::Tools,
    version::Version,
};
use crate::{
    hardware::NodeName,
    scheduler::{Mode, names::HostIndex},
};

/// We put our files back this often within `REVERT_MEMORY` seconds, and then stop.
const REVERT_LIMIT: usize = 2;
const REVERT_MEMORY: u64 = 7 * 24 * 3600;

pub struct Cluster {
    pub settings: Settings,
    pub mode: Mode,
    pub tools: Tools,
    /// `None` if no command of Slurm's told it and it is not configured.
    pub version: Option<Version>,
    pub site: Site,
    /// The folder of our files and the journal.
    pub dir: PathBuf,
    pub files_exist: bool,
    pub managed: Managed,
    /// What we last wrote, if something else has changed the files since.
    pub overwritten: Option<Managed>,
    /// With `render_to`: the copies beside slurm.conf, and when they got there.
    pub deployed: Option<(Managed, u64)>,
    pub journal: Journal,
    /// Or why the controller could not be asked.
    pub live: Result<Live, String>,
    pub names: Names,
    pub read_at: u64,
}

/// Finds Slurm's name for a node, which may differ from its host name.
#[derive(Default)]
pub struct Names {
    /// The names that Slurm has, by `NodeName::key`.
    known: HashMap<String, Vec<String>>,
    /// By the key of their `NodeHostname`.
    aliases: HashMap<String, String>,
}

impl Cluster {
    /// Fails only if the files cannot be read.
    pub fn read(settings: &Settings, mode: Mode) -> Result<Self> {
        let conf = settings.find_conf().context("found no slurm.conf. Set SLURM_CONF, or `conf` under [slurm]")?;
        let (site, tools) = (Site::read(&conf)?, Tools::new(settings, conf));
        let dir = settings.render_to.clone().unwrap_or_else(|| site.dir.clone());
        let journal = Journal::read(&dir)?;
        let files = journal.written.clone().filter(|_| journal.swapping).map_or_else(|| Files::read(&dir), Ok)?;
        let managed = files.parse()?;
        let written = journal.written.as_ref().filter(|&written| *written != files).map(Files::parse).transpose()?;
        let deployed = settings.render_to.as_ref().map(|_| deployed_in(&site.dir)).transpose()?;
        let mut cluster = Self {
            settings: settings.clone(),
            mode,
            tools,
            version: None,
            files_exist: [NODES_FILE, GRES_FILE].iter().all(|file| dir.join(file).exists()),
            overwritten: written.filter(|written| *written != managed),
            live: Err("slurm.conf includes a file that is missing".into()),
            names: Names::default(),
            read_at: now(),
            site,
            dir,
            managed,
            deployed,
            journal,
        };
        let readable = !cluster.site.slurm.stalls;
        if readable {
            cluster.ask_controller();
        }
        let running = cluster.live.as_ref().ok().map(|live| live.version);
        cluster.version = settings.version.or(running).or_else(|| cluster.tools.installed_version(readable));
        cluster.names = Names::new(&cluster);
        Ok(cluster)
    }

    pub fn ask_controller(&mut self) {
        self.live = Live::read(&self.tools).map_err(|cause| format!("no answer from slurmctld: {cause:#}"));
    }

    pub fn dialect(&self) -> Dialect<'_> {
        Dialect { version: self.version.unwrap_or(Version::NEWEST), settings: &self.settings, site: Some(&self.site) }
    }

    pub fn live_node(&self, name: &str) -> Option<&LiveNode> {
        self.live.as_ref().ok()?.nodes.get(name)
    }

    /// The node's line if our file were `managed`.
    pub fn line_in<'a>(&'a self, managed: &'a Managed, name: &str) -> Option<&'a Pairs> {
        self.site.line_of(name).map(|line| &line.effective).or_else(|| Some(&managed.nodes.get(name)?.node))
    }

    /// Something keeps changing our files back, and writing them again would only restart Slurm for ever.
    pub fn is_contested(&self) -> bool {
        let recent = self.journal.reverts.iter().filter(|&&time| time + REVERT_MEMORY > self.read_at);
        self.overwritten.is_some() && recent.count() >= REVERT_LIMIT
    }
}

fn deployed_in(dir: &Path) -> Result<(Managed, u64)> {
    let changed = [NODES_FILE, GRES_FILE].into_iter().filter_map(|file| Some(dir.join(file).metadata().ok()?.ctime()));
    Ok((Files::read(dir)?.parse()?, changed.max().unwrap_or(0).unsigned_abs()))
}

impl Names {
    fn new(cluster: &Cluster) -> Self {
        let Cluster { site, managed, live, .. } = cluster;
        let all = site.nodes.keys().chain(managed.nodes.keys()).chain(live.iter().flat_map(|live| live.nodes.keys()));
        let mut aliases = HashMap::new();
        for line in &site.node_lines {
            let hostnames = line.written.get("NodeHostname").and_then(|list| hosts(list).ok()).unwrap_or_default();
            aliases.extend(hostnames.iter().map(|host| NodeName::key_of(host)).zip(line.names.iter().cloned()));
        }
        Self { known: all.unique().cloned().into_group_map_by(|name| NodeName::key_of(name)), aliases }
    }

    /// For a new node it is the short name, by which slurmd looks for itself. An `Err` is a refusal.
    pub fn of(&self, node: &NodeName) -> Result<String, String> {
        let similar = HostIndex::new(self.known.get(&node.key()).into_iter().flatten().map(String::as_str));
        let known = similar.find(node)?.or_else(|| self.aliases.get(&node.key()).map(String::as_str));
        Ok(known.unwrap_or(node.short()).to_owned())
    }
}
