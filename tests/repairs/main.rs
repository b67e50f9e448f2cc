//! From the alert to the vendor's ticket, without a scheduler. The labs have the fences and the jobs.

#[path = "../common/mod.rs"]
mod common;
mod notify;
mod records;
mod webhook;

use common::{
    data,
    host::Host,
    nvml::{Nvml, Scenario},
    site::Site,
};

const TOPOLOGY: &str = "2-cores-2-gpus.xml";

fn healthy(node: &str) -> Scenario {
    Scenario::of_topology(&data(TOPOLOGY)).on_node(node)
}

#[test]
fn the_demo_fits_one_screen() {
    let demo = format!("HWMUSTER_BIN=$(type -p hwmuster) {}/scripts/demo.sh", env!("CARGO_MANIFEST_DIR"));
    let told = Host::local().run(&demo).exits(0).says("made up").says("4 cores (CPUs 0-3,16-19)");
    let text = told.says("hwmuster: fault on `gpu17`").says("Serial         1562821000003").stdout;
    assert!(text.lines().count() <= 40 && text.lines().all(|line| line.chars().count() <= 120), "{text}");
}

struct Fleet<'a> {
    site: Site<'a>,
    nvml: Nvml<'a>,
}

impl<'a> Fleet<'a> {
    /// `tables` go into the configuration. Each node has reported once.
    fn start(host: &'a Host, tables: &str, nodes: &[&str]) -> Self {
        let site = Site::init(host, "");
        site.configure(tables);
        let fleet = Self { site: site.started(), nvml: Nvml::install(host, "any", &healthy("any")) };
        nodes.iter().for_each(|node| fleet.report(node, &healthy(node)));
        fleet
    }

    #[track_caller]
    fn report(&self, node: &str, driver: &Scenario) {
        self.nvml.set(driver);
        self.site.agent(&format!("--node {node} --topology {TOPOLOGY} {}", self.nvml.option())).exits(0);
    }

    /// Often enough to end a fault.
    #[track_caller]
    fn heal(&self, node: &str, driver: &Scenario) {
        (0..3).for_each(|_| self.report(node, driver));
    }
}
