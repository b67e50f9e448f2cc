//! Gives the packaged service the rights that its configuration needs, and no others.

use std::{
    fs::{self, File, Permissions},
    io::ErrorKind,
    os::unix::fs::{MetadataExt, PermissionsExt, fchown, symlink},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Gid, Group, Uid, User, geteuid};
use rustix::fs::{CWD, OFlags, openat};

use super::{config::Config, tokens, trust};

pub const CONFIG: &str = "/etc/hwmuster/collector.toml";
pub const STATE_DIR: &str = "/var/lib/hwmuster";
/// The user and the group that the package makes.
const ACCOUNT: &str = "hwmuster";
const SHIPPED: &str = "/usr/share/hwmuster/systemd";
const DROP_INS: &str = "/etc/systemd/system/hwmuster-collector.service.d";
const SCHEDULER_DROP_IN: &str = "10-scheduler.conf";
const SITE_DROP_IN: &str = "20-site.conf";

/// Whether we are root, and this is the configuration of an installed unit.
pub fn is_packaged(config: &Path) -> bool {
    geteuid().is_root()
        && path::absolute(config).is_ok_and(|path| path == Path::new(CONFIG))
        && Path::new(SHIPPED).is_dir()
}

/// Gives the lines to tell the administrator. It can be repeated, after a change of mode or a restore.
pub fn grant(config: &Config) -> Result<Vec<String>> {
    let group = Group::from_name(ACCOUNT)?.context("the group hwmuster is missing. Install the package again")?.gid;
    let needs = config.scheduler.map(|kind| kind.backend(&config.schedulers).service_needs(config.mode));
    let needs = needs.transpose()?.unwrap_or_default();
    let name = needs.user.as_deref().unwrap_or(ACCOUNT);
    let user =
        User::from_name(name)?.with_context(|| format!("the collector is to run as {name}, who is no user here"))?;
    let mut lines = vec![format!("The service hwmuster-collector runs as the user {name}.")];
    let mut writable = vec![&config.state_dir];

    share_trust(&config.trust_dir, group)?;
    hand_over_state(&config.state_dir, user.uid, group)?;
    if let Some(dir) = &needs.writable_dir {
        writable.push(dir);
        lines.extend(open_folder(dir, &user)?);
    }
    needs.own_files.iter().try_for_each(|path| hand_over(path, Some(user.uid), group, |mode| mode))?;
    for path in needs.readable_file.iter().chain(config.own_certificate.iter().map(|own| &own.key)) {
        lines.extend(share_file(path, group)?);
    }
    install_drop_ins(needs.drop_in, &site_drop_in(&user, &writable))
        .with_context(|| format!("cannot fill {DROP_INS}"))?;
    Ok(lines)
}

fn hand_over_state(dir: &Path, user: Uid, group: Gid) -> Result<()> {
    trust::make_private_dir(dir)?;
    let mut files = fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|path| !path.ends_with("lost+found"));
    // A slip such as `--state-dir /var/lib` must not give that folder away.
    let ours = files.is_empty() || dir == Path::new(STATE_DIR) || dir.join("inventory.db").exists();
    ensure!(ours, "{} holds other files than ours. Give the collector a folder of its own", dir.display());
    files.iter().chain([&dir.canonicalize()?]).try_for_each(|path| hand_over(path, Some(user), group, |mode| mode))
}

/// The service reads the tokens and its certificate. It cannot change them, nor read the CA's key.
fn share_trust(dir: &Path, group: Gid) -> Result<()> {
    for entry in fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))? {
        let path = entry?.path();
        let mode = match path.file_name().and_then(|name| name.to_str()) {
            Some(trust::CA | trust::SERVER | tokens::FILE) => 0o640,
            Some(trust::CA_KEY | trust::NEXT_CA) => 0o600,
            _ => continue,
        };
        hand_over(&path, Some(Uid::from_raw(0)), group, |_| mode)?;
    }
    // Files that are made later take the folder's group.
    hand_over(&dir.canonicalize()?, Some(Uid::from_raw(0)), group, |_| 0o2750)
}

/// Lets our group read a file of the administrator's, unless that would take it from another group.
fn share_file(path: &Path, group: Gid) -> Result<Option<String>> {
    let found = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
    let for_group = found.mode() & 0o040 != 0;
    if found.mode() & 0o004 != 0 || (for_group && found.gid() == group.as_raw()) {
        return Ok(None);
    }
    if for_group && found.gid() != 0 {
        let theirs = Group::from_gid(found.gid().into())?.map_or(found.gid().to_string(), |group| group.name);
        return Ok(Some(format!("To let it read {}, add its user to the group {theirs}.", path.display())));
    }
    // Its folder may be another account's, who could aim a link at any file.
    if path.is_symlink() {
        return Ok(Some(format!("Let the group {ACCOUNT} read the file that {} leads to.", path.display())));
    }
    hand_over(path, None, group, |mode| mode & !0o070 | 0o040)?;
    Ok(Some(format!("The group {ACCOUNT} may now read {}.", path.display())))
}

/// With the sticky bit, the user can make and replace its own files there, but not the administrator's.
fn open_folder(dir: &Path, user: &User) -> Result<Option<String>> {
    let found = dir.metadata().with_context(|| format!("cannot read {}", dir.display()))?;
    let for_group = found.mode() & 0o020 != 0;
    if user.uid.is_root() || found.uid() == user.uid.as_raw() || (for_group && found.gid() == user.gid.as_raw()) {
        return Ok(None);
    }
    if for_group {
        return Ok(Some(format!(
            "To let {} make files in {}, add it to that folder's group.",
            user.name,
            dir.display()
        )));
    }
    hand_over(&dir.canonicalize()?, None, user.gid, |mode| mode | 0o1070)?;
    Ok(Some(format!("{} may now make files in {}, but not replace other users' files.", user.name, dir.display())))
}

/// Skips what is missing. Refuses links, by which the service could have root give it any other file.
fn hand_over(path: &Path, user: Option<Uid>, group: Gid, mode: impl Fn(u32) -> u32) -> Result<()> {
    let change = || {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = match openat(CWD, path, flags, rustix::fs::Mode::empty()) {
            Err(rustix::io::Errno::NOENT) => return Ok(()),
            opened => File::from(opened?),
        };
        let found = file.metadata()?;
        ensure!(found.is_dir() || found.nlink() == 1, "it has a second name");
        fchown(&file, user.map(Uid::as_raw), Some(group.as_raw()))?;
        Ok(file.set_permissions(Permissions::from_mode(mode(found.mode() & 0o7777)))?)
    };
    change().with_context(|| format!("cannot give the service its rights on {}, which must be no link", path.display()))
}

fn site_drop_in(user: &User, writable: &[&PathBuf]) -> String {
    let mut text = String::from("# Written by `hwmuster grant`. Put your own settings in another file.\n[Service]\n");
    // The unit's `Group` takes the place of the user's own.
    text += &format!("User={}\nSupplementaryGroups={}\n", user.name, user.gid);
    for dir in writable {
        text += &format!("ReadWritePaths={:?}\n", dir.to_string_lossy().replace('%', "%%"));
    }
    text
}

fn install_drop_ins(shipped: Option<&str>, site: &str) -> Result<()> {
    let dir = Path::new(DROP_INS);
    fs::create_dir_all(dir)?;
    match fs::remove_file(dir.join(SCHEDULER_DROP_IN)) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        _ => {}
    }
    if let Some(name) = shipped {
        symlink(Path::new(SHIPPED).join(name), dir.join(SCHEDULER_DROP_IN))?;
    }
    trust::save(&dir.join(SITE_DROP_IN), site, 0o644)
}
