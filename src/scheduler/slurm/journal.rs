//! The record of work in progress, kept beside our files so that any later run can finish or undo it.

use std::{
    collections::BTreeMap,
    fs::{File, Permissions},
    io::{ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{definition::Definition, managed::Files, source::read_text};

pub const JOURNAL_FILE: &str = "hwmuster-state.json";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Journal {
    /// Our files as we last wrote them.
    pub written: Option<Files>,
    /// `written` may not be in place yet. It counts as the files' content, which makes two renames one step.
    pub swapping: bool,
    /// When the files reached the nodes; `None` while that is still to do.
    pub delivered: Option<u64>,
    /// What to go back to, until the controller has loaded the files.
    pub fallback: Option<Fallback>,
    /// We have begun to restart or reconfigure the controller, so if it is down that is our doing.
    pub activating: bool,
    /// The nodes whose last change is not known to be in effect.
    pub pending: BTreeMap<String, Pending>,
    /// When we found that something else had changed our files.
    pub reverts: Vec<u64>,
    /// The text of each of our drains, since Slurm overwrites the reason of a node that it finds invalid.
    pub fences: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fallback {
    pub files: Files,
    pub pending: BTreeMap<String, Pending>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    pub effect: Effect,
    /// When the change reached the nodes.
    pub delivered: Option<u64>,
    /// What to go back to if Slurm finds the node invalid.
    pub before: Option<Definition>,
    /// The reason of a person's drain, to put back if Slurm overwrites it on the way.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Added,
    /// Only the controller has to load it.
    Shallow,
    /// The controller and then the node's slurmd have to start anew.
    Deep,
    Removed,
}

impl Journal {
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(JOURNAL_FILE);
        match read_text(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            read => serde_json::from_str(&read.with_context(|| format!("cannot read {}", path.display()))?)
                .with_context(|| {
                    format!(
                        "{} is damaged. Restart slurmctld and each slurmd that was due, then remove it",
                        path.display()
                    )
                }),
        }
    }

    pub fn save(&self, dir: &Path) -> Result<()> {
        replace(dir, JOURNAL_FILE, &serde_json::to_string_pretty(self)?)
    }
}

/// Puts a file in place whole or not at all, and readable by all, since every user's commands read slurm.conf.
pub fn replace(dir: &Path, name: &str, text: &str) -> Result<()> {
    // One fixed name, so that crashes leave no litter. The collector's lock keeps writers apart.
    let draft = dir.join(".hwmuster-draft");
    let write = || {
        // Root may be writing in a folder of SlurmUser's, so a link left there is not followed.
        std::fs::remove_file(&draft).ok();
        let mut file = File::create_new(&draft)?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        std::fs::rename(&draft, dir.join(name))?;
        File::open(dir)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", dir.join(name).display()))
}
