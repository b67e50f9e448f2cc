//! The scheduler's version, and our rights in it. Nothing here writes to it.

use std::{path::Path, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};

use super::{Checks, Verdict};
use crate::{
    collector::config::Config,
    scheduler::{Kind, Mode, Scope, command, gridengine, slurm},
};

const DEADLINE: Duration = Duration::from_secs(30);

/// `remedy` is for a right on a file.
pub fn examine(checks: &mut Checks, config: &Config, user: &str, remedy: &str) {
    let Some(kind) = config.scheduler else { return };
    let (settings, writes) = (&config.schedulers, config.mode == Mode::Write);
    let read = kind.read(settings, config.mode, Scope::Cluster);
    let advice = format!("Check that {kind} runs, and its table in the configuration. If a right is missing: {remedy}");
    let Some(scheduler) = checks.need("scheduler", read, &advice) else { return };
    match kind {
        Kind::Oar => oar(checks, writes),
        Kind::Slurm => drop(slurm(checks, &settings.slurm, writes.then_some(user), remedy)),
        Kind::Gridengine => drop(gridengine(checks, &settings.gridengine, writes.then_some(user))),
    }
    for problem in scheduler.plan(&[]).problems {
        checks.problem("scheduler", problem, "`hwmuster plan` shows all that differs");
    }
}

/// Reading has logged in with the account of the mode.
fn oar(checks: &mut Checks, writes: bool) {
    let version = command::run(Command::new("oarnodes").arg("--version"), DEADLINE).and_then(|run| run.success());
    match version {
        Ok(version) => checks.fine("scheduler", version),
        Err(error) => checks.say(Verdict::Note, "scheduler", format!("OAR's version is unknown: {error:#}")),
    }
    checks.fine(
        "rights",
        format!("OAR's database accepts oar.conf's account for {}", if writes { "writing" } else { "reading" }),
    );
}

fn slurm(checks: &mut Checks, settings: &slurm::Settings, writer: Option<&str>, remedy: &str) -> Option<()> {
    let found = checks.need("scheduler", slurm::access(settings), remedy)?;
    let version = found.version.context("Slurm's commands do not run here");
    let version = checks.need("scheduler", version, "Set `bin` under [slurm] to their folder")?;
    match found.silence {
        Some(cause) => checks.problem("scheduler", format!("Slurm {version}: {cause}"), "Start slurmctld and munge"),
        None => checks.fine("scheduler", format!("Slurm {version}; its controller answers")),
    }
    let user = writer?;
    if settings.render_to.is_none() && user != "root" && user != found.user {
        let text = format!("{user} is not SlurmUser ({}), so Slurm will refuse to drain and reconfigure", found.user);
        checks.problem("rights", text, &format!("The collector must run as SlurmUser. {remedy}"));
    }
    let writable = access(&found.dir, Access::WRITE_OK);
    checks.need(
        "rights",
        writable.with_context(|| format!("{user} cannot make files in {}", found.dir.display())),
        remedy,
    )?;
    checks.fine("rights", format!("{user} can make files in {}", found.dir.display()));
    Some(())
}

fn gridengine(checks: &mut Checks, settings: &gridengine::Settings, writer: Option<&str>) -> Option<()> {
    let help = checks.need("scheduler", qconf(settings, "-help"), "Set `bin` under [gridengine]")?;
    checks.fine("scheduler", help.lines().next()?);
    let user = writer?;
    let manages = qconf(settings, "-sm").and_then(|managers| {
        ensure!(managers.split_whitespace().any(|name| name == user), "{user} is no Grid Engine manager");
        Ok(())
    });
    checks.need("rights", manages, &format!("Run `qconf -am {user}` as a manager, and `qconf -ah` for this host"))?;
    checks.fine("rights", format!("{user} is a Grid Engine manager"));
    Some(())
}

fn qconf(settings: &gridengine::Settings, option: &str) -> Result<String> {
    let mut qconf = Command::new(settings.bin.as_deref().unwrap_or(Path::new("")).join("qconf"));
    qconf.arg(option).envs(settings.root.iter().map(|root| ("SGE_ROOT", root)));
    qconf.envs(settings.cell.iter().map(|cell| ("SGE_CELL", cell)));
    qconf.envs(settings.qmaster_port.map(|port| ("SGE_QMASTER_PORT", port.to_string())));
    command::run(&mut qconf, DEADLINE)?.success()
}
