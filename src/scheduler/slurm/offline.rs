//! `hwmuster audit`: the site's files and some reports, with no controller and no collector.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    io::ErrorKind,
    net::IpAddr,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;
use similar::TextDiff;

use super::{
    audit::{self, Audit, Subject, patch},
    definition::Dialect,
    finding::{Finding, Location, Rewrite, Verdict},
    lint::{self, Dynamic, Lint},
    managed::Managed,
    names::Names,
    pairs::fold,
    rewrite,
    settings::Settings,
    site::Site,
    source::{GRES_FILE, NODES_FILE, Reading},
    tools::Tools,
    topology::{Cables, Networks, NodeFinding},
    version::Version,
};
use crate::{fabric::Tree, hardware::Text, scheduler::DesiredNode};

/// A cure of the files can show further mistakes, and one of the nodes then follows.
const PATCH_ROUNDS: usize = 6;

type Texts = BTreeMap<Arc<str>, Vec<u8>>;

/// A report, and the name of its file if that is to name the node.
pub struct Reported {
    pub node: DesiredNode,
    pub name: Option<String>,
    /// Its topology had no PCI devices.
    pub is_blind: bool,
}

pub struct Offline<'a> {
    conf: PathBuf,
    settings: &'a Settings,
    reports: &'a [Reported],
    /// Empty without a dump.
    tree: &'a Tree,
    pub version: Version,
    /// Nothing told the version, so it is the newest.
    pub is_version_assumed: bool,
}

/// What the audit found.
pub struct Findings {
    /// Each with the nodes that it is about, as a hostlist, in the order of the files.
    pub all: Vec<(Finding, Option<String>)>,
    /// The nodes that have a report, or without any reports a cable, by their gravest verdict.
    pub nodes: BTreeMap<&'static str, Vec<String>>,
    pub unreported: Vec<String>,
    /// Those whose only name is an address, which no report has.
    pub nameless: Vec<String>,
    /// The reports whose node no line defines.
    pub undefined: Vec<String>,
    /// An included file could not be read.
    pub is_incomplete: bool,
}

impl<'a> Offline<'a> {
    pub fn new(settings: &'a Settings, reports: &'a [Reported], tree: &'a Tree) -> Result<Self> {
        let conf = settings.find_conf().context("found no slurm.conf. Name it with --slurm-conf")?;
        let conf = if conf.is_dir() { conf.join("slurm.conf") } else { conf };
        let known = settings.version.or_else(|| Tools::new(settings, conf.clone()).installed_version(false));
        Ok(Self {
            conf,
            settings,
            reports,
            tree,
            version: known.unwrap_or(Version::NEWEST),
            is_version_assumed: known.is_none(),
        })
    }

    fn read(&self, texts: &Texts) -> Result<(Site, Lint)> {
        let site = Site::read_as(&self.conf, Reading::Offline(texts))?;
        let lint = lint::check(&site, &Managed::default(), Dynamic::Unknown, self.version);
        Ok((site, lint))
    }

    /// Each node that the site defines with its report, and the names of the reports that are left.
    fn subjects<'s>(&'s self, site: &'s Site) -> Result<(Vec<Subject<'s>>, Vec<String>)> {
        let (names, mut reports, mut left) = (Names::new(site, [].into_iter()), HashMap::new(), Vec::new());
        for report @ Reported { node, name, .. } in self.reports {
            let own = name.clone().filter(|name| site.nodes.contains_key(name));
            let name =
                own.map_or_else(|| names.of(&node.name), Ok).map_err(|clash| anyhow!("{}: {clash}", node.name))?;
            if !site.nodes.contains_key(&name) {
                left.push(report);
            } else if reports.insert(name.clone(), report).is_some() {
                bail!("two reports are of {}. Leave one out, or use --name-by-file", Text::from(name));
            }
        }
        // A slurmd that finds no line for its host takes that of localhost.
        let local =
            "localhost".parse().ok().and_then(|it| names.of(&it).ok()).filter(|name| site.nodes.contains_key(name));
        if let Some(name) = local.filter(|name| left.len() == 1 && !reports.contains_key(name)) {
            reports.extend(left.pop().map(|report| (name, report)));
        }
        let subject = |(name, &index): (&'s String, &usize)| {
            // Several slurmd may run on one host.
            let line = &site.node_lines[index];
            let has_one_host = || line.written.get("NodeHostname").is_some_and(|list| !list.contains(['[', ',']));
            let report = reports.get(name).or_else(|| has_one_host().then(|| reports.get(line.names.first()?))?);
            Subject { name, node: report.map(|it| &it.node), is_blind: report.is_some_and(|it| it.is_blind) }
        };
        Ok((site.nodes.iter().map(subject).collect(), left.iter().map(|report| report.node.name.to_string()).collect()))
    }

    fn audits(&self, site: &Site, subjects: &[Subject]) -> Vec<Audit> {
        audit::of(subjects, site, Dialect { version: self.version, settings: self.settings, site: Some(site) })
    }

    /// What is untrue of the switches and blocks, and the nodes whose cables were compared.
    fn topology<'s>(&self, site: &Site, subjects: &[Subject<'s>]) -> (Vec<NodeFinding>, HashSet<&'s str>) {
        let domains = subjects.iter().filter_map(|it| Some((it.name.to_owned(), it.node?.identity.nvlink_domain?)));
        let cables = Cables::new(self.tree, &Names::new(site, [].into_iter()), domains.collect());
        let networks = Networks::of(site, None, self.version);
        let mut found = networks.compare(&cables, &|node| site.nodes.contains_key(node));
        found.extend(networks.unplaced(site, &Managed::default()));
        found.extend(networks.disuse(&cables).map(|finding| (finding, Vec::new())));
        let names = subjects.iter().map(|subject| subject.name);
        (found, names.filter(|name| networks.has_switches() && cables.leaf(name).is_some()).collect())
    }

    pub fn findings(&self) -> Result<Findings> {
        let (site, lint) = self.read(&Texts::new())?;
        let (subjects, undefined) = self.subjects(&site)?;
        let audits = self.audits(&site, &subjects);
        let (topology, cabled) = self.topology(&site, &subjects);
        let places =
            topology.iter().flat_map(|(it, nodes)| nodes.iter().map(move |node| (&**node, it))).into_group_map();
        let is_loadable = lint.findings.iter().all(|finding| !finding.is_wrong());
        let (mut about, mut nodes) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for (&Subject { name, node, .. }, audit) in subjects.iter().zip(&audits) {
            let findings = || audit.findings().chain(places.get(name).into_iter().flatten().copied());
            let verdicts = findings().map(|finding| finding.verdict).filter(|&it| it != Verdict::Advice);
            let verdict = verdicts.fold(if is_loadable { Verdict::Right } else { Verdict::Unchecked }, Verdict::max);
            let is_said = |it: &&Finding| {
                it.verdict != Verdict::Right
                    || (is_loadable && !places.get(name).is_some_and(|it| it.iter().any(|it| it.is_wrong())))
            };
            findings().filter(is_said).for_each(|finding| about.entry(finding).or_default().push(name));
            let is_compared = node.is_some() || (self.reports.is_empty() && cabled.contains(name));
            nodes.entry(verdict.word()).or_default().extend(is_compared.then(|| name.to_owned()));
        }
        let of_nodes = about.into_iter().map(|(finding, names)| (finding.clone(), Some(fold(names))));
        let of_no_node = topology.iter().filter(|(_, nodes)| nodes.is_empty()).map(|(finding, _)| finding.clone());
        let all = lint.findings.into_iter().chain(of_no_node).map(|finding| (finding, None)).chain(of_nodes);
        let order = |at: &Location| (*at.file != site.conf, at.clone());
        let all = all.sorted_by_cached_key(|(finding, _)| order(&finding.at)).dedup().collect();
        let is_nameless = |name: &&str| {
            name.parse::<IpAddr>().is_ok()
                && site.line_of(name).is_some_and(|it| it.written.get("NodeHostname").is_none())
        };
        // With a dump alone, no report is expected.
        let (nameless, unreported) = subjects
            .iter()
            .filter(|it| it.node.is_none() && !self.reports.is_empty())
            .map(|it| it.name)
            .partition::<Vec<_>, _>(is_nameless);
        let [nameless, unreported] = [nameless, unreported].map(|names| names.into_iter().map(String::from).collect());
        let is_incomplete = site.is_incomplete();
        Ok(Findings { all, nodes, unreported, nameless, undefined, is_incomplete })
    }

    /// A unified diff after which the audit finds no mistake, or why there is none that is safe.
    pub fn patch(&self) -> Result<Result<Vec<u8>, Vec<String>>> {
        let (dir, mut texts) = (Site::empty(&self.conf).dir, Texts::new());
        let mut obstacles = vec!["each cure leads to another mistake".to_owned()];
        for _ in 0..PATCH_ROUNDS {
            let rewrites = match self.next_rewrites(&texts)? {
                Ok(rewrites) if rewrites.is_empty() => return diff(&dir, &texts).map(Ok),
                Ok(rewrites) => rewrites,
                Err(found) => {
                    obstacles = found;
                    break;
                }
            };
            for (file, rewrites) in rewrites
                .iter()
                .into_group_map_by(|rewrite| rewrite.at().file.clone())
                .into_iter()
                .sorted_by_key(|it| it.0.clone())
            {
                let old = texts
                    .get(&file)
                    .cloned()
                    .map_or_else(|| original(&dir, &file).map(Option::unwrap_or_default), Ok)?;
                let is_text = || "has a line to change that is not UTF-8";
                match check_patchable(&dir, &file).and_then(|()| rewrite::apply(&old, &rewrites).ok_or_else(is_text)) {
                    Ok(new) => texts.insert(file, new),
                    Err(cause) => return Ok(Err(vec![format!("{} {cause}", Text::from(&*file))])),
                };
            }
        }
        Ok(Err(obstacles))
    }

    /// The files as a whole come first, since the nodes are judged by what can be read of them.
    fn next_rewrites(&self, texts: &Texts) -> Result<Result<Vec<Rewrite>, Vec<String>>> {
        let (site, lint) = self.read(texts)?;
        if !lint.rewrites.is_empty() {
            return Ok(Ok(lint.rewrites));
        }
        let is_incomplete = site.is_incomplete();
        let blocks = |it: &&Finding| it.is_wrong() || (is_incomplete && it.verdict == Verdict::Unchecked);
        let mut obstacles = lint.findings.iter().filter(blocks).map(|finding| finding.line(self.version)).collect_vec();
        let (subjects, _) = self.subjects(&site)?;
        let audits = self.audits(&site, &subjects);
        if obstacles.is_empty() {
            let stuck =
                subjects.iter().zip(&audits).filter_map(|(subject, audit)| Some((audit.obstacle()?, subject.name)));
            let stuck = stuck.into_group_map().into_iter().sorted();
            obstacles.extend(stuck.map(|(cause, names)| format!("{}: {cause}", Text::line(&fold(names), usize::MAX))));
        }
        let is_right = audits.iter().flat_map(Audit::findings).all(|finding| !finding.is_wrong());
        if !obstacles.is_empty() || is_right {
            return Ok(if obstacles.is_empty() { Ok(Vec::new()) } else { Err(obstacles) });
        }
        Ok(patch::rewrites(&site, &subjects, &audits).map_err(|obstacle| vec![obstacle]))
    }
}

fn check_patchable(dir: &Path, file: &str) -> Result<(), &'static str> {
    let path = Path::new(file);
    if !path.components().all(|part| matches!(part, Component::Normal(_))) {
        Err("is outside the folder of slurm.conf")
    } else if path.ancestors().any(|part| part != Path::new("") && dir.join(part).is_symlink()) {
        Err("is a symbolic link, which `patch` does not follow")
    } else if [NODES_FILE, GRES_FILE].contains(&file) {
        Err("is written by the collector. See `hwmuster plan`")
    } else if file.contains(|c: char| c.is_control() || c == '\u{fffd}') {
        Err("has a name that does not fit in a patch")
    } else {
        Ok(())
    }
}

/// `None` if there is no such file.
fn original(dir: &Path, file: &str) -> Result<Option<Vec<u8>>> {
    match fs::read(dir.join(file)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", dir.join(file).display())),
    }
}

fn diff(dir: &Path, texts: &Texts) -> Result<Vec<u8>> {
    let mut patch = Vec::new();
    for (file, new) in texts {
        let old = original(dir, file)?;
        // After a tab, `patch` knows where a name with spaces ends.
        let name = |side| format!("{side}/{file}{}", if file.contains(' ') { "\t" } else { "" });
        let old_name = if old.is_some() { name("a") } else { "/dev/null".into() };
        let [old, new] = [old.as_deref().unwrap_or_default(), new]
            .map(|text| text.split_inclusive(|&byte| byte == b'\n').collect_vec());
        let diff = TextDiff::configure().newline_terminated(true).diff_slices(&old, &new);
        for (nth, hunk) in diff.unified_diff().iter_hunks().enumerate() {
            patch.extend(if nth == 0 { format!("--- {old_name}\n+++ {}\n", name("b")) } else { String::new() }.bytes());
            hunk.to_writer(&mut patch)?;
        }
    }
    Ok(patch)
}
