//! The switches, adapters and cables of one or more dumps, each of which is known to be whole.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    fs::File,
    io::{BufRead, BufReader, Read},
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::line::{End, Kind, Line};
use crate::hardware::{Guid, Text, counted};

/// Of one dump. 20,000 hosts with 8 rails on three levels of switches come to a quarter of it.
const SIZE_LIMIT_MIB: u64 = 512;
const LINE_LIMIT: u64 = 64 << 10;
/// What one lane carries, in units of 100 Mb/s.
const SPEEDS: [(&str, u16); 9] = [
    ("SDR", 20),
    ("DDR", 40),
    ("QDR", 80),
    ("FDR10", 100),
    ("FDR", 136),
    ("EDR", 250),
    ("HDR", 500),
    ("NDR", 1000),
    ("XDR", 2000),
];

#[derive(Debug, Default)]
pub struct Dump {
    pub(super) switches: Vec<Switch>,
    /// Without the switches' own aggregation nodes.
    pub(super) adapters: Vec<Adapter>,
    /// The pairs of `switches` that have a cable between them.
    pub(super) trunks: HashSet<[usize; 2]>,
    switch_index: HashMap<Guid, usize>,
    adapter_index: HashMap<Guid, usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switch {
    pub guid: Guid,
    pub description: Text,
}

/// One port of a host's card, and where its cable leads.
#[derive(Debug)]
pub(super) struct Adapter {
    pub guid: Guid,
    pub description: Text,
    pub switch: usize,
    pub port: u8,
    /// `None` if the `ibnetdiscover` is older than the speed.
    pub rate: Option<Rate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rate {
    lanes: u8,
    speed: u8,
}

/// A cable as it is listed from one end. The lower end is first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Listing {
    guids: [Guid; 2],
    ports: [u8; 2],
    is_from_higher: bool,
    line: u32,
}

impl Dump {
    pub fn of_files(paths: &[PathBuf]) -> Result<Self> {
        let mut dump = Self::default();
        for path in paths {
            let added = File::open(path).map_err(Into::into).and_then(|file| dump.add_file(file));
            added.with_context(|| format!("cannot use the dump {}", path.display()))?;
        }
        Ok(dump)
    }

    pub fn add_file(&mut self, file: File) -> Result<()> {
        within_limit(file.metadata()?.len())?;
        self.add(BufReader::with_capacity(LINE_LIMIT as usize, file))
    }

    /// It may hold several subnets. Of two cables on one adapter's port, the later counts. After an error, `self` is of
    /// no use.
    pub fn add(&mut self, mut text: impl BufRead) -> Result<()> {
        let (mut listings, mut bytes, mut size, mut device) = (Vec::new(), Vec::new(), 0, None);
        for number in 1.. {
            bytes.clear();
            let length = (&mut text).take(LINE_LIMIT).read_until(b'\n', &mut bytes)? as u64;
            if length == 0 {
                break;
            }
            size += length;
            within_limit(size)?;
            ensure!(
                length < LINE_LIMIT,
                "line {number} is past the limit of {} KiB. Lines must end in LF or CRLF",
                LINE_LIMIT >> 10
            );
            match Line::parse(String::from_utf8_lossy(&bytes).trim_start_matches([' ', '\t', '\u{feff}']), device) {
                Some(Line::Device(kind, guid)) => device = Some((kind, guid)),
                Some(Line::Cable { near, far, far_description, rate }) => {
                    listings.push(Listing::of(near, far, number));
                    self.add_cable(near, far, far_description, rate);
                }
                None => {}
            }
        }
        check_whole(listings)
    }

    /// Only the far end's description has been through `--node-name-map` in both forms.
    fn add_cable(&mut self, near: End, far: End, description: &str, rate: [&str; 2]) {
        match (near.kind, far.kind) {
            (_, Kind::Switch) => {
                let switch = self.switch(far.guid);
                if self.switches[switch].description.as_str().is_empty() {
                    self.switches[switch].description = description.into();
                }
                if near.kind == Kind::Switch && near.guid < far.guid {
                    let other = self.switch(near.guid);
                    self.trunks.insert([other, switch]);
                }
            }
            (Kind::Switch, Kind::Adapter) if !description.contains("Aggregation Node") => {
                let (switch, description) = (self.switch(near.guid), description.to_owned().into());
                let adapter = Adapter { guid: far.guid, description, switch, port: near.port, rate: Rate::of(rate) };
                match *self.adapter_index.entry(far.guid).or_insert(self.adapters.len()) {
                    known if known < self.adapters.len() => self.adapters[known] = adapter,
                    _ => self.adapters.push(adapter),
                }
            }
            _ => {}
        }
    }

    fn switch(&mut self, guid: Guid) -> usize {
        *self.switch_index.entry(guid).or_insert_with(|| {
            self.switches.push(Switch { guid, description: Text::default() });
            self.switches.len() - 1
        })
    }
}

fn within_limit(size: u64) -> Result<()> {
    ensure!(size <= SIZE_LIMIT_MIB << 20, "it is past the limit of {SIZE_LIMIT_MIB} MiB");
    Ok(())
}

/// A dump has no last line that says so. But it lists each cable from both ends, and a subnet is connected.
fn check_whole(mut listings: Vec<Listing>) -> Result<()> {
    ensure!(
        !listings.is_empty(),
        "it lists no cable. Give the output of `ibnetdiscover` or `ibnetdiscover -p`, as UTF-8"
    );
    listings.sort_unstable();
    let cables = listings.chunk_by(|a, b| (a.guids, a.ports) == (b.guids, b.ports));
    let halves = cables.filter(|all| all.iter().all(|it| it.is_from_higher == all[0].is_from_higher));
    let lines: Vec<_> = halves.map(|all| all[0].line).collect();
    if let Some(first) = lines.iter().min() {
        let count = counted(lines.len(), "cable");
        bail!(
            "it is cut short or edited: it lists {count} from one end only, the first on line {first}. Take it again"
        );
    }
    Ok(())
}

impl Listing {
    fn of(near: End, far: End, line: u32) -> Self {
        let is_from_higher = (near.guid, near.port) > (far.guid, far.port);
        let ends = if is_from_higher { [far, near] } else { [near, far] };
        Self { guids: ends.map(|it| it.guid), ports: ends.map(|it| it.port), is_from_higher, line }
    }
}

impl Rate {
    fn of([width, speed]: [&str; 2]) -> Option<Self> {
        let speed = SPEEDS.iter().position(|(name, _)| *name == speed)? as u8;
        Some(Self { lanes: width.strip_suffix('x')?.parse().ok()?, speed })
    }

    pub fn throughput(self) -> u32 {
        u32::from(self.lanes) * u32::from(SPEEDS[usize::from(self.speed)].1)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.lanes, SPEEDS[usize::from(self.speed)].0)
    }
}

/// Many switches have the factory's description, so the GUID always follows.
impl fmt::Display for Switch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\" ({})", self.description, self.guid)
    }
}
