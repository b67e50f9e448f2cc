//! What `init`, `grant` and `doctor` need to know of Grid Engine.

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};

use super::{Settings, client::Client};
use crate::{
    checks::Checks,
    scheduler::{Backend, Discovery, EXAMINE_DEADLINE, Mode, Scheduler, Scope, ServiceNeeds, command},
};

impl Backend for Settings {
    fn read(&self, mode: Mode, scope: Scope) -> Result<Box<dyn Scheduler>> {
        super::read(self, mode, scope)
    }

    fn discover(&self, _mode: Option<Mode>, _dir: &Path) -> Result<Discovery> {
        super::discover()
    }

    fn service_needs(&self, _mode: Mode) -> Result<ServiceNeeds> {
        Ok(ServiceNeeds { drop_in: Some("collector-gridengine.conf"), ..ServiceNeeds::default() })
    }

    fn examine(&self, checks: &mut Checks, mode: Mode, user: &str, _remedy: &str) -> Option<()> {
        let client = Client::new(self);
        let qconf = |option| {
            let mut qconf = Command::new(client.bin.join("qconf"));
            command::run(qconf.arg(option).envs(client.environment.clone()), EXAMINE_DEADLINE)?.success()
        };
        let help = checks.need("scheduler", qconf("-help"), "Set `bin` under [gridengine]")?;
        checks.fine("scheduler", help.lines().next()?);
        let user = (mode != Mode::Audit).then_some(user)?;
        let manages = qconf("-sm").and_then(|managers| {
            ensure!(managers.split_whitespace().any(|name| name == user), "{user} is no Grid Engine manager");
            Ok(())
        });
        checks.need(
            "rights",
            manages,
            &format!("Run `qconf -am {user}` as a manager, and `qconf -ah` for this host"),
        )?;
        checks.fine("rights", format!("{user} is a Grid Engine manager"));
        Some(())
    }
}
