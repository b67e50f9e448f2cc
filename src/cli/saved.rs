//! Makes reports of what a probe or lstopo printed.

use std::{fs::File, io::Read, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use serde_json::value::RawValue;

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
    // Most reports fit, and so take one read.
    let mut bytes = Vec::with_capacity(64 << 10);
    source.take((SIZE_LIMIT_MIB << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= SIZE_LIMIT_MIB << 20, "it is larger than the limit of {SIZE_LIMIT_MIB} MiB");
    let text = String::from_utf8(bytes).ok().context("it is not UTF-8 text; save it as that")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The file's name without `.xml` or `.json`.
pub fn stem_of(path: &Path) -> String {
    let is_suffix =
        path.extension().is_some_and(|end| ["xml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)));
    (if is_suffix { path.file_stem() } else { path.file_name() }).unwrap_or_default().to_string_lossy().into_owned()
}

pub fn name_of(path: &Path) -> Result<NodeName> {
    stem_of(path).parse()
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
    parse_each(text, name, fallback, |mut report| {
        // What the probe said of its shares is said again when they are dealt.
        let of_shares = affinity::deal(&report.hardware, &Policy::default()).findings;
        report.findings.retain(|finding| !of_shares.contains(finding));
        report
    })
}

/// Gives each report to `keep` before the next is parsed.
pub fn parse_each<T>(
    text: &str,
    name: Option<&NodeName>,
    fallback: Option<&NodeName>,
    mut keep: impl FnMut(Report) -> T,
) -> Result<Vec<T>> {
    let not_ours =
        "it is JSON, but not from `hwmuster --probe --format json` or `hwmuster scan HOSTLIST --format json`";
    let mut check = |mut report: Report| {
        report.check().with_context(|| format!("the report of {} makes no sense", report.node))?;
        report.node = name.cloned().unwrap_or(report.node);
        anyhow::Ok(keep(report))
    };
    match text.trim_start().chars().next() {
        Some('{') => Ok(vec![check(serde_json::from_str(text).context(not_ours)?)?]),
        Some('[') => {
            let list: Vec<&RawValue> = serde_json::from_str(text).context(not_ours)?;
            ensure!(!list.is_empty(), "it lists no report");
            let parse = |(item, nth): (&&RawValue, usize)| {
                check(serde_json::from_str(item.get()).with_context(|| format!("item {nth}")).context(not_ours)?)
            };
            let all = list.iter().zip(1..).map(parse).try_collect()?;
            ensure!(name.is_none() || list.len() == 1, "it holds {} machines, which cannot share a name", list.len());
            Ok(all)
        }
        _ => Ok(vec![check(from_xml(text, name, fallback)?)?]),
    }
}

fn from_xml(text: &str, name: Option<&NodeName>, fallback: Option<&NodeName>) -> Result<Report> {
    // The probe takes a file, and names a nameless machine after it.
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let path = folder.path().join(fallback.map_or(".xml".into(), |name| format!("{name}.xml")));
    std::fs::write(&path, text).context("cannot write a temporary file")?;
    let options = probe::Options {
        node: name.cloned(),
        topology: Some(path.clone()),
        sysfs_root: None,
        nvml_library: None,
        timeout: Duration::ZERO,
        ignore_gpus: Vec::new(),
        kernel_log: None,
    };
    Prober::new(options).probe().map_err(|error| {
        let causes = error.chain().map(ToString::to_string);
        anyhow!(causes.filter(|cause| !cause.contains(&*path.to_string_lossy())).join(": "))
    })
}
