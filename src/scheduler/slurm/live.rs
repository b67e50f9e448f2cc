//! What the running controller says: its nodes, jobs, partitions and reservations.

use std::{
    collections::{BTreeSet, HashMap},
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{
    pairs::{Pairs, fold, gpu_count, gpus_in, hosts},
    shape::Grid,
    tools::Tools,
    version::Version,
};

/// A reservation that starts within this many seconds counts as a job.
const IMMINENT: u64 = 15 * 60;
const JOBS_NAMED: usize = 5;
const NODE_KEYS: [&str; 9] = [
    "State",
    "CPUTot",
    "Sockets",
    "CoresPerSocket",
    "ThreadsPerCore",
    "RealMemory",
    "Gres",
    "AvailableFeatures",
    "Partitions",
];

#[derive(Clone, Debug)]
pub struct Live {
    pub version: Version,
    /// When the controller started. From 23.11 a reconfigure counts as a start.
    pub started: u64,
    /// `ReturnToService=2`: a node that is down for any reason returns when its slurmd starts.
    pub down_nodes_return: bool,
    pub nodes: HashMap<String, LiveNode>,
    /// The names that were asked for, unless all nodes were.
    pub asked: Option<BTreeSet<String>>,
    /// The state of each partition.
    pub partitions: HashMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct LiveNode {
    values: Pairs,
    pub slurmd_started: Option<u64>,
    pub reason: String,
    pub jobs: Vec<String>,
    pub reservations: Vec<Reservation>,
}

#[derive(Clone, Debug)]
pub struct Reservation {
    pub name: String,
    /// It is for jobs, and has begun or is about to. One for maintenance is the very time for a change.
    imminent: bool,
}

/// Seconds since 1970, as Slurm gives times.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs())
}

impl Live {
    pub fn read(tools: &Tools) -> Result<Self> {
        let mut live = Self::read_nodes(tools, None)?;
        let partitions = tools.scontrol(&["--all", "--oneliner", "show", "partition"])?;
        let state = |line| Some((field(line, "PartitionName")?.to_owned(), field(line, "State")?.to_owned()));
        live.partitions = partitions.lines().filter_map(state).collect();
        // From the job list, since a node with a suspended job looks idle.
        let jobs = tools.squeue(&["--states=RUNNING,SUSPENDED,COMPLETING,CONFIGURING,STOPPED", "--format=%i %N"])?;
        for (job, list) in jobs.lines().filter_map(|line| line.split_once(' ')) {
            for name in hosts(list)? {
                live.nodes.entry(name).and_modify(|node| node.jobs.push(job.to_owned()));
            }
        }
        Ok(live)
    }

    /// Without jobs and partitions.
    pub fn read_nodes(tools: &Tools, asked: Option<BTreeSet<String>>) -> Result<Self> {
        tools.ping()?;
        let config = tools.scontrol(&["show", "config"])?;
        let setting = |key: &str| {
            let value = config.lines().find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix('='));
            value.map(str::trim).with_context(|| format!("`scontrol show config` has no {key}"))
        };
        let version: Version = setting("SLURM_VERSION")?.parse()?;
        let started = setting("BOOT_TIME")?.parse().context("`scontrol show config` has no BOOT_TIME in seconds")?;
        let future = (version >= Version::SHOWS_FUTURE_NODES).then_some("--future");
        let list = asked.as_ref().map(|names| fold(names.iter().map(String::as_str)));
        let arguments = future.into_iter().chain(["--all", "show", "node"]).chain(list.as_deref()).collect_vec();
        let listing = if list.as_deref() == Some("") { String::new() } else { tools.show_nodes(&arguments)? };
        let down_nodes_return = setting("ReturnToService").is_ok_and(|value| value == "2");
        let mut live =
            Self { version, started, down_nodes_return, nodes: nodes(&listing), asked, partitions: HashMap::new() };
        live.add_reservations(&tools.scontrol(&["--oneliner", "show", "reservation"])?, now())?;
        Ok(live)
    }

    /// Whether the controller was asked for this node and does not have it.
    pub fn lacks(&self, name: &str) -> bool {
        self.asked.as_ref().is_none_or(|asked| asked.contains(name)) && !self.nodes.contains_key(name)
    }

    fn add_reservations(&mut self, listing: &str, now: u64) -> Result<()> {
        for line in listing.lines() {
            let Some((name, list)) = field(line, "ReservationName").zip(field(line, "Nodes")) else { continue };
            let start = field(line, "StartTime").and_then(|time| time.parse().ok()).unwrap_or(0);
            let imminent = start <= now + IMMINENT && !field(line, "Flags").unwrap_or_default().contains("MAINT");
            for host in hosts(list)? {
                let reservation = Reservation { name: name.to_owned(), imminent };
                self.nodes.entry(host).and_modify(|node| node.reservations.push(reservation));
            }
        }
        Ok(())
    }
}

fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace()
        .find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
        .filter(|value| *value != "(null)")
}

/// Reads the form with several lines for each node, in which free text has a line to itself.
fn nodes(listing: &str) -> HashMap<String, LiveNode> {
    let mut shared = HashMap::new();
    let mut lines = listing.lines().peekable();
    let mut nodes = HashMap::new();
    let name_in = |line| str::starts_with(line, "NodeName=").then(|| field(line, "NodeName")).flatten();
    while let Some((name, first)) = lines.find_map(|line| Some((name_in(line)?, line))) {
        let rest = lines.peeking_take_while(|line| name_in(line).is_none());
        nodes.insert(name.to_owned(), node([first].into_iter().chain(rest), &mut shared));
    }
    nodes
}

/// Nodes with the same values get one copy of them, from `shared`.
fn node<'a>(lines: impl Iterator<Item = &'a str>, shared: &mut HashMap<Vec<(&'a str, &'a str)>, Pairs>) -> LiveNode {
    let (mut node, mut values) = (LiveNode::default(), Vec::with_capacity(NODE_KEYS.len()));
    for line in lines {
        match line.trim().split_once('=') {
            Some(("Reason", text)) => {
                let signed = text.rsplit_once(" [").filter(|(_, by)| by.contains('@') && by.ends_with(']'));
                // Slurm may append its own reason to the `none` that our lifting leaves.
                node.reason = signed.map_or(text, |(reason, _)| reason).trim_start_matches("none : ").to_owned();
            }
            Some(("Comment" | "Extra" | "OS", _)) => {}
            _ => {
                for (key, value) in line.split_ascii_whitespace().filter_map(|word| word.split_once('=')) {
                    if key == "SlurmdStartTime" {
                        node.slurmd_started = value.parse().ok();
                    } else if NODE_KEYS.contains(&key) && value != "(null)" {
                        values.push((key, value));
                    }
                }
            }
        }
    }
    let values = shared.entry(values).or_insert_with_key(|values| {
        let mut pairs = Pairs::default();
        values.iter().for_each(|(key, value)| pairs.set(key, value));
        pairs
    });
    LiveNode { values: values.clone(), ..node }
}

impl LiveNode {
    /// Whether this is its state or one of the flags: `IDLE+DRAIN+INVALID_REG`.
    pub fn is(&self, state: &str) -> bool {
        let mut words = self.values.get("State").unwrap_or_default().split('+');
        words.any(|word| word.trim_end_matches(|c: char| !c.is_ascii_alphabetic()) == state)
    }

    /// Slurm found that the node's slurmd contradicts its definition.
    pub fn is_invalid(&self) -> bool {
        self.is("INVALID_REG")
    }

    /// It was made by `slurmd -Z` or `scontrol create`, and is in no file.
    pub fn is_dynamic(&self) -> bool {
        self.is("DYNAMIC_NORM")
    }

    pub fn gres(&self) -> Option<&str> {
        self.values.get("Gres")
    }

    pub fn partitions(&self) -> impl Iterator<Item = &str> {
        self.values.list("Partitions")
    }

    pub fn is_silent(&self) -> bool {
        ["NOT_RESPONDING", "POWERED_DOWN", "FUTURE"].iter().any(|state| self.is(state))
    }

    pub fn busy(&self) -> Option<String> {
        let reservation = self.reservations.iter().find(|reservation| reservation.imminent);
        self.working().or_else(|| reservation.map(|reservation| format!("reservation {}", reservation.name)))
    }

    /// The jobs that are on it.
    pub fn working(&self) -> Option<String> {
        let jobs = self.jobs.iter().sorted_by_key(|job| (job.len(), *job)).take(JOBS_NAMED).join(", ");
        match self.jobs.len() {
            0 => ["ALLOCATED", "MIXED", "COMPLETING"].iter().any(|state| self.is(state)).then(|| "a job".into()),
            1 => Some(format!("job {jobs}")),
            2..=JOBS_NAMED => Some(format!("jobs {jobs}")),
            count => Some(format!("jobs {jobs} and {} more", count - JOBS_NAMED)),
        }
    }

    /// Whether the controller has the CPUs and GPUs of this line. Loading others would abort the node's jobs.
    pub fn has_resources_of(&self, line: &Pairs) -> bool {
        let (declared, loaded) = (line.get("Gres"), self.values.get("Gres"));
        let kinds = |gres| gpus_in(gres).into_iter().filter_map(|(kind, _)| kind).collect_vec();
        let loaded_kinds = kinds(loaded.unwrap_or_default());
        // With AutoDetect, the declared type is any part of the detected one.
        let is_loaded =
            |kind: &str| loaded_kinds.iter().any(|loaded| loaded.to_lowercase().contains(&kind.to_lowercase()));
        self.values.number("CPUTot") == Some(Grid::of_line(line).cpus)
            && gpu_count(declared) == gpu_count(loaded)
            && kinds(declared.unwrap_or_default()).into_iter().all(is_loaded)
    }

    /// Whether the controller has this line of ours, by the values that no slurmd overrides.
    pub fn has_loaded(&self, line: &Pairs) -> bool {
        let same = |key| line.get(key).is_none_or(|value| self.values.get(key) == Some(value));
        let has_feature = |feature| self.values.has("AvailableFeatures", feature);
        ["Sockets", "CoresPerSocket", "ThreadsPerCore", "RealMemory"].into_iter().all(same)
            && line.list("Features").all(has_feature)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_text_is_not_taken_for_a_value() {
        let listing = "NodeName=n1 CoresPerSocket=8\n   State=IDLE*+DRAIN\n   Reason=see [a] State=DOWN [root@17]\n   \
                       Comment=State=DOWN NodeName=n2\n";
        let nodes = nodes(listing);
        assert_eq!(nodes.len(), 1);
        assert_eq!(nodes["n1"].reason, "see [a] State=DOWN");
        assert!(nodes["n1"].is("IDLE") && nodes["n1"].is("DRAIN") && !nodes["n1"].is("DOWN"));
    }

    #[test]
    fn a_reservation_makes_a_node_busy_only_if_it_is_near_and_for_jobs() {
        let nodes = nodes("NodeName=n1\nNodeName=n2\nNodeName=n3\n");
        let mut live = Live {
            version: Version::NEWEST,
            started: 0,
            down_nodes_return: false,
            nodes,
            asked: None,
            partitions: HashMap::new(),
        };
        let listing = "ReservationName=soon StartTime=100 Nodes=n1 Flags=\n\
                       ReservationName=later StartTime=9000 Nodes=n[1-2] Flags=\n\
                       ReservationName=work StartTime=0 Nodes=n3 Flags=MAINT,SPEC_NODES\n";
        live.add_reservations(listing, 0).unwrap();
        assert_eq!(
            ["n1", "n2", "n3"].map(|name| live.nodes[name].busy()),
            [Some("reservation soon".into()), None, None]
        );
        assert_eq!(live.nodes["n2"].reservations.len(), 1);
    }
}
