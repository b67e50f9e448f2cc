//! `hwmuster import`

use std::{
    collections::HashMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};

use super::fleet::{Dates, Destination};
use crate::{
    cli::saved,
    drift::Time,
    hardware::{NodeName, Report, Text},
};

#[derive(Debug, clap::Args)]
pub struct Import {
    /// hwloc XML, or JSON from --probe or scan; - reads standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The name of the one machine [default: the host name in the file]
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
    /// Name each machine after its file: gpu17.xml is gpu17
    #[arg(long, conflicts_with = "node")]
    name_by_file: bool,
    #[command(flatten)]
    destination: Destination,
}

impl Import {
    pub fn run(self) -> Result<ExitCode> {
        ensure!(
            self.node.is_none() || self.files.len() == 1,
            "--node names one machine. For several, use --name-by-file"
        );
        self.destination.check()?;
        let (mut reports, mut missed) = (Vec::<Report>::new(), false);
        let (mut seen, mut dates) = (HashMap::new(), Dates::new());
        for path in &self.files {
            let found = self.read(path).unwrap_or_else(|error| {
                eprintln!("{}", Text::from(format!("{error:#}")));
                missed = true;
                Vec::new()
            });
            for report in found {
                // Nothing tells which of the two is right, so neither may reach a scheduler.
                if let Some(other) = seen.insert(report.node.key(), path) {
                    let (name, other, path) = (&report.node, other.display(), path.display());
                    anyhow::bail!("both {other} and {path} describe {name}. Leave one out, or use --name-by-file");
                }
                dates.extend(saved_at(path).map(|time| (report.node.clone(), time)));
                reports.push(report);
            }
        }
        ensure!(!reports.is_empty(), "no file could be used");
        reports.sort_by_cached_key(|report| report.node.natural_order());
        self.destination.deliver(reports, &dates, missed)
    }

    fn read(&self, path: &Path) -> Result<Vec<Report>> {
        let by_file = self.name_by_file.then(|| saved::name_of(path)).transpose();
        let by_file = by_file.with_context(|| format!("cannot name a node after {}", path.display()))?;
        saved::read(path, by_file.as_ref().or(self.node.as_ref()))
    }
}

/// A pipe has no such time.
fn saved_at(path: &Path) -> Option<Time> {
    let file = if path == "-" { Path::new("/dev/stdin") } else { path }.metadata().ok()?;
    file.is_file().then(|| Time(file.mtime()))
}
