//! The health checks from the agent to the collector: what a site turns on, and what only successive probes show.

mod common;

use common::{
    data,
    host::Host,
    nvml::{Error, Nvml, Scenario},
    site::{CONFIG, Site},
    sysfs::Sysfs,
    wait_until,
};
use serde_json::Value;

const FOUR: &str = "32-threads-4-gpus.xml";

fn listing(site: &Site, node: &str) -> Value {
    site.admin(&format!("nodes {node} --format json")).json()[0].clone()
}

/// Each as `severity code`.
fn findings(site: &Site, node: &str) -> Vec<String> {
    let words = |it: &Value| format!("{} {}", it["severity"].as_str().unwrap(), it["code"].as_str().unwrap());
    listing(site, node)["findings"].as_array().into_iter().flatten().map(words).collect()
}

#[test]
fn an_upgraded_site_only_warns_until_it_turns_the_checks_on_host_by_host() {
    let host = Host::local();
    let mut site = Site::init(&host, "");
    host.ok(&format!("sed -i /^health_checks/d {CONFIG}"));
    site.start();
    let good = Scenario::of_topology(&data(FOUR));
    let nodes = ["n1", "n2"];
    let agents = nodes.map(|node| {
        let nvml = Nvml::install(&host, node, &good.clone().on_node(node).with(0, |gpu| gpu.remapping_pending = true));
        let options = format!("--node {node} --topology {FOUR} --interval 200ms {}", nvml.option());
        host.start(node, &format!("hwmuster agent --credential credential {options}"))
    });
    let wait_for = |expected: [&[&str]; 2]| {
        wait_until(&format!("the nodes have {expected:?}"), || nodes.map(|node| findings(&site, node)) == expected);
    };
    let (warns, fences) = (["warning gpu-remapping-pending"], ["fault gpu-remapping-pending"]);
    agents.iter().for_each(|agent| agent.wait_for_log("the collector has the report"));
    wait_for([&warns, &warns]);
    assert_eq!(listing(&site, "n1")["faults"], Value::Array(vec![]));

    site.configure("[[policy]]\nhosts = 'n2'\nhealth_checks = 'fence'");
    wait_for([&warns, &fences]);
    assert!(listing(&site, "n2")["faults"][0].as_str().unwrap().contains("serial 1562821000000"));
    assert_eq!(listing(&site, "n2")["gpu_states"]["unhealthy"], 1);
    site.set("safety", "health_checks = 'fence'");
    site.configure("findings = { gpu-remapping-pending = 'ignore' }");
    wait_for([&fences, &[]]);
    wait_until("n2 has recovered", || listing(&site, "n2")["faults"] == Value::Array(vec![]));
    // Each change was made to a report that the agents had sent once.
    agents.iter().for_each(|agent| assert_eq!(agent.log().matches("has the report").count(), 1));

    site.configure("[[policy]]\nfindings = { nvlink-dwon = 'warn' }");
    site.admin("collector --check").exits(1).says("\"nvlink-dwon\" is not a finding code");
}

#[test]
fn the_agent_warns_of_counters_that_rise_and_validates_an_inforom_once() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let mut worn = Scenario::of_topology(&data(FOUR));
    for gpu in &mut worn.gpus {
        (gpu.nvlinks, gpu.pcie_replays, gpu.fields) = (vec!["switch".into(); 2], 9000, vec![(163, Ok(9000))]);
    }
    let worn = worn.with(3, |gpu| gpu.failing = Some(("ValidateInforom", Error::CorruptedInforom)));
    let (nvml, sysfs) = (Nvml::install(&host, "n1", &worn), Sysfs::new(&host, "tree"));
    sysfs.add_card("mlx5_0", "0000:41:00.0");
    sysfs.add(&worn.gpus[2].pci, ["0x030200", "0x10de", "0x1091"]);
    let set_counts = |count: u32| {
        ["link_downed", "symbol_error"]
            .iter()
            .for_each(|it| sysfs.set_port("mlx5_0", &format!("counters/{it}"), &count.to_string()));
        sysfs.set(&worn.gpus[2].pci, &[("aer_dev_correctable", &format!("RxErr {count}\nTOTAL_ERR_COR {count}"))]);
    };
    set_counts(50);
    let options = format!("--node n1 --topology {FOUR} --interval 50ms {} {}", nvml.option(), sysfs.option);
    let agent = host.start("agent", &format!("hwmuster agent --credential credential {options}"));
    agent.wait_for_log("the collector has the report");
    wait_until("the agent has probed again", || nvml.starts() > 2);
    assert_eq!(findings(&site, "n1"), ["warning inforom-corrupt"]);

    set_counts(250);
    nvml.set(&worn.with(0, |gpu| gpu.pcie_replays = 9900).with(1, |gpu| gpu.fields = vec![(163, Ok(9900))]));
    let rising = ["inforom-corrupt", "pcie-errors-rising", "nvlink-errors-rising", "pcie-errors-rising"];
    let expected: Vec<_> =
        rising.iter().chain(&["port-flapping", "port-errors-rising"]).map(|code| format!("warning {code}")).collect();
    wait_until("each rise is found", || findings(&site, "n1") == expected);
    assert_eq!(nvml.validations(), worn.gpus.len());
}

#[test]
fn an_agent_sends_its_report_again_to_a_collector_that_has_learned_new_keys() {
    let host = Host::local();
    let site = Site::init(&host, "");
    let receipt = |header| format!("HTTP/1.1 200 OK\r\n{header}content-length: 15\r\n\r\n{{\"synced\":true}}");
    let new = "hwmuster-report-keys: 2\r\n";
    let routes = common::canned::answer(&site, ["", "", new, new, new].map(receipt).into());
    let _agent =
        host.start("agent", &format!("hwmuster agent --credential credential --topology {FOUR} --interval 50ms"));
    wait_until("the agent has had each answer", || routes.is_finished());
    assert_eq!(
        routes.join().unwrap(),
        ["report", "heartbeat", "heartbeat", "report", "heartbeat"].map(|it| format!("/v1/{it}"))
    );
}
