//! Makes root act as the account that owns the collector's files.
//!
//! What root then creates is usable by the service, and nothing that the service plants can mislead root.

use std::{ffi::CString, os::unix::fs::MetadataExt, path::Path, sync::OnceLock};

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, User, geteuid, initgroups, setgid, setgroups, setuid};

use super::config::Config;

static ASSUMED: OnceLock<String> = OnceLock::new();

/// Call it before touching anything in `dir`. Whoever can change the configuration controls `dir` too.
pub fn assume(config: &Config, dir: &Path) -> Result<()> {
    assume_owner_of(&[&config.path.with_file_name(""), &config.path, dir])
}

/// Gives up root for good, for the first owner of these paths who is not root.
pub fn assume_owner_of(paths: &[&Path]) -> Result<()> {
    let mut owners = paths.iter().filter_map(|path| Some((path, path.metadata().ok()?)));
    let Some((path, owner)) = owners.find(|(_, owner)| geteuid().is_root() && owner.uid() != 0) else { return Ok(()) };
    let (uid, gid) = (Uid::from_raw(owner.uid()), Gid::from_raw(owner.gid()));
    let who = format!("{}, who owns {}", name(uid), path.display());
    let switch = || -> Result<()> {
        let user = User::from_uid(uid)?;
        // `chown USER` alone leaves root's group, which that user was never given.
        let gid = user.as_ref().filter(|_| gid.as_raw() == 0).map_or(gid, |user| user.gid);
        match user {
            Some(user) => initgroups(&CString::new(user.name)?, user.gid)?,
            None => setgroups(&[])?,
        }
        setgid(gid)?;
        Ok(setuid(uid)?)
    };
    switch().with_context(|| format!("cannot act as {who}"))?;
    ASSUMED.set(who).ok();
    Ok(())
}

/// Explains why root was denied something: "hwmuster, who owns /var/lib/hwmuster".
pub fn assumed() -> Option<&'static str> {
    ASSUMED.get().map(String::as_str)
}

pub fn name(uid: Uid) -> String {
    User::from_uid(uid).ok().flatten().map_or(uid.to_string(), |user| user.name)
}
