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
