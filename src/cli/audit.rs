//! `hwmuster audit`

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use itertools::Itertools;
use serde_json::json;

use super::{print, print_bytes, print_json, reports, status};
use crate::{
    fabric::{self, Reporter, Tree},
    hardware::{Text, counted},
    scheduler::slurm::{Finding, Findings, Offline, Reported, Settings, Verdict, Version, fold},
};

#[derive(Debug, clap::Args)]
pub struct Audit {
    /// JSON from --probe or scan, or hwloc XML; - reads standard input
    #[arg(required_unless_present = "fabric", value_name = "REPORT")]
    reports: Vec<PathBuf>,
    /// Compare topology.conf or topology.yaml with this output of ibnetdiscover; repeat it for each subnet
    #[arg(long, value_name = "DUMP")]
    fabric: Vec<PathBuf>,
    /// slurm.conf, with Slurm's other files beside it [default: $SLURM_CONF, else the usual places]
    #[arg(long, value_name = "FILE")]
    slurm_conf: Option<PathBuf>,
    /// Judge for this Slurm, such as 22.05 [default: the installed one, else the newest]
    #[arg(long, value_name = "VERSION")]
    slurm_version: Option<Version>,
    /// A node that has no report needs no attention
    #[arg(long)]
    partial: bool,
    /// Also show what works and could be better
    #[arg(long)]
    advice: bool,
    /// Name each machine after its file: gpu17.xml is gpu17
    #[arg(long)]
    name_by_file: bool,
    /// What to print; a patch is for `patch -p1` in the folder of slurm.conf
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Patch,
}

impl Audit {
    pub fn run(self) -> Result<ExitCode> {
        let settings = Settings { conf: self.slurm_conf.clone(), version: self.slurm_version, ..Settings::default() };
        let read = if self.reports.is_empty() {
            reports::Fleet::default()
        } else {
            reports::read(&self.reports, self.name_by_file)?
        };
        let reporters = read.sound.iter().map(|Reported { node, name, .. }| {
            let name = name.as_ref().and_then(|name| name.parse().ok());
            Reporter::new(name.as_ref().unwrap_or(&node.name), &node.hardware, &node.identity)
        });
        let tree = if self.fabric.is_empty() {
            Tree::default()
        } else {
            fabric::tree_of(&self.fabric, &reporters.collect_vec())?
        };
        let audit = Offline::new(&settings, &read.sound, &tree)?;
        let found = audit.findings()?;
        let mut remarks = read.left_out;
        let is_lacking = !remarks.is_empty() || found.is_incomplete;
        remarks.extend(self.gaps(&found));
        let is_unchecked = found.nodes.values().all(Vec::is_empty) && found.nameless.is_empty();
        let is_lacking = is_lacking || is_unchecked || (!self.partial && !found.unreported.is_empty());
        let has_mistakes = found.all.iter().any(|(finding, _)| finding.is_wrong());
        remarks.extend(audit.is_version_assumed.then(|| {
            format!("Slurm's version is not known, so {} is assumed. Give yours with --slurm-version", audit.version)
        }));
        match self.format {
            Format::Text => print(&self.text(&found, &remarks, audit.version))?,
            Format::Json => print_json(&self.json(&found, &remarks, audit.version))?,
            Format::Patch => {
                remarks.iter().for_each(|remark| eprintln!("{remark}."));
                if has_mistakes {
                    print_patch(&audit, &found)?;
                }
            }
        }
        Ok(status(has_mistakes || is_lacking))
    }

    /// What was not compared.
    fn gaps(&self, found: &Findings) -> Vec<String> {
        let partial = if self.partial { "" } else { ". Add theirs, or give --partial" };
        let gaps = [
            (&found.unreported, format!("no report, so only the files were checked{partial}")),
            (
                &found.nameless,
                "named by an address, which no report has. Name a file so, and give --name-by-file".into(),
            ),
            (&found.undefined, "no NodeName line defines it, so its report was not used".into()),
        ];
        let gaps = gaps.into_iter().filter(|(names, _)| !names.is_empty());
        gaps.map(|(names, text)| format!("{}: {text}", list(names))).collect()
    }

    fn shown<'a>(&self, found: &'a Findings) -> impl Iterator<Item = &'a (Finding, Option<String>)> + use<'a> {
        let advice = self.advice;
        found.all.iter().filter(move |(finding, _)| advice || finding.verdict != Verdict::Advice)
    }

    /// The mistakes come last, where a terminal still shows them.
    fn text(&self, found: &Findings, remarks: &[String], version: Version) -> String {
        // All mistakes rank alike, and so stay in the order of the files.
        let rank = |verdict: Verdict| verdict.effect().map_or(Ok(verdict), |_| Err(()));
        let mut text = self.shown(found).sorted_by_key(|it| rank(it.0.verdict)).map(|it| line(it, version)).join("");
        text.extend(remarks.iter().map(|remark| format!("{remark}.\n")));
        let count = |word| found.all.iter().filter(|it| it.0.verdict.word() == word).count();
        let compared = counted(found.nodes.values().map(Vec::len).sum(), "node");
        let hidden = if self.advice || count("advice") == 0 { "" } else { " (shown with --advice)" };
        let is_curable = found.all.iter().any(|(finding, _)| finding.is_wrong() && !finding.is_of_topology());
        let cure = if is_curable { " `--format patch` prints the cure, if one is safe." } else { "" };
        let [wrong, unchecked, advice] = ["wrong", "unchecked", "advice"].map(count);
        text + &format!(
            "{compared} compared for Slurm {version}: {wrong} wrong, {unchecked} unchecked, {advice} advice{hidden}.{cure}\n"
        )
    }

    fn json(&self, found: &Findings, remarks: &[String], version: Version) -> serde_json::Value {
        let finding = |(finding, nodes): &(Finding, Option<String>)| {
            json!({
                "verdict": finding.verdict.word(),
                "file": &*finding.at.file,
                "line": finding.at.line,
                "nodes": nodes,
                "effect": finding.verdict.effect(),
                "message": finding.message(version),
            })
        };
        let of = |word| list(found.nodes.get(word).map_or(&[][..], Vec::as_slice));
        json!({
            "slurm_version": version,
            "findings": self.shown(found).map(finding).collect_vec(),
            "nodes": {
                "right": of("right"),
                "wrong": of("wrong"),
                "unchecked": of("unchecked"),
                "unreported": list(&[&found.unreported[..], &found.nameless].concat()),
                "undefined": list(&found.undefined),
            },
            "remarks": remarks,
        })
    }
}

fn line((finding, nodes): &(Finding, Option<String>), version: Version) -> String {
    let nodes = nodes.as_ref().map(|list| format!("{}: ", Text::line(list, usize::MAX))).unwrap_or_default();
    format!("{}: {}: {nodes}{}.\n", finding.at, finding.verdict.word(), finding.message(version))
}

fn list(names: &[String]) -> String {
    Text::line(&fold(names.iter().map(String::as_str)), usize::MAX)
}

fn print_patch(audit: &Offline, found: &Findings) -> Result<()> {
    match audit.patch()? {
        Ok(patch) => {
            if !found.unreported.is_empty() {
                eprintln!("Where a cure depends on the hardware, a node that has no report keeps its lines.");
            }
            let left = found.all.iter().filter(|(finding, _)| finding.is_of_topology());
            left.for_each(|it| eprint!("No patch changes the topology. {}", line(it, audit.version)));
            print_bytes(&patch)
        }
        Err(obstacles) => {
            let mistakes = found.all.iter().filter(|it| it.0.is_wrong()).map(|it| it.0.line(audit.version));
            mistakes.filter(|mistake| !obstacles.contains(mistake)).for_each(|mistake| eprintln!("{mistake}."));
            obstacles.iter().for_each(|obstacle| eprintln!("There is no safe patch. {obstacle}."));
            Ok(())
        }
    }
}
