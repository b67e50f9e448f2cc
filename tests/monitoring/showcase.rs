//! A made-up fleet with something of everything, and the manual's screenshot of it.

use serde_json::{Value, json};

use crate::{
    FOUR,
    browser::Browser,
    common::{host::Host, site::Site, wait_until},
};

const HOSTS: &str = "gpu[01-24],vis[1-6],cpu[01-32]";

/// Eight GPUs on a switch, and a network card on each socket.
fn gpu_node(site: &Site) -> Value {
    let mut report = site.report("gpu01", "24-cores-8-gpus.xml");
    let gpus = report["gpus"].as_array().unwrap().clone();
    let nic = |number: usize| {
        let (pci, near) = (format!("0000:f{number}:00.0"), &gpus[4 * number]["local_cpus"]);
        json!({ "pci": pci, "name": format!("mlx5_{number}"), "kind": "infiniband", "local_cpus": near })
    };
    (report["nics"], report["findings"]) = (json!([nic(0), nic(1)]), json!([]));
    for (place, gpu) in report["gpus"].as_array_mut().unwrap().iter_mut().enumerate() {
        let peers = gpus.iter().filter(|peer| peer["pci"] != gpu["pci"]);
        gpu["nvlinks"] = peers.map(|peer| json!({ "peer": peer["pci"], "links": 12, "via_switch": true })).collect();
        (gpu["model"], gpu["pci_id"], gpu["memory_mib"]) = ("NVIDIA A100".into(), "10de:20b0".into(), 40_960.into());
        (gpu["minor_assumed"], gpu["driver_version"]) = (false.into(), "550.54.15".into());
        gpu["nearest_nic"] = format!("mlx5_{}", place / 4).into();
    }
    let instance = |id| json!({ "profile": "3g.20gb", "gpu_instance": id, "compute_instance": 0 });
    report["gpus"][7]["mig"] = json!([instance(1), instance(2)]);
    report
}

/// Two pairs of GPUs with direct links.
fn vis_node(site: &Site) -> Value {
    let mut report = site.report("vis1", FOUR);
    report["findings"] = json!([]);
    for (own, peer) in [(0, 1), (1, 0), (2, 3), (3, 2)] {
        let link = json!([{ "peer": report["gpus"][peer]["pci"], "links": 4, "via_switch": false }]);
        let gpu = &mut report["gpus"][own];
        (gpu["nvlinks"], gpu["model"], gpu["minor_assumed"]) = (link, "NVIDIA A40".into(), false.into());
    }
    report
}

pub fn populate(site: &Site) {
    site.admin(&format!("token create '{HOSTS}' --output credential")).exits(0);
    let send = |name: &str, report: &Value, change: &dyn Fn(&mut Value)| {
        let mut report = report.clone();
        report["node"] = name.into();
        change(&mut report);
        let answer = site.send(&report);
        assert_eq!(answer.0, 200, "{answer:?}");
    };
    let (gpu, vis, mut cpu) = (gpu_node(site), vis_node(site), site.report("cpu01", "64-cores-1-gpu.xml"));
    (cpu["gpus"], cpu["findings"]) = (json!([]), json!([]));
    (1..=24).for_each(|number| send(&format!("gpu{number:02}"), &gpu, &|_| ()));
    (1..=6).for_each(|number| send(&format!("vis{number}"), &vis, &|_| ()));
    (1..=32).for_each(|number| send(&format!("cpu{number:02}"), &cpu, &|_| ()));

    send("gpu17", &gpu, &|report| drop(report["gpus"].as_array_mut().unwrap().remove(2)));
    send("vis3", &vis, &|report| report["gpus"][1]["state"] = "lost".into());
    for name in ["gpu09", "gpu10", "gpu11"] {
        let older = |gpu: &mut Value| gpu["driver_version"] = "535.104.05".into();
        send(name, &gpu, &|report| report["gpus"].as_array_mut().unwrap().iter_mut().for_each(older));
    }
    site.admin("hold 'cpu[31-32]'").exits(0);
    let reviewed = |node: &Value| node["reviewed"] == true;
    wait_until("a pass has seen all", || {
        site.admin("nodes --format json").json().as_array().unwrap().iter().all(reviewed)
    });
}

/// `make screenshot` copies the result to `docs`.
pub fn screenshot() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    populate(&site);
    let mut browser = Browser::start(&site);
    let mut both = String::from("<!DOCTYPE html><body style='margin: 0; background: #f3f5f8'>");
    for (route, part) in [("/", "groups"), ("/nodes/gpu17", "topology")] {
        browser.open(route);
        // As on a site whose configuration is in the usual place.
        browser.value(
            "document.querySelectorAll('code').forEach(it => it.textContent = it.textContent.split(' --config')[0])",
        );
        host.write(&format!("{part}.png"), browser.screenshot(&format!("#{part}")));
        both += &format!("<img style='display: block' src='{part}.png'>");
    }
    host.write("both.html", both);
    browser.go(&format!("file://{}/both.html", host.dir()));
    let image = browser.screenshot("img + img");
    assert!((20_000..300_000).contains(&image.len()), "it is blank, or too large to commit: {} bytes", image.len());
    std::fs::write(concat!(env!("CARGO_TARGET_TMPDIR"), "/fleet-page.png"), image).unwrap();
}
