//! Who may write to this Slurm, and where our files go.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::Result;

use super::{
    cluster::Cluster,
    journal::{FENCES_FILE, JOURNAL_FILE},
    settings::Settings,
    source::{GRES_FILE, NODES_FILE, TOPOLOGY_FILE},
    tools::Tools,
    version::Version,
};
use crate::scheduler::{Mode, Scope};

pub struct Access {
    /// `SlurmUser`, the one account besides root that may reconfigure Slurm.
    pub user: String,
    pub dir: PathBuf,
    /// Ours in `dir`, whether or not they exist.
    pub files: [PathBuf; 5],
    pub version: Option<Version>,
    /// Why the controller could not be asked.
    pub silence: Option<String>,
    pub backup_controllers: Vec<String>,
    pub is_configless: bool,
    /// The nodes, and the controllers.
    members: BTreeSet<String>,
    tools: Tools,
}

pub fn access(settings: &Settings) -> Result<Access> {
    let Cluster { site, managed, tools, dir, version, live, .. } =
        Cluster::read(settings, Mode::Audit, Scope::Cluster)?;
    let user = site.settings.get("SlurmUser").unwrap_or("root").to_owned();
    let files = [NODES_FILE, GRES_FILE, TOPOLOGY_FILE, JOURNAL_FILE, FENCES_FILE].map(|name| dir.join(name));
    let (controllers, is_configless) = (site.controller_hosts(), site.is_configless());
    let backup_controllers = controllers.iter().skip(1).cloned().collect();
    let members = site.nodes.into_keys().chain(managed.nodes.into_keys()).chain(controllers).collect();
    Ok(Access { user, dir, files, version, silence: live.err(), backup_controllers, is_configless, members, tools })
}

impl Access {
    /// Slurm checks the right before the name, so an update of a node that cannot exist tells, and changes nothing.
    pub fn may_drain(&self) -> Result<()> {
        match self.tools.scontrol(&["update", "NodeName=hwmuster-checks-its-right", "State=UNDRAIN"]) {
            Err(refusal) if !refusal.to_string().contains("Invalid node name") => Err(refusal),
            _ => Ok(()),
        }
    }

    /// The hosts that are no nodes, and from which the jobs that Slurm remembers were submitted.
    pub fn login_nodes(&self) -> Result<BTreeSet<String>> {
        let hosts = self.tools.squeue(&["--states=all", "--Format=AllocNodes:0"])?;
        Ok(hosts.split_whitespace().filter(|&host| !self.members.contains(host)).map(String::from).collect())
    }
}
