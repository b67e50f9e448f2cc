//! One collector with a large fleet: the power-on storm, Slurm's files and plan, the steady state, and fences.

pub mod audit;
mod fences;
mod load;
mod machine;
mod polling;

use std::{
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    common::{
        host::Host,
        site::{CONFIG, Site},
    },
    measure::{Cost, Process, median, timed},
    table::{Figure, NO_LAB, Row, Target},
};
use fences::Fences;
use load::{Load, Outcome};
use machine::Reports;
use polling::Polling;

const NODES: usize = 20_000;
const LARGEST: usize = 100_000;
/// The agent's default.
const INTERVAL: Duration = Duration::from_secs(60);
const SCRAPES: u32 = 4;
const SETTLING: Duration = Duration::from_secs(600);
const LINEAR: Target = Target::RatioAtMost(10.0);

struct Fleet<'a> {
    site: Site<'a>,
    token: String,
    nodes: usize,
}

/// What one life of a fleet took.
struct Life {
    storm: Outcome,
    storm_peak: u64,
    lost: usize,
    heartbeats: Duration,
    page: Duration,
    /// From the first report until Slurm has every node.
    defined: Duration,
    /// The most that the collector had by the end of its steady state.
    peak: u64,
    steady: f64,
    polling: Polling,
    writes: usize,
    files: Duration,
    plan: Duration,
    gpus: Duration,
    plan_peak: u64,
    scontrol: Duration,
    fences: Fences,
}

impl<'a> Fleet<'a> {
    fn new(site: Site<'a>, nodes: usize) -> Self {
        let credential = site.admin(&format!("token create '{}'", machine::hostlist(nodes))).exits(0).stdout;
        Self { token: credential.split(' ').nth(2).unwrap().to_owned(), site: site.started(), nodes }
    }

    fn collector(&self) -> Process<'_> {
        Process::new(self.site.host, self.site.collector.as_ref().unwrap().pid)
    }

    fn load(&self) -> Load<'_> {
        Load { site: &self.site, token: &self.token }
    }

    fn storm(&self) -> Outcome {
        let reports = Reports::new();
        self.load().send("/v1/report", self.nodes, Duration::ZERO, |number| reports.envelope(number))
    }

    fn heartbeats(&self, period: Duration) -> Outcome {
        self.load().send("/v1/heartbeat", self.nodes, period, machine::heartbeat)
    }

    fn listed(&self) -> Vec<Value> {
        serde_json::from_str(&self.site.admin("nodes --format json").exits(0).stdout).unwrap()
    }

    fn wait_for_all(&self, key: &str) {
        let start = Instant::now();
        while !self.listed().iter().all(|node| node[key] == true) {
            assert!(start.elapsed() < SETTLING, "not every node is {key}: {}", self.site.admin("nodes").stdout);
            sleep(Duration::from_secs(2));
        }
    }

    /// A node is at rest after three reports. Gives the time of a round of heartbeats, sent flat out.
    fn settle(&self) -> Duration {
        let rounds = [(); 3].map(|()| self.heartbeats(Duration::ZERO).took);
        self.wait_for_all("reviewed");
        rounds[2]
    }

    /// The first request has to list the store.
    fn first_page(&self) -> Duration {
        self.site.read_token();
        timed(|| assert_eq!(self.site.get("/").0, 200))
    }

    /// The part of a core that the collector and its commands take over one interval, which holds one pass.
    fn steady_state(&self) -> f64 {
        let before = self.collector().cpu();
        let scrape = || {
            for _ in 0..SCRAPES {
                sleep((INTERVAL / SCRAPES).saturating_sub(timed(|| assert_eq!(self.site.get("/metrics").0, 200))));
            }
        };
        let took = std::thread::scope(|scope| {
            scope.spawn(scrape);
            self.heartbeats(INTERVAL).took
        });
        (self.collector().cpu() - before).div_duration_f64(took)
    }

    /// Kills the collector, and counts the nodes that the store then lacks.
    fn lost(&mut self) -> usize {
        self.site.collector = None;
        self.nodes - self.listed().len()
    }
}

/// Answers every name in a lab with a loopback address, as a site's DNS would with the nodes'.
struct Resolver(Child);

impl Resolver {
    fn start(host: &Host) -> Self {
        let Host::Lab { pid, .. } = host else { unreachable!() };
        host.ok("echo 'hosts: files dns' >/etc/nsswitch.conf; echo 'nameserver 127.0.0.1' >/etc/resolv.conf");
        let options = "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --bind-interfaces \
                       --listen-address=127.0.0.1 --address=/#/127.0.0.99 --local=/#/";
        let mut command = Command::new("nsenter");
        command.args(["-n", "-t", &pid.to_string(), "dnsmasq"]).args(options.split(' ')).stderr(Stdio::null());
        let resolver = Self(command.spawn().unwrap());
        crate::common::wait_until("names resolve", || host.run("getent ahostsv4 gpu000000").code == Some(0));
        resolver
    }
}

impl Drop for Resolver {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Whatever a write to Slurm would change: our files, and its counts of the calls that alter something.
fn traces_of_writes(host: &Host) -> Vec<String> {
    let traces = "stat -c '%n %i %y' /etc/slurm/hwmuster-*; scontrol show config | grep BOOT_TIME; \
                  sdiag | awk '/REQUEST_(UPDATE|RECONFIGURE)/ { sub(/ave_time.*/, \"\"); print }'";
    host.ok(traces).lines().map(str::to_owned).collect()
}

fn live_with_slurm(nodes: usize) -> Life {
    // A lab's files are in memory, and the store has to be on a disk.
    let disk = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let host = Host::lab("slurm", "trixie", &[("LAB_DISK", disk.path().to_str().unwrap())]);
    let _resolver = Resolver::start(&host);
    let site = Site::init(&host, "--scheduler slurm --mode write");
    host.ok("cp -a site/state/. /disk; mount --bind /disk site/state");
    // No slurmd answers, and the controller is not to spend the two cores on finding that out.
    host.ok("printf '%s\\n' GresTypes=gpu SlurmdTimeout=0 'Include hwmuster-nodes.conf' >>/etc/slurm/slurm.conf");
    host.ok("echo 'Include hwmuster-gres.conf' >/etc/slurm/gres.conf; slurm-lab restart controller");
    let mut fleet = Fleet::new(site, nodes);

    let start = Instant::now();
    let storm = fleet.storm();
    let storm_peak = fleet.collector().peak();
    fleet.wait_for_all("in_sync");
    let defined = start.elapsed();
    assert_eq!(host.ok("sinfo -h -o '%D %G' | awk '/h100/ { n += $1 } END { print n }'").trim(), nodes.to_string());

    let (heartbeats, page) = (fleet.settle(), fleet.first_page());
    let before = traces_of_writes(&host);
    let mut steady = 0.0;
    let polling = Polling::during(&host, || steady = fleet.steady_state());
    let writes = traces_of_writes(&host).iter().filter(|trace| !before.contains(trace)).count();
    let peak = fleet.collector().peak();
    let lost = fleet.lost();

    let ours = |command| format!("hwmuster {command} --config {CONFIG}");
    let commands = [ours("nodes --format slurm"), ours("plan"), "scontrol show node".into(), ours("gpus --format csv")];
    let rounds = [(); 5].map(|()| commands.each_ref().map(|command| Cost::of(&host, command)));
    let [files, plan, scontrol, gpus] = [0, 1, 2, 3].map(|place| median(rounds.map(|round| round[place].wall)));
    let plan_peak = median(rounds.map(|round| round[1].peak));
    fleet.site.start();
    let fences = Fences::time(&fleet.load(), nodes);
    Life {
        fences,
        storm,
        storm_peak,
        lost,
        heartbeats,
        page,
        defined,
        peak,
        steady,
        polling,
        writes,
        files,
        plan,
        plan_peak,
        gpus,
        scontrol,
    }
}

pub fn with_slurm() -> Vec<Row> {
    if !Host::has_lab("slurm", "trixie") {
        return vec![Row::skipped("20,000 nodes with Slurm", NO_LAB)];
    }
    let [tenth, full] = [NODES / 10, NODES].map(live_with_slurm);
    let none = Target::AtMost(Figure::Count(0));
    let count = |count: usize| Figure::Count(count as u64);
    let memory = Target::AtMost(Figure::mib(256));
    let row =
        |what: &str, figure: fn(&Life) -> Figure| Row::new(what, figure(&full)).beside("2,000 nodes", figure(&tenth));
    let rows = [
        row("Storm: 20,000 first reports on disk", |it| it.storm.took.into())
            .target(Target::AtMost(Duration::from_secs(30).into())),
        Row::new("Storm, beside the bare connections", full.storm.took).beside("as many heartbeats", full.heartbeats),
        row("Storm: the collector's peak memory", |it| Figure::Bytes(it.storm_peak)).target(memory),
        Row::new("Storm: reports lost", count(full.lost + tenth.lost)).target(none),
        Row::new("Storm: requests sent again", count(full.storm.repeated)),
        row("Storm: until slurmctld has every node", |it| it.defined.into()).target(LINEAR),
        row("Slurm's files and `plan`, 20,000 nodes", |it| (it.files + it.plan).into())
            .target(Target::AtMost(Duration::from_secs(2).into())),
        Row::new("`plan` alone", full.plan).beside("`scontrol show node`, which it runs", full.scontrol),
        row("`plan`: peak memory", |it| Figure::Bytes(it.plan_peak)).target(LINEAR),
        row("`gpus` as CSV, 160,000 GPUs", |it| it.gpus.into()).target(LINEAR),
        row("Steady state, 20,000 nodes", |it| Figure::Cores(it.steady)).target(Target::AtMost(Figure::Cores(0.25))),
        Row::new("Steady state: writes to Slurm", count(full.writes + tenth.writes)).target(none),
        row("The fleet page, first view", |it| it.page.into()),
        row("The collector's peak memory, storm to steady state", |it| Figure::Bytes(it.peak)).target(memory),
    ];
    let polling = [full.polling.rows("no fence"), full.fences.polling.rows("some fences")];
    rows.into_iter().chain(polling.into_iter().flatten()).chain(full.fences.rows()).collect()
}

pub fn largest() -> Vec<Row> {
    let host = Host::Local(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let mut fleet = Fleet::new(Site::init(&host, ""), LARGEST);
    let storm = fleet.storm().took;
    let (flat_out, page) = (fleet.settle(), fleet.first_page());
    let steady = fleet.steady_state();
    let peak = fleet.collector().peak();
    assert_eq!(fleet.lost(), 0);
    let ceiling = LARGEST as f64 * INTERVAL.div_duration_f64(flat_out);
    vec![
        Row::new("100,000 nodes, no scheduler: storm", storm),
        Row::new("100,000 nodes: steady state", Figure::Cores(steady)),
        Row::new("100,000 nodes: the fleet page, first view", page),
        Row::new("100,000 nodes: peak memory", Figure::Bytes(peak)),
        Row::new("Heartbeats taken in one interval, flat out", Figure::Count(ceiling as u64)),
    ]
}
