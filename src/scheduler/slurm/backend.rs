//! What `init`, `grant` and `doctor` need to know of Slurm.

use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use rustix::fs::Access;

use super::{Settings, access};
use crate::{
    checks::{Checks, Verdict},
    scheduler::{Backend, Discovery, Mode, Scheduler, Scope, ServiceNeeds},
};

pub const DRAIN_RIGHT: &str = "Draining takes an administrator's right in Slurm, and there is no smaller one: root, SlurmUser or AdminLevel=Admin";

impl Backend for Settings {
    fn read(&self, mode: Mode, scope: Scope) -> Result<Box<dyn Scheduler>> {
        super::read(self, mode, scope)
    }

    fn discover(&self, mode: Option<Mode>, dir: &Path) -> Result<Discovery> {
        super::discover(mode, dir)
    }

    fn service_needs(&self, mode: Mode) -> Result<ServiceNeeds> {
        if mode == Mode::Audit {
            return Ok(ServiceNeeds::default());
        }
        let found = access(self)?;
        if mode == Mode::Fence {
            let (drop_in, user) = (Some("collector-slurm-fence.conf"), Some(found.user));
            return Ok(ServiceNeeds { drop_in, user, ..ServiceNeeds::default() });
        }
        Ok(ServiceNeeds {
            drop_in: Some("collector-slurm.conf"),
            user: Some(found.user),
            writable_dir: Some(found.dir),
            own_files: found.files.into(),
            ..ServiceNeeds::default()
        })
    }

    fn examine(&self, checks: &mut Checks, mode: Mode, user: &str, remedy: &str) -> Option<()> {
        let found = checks.need("scheduler", access(self), remedy)?;
        let version = found.version.context("Slurm's commands do not run here");
        let version = checks.need("scheduler", version, "Set `bin` under [slurm] to their folder")?;
        match &found.silence {
            Some(cause) => {
                checks.problem("scheduler", format!("Slurm {version}: {cause}"), "Start slurmctld and munge")
            }
            None => checks.fine("scheduler", format!("Slurm {version}; its controller answers")),
        }
        let user = (mode != Mode::Audit).then_some(user)?;
        if mode == Mode::Write && self.render_to.is_none() && user != "root" && user != found.user {
            let text =
                format!("{user} is not SlurmUser ({}), so Slurm will refuse to drain and reconfigure", found.user);
            checks.problem("rights", text, &format!("The collector must run as SlurmUser. {remedy}"));
        } else if found.silence.is_none() {
            let may = found.may_drain().with_context(|| format!("Slurm does not let {user} drain nodes"));
            checks.need("rights", may, &format!("{DRAIN_RIGHT}. {remedy}"))?;
            checks.fine("rights", format!("Slurm lets {user} drain and resume nodes"));
        }
        if mode == Mode::Fence {
            return Some(());
        }
        name_other_readers(checks, &found);
        let writable = rustix::fs::access(&found.dir, Access::WRITE_OK);
        checks.need(
            "rights",
            writable.with_context(|| format!("{user} cannot make files in {}", found.dir.display())),
            remedy,
        )?;
        checks.fine("rights", format!("{user} can make files in {}", found.dir.display()));
        Some(())
    }
}

/// Hosts that read slurm.conf, and so need our files, although they are no nodes. We cannot see whether they have them.
fn name_other_readers(checks: &mut Checks, found: &access::Access) {
    let needs = "must get our files too, by `distribute` or a shared folder";
    if !found.backup_controllers.is_empty() {
        let hosts = found.backup_controllers.join(", ");
        let text = format!("each backup controller ({hosts}) {needs}, or it takes over with other nodes and ends jobs");
        checks.say(Verdict::Note, "delivery", text);
    }
    let seen = found.silence.is_none().then(|| found.login_nodes().ok()).flatten().unwrap_or_default();
    let seen = if seen.is_empty() { String::new() } else { format!(" (jobs came from {})", seen.iter().join(", ")) };
    let unless = if found.is_configless { "that is not configless " } else { "" };
    checks.say(Verdict::Note, "delivery", format!("each login node{seen} {unless}{needs}, or its commands stall"));
}
