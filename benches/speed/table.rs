//! What a benchmark found, as rows of a Markdown table.

use std::{fmt, fs, time::Duration};

use crate::common::host::Host;

pub const NO_LAB: &str = "needs root and `labs/make-roots.sh`";
pub const HEADER: &str = "| What | hwmuster | Beside | Ratio | Target | |\n|---|---|---|---|---|---|";

#[derive(Clone, Copy, Debug)]
pub enum Figure {
    Time(Duration),
    Bytes(u64),
    /// 1 is one busy core.
    Cores(f64),
    Count(u64),
}

impl Figure {
    pub const fn mib(count: u64) -> Self {
        Self::Bytes(count << 20)
    }

    fn over(self, other: Self) -> f64 {
        match (self, other) {
            (Self::Time(a), Self::Time(b)) => a.div_duration_f64(b),
            (Self::Cores(a), Self::Cores(b)) => a / b,
            (Self::Bytes(a), Self::Bytes(b)) | (Self::Count(a), Self::Count(b)) if a == b => 1.0,
            (Self::Bytes(a), Self::Bytes(b)) | (Self::Count(a), Self::Count(b)) => a as f64 / b as f64,
            _ => panic!("{self} and {other} have different units"),
        }
    }
}

impl From<Duration> for Figure {
    fn from(time: Duration) -> Self {
        Self::Time(time)
    }
}

/// To three significant digits.
fn rounded(number: f64) -> String {
    let decimals = if number > 0.0 { (2.0 - number.log10().floor()).max(0.0) as usize } else { 0 };
    format!("{number:.decimals$}")
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Time(time) if time.as_secs() > 0 => write!(f, "{} s", rounded(time.as_secs_f64())),
            Self::Time(time) => write!(f, "{} ms", rounded(time.as_secs_f64() * 1e3)),
            Self::Bytes(bytes) => write!(f, "{} MiB", rounded(bytes as f64 / f64::from(1 << 20))),
            Self::Cores(cores) => write!(f, "{}% of a core", rounded(cores * 100.0)),
            Self::Count(count) => write!(f, "{count}"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    AtMost(Figure),
    /// Our figure divided by the other.
    RatioAtMost(f64),
    /// The other figure divided by ours, at least.
    TimesFaster(f64),
}

pub struct Row {
    what: String,
    /// Or why it was not measured.
    ours: Result<Figure, String>,
    beside: Option<(String, Figure)>,
    target: Option<Target>,
}

impl Row {
    pub fn new(what: impl Into<String>, ours: impl Into<Figure>) -> Self {
        Self { what: what.into(), ours: Ok(ours.into()), beside: None, target: None }
    }

    pub fn skipped(what: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { what: what.into(), ours: Err(reason.into()), beside: None, target: None }
    }

    /// A peer's figure, or our own at another size.
    pub fn beside(self, name: impl Into<String>, theirs: impl Into<Figure>) -> Self {
        Self { beside: Some((name.into(), theirs.into())), ..self }
    }

    pub fn target(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut cells = |cells: [&str; 6]| write!(f, "| {} |", cells.map(|cell| cell.replace('|', r"\|")).join(" | "));
        let ours = match &self.ours {
            Ok(figure) => *figure,
            Err(reason) => return cells([&self.what, "", "", "", "", &format!("skipped: {reason}")]),
        };
        let beside = self.beside.as_ref().map(|(name, theirs)| format!("{theirs}, {name}")).unwrap_or_default();
        let ratio = self.beside.as_ref().map(|(_, theirs)| ours.over(*theirs));
        let needed = || ratio.expect("this target needs a second figure");
        let (target, is_met) = match self.target {
            None => (String::new(), None),
            Some(Target::AtMost(limit)) => (format!("at most {limit}"), Some(ours.over(limit) <= 1.0)),
            Some(Target::RatioAtMost(limit)) => (format!("ratio at most {limit}"), Some(needed() <= limit)),
            Some(Target::TimesFaster(times)) => (format!("{times} times faster"), Some(needed() * times <= 1.0)),
        };
        let ratio = match self.target {
            Some(Target::TimesFaster(_)) => format!("{} times faster", rounded(needed().recip())),
            _ => ratio.map(rounded).unwrap_or_default(),
        };
        let verdict = is_met.map_or("", |is_met| if is_met { "met" } else { "**missed**" });
        cells([&self.what, &ours.to_string(), &beside, &ratio, &target, verdict])
    }
}

/// What the figures were measured with. A row names the version of its own peer.
pub fn machine() -> String {
    let field = |file, key| {
        let text = fs::read_to_string(file).unwrap_or_default();
        let value = text.lines().find_map(|line| line.strip_prefix(key)).unwrap_or("unknown");
        value.trim_matches(['\t', ' ', ':', '=', '"']).to_owned()
    };
    let host = Host::local();
    let [ours, kernel] = ["hwmuster --version", "uname -sr"].map(|command| host.ok(command).trim().to_owned());
    let profile = env!("CARGO_BIN_EXE_hwmuster").rsplit('/').nth(1).unwrap();
    let cores = std::thread::available_parallelism().unwrap();
    let (cpu, system) = (field("/proc/cpuinfo", "model name"), field("/etc/os-release", "PRETTY_NAME"));
    format!("{ours} ({profile} build) on {cores} CPUs of {cpu}; {system}, {kernel}.")
}
