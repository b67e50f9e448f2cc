//! What the running controller says: its nodes, jobs, partitions and reservations.

use std::{
    collections::{BTreeSet, HashMap},
    net::{TcpStream, ToSocketAddrs},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{
    pairs::{Pairs, fold, gpu_count, gpus_in, hostlist, hosts},
    shape::Grid,
    tools::Tools,
    topology::Kind,
    version::Version,
};

/// For a connection to a slurmd.
const KNOCK: Duration = Duration::from_millis(200);
const JOBS_NAMED: usize = 5;
const NODE_KEYS: [&str; 11] = [
    "Port",
    "State",
    "NextState",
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
    /// When the controller started, by its own clock. From 23.11 a reconfigure counts as a start.
    pub started: u64,
    /// `ReturnToService=2`: a node that is down for any reason returns when its slurmd starts.
    pub down_nodes_return: bool,
    /// `PrivateData=jobs`: an ordinary account sees only its own.
    pub hides_jobs: bool,
    slurmd_port: u16,
    /// Nodes can be made or given a host at run time.
    pub has_transient_nodes: bool,
    /// A cloud node is starting, and Slurm has not been told its host name.
    pub awaits_cloud_host: bool,
    /// What it has loaded of topology.conf, if it reads that with the plugin that slurm.conf names.
    pub topology: Option<LiveTopology>,
    pub nodes: HashMap<String, LiveNode>,
    /// The names that were asked for, unless all nodes were.
    pub asked: Option<BTreeSet<String>>,
    /// The state of each partition.
    pub partitions: HashMap<String, String>,
    /// The nodes of each partition, as hostlists.
    members: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct LiveTopology {
    pub kind: Kind,
    /// Each node's leaves or blocks. Only [`Live::read_cluster`] lists them.
    pub groups: HashMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Default)]
pub struct LiveNode {
    values: Pairs,
    /// Each if that is not its name.
    pub hostname: Option<String>,
    address: Option<String>,
    /// By the node's clock.
    pub slurmd_started: Option<u64>,
    pub reason: String,
    pub jobs: Vec<String>,
    pub reservations: Vec<String>,
}

/// Seconds since 1970, by our own clock.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs())
}

impl Live {
    /// From `scontrol show config`, with no nodes yet.
    pub fn of_config(config: &str) -> Result<Self> {
        let setting = |key: &str| {
            let value = config.lines().find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix('='));
            value.map(str::trim).with_context(|| format!("`scontrol show config` has no {key}"))
        };
        Ok(Self {
            version: setting("SLURM_VERSION")?.parse()?,
            started: setting("BOOT_TIME")?.parse().context("`scontrol show config` has no BOOT_TIME in seconds")?,
            down_nodes_return: setting("ReturnToService").is_ok_and(|value| value == "2"),
            hides_jobs: setting("PrivateData").is_ok_and(|value| value.split(',').any(|it| it == "jobs")),
            slurmd_port: setting("SlurmdPort").ok().and_then(|port| port.parse().ok()).unwrap_or_default(),
            has_transient_nodes: setting("ResumeProgram").is_ok_and(|value| value != "(null)"),
            awaits_cloud_host: false,
            topology: setting("TopologyPlugin")
                .ok()
                .and_then(Kind::of_plugin)
                .map(|kind| LiveTopology { kind, groups: HashMap::new() }),
            nodes: HashMap::new(),
            asked: None,
            partitions: HashMap::new(),
            members: Vec::new(),
        })
    }

    pub fn read_nodes(&mut self, tools: &Tools, asked: Option<BTreeSet<String>>) -> Result<()> {
        let future = (self.version >= Version::SHOWS_FUTURE_NODES).then_some("--future");
        let list = asked.as_ref().map(|names| fold(names.iter().map(String::as_str)));
        let arguments = future.into_iter().chain(["--all", "show", "node"]).chain(list.as_deref()).collect_vec();
        let listing = if list.as_deref() == Some("") { String::new() } else { tools.show_nodes(&arguments)? };
        (self.nodes, self.asked) = (nodes(&listing), asked);
        self.awaits_cloud_host =
            self.nodes.values().any(|node| node.is("CLOUD") && node.is("POWERING_UP") && node.hostname.is_none());
        Ok(())
    }

    /// Slurm 22.05 shows a cloud node that is off only to an `sinfo` that asks for that one node.
    pub fn read_hidden_node(&mut self, tools: &Tools, name: &str) -> Result<()> {
        let listing = tools.sinfo(&["--Node", "--nodes", name, "--Format=StateComplete:0|,Reason:0"])?;
        if let Some((state, reason)) = listing.lines().find_map(|line| line.split_once('|')) {
            let reason = Some(reason.trim()).filter(|&it| it != "none").unwrap_or_default().to_owned();
            let node = LiveNode { values: Pairs::of("State", state.to_uppercase()), reason, ..LiveNode::default() };
            self.nodes.insert(name.to_owned(), node);
        }
        Ok(())
    }

    pub fn read_reservations(&mut self, tools: &Tools) -> Result<()> {
        for line in tools.scontrol(&["--oneliner", "show", "reservation"])?.lines() {
            let Some((name, list)) = field(line, "ReservationName").zip(field(line, "Nodes")) else { continue };
            for host in hosts(list)? {
                self.nodes.entry(host).and_modify(|node| node.reservations.push(name.to_owned()));
            }
        }
        Ok(())
    }

    /// Partitions, jobs and switches.
    pub fn read_cluster(&mut self, tools: &Tools) -> Result<()> {
        let partitions = tools.scontrol(&["--all", "--oneliner", "show", "partition"])?;
        let state = |line| Some((field(line, "PartitionName")?.to_owned(), field(line, "State")?.to_owned()));
        self.partitions = partitions.lines().filter_map(state).collect();
        self.members = partitions.lines().filter_map(|line| Some(field(line, "Nodes")?.to_owned())).collect();
        // From the job list, since a node with a suspended job looks idle.
        let jobs = tools.squeue(&["--states=RUNNING,SUSPENDED,COMPLETING,CONFIGURING,STOPPED", "--format=%i %N"])?;
        for (job, list) in jobs.lines().filter_map(|line| line.split_once(' ')) {
            for name in hosts(list)? {
                self.nodes.entry(name).and_modify(|node| node.jobs.push(job.to_owned()));
            }
        }
        if let Some(LiveTopology { kind, groups }) = &mut self.topology {
            let shown = tools.scontrol(&["show", "topology"])?;
            let leaves = shown.lines().filter(|line| field(line, "Level").is_none_or(|level| level == "0"));
            for (name, list) in leaves.filter_map(|line| field(line, kind.key()).zip(field(line, "Nodes"))) {
                hosts(list)?.into_iter().for_each(|node| groups.entry(node).or_default().push(name.to_owned()));
            }
        }
        Ok(())
    }

    /// The controller does not call on a node that is down, so it cannot tell.
    pub fn slurmd_listens(&self, name: &str) -> bool {
        // The fuzzer makes up addresses.
        #[cfg(test)]
        if crate::fuzz::commands::are_played() {
            return false;
        }
        let Some(node) = self.nodes.get(name).filter(|node| !node.is_silent()) else { return false };
        let port = node.values.get("Port").and_then(|port| port.parse().ok()).unwrap_or(self.slurmd_port);
        let mut addresses = (node.address.as_deref().unwrap_or(name), port).to_socket_addrs().into_iter().flatten();
        addresses.any(|address| TcpStream::connect_timeout(&address, KNOCK).is_ok())
    }

    /// Whether the controller has the node without a file. 22.05 hides a cloud node that is off, except in its partitions.
    pub fn has_dynamic(&self, name: &str) -> bool {
        let is_member = || {
            name.parse()
                .is_ok_and(|node| self.members.iter().any(|list| hostlist(list).is_ok_and(|it| it.contains(&node))))
        };
        self.nodes.get(name).map_or_else(is_member, LiveNode::is_dynamic)
    }

    /// Whether the controller was asked for this node and does not have it.
    pub fn lacks(&self, name: &str) -> bool {
        self.asked.as_ref().is_none_or(|asked| asked.contains(name)) && !self.nodes.contains_key(name)
    }
}

fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace()
        .find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
        .filter(|value| *value != "(null)")
}

/// Reads the form with several lines for each node, in which free text has a line to itself.
pub fn nodes(listing: &str) -> HashMap<String, LiveNode> {
    let mut shared = HashMap::new();
    let mut lines = listing.lines().peekable();
    let mut nodes = HashMap::new();
    let name_in = |line| str::starts_with(line, "NodeName=").then(|| field(line, "NodeName")).flatten();
    while let Some((name, first)) = lines.find_map(|line| Some((name_in(line)?, line))) {
        let rest = lines.peeking_take_while(|line| name_in(line).is_none());
        nodes.insert(name.to_owned(), node(name, [first].into_iter().chain(rest), &mut shared));
    }
    nodes
}

/// Nodes with the same values get one copy of them, from `shared`.
fn node<'a>(
    name: &str,
    lines: impl Iterator<Item = &'a str>,
    shared: &mut HashMap<Vec<(&'a str, &'a str)>, Pairs>,
) -> LiveNode {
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
                    } else if key == "NodeHostName" && value != name {
                        node.hostname = Some(value.to_owned());
                    } else if key == "NodeAddr" && value != name {
                        node.address = Some(value.to_owned());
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

    pub fn is_transient(&self) -> bool {
        ["CLOUD", "DYNAMIC_NORM", "DYNAMIC_FUTURE"].iter().any(|state| self.is(state))
    }

    /// A reboot has been ordered, or is under way.
    pub fn is_rebooting(&self) -> bool {
        ["REBOOT_REQUESTED", "REBOOT_ISSUED"].iter().any(|state| self.is(state))
    }

    /// Whether this is part of what a reboot is to leave it in.
    pub fn will_be(&self, state: &str) -> bool {
        self.values.get("NextState").is_some_and(|next| next.split('+').contains(state))
    }

    /// Power saving has it off, or has not seen it come back.
    pub fn awaits_boot(&self) -> bool {
        self.is("POWERED_DOWN") || self.is("POWERING_UP")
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

    /// The jobs that are on it. A reservation is none, since a drain keeps its jobs off too.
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
}
