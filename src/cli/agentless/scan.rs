//! `hwmuster scan`

use std::{
    path::PathBuf,
    process::ExitCode,
    sync::{
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::{
    fleet::{Dates, Destination},
    hostfile,
    ssh::{Remote, Words},
};
use crate::{
    cli::{duration, saved},
    hardware::{Hostlist, NodeName, Report, Text, counted},
};

#[derive(Debug, clap::Args)]
pub struct Scan {
    /// Host names or hostlists, with # for comments; - reads standard input
    hostfile: PathBuf,
    /// The command that reaches a host; it is given the host's name and a command line
    #[arg(long, short = 'e', value_name = "COMMAND", default_value = "ssh -o BatchMode=yes -o ConnectTimeout=10")]
    ssh: Words,
    /// How to run hwmuster on a host; one that lacks it is asked with lstopo
    #[arg(long, value_name = "COMMAND", default_value = "hwmuster")]
    remote_hwmuster: Words,
    /// How many hosts to probe at once
    #[arg(long, short, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=200))]
    jobs: u16,
    /// How long one host may take
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    destination: Destination,
}

impl Scan {
    pub fn run(self) -> Result<ExitCode> {
        let hosts = (saved::text_of(&self.hostfile).and_then(|text| hostfile::parse(&text)))
            .with_context(|| format!("cannot use the host file {}", self.hostfile.display()))?;
        self.destination.check()?;
        let remote = Remote { ssh: self.ssh, hwmuster: self.remote_hwmuster, deadline: self.timeout };
        let answers = probe_all(&remote, &hosts, self.jobs.into());

        let missed =
            hosts.iter().zip(&answers).filter(|(_, report)| report.is_none()).map(|(host, _)| host).collect_vec();
        ensure!(missed.len() < hosts.len(), "no host could be probed");
        let code = self.destination.deliver(answers.into_iter().flatten().collect(), &Dates::new(), !missed.is_empty());
        if !missed.is_empty() {
            eprintln!("{} could not be probed: {}", counted(missed.len(), "host"), Hostlist::fold(missed));
        }
        code
    }
}

/// Tells of each host as it ends, and gives the reports in the order of `hosts`.
fn probe_all(remote: &Remote, hosts: &[NodeName], jobs: usize) -> Vec<Option<Report>> {
    let (next, (sender, answers)) = (&AtomicUsize::new(0), mpsc::channel());
    let mut reports = vec![None; hosts.len()];
    thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, jobs.min(hosts.len())) {
            let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let mut places = places.take_while(|&place| place < hosts.len());
            scope.spawn(move || places.try_for_each(|place| sender.send((place, remote.probe(&hosts[place]))).ok()));
        }
        for ((place, answer), done) in answers.into_iter().zip(1..) {
            let outcome = match &answer {
                Ok(report) => report.hardware.summary(),
                Err(error) => format!("failed: {}", Text::from(format!("{error:#}"))),
            };
            eprintln!("[{done}/{}] {}: {outcome}", hosts.len(), hosts[place]);
            reports[place] = answer.ok();
        }
    });
    reports
}
