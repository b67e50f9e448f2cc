//! Makes root act as the account that owns the collector's files.
//!
//! What root then creates is usable by the service, and nothing that the service plants can mislead root.

use std::{env, ffi::CString, fs, os::unix::fs::MetadataExt, path::Path, sync::OnceLock};

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, User, geteuid, initgroups, setgid, setgroups, setuid};

use super::config::Config;
use crate::hardware::Text;

static ASSUMED: OnceLock<String> = OnceLock::new();

/// Call it before touching anything in `dir`. Whoever can change the configuration controls `dir` too.
pub fn assume(config: &Config, dir: &Path) -> Result<()> {
    assume_owner_of(&[&config.path.with_file_name(""), &config.path, dir])
}

/// Gives up root for good, for the first owner of these paths who is not root.
pub fn assume_owner_of(paths: &[&Path]) -> Result<()> {
    operator();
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

/// Who runs this command: "alice", or "alice as root". It is no proof, since whoever can write the store can write this.
pub fn operator() -> &'static Text {
    static OPERATOR: OnceLock<Text> = OnceLock::new();
    OPERATOR.get_or_init(|| {
        // The login's user outlasts `su`. Outside a login it is -1.
        let login = fs::read_to_string("/proc/self/loginuid").ok().and_then(|text| text.trim().parse().ok());
        let login = login.filter(|&uid| uid != u32::MAX).map(|uid| name(Uid::from_raw(uid)));
        match (env::var("SUDO_USER").ok().or(login), name(geteuid())) {
            (Some(person), user) if person != user && !person.is_empty() => format!("{person} as {user}").into(),
            (_, user) => user.into(),
        }
    })
}

pub fn name(uid: Uid) -> String {
    User::from_uid(uid).ok().flatten().map_or(uid.to_string(), |user| user.name)
}
