//! `hwmuster bind` from its start to the command's, beside `hwloc-bind`.

use std::time::Duration;

use crate::{
    common::{
        data,
        host::Host,
        nvml::{Nvml, Scenario},
        site::Site,
    },
    measure::race_under,
    table::{Row, Target},
};

const ROUNDS: usize = 301;
const CROWD: usize = 100;
const BIND: &str = "hwmuster bind --rank 1 --ranks 2";
/// The same work, but for GPUs, cards and variables.
const PEER: &str = "hwloc-bind --cpubind core:1 --membind numa:0 -- /bin/true";
const APART: &str = "env HWMUSTER_RUN_DIR=run TMPDIR=own";
const LARGE: &str = "64-cores-1-gpu.xml";

/// Times to the exec: what `/bin/true` takes by itself is taken off.
fn to_exec(host: &Host, ours: &str) -> [Duration; 2] {
    let [ours, theirs, bare] = race_under(APART, host, ROUNDS, [ours, PEER, "/bin/true"]);
    [ours - bare, theirs - bare]
}

pub fn beside_hwloc_bind() -> Vec<Row> {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    host.ok("mkdir run own");
    let peer = format!("`hwloc-bind` {}", host.ok("hwloc-bind --version | cut -d' ' -f2").trim());
    let row =
        |what: &str, [ours, theirs]: [Duration; 2]| Row::new(format!("`bind`, {what}"), ours).beside(&peer, theirs);
    let strict = format!("{BIND} --strict -- /bin/true");
    let leave_report = |options: &str| {
        let agent = "HWMUSTER_RUN_DIR=run hwmuster agent --once --credential credential --node n1";
        site.host.ok(&format!("{agent} {options}"));
    };

    let later = to_exec(&host, &strict);
    // Each round has a folder of its own, and so is a launch's first rank.
    let first = to_exec(&host, &format!("TMPDIR=own/$t {strict}"));
    let crowd_alone = crowd(&host);
    leave_report("");
    let (with_agent, crowd) = (to_exec(&host, &strict), crowd(&host));
    let [ours, lean, bare] =
        race_under(APART, &host, ROUNDS, [&strict, &format!("HWLOC_PLUGINS_PATH= {PEER}"), "/bin/true"]);
    let nvml = Nvml::install(&host, "n1", &Scenario::of_topology(&data(LARGE)));
    leave_report(&format!("--topology {LARGE} {}", nvml.option()));
    let large = to_exec(&host, &format!("{BIND} -- /bin/true 2>/dev/null"));
    vec![
        row("with the agent", with_agent).target(Target::RatioAtMost(0.5)),
        Row::new("`bind`, with the agent", ours - bare).beside(format!("{peer} without its plugins"), lean - bare),
        row("with the agent's report of 64 cores and a GPU", large).target(Target::RatioAtMost(0.5)),
        row(&format!("{CROWD} ranks at once, with the agent"), crowd).target(Target::RatioAtMost(0.5)),
        row("without the agent, the first rank", first),
        row("without the agent, each further rank", later),
        row(&format!("{CROWD} ranks at once, without the agent"), crowd_alone),
    ]
}

/// Until the last command has ended.
fn crowd(host: &Host) -> [Duration; 2] {
    let all = |command: &str| format!("(for r in $(seq 0 {}); do {command} & done; wait) 2>/dev/null", CROWD - 1);
    let ours = all(&format!("TMPDIR=own/$t hwmuster bind --rank $r --ranks {CROWD} -- /bin/true"));
    let [ours, theirs, bare] = race_under(APART, host, 15, [&ours, &all(PEER), &all("/bin/true")]);
    [ours - bare, theirs - bare]
}
