//! Makes reports of what a probe or lstopo printed.

use std::{fs::File, io::Read, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;

use crate::{
    affinity,
    hardware::{NodeName, Report},
    policy::Policy,
    probe::{self, Prober},
};

pub const SIZE_LIMIT_MIB: u64 = 64;

/// The text of a file, or of standard input for `-`.
pub fn text_of(path: &Path) -> Result<String> {
    let source: Box<dyn Read> = if path == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take((SIZE_LIMIT_MIB << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= SIZE_LIMIT_MIB << 20, "it is larger than the limit of {SIZE_LIMIT_MIB} MiB");
    let text = String::from_utf8(bytes).ok().context("it is not UTF-8 text; save it as that")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The file's name without `.xml` or `.json`, if that is a node's name.
pub fn name_of(path: &Path) -> Result<NodeName> {
    let is_suffix =
        path.extension().is_some_and(|end| ["xml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)));
    (if is_suffix { path.file_stem() } else { path.file_name() }).unwrap_or_default().to_string_lossy().parse()
}

/// `name` replaces the one in the file.
pub fn read(path: &Path, name: Option<&NodeName>) -> Result<Vec<Report>> {
    let reports = text_of(path).and_then(|text| parse(&text, name, name_of(path).ok().as_ref()));
    reports.with_context(|| format!("cannot use {}", path.display()))
}

/// Exactly what `--probe --format json` printed.
pub fn one_report(path: &Path) -> Result<Report> {
    let read = || {
        let report: Report = serde_json::from_str(&text_of(path)?)?;
        report.check().map(|()| report)
    };
    read().with_context(|| format!("cannot read {} as a report from `hwmuster --probe --format json`", path.display()))
}

/// Checked reports, without shares, from hwloc XML, a report or a list of reports. XML that holds no host name gets
/// the `fallback`.
pub fn parse(text: &str, name: Option<&NodeName>, fallback: Option<&NodeName>) -> Result<Vec<Report>> {
    let not_ours =
        "it is JSON, but not from `hwmuster --probe --format json` or `hwmuster scan HOSTLIST --format json`";
    let mut reports = match text.trim_start().chars().next() {
        Some('{') => vec![serde_json::from_str::<Report>(text).context(not_ours)?],
        Some('[') => serde_json::from_str(text).context(not_ours)?,
        _ => vec![from_xml(text, name, fallback)?],
    };
    ensure!(!reports.is_empty(), "it lists no report");
    ensure!(name.is_none() || reports.len() == 1, "it holds {} machines, which cannot share a name", reports.len());
    for report in &mut reports {
        report.check().with_context(|| format!("the report of {} makes no sense", report.node))?;
        report.node = name.unwrap_or(&report.node).clone();
        // What the probe said of its shares is said again when they are dealt.
        let of_shares = affinity::deal(&report.hardware, &Policy::default()).findings;
        report.findings.retain(|finding| !of_shares.contains(finding));
    }
    Ok(reports)
}

fn from_xml(text: &str, name: Option<&NodeName>, fallback: Option<&NodeName>) -> Result<Report> {
    // The probe takes a file, and names a nameless machine after it.
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let path = folder.path().join(fallback.map_or(".xml".into(), |name| format!("{name}.xml")));
    std::fs::write(&path, text).context("cannot write a temporary file")?;
    let options = probe::Options {
        node: name.cloned(),
        topology: Some(path.clone()),
        nvml_library: None,
        timeout: Duration::ZERO,
        ignore_gpus: Vec::new(),
    };
    Prober::new(options).probe().map_err(|error| {
        let causes = error.chain().map(ToString::to_string);
        anyhow!(causes.filter(|cause| !cause.contains(&*path.to_string_lossy())).join(": "))
    })
}
