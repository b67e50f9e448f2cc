//! The checks of the collector's host, made with the rights of the account that owns the store.

use std::{net::TcpStream, os::unix::fs::MetadataExt, path::Path, time::Duration};

use anyhow::{Context, Result};
use nix::unistd::geteuid;
use rustix::fs::{Access, access, statvfs};

use super::{Check, Checks, Verdict};
use crate::{
    collector::{
        account,
        config::Config,
        grant, now,
        store::Store,
        tokens::{self, Tokens},
        trust,
    },
    hardware::counted,
};

const LEAST_FREE_MIB: u64 = 100;

/// `notifies` has a test message sent.
pub fn collector(path: &Path, notifies: bool) -> Vec<Check> {
    let mut checks = Checks::default();
    let remedy = "Mend or make the file; a running collector keeps its last good configuration meanwhile";
    if let Some(config) = checks.need("configuration", Config::load(path), remedy) {
        examine(&mut checks, &config);
        super::notify::examine(&mut checks, &config, notifies);
    }
    checks.0
}

fn examine(checks: &mut Checks, config: &Config) {
    checks.fine("configuration", format!("{}: {}", config.path.display(), config.role()));
    if config.path.metadata().is_ok_and(|file| file.mode() & 0o002 != 0) {
        checks.problem(
            "configuration",
            "every user can change it",
            &format!("Run `chmod o-w {}`", config.path.display()),
        );
    }
    if config.notify.webhook.is_some() && config.path.metadata().is_ok_and(|file| file.mode() & 0o004 != 0) {
        let remedy = format!("Give the file the collector's group, and run `chmod 640 {}`", config.path.display());
        checks.problem("configuration", "every user can read the webhook's address in it", &remedy);
    }
    for name in [trust::CA_KEY, trust::NEXT_CA, trust::SERVER] {
        checks.secret("certificate", &config.trust_dir.join(name));
    }
    config.own_certificate.iter().for_each(|own| checks.secret("certificate", &own.key));
    checks.secret("tokens", &config.trust_dir.join(tokens::FILE));

    checks.need("account", account::assume(config, &config.state_dir), "Run `hwmuster doctor` as that user");
    let user = account::name(geteuid());
    checks.fine("account", format!("the checks below are made as {user}"));
    let rights = match config.path == Path::new(grant::CONFIG) {
        true => "Run `hwmuster grant` as root".to_owned(),
        false => format!("Give {user} that right"),
    };
    let remedy = format!("If a right is missing: {rights}. Otherwise: {}", trust::how_to_replace(config));
    if let Some(identity) = checks.need("certificate", trust::identity(config), &remedy) {
        checks.validities(&identity.validities, trust::how_to_replace(config));
    }
    if let Some(grants) = checks.need("tokens", Tokens::open(config).and_then(|tokens| tokens.list()), &rights) {
        match grants.iter().filter(|grant| grant.serves_nodes()).count() {
            0 => {
                checks.problem("tokens", "none is valid, so no node can report", "Run `hwmuster token create HOSTLIST`")
            }
            valid => checks.fine("tokens", counted(valid, "valid token")),
        }
    }
    let remedy =
        format!("If a right is missing: {rights}. A damaged store can be moved away; the nodes fill a new one");
    let examined = store(checks, config);
    checks.need("store", examined, &remedy);
    // Linux takes a wildcard to mean this machine.
    match TcpStream::connect_timeout(&config.listen, Duration::from_secs(5)) {
        Ok(_) => checks.fine("service", format!("{} takes connections", config.listen)),
        Err(error) => checks.problem(
            "service",
            format!("nothing listens on {}: {error}", config.listen),
            "Run `systemctl enable --now hwmuster-collector`; `journalctl -u hwmuster-collector` says why it stopped",
        ),
    }
    super::scheduler::examine(checks, config, &user, &rights);
}

fn store(checks: &mut Checks, config: &Config) -> Result<()> {
    let dir = &config.state_dir;
    if !dir.join("inventory.db").try_exists().with_context(|| format!("cannot read {}", dir.display()))? {
        checks.say(Verdict::Note, "store", format!("{} has none yet; the collector makes it", dir.display()));
        return Ok(());
    }
    for path in [dir.clone(), dir.join("inventory.db")] {
        access(&path, Access::WRITE_OK).with_context(|| format!("cannot write to {}", path.display()))?;
    }
    let store = Store::open(config)?;
    if store.departure()?.is_some() {
        checks.say(Verdict::Note, "store", "hwmuster has left the scheduler, and fences and writes nothing");
    }
    let (records, damage) = store.records()?;
    damage.iter().for_each(|line| checks.problem("store", line.as_str(), "Check that its agent runs"));
    let heads: Vec<_> = records.into_iter().map(|record| record.head).collect();
    let stale = heads.iter().filter(|head| head.stale && !head.watch.is_retired()).count();
    checks.fine("store", format!("{}, {stale} stale, in {}", counted(heads.len(), "node"), dir.display()));
    let free_mib = statvfs(dir).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) >> 20)?;
    if free_mib < LEAST_FREE_MIB {
        checks.problem(
            "store",
            format!("its disk has {free_mib} MiB left"),
            "Make room; a full disk stops all reports",
        );
    }
    match heads.iter().map(|head| head.last_seen).max().filter(|&last| last > now().after(Duration::from_secs(60))) {
        Some(last) => checks.problem("clock", format!("it has gone back: a report came at {last}"), "Synchronise it"),
        None => checks.fine("clock", "no stored report lies in its future"),
    }
    Ok(())
}
