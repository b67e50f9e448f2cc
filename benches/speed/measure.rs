//! The time, CPU time and memory that commands and daemons take.

use std::{
    fs,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use tempfile::NamedTempFile;

use crate::{common::host::Host, table::Figure};

/// The unit of the times in `/proc`, whatever the kernel's own tick is.
const TICK: Duration = Duration::from_millis(10);

pub fn median<T: Ord>(values: impl IntoIterator<Item = T>) -> T {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort();
    values.swap_remove(values.len() / 2)
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// The median time of each command. They take turns, so that a busy moment of the machine strikes all alike.
pub fn race<const N: usize>(host: &Host, rounds: usize, commands: [&str; N]) -> [Duration; N] {
    race_under("", host, rounds, commands)
}

/// `wrapper` is a command that starts the shell of the race.
pub fn race_under<const N: usize>(wrapper: &str, host: &Host, rounds: usize, commands: [&str; N]) -> [Duration; N] {
    // The shell reads the clock itself, so that starting it or entering a lab is not counted. Status 3 is a finding.
    let turn = |command| format!("t=$EPOCHREALTIME; {command} >/dev/null || [ $? = 3 ]; echo $t $EPOCHREALTIME\n");
    let turns = commands.map(turn).concat();
    let script = format!("LC_NUMERIC=C; for _ in $(seq {rounds}); do {turns} done");
    let clocks = host.ok(&format!("{wrapper} bash -ec {}", shlex::try_quote(&script).unwrap()));
    let micros = |clock: &str| clock.replace('.', "").parse::<u64>().unwrap();
    let times = clocks.lines().map(|line| line.split_once(' ').unwrap());
    let times = times.map(|(start, end)| Duration::from_micros(micros(end) - micros(start)));
    std::array::from_fn(|place| median(times.clone().skip(place).step_by(N)))
}

/// What a script took, with all the processes that it waited for.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub wall: Duration,
    pub cpu: Duration,
    /// Resident bytes of the largest process.
    pub peak: u64,
}

impl Cost {
    /// The script must succeed. Its standard output is dropped.
    pub fn of(host: &Host, script: &str) -> Self {
        // A process that we start ourselves would begin with our own peak.
        let (inner, file, mut time) = (host.command(script), NamedTempFile::new().unwrap(), Command::new("time"));
        time.args(["-f", "%U %S %M", "-o"]).arg(file.path()).arg(inner.get_program()).args(inner.get_args());
        time.current_dir(host.file("")).stdin(Stdio::null()).stdout(Stdio::null());
        let wall = timed(|| assert!(time.status().expect("GNU time is missing").success(), "{script} failed"));
        let text = fs::read_to_string(file).unwrap();
        let fields: Vec<f64> = text.split_whitespace().map(|field| field.parse().unwrap()).collect();
        Self { wall, cpu: Duration::from_secs_f64(fields[0] + fields[1]), peak: (fields[2] as u64) << 10 }
    }
}

/// The time and the peak memory of a script, each the median of five runs.
pub fn median_cost(host: &Host, script: &str) -> (Figure, Figure) {
    let costs = [(); 5].map(|()| Cost::of(host, script));
    (median(costs.map(|it| it.wall)).into(), Figure::Bytes(median(costs.map(|it| it.peak))))
}

/// A running process, by the id that its host's commands see: `Process::new(host, daemon.pid)`.
#[derive(Clone, Copy)]
pub struct Process<'a> {
    host: &'a Host,
    pid: u32,
}

impl<'a> Process<'a> {
    pub fn new(host: &'a Host, pid: u32) -> Self {
        Self { host, pid }
    }

    /// Empty once the process is gone.
    fn read(self, file: &str) -> String {
        self.host.read(&format!("/proc/{}/{file}", self.pid))
    }

    fn entries(self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.host.file(&format!("/proc/{}/{folder}", self.pid))).into_iter().flatten();
        entries.flatten().map(|entry| entry.file_name().into_string().unwrap()).collect()
    }

    fn bytes(self, file: &str, key: &str) -> Option<u64> {
        let text = self.read(file);
        let kib = text.lines().find_map(|line| line.strip_prefix(key))?.trim_end_matches("kB").trim();
        Some(kib.parse::<u64>().unwrap() << 10)
    }

    /// User and system time so far, with that of the children that have ended.
    pub fn cpu(self) -> Duration {
        let stat = self.read("stat");
        let fields = stat.rsplit_once(')').expect("the process has ended").1.split_whitespace();
        fields.skip(11).take(4).map(|ticks| TICK * ticks.parse().unwrap()).sum()
    }

    /// The bytes that the kernel cannot take back, with those of its living descendants: its anonymous pages, which
    /// include the pages of a program that it has written to. The clean ones are only cached.
    pub fn own_memory(self) -> u64 {
        // `Private_Dirty` would count a freshly built program too, until the kernel has written that to disk.
        let own = self.bytes("smaps_rollup", "Anonymous:").unwrap_or_default();
        own + self.children().into_iter().map(Self::own_memory).sum::<u64>()
    }

    /// The most resident bytes that this process itself has had.
    pub fn peak(self) -> u64 {
        self.bytes("status", "VmHWM:").expect("the process has ended")
    }

    /// Zombies too.
    pub fn children(self) -> Vec<Self> {
        let lists = self.entries("task").into_iter().map(|thread| self.read(&format!("task/{thread}/children")));
        lists.collect::<String>().split_whitespace().map(|pid| Self { pid: pid.parse().unwrap(), ..self }).collect()
    }

    pub fn threads(self) -> usize {
        self.entries("task").len()
    }

    pub fn descriptors(self) -> usize {
        self.entries("fd").len()
    }
}
