//! Tests against real schedulers, each in a lab of its own. Without root or the lab's tree they count as ignored.

mod changes;
#[path = "../common/mod.rs"]
mod common;
mod gridengine;
mod modes;
mod oar;
mod promises;
mod sites;
mod slurm;
mod systemd;
mod upgrade;

use libtest_mimic::{Arguments, Trial};

/// A test's name, and its function, which is given the Debian release of the lab.
type Case = (&'static str, fn(&str));

/// Lists test functions with their names.
#[macro_export]
macro_rules! cases {
    ($($test:path),* $(,)?) => { &[$((stringify!($test), $test as fn(&str))),*] };
}

/// Lists each test of a group for what `$start` makes from a release.
#[macro_export]
macro_rules! on {
    ($group:literal, $start:expr, $($module:ident::$test:ident),* $(,)?) => {
        &[$((
            concat!($group, "::", stringify!($module), "::", stringify!($test)),
            |release: &str| $module::$test(&$start(release)),
        )),*]
    };
}

/// One trial for each release and case. On demand, what runs on trixie's Slurm runs on that of Debian testing too.
fn trials(kind: &str, releases: &[&'static str], cases: &[Case]) -> Vec<Trial> {
    let is_demanded = std::env::var_os("HWMUSTER_ON_DEMAND_LABS").is_some();
    let newest = (is_demanded && kind == "slurm" && releases.contains(&"trixie")).then_some(&"forky");
    let releases = releases.iter().chain(newest);
    let trial = |(&release, &(name, test)): (&&'static str, &Case)| {
        let ready = common::host::Host::has_lab(kind, release);
        let run = move || {
            test(release);
            Ok(())
        };
        Trial::test(format!("{kind}::{release}::{name}"), run).with_ignored_flag(!ready)
    };
    itertools::iproduct!(releases, cases).map(trial).collect()
}

fn main() -> std::process::ExitCode {
    let trials = [
        oar::trials(),
        slurm::trials(),
        gridengine::trials(),
        changes::trials(),
        modes::trials(),
        promises::trials(),
        sites::trials(),
        upgrade::trials(),
        systemd::trials(),
    ];
    // Unlike the standard harness, this one does not read the variable by itself.
    let mut arguments = Arguments::from_args();
    arguments.test_threads = arguments.test_threads.or_else(|| std::env::var("RUST_TEST_THREADS").ok()?.parse().ok());
    libtest_mimic::run(&arguments, trials.into_iter().flatten().collect()).exit_code()
}
