//! A live `--probe`, beside other programs that look at the same machine.

use std::time::Duration;

use crate::{
    common::{
        host::Host,
        nvml::{Nvml, Scenario},
    },
    measure::{race, race_under},
    table::{NO_LAB, Row, Target},
};

const WHAT: &str = "Live `--probe`";
const PROBE: &str = "hwmuster --probe";
const ROUNDS: usize = 201;
/// Without persistence mode, the driver takes seconds to start.
const GPU_ROUNDS: usize = 11;

pub fn beside_lstopo() -> Vec<Row> {
    let host = Host::local();
    let version = host.ok("lstopo-no-graphics --version | cut -d' ' -f2");
    let peer = format!("`lstopo-no-graphics --of xml` {}", version.trim());
    // Another user may have no way to the build folder.
    host.ok("cp \"$(command -v hwmuster)\" . && chmod 755 . hwmuster");
    let row = |who, wrapper| {
        let [ours, theirs] = race_under(wrapper, &host, ROUNDS, ["./hwmuster --probe", "lstopo-no-graphics --of xml"]);
        Row::new(format!("{WHAT}, {who}"), ours).beside(&peer, theirs).target(Target::RatioAtMost(1.0))
    };
    // For root, lstopo reads more of each PCI device, and takes longer.
    if rustix::process::geteuid().is_root() {
        vec![row("unprivileged", "setpriv --reuid 65534 --regid 65534 --clear-groups"), row("as root", "")]
    } else {
        vec![row("unprivileged", "")]
    }
}

pub fn beside_slurmd() -> Vec<Row> {
    let row = |release| {
        if !Host::has_lab("slurm", release) {
            return Row::skipped(format!("{WHAT}, beside `slurmd -C`"), NO_LAB);
        }
        let lab = Host::lab("slurm", release, &[]);
        let [ours, theirs] = race(&lab, ROUNDS, [PROBE, "slurmd -C"]);
        Row::new(WHAT, ours).beside(format!("`slurmd -C` {}", lab.ok("slurmd -V | cut -d' ' -f2").trim()), theirs)
    };
    ["bookworm", "trixie"].map(row).into()
}

pub fn on_a_gpu() -> Vec<Row> {
    let host = Host::local();
    host.write("bare.c", include_str!("bare_nvml.c"));
    host.ok("cc -O2 bare.c -ldl -o bare");
    let listing = host.run("./bare libnvidia-ml.so.1");
    if listing.code != Some(0) {
        // This shows only that the benchmark works. The stand-in's times say nothing about a driver's.
        let standin = Nvml::install(&host, "standin", &Scenario::at(["0000:fa:00.0", "0000:fb:00.0"]));
        beside_nvml(&host, &standin.path, "true");
        return vec![Row::skipped(format!("{WHAT} on a real GPU"), "NVML lists no GPU on this machine")];
    }
    let [ours, bare, smi] = beside_nvml(&host, "libnvidia-ml.so.1", "nvidia-smi topo -m");
    let model = listing.stdout.lines().next().unwrap().split_once(' ').unwrap().1;
    let driver = host.ok("nvidia-smi -i 0 --query-gpu=driver_version --format=csv,noheader");
    let what = format!("{WHAT} on {} x {model}, driver {}", listing.stdout.lines().count(), driver.trim());
    vec![
        Row::new(&what, ours).beside("a bare NVML start and listing", bare).target(Target::RatioAtMost(1.2)),
        Row::new(&what, ours).beside("`nvidia-smi topo -m`", smi).target(Target::RatioAtMost(1.0)),
    ]
}

fn beside_nvml(host: &Host, library: &str, third: &str) -> [Duration; 3] {
    let (probe, bare) = (format!("{PROBE} --nvml-library {library}"), format!("./bare {library}"));
    // A probe that gave up on the driver would be quick.
    let report = host.run(&format!("{probe} --format json")).stdout;
    for gpu in host.ok(&bare).lines() {
        assert!(report.contains(gpu.split(' ').next().unwrap()), "the probe does not list {gpu}:\n{report}");
    }
    race(host, GPU_ROUNDS, [&probe, &bare, third])
}
