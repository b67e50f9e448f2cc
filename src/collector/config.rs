//! Reads `collector.toml`.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use super::{cables, notify};
use crate::{
    drift::{Safety, Terms},
    hardware::{NodeName, Text},
    health::Occasion,
    policy::{self, Rule},
    protocol::Address,
    scheduler::{self, Kind, Mode},
};

const SIZE_LIMIT: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub struct Config {
    /// Where it was read from; absolute.
    pub path: PathBuf,
    pub listen: SocketAddr,
    pub advertise: Address,
    pub scheduler: Option<Kind>,
    pub mode: Mode,
    /// `hwmuster leave` has set the scheduler aside. Only the store knows that.
    pub has_left: bool,
    pub resync_interval: Duration,
    /// The CA, the certificate and the tokens: small, and all that a backup needs.
    pub trust_dir: PathBuf,
    /// What can be rebuilt: the inventory.
    pub state_dir: PathBuf,
    pub own_certificate: Option<OwnCertificate>,
    pub safety: Safety,
    pub notify: notify::Settings,
    pub fabric: cables::Settings,
    pub policy: Vec<Rule>,
    pub schedulers: scheduler::Settings,
}

/// The `[tls]` table: a site's own PEM files, used instead of our CA.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OwnCertificate {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub ca: PathBuf,
}

// Serde cannot both flatten the schedulers' tables and refuse unknown ones.
macro_rules! raw_file {
    ($($kind:ident $table:ident $name:literal,)*) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct RawFile {
            collector: RawCollector,
            tls: Option<OwnCertificate>,
            #[serde(default)]
            safety: Safety,
            #[serde(default)]
            notify: notify::Settings,
            #[serde(default)]
            fabric: cables::Settings,
            #[serde(default)]
            policy: Vec<Rule>,
            $(#[serde(default)] $table: scheduler::$table::Settings,)*
        }

        impl RawFile {
            fn schedulers(&self) -> scheduler::Settings {
                scheduler::Settings { $($table: self.$table.clone(),)* }
            }
        }
    };
}
scheduler::with_backends!(raw_file);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawCollector {
    listen: SocketAddr,
    advertise: Address,
    scheduler: Option<Kind>,
    #[serde(default)]
    mode: Mode,
    #[serde(default, with = "humantime_serde")]
    resync_interval: Option<Duration>,
    trust_dir: Option<PathBuf>,
    state_dir: Option<PathBuf>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&Self::read(path)?, path)
    }

    pub fn read(path: &Path) -> Result<String> {
        let read = || {
            ensure!(path.metadata()?.len() <= SIZE_LIMIT, "it is larger than {} MiB", SIZE_LIMIT >> 20);
            Ok(std::fs::read_to_string(path)?)
        };
        read().with_context(|| {
            format!(
                "cannot read the configuration {}, which `hwmuster init --listen 0.0.0.0:7443` makes",
                path.display()
            )
        })
    }

    /// Relative paths start at the folder of `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        // TOML would keep the CR in a command of several lines.
        let text = &text.replace("\r\n", "\n");
        let file: RawFile = toml::from_str(text).map_err(|error| {
            let line =
                text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&byte| byte == b'\n').count();
            anyhow!("{}, line {}: {}", path.display(), line + 1, Text::from(notify::without_addresses(error.message())))
        })?;
        let (mut schedulers, RawFile { collector, tls, safety, notify, mut fabric, policy, .. }) =
            (file.schedulers(), file);
        let resync_interval = collector.resync_interval.unwrap_or(Duration::from_secs(60));
        for (key, time) in [
            ("resync_interval", resync_interval),
            ("stale_after", safety.stale_after),
            ("repair_check_timeout", safety.repair_check_timeout),
            ("wait", notify.wait),
            ("timeout", notify.timeout),
            ("interval", fabric.interval),
            ("timeout", fabric.timeout),
        ] {
            ensure!(
                (1..=366 * 86_400).contains(&time.as_secs()),
                "{}: {key} must be from 1s to a year",
                path.display()
            );
        }
        ensure!(safety.brake_percent <= 100, "{}: brake_percent must be from 0 to 100", path.display());
        let path = std::path::absolute(path)?;
        let dir = path.with_file_name("");
        let state_dir = dir.join(collector.state_dir.unwrap_or("state".into()));
        fabric.dumps.iter_mut().for_each(|dump| *dump = dir.join(&dump));
        schedulers.slurm.state_dir = Some(state_dir.clone());
        Ok(Self {
            path,
            listen: collector.listen,
            advertise: collector.advertise,
            scheduler: collector.scheduler,
            mode: collector.mode,
            has_left: false,
            resync_interval,
            trust_dir: dir.join(collector.trust_dir.unwrap_or("trust".into())),
            state_dir,
            own_certificate: tls.map(|tls| OwnCertificate {
                certificate: dir.join(tls.certificate),
                key: dir.join(tls.key),
                ca: dir.join(tls.ca),
            }),
            safety,
            notify,
            fabric,
            policy,
            schedulers,
        })
    }

    pub fn terms(&self, node: &NodeName, occasion: Occasion) -> Terms<'_> {
        let ratings = policy::ratings(node, &self.policy, self.safety.health_checks);
        Terms { safety: &self.safety, ratings, occasion }
    }

    /// The command lines of all policies.
    pub fn repair_checks(&self) -> impl Iterator<Item = &str> {
        self.policy.iter().filter_map(|rule| rule.repair_check.as_deref()).filter(|line| !line.trim().is_empty())
    }

    /// For the log: "OAR in write mode".
    pub fn role(&self) -> String {
        match (self.scheduler, self.mode) {
            _ if self.has_left => "inventory only, since hwmuster has left the scheduler".into(),
            (None, _) => "no scheduler, inventory only".into(),
            (Some(kind), Mode::Audit) => format!("{kind} in audit mode, which never writes"),
            (Some(kind), Mode::Fence) => format!("{kind} in fence mode, which closes and opens nodes and defines none"),
            (Some(kind), Mode::Write) => format!("{kind} in write mode"),
        }
    }
}
