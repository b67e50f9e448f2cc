//! A new fleet, from stored reports to a scheduler that places jobs on it, beside the scheduler's own tools.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    common::{
        host::Host,
        site::{CONFIG, Site},
        wait_until,
    },
    measure::{Cost, Process, median, timed},
    table::{Figure, NO_LAB, Row, Target},
};

const RELEASE: &str = "bookworm";
const CORES: u32 = 64;
const GPUS: u32 = 8;
const ROUNDS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(300);

/// Four sockets of 16 cores, with two GPUs on each.
fn reports(site: &Site, nodes: u32) -> Value {
    let template = site.report("n1", "64-cores-1-gpu.xml");
    let report = |node| {
        let gpu = |n: u32| {
            let (mut gpu, first) = (template["gpus"][0].clone(), n / 2 * 16);
            let measured = json!({
                "pci": format!("0000:{:02x}:00.0", 0x10 * n + 7), "uuid": format!("GPU-{node:08}-{n}"),
                "model": "NVIDIA A100-SXM4-40GB", "memory_mib": 40_960, "compute_capability": "8.0",
                "minor": n, "minor_assumed": false, "device": format!("/dev/nvidia{n}"),
                "local_cpus": format!("{first}-{}", first + 15), "assigned_cpus": "",
            });
            gpu.as_object_mut().unwrap().extend(measured.as_object().unwrap().clone());
            gpu
        };
        let mut report = template.clone();
        report["node"] = format!("n{node}").into();
        report["cpu_model"] = "Intel Xeon Gold 6242".into();
        report["gpus"] = (0..GPUS).map(gpu).collect();
        report["findings"] = json!([]);
        report
    };
    (1..=nodes).map(report).collect()
}

/// Audit mode stores the reports and leaves the scheduler alone.
fn site_with_reports<'a>(lab: &'a Host, scheduler: &str, nodes: u32) -> Site<'a> {
    let site = Site::init(lab, &format!("--scheduler {scheduler} --mode audit"));
    lab.write("fleet.json", reports(&site, nodes).to_string());
    site.admin("import fleet.json").exits(3);
    site
}

#[derive(Clone, Copy)]
struct Written {
    took: Duration,
    peak: u64,
    /// Of a `plan` that finds nothing to do, which is the work of an idle pass.
    idle: Cost,
}

/// From the collector's start until it has logged each node as written, which follows the read-back.
fn write(site: &Site, nodes: u32) -> Written {
    let lab = site.host;
    lab.ok(&format!("sed -i 's/^mode = .*/mode = \"write\"/' {CONFIG}"));
    let start = Instant::now();
    let collector = lab.start("collector", &format!("hwmuster collector --config {CONFIG}"));
    while collector.log().matches("(new node)").count() < nodes as usize {
        assert!(start.elapsed() < PATIENCE, "the fleet was not written");
        sleep(Duration::from_millis(5).max(start.elapsed() / 100));
    }
    let (took, peak) = (start.elapsed(), Process::new(lab, collector.pid).peak());
    Written { took, peak, idle: Cost::of(lab, &format!("hwmuster plan --config {CONFIG}")) }
}

/// The rows that compare a fleet with one of a tenth of its size.
fn growth(what: &str, full: &[Written], tenth: &[Written]) -> Vec<Row> {
    let row = |name: &str, figure: &dyn Fn(&[Written]) -> Figure| {
        Row::new(format!("{what}: {name}"), figure(full))
            .beside("a tenth of the fleet", figure(tenth))
            .target(Target::RatioAtMost(10.0))
    };
    vec![
        row("time to write", &|runs| median(runs.iter().map(|run| run.took)).into()),
        row("the collector's peak memory", &|runs| Figure::Bytes(median(runs.iter().map(|run| run.peak)))),
        row("a `plan` with nothing to do", &|runs| median(runs.iter().map(|run| run.idle.wall)).into()),
    ]
}

pub fn oar() -> Vec<Row> {
    const NODES: u32 = 400;
    /// Rows of the stock tool in each round.
    const SAMPLE: u32 = 16;
    if !Host::has_lab("oar", RELEASE) {
        return vec![Row::skipped("OAR", NO_LAB)];
    }
    let sql = |lab: &Host, query: &str| lab.ok(&format!("/labs/oar/sql.sh <<<\"{query}\"")).trim().to_owned();
    let alive = |lab: &Host| sql(lab, "SELECT count(*) FROM resources WHERE state = 'Alive'").parse::<u32>().unwrap();
    let ours = |nodes: u32| {
        let lab = Host::lab("oar", RELEASE, &[]);
        let written = write(&site_with_reports(&lab, "oar", nodes), nodes);
        assert_eq!(alive(&lab), nodes * CORES);
        lab.run_as_user(&format!("oarsub -t noop -l /gpu=1 -p \"host = 'n{nodes}'\" x")).exits(0);
        wait_until("a job runs on the last node", || sql(&lab, "SELECT state FROM jobs") == "Running");
        assert_eq!(sql(&lab, "SELECT count(*) FROM assigned_resources"), (CORES / GPUS).to_string());
        written
    };
    // The stock tool at its best: the database is all but empty, and the properties exist.
    let stock = Host::lab("oar", RELEASE, &[]);
    stock.ok("oar_resources_add -H 1 -C 1 -c 1 -g 1 | sh");
    let theirs = || {
        let before = alive(&stock);
        let first = ["host", "cpu", "core", "gpu"].map(|level| format!("--{level}0 {}", before + 1)).join(" ");
        let took = timed(|| drop(stock.ok(&format!("oar_resources_add -p -H 1 -C 1 -c {SAMPLE} -g 2 {first} | sh"))));
        wait_until("the stock tool's rows are Alive", || alive(&stock) == before + SAMPLE);
        took / SAMPLE
    };
    let (full, tenth, theirs): (Vec<_>, Vec<_>, Vec<_>) =
        (0..ROUNDS).map(|_| (ours(NODES), ours(NODES / 10), theirs())).multiunzip();
    let version = stock.ok("oarstat -V | grep -oE '[0-9]+(\\.[0-9]+)+'");
    let what = format!("OAR {}, {NODES} nodes of {CORES} cores", version.trim());
    let per_row =
        Row::new(format!("{what}: time for a row"), median(full.iter().map(|run| run.took)) / (NODES * CORES))
            .beside("`oar_resources_add | sh`", median(theirs))
            .target(Target::TimesFaster(500.0));
    [per_row].into_iter().chain(growth(&what, &full, &tenth)).collect()
}

pub fn gridengine() -> Vec<Row> {
    const NODES: u32 = 200;
    /// The loop takes at least as long for each further host, so its time for these is scaled up.
    const SAMPLE: u32 = NODES / 10;
    if !Host::has_lab("gridengine", RELEASE) {
        return vec![Row::skipped("Grid Engine", NO_LAB)];
    }
    let cell = |nodes| {
        let names = (1..=nodes).map(|node| format!("n{node}")).join(" ");
        Host::lab("gridengine", RELEASE, &[("LAB_SIMULATED", &names)])
    };
    let ours = |nodes: u32| {
        let lab = cell(nodes);
        let written = write(&site_with_reports(&lab, "gridengine", nodes), nodes);
        lab.run_as_user(&format!("qsub -b y -l gpu={GPUS},h=n{nodes} sleep 3600")).exits(0);
        wait_until("a job runs on the last host", || !lab.ok("qstat -u '*' -s r").is_empty());
        written
    };
    // Our printed script, split into one call for each change, is the loop that an administrator would write.
    let theirs = |shell: &str| {
        let lab = cell(NODES);
        let site = site_with_reports(&lab, "gridengine", SAMPLE);
        let script = site.admin("nodes --format gridengine").exits(0).stdout;
        let (objects, hosts) = script.split_at(script.find("\nqconf -aattr").unwrap());
        lab.write("objects.sh", objects);
        lab.write("hosts.sh", format!("failed=0{}", hosts.replace("\\\n  ", "\nqconf ")));
        lab.ok("sh objects.sh");
        let took = timed(|| drop(lab.ok(&format!("{shell} -e hosts.sh"))));
        site.admin("plan").exits(0);
        took * (NODES / SAMPLE)
    };
    // Debian's `qconf` is a script that sets these variables and starts the program. The collector does without it.
    let direct = "SGE_ROOT=/var/lib/gridengine SGE_CELL=default PATH=/usr/lib/gridengine /bin/sh";
    let (full, tenth, as_installed, direct): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
        (0..ROUNDS).map(|_| (ours(NODES), ours(NODES / 10), theirs("sh"), theirs(direct))).multiunzip();
    let version = cell(1).ok("qconf -help | sed -n '1s/.* //p'");
    let what = format!("Grid Engine {}, {NODES} hosts", version.trim());
    let row = || Row::new(format!("{what}: time to write"), median(full.iter().map(|run| run.took)));
    let peers = [
        row().beside("a loop of `qconf` calls", median(as_installed)).target(Target::TimesFaster(30.0)),
        row().beside("the loop without Debian's wrapper script", median(direct)),
    ];
    peers.into_iter().chain(growth(&what, &full, &tenth)).collect()
}
