//! Who may write to this Slurm, and where our files go.

use std::path::PathBuf;

use anyhow::Result;

use super::{
    cluster::Cluster,
    journal::{FENCES_FILE, JOURNAL_FILE},
    settings::Settings,
    source::{GRES_FILE, NODES_FILE},
    version::Version,
};
use crate::scheduler::{Mode, Scope};

pub struct Access {
    /// `SlurmUser`, the one account besides root that may reconfigure Slurm.
    pub user: String,
    pub dir: PathBuf,
    /// Ours in `dir`, whether or not they exist.
    pub files: [PathBuf; 4],
    pub version: Option<Version>,
    /// Why the controller could not be asked.
    pub silence: Option<String>,
}

pub fn access(settings: &Settings) -> Result<Access> {
    let Cluster { site, dir, version, live, .. } = Cluster::read(settings, Mode::Audit, Scope::Cluster)?;
    let user = site.settings.get("SlurmUser").unwrap_or("root").to_owned();
    let files = [NODES_FILE, GRES_FILE, JOURNAL_FILE, FENCES_FILE].map(|name| dir.join(name));
    Ok(Access { user, dir, files, version, silence: live.err() })
}
