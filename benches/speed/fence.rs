//! From an acknowledged fault to a closed node, at rest and during a roll-out, beside the scheduler's drain command.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering},
    thread::{scope, sleep},
    time::Duration,
};

use itertools::Itertools;
use serde_json::json;

use crate::{
    common::{
        host::Host,
        site::{CONFIG, Site},
        wait_until,
    },
    measure::{median, race},
    table::{Figure, NO_LAB, Row, Target},
};

pub const TOPOLOGY: &str = "32-threads-4-gpus.xml";
/// Each fault has a node of its own, by number.
const AT_REST: Range<u32> = 1..8;
const DURING_ROLLOUT: Range<u32> = 8..15;
/// The nodes that the change rolls through, one at a time.
const ROLLING: &str = "n[15-20]";
/// The node for the scheduler's own command, and the last.
const PEER: u32 = 21;
/// A node that is still open after this long counts as closed then.
const LIMIT: Duration = Duration::from_secs(8);
pub const TARGET: Duration = Duration::from_secs(2);

/// Shell commands about the node `$n`.
struct Commands {
    name: &'static str,
    version: &'static str,
    is_closed: &'static str,
    drain: &'static str,
    resume: &'static str,
}

fn names() -> String {
    (1..=PEER).map(|node| format!("n{node}")).join(" ")
}

pub fn oar() -> Vec<Row> {
    if !Host::has_lab("oar", "bookworm") {
        return vec![Row::skipped("Fence in OAR", NO_LAB)];
    }
    let lab = Host::lab("oar", "bookworm", &[]);
    let site = Site::init(&lab, "--scheduler oar --mode write");
    site.set("oar", "settle_time = '1s'");
    let commands = Commands {
        name: "OAR",
        version: r"oarstat -V | grep -oE '[0-9]+(\.[0-9]+)+'",
        is_closed: r#"PGPASSWORD=oar /usr/lib/postgresql/*/bin/psql -h 127.0.0.1 -U oar -At oar -c \
            "SELECT bool_and(drain = 'YES') FROM resources WHERE network_address = '$n'" | grep -x t"#,
        drain: "oarnodesetting -h $n -p drain=YES",
        resume: "oarnodesetting -h $n -p drain=NO",
    };
    measure(site, &commands)
}

pub fn slurm() -> Vec<Row> {
    if !Host::has_lab("slurm", "trixie") {
        return vec![Row::skipped("Fence in Slurm", NO_LAB)];
    }
    let lab = Host::lab("slurm", "trixie", &[("LAB_HOSTS", &names())]);
    let site = slurm_site(&lab, &names());
    let commands = Commands {
        name: "Slurm",
        version: "slurmd -V | cut -d' ' -f2",
        is_closed: "scontrol show node $n | grep State=.*DRAIN",
        drain: "scontrol update nodename=$n state=drain reason=peer",
        resume: "scontrol update nodename=$n state=undrain",
    };
    measure(site, &commands)
}

/// In write mode, for nodes like [`TOPOLOGY`]. Its collector is not started.
pub fn slurm_site<'a>(lab: &'a Host, nodes: &str) -> Site<'a> {
    let site = Site::init(lab, "--scheduler slurm --mode write");
    // slurmd compares a node's memory with this machine's.
    lab.ok(&format!(
        r#"sed -i 's/local_memory="[1-9][0-9]*"/local_memory="67108864"/' {TOPOLOGY}
        for n in {nodes}; do cp {TOPOLOGY} /etc/slurm-lab/$n.xml; done
        printf '%s\n' GresTypes=gpu 'Include hwmuster-nodes.conf' >>/etc/slurm/slurm.conf
        echo 'Include hwmuster-gres.conf' >/etc/slurm/gres.conf; slurm-lab restart controller"#
    ));
    site.set(
        "slurm",
        "restart_controller = 'slurm-lab restart controller'\n\
         restart_slurmd = 'slurm-lab restart \"$HWMUSTER_NODES\"'\n\
         distribute = 'sleep 4'",
    );
    site
}

pub fn gridengine() -> Vec<Row> {
    if !Host::has_lab("gridengine", "bookworm") {
        return vec![Row::skipped("Fence in Grid Engine", NO_LAB)];
    }
    let lab = Host::lab("gridengine", "bookworm", &[("LAB_SIMULATED", &names())]);
    let commands = Commands {
        name: "Grid Engine",
        version: "qconf -help | sed -n '1s/.* //p'",
        is_closed: "qconf -shgrp_resolved @hwmuster_fenced | grep -w $n",
        drain: "qmod -d all.q@$n",
        resume: "qmod -e all.q@$n",
    };
    measure(Site::init(&lab, "--scheduler gridengine --mode write"), &commands)
}

fn measure(mut site: Site, commands: &Commands) -> Vec<Row> {
    site.set("safety", &format!("rolling_nodes = 1\nbrake_minimum = {PEER}"));
    site.configure(&format!(
        "[[policy]]\nfence_whole_node = true\n[[policy]]\nhosts = '{ROLLING}'\nreserved_cores = 0"
    ));
    site.start();
    let names = names();
    let nodes = names.split(' ').collect_vec();
    nodes.iter().for_each(|node| site.push(node, TOPOLOGY));
    site.wait_synced(&nodes);

    let faults = |nodes: Range<u32>| nodes.map(|node| one_fault(&site, commands, node)).collect_vec();
    let at_rest = faults(AT_REST);
    let done = AtomicBool::new(false);
    let during_rollout = scope(|scope| {
        scope.spawn(|| roll_out(&site, &done));
        let times = scope.spawn(|| {
            wait_until("the roll-out has begun", || site.admin("history").stdout.contains("(change)"));
            faults(DURING_ROLLOUT)
        });
        // Also if the measurement fails, or the scope would never end.
        let times = times.join();
        done.store(true, Ordering::Relaxed);
        times.unwrap()
    });
    assert!(site.admin("history").stdout.contains("approved by apply"), "nothing was rolled out:\n{}", site.log());

    let what = format!("Fault to closed node, {} {}", commands.name, site.host.ok(commands.version).trim());
    let peer = format!("`{}`", commands.drain.replace("$n", "NODE"));
    let rows = |when: &str, times: Vec<(Duration, Duration)>| {
        let (ours, theirs): (Vec<_>, Vec<_>) = times.into_iter().unzip();
        let row = |which: &str, pick: fn(Vec<Duration>) -> Duration| {
            let figure = pick(ours.clone());
            let cut = if figure >= LIMIT { " (still open)" } else { "" };
            Row::new(format!("{what}, {when}: {which} of {}{cut}", ours.len()), figure)
                .beside(&peer, pick(theirs.clone()))
                .target(Target::AtMost(Figure::Time(TARGET)))
        };
        [row("median", median), row("worst", |times| times.into_iter().max().unwrap())]
    };
    rows("at rest", at_rest).into_iter().chain(rows("during a roll-out", during_rollout)).collect()
}

/// Rolls one change after another through [`ROLLING`]. Each reserves more cores, so it needs a fence and an idle node.
fn roll_out(site: &Site, done: &AtomicBool) {
    for reserved in (2..=8).step_by(2).cycle().take_while(|_| !done.load(Ordering::Relaxed)) {
        site.host.ok(&format!("sed -i 's/^reserved_cores = .*/reserved_cores = {reserved}/' {CONFIG}"));
        let mut apply = site.host.start("apply", &format!("hwmuster apply '{ROLLING}' --config {CONFIG}"));
        // `nodes` reads only the store, so watching adds nothing to the scheduler's load.
        let changing = || site.admin(&format!("nodes '{ROLLING}' --format json")).stdout.contains("\"changing\"");
        while !done.load(Ordering::Relaxed) && (apply.is_running() || changing()) {
            sleep(Duration::from_millis(200));
        }
    }
}

/// Our time for a GPU that leaves the bus, and that of the scheduler's own command just afterwards.
fn one_fault(site: &Site, commands: &Commands, node: u32) -> (Duration, Duration) {
    let lab = site.host;
    let mut report = site.report(&format!("n{node}"), TOPOLOGY);
    report["gpus"].as_array_mut().unwrap().pop();
    lab.write("fault.json", json!({ "digest": "fault", "report": report }).to_string());
    // So that the faults fall on any phase of the collector's timers.
    sleep(Duration::from_millis(fastrand::u64(200..1200)));

    // One shell sends, polls and reads the clock, so entering the lab is not counted.
    let Commands { is_closed, drain, resume, .. } = commands;
    let micros = lab.ok(&format!(
        r#"n=n{node}; closed() {{ {is_closed}; }} >/dev/null 2>&1
        if closed; then exit 1; fi
        curl -fsS --noproxy '*' --cacert site/trust/ca.pem --oauth2-bearer "$(cut -d' ' -f3 credential)" \
            -H 'Content-Type: application/json' --data-binary @fault.json https://{}/v1/report >/dev/null
        start=${{EPOCHREALTIME/./}}
        until closed || ((${{EPOCHREALTIME/./}} - start > {})); do sleep 0.02; done
        echo $((${{EPOCHREALTIME/./}} - start))"#,
        site.address,
        LIMIT.as_micros()
    ));
    let [theirs] = race(lab, 1, [&drain.replace("$n", &format!("n{PEER}"))]);
    lab.run(&format!("n=n{PEER}; {resume}"));
    (Duration::from_micros(micros.trim().parse().unwrap()), theirs)
}
