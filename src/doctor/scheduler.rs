//! The scheduler's version, and our rights in it. Nothing here writes to it.

use crate::{checks::Checks, collector::config::Config, scheduler::Scope};

/// `remedy` is for a right on a file.
pub fn examine(checks: &mut Checks, config: &Config, user: &str, remedy: &str) {
    let Some(kind) = config.scheduler else { return };
    let read = kind.read(&config.schedulers, config.mode, Scope::Cluster);
    let advice = format!("Check that {kind} runs, and its table in the configuration. If a right is missing: {remedy}");
    let Some(scheduler) = checks.need("scheduler", read, &advice) else { return };
    kind.backend(&config.schedulers).examine(checks, config.mode, user, remedy);
    for problem in scheduler.plan(&[]).problems {
        checks.problem("scheduler", problem, "`hwmuster plan` shows all that differs");
    }
}
