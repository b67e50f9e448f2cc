//! A Slurm cluster as it was read at one moment: the files, our journal and the controller's word.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{
    definition::Dialect,
    journal::{FenceRecord, Journal},
    live::{Live, LiveNode, now},
    managed::{Files, Managed},
    names::Names,
    pairs::Pairs,
    settings::Settings,
    site::Site,
    source::{GRES_FILE, NODES_FILE},
    tools::Tools,
    version::Version,
};
use crate::{
    hardware::NodeName,
    scheduler::{Mode, Scope},
};

/// We put our files back this often within `REVERT_MEMORY` seconds, and then stop.
const REVERT_LIMIT: usize = 2;
const REVERT_MEMORY: u64 = 7 * 24 * 3600;
/// For more nodes than this, listing all is as quick.
const NODES_PER_QUERY: usize = 500;

pub struct Cluster {
    /// The nodes of a [`Scope::Nodes`].
    pub scope: Option<Vec<NodeName>>,
    /// Why the site's files, ours or the journal could not be read. Only a [`Scope::Nodes`] goes on without them.
    pub damage: Option<String>,
    /// What Slurm's parser says against slurm.conf, while the controller runs on with an earlier one.
    pub typo: Option<String>,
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
    /// With `render_to`: the copies beside slurm.conf.
    pub deployed: Option<Managed>,
    pub journal: Journal,
    pub fences: FenceRecord,
    /// Or why the controller could not be asked.
    pub live: Result<Live, String>,
    pub names: Names,
    pub read_at: u64,
}

impl Cluster {
    /// Fails only if the files cannot be read.
    pub fn read(settings: &Settings, mode: Mode, scope: Scope) -> Result<Self> {
        let conf = settings.find_conf().context("found no slurm.conf. Set SLURM_CONF, or `conf` under [slurm]")?;
        let mut damage = None;
        let site = Site::read(&conf).map_err(|cause| damage = Some(cause)).unwrap_or_else(|()| Site::empty(&conf));
        let tools = Tools::new(settings, conf);
        let dir = settings.render_to.clone().unwrap_or_else(|| site.dir.clone());
        let (journal, files) = Journal::read_with_files(&dir);
        let (mut journal, files) = (or_empty(journal, &mut damage), or_empty(files, &mut damage));
        let managed = or_empty(files.parse(), &mut damage);
        let written = journal.written.as_ref().filter(|&written| *written != files);
        let written = or_empty(written.map(Files::parse).transpose(), &mut damage);
        let deployed = settings
            .render_to
            .as_ref()
            .map(|_| or_empty(Files::read(&site.dir).and_then(|it| it.parse()), &mut damage));
        let (scope, damage) = match (scope, damage) {
            (Scope::Nodes(nodes), damage) => (Some(nodes.to_vec()), damage.map(|cause| format!("{cause:#}"))),
            (Scope::Cluster, None) => (None, None),
            (Scope::Cluster, Some(cause)) => return Err(cause),
        };
        let mut cluster = Self {
            scope,
            damage,
            typo: None,
            fences: FenceRecord::read(&dir, settings.state_dir.as_deref(), &mut journal),
            settings: settings.clone(),
            mode,
            tools,
            version: None,
            files_exist: [NODES_FILE, GRES_FILE].iter().all(|file| dir.join(file).exists()),
            overwritten: written.filter(|written| *written != managed),
            live: Err(String::new()),
            names: Names::default(),
            read_at: now(),
            site,
            dir,
            managed,
            deployed,
            journal,
        };
        cluster.names = Names::new(&cluster.site, cluster.managed.nodes.keys().chain(&cluster.fences.retired));
        cluster.ask_controller();
        let running = cluster.live.as_ref().ok().map(|live| live.version);
        let installed = || cluster.tools.installed_version(!cluster.site.slurm.stalls);
        cluster.version = settings.version.or(running).or_else(installed);
        cluster.live.iter().for_each(|live| cluster.names.learn(live));
        if cluster.scope.is_none()
            && cluster.live.is_ok()
            && !cluster.tools.uses_slurm_conf()
            && !cluster.site.slurm.stalls
        {
            cluster.typo = cluster.tools.parse(&cluster.tools.conf).err().map(|cause| format!("{cause:#}"));
        }
        Ok(cluster)
    }

    pub fn ask_controller(&mut self) {
        self.live = self.ask().map_err(|cause| format!("no answer from slurmctld: {cause:#}"));
    }

    fn ask(&mut self) -> Result<Live> {
        let mut live = Live::of_config(&self.connect()?)?;
        self.tools.running = Some(live.version);
        live.has_transient_nodes |= self.site.settings.get("MaxNodeCount").is_some();
        match &self.scope {
            Some(nodes) => self.ask_about(nodes, &mut live)?,
            None => live.read_nodes(&self.tools, None)?,
        }
        let in_scope = self.scope.iter().flatten().filter_map(|node| self.names.of(node).ok());
        for name in in_scope.chain(self.fences.drains.keys().filter(|_| self.scope.is_none()).cloned()) {
            if !live.nodes.contains_key(&name) && self.site.is_cloud(&name) {
                live.read_hidden_node(&self.tools, &name)?;
            }
        }
        live.read_reservations(&self.tools)?;
        if self.scope.is_none() {
            // With another plugin in slurm.conf than the controller's, `scontrol show topology` crashes.
            let plugin = self.site.topology_plugin().filter(|_| !self.site.uses_topology_yaml(live.version));
            live.topology.take_if(|loaded| plugin != Some(loaded.kind));
            live.read_cluster(&self.tools)?;
        }
        Ok(live)
    }

    /// A node that is in no file may still be in the controller, under its short or its full name.
    fn ask_about(&self, nodes: &[NodeName], live: &mut Live) -> Result<()> {
        let spellings = |node: &NodeName| match self.names.of(node) {
            Ok(name) if self.defines(&name) => vec![name],
            name => name.into_iter().chain([node.key(), node.to_string()]).collect(),
        };
        let names: BTreeSet<_> = nodes.iter().flat_map(spellings).collect();
        live.read_nodes(&self.tools, Some(names).filter(|_| nodes.len() <= NODES_PER_QUERY))?;
        // A cloud or dynamic node may have any name, which only a list of all tells.
        let is_found = |node: &NodeName| {
            let is_it = |name: &str| NodeName::key_of(name) == node.key();
            spellings(node).iter().any(|name| match live.nodes.get(name) {
                Some(found) => is_it(name) || found.hostname.as_deref().is_none_or(is_it),
                None => is_it(name) && self.site.is_cloud(name),
            })
        };
        if live.has_transient_nodes && live.asked.is_some() && !nodes.iter().all(is_found) {
            live.read_nodes(&self.tools, None)?;
        }
        Ok(())
    }

    /// Where our drains are recorded.
    pub fn fences_dir(&self) -> &Path {
        self.settings.state_dir.as_ref().filter(|_| self.mode == Mode::Fence).unwrap_or(&self.dir)
    }

    pub fn dialect(&self) -> Dialect<'_> {
        Dialect { version: self.version.unwrap_or(Version::NEWEST), settings: &self.settings, site: Some(&self.site) }
    }

    pub fn live_node(&self, name: &str) -> Option<&LiveNode> {
        self.live.as_ref().ok()?.nodes.get(name)
    }

    pub fn defines(&self, name: &str) -> bool {
        self.line_in(&self.managed, name).is_some()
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
