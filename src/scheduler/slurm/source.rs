//! Reads one of Slurm's files with all that it includes.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use itertools::Itertools;

use super::{
    finding::{At, Effect, Finding, Location, Rewrite, Verdict},
    pairs::Pairs,
    syntax::{false_space, logical_lines, with_plain_spaces},
    version::Version,
};
use crate::hardware::Text;

/// Our files, which slurm.conf and gres.conf include.
pub const NODES_FILE: &str = "hwmuster-nodes.conf";
pub const GRES_FILE: &str = "hwmuster-gres.conf";
/// Ours too, where the site has us write its topology.
pub const TOPOLOGY_FILE: &str = "hwmuster-topology.conf";
pub const TOPOLOGY_CONF: &str = "topology.conf";
pub const TOPOLOGY_YAML: &str = "topology.yaml";
/// These hold for a file together with all that it includes.
const SIZE_LIMIT_MIB: u64 = 64;
const INCLUDE_LIMIT: usize = 1000;
const WORD_LIMIT: usize = 2_000_000;
const MISTAKE_LIMIT: usize = 50_000;
/// The keys that start a line with several pairs.
const LISTS: [&str; 9] = [
    "NodeName",
    "PartitionName",
    "NodeSet",
    "DownNodes",
    "FrontendName",
    "Name",
    "SwitchName",
    "BlockName",
    "RingName",
];

#[derive(Clone, Debug)]
pub struct Line {
    pub at: Location,
    pub pairs: Pairs,
}

/// Whose files these are.
#[derive(Clone, Copy)]
pub enum Reading<'a> {
    /// The controller's. Our own file is noted where it is included, and not read.
    InPlace,
    /// Perhaps a copy on another machine, all of which is the site's. These texts stand in for files, by their names.
    Offline(&'a BTreeMap<Arc<str>, Vec<u8>>),
}

#[derive(Debug, Default)]
pub struct Source {
    pub lines: Vec<Line>,
    /// What Slurm's parser would stop at or misread.
    pub mistakes: Vec<Finding>,
    pub rewrites: Vec<Rewrite>,
    /// The includes that were not read as they are written.
    pub doubts: Vec<Finding>,
    /// The includes with a wildcard, which Slurm does not expand.
    globs: Vec<Location>,
    /// An included file is only on the cluster.
    pub is_incomplete: bool,
    pub our_include: Option<Include>,
    /// Slurm's commands wait a minute for an included file that is missing.
    pub stalls: bool,
}

#[derive(Debug)]
pub struct Include {
    pub at: Location,
    /// How many of [`Source::lines`] come before it.
    pub position: usize,
    /// It has no folder, so configless mode ships the file.
    pub bare: bool,
}

impl Line {
    /// It is about the whole cluster, and not one node, partition or the like.
    pub fn is_setting(&self) -> bool {
        LISTS.iter().all(|key| self.pairs.head(key).is_none())
    }
}

impl Source {
    /// `ours` is the name of our file beside this one. `effect` is that of a line that cannot be parsed.
    pub fn read(path: &Path, ours: &str, effect: Effect, reading: Reading) -> io::Result<Self> {
        let dir = path.parent().unwrap_or(Path::new("/"));
        let (open, cluster, source) = Default::default();
        let mut reader = Reader { dir, ours, effect, reading, open, cluster, files: 0, bytes: 0, words: 0, source };
        reader.file(path)?;
        Ok(reader.source)
    }

    /// In place of a file that slurmctld needs. A copy of the folder may only lack it.
    pub fn missing(name: &str, reading: Reading) -> Self {
        let (at, mut source) = (Location::of_file(name), Self { is_incomplete: true, ..Self::default() });
        match reading {
            Reading::InPlace => {
                source.mistakes.push(at.wrong(Effect::ControllerStops, "it is missing").then("Make it"))
            }
            Reading::Offline(_) => source.doubts.push(at.says(Verdict::Unchecked, "it is not beside slurm.conf")),
        }
        source
    }

    /// Each line is in `lines` as its writer saw it.
    pub fn is_whole(&self) -> bool {
        self.mistakes.len() == self.rewrites.len() && !self.is_incomplete
    }

    pub fn wildcards(&self, effect: Effect, version: Version) -> impl Iterator<Item = Finding> {
        let verdict = if version >= Version::SKIPS_GLOBS { Verdict::Advice } else { Verdict::Wrong(effect) };
        let text = "Include takes no wildcard, and reads nothing here";
        self.globs.iter().map(move |at| at.says(verdict, text).then("Name each file"))
    }

    /// Each setting's last value.
    pub fn settings(&self) -> Pairs {
        let pairs = self.lines.iter().rev().filter(|line| line.is_setting()).flat_map(|line| line.pairs.iter().rev());
        pairs.unique_by(|(key, _)| key.to_ascii_lowercase()).collect_vec().into_iter().rev().collect()
    }

    /// The line that decides a setting.
    pub fn setting(&self, key: &str) -> Option<&Line> {
        self.lines.iter().rfind(|line| line.pairs.head(key).is_some())
    }

    /// The lines that start with this key, each with its value.
    pub fn starting<'a>(&'a self, key: &'a str) -> impl Iterator<Item = (&'a str, &'a Line)> {
        self.lines.iter().filter_map(move |line| Some((line.pairs.head(key)?, line)))
    }
}

pub fn read_if_present(path: &Path) -> anyhow::Result<Option<String>> {
    match read_bytes(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => {
            let bytes = read.with_context(|| format!("cannot read {}", path.display()))?;
            Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
        }
    }
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > SIZE_LIMIT_MIB << 20 {
        return Err(io::Error::other(format!("it is not a plain file of up to {SIZE_LIMIT_MIB} MiB")));
    }
    fs::read(path)
}

/// Unlike other errors, this one ends the reading.
fn past_limit(what: String) -> io::Error {
    io::Error::new(io::ErrorKind::QuotaExceeded, format!("with its includes, it is past the limit of {what}"))
}

struct Reader<'a> {
    /// Relative includes start here, whichever file names them.
    dir: &'a Path,
    ours: &'a str,
    effect: Effect,
    reading: Reading<'a>,
    open: Vec<PathBuf>,
    cluster: Option<String>,
    files: usize,
    bytes: u64,
    words: usize,
    source: Source,
}

impl Reader<'_> {
    fn file(&mut self, path: &Path) -> io::Result<()> {
        let name: PathBuf = path.strip_prefix(self.dir).unwrap_or(path).components().collect();
        let file: Arc<str> = name.to_string_lossy().trim_start_matches("./").into();
        let (real, bytes) = match self.reading {
            Reading::Offline(texts) if texts.contains_key(&file) => (path.to_owned(), texts[&file].clone()),
            _ => (path.canonicalize()?, read_bytes(path)?),
        };
        if self.open.contains(&real) {
            return Err(io::Error::other("it includes itself"));
        }
        (self.files, self.bytes) = (self.files + 1, self.bytes + bytes.len() as u64);
        if self.files > INCLUDE_LIMIT || self.bytes > SIZE_LIMIT_MIB << 20 {
            return Err(past_limit(format!("{INCLUDE_LIMIT} files or {SIZE_LIMIT_MIB} MiB")));
        }
        let (text, top) = (String::from_utf8_lossy(&bytes), Location { file: file.clone(), line: Some(1) });
        if text.contains('\0') {
            self.mistake(&top, "the file has zero bytes, as UTF-16 does".into(), "Save it as UTF-8");
            return Ok(());
        }
        if text.contains('\r') && !text.contains('\n') {
            self.mistake(&top, "its lines end in CR alone, which makes them one".into(), "Save it with LF");
        }
        self.open.push(real);
        for (line, text) in logical_lines(&text) {
            self.words += 1 + text.matches('=').count();
            if self.words > WORD_LIMIT || self.source.mistakes.len() > MISTAKE_LIMIT {
                return Err(past_limit(format!("{WORD_LIMIT} lines and pairs, or {MISTAKE_LIMIT} mistakes")));
            }
            self.line(Location { file: file.clone(), line: Some(line) }, text)?;
        }
        self.open.pop();
        Ok(())
    }

    fn line(&mut self, at: Location, text: String) -> io::Result<()> {
        let text = if text.is_ascii() { text } else { self.as_it_looks(&at, &text) };
        match text.split_once(|c: char| c.is_ascii_whitespace()) {
            Some((word, name)) if word.eq_ignore_ascii_case("include") => return self.include(at, name.trim()),
            _ if text.is_empty() => {}
            _ => match text.parse::<Pairs>() {
                Ok(pairs) if LISTS.iter().any(|key| pairs.head(key).is_some_and(|value| value.contains('='))) => {
                    let finding = at.wrong(Effect::Misread, "the line's first value takes in another Key=");
                    self.source.mistakes.push(finding.then("Check its quotes and spaces"));
                }
                Ok(pairs) => {
                    self.cluster = self.cluster.take().or_else(|| pairs.get("ClusterName").map(str::to_lowercase));
                    self.source.lines.push(Line { at, pairs });
                }
                Err(cause) => self.mistake(&at, cause.to_string(), "Correct or remove the line"),
            },
        }
        Ok(())
    }

    /// The rest of the audit goes by what the writer saw.
    fn as_it_looks(&mut self, at: &Location, text: &str) -> String {
        let seen = with_plain_spaces(text).trim().to_owned();
        let Some((c, name)) = text.chars().find_map(|c| Some((c, false_space(c)?))) else { return seen };
        // Slurm skips all but the numbers in a core list, and a reason is free text.
        let weighty = |pairs: Pairs| (pairs.keys().count(), pairs.without(&["Cores", "Reason"]));
        let effect = match text.parse().map(weighty) {
            Ok(read) if seen.parse().map(weighty).is_ok_and(|seen| seen == read) => return seen,
            Ok(_) => Effect::Misread,
            Err(_) => self.effect,
        };
        let finding = at.wrong(effect, format!("the line has {name}, U+{:04X}", u32::from(c)));
        self.source.mistakes.push(finding.then(if c.is_whitespace() { "Type a plain space" } else { "Remove it" }));
        self.source.rewrites.push(Rewrite::Spaces(at.clone()));
        seen
    }

    fn mistake(&mut self, at: &Location, text: String, next_step: &str) {
        self.source.mistakes.push(at.wrong(self.effect, text).then(next_step));
    }

    fn include(&mut self, at: Location, name: &str) -> io::Result<()> {
        let mut path = self.dir.join(name.replace("%c", self.cluster.as_deref().unwrap_or("%c")));
        let beside = || path.parent().and_then(|dir| dir.canonicalize().ok()) == self.dir.canonicalize().ok();
        let shown = Text::excerpt(name);
        match self.reading {
            _ if name.contains('*') => {
                self.source.globs.push(at);
                return Ok(());
            }
            Reading::InPlace if path.file_name().is_some_and(|file| file == self.ours) && beside() => {
                self.source.stalls |= !path.exists();
                let include = Include { at: at.clone(), position: self.source.lines.len(), bare: !name.contains('/') };
                if self.source.our_include.replace(include).is_some() {
                    self.mistake(&at, format!("{} is included twice", self.ours), "Remove this line");
                }
                return Ok(());
            }
            Reading::Offline(_) if !path.starts_with(self.dir) && !beside() && !path.exists() => {
                let parts = path.iter().skip(1).collect_vec();
                let mut copies = (0..parts.len()).map(|first| self.dir.join(PathBuf::from_iter(&parts[first..])));
                let Some(copy) = copies.find(|copy| copy.is_file()) else {
                    let doubt = at.says(Verdict::Unchecked, format!("{shown} is not on this machine"));
                    self.source.doubts.push(doubt.then("Put a copy beside slurm.conf"));
                    self.source.is_incomplete = true;
                    return Ok(());
                };
                let doubt = format!("{shown} is not on this machine, so its namesake beside slurm.conf was read");
                self.source.doubts.push(at.says(Verdict::Unchecked, doubt));
                path = copy;
            }
            _ => {}
        }
        let is_offline = matches!(self.reading, Reading::Offline(_));
        match self.file(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::QuotaExceeded => return Err(cause),
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied && is_offline => {
                self.source.doubts.push(at.says(Verdict::Unchecked, format!("cannot read {shown}: {cause}")));
                self.source.is_incomplete = true;
            }
            Err(cause) => {
                self.source.stalls = true;
                self.mistake(&at, format!("cannot include {shown}: {cause}"), "Correct or remove the line");
            }
            Ok(()) => {}
        }
        Ok(())
    }
}
