//! `hwmuster leave`

use std::process::ExitCode;

use anyhow::Result;
use itertools::Itertools;

use super::{
    ConfigPath, fold_by,
    orders::{administer, carry_out, exit_code},
    say, status,
};
use crate::collector::admin::LeavePlan;

#[derive(Debug, clap::Args)]
pub struct Leave {
    /// Do it, rather than only show what would be done
    #[arg(long)]
    yes: bool,
    /// Take up the configured mode again. What was handed over stays the site's
    #[arg(long, conflicts_with = "yes")]
    undo: bool,
    #[command(flatten)]
    config: ConfigPath,
}

impl Leave {
    pub fn run(self) -> Result<ExitCode> {
        let path = &self.config.path;
        if self.undo {
            return carry_out(path, None, |admin| admin.undo_departure()).map(exit_code);
        }
        let plan = if self.yes {
            administer(path, |admin| admin.leave(|plan| say(&render(plan)))).map(|()| None)?
        } else {
            administer(path, |admin| admin.plan_departure())?
        };
        say(&match &plan {
            Some(plan) => format!("{}Nothing was changed. `hwmuster leave --yes` does this.\n", render(plan)),
            None => "hwmuster has left the scheduler. Its services and the boot gate can be removed.\n".into(),
        })?;
        Ok(status(plan.is_some()))
    }
}

fn render(LeavePlan { handover, fates }: &LeavePlan) -> String {
    let changes = handover.changes.iter().map(|change| format!("  {change}\n"));
    let notes = handover.notes.iter().map(|note| format!("  # {note}\n"));
    let fates = fold_by(fates.iter().map(|(node, fate)| (node, fate)));
    let fates = fates.into_iter().map(|(hosts, fate)| format!("{hosts}: {fate}\n"));
    format!("cluster:\n{}", changes.chain(notes).chain(fates).format(""))
}
