//! `hwmuster apply`, `accept`, `retire`, `hold`, `release`, `rename` and `forget`

use std::{collections::HashSet, path::Path, process::ExitCode, sync::Arc, time::Duration};

use anyhow::Result;

use super::{ConfigPath, duration, fold_by, say, status};
use crate::{
    advice,
    collector::{
        Entry,
        admin::{Admin, Order},
        config::Config,
        lanes::{Environment, Heard, Held, Lanes, Lock, Summary},
        now,
        reconcile::{Standing, Status},
        store::Store,
    },
    drift::{Event, EventKind, Hold},
    hardware::{Hostlist, NodeName},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Approve the differences that `plan` shows now, and have them written
    ///
    /// Each is written as soon as that harms no job. It also fences the faulty nodes that the brake has left open. In
    /// fence mode, that is all it does.
    Apply {
        /// Only these nodes, and no cluster-wide change that they do not need
        hostlist: Option<Hostlist>,
        #[command(flatten)]
        config: ConfigPath,
    },
    /// Adopt nodes' present hardware, less faulty GPUs; bring back retired nodes
    Accept(Hosts),
    /// Take nodes out of the scheduler once they are idle, keeping their job history
    Retire(Hosts),
    /// Leave nodes alone during maintenance: write, fence and unfence nothing
    Hold {
        #[command(flatten)]
        hosts: Hosts,
        /// End the hold after this time [default: at `release`]
        #[arg(long = "for", value_name = "TIME", value_parser = duration)]
        time: Option<Duration>,
    },
    /// End a hold, a burn-in, a fence for flapping, and this boot's Xids
    ///
    /// It also has a failed repair check run again. A fault that lasts stays fenced.
    Release {
        #[command(flatten)]
        hosts: Hosts,
        /// End only a burn-in, and no hold and no other fence; safe in a script
        #[arg(long)]
        burn_in: bool,
        /// Open a repaired node without the policy's repair_check
        #[arg(long, conflicts_with = "burn_in")]
        skip_check: bool,
    },
    /// Say that a known machine now reports under another name
    ///
    /// The old name is retired. Its history, its hardware and what the site set for it follow to the new one.
    Rename {
        /// The name that the collector knows
        old: NodeName,
        /// The name that its agent now gives
        new: NodeName,
        #[command(flatten)]
        config: ConfigPath,
    },
    /// Remove retired or mistyped nodes from the inventory
    ///
    /// Their history goes too, and their outages stay. Nothing changes in the scheduler.
    Forget(Hosts),
}

#[derive(Debug, clap::Args)]
pub struct Hosts {
    /// The nodes, such as gpu[01-16],login1
    hostlist: Hostlist,
    #[command(flatten)]
    config: ConfigPath,
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        let only_burn_in = matches!(self, Self::Release { burn_in: true, .. });
        let (order, Hosts { hostlist, config }) = match self {
            Self::Apply { hostlist, config } => {
                let statuses = carry_out(&config.path, hostlist.as_ref(), |admin| admin.apply(hostlist.as_ref()))?;
                let stuck = |status: &Status| !status.is_fine() && !status.in_hand;
                return Ok(statuses.map_or(ExitCode::FAILURE, |statuses| status(statuses.iter().any(stuck))));
            }
            Self::Rename { old, new, config } => {
                let both = format!("{old},{new}").parse()?;
                return carry_out(&config.path, Some(&both), |admin| admin.rename(&old, &new)).map(exit_code);
            }
            Self::Forget(hosts) => return forget(&hosts),
            Self::Accept(hosts) => (Order::Accept, hosts),
            Self::Retire(hosts) => (Order::Retire, hosts),
            Self::Hold { hosts, time } => (Order::Hold(Hold { until: time.map(|time| now().after(time)) }), hosts),
            Self::Release { hosts, skip_check: true, .. } => (Order::ReleaseUnchecked, hosts),
            Self::Release { hosts, .. } => (Order::Release, hosts),
        };
        let give = |admin: &Admin| {
            let summary = if only_burn_in { admin.end_burn_in(&hostlist) } else { admin.order(order, &hostlist) }?;
            name_unknown(&hostlist, summary.statuses.iter().map(|(name, _)| name));
            Ok(summary)
        };
        carry_out(&config.path, Some(&hostlist), give).map(exit_code)
    }
}

fn name_unknown<'a>(hosts: &Hostlist, known: impl Iterator<Item = &'a NodeName>) {
    let known: HashSet<_> = known.map(NodeName::key).collect();
    let unknown: Vec<_> = hosts.names().filter(|name| !known.contains(&name.key())).collect();
    if !unknown.is_empty() {
        eprintln!("hwmuster: {} has never reported, and is passed over", Hostlist::fold(&unknown));
    }
}

fn forget(Hosts { hostlist, config }: &Hosts) -> Result<ExitCode> {
    let forgotten = administer(&config.path, |admin| admin.forget(hostlist))?;
    name_unknown(hostlist, forgotten.iter().map(|(name, _)| name));
    for (hosts, fate) in fold_by(forgotten.iter().map(|(name, fate)| (name, fate))) {
        say(&format!(
            "{hosts}: forgotten. If its agent reports again, {fate}. To prevent that, stop the agent, or revoke its \
             token: see `hwmuster token list`\n"
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn exit_code(statuses: Option<Vec<Status>>) -> ExitCode {
    statuses.map_or(ExitCode::FAILURE, |_| ExitCode::SUCCESS)
}

/// A command's side of the lanes.
struct Terminal {
    config: Arc<Config>,
    /// Its output is a file or JSON, and only the history tells what it did.
    is_quiet: bool,
}

impl Terminal {
    fn run<T>(&self, command: impl FnOnce(&Admin) -> Result<T>) -> Result<T> {
        command(&Admin(Lanes { env: self, store: &Store::open(&self.config)?, heard: &Heard::default() }))
    }
}

impl Environment for Terminal {
    fn config(&self) -> Arc<Config> {
        self.config.clone()
    }

    fn announce(&self, entry: &Entry) {
        use EventKind::{Fenced, Ordered, Unfenced, Written};
        if !self.is_quiet && (entry.node.is_none() || matches!(entry.event.kind, Ordered | Fenced | Unfenced | Written))
        {
            // Output that cannot be written is no reason to stop in the middle of a change.
            let event = Event { by: None, ..entry.event.clone() };
            say(&format!("{}\n", Entry { event, ..entry.clone() })).ok();
        }
    }

    fn logs(&self) -> bool {
        false
    }

    fn lock(&self, store: &Store, lock: Lock, patience: Duration) -> Result<Option<Held>> {
        const SILENT: Duration = Duration::from_secs(10);
        match lock.take(store.dir(), patience.min(SILENT))? {
            None if patience > SILENT => {
                eprintln!("hwmuster: waiting for the collector's pass, or for another command, which may be suspended");
                lock.take(store.dir(), patience)
            }
            held => Ok(held),
        }
    }
}

pub fn administer<T>(config: &Path, command: impl FnOnce(&Admin) -> Result<T>) -> Result<T> {
    Terminal { config: Config::load(config)?.into(), is_quiet: false }.run(command)
}

pub fn administer_quietly<T>(config: &Path, command: impl FnOnce(&Admin) -> Result<T>) -> Result<T> {
    Terminal { config: Config::load(config)?.into(), is_quiet: true }.run(command)
}

/// Prints what the command does and where its nodes stand afterwards. Gives `None` if a write failed.
pub fn carry_out(
    config: &Path,
    hosts: Option<&Hostlist>,
    command: impl FnOnce(&Admin) -> Result<Summary>,
) -> Result<Option<Vec<Status>>> {
    let mut summary = administer(config, command)?;
    summary.statuses.retain(|(name, _)| hosts.is_none_or(|hosts| hosts.contains(name)));
    for (hosts, status) in fold_by(summary.statuses.iter().map(|(name, status)| (name, status.to_string()))) {
        say(&format!("{hosts}: {}\n", advice::for_hosts(&status, &hosts)))?;
    }
    summary.problems.iter().chain(&summary.unapproved).try_for_each(|problem| say(&format!("cluster: {problem}\n")))?;
    let statuses: Vec<_> = summary.statuses.into_iter().map(|(_, status)| status).collect();
    let failed = statuses.iter().any(|status| matches!(status.standing, Standing::Failed | Standing::Refused));
    Ok((!failed && !summary.cluster_failed).then_some(statuses))
}
