//! A Slurm cluster as it was read at one moment: the files, our journal and the controller's word.

use std::{
    collections::{BTreeSet, HashMap},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{
    definition::Dialect,
    journal::{FenceRecord, Journal},
    live::{Live, LiveNode, now},
    managed::{Files, Managed},
    pairs::{Pairs, hosts},
    settings::Settings,
    site::Site,
    source::{GRES_FILE, NODES_FILE},
    tools::Tools,
    version::Version,
};
use crate::{
    hardware::NodeName,
    scheduler::{Mode, Scope, names::HostIndex},
};

/// We put our files back this often within `REVERT_MEMORY` seconds, and then stop.
const REVERT_LIMIT: usize = 2;
const REVERT_MEMORY: u64 = 7 * 24 * 3600;
/// For more nodes than this, listing all is as quick.
const NODES_PER_QUERY: usize = 500;

pub struct Cluster {
    /// The nodes of a [`Scope::Nodes`].
    pub scope: Option<Vec<NodeName>>,
    /// Why our files or the journal could not be read. Only a [`Scope::Nodes`] goes on without them.
    pub damage: Option<String>,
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
    pub fences: FenceRecord,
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
    pub fn read(settings: &Settings, mode: Mode, scope: Scope) -> Result<Self> {
        let conf = settings.find_conf().context("found no slurm.conf. Set SLURM_CONF, or `conf` under [slurm]")?;
        let (site, tools) = (Site::read(&conf)?, Tools::new(settings, conf));
        let dir = settings.render_to.clone().unwrap_or_else(|| site.dir.clone());
        let (journal, files) = Journal::read_with_files(&dir);
        let mut damage = None;
        let (mut journal, files) = (or_empty(journal, &mut damage), or_empty(files, &mut damage));
        let managed = or_empty(files.parse(), &mut damage);
        let written = journal.written.as_ref().filter(|&written| *written != files);
        let written = or_empty(written.map(Files::parse).transpose(), &mut damage);
        let deployed = settings.render_to.as_ref().map(|_| or_empty(deployed_in(&site.dir), &mut damage));
        let (scope, damage) = match (scope, damage) {
            (Scope::Nodes(nodes), damage) => (Some(nodes.to_vec()), damage.map(|cause| format!("{cause:#}"))),
            (Scope::Cluster, None) => (None, None),
            (Scope::Cluster, Some(cause)) => return Err(cause),
        };
        let mut cluster = Self {
            scope,
            damage,
            fences: FenceRecord::read(&dir, &mut journal),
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
        cluster.names = Names::new(&cluster);
        let readable = !cluster.site.slurm.stalls;
        if readable {
            cluster.ask_controller();
        }
        let running = cluster.live.as_ref().ok().map(|live| live.version);
        cluster.version = settings.version.or(running).or_else(|| cluster.tools.installed_version(readable));
        cluster.names.extend(cluster.live.iter().flat_map(|live| live.nodes.keys()));
        Ok(cluster)
    }

    pub fn ask_controller(&mut self) {
        let live = self.scope.as_ref().map_or_else(|| Live::read(&self.tools), |nodes| self.ask_about(nodes));
        self.live = live.map_err(|cause| format!("no answer from slurmctld: {cause:#}"));
    }

    /// A node that is in no file may still be in the controller, under its short or its full name.
    fn ask_about(&self, nodes: &[NodeName]) -> Result<Live> {
        let spellings = |node: &NodeName| match self.names.of(node) {
            Ok(name) if self.line_in(&self.managed, &name).is_some() => vec![name],
            name => name.into_iter().chain([node.key(), node.to_string()]).collect(),
        };
        let names: BTreeSet<_> = nodes.iter().flat_map(spellings).collect();
        let live = Live::read_nodes(&self.tools, Some(names).filter(|_| nodes.len() <= NODES_PER_QUERY))?;
        // A dynamic node may have a domain that its agent does not report.
        let is_missing = |node| !spellings(node).iter().any(|name| live.nodes.contains_key(name));
        let has_dynamic = self.site.settings.get("MaxNodeCount").is_some();
        if has_dynamic && live.asked.is_some() && nodes.iter().any(is_missing) {
            return Live::read_nodes(&self.tools, None);
        }
        Ok(live)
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

fn or_empty<T: Default>(read: Result<T>, damage: &mut Option<anyhow::Error>) -> T {
    read.map_err(|cause| damage.get_or_insert(cause)).unwrap_or_default()
}

fn deployed_in(dir: &Path) -> Result<(Managed, u64)> {
    let changed = [NODES_FILE, GRES_FILE].into_iter().filter_map(|file| Some(dir.join(file).metadata().ok()?.ctime()));
    Ok((Files::read(dir)?.parse()?, changed.max().unwrap_or(0).unsigned_abs()))
}

impl Names {
    fn new(cluster: &Cluster) -> Self {
        let Cluster { site, managed, fences, .. } = cluster;
        let mut names = Self::default();
        names.extend(site.nodes.keys().chain(managed.nodes.keys()).chain(&fences.retired));
        for line in &site.node_lines {
            let hostnames = line.written.get("NodeHostname").and_then(|list| hosts(list).ok()).unwrap_or_default();
            names.aliases.extend(hostnames.iter().map(|host| NodeName::key_of(host)).zip(line.names.iter().cloned()));
        }
        names
    }

    fn extend<'a>(&mut self, names: impl Iterator<Item = &'a String>) {
        for name in names {
            let similar = self.known.entry(NodeName::key_of(name)).or_default();
            similar.extend((!similar.contains(name)).then(|| name.clone()));
        }
    }

    /// For a new node it is the short name, by which slurmd looks for itself. An `Err` is a refusal.
    pub fn of(&self, node: &NodeName) -> Result<String, String> {
        let similar = HostIndex::new(self.known.get(&node.key()).into_iter().flatten().map(String::as_str));
        let known = similar.find(node)?.or_else(|| self.aliases.get(&node.key()).map(String::as_str));
        Ok(known.unwrap_or(node.short()).to_owned())
    }
}
