//! What the commands, the page and the metrics say of a node in trouble.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    FOUR,
    common::{host::Host, site::Site, wait_until},
};

/// Of a node whose driver has answered, after this change.
pub fn send(site: &Site, node: &str, change: impl FnOnce(&mut Value)) {
    let mut report = site.report(node, FOUR);
    report["findings"] = json!([]);
    report["gpus"].as_array_mut().unwrap().iter_mut().for_each(|gpu| gpu["minor_assumed"] = false.into());
    change(&mut report);
    let answer = site.send(&report);
    assert_eq!(answer.0, 200, "{answer:?}");
}

pub fn finding(severity: &str, code: &str) -> Value {
    json!({ "code": code, "severity": severity, "message": format!("The probe has found {code}.") })
}

pub fn lose_gpu(report: &mut Value) {
    report["gpus"].as_array_mut().unwrap().pop();
}

#[track_caller]
pub fn wait_for_page(site: &Site, route: &str, text: &str) -> String {
    let mut page = String::new();
    wait_until(&format!("{route} says {text:?}"), || {
        page = site.get(route).1;
        page.contains(text)
    });
    page
}

pub fn a_fault_has_its_start_its_next_step_and_its_recovery_beside_it() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    send(&site, "n1", |_| ());
    send(&site, "n1", lose_gpu);
    let history = site.admin("history --format json").json();
    let lost = history.as_array().unwrap().iter().find(|entry| entry["kind"] == "lost").unwrap();
    let since = lost["time"].as_str().unwrap();
    for command in ["nodes", "show n1", "plan"] {
        let said = site.admin(command).says("gpu-lost on GPU 0000:7d:00.0. Repair it, or run `hwmuster accept n1 ");
        assert_eq!(said.says(&format!("First seen {since}")).stdout.matches("is gone from").count(), 1);
    }
    let first_seen = format!("First seen {}", since.replace('T', " ").replace('Z', " UTC"));
    assert!(wait_for_page(&site, "/attention", &first_seen).contains("hwmuster accept n1"));

    send(&site, "n1", |_| ());
    for command in ["nodes", "show n1", "plan"] {
        let said = site.admin(command).says("recovering, 1 of 3 reports without").says("ends after 2 more reports");
        assert!(!said.stdout.contains("Repair it"), "{}", said.stdout);
    }
    assert!(wait_for_page(&site, "/nodes", "recovering, 1 of 3").contains(">3 of 4<"));
    assert!(site.get("/nodes/n1").1.contains("Fault: recovering, 1 of 3"));
}

pub fn a_doubt_is_not_ok() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    send(&site, "n1", |_| ());
    send(&site, "n1", |report| {
        report["gpus"].as_array_mut().unwrap().iter_mut().for_each(|gpu| gpu["state"] = "unknown".into());
        report["findings"] = json!([finding("fault", "nvml-timeout")]);
    });
    let doubt = "in doubt: The probe has found nvml-timeout";
    assert!(!wait_for_page(&site, "/nodes", doubt).contains("tag good"));
    site.admin("nodes").says(doubt);
    site.admin("plan").exits(3).says(doubt);
}

pub fn only_gpus_that_are_known_to_work_count_as_healthy() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let split = |instances: Value| move |report: &mut Value| report["gpus"][0]["mig"] = instances;
    send(&site, "n1", split(json!([{ "profile": "3g.20gb", "gpu_instance": 1, "compute_instance": 0 }])));
    ["n2", "n3"].iter().for_each(|node| send(&site, node, |_| ()));
    site.wait_for_metrics(&[("gpus{state=\"ok\"}", 12)]);

    send(&site, "n1", split(json!([])));
    send(&site, "n2", |report| {
        report["findings"] = json!([finding("fault", "device-shared")]);
        report["findings"][0]["gpu"] = report["gpus"][1]["pci"].clone();
    });
    send(&site, "n3", |report| report["findings"] = json!([finding("fault", "device-shared")]));
    let counts = |ok, unknown| {
        [("gpus{state=\"ok\"}", ok), ("gpus{state=\"unhealthy\"}", 2), ("gpus{state=\"unknown\"}", unknown)]
    };
    site.wait_for_metrics(&counts(6, 4));
    site.set("safety", "stale_after = '1s'");
    site.wait_for_metrics(&counts(0, 10));
}

pub fn a_policys_warning_is_listed() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    ["n1", "n2", "n3"].iter().for_each(|node| send(&site, node, |_| ()));
    site.configure("[[policy]]\nhosts = 'n[1-2]'\ncores_per_gpu = 5");
    site.admin("nodes").says("n[1-2]: warning: share-short, which `hwmuster show n1 ");
    site.admin("show n1").says("warning [share-short]");
    assert_eq!(site.admin("nodes --format json").json()[0]["policy_warnings"][0]["code"], "share-short");
    assert!(wait_for_page(&site, "/warnings", "share-short").contains(">n[1-2]<"));
}

pub fn memory_has_one_figure() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    for (node, mib) in [("n1", 129_434), ("n2", 129_434), ("n3", 129_434), ("n1", 96_666)] {
        send(&site, node, |report| report["memory_mib"] = mib.into());
    }
    site.admin("nodes").says("94.4 GiB instead of 126.4 GiB").says("94.4 GiB, where 2 siblings have 126.4 GiB");
}

pub fn a_series_names_each_node_and_finding_that_needs_attention() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let series = || site.metrics().into_keys().filter(|name| name.starts_with("node_finding{")).collect_vec();
    (1..=4).for_each(|number| send(&site, &format!("n{number}"), |_| ()));
    send(&site, "n4", |report| report["findings"] = json!([finding("warning", "locality-unknown")]));
    site.wait_for_metrics(&[("nodes{state=\"ok\"}", 4)]);
    assert_eq!(series(), [""; 0]);

    send(&site, "n1", |report| {
        report["memory_mib"] = 1024.into();
        lose_gpu(report);
    });
    send(&site, "n2", |report| {
        let made_up = |gpu: usize| {
            let mut finding = finding("fault", &format!("made-up-{gpu}"));
            finding["gpu"] = report["gpus"][gpu]["pci"].clone();
            finding
        };
        report["findings"] = (0..4).map(made_up).collect();
    });
    send(&site, "n3", |report| report["gpus"][0]["defects"] = json!(["uncorrectable-memory"]));
    site.admin("hold n3").exits(0);
    site.wait_for_metrics(&[("nodes{state=\"held\"}", 1), ("node_findings_omitted", 0)]);
    let expected = [
        ("gpu-lost", "n1", "faulty"),
        ("memory-missing", "n1", "faulty"),
        ("odd", "n1", "odd"),
        ("other", "n2", "faulty"),
    ];
    let name =
        |(finding, node, state)| format!("node_finding{{finding=\"{finding}\",node=\"{node}\",state=\"{state}\"}}");
    assert_eq!(series(), expected.map(name));
    site.admin("accept n1").exits(0);
    wait_until("the series of n1's faults have ended", || !series().iter().any(|name| name.contains("gpu-lost")));
}
