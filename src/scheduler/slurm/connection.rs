//! Reaches the controller that is in charge, whatever has become of slurm.conf and of the other controllers.
//!
//! Slurm's commands stop at any typo in slurm.conf, and some wait for every controller that it lists. Where that is in
//! the way, they are given a file of ours, with one controller and only the settings that it takes to talk to it.

use std::{io::Write, path::Path};

use anyhow::{Result, anyhow};
use itertools::Itertools;
use tempfile::NamedTempFile;

use super::{cluster::Cluster, pairs::Pairs, site::Site};
use crate::scheduler::Mode;

/// In the collector's folder: the file for the controller that answered last.
const REMEMBERED: &str = "slurm-client.conf";
const CLIENT_KEYS: [&str; 20] = [
    "ClusterName",
    "SlurmctldAddr",
    "SlurmctldPort",
    "SlurmUser",
    "SlurmdUser",
    "AuthType",
    "AuthInfo",
    "AuthAltTypes",
    "AuthAltParameters",
    "CredType",
    "HashPlugin",
    "TLSType",
    "TLSParameters",
    "CertgenType",
    "CertgenParameters",
    "PluginDir",
    "SelectType",
    "CommunicationParameters",
    "MessageTimeout",
    "TCPTimeout",
];

impl Cluster {
    /// Aims `self.tools` at a controller that answers, and gives its `scontrol show config`.
    pub fn connect(&mut self) -> Result<String> {
        let path = self.settings.state_dir.as_ref().map(|dir| dir.join(REMEMBERED));
        let remembered = path.as_ref().and_then(|path| std::fs::read_to_string(path).ok());
        let present = client_files(&self.site);
        let mut first_failure = None;
        for file in routes(&present, remembered.as_deref(), self.site.slurm.stalls, self.scope.is_some()) {
            match self.tools.aim(file).and_then(|()| self.tools.show_config()) {
                Ok(config) => {
                    let news =
                        file.or(present.first().map(String::as_str)).filter(|&it| Some(it) != remembered.as_deref());
                    if let Some((path, file)) = path.zip(news).filter(|_| self.mode != Mode::Audit) {
                        // A full disk must hold up no fence.
                        remember(&path, file).ok();
                    }
                    return Ok(config);
                }
                Err(cause) => drop(first_failure.get_or_insert(cause)),
            }
        }
        Err(first_failure.unwrap_or_else(|| anyhow!("slurm.conf includes a file that is missing")))
    }
}

/// One for each controller, the primary first.
fn client_files(site: &Site) -> Vec<String> {
    let shared = site.settings.only(&CLIENT_KEYS);
    let lines = |pairs: Pairs| pairs.keys().map(|key| format!("{}\n", pairs.only(&[key]))).collect();
    site.controllers().iter().map(|controller| lines(shared.clone().with(controller))).collect()
}

/// The files to try, in order. `None` is slurm.conf itself. It could go missing in the middle of a round, and a
/// command then waits a minute for it, so for what `is_urgent` it is the last resort.
fn routes<'a>(
    present: &'a [String],
    remembered: Option<&'a str>,
    stalls: bool,
    is_urgent: bool,
) -> Vec<Option<&'a str>> {
    let own = present.iter().map(String::as_str).sorted_by_key(|&file| Some(file) != remembered).map(Some);
    let theirs = (!stalls).then_some(None);
    let first = theirs.filter(|_| present.len() <= 1 && !is_urgent);
    first.into_iter().chain(own).chain(remembered.map(Some)).chain(theirs).unique().collect()
}

fn remember(path: &Path, text: &str) -> Result<()> {
    let mut file = NamedTempFile::new_in(path.with_file_name(""))?;
    file.write_all(text.as_bytes())?;
    Ok(file.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurm_conf_comes_first_only_where_it_can_do_no_harm() {
        let files = ["a", "b"].map(String::from);
        assert_eq!(routes(&files[..1], Some("a"), false, false), [None, Some("a")]);
        assert_eq!(routes(&files[..1], Some("a"), false, true), [Some("a"), None]);
        assert_eq!(routes(&files[..1], Some("old"), true, false), [Some("a"), Some("old")]);
        assert_eq!(routes(&files, None, false, false), [Some("a"), Some("b"), None]);
        assert_eq!(routes(&files, Some("b"), false, false), [Some("b"), Some("a"), None]);
    }
}
