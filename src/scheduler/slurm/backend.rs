//! What `init`, `grant` and `doctor` need to know of Slurm.

use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::Access;

use super::{Settings, access};
use crate::{
    checks::Checks,
    scheduler::{Backend, Discovery, Mode, Scheduler, Scope, ServiceNeeds},
};

impl Backend for Settings {
    fn read(&self, mode: Mode, scope: Scope) -> Result<Box<dyn Scheduler>> {
        super::read(self, mode, scope)
    }

    fn discover(&self, mode: Option<Mode>, dir: &Path) -> Result<Discovery> {
        super::discover(mode, dir)
    }

    fn service_needs(&self, mode: Mode) -> Result<ServiceNeeds> {
        if mode != Mode::Write {
            return Ok(ServiceNeeds::default());
        }
        let found = access(self)?;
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
        match found.silence {
            Some(cause) => {
                checks.problem("scheduler", format!("Slurm {version}: {cause}"), "Start slurmctld and munge")
            }
            None => checks.fine("scheduler", format!("Slurm {version}; its controller answers")),
        }
        let user = (mode == Mode::Write).then_some(user)?;
        if self.render_to.is_none() && user != "root" && user != found.user {
            let text =
                format!("{user} is not SlurmUser ({}), so Slurm will refuse to drain and reconfigure", found.user);
            checks.problem("rights", text, &format!("The collector must run as SlurmUser. {remedy}"));
        }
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
