//! Reads one of Slurm's files as people write them: comments, continuation lines and `Include`.

use std::{
    fmt, fs, io,
    path::{Path, PathBuf},
};

use anyhow::Context;

use super::pairs::Pairs;
use crate::hardware::Text;

/// Our files, which slurm.conf and gres.conf include.
pub const NODES_FILE: &str = "hwmuster-nodes.conf";
pub const GRES_FILE: &str = "hwmuster-gres.conf";
const SIZE_LIMIT_MIB: u64 = 64;
const INCLUDE_LIMIT: usize = 1000;

/// `slurm.conf:12`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    file: Text,
    line: usize,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub at: Location,
    pub pairs: Pairs,
}

/// A file with everything that it includes, except our own file.
#[derive(Debug, Default)]
pub struct Source {
    pub lines: Vec<Line>,
    /// What Slurm's parser would stop at.
    pub mistakes: Vec<String>,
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

impl Source {
    /// `ours` is the name of our file beside this one, which is noted where it is included but not read.
    pub fn read(path: &Path, ours: &str) -> io::Result<Self> {
        let dir = path.parent().unwrap_or(Path::new("/"));
        let mut reader = Reader { dir, ours, open: Vec::new(), files: 0, source: Self::default() };
        reader.file(path)?;
        Ok(reader.source)
    }

    /// The pairs of all lines that are not about one node, partition or the like.
    pub fn settings(&self) -> Pairs {
        let lists = ["NodeName", "PartitionName", "NodeSet", "DownNodes", "FrontendName", "Name"];
        let lines = self.lines.iter().filter(|line| lists.iter().all(|key| line.pairs.head(key).is_none()));
        lines.fold(Pairs::default(), |all, line| all.with(&line.pairs))
    }

    /// The lines that start with this key, each with its value.
    pub fn starting<'a>(&'a self, key: &'a str) -> impl Iterator<Item = (&'a str, &'a Line)> {
        self.lines.iter().filter_map(move |line| Some((line.pairs.head(key)?, line)))
    }
}

pub fn read_if_present(path: &Path) -> anyhow::Result<Option<String>> {
    match read_text(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > SIZE_LIMIT_MIB << 20 {
        return Err(io::Error::other(format!("it is not a plain file of up to {SIZE_LIMIT_MIB} MiB")));
    }
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}

struct Reader<'a> {
    /// Relative includes start here, whichever file names them.
    dir: &'a Path,
    ours: &'a str,
    open: Vec<PathBuf>,
    files: usize,
    source: Source,
}

impl Reader<'_> {
    fn file(&mut self, path: &Path) -> io::Result<()> {
        let real = path.canonicalize()?;
        self.files += 1;
        if self.open.contains(&real) || self.files > INCLUDE_LIMIT {
            return Err(io::Error::other(format!("it includes itself, or is one of over {INCLUDE_LIMIT} files")));
        }
        let text = read_text(path)?;
        let file = Text::from(path.strip_prefix(self.dir).unwrap_or(path).to_string_lossy().as_ref());
        if text.starts_with('\u{feff}') {
            let mistake = "the file starts with a byte-order mark, which Slurm cannot read. Save it without one";
            self.source.mistakes.push(format!("{file}:1: {mistake}"));
        }
        if text.contains('\r') && !text.contains('\n') {
            let mistake = "its lines end in CR alone, so Slurm takes them for one. Save it with LF";
            self.source.mistakes.push(format!("{file}:1: {mistake}"));
        }
        self.open.push(real);
        for (line, text) in logical_lines(text.trim_start_matches('\u{feff}')) {
            let at = Location { file: file.clone(), line };
            match text.split_once(char::is_whitespace) {
                Some((word, name)) if word.eq_ignore_ascii_case("include") => self.include(at, name.trim()),
                _ => match text.parse() {
                    Ok(pairs) => self.source.lines.push(Line { at, pairs }),
                    Err(cause) => self.source.mistakes.push(format!("{at}: {cause}. Correct or remove the line")),
                },
            }
        }
        self.open.pop();
        Ok(())
    }

    fn include(&mut self, at: Location, name: &str) {
        let cluster = self.source.lines.iter().find_map(|line| line.pairs.get("ClusterName")).unwrap_or("%c");
        let path = self.dir.join(name.replace("%c", &cluster.to_lowercase()));
        let beside = || path.parent().and_then(|dir| dir.canonicalize().ok()) == self.dir.canonicalize().ok();
        if path.file_name().is_some_and(|file| file == self.ours) && beside() {
            self.source.stalls |= !path.exists();
            let include = Include { at: at.clone(), position: self.source.lines.len(), bare: !name.contains('/') };
            if self.source.our_include.replace(include).is_some() {
                self.source.mistakes.push(format!("{at}: {} is included twice. Remove this line", self.ours));
            }
        } else if let Err(cause) = self.file(&path) {
            self.source.stalls = true;
            let name = Text::excerpt(name);
            self.source.mistakes.push(format!("{at}: cannot include {name}: {cause}. Correct or remove the line"));
        }
    }
}

/// The lines that hold something, without comments and joined where they end in a backslash, by their first number.
pub fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut continued = false;
    for (line, number) in text.lines().zip(1..) {
        let (content, continues) = content_of(line);
        match lines.last_mut().filter(|_| continued) {
            Some((_, start)) => start.push_str(&content),
            None => lines.push((number, content)),
        }
        continued = continues;
    }
    lines.into_iter().map(|(number, line)| (number, line.trim().to_owned())).filter(|line| !line.1.is_empty()).collect()
}

/// A line without its comment and escapes, and whether it goes on in the next.
fn content_of(line: &str) -> (String, bool) {
    let mut content = String::new();
    let mut chars = line.chars();
    while let Some(c) = chars.next().filter(|&c| c != '#') {
        let rest = chars.as_str();
        if c == '\\' && !rest.starts_with('#') && rest.trim_start().chars().next().is_none_or(|next| next == '#') {
            return (content, true);
        }
        content.extend(if c == '\\' { chars.next() } else { Some(c) });
    }
    (content, false)
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_escapes_and_continuations() {
        let text = "# top\r\nA=1 \\ # why\r\n  B=x\\#y # rest \\\r\n\r\nC=a\\\\\nD=1,\\\n2";
        let lines = [(2, "A=1   B=x#y"), (5, "C=a\\"), (6, "D=1,2")].map(|(number, line)| (number, line.to_owned()));
        assert_eq!(logical_lines(text), lines);
    }
}
