//! The records beside our files: of writes in progress, so that any later run can finish or undo them, and of fences.
//! Writes and fences run at the same time, so each has its own file.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{File, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{definition::Definition, managed::Files, source::read_if_present};

pub const JOURNAL_FILE: &str = "hwmuster-state.json";
pub const FENCES_FILE: &str = "hwmuster-fences.json";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Journal {
    /// Our files as we last wrote them.
    pub written: Option<Files>,
    /// `written` may not be in place yet. It counts as the files' content, which makes several renames one step.
    pub swapping: bool,
    /// When the files reached the nodes; `None` while that is still to do.
    pub delivered: Option<u64>,
    /// [`Starts::controller`] at that moment.
    pub controller_start: Option<u64>,
    /// What to go back to, until the controller has loaded the files.
    pub fallback: Option<Fallback>,
    /// We have begun to restart or reconfigure the controller, so if it is down that is our doing.
    pub activating: bool,
    /// The nodes whose last change is not known to be in effect.
    pub pending: BTreeMap<String, Pending>,
    /// When we found that something else had changed our files.
    pub reverts: Vec<u64>,
    /// The reasons for which people had closed the nodes that we removed. Slurm forgets them with the node.
    pub closed_by_hand: BTreeMap<String, String>,
    /// Where earlier versions kept [`FenceRecord::drains`]. It counts until that has its own file.
    pub fences: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FenceRecord {
    /// The text of each of our drains, since Slurm overwrites the reason of a node that it finds invalid.
    pub drains: BTreeMap<String, String>,
    /// The only trace of these nodes' retirement if the collector's store is lost.
    pub retired: BTreeSet<String>,
    /// For the site's own nodes that we have drained for a false definition.
    #[serde(default)]
    pub loaded: BTreeMap<String, Loaded>,
    /// Rises with each save. Fence mode keeps a copy of its own, and after a change of mode the higher one counts.
    #[serde(default)]
    pub serial: u64,
    /// Why the file was taken to be empty.
    #[serde(skip)]
    pub damage: Option<String>,
}

/// The lines that one start of a node's slurmd has read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loaded {
    /// As [`Starts::slurmd`].
    pub slurmd: u64,
    pub lines: String,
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
    #[serde(default)]
    pub starts: Option<Starts>,
    /// What to go back to if Slurm finds the node invalid.
    pub before: Option<Definition>,
    /// The reason of a person's drain, to put back if Slurm overwrites it on the way.
    pub reason: Option<String>,
    /// The node is new, and `restart_slurmd` has yet to run for it.
    #[serde(default)]
    pub needs_start: bool,
}

/// The start times of the daemons that ran when a change was delivered, or 0 for one that did not. Each is by its own
/// machine's clock, so it is only ever compared with a later one of that daemon: another time means a new start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Starts {
    pub controller: u64,
    pub slurmd: u64,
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
    /// The journal and our files as they were at one moment. A swap saves the journal first, which gives it away.
    pub fn read_with_files(dir: &Path) -> (Result<Self>, Result<Files>) {
        let path = dir.join(JOURNAL_FILE);
        let (text, files) = loop {
            let (text, files) = (read_if_present(&path), Files::read(dir));
            if text.as_ref().ok() == read_if_present(&path).as_ref().ok() {
                break (text, files);
            }
        };
        let next_step = "Restart slurmctld and each slurmd that was due, then remove it";
        let journal = text.and_then(|text| {
            serde_json::from_str::<Self>(text.as_deref().unwrap_or("{}"))
                .with_context(|| format!("{} is damaged. {next_step}", path.display()))
        });
        let swapping = journal.as_ref().ok().filter(|it| it.swapping).and_then(|it| it.written.clone());
        (journal, swapping.map_or(files, Ok))
    }

    pub fn save(&self, dir: &Path) -> Result<()> {
        replace(dir, JOURNAL_FILE, &serde_json::to_string_pretty(self)?)
    }
}

impl Pending {
    /// Whether the controller that started at this time is still the one from before the change.
    pub fn awaits_restart(&self, started: u64) -> bool {
        self.starts.is_none_or(|starts| starts.controller == started)
    }
}

impl FenceRecord {
    /// Never fails, since fences must go up whatever the files hold. Once one exists, `journal` drops its own.
    pub fn read(dir: &Path, state_dir: Option<&Path>, journal: &mut Journal) -> Self {
        let copies = state_dir.into_iter().chain([dir]).filter_map(Self::read_in).collect_vec();
        let damage = copies.iter().find_map(|copy| copy.damage.clone());
        let Some(newest) = copies.into_iter().max_by_key(|copy| copy.serial) else {
            return Self { drains: journal.fences.clone(), ..Self::default() };
        };
        journal.fences.clear();
        Self { damage, ..newest }
    }

    fn read_in(dir: &Path) -> Option<Self> {
        let path = dir.join(FENCES_FILE);
        let text = read_if_present(&path).transpose()?;
        Some(text.and_then(|text| Ok(serde_json::from_str(&text)?)).unwrap_or_else(|cause| {
            let damage =
                format!("{} is damaged ({cause:#}). Restore it, or the next fence writes it anew", path.display());
            Self { damage: Some(damage), ..Self::default() }
        }))
    }

    pub fn save(&mut self, dir: &Path) -> Result<()> {
        self.serial += 1;
        replace(dir, FENCES_FILE, &serde_json::to_string_pretty(self)?)
    }
}

/// Puts a file in place whole or not at all, and readable by all, since every user's commands read slurm.conf.
pub fn replace(dir: &Path, name: &str, text: &str) -> Result<()> {
    // One fixed name for each of the collector's two locks, so that crashes leave no litter.
    let draft = dir.join(if name == FENCES_FILE { ".hwmuster-fences-draft" } else { ".hwmuster-draft" });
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
